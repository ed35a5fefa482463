//! Warnings about a resize: GitOps tools, vertical autoscalers, and pods that do not keep their size.

use refit_model::plan::Findings;
use refit_model::resize::Method;
use refit_model::snapshot::Snapshot;
use refit_model::{Code, Kind, ObjectRef};

use super::resize_target::{PodResize, ResizeTarget};
use super::unit_typos;
use crate::{Target, ownership};

pub(super) fn check(
    snapshot: &Snapshot,
    target: &ResizeTarget,
    method: Method,
    findings: &mut Findings,
) {
    unit_typos::warn(target, findings);
    if let Some(deployer) = target.reverted_by {
        let clause = "so the template is Git's to change and only the pods are resized; until it is \
                      committed, a new pod has the old size";
        findings.warnings.push(ownership::owned_by(&target.object, deployer, clause));
    } else if target.changes_template() {
        let consequence = match target.job {
            Some(_) => "restores the old size",
            None => "restores the old size with a full rollout",
        };
        findings.warnings.extend(ownership::deployer(&target.object, target.metadata, consequence));
    }
    if let Some(scale_target) = target.scale_target() {
        vertical_autoscalers(snapshot, target, scale_target, findings);
    }
    if let (Some(rollout), Some(workload), Method::InPlace) =
        (&target.rollout, target.workload, method)
    {
        rollout.warn(target, workload, findings);
    }
    for resize in target.changing().filter(|_| method == Method::InPlace) {
        if target.workload.is_none() {
            check_single_pod(target, resize, findings);
        }
        if !resize.pod.is_scheduled() {
            let message = "it is not scheduled yet; if it is placed at its old size just now, its kubelet may refuse it";
            findings.warnings.push(resize.finding(target, Code::NotScheduled, message));
        }
    }
}

fn check_single_pod(target: &ResizeTarget, resize: &PodResize, findings: &mut Findings) {
    let Some((kind, name)) = resize.pod.workload() else { return };
    let owner = ObjectRef::new(kind, &target.object.namespace, name);
    let mut finding = resize.finding(
        target,
        Code::NotPersistent,
        "a resized pod is replaced by one of the old size",
    );
    let workload = target.index.workload(&Target {
        kind,
        namespace: owner.namespace.clone(),
        name: owner.name.clone(),
    });
    finding.fix = match workload.and_then(|it| ownership::operator(&owner, &it.metadata)) {
        Some(owned) => format!("to make it last, {}", owned.fix),
        None => format!("resize {owner} to make it last"),
    };
    finding.object = owner;
    findings.warnings.push(finding);
}

fn vertical_autoscalers(
    snapshot: &Snapshot,
    target: &ResizeTarget,
    (kind, name): (Kind, &str),
    findings: &mut Findings,
) {
    let namespace = &target.object.namespace;
    for vpa in &snapshot.vertical_autoscalers {
        if vpa.resizes(kind, namespace, name) {
            let message = format!(
                "VPA {} (mode {}) will overwrite this size",
                vpa.metadata.name,
                vpa.update_mode()
            );
            findings.warnings.push(
                target
                    .finding(Code::Vpa, message)
                    .fix("set its updateMode to Off, or change its bounds instead"),
            );
        }
    }
}
