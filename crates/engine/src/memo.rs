//! A cache of values that many pods share.

use std::sync::Arc;

use rustc_hash::FxHashMap;

/// Keyed by the index of the interned input that a value is computed from.
pub(crate) struct Memo<T>(FxHashMap<usize, Arc<T>>);

impl<T> Default for Memo<T> {
    fn default() -> Self {
        Self(FxHashMap::default())
    }
}

impl<T> Memo<T> {
    pub(crate) fn get_or_insert_with(&mut self, key: usize, compute: impl FnOnce() -> T) -> Arc<T> {
        Arc::clone(self.0.entry(key).or_insert_with(|| Arc::new(compute())))
    }

    pub(crate) fn clear(&mut self) {
        self.0.clear();
    }
}
