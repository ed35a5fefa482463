//! `NodeResourcesBalancedAllocation`: how evenly a node's resources would be used.
//!
//! The order of the float operations is the scheduler's, as a last bit can change a score.

use std::array::from_fn;

use refit_model::Version;

use super::Attempt;
use super::node_resources_fit::at_most;
use super::resource_cache::{BLOCK, Block, Pick, with_entry};
use super::scores::{Scores, byte, floor};
use crate::node_set::NodeSet;
use crate::requests::{PodRequests, ResourceId};
use crate::state::resources::NodeResources;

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
    pub(super) fn new(attempt: &Attempt) -> Option<Self> {
        let names = attempt.profile.balanced.iter();
        let added: Vec<_> =
            names.filter_map(|name| attempt.scored(name, PodRequests::of)).collect();
        let is_relative = attempt.state.features.version >= Version::V1_36;
        added.iter().any(|(_, amount)| *amount > 0.0).then_some(Self { added, is_relative })
    }

    #[inline]
    pub(super) fn scores(&self, resources: &NodeResources, pick: impl Pick) -> [u8; BLOCK] {
        let with = self.balance(resources, pick, 1.0);
        if !self.is_relative {
            return with;
        }
        let without = self.balance(resources, pick, 0.0);
        from_fn(|i| 50 + (50 + with[i]).saturating_sub(without[i]) / 2)
    }

    /// Each node's balance, with the pod on it if `share` is 1 and without it if 0.
    #[inline]
    fn balance(&self, resources: &NodeResources, pick: impl Pick, share: f64) -> [u8; BLOCK] {
        let deviations: Block = if let [first, second] = self.added[..] {
            let ((a, all_of_a), (b, all_of_b)) = (
                fractions(resources, pick, first, share),
                fractions(resources, pick, second, share),
            );
            from_fn(|i| {
                if at_most(all_of_a[i], all_of_b[i]) > 0.0 {
                    ((a[i] - b[i]) / 2.0).abs()
                } else {
                    0.0
                }
            })
        } else {
            deviations(
                &self
                    .added
                    .iter()
                    .map(|added| fractions(resources, pick, *added, share))
                    .collect::<Vec<_>>(),
            )
        };
        from_fn::<_, BLOCK, _>(|i| floor((1.0 - deviations[i]) * 100.0)).map(byte)
    }
}

/// How much of a resource would be in use on each node, and how much of it each has.
#[inline(always)]
#[expect(clippy::inline_always, reason = "as a call it keeps the block out of registers")]
fn fractions(
    resources: &NodeResources,
    pick: impl Pick,
    (resource, added): (ResourceId, f64),
    share: f64,
) -> (Block, Block) {
    let column = resources.column(resource);
    let (allocatable, requested) = (pick(&column.allocatable), pick(&column.requested));
    (from_fn(|i| at_most((requested[i] + share * added) / allocatable[i], 1.0)), allocatable)
}

/// For any number of resources but the usual two.
#[cold]
fn deviations(columns: &[(Block, Block)]) -> Block {
    let present = |i: usize| {
        columns.iter().filter(move |(_, all)| all[i] > 0.0).map(move |(used, _)| used[i])
    };
    from_fn(|i| deviation(&present(i).collect::<Vec<_>>()))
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
