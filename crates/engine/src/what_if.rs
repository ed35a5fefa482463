//! Queries and changes for the planner's what-if simulations.

use refit_model::Quantity;
use refit_model::objects::PersistentVolumeClaim;

use crate::engine::Engine;
use crate::node_set::NodeId;
use crate::plugins::{self};
use crate::pods::{PodId, PodInfo};
use crate::requests::{self, CPU, MEMORY};
use crate::state::resources::whole;
use crate::status::CycleStatus;

/// How many nodes [`Engine::any_fit`] tries singly before it filters them all.
const PROBES: usize = 24;

impl Engine {
    /// With a seed, ties between nodes are broken at random. Without one, the first by name wins.
    pub fn set_tie_break_seed(&mut self, seed: Option<u64>) {
        self.tie_break_rng = seed.map(fastrand::Rng::with_seed);
    }

    /// Every node that the pod fits as things are.
    pub fn all_fits(&mut self, pod: PodId) -> Result<Vec<NodeId>, CycleStatus> {
        let cycle = self.begin_cycle(pod)?;
        Ok(self.feasible(pod, &cycle)?.iter().collect())
    }

    pub fn fits_on(&mut self, pod: PodId, node: NodeId) -> bool {
        self.begin_cycle(pod).is_ok_and(|cycle| {
            plugins::passes(&self.attempt(pod, &cycle), node)
                && matches!(self.rejection_with_nominees(pod, &cycle, node), Ok(None))
        })
    }

    /// The first node after `last` that the pod fits, wrapping around. Nothing is scored, so this
    /// costs far less than a decision when there is room.
    pub fn any_fit(&mut self, pod: PodId, last: NodeId) -> Result<Option<NodeId>, CycleStatus> {
        let (cycle, count) = (self.begin_cycle(pod)?, self.state.nodes.len());
        let mut round = (last.0 + 1..count).chain(0..=last.0).map(NodeId);
        if self.state.nominations.is_empty() {
            let attempt = self.attempt(pod, &cycle);
            let (filters, mut reasons) = (plugins::filters(&attempt)?, Vec::new());
            let found = round.by_ref().take(PROBES).find(|node| {
                reasons.clear();
                self.state.nodes.present.contains(*node)
                    && filters.iter().all(|(_, filter)| {
                        filter.reasons(*node, &mut reasons);
                        reasons.is_empty()
                    })
            });
            if found.is_some() {
                return Ok(found);
            }
        }
        let feasible = self.feasible(pod, &cycle)?;
        Ok(round.find(|node| feasible.contains(*node)))
    }

    /// The pod's cpu and memory requests.
    pub fn requests_of(&self, pod: PodId) -> [Quantity; 2] {
        let asked = &self.state.pods.request_sets[self.state.pods.shape(pod).requests];
        [CPU, MEMORY].map(|resource| requests::quantity(resource, asked.of(resource)))
    }

    /// How much of a resource the node's pods request.
    pub fn requested_on(&self, node: NodeId, resource: &str) -> Quantity {
        let names = &self.state.pods.resource_names;
        let id = (0..names.len()).find(|id| names.name(*id) == resource);
        id.map_or(Quantity::ZERO, |id| {
            requests::quantity(id, whole(self.state.resources.column(id).requested[node.0]))
        })
    }

    /// Whether the two pods are sure to fit the same nodes.
    pub fn are_equivalent(&self, one: PodId, other: PodId) -> bool {
        let [one, other] = [one, other].map(|pod| &self.state.pods.records[pod.0]);
        let is_plain = |pod: &PodInfo| pod.claims.is_none() && pod.nominated_node_name.is_empty();
        one.shape == other.shape && is_plain(one) && is_plain(other)
    }

    pub fn priority_of(&self, pod: PodId) -> i32 {
        self.state.pods.priority(pod)
    }

    /// Treats the pod as deleted: it loses its node and its nomination.
    pub fn withdraw(&mut self, pod: PodId) {
        self.evict(pod);
        self.state.nominate(pod, None);
    }

    /// Whether the pod has a generic ephemeral volume, whose claim is deleted with it.
    pub fn has_ephemeral_volume(&self, pod: PodId) -> bool {
        self.state
            .pods
            .claims(pod)
            .is_some_and(|claims| claims.volume_claims.iter().any(|claim| claim.is_ephemeral))
    }

    /// Adds a PersistentVolumeClaim, unless one of that name exists.
    pub fn add_claim(&mut self, claim: PersistentVolumeClaim) {
        let key = (claim.metadata.namespace.clone(), claim.metadata.name.clone());
        self.state.volumes.storage.claims.entry(key).or_insert(claim);
    }
}
