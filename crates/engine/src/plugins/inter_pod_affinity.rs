//! `InterPodAffinity`: pods that must, or would rather, be near or away from others.

use std::sync::Arc;

use super::scores::Scores;
use super::{Attempt, ClusterEvent, EventKind, Exclusions, MaybeFilter, WaitingPod};
use crate::node_set::NodeSet;
use crate::pod_rules::Effect;
use crate::reason::Reason;
use crate::state::resources::{float, whole};
use crate::state::selectors::PodCounts;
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
    topology.around(pods.iter().map(|(node, _)| node))
}

#[expect(clippy::unnecessary_wraps, reason = "every filter has this signature")]
pub(super) fn filter<'a>(attempt: &Attempt<'a>) -> Result<MaybeFilter<'a>, CycleStatus> {
    let (selectors, terms, meta) =
        (&attempt.state.selectors, &attempt.cycle.peers.terms, attempt.shape.meta);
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
    let is_forbidding = |effect| effect == Effect::Forbids;
    let forbidding = selectors.terms_selecting(attempt.state.pods.meta(attempt.pod), is_forbidding);
    let forbidding: Vec<_> = forbidding.collect();
    for alike in forbidding.chunk_by(|one, next| Arc::ptr_eq(&one.topology, &next.topology)) {
        let owners = alike.iter().flat_map(|term| term.owners.iter()).map(|(node, _)| node);
        // Replicas' anti-affinity applies both ways, so skip the nodes already reported.
        let nodes = alike[0].topology.around(owners).without(&avoided);
        if !nodes.is_empty() {
            exclusions.add(nodes, Reason::OthersAntiAffinity(&alike[0].topology.key));
        }
    }
    Ok(exclusions.into_filter())
}

pub(super) fn score(attempt: &Attempt, feasible: &NodeSet) -> Option<Scores> {
    let (selectors, profile) = (&attempt.state.selectors, attempt.profile);
    let mut own = (attempt.cycle.peers.terms.own.iter())
        .filter_map(|(effect, query, topology)| match effect {
            Effect::Prefers(weight) => Some((*weight, selectors.matches(*query), topology)),
            _ => None,
        })
        .peekable();
    if profile.ignores_existing_preferences {
        own.peek()?;
    }
    let weight_of = |effect| match effect {
        Effect::Prefers(weight) => Some(weight),
        Effect::Requires if profile.hard_affinity_weight > 0 => Some(profile.hard_affinity_weight),
        Effect::Requires | Effect::Forbids => None,
    };
    let others = selectors
        .terms_selecting(attempt.state.pods.meta(attempt.pod), |effect| weight_of(effect).is_some())
        .filter_map(|it| Some((weight_of(it.effect)?, &it.owners, &it.topology)));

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
