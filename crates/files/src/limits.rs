//! Limits on input, and the check that turns a lack of memory into an error.
//!
//! Each limit is above what a cluster of 5,000 nodes needs.

use std::hint::black_box;

use crate::fault::Problem;

pub(crate) const MAX_FILE_GIB: u64 = 8;

/// For a file that is read whole, to be edited. Its tree takes many times its size.
pub(crate) const MAX_WHOLE_FILE_MIB: u64 = 256;

const MAX_SNAPSHOT_OBJECTS: usize = 1_000_000;

/// Manifests are kept in full, and each is compared with the cluster.
const MAX_MANIFESTS: usize = 100_000;

/// etcd holds 1.5 MiB. A snapshot's `SnapshotInfo` grows with the cluster, so in JSON it is exempt
/// from this limit and the next.
pub(crate) const MAX_OBJECT_MIB: usize = 64;
pub(crate) const MAX_OBJECT_BYTES: usize = MAX_OBJECT_MIB << 20;

/// The lists, maps and scalars of one object.
pub(crate) const MAX_VALUES: usize = 250_000;

/// The most memory that one of those takes in a `Value`: a map with a single entry.
pub(crate) const BYTES_PER_VALUE: usize = 700;

/// The same as `serde_json`'s recursion limit.
pub(crate) const MAX_DEPTH: usize = 127;

/// The bytes charged for each value that an alias copies, on top of its text.
pub(crate) const VALUE_WEIGHT: usize = 64;

/// The bytes that anchors and aliases may add to a file of this length.
pub(crate) fn alias_budget(length: usize) -> usize {
    MAX_OBJECT_BYTES + 16 * length
}

/// Enough for whatever is allocated between two checks.
const MARGIN: usize = 48 << 20;

/// Fails unless `bytes` and a margin could still be allocated, as a failed allocation would abort the
/// process. It touches no page, so it costs no memory.
pub(crate) fn ensure_memory(bytes: usize) -> Result<(), Problem> {
    let mut probe = Vec::<u8>::new();
    let reserved = probe.try_reserve_exact(MARGIN.saturating_add(bytes));
    black_box(&probe);
    reserved.map_err(|_| Problem::OutOfMemory)
}

/// Text can grow a hundredfold as it is parsed, and that must fit in the margin.
const BYTES_BETWEEN_CHECKS: usize = 256 << 10;

/// Counts the objects of one input against their limit, and against the memory that is left.
pub(crate) struct Budget {
    limit: usize,
    what: &'static str,
    /// What planning will need for each object that is kept, beyond what the object takes.
    reserve: usize,
    read: usize,
    kept: usize,
    unchecked_bytes: usize,
}

impl Budget {
    const UNUSED: Self =
        Self { limit: 0, what: "", reserve: 0, read: 0, kept: 0, unchecked_bytes: 0 };

    pub(crate) const SNAPSHOT: Self =
        Self { limit: MAX_SNAPSHOT_OBJECTS, what: "objects", reserve: 1 << 10, ..Self::UNUSED };

    pub(crate) const MANIFESTS: Self =
        Self { limit: MAX_MANIFESTS, what: "manifests", reserve: 4 << 10, ..Self::UNUSED };

    pub(crate) fn charge(&mut self, length: usize, is_kept: bool) -> Result<(), Problem> {
        self.read += 1;
        self.kept += usize::from(is_kept);
        self.unchecked_bytes += length;
        if self.read > self.limit {
            return Err(Problem::TooManyObjects { limit: self.limit, what: self.what });
        }
        if self.unchecked_bytes > BYTES_BETWEEN_CHECKS {
            self.unchecked_bytes = 0;
            ensure_memory(self.kept * self.reserve)?;
        }
        Ok(())
    }
}
