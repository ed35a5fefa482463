//! `TaintToleration`: taints that keep a pod off a node, and those that only discourage it.

use std::sync::Arc;

use refit_model::objects::Taint;

use super::scores::{BEST, Scores, summed};
use super::{Attempt, Boxed, Filter, memoised};
use crate::cycle::CycleStatus;
use crate::engine::Engine;
use crate::node_set::{NodeId, NodeSet};
use crate::pods::PodId;
use crate::reason::Reason;

/// What one list of tolerations makes of the nodes.
pub(super) struct Tolerated {
    pub cordons: bool,
    pub forbidden: NodeSet,
    /// Nodes with how many `PreferNoSchedule` taints are not tolerated.
    discouraged: Vec<(i32, NodeSet)>,
}

impl Tolerated {
    pub(super) fn of(engine: &mut Engine, pod: PodId) -> Arc<Self> {
        let index = engine.pods.shape(pod).tolerations;
        memoised(
            engine,
            |caches| &mut caches.tolerated,
            index,
            |engine| {
                let tolerations = &engine.pods.tolerations[index];

                let mut tolerated = Self {
                    cordons: Taint::cordon().is_tolerated_by(tolerations),
                    forbidden: engine.nodes.none(),
                    discouraged: Vec::new(),
                };
                for (taints, nodes) in &engine.nodes.tainted {
                    let untolerated =
                        || taints.iter().filter(|taint| !taint.is_tolerated_by(tolerations));
                    if untolerated().any(Taint::forbids) {
                        tolerated.forbidden.unite(nodes);
                    }
                    match untolerated()
                        .map(|taint| i32::from(taint.effect == "PreferNoSchedule"))
                        .sum()
                    {
                        0 => {}
                        count => tolerated.discouraged.push((count, nodes.clone())),
                    }
                }
                tolerated
            },
        )
    }
}

struct Taints<'a>(Attempt<'a>);

#[expect(clippy::unnecessary_wraps, reason = "every filter has this signature")]
pub(super) fn filter<'a>(attempt: &Attempt<'a>) -> Result<Boxed<'a>, CycleStatus> {
    Ok(Some(Box::new(Taints(*attempt))))
}

impl<'a> Filter<'a> for Taints<'a> {
    fn reasons(&self, node: NodeId, found: &mut Vec<Reason<'a>>) {
        let Attempt { engine, shape, prepared, .. } = self.0;
        if prepared.tolerated.forbidden.contains(node) {
            found.push(Reason::Taints {
                on_node: &self.0.node(node).spec.taints,
                tolerations: &engine.pods.tolerations[shape.tolerations],
            });
        }
    }

    fn narrow(&self, nodes: &mut NodeSet) -> Result<(), CycleStatus> {
        nodes.subtract(&self.0.prepared.tolerated.forbidden);
        Ok(())
    }
}

#[expect(clippy::unnecessary_wraps, reason = "every score has this signature")]
pub(super) fn score(attempt: &Attempt, feasible: &NodeSet) -> Option<Scores> {
    let discouraged = &attempt.prepared.tolerated.discouraged;
    if discouraged.is_empty() {
        return Some(Scores::Same(BEST));
    }
    let counts = summed(attempt.engine.nodes.len(), discouraged);
    Some(Scores::scaled(&counts, feasible, |count, _, most| {
        100 - (100 * count).checked_div(most).unwrap_or(0)
    }))
}
