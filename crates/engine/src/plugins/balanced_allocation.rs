//! `NodeResourcesBalancedAllocation`: how evenly a node's resources would be used.
//!
//! The order of the float operations is the scheduler's, as a last bit can change a score.

use std::array::from_fn;

use refit_model::Version;

use super::Attempt;
use super::node_resources_fit::{Demand, at_most};
use super::resource_cache::with_entry;
use super::scores::{Scores, bytes};
use crate::node_set::NodeSet;
use crate::requests::{PodRequests, ResourceId};
use crate::state::resources::{BLOCK, Rows};

pub(super) fn score(attempt: &Attempt, _: &NodeSet) -> Option<Scores> {
    with_entry(attempt, |entry| entry.balance_scores.clone()).map(Scores::Each)
}

pub(super) struct Balance {
    added: Vec<(ResourceId, f64)>,
    /// From 1.36 the score is for how much the pod improves the balance.
    is_relative: bool,
}

impl Balance {
    /// `None` for a pod that requests none of the resources. kube-scheduler does not score such
    /// pods, as they would pile up on one node.
    pub(super) fn new(demand: Demand) -> Option<Self> {
        let names = demand.profile.balanced.iter();
        let added: Vec<_> = names.filter_map(|name| demand.scored(name, PodRequests::of)).collect();
        let is_relative = demand.state.features.version >= Version::V1_36;
        added.iter().any(|(_, amount)| *amount > 0.0).then_some(Self { added, is_relative })
    }

    pub(super) fn scores(&self, rows: Rows) -> [u8; BLOCK] {
        let with = self.balance(rows, 1.0);
        if !self.is_relative {
            return with;
        }
        let without = self.balance(rows, 0.0);
        from_fn(|i| 50 + (50 + with[i]).saturating_sub(without[i]) / 2)
    }

    /// Each node's balance, with the pod on it if `share` is 1 and without it if 0.
    fn balance(&self, rows: Rows, share: f64) -> [u8; BLOCK] {
        // How much of a resource a node has, and the fraction of it that would be in use.
        let usage = |&(resource, added): &(ResourceId, f64)| {
            let (all, requested) = (rows.allocatable(resource), rows.requested(resource));
            move |i: usize| (all[i], at_most((requested[i] + share * added) / all[i], 1.0))
        };
        let score = |deviation: f64| (1.0 - deviation) * 100.0;
        if let [first, second] = &self.added[..] {
            let (first, second) = (usage(first), usage(second));
            return bytes(|i| {
                let ((all_of_a, a), (all_of_b, b)) = (first(i), second(i));
                score(if at_most(all_of_a, all_of_b) > 0.0 { ((a - b) / 2.0).abs() } else { 0.0 })
            });
        }
        bytes(|i| {
            let present =
                self.added.iter().map(|added| usage(added)(i)).filter(|(all, _)| *all > 0.0);
            score(deviation(&present.map(|(_, used)| used).collect::<Vec<_>>()))
        })
    }
}

fn deviation(fractions: &[f64]) -> f64 {
    match fractions {
        [] | [_] => 0.0,
        [a, b] => ((a - b) / 2.0).abs(),
        _ => {
            let count = fractions.iter().map(|_| 1.0).sum::<f64>();
            let mean = fractions.iter().sum::<f64>() / count;
            (fractions.iter().map(|fraction| (fraction - mean) * (fraction - mean)).sum::<f64>()
                / count)
                .sqrt()
        }
    }
}
