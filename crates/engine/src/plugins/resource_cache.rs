//! Caches, for each set of requests, which nodes have room and how each scores on resources.
//!
//! Those depend only on the requests and on the node's own totals. Few nodes change between two
//! pods with the same requests, so only those are recomputed.

use std::cell::RefCell;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::Attempt;
use super::balanced_allocation::Balance;
use super::look_ahead::LookAhead;
use super::node_resources_fit::{Demand, Fit, FitScore, fits};
use crate::config::Config;
use crate::node_set::{NodeId, NodeSet};
use crate::pods::PodId;
use crate::state::ClusterState;
use crate::state::resources::{BLOCK, NodeResources};

/// What the cache may hold, in entries times nodes. Each costs a little over two bytes.
const CAPACITY: usize = 32 << 20;

/// A profile and a set of requests.
pub(super) type Key = (usize, usize);

#[derive(Default)]
pub(super) struct ResourceCache(RefCell<Entries>);

/// An entry is kept only once its requests have come up twice, as many never do.
#[derive(Default)]
struct Entries {
    by_key: FxHashMap<Key, Entry>,
    seen: FxHashSet<Key>,
    seen_once: Option<Key>,
    ahead: LookAhead,
}

/// The columns are padded to whole blocks, and hold only for the nodes that are present.
#[derive(Clone)]
pub(super) struct Entry {
    pub fits: NodeSet,
    pub fit_scores: Arc<Vec<u8>>,
    /// `None` for a pod that `NodeResourcesBalancedAllocation` skips.
    pub balance_scores: Option<Arc<Vec<u8>>>,
    /// Of the node resources that it was last computed from.
    pub version: Option<usize>,
    kernels: Arc<(Fit, FitScore, Option<Balance>)>,
}

impl ResourceCache {
    pub(super) fn look_ahead(
        &mut self,
        state: &ClusterState,
        config: &Config,
        queue: impl Iterator<Item = PodId>,
    ) {
        let Entries { by_key, ahead, .. } = self.0.get_mut();
        let entries = queue.filter_map(|pod| {
            let shape = state.pods.shape(pod);
            let profile = config.profile_of(&shape.scheduler)?;
            Some(((profile, shape.requests), Demand::new(state, &config.profiles[profile], pod)))
        });
        ahead.advance(state, entries, by_key);
    }
}

/// Calls `read` with the entry for the attempt's pod, brought up to date.
pub(super) fn with_entry<T>(attempt: &Attempt, read: impl FnOnce(&Entry) -> T) -> T {
    let (state, key) = (attempt.state, (attempt.cycle.profile, attempt.shape.requests));
    let Entries { by_key, seen, seen_once, ahead } = &mut *attempt.caches.resources.0.borrow_mut();
    if !by_key.contains_key(&key) {
        if by_key.len() * state.nodes.len() > CAPACITY {
            by_key.clear();
        }
        if seen.insert(key) {
            seen_once.replace(key).and_then(|earlier| by_key.remove(&earlier));
        }
    }
    by_key.extend(ahead.take(key));
    let entry = by_key.entry(key).or_insert_with(|| Entry::new(attempt.demand()));
    entry.refresh(&state.resources, &state.nodes.present);
    read(entry)
}

impl Entry {
    pub(super) fn new(demand: Demand) -> Self {
        let balance = Balance::new(demand);
        Self {
            fits: demand.state.nodes.none(),
            fit_scores: Vec::new().into(),
            balance_scores: balance.as_ref().map(|_| Vec::new().into()),
            version: None,
            kernels: (Fit::new(demand), FitScore::new(demand), balance).into(),
        }
    }

    pub(super) fn refresh(&mut self, resources: &NodeResources, present: &NodeSet) {
        let version = self.version.replace(resources.version());
        if version == self.version {
            return;
        }
        let (fit, fit_score, balance) = &*self.kernels;
        let length = resources.blocks().count() * BLOCK;
        let fit_scores = writable(&mut self.fit_scores, length);
        let balance_scores = self.balance_scores.as_mut().map(|scores| writable(scores, length));
        let mut balance = balance.as_ref().zip(balance_scores);
        if let Some(changes) = version.and_then(|version| resources.changes_since(version)) {
            for (rows, first, nodes) in changes {
                self.fits.set_each(nodes, fits(fit, rows) >> first);
                scatter(&fit_score.scores(rows)[first..], nodes, fit_scores);
                if let Some((balance, all)) = &mut balance {
                    scatter(&balance.scores(rows)[first..], nodes, all);
                }
            }
        } else {
            // An autoscaler's candidates are absent, and may far outnumber the other nodes.
            for (index, rows) in resources.blocks().enumerate() {
                if present.word(index) == 0 {
                    continue;
                }
                self.fits.set_word(index, fits(fit, rows));
                fit_scores.as_chunks_mut().0[index] = fit_score.scores(rows);
                if let Some((balance, all)) = &mut balance {
                    all.as_chunks_mut().0[index] = balance.scores(rows);
                }
            }
        }
    }
}

fn writable(scores: &mut Arc<Vec<u8>>, length: usize) -> &mut [u8] {
    let scores = Arc::make_mut(scores);
    scores.resize(length, 0);
    scores
}

fn scatter(scores: &[u8], nodes: &[NodeId], by_node: &mut [u8]) {
    nodes.iter().zip(scores).for_each(|(node, score)| by_node[node.0] = *score);
}
