//! Finds the node with the highest total of weighted scores.

use std::ops::{AddAssign, Mul};

use fastrand::Rng;

use crate::node_set::{NodeId, NodeSet};

const CHUNK: usize = 128;

/// Each column is a weight and a score for every node. A tie goes to a random node if there is a
/// generator, and to the first otherwise.
pub(crate) fn best_node(
    columns: &[(u32, Vec<u8>)],
    feasible: &NodeSet,
    nodes: usize,
    tie_break_rng: Option<&mut Rng>,
) -> Option<NodeId> {
    // Usual weights keep totals within 16 bits, of which a processor takes twice as many at once.
    let highest: u32 = columns.iter().map(|(weight, _)| 100 * weight).sum();
    if i16::try_from(highest).is_ok() {
        best_in::<i16>(columns, feasible, nodes, tie_break_rng)
    } else {
        best_in::<u32>(columns, feasible, nodes, tie_break_rng)
    }
}

fn best_in<T>(
    columns: &[(u32, Vec<u8>)],
    feasible: &NodeSet,
    nodes: usize,
    tie_break_rng: Option<&mut Rng>,
) -> Option<NodeId>
where
    T: Copy + Ord + Default + AddAssign + Mul<Output = T> + From<u8> + TryFrom<u32>,
{
    let mut totals = vec![T::default(); nodes];
    for (weight, scores) in columns {
        let weight = T::try_from(*weight).ok()?;
        totals.iter_mut().zip(scores).for_each(|(total, score)| *total += weight * T::from(*score));
    }
    let highest = |totals: &[T]| totals.iter().copied().fold(T::default(), T::max);
    let (best, run) = feasible
        .runs()
        .map(|run| (highest(&totals[run.clone()]), run))
        .reduce(|first, next| if next.0 > first.0 { next } else { first })?;
    if let Some(tie_break_rng) = tie_break_rng {
        let tied: Vec<usize> =
            feasible.runs().flatten().filter(|node| totals[*node] == best).collect();
        return tie_break_rng.choice(tied).map(NodeId);
    }
    // Searching by chunks vectorises, where searching by nodes would not.
    let start =
        run.start + CHUNK * totals[run].chunks(CHUNK).position(|chunk| highest(chunk) == best)?;
    totals[start..].iter().position(|total| *total == best).map(|offset| NodeId(start + offset))
}
