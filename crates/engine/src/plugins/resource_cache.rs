//! Caches, for each set of requests, which nodes have room and how each scores on resources.
//!
//! Those depend only on the requests and on the node's own totals. Few nodes change between two
//! pods with the same requests, so only those are recomputed.

use std::cell::RefCell;

use rustc_hash::{FxHashMap, FxHashSet};

use super::Attempt;
use super::balanced_allocation::Balance;
use super::node_resources_fit::{Fit, FitScore};
use crate::node_set::NodeSet;
use crate::state::resources::BLOCK;

/// What the cache may hold, in entries times nodes. Each costs a little over two bytes.
const CAPACITY: usize = 32 << 20;

/// A profile and a set of requests.
type Key = (usize, usize);

#[derive(Default)]
pub(super) struct ResourceCache(RefCell<Entries>);

/// An entry is kept only once its requests have come up twice, as many never do.
#[derive(Default)]
struct Entries {
    by_key: FxHashMap<Key, Entry>,
    seen: FxHashSet<Key>,
    seen_once: Option<Key>,
}

/// The columns are padded to whole blocks, and hold only for the nodes that are present.
pub(super) struct Entry {
    pub fits: NodeSet,
    pub fit_scores: Vec<u8>,
    /// `None` for a pod that `NodeResourcesBalancedAllocation` skips.
    pub balance_scores: Option<Vec<u8>>,
    version: Option<usize>,
    kernels: (Fit, FitScore, Option<Balance>),
}

/// Calls `read` with the entry for the attempt's pod, brought up to date.
pub(super) fn with_entry<T>(attempt: &Attempt, read: impl FnOnce(&Entry) -> T) -> T {
    let key = (attempt.cycle.profile, attempt.shape.requests);
    let Entries { by_key, seen, seen_once } = &mut *attempt.caches.resources.0.borrow_mut();
    if !by_key.contains_key(&key) {
        if by_key.len() * attempt.state.nodes.len() > CAPACITY {
            by_key.clear();
        }
        if seen.insert(key) {
            seen_once.replace(key).and_then(|earlier| by_key.remove(&earlier));
        }
    }
    let entry = by_key.entry(key).or_insert_with(|| Entry::new(attempt));
    entry.refresh(attempt);
    read(entry)
}

impl Entry {
    fn new(attempt: &Attempt) -> Self {
        let (rows, balance) =
            (attempt.state.resources.blocks().count() * BLOCK, Balance::new(attempt));
        Self {
            fits: NodeSet::none(rows),
            fit_scores: vec![0; rows],
            balance_scores: balance.as_ref().map(|_| vec![0; rows]),
            version: None,
            kernels: (Fit::new(attempt), FitScore::new(attempt), balance),
        }
    }

    fn refresh(&mut self, attempt: &Attempt) {
        let (resources, strategy) = (&attempt.state.resources, &attempt.profile.strategy);
        let (fit, fit_score, balance) = &self.kernels;
        let mut balance = balance.as_ref().zip(self.balance_scores.as_mut());
        if let Some(changes) = self.version.and_then(|version| resources.changes_since(version)) {
            for (rows, first, nodes) in changes {
                let (fits, scores) = (fit.fits(rows), fit_score.scores(rows, strategy));
                for (node, row) in nodes.iter().zip(first..BLOCK) {
                    self.fits.set(*node, fits >> row & 1 == 1);
                    self.fit_scores[node.0] = scores[row];
                }
                if let Some((balance, all)) = &mut balance {
                    let scores = balance.scores(rows);
                    nodes
                        .iter()
                        .zip(&scores[first..])
                        .for_each(|(node, score)| all[node.0] = *score);
                }
            }
        } else {
            // An autoscaler's candidates are absent, and may far outnumber the other nodes.
            let present = &attempt.state.nodes.present;
            for (index, rows) in resources.blocks().enumerate() {
                if present.word(index) == 0 {
                    continue;
                }
                self.fits.set_word(index, fit.fits(rows));
                self.fit_scores.as_chunks_mut().0[index] = fit_score.scores(rows, strategy);
                if let Some((balance, all)) = &mut balance {
                    all.as_chunks_mut().0[index] = balance.scores(rows);
                }
            }
        }
        self.version = Some(resources.version());
    }
}
