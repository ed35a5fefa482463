//! `InterPodAffinity`: pods that must, or would rather, be near or away from others.

use super::scores::Scores;
use super::{Attempt, ClusterEvent, EventKind, Exclusions, MaybeFilter, WaitingPod};
use crate::node_set::NodeSet;
use crate::reason::Reason;
use crate::state::resources::{float, whole};
use crate::state::selectors::{Effect, PodCounts};
use crate::state::topology::Topology;
use crate::status::CycleStatus;

pub(super) const REQUEUE_ON: &[EventKind] = &[
    EventKind::NodeLabels,
    EventKind::NodeDelete,
    EventKind::PodAdd,
    EventKind::PodDelete,
    EventKind::PodLabelsOrAffinity,
    EventKind::NamespaceLabels,
];

/// The nodes that share a domain with any of the pods.
fn near(pods: &PodCounts, topology: &Topology) -> NodeSet {
    topology.nodes_of(pods.by_domain(topology, |_| true).into_keys())
}

#[expect(clippy::unnecessary_wraps, reason = "every filter has this signature")]
pub(super) fn filter<'a>(attempt: &Attempt<'a>) -> Result<MaybeFilter<'a>, CycleStatus> {
    let (selectors, terms, meta) =
        (&attempt.state.selectors, &attempt.cycle.terms, attempt.shape.meta);
    let mut exclusions = Exclusions::default();
    if let Some(query) = terms.all_required {
        let reach: Vec<_> = terms
            .with(Effect::Requires)
            .map(|(_, topology)| (topology, near(selectors.matches(query), topology)))
            .collect();
        // The first of a group of pods with affinity to each other may go anywhere.
        let is_first =
            selectors.is_match(meta, query) && reach.iter().all(|(_, nodes)| nodes.is_empty());
        for (topology, nodes) in reach {
            let allowed = if is_first { &topology.labelled } else { &nodes };
            exclusions.add(
                attempt.state.nodes.all().without(allowed),
                Reason::PodAffinity(&topology.key),
            );
        }
    }
    let mut avoided = attempt.state.nodes.none();
    for (query, topology) in terms.with(Effect::Forbids) {
        let nodes = near(selectors.matches(query), topology);
        avoided.unite(&nodes);
        exclusions.add(nodes, Reason::AntiAffinity(&topology.key));
    }
    for existing in
        selectors.terms_selecting(meta).filter(|existing| existing.effect == Effect::Forbids)
    {
        // Replicas' anti-affinity applies both ways, so skip the nodes already reported.
        let nodes = near(&existing.owners, &existing.topology).without(&avoided);
        if !nodes.is_empty() {
            exclusions.add(nodes, Reason::OthersAntiAffinity(&existing.topology.key));
        }
    }
    Ok(exclusions.into_filter())
}

pub(super) fn score(attempt: &Attempt, feasible: &NodeSet) -> Option<Scores> {
    let (selectors, profile) = (&attempt.state.selectors, attempt.profile);
    let mut own = (attempt.cycle.terms.own.iter())
        .filter_map(|(effect, query, topology)| match effect {
            Effect::Prefers(weight) => Some((*weight, selectors.matches(*query), topology)),
            _ => None,
        })
        .peekable();
    if profile.ignores_existing_preferences {
        own.peek()?;
    }
    let others = selectors.terms_selecting(attempt.shape.meta).filter_map(|existing| {
        let weight = match existing.effect {
            Effect::Prefers(weight) => weight,
            Effect::Requires if profile.hard_affinity_weight > 0 => profile.hard_affinity_weight,
            _ => return None,
        };
        Some((weight, &existing.owners, &existing.topology))
    });

    let mut raw = Vec::new();
    for (weight, pods, topology) in own.chain(others) {
        for (domain, count) in pods.by_domain(topology, |_| true) {
            raw.resize(attempt.state.nodes.len(), 0_i32);
            topology.members(domain).iter().for_each(|node| {
                raw[node.0] = raw[node.0].saturating_add(weight.saturating_mul(count))
            });
        }
    }
    let scale = |raw, least, most| {
        if most > least { whole(100.0 * (float(raw - least) / float(most - least))) } else { 0 }
    };
    (!raw.is_empty()).then(|| Scores::scaled(&raw, feasible, scale))
}

/// Another pod matters if a required term selects it, or if its own anti-affinity has just gone.
pub(super) fn may_help(waiting: &WaitingPod, event: &ClusterEvent) -> bool {
    event.pod.is_none_or(|other| {
        let mut required =
            waiting.terms.with(Effect::Requires).chain(waiting.terms.with(Effect::Forbids));
        (other.is_removed && other.has_anti_affinity)
            || required.any(|(query, _)| waiting.state.selectors.is_match(other.meta, query))
    })
}
