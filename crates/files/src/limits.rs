//! Limits on input. Each limit is far above what a cluster of 5,000 nodes needs.

pub(crate) const MAX_FILE_GIB: u64 = 8;

/// The same as `serde_json`'s recursion limit.
pub(crate) const MAX_DEPTH: usize = 127;

/// Finding the line of a faulty object takes many times the file's size in memory.
pub(crate) const MAX_LOCATED_BYTES: usize = 64 << 20;

/// The bytes charged for each value that an alias copies, on top of its text.
pub(crate) const VALUE_WEIGHT: usize = 64;

/// The bytes that anchors and aliases may add to a file of this length.
pub(crate) fn alias_budget(length: usize) -> usize {
    (64 << 20) + 16 * length
}
