//! A StatefulSet's default `podManagementPolicy`, under which it creates a pod only once those of
//! lower ordinals are ready. A simulated pod is taken to be ready once it has a node.

use std::collections::{BTreeMap, BTreeSet};

use refit_engine::{Engine, PodId};
use refit_model::Code;
use refit_model::objects::Workload;
use refit_model::plan::Finding;

use super::scale::ordinal_of;

pub(super) const WAITS: &str =
    "its StatefulSet creates no pod while one of a lower ordinal is pending";

/// The simulated pods that their controller would not have created yet.
#[derive(Default)]
pub(super) struct CreationOrder {
    /// For a pod, the one that waits for it.
    next: BTreeMap<PodId, PodId>,
    waiting: BTreeSet<PodId>,
}

impl CreationOrder {
    /// Adds one StatefulSet, with its pods that are `pending` already and its `new` ones.
    pub(super) fn add(&mut self, engine: &Engine, pending: Vec<PodId>, new: &BTreeSet<PodId>) {
        let mut pods: Vec<PodId> = pending.into_iter().chain(new.iter().copied()).collect();
        pods.sort_by_cached_key(|pod| ordinal_of(engine, *pod));
        for pair in pods.windows(2).filter(|pair| new.contains(&pair[1])) {
            self.next.insert(pair[0], pair[1]);
            self.waiting.insert(pair[1]);
        }
    }

    pub(super) fn is_waiting(&self, pod: PodId) -> bool {
        self.waiting.contains(&pod)
    }

    /// Ends the wait for a pod that is no longer pending. Returns whether another was waiting.
    pub(super) fn release(&mut self, pod: PodId) -> bool {
        self.next.remove(&pod).is_some_and(|next| self.waiting.remove(&next))
    }
}

/// Why a StatefulSet that keeps `running` pods may not scale. Its status tells, as the pods
/// themselves may only be interned.
pub(super) fn stalled(live: &Workload, running: usize) -> Option<Finding> {
    let available = live.status.available_replicas;
    (available < running.min(live.status.replicas)).then(|| {
        let message = format!(
            "it scales only once its pods are available, and {available} of {} are",
            live.status.replicas
        );
        Finding::new(Code::OrderedReady, live.object(), message)
    })
}
