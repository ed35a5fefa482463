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
            let owned = ownership::operator(object, target.metadata);
            findings.blockers.extend(owned.map(|owned| offer_pods_alone(target, owned)));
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

/// refit could not change the owner: it has no adapter for it, or may not read it.
fn offer_pods_alone(target: &ResizeTarget, owned: Finding) -> Finding {
    let pods: Vec<_> = target.pods.iter().map(|it| it.pod.object().to_string()).collect();
    let commands = target.requested.containers().map(|container| {
        let flags = target.requested.of(container).filter_map(|(it, to)| Some(it.flag(to?)));
        let (flags, namespace) = (flags.collect::<Vec<_>>().join(" "), &target.object.namespace);
        format!("`refit resize {} -n {namespace} -c {container} {flags}`", pods.join(" "))
    });
    if pods.is_empty() {
        return owned;
    }
    let commands = commands.collect::<Vec<_>>().join(" and ");
    let fix = format!("{}; to resize only the running pods, {commands}", owned.fix);
    owned.fix(fix)
}
