//! Seeded choices that can be nested inside one JSON literal.

use std::cell::RefCell;
use std::ops::RangeInclusive;

pub struct Rng(RefCell<fastrand::Rng>);

impl Rng {
    pub fn new(seed: u64) -> Self {
        Self(RefCell::new(fastrand::Rng::with_seed(seed)))
    }

    pub fn in_range(&self, range: RangeInclusive<usize>) -> usize {
        // `usize` draws differ between word sizes.
        let range = *range.start() as u64..=*range.end() as u64;
        usize::try_from(self.0.borrow_mut().u64(range)).expect("the range came from usize")
    }

    pub fn chance(&self, percent: usize) -> bool {
        self.in_range(1..=100) <= percent
    }

    pub fn pick<T: Clone>(&self, choices: &[T]) -> T {
        choices[self.in_range(0..=choices.len() - 1)].clone()
    }

    /// One of `choices`, `percent` times in a hundred.
    pub fn maybe_pick<T: Clone>(&self, percent: usize, choices: &[T]) -> Option<T> {
        self.maybe(percent, || self.pick(choices))
    }

    pub fn maybe<T>(&self, percent: usize, make: impl FnOnce() -> T) -> Option<T> {
        self.chance(percent).then(make)
    }

    /// `make` is given the index of each item.
    pub fn several<T>(&self, count: RangeInclusive<usize>, make: impl FnMut(usize) -> T) -> Vec<T> {
        (0..self.in_range(count)).map(make).collect()
    }

    /// Some of `choices`, in any order and none of them twice.
    pub fn distinct<T: Clone>(&self, count: RangeInclusive<usize>, choices: &[T]) -> Vec<T> {
        let mut left = choices.to_vec();
        self.several(count, |_| left.swap_remove(self.in_range(0..=left.len() - 1)))
    }
}
