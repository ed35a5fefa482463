//! Removes nodes in a simulation, as cluster-autoscaler would in the end.

use std::collections::{BTreeMap, BTreeSet};

use refit_engine::{Engine, NodeId};
use refit_model::Kind;
use refit_model::pool::pool_of;

use super::autoscaler::{AutoscalerRules, EXPENDABLE_BELOW, ScaleDownChecker};
use super::index::SnapshotIndex;
use crate::simulator::Simulator;

/// Removes the least utilized nodes first, and moves their pods. Each pool keeps its `min_size` nodes,
/// and `new` nodes stay.
pub(crate) fn scale_down(
    simulator: &mut Simulator,
    rules: &AutoscalerRules,
    new: &BTreeSet<NodeId>,
    min_size: impl Fn(&str) -> usize,
) {
    let (snapshot, index) = (simulator.snapshot, SnapshotIndex::new(simulator.snapshot));
    let mut checker = ScaleDownChecker::new(simulator, &index, rules);
    let mut sizes = BTreeMap::<&str, usize>::new();
    let mut candidates = Vec::new();
    for node in snapshot.nodes.values() {
        let Some(id) = checker.simulator.engine.find_node(&node.metadata.name) else { continue };
        *sizes.entry(pool_of(node, rules.pool_label.as_deref())).or_default() += 1;
        let utilization = checker.shares(node, id).iter().map(|share| share.percent()).max();
        candidates.extend((!new.contains(&id)).then_some((utilization, id, node)));
    }
    candidates.sort_by_key(|(utilization, id, _)| (*utilization, *id));
    for (_, id, node) in candidates {
        let pool = pool_of(node, rules.pool_label.as_deref());
        let size = sizes.entry(pool).or_default();
        if *size > min_size(pool)
            && checker.node(node).is_some_and(|found| found.removable == Some(true))
            && vacate(&mut checker.simulator.engine, id)
        {
            *size -= 1;
        }
    }
}

/// Removes the node and moves its pods, including simulated ones. Changes nothing unless all of
/// them fit elsewhere.
pub(crate) fn vacate(engine: &mut Engine, node: NodeId) -> bool {
    let belongs_to_node = |kind: Kind| {
        kind == Kind::Node || kind.adapter().is_some_and(|it| it.drain.stays_on_node())
    };
    let checkpoint = engine.checkpoint();
    let mut pods = engine.remove_node(node);
    pods.retain(|pod| {
        !engine.controller_of(*pod).is_some_and(|(kind, _)| belongs_to_node(kind))
            && engine.priority_of(*pod) >= EXPENDABLE_BELOW
    });
    for pod in pods {
        let Ok(Some(found)) = engine.any_fit(pod, node) else {
            engine.rollback(checkpoint);
            return false;
        };
        engine.place(pod, found);
    }
    engine.commit(checkpoint);
    true
}
