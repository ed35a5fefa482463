//! The pods that need a new node: unschedulable ones, and those that must move for a deferred resize.

use std::collections::{BTreeMap, BTreeSet};

use refit_engine::{CycleStatus, NodeId, PodId};
use refit_model::objects::{Meta, Pod};
use refit_model::{Field, Quantity, Resource, duration};

use super::node_group::NodeGroup;
use super::scale_down::rules;
use super::{Assessment, Autoscaler, DeferredResize};
use crate::drain::{ScaleDownChecker, SnapshotIndex, fewest_pods_covering, is_expendable};
use crate::simulator::Simulator;

const SCALE_UP_DELAY: &str = "cluster-autoscaler.kubernetes.io/pod-scale-up-delay";

/// Each pod, with the pod that a scale-up is reported on: itself, or the one that it makes room for.
pub(super) type Demand = BTreeMap<PodId, Meta>;

/// A pod that fits an existing node is placed there instead, as the scheduler will soon do the same.
pub(super) fn gather(
    autoscaler: &Autoscaler,
    groups: &[NodeGroup],
    simulator: &mut Simulator,
    assessment: &mut Assessment,
) -> Demand {
    let mut demand = Demand::new();
    let pending = autoscaler.pods.iter().filter(|pod| pod.is_unschedulable).map(|pod| pod.unpack());
    for pod in pending.filter(|pod| triggers_scale_up(autoscaler, pod)) {
        let Some(id) = simulator.engine.find_pod(&pod.metadata.namespace, pod.name()) else {
            continue;
        };
        match place_on_existing_node(simulator, id) {
            Ok(true) => {}
            Ok(false) => drop(demand.insert(id, pod.metadata)),
            Err(
                CycleStatus::Gated(why)
                | CycleStatus::Unschedulable(why)
                | CycleStatus::Error(why)
                | CycleStatus::Unknown(why),
            ) => {
                assessment.unschedulable.push((pod.metadata, why));
            }
        }
    }
    let deferred: BTreeSet<&str> =
        autoscaler.pods.iter().filter(|pod| pod.is_deferred).map(|pod| &*pod.node).collect();
    let managed = groups.iter().filter(|group| group.acts()).flat_map(|group| &group.ready);
    for name in
        managed.map(|node| &node.metadata.name).filter(|name| deferred.contains(name.as_str()))
    {
        let Some(node) = simulator.engine.find_node(name) else { continue };
        let Some((resize, resized_pod, leaving)) =
            evictions_for_resize(autoscaler, simulator, node)
        else {
            continue;
        };
        simulator.engine.set_cordon(node, true);
        let mut unplaced = leaving;
        unplaced.retain(|pod| {
            simulator.engine.evict(*pod);
            place_on_existing_node(simulator, *pod) != Ok(true)
        });
        if unplaced.is_empty() {
            assessment.deferred_resizes.push(resize);
        } else if !autoscaler.stuck.contains(name) {
            demand.extend(unplaced.into_iter().map(|pod| (pod, resized_pod.clone())));
        }
    }
    demand
}

fn triggers_scale_up(autoscaler: &Autoscaler, pod: &Pod) -> bool {
    let delay = pod.metadata.annotation(SCALE_UP_DELAY).and_then(|text| duration::parse(text).ok());
    pod.status.nominated_node_name.is_empty()
        && !pod.belongs_to_node()
        && !is_expendable(pod)
        && !delay.is_some_and(|delay| autoscaler.is_younger(&pod.metadata, delay))
}

fn place_on_existing_node(simulator: &mut Simulator, pod: PodId) -> Result<bool, CycleStatus> {
    let Some(first) = simulator.engine.nodes().next() else { return Ok(false) };
    let node = simulator.engine.any_fit(pod, first)?;
    Ok(node.map(|node| simulator.engine.place(pod, node)).is_some())
}

/// The node's deferred resize, the first pod that waits for it, and the fewest pods that must leave.
fn evictions_for_resize(
    autoscaler: &Autoscaler,
    simulator: &mut Simulator,
    node: NodeId,
) -> Option<(DeferredResize, Meta, Vec<PodId>)> {
    let found = simulator.engine.node(node).clone();
    let packed = autoscaler.pods.iter().filter(|pod| pod.node == found.metadata.name);
    let pods: Vec<Pod> = packed.map(|pod| pod.unpack()).filter(|pod| !pod.is_finished()).collect();
    let shortfall = Resource::ALL.map(|resource| {
        let needs = |pod: &Pod| {
            if pod.is_deferred() {
                pod.spec.total(Field::request(resource))
            } else {
                pod.allocated(resource)
            }
        };
        pods.iter().map(needs).sum::<Quantity>() - found.allocatable(resource).unwrap_or_default()
    });
    let (growing, others): (Vec<&Pod>, Vec<&Pod>) = pods.iter().partition(|pod| pod.is_deferred());
    // A terminating pod will free room anyway.
    if others.iter().any(|pod| !pod.is_active()) {
        return None;
    }
    let (index, rules) =
        (SnapshotIndex::with_pods(simulator.snapshot, &pods), rules(autoscaler, 0));
    let checker = ScaleDownChecker::new(simulator, &index, &rules);
    let movable = others
        .into_iter()
        .filter(|pod| pod.deployment().is_some() && checker.scale_down_blocker(pod).is_none());
    let leaving =
        fewest_pods_covering(movable.collect(), shortfall).ok().filter(|pods| !pods.is_empty())?;
    let leaving = leaving
        .iter()
        .filter_map(|pod| simulator.engine.find_pod(&pod.metadata.namespace, pod.name()));
    let resize = DeferredResize {
        node: found.metadata.name,
        shortfall,
        growing: growing.iter().map(|pod| pod.key()).collect(),
    };
    Some((resize, growing.first()?.metadata.clone(), leaving.collect()))
}
