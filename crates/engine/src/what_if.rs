//! For pods that would be made, remade or deleted.

use refit_model::Quantity;
use refit_model::objects::PersistentVolumeClaim;

use crate::cycle::CycleStatus;
use crate::engine::Engine;
use crate::footprint::{self, CPU, MEMORY};
use crate::node_set::NodeId;
use crate::pods::{PodId, Record};
use crate::rules::{self, Attempt};

/// How many nodes [`Engine::any_fit`] tries singly before it filters them all.
const PROBES: usize = 24;

impl Engine {
    /// With a seed, one of equal nodes is drawn by lot. Without, the first by name is taken.
    pub fn set_tie_break_seed(&mut self, seed: Option<u64>) {
        self.tie_break_rng = seed.map(fastrand::Rng::with_seed);
    }

    /// Every node that the pod fits as things are.
    pub fn all_fits(&mut self, pod: PodId) -> Result<Vec<NodeId>, CycleStatus> {
        let prepared = self.prepare(pod)?;
        Ok(self.feasible(pod, &prepared)?.iter().collect())
    }

    pub fn fits_on(&mut self, pod: PodId, node: NodeId) -> bool {
        let rejection =
            self.prepare(pod).and_then(|prepared| self.rejection_either_way(pod, &prepared, node));
        matches!(rejection, Ok(None))
    }

    /// The first node that the pod fits, going round from the one after `last`. Nothing is scored,
    /// so where there is room this costs far less than a decision.
    pub fn any_fit(&mut self, pod: PodId, last: NodeId) -> Result<Option<NodeId>, CycleStatus> {
        let (prepared, count) = (self.prepare(pod)?, self.nodes.len());
        let mut round = (last.0 + 1..count).chain(0..=last.0).map(NodeId);
        if self.nominations.is_empty() {
            let attempt = Attempt::new(self, pod, &prepared);
            let (filters, mut reasons) = (rules::filters(&attempt)?, Vec::new());
            let found = round.by_ref().take(PROBES).find(|node| {
                reasons.clear();
                self.nodes.present.contains(*node)
                    && filters.iter().all(|(_, filter)| {
                        filter.reasons(*node, &mut reasons);
                        reasons.is_empty()
                    })
            });
            if found.is_some() {
                return Ok(found);
            }
        }
        let feasible = self.feasible(pod, &prepared)?;
        Ok(round.find(|node| feasible.contains(*node)))
    }

    /// Its cpu and its memory.
    pub fn requests_of(&self, pod: PodId) -> [Quantity; 2] {
        let asked = &self.pods.footprints[self.pods.shape(pod).asked].amounts;
        [CPU, MEMORY].map(|wanted| {
            let amount =
                asked.iter().find(|(resource, _)| *resource == wanted).map(|(_, amount)| *amount);
            footprint::quantity(wanted, amount.unwrap_or(0))
        })
    }

    /// Whether wherever one fits, the other does.
    pub fn are_equivalent(&self, one: PodId, other: PodId) -> bool {
        let [one, other] = [one, other].map(|pod| &self.pods.records[pod.0]);
        let is_plain =
            |pod: &Record| pod.belongings.is_none() && pod.nominated_node_name.is_empty();
        one.shape == other.shape && is_plain(one) && is_plain(other)
    }

    pub fn priority_of(&self, pod: PodId) -> i32 {
        self.pods.shape(pod).priority
    }

    /// As if it were deleted: it holds no room, not even by a nomination.
    pub fn withdraw(&mut self, pod: PodId) {
        self.evict(pod);
        self.nominate(pod, None);
    }

    /// Whether it has a claim that would be deleted with it.
    pub fn has_ephemeral_volume(&self, pod: PodId) -> bool {
        self.pods
            .belongings(pod)
            .is_some_and(|found| found.claims.iter().any(|claim| claim.is_ephemeral))
    }

    /// A claim of that name that exists stays as it is.
    pub fn add_claim(&mut self, claim: PersistentVolumeClaim) {
        let key = (claim.metadata.namespace.clone(), claim.metadata.name.clone());
        self.volumes.storage.claims.entry(key).or_insert(claim);
    }
}
