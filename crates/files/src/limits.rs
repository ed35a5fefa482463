//! How much input is taken. Each limit is far above what a cluster of 5,000 nodes needs.

use serde_saphyr::Options;

pub(crate) const LARGEST_FILE_GIB: u64 = 8;

/// The JSON parser's own limit.
pub(crate) const DEEPEST: usize = 127;

/// Aliases may add this many values, and one more for each byte of the file.
const ALIASED_VALUES: usize = 1_000_000;

/// They may add this much text, and this many times the file's length.
const ALIASED_BYTES: (usize, usize) = (64 << 20, 4);

/// Finding the line of a faulty object takes many times the file's size in memory.
pub(crate) const LARGEST_OUTLINED: usize = 64 << 20;

/// The parser's defaults suit a settings file. These grow with the input, so that only aliases and
/// nesting can reach them.
pub(crate) fn bound_yaml(options: &mut Options, length: usize) {
    options.alias_limits.max_total_replayed_events = ALIASED_VALUES + length;
    let Some(budget) = &mut options.budget else { return };
    for count in [
        &mut budget.max_events,
        &mut budget.max_nodes,
        &mut budget.max_documents,
        &mut budget.max_aliases,
        &mut budget.max_anchors,
        &mut budget.max_merge_keys,
        &mut budget.max_recorded_anchor_events,
    ] {
        *count = 2 * (ALIASED_VALUES + length);
    }
    let bytes = ALIASED_BYTES.0 + ALIASED_BYTES.1 * length;
    (budget.max_total_scalar_bytes, budget.max_recorded_anchor_bytes) = (bytes, bytes);
    budget.max_depth = DEEPEST;
    budget.enforce_alias_anchor_ratio = false;
}
