//! Computes the resource scores of the next pods in a queue on a second core.
//!
//! The thread works from a copy of the nodes' resources, so its entries are a little out of date
//! when their pods come up. They are then patched like any other, and no result depends on timing.

use std::thread::{self, JoinHandle};

use rustc_hash::FxHashMap;

use super::node_resources_fit::Demand;
use super::resource_cache::{Entry, Key};
use crate::state::ClusterState;
use crate::state::resources::NodeResources;

/// The pods for one thread. Fewer would not pay for its start, and more would leave more to patch.
const BATCH: usize = 128;

type Entries = FxHashMap<Key, Entry>;

#[derive(Default)]
pub(super) struct LookAhead {
    pods_seen: usize,
    /// For the batch that is being scheduled.
    ready: Entries,
    /// It works on the batch after that, and hands its copy back.
    worker: Option<JoinHandle<(Entries, NodeResources)>>,
    idle_copy: Option<NodeResources>,
}

impl LookAhead {
    /// Call this once for each pod, with the rest of the queue.
    pub(super) fn advance<'a>(
        &mut self,
        state: &ClusterState,
        queue: impl Iterator<Item = (Key, Demand<'a>)>,
        cached: &Entries,
    ) {
        self.pods_seen += 1;
        if self.pods_seen % BATCH != 1 {
            return;
        }
        if let Some(worker) = self.worker.take() {
            let (ready, copy) = worker.join().expect("scoring does not panic");
            (self.ready, self.idle_copy) = (ready, Some(copy));
        }
        let mut next = Entries::default();
        for (key, demand) in queue.skip(BATCH).take(BATCH) {
            let known = self.ready.get(&key).or_else(|| cached.get(&key));
            let version = known.and_then(|entry| entry.version);
            if version.is_none_or(|version| version + BATCH < state.resources.version()) {
                next.entry(key)
                    .or_insert_with(|| known.map_or_else(|| Entry::new(demand), Entry::clone));
            }
        }
        if !next.is_empty() {
            self.start(state, next);
        }
    }

    pub(super) fn take(&mut self, key: Key) -> Option<(Key, Entry)> {
        self.ready.remove_entry(&key)
    }

    fn start(&mut self, state: &ClusterState, mut entries: Entries) {
        let copy = state.resources.copy_reusing(self.idle_copy.take());
        let present = state.nodes.present.clone();
        let work = move || {
            entries.values_mut().for_each(|entry| entry.refresh(&copy, &present));
            (entries, copy)
        };
        // Without a thread, each entry is computed when its pod comes up.
        self.worker = thread::Builder::new().spawn(work).ok();
    }
}
