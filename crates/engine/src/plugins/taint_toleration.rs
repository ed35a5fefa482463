//! `TaintToleration`: taints that keep a pod off a node, and those that only discourage it.

use refit_model::objects::{Taint, Toleration};
use refit_model::{Features, Gate};

use super::scores::{BEST, Scores, summed};
use super::{Attempt, EventKind, Filter, MaybeFilter};
use crate::node_set::{NodeId, NodeSet};
use crate::reason::Reason;
use crate::state::nodes::Nodes;
use crate::status::CycleStatus;

pub(super) const REQUEUE_ON: &[EventKind] = &[EventKind::NodeTaints];

/// How one list of tolerations fares against each node's taints.
pub(super) struct TaintMatch {
    /// Those that count.
    tolerations: Vec<Toleration>,
    pub tolerates_cordon: bool,
    pub forbidden: NodeSet,
    /// Nodes with how many `PreferNoSchedule` taints are not tolerated.
    discouraged: Vec<(i32, NodeSet)>,
}

impl TaintMatch {
    pub(super) fn new(nodes: &Nodes, tolerations: &[Toleration], features: Features) -> Self {
        let compares = !features.is_turned_off(Gate::TaintTolerationComparisonOperators);
        let tolerations: Vec<Toleration> =
            tolerations.iter().filter(|it| compares || !it.compares()).cloned().collect();
        let mut found = Self {
            tolerates_cordon: Taint::cordon().is_tolerated_by(&tolerations),
            tolerations,
            forbidden: nodes.none(),
            discouraged: Vec::new(),
        };
        for (taints, nodes) in &nodes.tainted {
            let untolerated =
                || taints.iter().filter(|taint| !taint.is_tolerated_by(&found.tolerations));
            if untolerated().any(Taint::forbids) {
                found.forbidden.unite(nodes);
            }
            match untolerated().map(|taint| i32::from(taint.effect == "PreferNoSchedule")).sum() {
                0 => {}
                count => found.discouraged.push((count, nodes.clone())),
            }
        }
        found
    }
}

struct Taints<'a>(Attempt<'a>);

#[expect(clippy::unnecessary_wraps, reason = "every filter has this signature")]
pub(super) fn filter<'a>(attempt: &Attempt<'a>) -> Result<MaybeFilter<'a>, CycleStatus> {
    Ok(Some(Box::new(Taints(*attempt))))
}

impl<'a> Filter<'a> for Taints<'a> {
    fn reasons(&self, node: NodeId, found: &mut Vec<Reason<'a>>) {
        let cycle = self.0.cycle;
        if cycle.taints.forbidden.contains(node) {
            found.push(Reason::Taints {
                on_node: &self.0.node(node).spec.taints,
                tolerations: &cycle.taints.tolerations,
            });
        }
    }

    fn retain_feasible(&self, nodes: &mut NodeSet) -> Result<(), CycleStatus> {
        nodes.subtract(&self.0.cycle.taints.forbidden);
        Ok(())
    }
}

#[expect(clippy::unnecessary_wraps, reason = "every score has this signature")]
pub(super) fn score(attempt: &Attempt, feasible: &NodeSet) -> Option<Scores> {
    let discouraged = &attempt.cycle.taints.discouraged;
    if discouraged.is_empty() {
        return Some(Scores::Same(BEST));
    }
    let counts = summed(attempt.state.nodes.len(), discouraged);
    Some(Scores::scaled(&counts, feasible, |count, _, most| {
        100 - (100 * count).checked_div(most).unwrap_or(0)
    }))
}
