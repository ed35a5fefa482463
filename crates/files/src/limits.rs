//! How much input is taken. Each limit is far above what a cluster of 5,000 nodes needs.

pub(crate) const LARGEST_FILE_GIB: u64 = 8;

/// The JSON parser's own limit.
pub(crate) const DEEPEST: usize = 127;

/// Finding the line of a faulty object takes many times the file's size in memory.
pub(crate) const LARGEST_OUTLINED: usize = 64 << 20;

/// What a value that an alias copies counts for, beside its text.
pub(crate) const VALUE_WEIGHT: usize = 64;

/// The bytes that anchors and aliases may add to a file of this length.
pub(crate) fn alias_allowance(length: usize) -> usize {
    (64 << 20) + 16 * length
}

pub(crate) fn too_deep() -> String {
    format!("this is nested more than {DEEPEST} levels deep, which is the limit")
}
