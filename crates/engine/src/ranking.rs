//! Finds the node with the highest total of weighted scores.

use std::array::from_fn;
use std::ops::{AddAssign, Mul};
use std::sync::LazyLock;

use fastrand::Rng;

use crate::node_set::{NodeId, NodeSet};

/// It divides the length of every node set.
const CHUNK: usize = 64;

static NARROW_STARTS: LazyLock<[[i16; 8]; 256]> = LazyLock::new(|| starts(i16::MIN));

/// Each column is a weight and a score for every node. A tie goes to a random node if there is a
/// generator, and to the first otherwise.
pub(crate) fn best_node(
    columns: &[(u32, Vec<u8>)],
    feasible: &NodeSet,
    tie_break_rng: Option<&mut Rng>,
) -> Option<NodeId> {
    // Usual weights keep totals within 16 bits, of which a processor takes twice as many at once.
    let highest: u32 = columns.iter().map(|(weight, _)| 100 * weight).sum();
    if i16::try_from(highest).is_ok() {
        best_in(columns, feasible, &NARROW_STARTS, tie_break_rng)
    } else {
        best_in(columns, feasible, &starts(i64::MIN), tie_break_rng)
    }
}

/// For each byte of a node set, what the totals of its eight nodes start from. That of a node
/// outside the set stays negative.
fn starts<T: Copy + Default>(lowest: T) -> [[T; 8]; 256] {
    from_fn(|byte| from_fn(|bit| if byte >> bit & 1 == 1 { T::default() } else { lowest }))
}

fn best_in<T>(
    columns: &[(u32, Vec<u8>)],
    feasible: &NodeSet,
    starts: &[[T; 8]; 256],
    tie_break_rng: Option<&mut Rng>,
) -> Option<NodeId>
where
    T: Copy + Ord + Default + AddAssign + Mul<Output = T> + From<u8> + TryFrom<u32>,
{
    let totals: Vec<_> = feasible.bytes().map(|byte| starts[usize::from(byte)]).collect();
    let mut totals = totals.into_flattened();
    for (weight, scores) in columns {
        let weight = T::try_from(*weight).ok()?;
        totals.iter_mut().zip(scores).for_each(|(total, score)| *total += weight * T::from(*score));
    }
    // Searching by chunks vectorises, where searching by nodes would not.
    let chunks = totals.as_chunks::<CHUNK>().0;
    let highest: Vec<_> =
        chunks.iter().map(|it| it.iter().copied().fold(T::default(), T::max)).collect();
    let best = *highest.iter().max()?;
    let holders = (0..chunks.len()).filter(|chunk| highest[*chunk] == best);
    let nodes = holders.flat_map(|chunk| chunk * CHUNK..(chunk + 1) * CHUNK);
    let mut tied = nodes.filter(|node| totals[*node] == best).map(NodeId);
    match tie_break_rng {
        Some(tie_break_rng) => tie_break_rng.choice(tied.collect::<Vec<_>>()),
        None => tied.next(),
    }
}
