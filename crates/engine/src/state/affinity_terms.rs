//! A pod's affinity and anti-affinity terms, each tied to a count of the pods that it selects.

use std::sync::Arc;

use super::ClusterState;
use super::selectors::{Query, QueryId};
use super::topology::Topology;
use crate::pod_rules::{Effect, Term};
use crate::pods::PodId;

#[derive(Default)]
pub(crate) struct AffinityTerms {
    pub own: Vec<(Effect, QueryId, Arc<Topology>)>,
    /// Required affinity is met only by a pod that matches all its terms at once.
    pub all_required: Option<QueryId>,
}

impl AffinityTerms {
    pub(crate) fn with(&self, wanted: Effect) -> impl Iterator<Item = (QueryId, &Topology)> {
        let terms = self.own.iter().filter(move |(effect, ..)| *effect == wanted);
        terms.map(|(_, query, topology)| (*query, &**topology))
    }
}

impl ClusterState {
    /// Starts counting the pods that the terms select.
    pub(super) fn affinity_terms(&mut self, pod: PodId) -> AffinityTerms {
        let Self { pods, assignments, nodes, selectors, .. } = self;
        let mut register = |terms: &[&Term]| {
            let conditions = terms.iter().map(|term| Arc::clone(&term.condition)).collect();
            selectors.register(Query { conditions, counts_terminating: true }, pods, assignments)
        };
        let terms = &pods.shape(pod).terms;
        let own =
            terms.iter().map(|it| (it.effect, register(&[it]), nodes.topology(&it.topology_key)));
        let required: Vec<_> =
            terms.iter().filter(|term| term.effect == Effect::Requires).collect();
        AffinityTerms {
            own: own.collect(),
            all_required: (!required.is_empty()).then(|| register(&required)),
        }
    }
}
