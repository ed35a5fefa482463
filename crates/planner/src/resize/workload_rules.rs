//! The states of an object in which it cannot be resized by any method.

use refit_model::Code;
use refit_model::plan::{Finding, Findings};
use refit_model::resize::HOLD_ANNOTATION;

use super::jobs;
use super::resize_target::ResizeTarget;
use crate::ownership;

pub(super) fn check(target: &ResizeTarget, findings: &mut Findings) {
    if target.metadata.is_terminating() {
        findings
            .blockers
            .push(target.finding(Code::Terminating, "it is being deleted").fix("leave it out"));
    }
    match (target.workload, target.job) {
        (Some(_), _) => {
            let (object, holder) = (&target.object, target.metadata.annotation(HOLD_ANNOTATION));
            findings.blockers.extend(ownership::operator(object, target.metadata));
            findings.blockers.extend(holder.map(|id| Finding::busy(object.clone(), id)));
        }
        (_, Some(job)) => jobs::check(target.index.snapshot, target, job, findings),
        (None, None) => findings.blockers.extend(
            target.changing().filter(|resize| resize.pod.is_finished()).map(|resize| {
                let message = format!("it has finished (phase {})", resize.pod.status.phase);
                resize.finding(target, Code::Finished, message).fix("leave it out")
            }),
        ),
    }
}
