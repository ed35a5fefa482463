//! Caches, for each set of requests, which nodes have room and how each scores on resources.
//!
//! Those depend only on the requests and on the node's own totals. Few nodes change between two
//! pods with the same requests, so only those are recomputed. The arithmetic runs on a block of
//! nodes at a time, which vectorises.

use std::array::from_fn;
use std::cell::RefCell;

use rustc_hash::FxHashMap;

use super::Attempt;
use super::balanced_allocation::Balance;
use super::node_resources_fit::{Fit, FitScore};
use crate::config::Strategy;
use crate::node_set::{NodeId, NodeSet};
use crate::state::resources::NodeResources;

/// What the cache may hold, in entries times nodes. Each costs a little over two bytes.
const CAPACITY: usize = 32 << 20;

/// Nodes in a block. It divides a word of a node set, and fits a processor's registers.
pub(super) const BLOCK: usize = 8;

/// Recomputing one scattered node costs about as much as this many consecutive ones.
const SCATTERED_NODE_COST: usize = 2;

/// One figure for each node of a block.
pub(super) type Block = [f64; BLOCK];

/// Gathers a block's values from a column.
pub(super) trait Pick: Fn(&[f64]) -> Block + Copy {}

impl<F: Fn(&[f64]) -> Block + Copy> Pick for F {}

#[derive(Default)]
pub(super) struct ResourceCache(RefCell<FxHashMap<(usize, usize), Entry>>);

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
    let (state, key) = (attempt.state, (attempt.cycle.profile, attempt.shape.requests));
    let mut entries = attempt.caches.resources.0.borrow_mut();
    if entries.len() * state.nodes.len() > CAPACITY && !entries.contains_key(&key) {
        entries.clear();
    }
    let entry = entries.entry(key).or_insert_with(|| Entry::new(attempt));
    entry.refresh(attempt);
    read(entry)
}

impl Entry {
    fn new(attempt: &Attempt) -> Self {
        let (nodes, balance) = (attempt.state.nodes.len(), Balance::new(attempt));
        Self {
            fits: NodeSet::none(nodes),
            fit_scores: vec![0; nodes],
            balance_scores: balance.as_ref().map(|_| vec![0; nodes]),
            version: None,
            kernels: (Fit::new(attempt), FitScore::new(attempt), balance),
        }
    }

    fn refresh(&mut self, attempt: &Attempt) {
        let (resources, nodes) = (&attempt.state.resources, attempt.state.nodes.len());
        let strategy = &attempt.profile.strategy;
        match self.version.and_then(|version| resources.changed_since(version)) {
            Some(changed) if changed.len() * SCATTERED_NODE_COST <= nodes => {
                changed.chunks(BLOCK).for_each(|changed| self.patch(resources, strategy, changed));
            }
            _ => {
                let in_blocks = nodes - nodes % BLOCK;
                (0..in_blocks)
                    .step_by(BLOCK)
                    .for_each(|start| self.fill(resources, strategy, start));
                (in_blocks..nodes)
                    .for_each(|node| self.patch(resources, strategy, &[NodeId(node)]));
            }
        }
        self.version = Some(resources.version());
    }

    /// Recomputes the consecutive nodes of the block at `start`.
    fn fill(&mut self, resources: &NodeResources, strategy: &Strategy, start: usize) {
        let ((fit, fit_score, balance), nodes) = (&self.kernels, start..start + BLOCK);
        let pick =
            |column: &[f64]| -> Block { *column[start..].first_chunk().unwrap_or(&[0.0; BLOCK]) };
        let bits = fit
            .fits(resources, pick)
            .iter()
            .enumerate()
            .fold(0, |bits, (i, fits)| bits | u64::from(*fits) << i);
        self.fits.set_bits(nodes.clone(), bits);
        self.fit_scores[nodes.clone()]
            .copy_from_slice(&fit_score.scores(resources, strategy, pick));
        if let (Some(balance), Some(scores)) = (balance, &mut self.balance_scores) {
            scores[nodes].copy_from_slice(&balance.scores(resources, pick));
        }
    }

    /// Recomputes up to a block of scattered nodes.
    fn patch(&mut self, resources: &NodeResources, strategy: &Strategy, nodes: &[NodeId]) {
        let (fit, fit_score, balance) = &self.kernels;
        let nodes: [usize; BLOCK] = from_fn(|i| nodes[i.min(nodes.len() - 1)].0);
        let pick = |column: &[f64]| -> Block { from_fn(|i| column[nodes[i]]) };
        let (fits, fit_scores) =
            (fit.fits(resources, pick), fit_score.scores(resources, strategy, pick));
        for (i, node) in nodes.iter().enumerate() {
            self.fits.set(NodeId(*node), fits[i]);
            self.fit_scores[*node] = fit_scores[i];
        }
        if let (Some(balance), Some(scores)) = (balance, &mut self.balance_scores) {
            nodes
                .iter()
                .zip(balance.scores(resources, pick))
                .for_each(|(node, score)| scores[*node] = score);
        }
    }
}
