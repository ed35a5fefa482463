//! The states of an object in which it cannot be resized by any method.

use refit_model::Code;
use refit_model::objects::Workload;
use refit_model::plan::{Finding, Findings};
use refit_model::resize::HOLD_ANNOTATION;
use refit_model::snapshot::Snapshot;

use super::resize_target::ResizeTarget;
use crate::ownership;

pub(super) fn check(snapshot: &Snapshot, target: &ResizeTarget, findings: &mut Findings) {
    if target.metadata.is_terminating() {
        findings
            .blockers
            .push(target.finding(Code::Terminating, "it is being deleted").fix("leave it out"));
    }
    match target.workload {
        Some(workload) => check_workload(snapshot, target, workload, findings),
        None => findings.blockers.extend(
            target.changing().filter(|resize| resize.pod.is_finished()).map(|resize| {
                let message = format!("it has finished (phase {})", resize.pod.status.phase);
                resize.finding(target, Code::Finished, message).fix("leave it out")
            }),
        ),
    }
}

fn check_workload(
    snapshot: &Snapshot,
    target: &ResizeTarget,
    workload: &Workload,
    findings: &mut Findings,
) {
    let (object, namespace) = (&target.object, &target.object.namespace);
    findings.blockers.extend(ownership::operator(object, target.metadata));

    let pods: Vec<_> = target.pods.iter().map(|resize| resize.pod).collect();
    let blocker = if let Some(id) = target.metadata.annotation(HOLD_ANNOTATION) {
        Finding::busy(object.clone(), id)
    } else if workload.partition() > 0 {
        let message = format!("its rollouts are held by partition {}", workload.partition());
        target.finding(Code::Partitioned, message).fix(
            "set spec.updateStrategy.rollingUpdate.partition to 0, or resize single pods by name",
        )
    } else if let Some(reason) = workload.unfinished_rollout(&snapshot.replica_sets, &pods) {
        let fix = if workload.spec.paused {
            format!("let it finish with `kubectl rollout resume {object} -n {namespace}`")
        } else if workload.is_on_delete() {
            "delete the pods of older revisions, as its update strategy is OnDelete".to_owned()
        } else {
            format!(
                "wait for `kubectl rollout status {object} -n {namespace}`, or undo the rollout"
            )
        };
        target.finding(Code::RolloutUnderWay, format!("a rollout is under way: {reason}")).fix(fix)
    } else {
        return;
    };
    findings.blockers.push(blocker);
}
