//! Which nodes are unneeded. Each is first checked alone, by cluster-autoscaler's rules. Those that
//! pass are then removed one by one in the simulation, as two may rely on the same free room.

use std::collections::HashMap;

use jiff::SignedDuration;
use refit_engine::Engine;
use refit_model::UnremovableCode;
use refit_model::drain::{NodeRemoval, UnremovableReason};
use refit_model::objects::{Node, PackedPod, Pod};

use super::node_group::NodeGroup;
use super::{Assessment, Autoscaler, Policy};
use crate::drain::{AutoscalerRules, EXPENDABLE_BELOW, ScaleDownChecker, SnapshotIndex, vacate};
use crate::simulator::Simulator;

/// How many nodes have their pods unpacked at a time, which bounds memory.
const NODES_PER_BATCH: usize = 200;

/// Explaining why a pod fits nowhere scans every node, so only this many nodes of a pool get that.
const MAX_EXPLAINED_NODES: usize = 30;

pub(super) fn rules(autoscaler: &Autoscaler, utilization_percent: u8) -> AutoscalerRules {
    AutoscalerRules {
        utilization_percent,
        skips_local_storage: true,
        skips_system_pods: true,
        system_pods_since: format!("{:.0}", autoscaler.now - SignedDuration::from_hours(1)),
        pool_label: None,
    }
}

pub(super) fn find_unneeded(
    autoscaler: &Autoscaler,
    groups: &[NodeGroup],
    simulator: &mut Simulator,
    assessment: &mut Assessment,
) {
    evict_expendable(&mut simulator.engine);
    let mut pods_by_node = HashMap::<&str, Vec<&PackedPod>>::new();
    autoscaler.pods.iter().for_each(|pod| pods_by_node.entry(&pod.node).or_default().push(pod));
    let mut pools: Vec<_> = groups
        .iter()
        .map(|group| (group, check_each_node(autoscaler, group, simulator, &pods_by_node)))
        .collect();
    // A pool that only recommends must not take room from one that scales.
    pools.sort_by_key(|(group, _)| !group.acts());

    for (group, mut nodes) in pools {
        let Policy { unneeded, failed_drains, bounds, .. } = group.policy;
        nodes.sort_by_key(|node| {
            (failed_drains.contains(&node.name), !unneeded.contains(&node.name), node.utilization)
        });
        let usable = group.ready.iter().filter(|node| !node.spec.unschedulable).count();
        let (mut count, min_size) = (usable.min(group.pool.count as usize), bounds.min as usize);
        for NodeRemoval { name, reasons, .. } in
            nodes.iter_mut().filter(|node| node.reasons.is_empty())
        {
            let engine = &mut simulator.engine;
            if count <= min_size {
                reasons.push(UnremovableReason::of_node(
                    UnremovableCode::NodeGroupMinSizeReached,
                    format!("the pool must keep {min_size}"),
                ));
            } else if engine.find_node(name).is_some_and(|node| vacate(engine, node)) {
                count -= 1;
            } else {
                reasons.push(UnremovableReason::of_node(
                    UnremovableCode::NoPlaceToMovePods,
                    "once emptier nodes are gone, its pods fit no other",
                ));
            }
        }
        let others = [
            (&group.starting, UnremovableCode::Starting, "it does not take pods yet"),
            (
                &group.unready,
                UnremovableCode::NotReady,
                "it is not ready, so its pods cannot be moved safely",
            ),
        ];
        let others = others.into_iter().flat_map(|(nodes, code, message)| {
            nodes.iter().map(move |node| {
                (node.metadata.name.clone(), vec![UnremovableReason::of_node(code, message)])
            })
        });
        let unremovable_reasons =
            nodes.into_iter().map(|node| (node.name, node.reasons)).chain(others).collect();
        assessment.pools.entry(group.pool.name.clone()).or_default().unremovable_reasons =
            Some(unremovable_reasons);
    }
}

fn check_each_node(
    autoscaler: &Autoscaler,
    group: &NodeGroup,
    simulator: &mut Simulator,
    pods_by_node: &HashMap<&str, Vec<&PackedPod>>,
) -> Vec<NodeRemoval> {
    let (rules, mut checked, mut explained) =
        (rules(autoscaler, group.policy.utilization_percent), Vec::new(), 0);
    for nodes in group.ready.chunks(NODES_PER_BATCH) {
        let packed =
            nodes.iter().filter_map(|node| pods_by_node.get(&*node.metadata.name)).flatten();
        let pods: Vec<Pod> = packed.map(|pod| pod.unpack()).collect();
        let index = SnapshotIndex::with_pods(simulator.snapshot, &pods);
        let mut checker = ScaleDownChecker::new(simulator, &index, &rules);
        for node in nodes {
            checker.explains = explained < MAX_EXPLAINED_NODES;
            let Some(mut found) = checker.node(node) else { continue };
            explained += found
                .reasons
                .iter()
                .filter(|reason| reason.code == UnremovableCode::NoPlaceToMovePods)
                .count();
            let unknowns = std::mem::take(&mut checker.findings.unknowns).into_iter();
            found.reasons.extend(unknowns.map(|unknown| {
                UnremovableReason::of_node(UnremovableCode::CannotTell, unknown.message)
            }));
            found.reasons.extend(cordon_reason(node));
            // An exact percentage would rewrite the status whenever a pod changes.
            for busy in found
                .reasons
                .iter_mut()
                .filter(|reason| reason.code == UnremovableCode::NotUnderutilized)
            {
                busy.message = format!("{}% or more of it is requested", rules.utilization_percent);
            }
            checked.push(found);
        }
    }
    checked
}

fn cordon_reason(node: &Node) -> Option<UnremovableReason> {
    node.spec.unschedulable.then(|| {
        UnremovableReason::of_node(
            UnremovableCode::Cordoned,
            "someone has cordoned it, and may want it kept",
        )
    })
}

fn evict_expendable(engine: &mut Engine) {
    let pods = engine.nodes().flat_map(|node| engine.pods_on(node)).copied();
    let expendable: Vec<_> =
        pods.filter(|pod| engine.priority_of(*pod) < EXPENDABLE_BELOW).collect();
    expendable.into_iter().for_each(|pod| engine.evict(pod));
}
