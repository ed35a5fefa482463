//! Shortlists instance types for a pool from its provider's catalogue.
//!
//! The types are ranked by arithmetic alone, which is quick enough for a thousand. Only the
//! shortlist is then simulated.

use std::collections::BTreeSet;

use refit_model::objects::Pod;
use refit_model::plan::Findings;
use refit_model::pool::{InstanceType, Price};
use refit_model::{Quantity, Resource};

use super::checks;
use super::evaluation::SourcePool;
use crate::node_template::Capacity;

/// How many are proposed of the pool's own architecture, and of others.
const OF_SAME_ARCHITECTURE: usize = 5;
const OF_OTHER_ARCHITECTURES: usize = 2;

/// The requests of a pool's pods, for each of [`Resource::ALL`].
struct Demand {
    total: [Quantity; 2],
    largest: [Quantity; 2],
    pods: u64,
    /// What DaemonSets and static pods take of each node.
    per_node: [Quantity; 2],
    pods_per_node: u64,
}

/// Ordered from the best: by price, or without prices by cores and memory, and then by how near its
/// size is to the present one.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Rank<'a> {
    is_unpriced: bool,
    price: Option<Price>,
    total: [i128; 2],
    distance: u128,
    name: &'a str,
}

impl Demand {
    fn of(pods: &[&Pod], nodes: usize) -> Self {
        let (staying, moving): (Vec<&Pod>, Vec<&Pod>) =
            pods.iter().partition(|it| it.belongs_to_node());
        let sum = |pods: &[&Pod], resource| {
            pods.iter().map(|pod| pod.allocated(resource)).sum::<Quantity>()
        };
        let nodes = u32::try_from(nodes).unwrap_or(u32::MAX).max(1);
        Self {
            total: Resource::ALL.map(|resource| sum(&moving, resource)),
            largest: Resource::ALL.map(|resource| {
                moving.iter().map(|pod| pod.allocated(resource)).max().unwrap_or_default()
            }),
            pods: moving.len() as u64,
            per_node: Resource::ALL.map(|resource| sum(&staying, resource).scaled(1, nodes)),
            pods_per_node: (staying.len() as u64).div_ceil(nodes.into()),
        }
    }

    /// The count if pods packed perfectly. `None` if some pod fits no such node.
    fn fewest_nodes(&self, capacity: &Capacity) -> Option<u32> {
        let slots = u64::try_from(capacity.allocatable.get("pods")?.units()).ok()?;
        let mut fewest =
            self.pods.div_ceil(slots.checked_sub(self.pods_per_node).filter(|it| *it > 0)?);
        for (index, resource) in Resource::ALL.into_iter().enumerate() {
            let room = capacity.allocatable(resource) - self.per_node[index];
            if !room.is_positive() || room < self.largest[index] {
                return None;
            }
            let [total, room] = [self.total[index], room].map(|it| it.millis().unsigned_abs());
            fewest = fewest.max(total.div_ceil(room).try_into().ok()?);
        }
        fewest.try_into().ok()
    }
}

/// The names of the likeliest sizes among the inventory's, the best first.
pub(super) fn shortlist(source: &SourcePool) -> Vec<String> {
    let SourcePool { inventory, pool, nodes, pods, needs, .. } = source;
    let demand = Demand::of(pods, nodes.len());
    let present = source.capacity(&pool.size);
    let wants_gpus = needs.uses_gpus() || present.has_gpus() == Some(true);
    let is_eligible = |size: &&InstanceType| {
        !size.is_special
            && (size.gpus > 0) == wants_gpus
            && !size.name.eq_ignore_ascii_case(&pool.size)
    };
    let name = checks::next_name(inventory, pool);
    let ranked = inventory.sizes.iter().filter(is_eligible).filter_map(|size| {
        let capacity = source.capacity(&size.name);
        let count =
            pool.round_up(demand.fewest_nodes(&capacity)?.max(source.min_count(&capacity)).max(1));
        let mut findings = Findings::default();
        source.check_size(&name, &capacity, count, &mut findings);
        let headroom = source.headroom(&size.name, count);
        (findings.blockers.is_empty() && headroom.shortage(count, nodes).is_none()).then(|| {
            let rank = Rank {
                is_unpriced: size.price.is_none(),
                price: size.price.map(|price| price.times(count)),
                total: [size.cpu, size.memory].map(|it| it.millis() * i128::from(count)),
                distance: size.cpu.millis().abs_diff(present.size.cpu.millis()),
                name: &size.name,
            };
            (rank, size)
        })
    });
    let mut ranked: Vec<_> = ranked.collect();
    ranked.sort_by(|(first, _), (second, _)| first.cmp(second));

    // Of sizes that differ in nothing that is modelled, the cheapest stands for all.
    let mut shapes = BTreeSet::new();
    ranked
        .retain(|(_, size)| shapes.insert((size.cpu, size.memory, size.gpus, &size.architecture)));
    let (same, other): (Vec<_>, Vec<_>) =
        ranked.into_iter().partition(|(_, size)| source.other_architecture(size).is_none());
    let same = same.into_iter().take(OF_SAME_ARCHITECTURE);
    same.chain(other.into_iter().take(OF_OTHER_ARCHITECTURES))
        .map(|(_, it)| it.name.clone())
        .collect()
}
