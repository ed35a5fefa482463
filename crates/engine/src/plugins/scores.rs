//! Scores from 0 to 100, and the scaling of raw figures to them.

use std::sync::Arc;

use multiversion::multiversion;

use crate::node_set::{NodeId, NodeSet};
use crate::state::resources::BLOCK;

pub(crate) const BEST: u8 = 100;

/// Raw scores seldom span more than this, so a lookup table replaces a division per node.
const TABLE_SPAN: usize = 1024;

pub(crate) enum Scores {
    Same(u8),
    /// By node, padded to whole blocks. Only the feasible nodes' entries mean anything.
    Each(Arc<Vec<u8>>),
}

impl Scores {
    pub(super) fn each(mut scores: Vec<u8>) -> Self {
        scores.resize(scores.len().next_multiple_of(BLOCK), 0);
        Self::Each(scores.into())
    }

    pub(crate) fn of(&self, node: NodeId) -> u8 {
        match self {
            Self::Same(score) => *score,
            Self::Each(scores) => scores[node.0],
        }
    }

    /// Maps the raw figure of each of `nodes` through `scale(raw, least, most)`. Others get 0.
    pub(super) fn scaled(
        raw: &[i32],
        nodes: &NodeSet,
        scale: impl Fn(i64, i64, i64) -> i64,
    ) -> Self {
        let (least, most) = nodes.runs().fold((i32::MAX, i32::MIN), |bounds, run| {
            raw[run].iter().fold(bounds, |(least, most), raw| (least.min(*raw), most.max(*raw)))
        });
        let score =
            |raw: i32| u8::try_from(scale(raw.into(), least.into(), most.into())).unwrap_or(0);
        let table: Vec<u8> = (least..=most).take(TABLE_SPAN).map(score).collect();
        let mut scores = vec![0; raw.len()];
        for run in nodes.runs() {
            for (scaled, raw) in scores[run.clone()].iter_mut().zip(&raw[run]) {
                *scaled = table
                    .get(raw.wrapping_sub(least).cast_unsigned() as usize)
                    .copied()
                    .unwrap_or_else(|| score(*raw));
            }
        }
        Self::each(scores)
    }

    /// The highest raw figure gets 100, and the others their share of that.
    pub(super) fn relative_to_best(raw: &[i32], nodes: &NodeSet) -> Self {
        Self::scaled(raw, nodes, |raw, _, most| (100 * raw).checked_div(most).unwrap_or(0))
    }
}

/// For each node, the sum of the weights of the sets that have it.
pub(super) fn summed<'a>(
    nodes: usize,
    sets: impl IntoIterator<Item = &'a (i32, NodeSet)>,
) -> Vec<i32> {
    let mut sums = vec![0_i32; nodes];
    for (weight, set) in sets {
        set.runs()
            .for_each(|run| sums[run].iter_mut().for_each(|sum| *sum = sum.wrapping_add(*weight)));
    }
    sums
}

/// Adding this leaves a float with no fraction, and the whole number in its low bits. Unlike a
/// cast, that vectorises.
const NO_FRACTION: f64 = 4_503_599_627_370_496.0;

/// For whole figures from 0 to 100.
#[inline]
pub(super) fn byte(whole: f64) -> u8 {
    (whole + NO_FRACTION).to_le_bytes()[0]
}

/// The whole part of each row's figure, which is from 0 to 100.
#[multiversion(targets("x86_64+avx2"))]
pub(super) fn bytes(figure: impl Fn(usize) -> f64) -> [u8; BLOCK] {
    let mut bytes = [0; BLOCK];
    for (row, whole) in bytes.iter_mut().enumerate() {
        *whole = byte(figure(row).floor());
    }
    bytes
}
