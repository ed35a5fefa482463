//! Warnings about a resize: GitOps tools, autoscalers, and runtimes that keep the old size.

use refit_model::objects::{Container, PodSpec, UtilizationTarget};
use refit_model::plan::Findings;
use refit_model::resize::Method;
use refit_model::snapshot::Snapshot;
use refit_model::{Code, Field, Kind, ObjectRef, runtime, words};

use super::resize_target::{PodResize, ResizeTarget};
use super::unit_typos;
use crate::ownership;

pub(super) fn check(
    snapshot: &Snapshot,
    target: &ResizeTarget,
    method: Method,
    findings: &mut Findings,
) {
    unit_typos::warn(snapshot, target, findings);
    if let Some(deployer) = target.reverted_by {
        let clause = "so the template is Git's to change and only the pods are resized; until it is \
                      committed, a new pod has the old size";
        findings.warnings.push(ownership::owned_by(&target.object, deployer, clause));
    } else if target.changes_template() {
        let consequence = "restores the old size with a full rollout";
        findings.warnings.extend(ownership::deployer(&target.object, target.metadata, consequence));
    }
    if let Some(workload) = target.workload {
        autoscalers(snapshot, target, (workload.kind, &target.object.name), findings);
    }
    for resize in target.changing().filter(|_| method == Method::InPlace) {
        if target.workload.is_none() {
            check_single_pod(snapshot, target, resize, findings);
        }
        if !resize.pod.is_scheduled() {
            let message = "it is not scheduled yet; if it is placed at its old size just now, its kubelet may refuse it";
            findings.warnings.push(resize.finding(target, Code::NotScheduled, message));
            continue;
        }
        let restarted = resize.restarted();
        for container in resize
            .pod
            .spec
            .all_containers()
            .filter(|container| !restarted.contains(&&*container.name))
        {
            stale_settings(target, resize, container, findings);
        }
    }
}

fn check_single_pod(
    snapshot: &Snapshot,
    target: &ResizeTarget,
    resize: &PodResize,
    findings: &mut Findings,
) {
    let Some((kind, name)) = resize.pod.workload() else { return };
    let owner = ObjectRef::new(kind, &target.object.namespace, name);
    let mut finding = resize.finding(
        target,
        Code::NotPersistent,
        "a resized pod is replaced by one of the old size",
    );
    finding.fix = format!("resize {owner} to make it last");
    finding.object = owner;
    findings.warnings.push(finding);
    autoscalers(snapshot, target, (kind, name), findings);
}

fn autoscalers(
    snapshot: &Snapshot,
    target: &ResizeTarget,
    (kind, name): (Kind, &str),
    findings: &mut Findings,
) {
    let namespace = &target.object.namespace;
    // An HPA divides by what running pods request, injected sidecars included.
    let (before, after) = match target.pods.first() {
        Some(resize) => (&resize.pod.spec, &resize.after),
        None => (&target.new_pod.0, &target.new_pod.1),
    };
    for hpa in &snapshot.horizontal_autoscalers {
        if hpa.metadata.namespace != *namespace || !hpa.targets(kind, name) {
            continue;
        }
        for metric in hpa.utilization_targets() {
            let (before, after) = (requested(before, &metric), requested(after, &metric));
            if before == after || before == 0 || after == 0 {
                continue;
            }
            let UtilizationTarget { resource, percent, .. } = metric;
            let equivalent =
                ((i128::from(percent).saturating_mul(before) + after / 2) / after).max(1);
            let (name, effect) = (&hpa.metadata.name, if after > before { "in" } else { "out" });
            let message = format!(
                "HPA {name} aims at {percent}% of the {resource} request, so the same load may now scale {effect}"
            );
            let fix = format!(
                "to scale at the same load as now, set its averageUtilization to {equivalent}"
            );
            findings.warnings.push(target.finding(Code::Hpa, message).fix(fix));
        }
    }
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

/// What an HPA divides by, in thousandths.
fn requested(spec: &PodSpec, target: &UtilizationTarget) -> i128 {
    let field = Field::request(target.resource);
    let counted = spec.all_containers().filter(|container| {
        !spec.is_plain_init(&container.name)
            && target.container.is_none_or(|name| name == container.name)
    });
    let pod_level = spec.resources.get(field).filter(|_| target.container.is_none());
    pod_level
        .unwrap_or_else(|| counted.filter_map(|container| container.resources.get(field)).sum())
        .millis()
}

/// Settings that a process read once, from a limit that now changes under it.
fn stale_settings(
    target: &ResizeTarget,
    resize: &PodResize,
    container: &Container,
    findings: &mut Findings,
) {
    let (name, object) = (&container.name, &target.object);
    let fix = match target.workload {
        Some(_) => format!(
            "restart it later at its own pace: kubectl rollout restart {object} -n {}",
            object.namespace
        ),
        None => "restart it when convenient".to_owned(),
    };
    let mut warn = |message: String| {
        findings.warnings.push(resize.finding(target, Code::Runtime, message).fix(&fix))
    };

    for runtime in runtime::detect(container) {
        let affected = runtime
            .keeps
            .iter()
            .filter(|(resource, _)| resize.changes.has(name, Field::limit(*resource)));
        let kept: Vec<&str> = affected.map(|(_, kept)| *kept).collect();
        if !kept.is_empty() {
            warn(format!(
                "container {name}: {} keeps {} until it restarts",
                runtime.name,
                kept.join(", and ")
            ));
        }
    }
    let is_stale = |variable: &&refit_model::objects::EnvVar| {
        let source = &variable.value_from["resourceFieldRef"];
        let read_from =
            source["containerName"].as_str().filter(|other| !other.is_empty()).unwrap_or(name);
        resize.changes.of(read_from).any(|(field, _)| source["resource"] == field.path())
    };
    let stale: Vec<&str> =
        container.env.iter().filter(is_stale).map(|variable| variable.name.as_str()).collect();
    if !stale.is_empty() {
        warn(format!(
            "container {name}: the old size stays in {} until it restarts",
            words::list(stale)
        ));
    }
}
