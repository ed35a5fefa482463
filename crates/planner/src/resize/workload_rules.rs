//! The states of an object in which it cannot be resized by any method.

use refit_model::Code;
use refit_model::objects::Workload;
use refit_model::plan::{Finding, Findings};
use refit_model::resize::HOLD_ANNOTATION;
use refit_model::snapshot::Snapshot;

use super::subject::Subject;
use crate::ownership;

pub(super) fn check(snapshot: &Snapshot, subject: &Subject, findings: &mut Findings) {
    if subject.metadata.is_terminating() {
        findings
            .blockers
            .push(subject.finding(Code::Terminating, "it is being deleted").fix("leave it out"));
    }
    match subject.workload {
        Some(workload) => check_workload(snapshot, subject, workload, findings),
        None => findings.blockers.extend(
            subject.changing().filter(|resize| resize.pod.is_finished()).map(|resize| {
                let message = format!("it has finished (phase {})", resize.pod.status.phase);
                resize.finding(subject, Code::Finished, message).fix("leave it out")
            }),
        ),
    }
}

fn check_workload(
    snapshot: &Snapshot,
    subject: &Subject,
    workload: &Workload,
    findings: &mut Findings,
) {
    let (object, namespace) = (&subject.object, &subject.object.namespace);
    findings.blockers.extend(ownership::operator(object, subject.metadata));

    let pods: Vec<_> = subject.pods.iter().map(|resize| resize.pod).collect();
    let blocker = if let Some(id) = subject.metadata.annotation(HOLD_ANNOTATION) {
        Finding::busy(object.clone(), id)
    } else if workload.partition() > 0 {
        let message = format!("its rollouts are held by partition {}", workload.partition());
        subject.finding(Code::Partitioned, message).fix(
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
        subject.finding(Code::RolloutUnderWay, format!("a rollout is under way: {reason}")).fix(fix)
    } else {
        return;
    };
    findings.blockers.push(blocker);
}
