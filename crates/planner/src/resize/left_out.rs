//! Takes the workloads that cannot be changed out of a batch, so that they do not block the others.

use refit_model::objects::ContainerStatus;
use refit_model::plan::Finding;
use refit_model::snapshot::Snapshot;
use refit_model::{Code, Kind, ObjectRef};

use super::index::ResizeIndex;
use super::resize_target::ResizeTarget;
use super::{Options, Request};
use crate::{Target, ownership};

/// What `refit resize` would go ahead with, but a change that nobody watches must not.
pub fn unsuited_to_a_batch(
    snapshot: &Snapshot,
    requests: &[Request],
    options: Options,
) -> Vec<Finding> {
    let index = ResizeIndex::new(snapshot);
    let targets = requests.iter().filter_map(|request| ResizeTarget::find(&index, request));
    let obstacle = |target: ResizeTarget| {
        // Its pods could be resized alone, but the drains that follow would bring the old size back.
        if let Some(deployer) = target.reverted_by.filter(|_| !options.force_template) {
            let clause = "which would put the old size back";
            let fix =
                "add --suspend-sync; or leave out --apply, and let --write change its source alone";
            return Some(ownership::owned_by(&target.object, deployer, clause).fix(fix));
        }
        let crashing = target.changing().find(|resize| {
            resize.pod.statuses().any(ContainerStatus::is_crash_looping)
                && !target.may_recover(resize)
        });
        let crashing = crashing.filter(|_| options.soak_seconds > 0)?;
        let message = "a container keeps exiting, which the soak would blame on the resize";
        let (pod, namespace) = (crashing.pod.object(), &target.object.namespace);
        let fix = format!("see `refit explain {pod} -n {namespace}`, or add --soak 0s");
        Some(crashing.finding(&target, Code::CrashLoop, message).fix(fix))
    };
    targets.filter_map(obstacle).collect()
}

/// Removes the requests that the blockers are about, and says why for each.
pub fn leave_out(
    snapshot: &Snapshot,
    requests: &mut Vec<Request>,
    blockers: &[Finding],
) -> Vec<Finding> {
    let mut reasons = Vec::new();
    requests.retain(|Request { target, .. }| {
        let (object, before) = (target.object(), reasons.len());
        for blocker in blockers {
            let message = if blocker.object == object {
                blocker.message.clone()
            } else if is_needed_by(snapshot, &blocker.object, target) {
                format!("{}: {}", blocker.object, blocker.message)
            } else {
                continue;
            };
            reasons.push(Finding { object: object.clone(), message, ..blocker.clone() });
        }
        reasons.len() == before
    });
    reasons
}

/// Whether the object is the target's namespace or its autoscaler.
fn is_needed_by(snapshot: &Snapshot, object: &ObjectRef, target: &Target) -> bool {
    let is_autoscaler = || {
        snapshot.horizontal_autoscalers.iter().any(|hpa| {
            hpa.metadata.is(&target.namespace, &object.name)
                && hpa.targets(target.kind, &target.name)
        })
    };
    if object.kind == Kind::Namespace.name() {
        return object.name == target.namespace;
    }
    object.kind == Kind::HorizontalPodAutoscaler.name()
        && object.namespace == target.namespace
        && is_autoscaler()
}
