//! `InterPodAffinity`: pods that must, or would rather, be near or away from others.

use std::sync::Arc;

use refit_model::objects::PodTerm;

use super::scores::Scores;
use super::{Attempt, Bans, Boxed, memoised};
use crate::cycle::CycleStatus;
use crate::engine::Engine;
use crate::node_set::NodeSet;
use crate::pods::PodId;
use crate::reason::Reason;
use crate::state::census::{Census, Effect, InfluenceId, Query, QueryId, Tally};
use crate::state::ledger::{float, whole};
use crate::state::topology::Topology;

/// A shape's own terms.
#[derive(Default)]
pub(crate) struct Terms {
    own: Vec<(Effect, QueryId, Arc<Topology>)>,
    /// Required affinity is met only by a pod that matches all its terms at once.
    all_required: Option<QueryId>,
    /// The same terms, as they act on later pods once this one is placed.
    pub borne: Vec<InfluenceId>,
}

impl Terms {
    pub(crate) fn of(engine: &mut Engine, pod: PodId) -> Arc<Self> {
        let index = engine.pods.record(pod).shape;
        memoised(
            engine,
            |caches| &mut caches.terms,
            index,
            |Engine { pods, places, nodes, census, .. }| {
                let (affinity, namespace) = (&pods.shape(pod).affinity, &pods.class(pod).namespace);
                let (near, away) = (&affinity.pod_affinity, &affinity.pod_anti_affinity);
                let written = (near.required.iter().map(|term| (Effect::Requires, term)))
                    .chain(away.required.iter().map(|term| (Effect::Forbids, term)))
                    .chain(
                        near.preferred
                            .iter()
                            .map(|wish| (Effect::Prefers(wish.weight), &wish.term)),
                    )
                    .chain(
                        away.preferred
                            .iter()
                            .map(|wish| (Effect::Prefers(-wish.weight), &wish.term)),
                    );

                let mut terms = Self::default();
                for (effect, term @ PodTerm { topology_key, .. }) in written {
                    let (query, topology) = (
                        census.register(Query::of_terms([term], namespace), pods, places),
                        nodes.topology(topology_key),
                    );
                    terms.borne.push(census.influence(query, effect, Arc::clone(&topology)));
                    terms.own.push((effect, query, topology));
                }
                if !near.required.is_empty() {
                    terms.all_required = Some(census.register(
                        Query::of_terms(&near.required, namespace),
                        pods,
                        places,
                    ));
                }
                terms
            },
        )
    }

    /// Whether the pod must be near, or away from, pods of that class.
    pub(crate) fn bind_it_to(&self, class: usize, census: &Census) -> bool {
        let mut required = self.with(Effect::Requires).chain(self.with(Effect::Forbids));
        required.any(|(query, _)| census.is_match(class, query))
    }

    fn with(&self, wanted: Effect) -> impl Iterator<Item = (QueryId, &Topology)> {
        self.own
            .iter()
            .filter(move |(effect, ..)| *effect == wanted)
            .map(|(_, query, topology)| (*query, &**topology))
    }
}

/// The nodes that share a domain with any of the pods.
fn near(pods: &Tally, topology: &Topology) -> NodeSet {
    topology.nodes_of(pods.by_domain(topology, |_| true).into_keys())
}

#[expect(clippy::unnecessary_wraps, reason = "every filter has this signature")]
pub(super) fn filter<'a>(attempt: &Attempt<'a>) -> Result<Boxed<'a>, CycleStatus> {
    let (census, terms, class) =
        (&attempt.engine.census, &attempt.prepared.terms, attempt.shape.class);
    let mut bans = Bans::default();
    if let Some(query) = terms.all_required {
        let reach: Vec<_> = terms
            .with(Effect::Requires)
            .map(|(_, topology)| (topology, near(census.matches(query), topology)))
            .collect();
        // The first of a group of pods that need each other has to start somewhere.
        let is_first =
            census.is_match(class, query) && reach.iter().all(|(_, nodes)| nodes.is_empty());
        for (topology, nodes) in reach {
            let allowed = if is_first { &topology.labelled } else { &nodes };
            bans.add(
                attempt.engine.nodes.all().without(allowed),
                Reason::PodAffinity(&topology.key),
            );
        }
    }
    let mut avoided = attempt.engine.nodes.none();
    for (query, topology) in terms.with(Effect::Forbids) {
        let nodes = near(census.matches(query), topology);
        avoided.unite(&nodes);
        bans.add(nodes, Reason::AntiAffinity(&topology.key));
    }
    for influence in
        census.influences_on(class).filter(|influence| influence.effect == Effect::Forbids)
    {
        // Replicas repel each other both ways, and saying so once is enough.
        let nodes = near(&influence.bearers, &influence.topology).without(&avoided);
        if !nodes.is_empty() {
            bans.add(nodes, Reason::OthersAntiAffinity(&influence.topology.key));
        }
    }
    Ok(bans.boxed())
}

pub(super) fn score(attempt: &Attempt, feasible: &NodeSet) -> Option<Scores> {
    let (census, profile) = (&attempt.engine.census, attempt.profile);
    let mut own = (attempt.prepared.terms.own.iter())
        .filter_map(|(effect, query, topology)| match effect {
            Effect::Prefers(weight) => Some((*weight, census.matches(*query), topology)),
            _ => None,
        })
        .peekable();
    if profile.ignores_existing_preferences {
        own.peek()?;
    }
    let others = census.influences_on(attempt.shape.class).filter_map(|influence| {
        let weight = match influence.effect {
            Effect::Prefers(weight) => weight,
            Effect::Requires if profile.hard_affinity_weight > 0 => profile.hard_affinity_weight,
            _ => return None,
        };
        Some((weight, &influence.bearers, &influence.topology))
    });

    let mut raw = Vec::new();
    for (weight, pods, topology) in own.chain(others) {
        for (domain, count) in pods.by_domain(topology, |_| true) {
            raw.resize(attempt.engine.nodes.len(), 0_i32);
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
