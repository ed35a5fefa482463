//! The memory that a container's heap settings hold in reserve.

use refit_model::Quantity;
use refit_model::objects::Container;
use refit_model::runtime::{HeapSize, heaps};

use super::round::mebibytes;

/// A runtime needs memory beside its heap, for code, stacks and its collector.
const OVERHEAD_PERCENT: u32 = 25;
const LEAST_OVERHEAD: Quantity = mebibytes(64);

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct HeapSettings {
    /// The sum of the settings that are amounts.
    pub fixed: Quantity,
    /// The sum of those that are shares of the present limit. Lowering the limit would lower them.
    pub from_limit: Quantity,
    pub has_unknown: bool,
}

impl HeapSettings {
    pub(super) fn of(container: &Container, limit: Option<Quantity>) -> Self {
        let mut settings = Self::default();
        for heap in heaps(container) {
            match heap.size {
                HeapSize::Bytes(bytes) => settings.fixed += Quantity::from_bytes(bytes),
                HeapSize::PercentOfLimit(percent) => {
                    let percent = percent.try_into().unwrap_or(100);
                    settings.from_limit += limit.unwrap_or_default().scaled(percent, 100);
                }
                HeapSize::Unknown => settings.has_unknown = true,
            }
        }
        settings
    }

    /// What the container uses once its heaps are full.
    pub(super) fn when_full(self) -> Option<Quantity> {
        with_overhead(self.fixed + self.from_limit)
    }

    pub(super) fn least_limit(self) -> Option<Quantity> {
        with_overhead(self.fixed)
    }
}

fn with_overhead(heap: Quantity) -> Option<Quantity> {
    let overhead = heap.scaled(OVERHEAD_PERCENT, 100).max(LEAST_OVERHEAD);
    heap.is_positive().then(|| (heap + overhead).ceil_to_mebibytes())
}
