//! `NodeAffinity`: the node selector, and required and preferred node affinity.

use std::collections::BTreeSet;

use refit_model::objects::{Labels, NodeAffinity, NodeOperator, NodeSelector};

use super::scores::{Scores, summed};
use super::{Attempt, EventKind, Exclusions, Filter, MaybeFilter};
use crate::node_set::{NodeId, NodeSet};
use crate::reason::Reason;
use crate::state::nodes::Nodes;
use crate::status::CycleStatus;

pub(super) const REQUEUE_ON: &[EventKind] = &[EventKind::NodeLabels];

/// The nodes that one node selector and node affinity match.
pub(super) struct AffinityMatch {
    pub required: NodeSet,
    preferred: Vec<(i32, NodeSet)>,
    /// Set if every term lists node names: the listed nodes that exist, and whether the terms allow
    /// any name at all.
    named: Option<(NodeSet, bool)>,
}

impl AffinityMatch {
    pub(super) fn new(nodes: &Nodes, selector: &Labels, affinity: &NodeAffinity) -> Self {
        let mut required = match &affinity.required {
            Some(required) => nodes.selected_by(required),
            None => nodes.all(),
        };
        for (key, value) in selector {
            required.intersect(&nodes.topology(key).with_value(value));
        }
        let named = affinity.required.as_ref().and_then(names_in);
        Self {
            required,
            preferred: affinity
                .preferred
                .iter()
                .map(|preference| (preference.weight, nodes.matching(&preference.preference)))
                .collect(),
            named: named.map(|names| {
                (
                    NodeSet::of(nodes.len(), names.iter().filter_map(|name| nodes.find(name))),
                    !names.is_empty(),
                )
            }),
        }
    }
}

/// The node names that the terms allow between them, if each term names some.
fn names_in(selector: &NodeSelector) -> Option<BTreeSet<&String>> {
    let by_term = selector.terms.iter().map(|term| {
        let fields = term.match_fields.iter().filter(|field| field.operator == NodeOperator::In);
        fields
            .map(|field| field.values.iter().collect::<BTreeSet<_>>())
            .reduce(|names, more| &names & &more)
    });
    by_term.reduce(|names, more| Some(&names? | &more?))?
}

/// The `PreFilter` step. If the affinity lists nodes by name, kube-scheduler tries only those and
/// the nominated node.
pub(super) fn named_nodes<'a>(attempt: &Attempt<'a>) -> Result<MaybeFilter<'a>, CycleStatus> {
    let mut exclusions = Exclusions::default();
    match &attempt.cycle.matched.named {
        Some((_, false)) => {
            return Err(CycleStatus::Unschedulable("pod affinity terms conflict".to_owned()));
        }
        Some((named, true)) => {
            let mut untried = attempt.state.nodes.all().without(named);
            if let Some(nominated) = attempt.state.nominations.of(attempt.pod) {
                untried.set(nominated, false);
            }
            exclusions.add(untried, Reason::NotNamed);
        }
        None => {}
    }
    Ok(exclusions.into_filter())
}

struct Affinity<'a>(Attempt<'a>);

#[expect(clippy::unnecessary_wraps, reason = "every filter has this signature")]
pub(super) fn filter<'a>(attempt: &Attempt<'a>) -> Result<MaybeFilter<'a>, CycleStatus> {
    Ok(Some(Box::new(Affinity(*attempt))))
}

impl<'a> Filter<'a> for Affinity<'a> {
    fn reasons(&self, node: NodeId, found: &mut Vec<Reason<'a>>) {
        let Attempt { state, shape, cycle, .. } = self.0;
        if !cycle.enforced.required.contains(node) {
            found.push(Reason::EnforcedAffinity);
        } else if !cycle.matched.required.contains(node) {
            found.push(Reason::NodeAffinity {
                constraints: &state.pods.node_constraints[shape.node_constraints],
                node: self.0.node(node),
            });
        }
    }

    fn retain_feasible(&self, nodes: &mut NodeSet) -> Result<(), CycleStatus> {
        nodes.intersect(&self.0.cycle.enforced.required);
        nodes.intersect(&self.0.cycle.matched.required);
        Ok(())
    }
}

pub(super) fn score(attempt: &Attempt, feasible: &NodeSet) -> Option<Scores> {
    let mut preferences =
        attempt.cycle.matched.preferred.iter().chain(&attempt.cycle.enforced.preferred).peekable();
    preferences.peek()?;
    Some(Scores::relative_to_best(&summed(attempt.state.nodes.len(), preferences), feasible))
}
