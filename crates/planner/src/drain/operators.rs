//! The rules for pods that an operator runs, from its adapter.

use std::collections::BTreeMap;

use refit_model::drain::{Concurrency, Method, PodOwner};
use refit_model::objects::{Pod, Workload};
use refit_model::operated::Adapter;
use refit_model::{Code, Kind};

use super::Options;
use super::index::SnapshotIndex;
use super::workload_move::WorkloadMove;

pub(super) fn adapter_of(
    index: &SnapshotIndex,
    owner: &PodOwner,
    pod: &Pod,
) -> Option<&'static Adapter> {
    let top = index.workload(owner).map_or(&pod.metadata, |workload| &workload.metadata);
    index.snapshot.adapters.of_pods(&pod.metadata.labels, top.controller())
}

/// The adapter, if the group's pods take more than an eviction.
pub(super) fn prescribed_move(group: &WorkloadMove) -> Option<&'static Adapter> {
    group.operator.filter(|Adapter { moving, deletes_claims_with_pods, .. }| {
        // An evicted pod keeps its claims.
        let would_lose_data =
            *deletes_claims_with_pods && group.pods().any(|pod| pod.claims().next().is_some());
        group.method == Method::StopFirst
            && (moving.primary.is_some() || moving.request.is_some())
            && !would_lose_data
    })
}

/// Whether the pod's budget is the operator's own way to hold it until it is safe to move.
pub(super) fn lifts_budget(group: &WorkloadMove, pod: &Pod) -> bool {
    prescribed_move(group).is_some_and(|Adapter { moving, .. }| {
        let is_primary = moving.primary.as_ref().is_some_and(|it| it.is_set_on(&pod.metadata));
        (moving.ignores_budgets && moving.request.is_some()) || (is_primary && group.ready > 1)
    })
}

/// The shards or node sets of one resource are separate workloads, and must not stop together.
pub(super) fn take_turns(groups: &mut [WorkloadMove]) {
    let mut by_operator = BTreeMap::<_, Vec<_>>::new();
    for group in groups.iter_mut().filter(|group| group.method == Method::StopFirst) {
        if let Some(adapter) = group.operator {
            by_operator
                .entry((group.owner.namespace.clone(), adapter.id()))
                .or_default()
                .push(group);
        }
    }
    for group in by_operator.into_values().filter(|alike| alike.len() > 1).flatten() {
        group.concurrency = Concurrency::Alone;
    }
}

pub(super) fn check(group: &mut WorkloadMove, options: &Options) {
    let Some(adapter) = group.operator else { return };
    if adapter.moving.needs_grace_period && options.eviction.grace_seconds.is_some() {
        let message = format!(
            "{} has each pod wait until the others can spare it, and a set grace period cuts that short",
            adapter.operator
        );
        group.block(group.finding(Code::OperatorBehavior, message).fix("leave out --grace-period"));
    }
}

/// The autoscaler or operator that would undo scaling the group's Deployment to zero. KEDA is told
/// by the HorizontalPodAutoscaler that it owns.
pub(super) fn to_pause(index: &SnapshotIndex, group: &WorkloadMove) -> Option<String> {
    let is_scaled = |it: &&Workload| group.method == Method::StopFirst && it.stops_by_scaling();
    let deployment = &group.workload.filter(is_scaled)?.metadata;
    let autoscalers = index.snapshot.horizontal_autoscalers.iter().filter(|hpa| {
        hpa.metadata.namespace == deployment.namespace
            && hpa.targets(Kind::Deployment, &deployment.name)
    });
    autoscalers.map(|hpa| &hpa.metadata).chain([deployment]).find_map(|owned| {
        let owner = owned.controller()?;
        let adapter = index.snapshot.adapters.find(&owner.api_version, &owner.kind)?;
        adapter.pause.as_ref().map(|_| format!("{}/{}", owner.kind.to_lowercase(), owner.name))
    })
}
