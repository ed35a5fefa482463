//! The sizes that people would type.

use refit_model::{Quantity, Resource};

const MEBIBYTE: u64 = 1 << 20;

pub(super) const fn mebibytes(count: u64) -> Quantity {
    Quantity::from_bytes(count * MEBIBYTE)
}

/// The least round size at or above `amount`.
pub(super) fn up(resource: Resource, amount: Quantity) -> Quantity {
    let count = count_of(resource, amount).max(least(resource));
    quantity(resource, count.next_multiple_of(step(resource, count)))
}

/// The next round size above `amount`.
pub(super) fn above(resource: Resource, amount: Quantity) -> Quantity {
    up(resource, amount + Quantity::from_millis(1))
}

/// The next round size below `amount`, or zero.
pub(super) fn below(resource: Resource, amount: Quantity) -> Quantity {
    let count = count_of(resource, amount).saturating_sub(1);
    let count = count - count % step(resource, count);
    if count < least(resource) { Quantity::ZERO } else { quantity(resource, count) }
}

pub(super) fn up_to_whole_cpus(amount: Quantity) -> Quantity {
    quantity(Resource::Cpu, count_of(Resource::Cpu, amount).next_multiple_of(1000))
}

/// In millicores or mebibytes, as are the counts below.
const fn least(resource: Resource) -> u64 {
    match resource {
        Resource::Cpu => 10,
        Resource::Memory => 32,
    }
}

fn step(resource: Resource, count: u64) -> u64 {
    match (resource, count) {
        (Resource::Cpu, ..100) => 5,
        (Resource::Cpu, 100..1000) => 10,
        (Resource::Cpu, 1000..4000) => 50,
        (Resource::Cpu, _) => 100,
        // Sixteen steps from one power of two to the next.
        (Resource::Memory, _) => 1 << (count.max(128).ilog2() - 4),
    }
}

/// Capped far above any node, so that no later arithmetic overflows.
fn count_of(resource: Resource, amount: Quantity) -> u64 {
    let count = match resource {
        Resource::Cpu => amount.millis(),
        Resource::Memory => amount.ceil_to_mebibytes().units() / i128::from(MEBIBYTE),
    };
    count.clamp(0, u32::MAX.into()).try_into().unwrap_or_default()
}

fn quantity(resource: Resource, count: u64) -> Quantity {
    match resource {
        Resource::Cpu => Quantity::from_millis(count.cast_signed()),
        Resource::Memory => mebibytes(count),
    }
}

#[cfg(test)]
mod tests {
    use refit_model::Resource::{Cpu, Memory};

    use super::*;

    #[test]
    fn sizes_round_to_their_neighbours() {
        for (resource, amount, expected) in [
            (Cpu, "1m", ["0", "10m", "10m"]),
            (Cpu, "100m", ["95m", "100m", "110m"]),
            (Cpu, "1", ["990m", "1", "1050m"]),
            (Cpu, "4321m", ["4300m", "4400m", "4400m"]),
            (Memory, "32Mi", ["0", "32Mi", "40Mi"]),
            (Memory, "500M", ["464Mi", "480Mi", "480Mi"]),
            (Memory, "1Gi", ["992Mi", "1Gi", "1088Mi"]),
        ] {
            let amount = amount.parse().unwrap();
            let found = [below, up, above].map(|round| round(resource, amount).to_string());
            assert_eq!(found, expected, "{amount}");
        }
    }
}
