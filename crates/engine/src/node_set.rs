//! Sets of nodes as bitsets.

use std::ops::Range;

/// A node's index in the engine's columns. A snapshot's nodes are numbered in order of name.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NodeId(pub(crate) usize);

const WORD: usize = 64;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct NodeSet {
    words: Vec<u64>,
}

impl NodeSet {
    pub(crate) fn none(nodes: usize) -> Self {
        Self { words: vec![0; nodes.div_ceil(WORD)] }
    }

    pub(crate) fn all(nodes: usize) -> Self {
        let mut words = vec![u64::MAX; nodes / WORD];
        words.extend((!nodes.is_multiple_of(WORD)).then(|| (1 << (nodes % WORD)) - 1));
        Self { words }
    }

    pub(crate) fn of(nodes: usize, members: impl IntoIterator<Item = NodeId>) -> Self {
        let mut set = Self::none(nodes);
        members.into_iter().for_each(|node| set.set(node, true));
        set
    }

    pub(crate) fn contains(&self, NodeId(index): NodeId) -> bool {
        self.words[index / WORD] >> (index % WORD) & 1 == 1
    }

    #[inline]
    pub(crate) fn set(&mut self, NodeId(index): NodeId, is_member: bool) {
        let (word, bit) = (&mut self.words[index / WORD], index % WORD);
        *word = *word & !(1 << bit) | u64::from(is_member) << bit;
    }

    /// Gives the first node the lowest bit, and so on.
    pub(crate) fn set_each(&mut self, nodes: &[NodeId], bits: u64) {
        for (place, node) in nodes.iter().enumerate() {
            // Few change, and a test costs less than a write.
            if self.contains(*node) != (bits >> place & 1 == 1) {
                self.words[node.0 / WORD] ^= 1 << (node.0 % WORD);
            }
        }
    }

    /// The bits of 64 nodes.
    pub(crate) fn word(&self, index: usize) -> u64 {
        self.words.get(index).copied().unwrap_or(0)
    }

    /// Sets 64 nodes at once.
    pub(crate) fn set_word(&mut self, index: usize, bits: u64) {
        self.words[index] = bits;
    }

    /// The members as bits, 64 nodes to a word.
    pub(crate) fn words(&self) -> &[u64] {
        &self.words
    }

    pub(crate) fn len(&self) -> usize {
        self.words.iter().map(|word| word.count_ones() as usize).sum()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.words.iter().all(|word| *word == 0)
    }

    pub(crate) fn first_shared(&self, other: &Self) -> Option<NodeId> {
        let mut shared = self.words.iter().zip(&other.words).map(|(a, b)| a & b).enumerate();
        shared
            .find(|(_, word)| *word != 0)
            .map(|(index, word)| NodeId(index * WORD + word.trailing_zeros() as usize))
    }

    pub(crate) fn intersect(&mut self, other: &Self) {
        self.words.iter_mut().zip(&other.words).for_each(|(a, b)| *a &= b);
    }

    pub(crate) fn unite(&mut self, other: &Self) {
        self.words.iter_mut().zip(&other.words).for_each(|(a, b)| *a |= b);
    }

    pub(crate) fn subtract(&mut self, other: &Self) {
        self.words.iter_mut().zip(&other.words).for_each(|(a, b)| *a &= !b);
    }

    pub(crate) fn and(mut self, other: &Self) -> Self {
        self.intersect(other);
        self
    }

    pub(crate) fn without(mut self, other: &Self) -> Self {
        self.subtract(other);
        self
    }

    pub(crate) fn retain(&mut self, mut keep: impl FnMut(NodeId) -> bool) {
        for node in self.clone().iter() {
            self.set(node, keep(node));
        }
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = NodeId> {
        self.runs().flatten().map(NodeId)
    }

    /// The ranges of consecutive members. Loops over them work on slices, which vectorise.
    pub(crate) fn runs(&self) -> impl Iterator<Item = Range<usize>> {
        let mut position = 0;
        std::iter::from_fn(move || {
            let start = self.next_with(position, 0)?;
            position = self.next_with(start, u64::MAX).unwrap_or(self.words.len() * WORD);
            Some(start..position)
        })
    }

    /// The first position from `from` on whose bit differs from those of `skipped`.
    fn next_with(&self, from: usize, skipped: u64) -> Option<usize> {
        let mut index = from / WORD;
        let mut word = (self.words.get(index)? ^ skipped) & (u64::MAX << (from % WORD));
        while word == 0 {
            index += 1;
            word = self.words.get(index)? ^ skipped;
        }
        Some(index * WORD + word.trailing_zeros() as usize)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn runs_cross_words() {
        let set = NodeSet::of(192, (0..3).chain(60..130).chain(191..192).map(NodeId));
        assert_eq!(set.runs().collect::<Vec<_>>(), [0..3, 60..130, 191..192]);
        assert_eq!(
            NodeSet::all(130).without(&set).iter().collect::<Vec<_>>(),
            (3..60).map(NodeId).collect::<Vec<_>>()
        );
    }
}
