//! Checks that a group's owner would recreate its pods, and whether the move causes downtime.

use refit_model::Code;
use refit_model::drain::{DETACH_MARK, Method};
use refit_model::objects::{Pod, Workload};
use refit_model::plan::{Finding, NODE_NAMESPACE};
use refit_model::resize::HOLD_ANNOTATION;

use super::Options;
use super::index::SnapshotIndex;
use super::workload_move::{WorkloadMove, single_node_claims};

pub(super) fn check(index: &SnapshotIndex, group: &mut WorkloadMove, options: &Options) {
    if let Some(id) =
        group.workload.and_then(|workload| workload.metadata.annotation(HOLD_ANNOTATION))
    {
        group.block(Finding::busy(group.owner.object(), id));
    }
    for pod in group.pods().collect::<Vec<_>>() {
        if let Some(id) = pod.metadata.annotation(DETACH_MARK) {
            group.block(Finding::busy_in(NODE_NAMESPACE, pod.object(), id));
        }
        if matches!(group.method, Method::StopFirst | Method::Evict) {
            check_shared_claims(index, group, pod);
        }
        if let Some(set) =
            group.workload.filter(|workload| workload.adapter.replicas.has_ordinals())
        {
            check_ordinals(index, group, set, pod);
        }
    }
    check_downtime(group, options);
}

/// The volume stays attached to the old node for as long as any pod there has it.
fn check_shared_claims(index: &SnapshotIndex, group: &mut WorkloadMove, pod: &Pod) {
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
            group.block(
                group
                    .finding(Code::Volume, message)
                    .fix("stop all but one of its pods first")
                    .pod(pod.name()),
            );
        }
    }
}

fn check_ordinals(index: &SnapshotIndex, group: &mut WorkloadMove, set: &Workload, pod: &Pod) {
    let is_in_order = set.spec.pod_management_policy != "Parallel";
    let mut siblings = index.pods_of(&group.owner).iter();
    let earlier =
        siblings.find(|other| is_in_order && !other.is_ready() && other.ordinal() < pod.ordinal());
    if let Some(earlier) = earlier.filter(|_| pod.is_ready()) {
        let message = format!(
            "pod {} is not ready, and until it is no later pod is made again",
            earlier.name()
        );
        group.block(
            group.finding(Code::OrderedReady, message).fix("cure that pod first").pod(pod.name()),
        );
    }
    if set.is_outdated(pod) && pod.ordinal() >= Some(set.partition()) {
        group.warn(
            group
                .finding(Code::NewRevision, "a pod that moves comes back on a newer template")
                .pod(pod.name()),
        );
    }
}

fn check_downtime(group: &mut WorkloadMove, options: &Options) {
    let Some((code, why)) =
        group.why_stop_first.clone().filter(|_| group.method == Method::StopFirst)
    else {
        return;
    };
    if !group.has_downtime() {
        // Stopping first is normal for such a workload, so only other causes get a warning.
        if code != Code::Downtime {
            group.warn(
                group.finding(code, format!("each pod stops before its replacement starts: {why}")),
            );
        }
        return;
    }
    let finding = group
        .finding(code, format!("its last ready pod stops before its replacement starts: {why}"));
    if group.accepts_downtime(options) {
        group.warn(finding)
    } else if group.is_tied_to_node {
        group.block(finding.fix("add a replica, or --allow-pending"))
    } else {
        group.block(finding.fix("add a replica, or --allow-downtime"))
    }
}
