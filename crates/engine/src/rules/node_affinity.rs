//! `NodeAffinity`: the node selector, and required and preferred node affinity.

use std::collections::BTreeSet;
use std::sync::Arc;

use refit_model::objects::{Labels, NodeAffinity, NodeOperator, NodeSelector};

use super::scores::{Scores, summed};
use super::{Attempt, Bans, Boxed, Filter, memoised};
use crate::cycle::CycleStatus;
use crate::engine::Engine;
use crate::node_set::{NodeId, NodeSet};
use crate::pods::PodId;
use crate::reason::Reason;
use crate::state::nodes::Nodes;

/// What one selector and affinity make of the nodes.
pub(super) struct Matched {
    pub required: NodeSet,
    preferred: Vec<(i32, NodeSet)>,
    /// Where every term names its nodes: those that exist, and whether any name was left at all.
    named: Option<(NodeSet, bool)>,
}

impl Matched {
    pub(super) fn of(engine: &mut Engine, pod: PodId) -> Arc<Self> {
        let index = engine.pods.shape(pod).node_rules;
        memoised(
            engine,
            |caches| &mut caches.matched,
            index,
            |engine| {
                let rules = &engine.pods.node_rules[index];
                Self::new(&mut engine.nodes, &rules.selector, &rules.affinity)
            },
        )
    }

    pub(super) fn of_profile(engine: &mut Engine, profile: usize) -> Arc<Self> {
        memoised(
            engine,
            |caches| &mut caches.enforced,
            profile,
            |engine| {
                Self::new(
                    &mut engine.nodes,
                    &Labels::new(),
                    &engine.config.profiles[profile].added_affinity,
                )
            },
        )
    }

    fn new(nodes: &mut Nodes, selector: &Labels, affinity: &NodeAffinity) -> Self {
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
                .map(|wish| (wish.weight, nodes.matching(&wish.preference)))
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

/// The scheduler tries only the nominated node and the named ones, so the others are out before any
/// other rule speaks.
pub(super) fn named_nodes<'a>(attempt: &Attempt<'a>) -> Result<Boxed<'a>, CycleStatus> {
    let mut bans = Bans::default();
    match &attempt.prepared.matched.named {
        Some((_, false)) => {
            return Err(CycleStatus::Unschedulable("pod affinity terms conflict".to_owned()));
        }
        Some((named, true)) => {
            let mut untried = attempt.engine.nodes.all().without(named);
            if let Some(nominated) = attempt.engine.nominations.of(attempt.pod) {
                untried.set(nominated, false);
            }
            bans.add(untried, Reason::NotNamed);
        }
        None => {}
    }
    Ok(bans.boxed())
}

struct Affinity<'a>(Attempt<'a>);

#[expect(clippy::unnecessary_wraps, reason = "every filter has this signature")]
pub(super) fn filter<'a>(attempt: &Attempt<'a>) -> Result<Boxed<'a>, CycleStatus> {
    Ok(Some(Box::new(Affinity(*attempt))))
}

impl<'a> Filter<'a> for Affinity<'a> {
    fn reasons(&self, node: NodeId, found: &mut Vec<Reason<'a>>) {
        let Attempt { engine, shape, prepared, .. } = self.0;
        if !prepared.enforced.required.contains(node) {
            found.push(Reason::EnforcedAffinity);
        } else if !prepared.matched.required.contains(node) {
            found.push(Reason::NodeAffinity {
                rules: &engine.pods.node_rules[shape.node_rules],
                node: self.0.node(node),
            });
        }
    }

    fn narrow(&self, nodes: &mut NodeSet) -> Result<(), CycleStatus> {
        nodes.intersect(&self.0.prepared.enforced.required);
        nodes.intersect(&self.0.prepared.matched.required);
        Ok(())
    }
}

pub(super) fn score(attempt: &Attempt, feasible: &NodeSet) -> Option<Scores> {
    let mut wishes = attempt
        .prepared
        .matched
        .preferred
        .iter()
        .chain(&attempt.prepared.enforced.preferred)
        .peekable();
    wishes.peek()?;
    Some(Scores::relative_to_best(&summed(attempt.engine.nodes.len(), wishes), feasible))
}
