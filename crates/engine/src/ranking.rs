//! Finds the node with the highest total of weighted scores.

use std::array::from_fn;
use std::ops::{Add, Mul};
use std::sync::{Arc, LazyLock};

use fastrand::Rng;
use multiversion::multiversion;

use crate::node_set::{NodeId, NodeSet};
use crate::state::resources::BLOCK;

static NARROW_STARTS: LazyLock<[[i16; 8]; 256]> = LazyLock::new(|| starts(i16::MIN));

/// Each column is a weight and a score for every node. A tie goes to a random node if there is a
/// generator, and to the first otherwise.
pub(crate) fn best_node(
    columns: &[(u32, Arc<Vec<u8>>)],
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

#[multiversion(targets("x86_64+avx2"))]
fn best_in<T>(
    columns: &[(u32, Arc<Vec<u8>>)],
    feasible: &NodeSet,
    starts: &[[T; 8]; 256],
    tie_break_rng: Option<&mut Rng>,
) -> Option<NodeId>
where
    T: Copy + Ord + Default + Add<Output = T> + Mul<Output = T> + From<u8> + TryFrom<u32>,
{
    let weighted = columns
        .iter()
        .map(|(weight, scores)| Some((T::try_from(*weight).ok()?, scores.as_chunks::<BLOCK>().0)));
    let weighted: Vec<_> = weighted.collect::<Option<_>>()?;
    let (mut best, mut tied) = (T::default(), Vec::new());
    for (block, word) in feasible.words().iter().enumerate().filter(|(_, word)| **word != 0) {
        let mut totals = [T::default(); BLOCK];
        for (totals, byte) in totals.as_chunks_mut().0.iter_mut().zip(word.to_le_bytes()) {
            *totals = starts[usize::from(byte)];
        }
        for (weight, scores) in &weighted {
            let scores = &scores[block];
            totals = from_fn(|row| totals[row] + *weight * T::from(scores[row]));
        }
        // Searching by blocks vectorises, where searching by nodes would not.
        let highest = totals.iter().copied().fold(T::default(), T::max);
        if highest > best {
            best = highest;
            tied.clear();
        }
        if highest == best && (tied.is_empty() || tie_break_rng.is_some()) {
            let rows = (0..BLOCK).filter(|row| totals[*row] == best);
            let wanted = if tie_break_rng.is_some() { BLOCK } else { 1 };
            tied.extend(rows.take(wanted).map(|row| NodeId(block * BLOCK + row)));
        }
    }
    match tie_break_rng {
        Some(tie_break_rng) => tie_break_rng.choice(tied),
        None => tied.first().copied(),
    }
}
