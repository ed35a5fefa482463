//! Whether a group's owner would bring its pods back, and whether it is down meanwhile.

use refit_model::Code;
use refit_model::drain::{DETACH_MARK, Method};
use refit_model::objects::{Pod, Workload};
use refit_model::plan::{Finding, NODE_NAMESPACE};
use refit_model::resize::HOLD_ANNOTATION;

use super::Options;
use super::index::SnapshotIndex;
use super::mover::{Mover, single_node_claims};

pub(super) fn check(index: &SnapshotIndex, mover: &mut Mover, options: &Options) {
    if let Some(id) =
        mover.workload.and_then(|workload| workload.metadata.annotation(HOLD_ANNOTATION))
    {
        mover.block(Finding::busy(mover.owner.object(), id));
    }
    for pod in mover.pods().collect::<Vec<_>>() {
        if let Some(id) = pod.metadata.annotation(DETACH_MARK) {
            mover.block(Finding::busy_in(NODE_NAMESPACE, pod.object(), id));
        }
        if matches!(mover.method, Method::StopFirst | Method::Evict) {
            check_shared_claims(index, mover, pod);
        }
        if let Some(set) =
            mover.workload.filter(|workload| workload.adapter.replicas.has_ordinals())
        {
            check_set(index, mover, set, pod);
        }
    }
    check_downtime(mover, options);
}

/// The volume stays attached to the old node for as long as any pod there has it.
fn check_shared_claims(index: &SnapshotIndex, mover: &mut Mover, pod: &Pod) {
    for claim in single_node_claims(index, pod) {
        let shares_it = |other: &&&Pod| {
            other.is_active()
                && other.name() != pod.name()
                && other.metadata.namespace == pod.metadata.namespace
                && other.claims().any(|name| name == claim)
        };
        if index.pods_on(&pod.spec.node_name).iter().any(|other| shares_it(&other)) {
            let message = format!(
                "claim {claim} is shared with another pod, and attaches to one node at a time"
            );
            mover.block(
                mover
                    .finding(Code::Volume, message)
                    .fix("stop all but one of its pods first")
                    .pod(pod.name()),
            );
        }
    }
}

fn check_set(index: &SnapshotIndex, mover: &mut Mover, set: &Workload, pod: &Pod) {
    let is_in_order = set.spec.pod_management_policy != "Parallel";
    let mut siblings = index.pods_of(&mover.owner).iter();
    let earlier =
        siblings.find(|other| is_in_order && !other.is_ready() && other.ordinal() < pod.ordinal());
    if let Some(earlier) = earlier.filter(|_| pod.is_ready()) {
        let message = format!(
            "pod {} is not ready, and until it is no later pod is made again",
            earlier.name()
        );
        mover.block(
            mover.finding(Code::OrderedReady, message).fix("cure that pod first").pod(pod.name()),
        );
    }
    if set.is_outdated(pod) && pod.ordinal() >= Some(set.partition()) {
        mover.warn(
            mover
                .finding(Code::NewRevision, "a pod that moves comes back on a newer template")
                .pod(pod.name()),
        );
    }
}

fn check_downtime(mover: &mut Mover, options: &Options) {
    let Some((code, why)) =
        mover.why_stop_first.clone().filter(|_| mover.method == Method::StopFirst)
    else {
        return;
    };
    if !mover.has_downtime() {
        // For its own owner's reasons that is the usual way, and no news.
        if code != Code::Downtime {
            mover.warn(
                mover.finding(code, format!("each pod stops before its replacement starts: {why}")),
            );
        }
        return;
    }
    let finding = mover
        .finding(code, format!("its last ready pod stops before its replacement starts: {why}"));
    if options.allow_downtime {
        mover.warn(finding)
    } else {
        mover.block(finding.fix("add a replica, or --allow-downtime"))
    }
}
