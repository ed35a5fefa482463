//! Which nodes are not needed: each is judged alone by cluster-autoscaler's rules, and then those that
//! pass are taken away one after another, as two may be counting on the same room.

use std::collections::HashMap;

use jiff::SignedDuration;
use refit_engine::Engine;
use refit_model::UnremovableCode;
use refit_model::drain::{NodeRemoval, UnremovableReason};
use refit_model::objects::{Node, PackedPod, Pod};

use super::members::Members;
use super::{Assessment, Autoscaler, Policy};
use crate::drain::{AutoscalerRules, EXPENDABLE_BELOW, ScaleDownChecker, SnapshotIndex, vacate};
use crate::simulator::Simulator;

/// Their pods are unpacked together.
const NODES_AT_ONCE: usize = 200;

/// Saying why a pod fits nowhere takes a look at every node, so only this many of a pool get it.
const NODES_EXPLAINED: usize = 30;

pub(super) fn rules(autoscaler: &Autoscaler, utilization_percent: u8) -> AutoscalerRules {
    AutoscalerRules {
        utilization_percent,
        skips_local_storage: true,
        skips_system_pods: true,
        system_pods_since: format!("{:.0}", autoscaler.now - SignedDuration::from_hours(1)),
        pool_label: None,
    }
}

pub(super) fn judge(
    autoscaler: &Autoscaler,
    members: &[Members],
    simulator: &mut Simulator,
    assessment: &mut Assessment,
) {
    evict_expendable(&mut simulator.engine);
    let mut residents = HashMap::<&str, Vec<&PackedPod>>::new();
    autoscaler.pods.iter().for_each(|pod| residents.entry(&pod.node).or_default().push(pod));
    let mut pools: Vec<_> = members
        .iter()
        .map(|one| (one, each_alone(autoscaler, one, simulator, &residents)))
        .collect();
    // What a pool would only report must not take room from one that acts.
    pools.sort_by_key(|(one, _)| !one.acts());

    for (one, mut nodes) in pools {
        let Policy { unneeded, failed_drains, bounds, .. } = one.policy;
        nodes.sort_by_key(|node| {
            (failed_drains.contains(&node.name), !unneeded.contains(&node.name), node.utilization)
        });
        let usable = one.ready.iter().filter(|node| !node.spec.unschedulable).count();
        let (mut count, least) = (usable.min(one.pool.count as usize), bounds.min as usize);
        for NodeRemoval { name, reasons, .. } in
            nodes.iter_mut().filter(|node| node.reasons.is_empty())
        {
            let engine = &mut simulator.engine;
            if count <= least {
                reasons.push(UnremovableReason::of_node(
                    UnremovableCode::NodeGroupMinSizeReached,
                    format!("the pool must keep {least}"),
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
            (&one.starting, UnremovableCode::Starting, "it does not take pods yet"),
            (
                &one.broken,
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
        assessment.pools.entry(one.pool.name.clone()).or_default().unremovable_reasons =
            Some(unremovable_reasons);
    }
}

fn each_alone(
    autoscaler: &Autoscaler,
    one: &Members,
    simulator: &mut Simulator,
    residents: &HashMap<&str, Vec<&PackedPod>>,
) -> Vec<NodeRemoval> {
    let (rules, mut judged, mut explained) =
        (rules(autoscaler, one.policy.utilization_percent), Vec::new(), 0);
    for nodes in one.ready.chunks(NODES_AT_ONCE) {
        let packed = nodes.iter().filter_map(|node| residents.get(&*node.metadata.name)).flatten();
        let pods: Vec<Pod> = packed.map(|pod| pod.unpack()).collect();
        let index = SnapshotIndex::with_pods(simulator.snapshot, &pods);
        let mut judge = ScaleDownChecker::new(simulator, &index, &rules);
        for node in nodes {
            judge.explains = explained < NODES_EXPLAINED;
            let Some(mut found) = judge.node(node) else { continue };
            explained += found
                .reasons
                .iter()
                .filter(|reason| reason.code == UnremovableCode::NoPlaceToMovePods)
                .count();
            let doubts = std::mem::take(&mut judge.findings.unknowns).into_iter();
            found.reasons.extend(doubts.map(|doubt| {
                UnremovableReason::of_node(UnremovableCode::CannotTell, doubt.message)
            }));
            found.reasons.extend(cordon(node));
            // An exact share would have the status written again at every change of a pod.
            for busy in found
                .reasons
                .iter_mut()
                .filter(|reason| reason.code == UnremovableCode::NotUnderutilized)
            {
                busy.message = format!("{}% or more of it is requested", rules.utilization_percent);
            }
            judged.push(found);
        }
    }
    judged
}

fn cordon(node: &Node) -> Option<UnremovableReason> {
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
