//! The pods that need a node: those that the scheduler has no place for, and those that must make way
//! for a deferred resize.

use std::collections::{BTreeMap, BTreeSet};

use refit_engine::{CycleStatus, NodeId, PodId};
use refit_model::objects::{Meta, Pod};
use refit_model::{Field, Quantity, Resource, duration};

use super::members::Members;
use super::scale_down::rules;
use super::{Assessment, Autoscaler, DeferredResize};
use crate::drain::{ScaleDownChecker, SnapshotIndex, fewest_pods_covering, is_expendable};
use crate::simulator::Simulator;

const DELAY: &str = "cluster-autoscaler.kubernetes.io/pod-scale-up-delay";

/// Each pod, with the one on whose behalf it asks.
pub(super) type Demand = BTreeMap<PodId, Meta>;

/// Places those that fit a node that is there, which the scheduler will soon see too.
pub(super) fn gather(
    autoscaler: &Autoscaler,
    members: &[Members],
    simulator: &mut Simulator,
    assessment: &mut Assessment,
) -> Demand {
    let mut demand = Demand::new();
    let pending = autoscaler.pods.iter().filter(|pod| pod.is_unschedulable).map(|pod| pod.unpack());
    for pod in pending.filter(|pod| is_worth_a_node(autoscaler, pod)) {
        let Some(id) = simulator.engine.find_pod(&pod.metadata.namespace, pod.name()) else {
            continue;
        };
        match settle(simulator, id) {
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
    let ours = members.iter().filter(|one| one.acts()).flat_map(|one| &one.ready);
    for name in ours.map(|node| &node.metadata.name).filter(|name| deferred.contains(name.as_str()))
    {
        let Some(node) = simulator.engine.find_node(name) else { continue };
        let Some((deferred_resizes, asker, leaving)) = make_way(autoscaler, simulator, node) else {
            continue;
        };
        simulator.engine.set_cordon(node, true);
        let mut homeless = leaving;
        homeless.retain(|pod| {
            simulator.engine.evict(*pod);
            settle(simulator, *pod) != Ok(true)
        });
        if homeless.is_empty() {
            assessment.deferred_resizes.push(deferred_resizes);
        } else if !autoscaler.stuck.contains(name) {
            demand.extend(homeless.into_iter().map(|pod| (pod, asker.clone())));
        }
    }
    demand
}

fn is_worth_a_node(autoscaler: &Autoscaler, pod: &Pod) -> bool {
    let delay = pod.metadata.annotation(DELAY).and_then(|text| duration::parse(text).ok());
    pod.status.nominated_node_name.is_empty()
        && !pod.belongs_to_node()
        && !is_expendable(pod)
        && !delay.is_some_and(|delay| autoscaler.is_younger(&pod.metadata, delay))
}

fn settle(simulator: &mut Simulator, pod: PodId) -> Result<bool, CycleStatus> {
    let Some(first) = simulator.engine.nodes().next() else { return Ok(false) };
    let node = simulator.engine.any_fit(pod, first)?;
    Ok(node.map(|node| simulator.engine.place(pod, node)).is_some())
}

/// The first pod that waits to grow there, and the fewest others that would have to leave.
fn make_way(
    autoscaler: &Autoscaler,
    simulator: &mut Simulator,
    node: NodeId,
) -> Option<(DeferredResize, Meta, Vec<PodId>)> {
    let found = simulator.engine.node(node).clone();
    let packed = autoscaler.pods.iter().filter(|pod| pod.node == found.metadata.name);
    let pods: Vec<Pod> = packed.map(|pod| pod.unpack()).filter(|pod| !pod.is_finished()).collect();
    let lack = Resource::ALL.map(|resource| {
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
    // What is on its way out frees room by itself.
    if others.iter().any(|pod| !pod.is_active()) {
        return None;
    }
    let (index, rules) =
        (SnapshotIndex::with_pods(simulator.snapshot, &pods), rules(autoscaler, 0));
    let judge = ScaleDownChecker::new(simulator, &index, &rules);
    let movable = others
        .into_iter()
        .filter(|pod| pod.deployment().is_some() && judge.scale_down_blocker(pod).is_none());
    let leaving =
        fewest_pods_covering(movable.collect(), lack).ok().filter(|pods| !pods.is_empty())?;
    let leaving = leaving
        .iter()
        .filter_map(|pod| simulator.engine.find_pod(&pod.metadata.namespace, pod.name()));
    let deferred_resizes = DeferredResize {
        node: found.metadata.name,
        lack,
        growing: growing.iter().map(|pod| pod.key()).collect(),
    };
    Some((deferred_resizes, growing.first()?.metadata.clone(), leaving.collect()))
}
