//! A pod's affinity and anti-affinity terms, each tied to a count of the pods that it selects.

use std::sync::Arc;

use super::ClusterState;
use super::selectors::{Effect, ExistingTermId, Query, QueryId};
use super::topology::Topology;
use crate::pods::PodId;

#[derive(Default)]
pub(crate) struct AffinityTerms {
    pub own: Vec<(Effect, QueryId, Arc<Topology>)>,
    /// Required affinity is met only by a pod that matches all its terms at once.
    pub all_required: Option<QueryId>,
    /// The same terms, as they act on later pods once this one is placed.
    pub as_existing: Vec<ExistingTermId>,
}

impl AffinityTerms {
    pub(crate) fn with(&self, wanted: Effect) -> impl Iterator<Item = (QueryId, &Topology)> {
        let terms = self.own.iter().filter(move |(effect, ..)| *effect == wanted);
        terms.map(|(_, query, topology)| (*query, &**topology))
    }
}

impl ClusterState {
    /// The first call for a shape starts counting the pods that its terms select.
    pub(crate) fn affinity_terms(&mut self, pod: PodId) -> Arc<AffinityTerms> {
        let Self { pods, assignments, nodes, selectors, .. } = self;
        self.affinity_terms.get_or_insert_with(pods.record(pod).shape, || {
            let (affinity, namespace) = (&pods.shape(pod).affinity, &pods.meta(pod).namespace);
            let (near, away) = (&affinity.pod_affinity, &affinity.pod_anti_affinity);
            let written = (near.required.iter().map(|term| (Effect::Requires, term)))
                .chain(away.required.iter().map(|term| (Effect::Forbids, term)))
                .chain(near.preferred.iter().map(|it| (Effect::Prefers(it.weight), &it.term)))
                .chain(away.preferred.iter().map(|it| (Effect::Prefers(-it.weight), &it.term)));

            let mut terms = AffinityTerms::default();
            for (effect, term) in written {
                let query =
                    selectors.register(Query::of_terms([term], namespace), pods, assignments);
                let topology = nodes.topology(&term.topology_key);
                terms.as_existing.push(selectors.existing_term(
                    query,
                    effect,
                    Arc::clone(&topology),
                ));
                terms.own.push((effect, query, topology));
            }
            if !near.required.is_empty() {
                let query = Query::of_terms(&near.required, namespace);
                terms.all_required = Some(selectors.register(query, pods, assignments));
            }
            terms
        })
    }
}
