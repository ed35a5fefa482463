//! Finds the next pod of a list that a node has room for, without a look at each.

use std::ops::Range;

/// A segment tree. Each vertex has, for every resource, the least request of the entries below it.
pub(super) struct RequestTree {
    /// A power of two. Vertex 1 is the root, and entry `i` is vertex `leaves + i`.
    leaves: usize,
    resources: usize,
    least: Vec<i64>,
}

impl RequestTree {
    /// Every entry lists the same resources in the same order.
    pub(super) fn new(entries: &[Vec<i64>]) -> Self {
        let (leaves, resources) =
            (entries.len().next_power_of_two(), entries.first().map_or(0, Vec::len));
        let mut tree = Self { leaves, resources, least: vec![i64::MAX; 2 * leaves * resources] };
        for (vertex, requests) in (leaves..).zip(entries) {
            let row = tree.row(vertex);
            tree.least[row].copy_from_slice(requests);
        }
        (1..leaves).rev().for_each(|vertex| tree.update(vertex));
        tree
    }

    pub(super) fn remove(&mut self, entry: usize) {
        let mut vertex = self.leaves + entry;
        let row = self.row(vertex);
        self.least[row].fill(i64::MAX);
        while vertex > 1 {
            vertex /= 2;
            self.update(vertex);
        }
    }

    /// The first entry at or after `from` that asks for no more than is `free`.
    pub(super) fn first_within(&self, free: &[i64], from: usize) -> Option<usize> {
        self.search(1, 0..self.leaves, free, from)
    }

    fn search(
        &self,
        vertex: usize,
        span: Range<usize>,
        free: &[i64],
        from: usize,
    ) -> Option<usize> {
        let least = &self.least[self.row(vertex)];
        let is_empty = least.first().is_none_or(|first| *first == i64::MAX);
        if span.end <= from || is_empty || least.iter().zip(free).any(|(asked, free)| asked > free)
        {
            return None;
        }
        if vertex >= self.leaves {
            return Some(span.start);
        }
        let middle = span.start.midpoint(span.end);
        self.search(2 * vertex, span.start..middle, free, from)
            .or_else(|| self.search(2 * vertex + 1, middle..span.end, free, from))
    }

    fn row(&self, vertex: usize) -> Range<usize> {
        vertex * self.resources..(vertex + 1) * self.resources
    }

    fn update(&mut self, vertex: usize) {
        let (left, right) = (self.row(2 * vertex), self.row(2 * vertex + 1));
        for (own, (left, right)) in self.row(vertex).zip(left.zip(right)) {
            self.least[own] = self.least[left].min(self.least[right]);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_finds_what_a_scan_finds() {
        let mut rng = fastrand::Rng::with_seed(1);
        for size in 0..40 {
            let amounts = |rng: &mut fastrand::Rng| vec![rng.i64(0..9), rng.i64(0..9)];
            let entries: Vec<_> = (0..size).map(|_| amounts(&mut rng)).collect();
            let (mut tree, mut left) = (RequestTree::new(&entries), (0..size).collect::<Vec<_>>());
            for _ in 0..60 {
                let (free, from) = (amounts(&mut rng), rng.usize(..=size));
                let fits = |entry: &usize| entries[*entry].iter().zip(&free).all(|(a, b)| a <= b);
                let expected = left.iter().copied().filter(|entry| *entry >= from).find(fits);
                assert_eq!(tree.first_within(&free, from), expected);
                expected.into_iter().for_each(|entry| tree.remove(entry));
                left.retain(|entry| Some(*entry) != expected);
            }
        }
    }
}
