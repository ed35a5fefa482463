//! The devices that one node can reach, and what is left of their shared counters.

use std::collections::BTreeMap;

use refit_model::Version;
use refit_model::objects::Node;

use crate::Devices;
use crate::api::CounterSet;
use crate::inventory::{Pool, Slice, SliceDevice};

#[derive(Default)]
pub(crate) struct NodeDevices<'a> {
    /// In the order in which they are tried.
    pub devices: Vec<NodeDevice<'a>>,
    /// What allocated devices have left of each counter, in thousandths.
    pub counters: Vec<i128>,
    pub unusable_pools: Vec<UnusablePool>,
    /// kube-scheduler's order of devices is unpredictable here.
    pub is_unordered: bool,
}

pub(crate) struct NodeDevice<'a> {
    pub published: SliceDevice<'a>,
    pub is_held: bool,
    /// A position in [`NodeDevices::unusable_pools`].
    pub unusable_pool: Option<usize>,
    /// Positions in [`NodeDevices::counters`] with amounts. `None` if they can never be met.
    pub consumption: Option<Vec<(usize, i128)>>,
}

pub(crate) struct UnusablePool {
    pub driver: String,
    pub name: String,
    pub problem: PoolProblem,
}

pub(crate) enum PoolProblem {
    Incomplete,
    Invalid(String),
}

impl<'a> NodeDevices<'a> {
    pub(crate) fn new(devices: &'a Devices, node: &Node) -> Self {
        let version = devices.features.version;
        let mut found = Self::default();
        let mut slice_count = 0;
        for pool in devices.inventory.pools_for(node) {
            let slices = current_slices(pool, node, version);
            slice_count += slices.len();
            found.add_pool(&slices, devices, node);
        }
        found.is_unordered = slice_count > 1 && version < Version::V1_36;
        found
    }

    fn add_pool(&mut self, slices: &[&'a Slice], devices: &Devices, node: &Node) {
        let Some(first) = slices.first() else { return };
        let first_device = self.devices.len();
        let pooled = devices.features.version >= Version::V1_35;
        let mut invalid = duplicate_device(slices);
        for scope in slices.chunks(if pooled { slices.len() } else { 1 }) {
            let broken_counters = self.add_scope(scope, devices, node);
            invalid = invalid.or(broken_counters.filter(|_| pooled));
        }
        let incomplete = (!is_complete(slices)).then_some(PoolProblem::Incomplete);
        let invalid = invalid.map(PoolProblem::Invalid);
        // From 1.35 an incomplete pool is not examined any further.
        if let Some(problem) = if pooled { incomplete.or(invalid) } else { invalid.or(incomplete) }
        {
            for device in &mut self.devices[first_device..] {
                device.unusable_pool = Some(self.unusable_pools.len());
            }
            let (driver, name) = (first.spec.driver.clone(), first.spec.pool.name.clone());
            self.unusable_pools.push(UnusablePool { driver, name, problem });
        }
    }

    /// Adds slices that share their counters. Returns what is wrong with those, if anything.
    fn add_scope(
        &mut self,
        slices: &[&'a Slice],
        devices: &Devices,
        node: &Node,
    ) -> Option<String> {
        let (first_device, first_counter) = (self.devices.len(), self.counters.len());
        let mut problem = None;
        let mut sets = CounterIndex::new();
        for set in slices.iter().flat_map(|slice| &slice.spec.shared_counters) {
            let positions = set.counters.keys().map(String::as_str).zip(self.counters.len()..);
            if sets.insert(&set.name, positions.collect()).is_some() {
                problem = Some(format!("duplicate counter set name {}", set.name));
            }
            self.counters.extend(set.counters.values().map(|amount| amount.value.millis()));
        }
        for published in slices.iter().flat_map(|slice| slice.published_devices()) {
            let is_held = devices.claims.is_held(published.id);
            let consumption = consumption(&published.device.consumes_counters, &sets);
            match &consumption {
                None => {
                    problem = Some(format!("{} uses an unknown counter", published.device.name))
                }
                Some(consumption) if is_held => {
                    for (counter, amount) in consumption {
                        self.counters[*counter] -= amount;
                    }
                }
                Some(_) => {}
            }
            if published.node_selection().includes(node) {
                self.devices.push(NodeDevice {
                    published,
                    is_held,
                    unusable_pool: None,
                    consumption,
                });
            }
        }
        // One overdrawn counter stops every device that draws on any.
        if self.counters[first_counter..].iter().any(|left| *left < 0) {
            for device in &mut self.devices[first_device..] {
                device.consumption.take_if(|consumption| !consumption.is_empty());
            }
        }
        problem
    }
}

/// Positions in [`NodeDevices::counters`], by set and name.
type CounterIndex<'a> = BTreeMap<&'a str, BTreeMap<&'a str, usize>>;

fn consumption(consumed: &[CounterSet], sets: &CounterIndex<'_>) -> Option<Vec<(usize, i128)>> {
    let mut consumption = Vec::new();
    for set in consumed {
        let positions = sets.get(set.name.as_str())?;
        for (name, amount) in &set.counters {
            consumption.push((*positions.get(name.as_str())?, amount.value.millis()));
        }
    }
    Some(consumption)
}

/// Until 1.34 a pool is only what the node sees of it. From 1.35, when that is incomplete, the
/// slices elsewhere count too.
fn current_slices<'a>(pool: &'a Pool, node: &Node, version: Version) -> Vec<&'a Slice> {
    let near = newest(pool.values().filter(|slice| slice.reaches(node)).collect());
    if version < Version::V1_35 || is_complete(&near) {
        return near;
    }
    let whole = newest(pool.values().collect());
    if whole.iter().any(|slice| slice.reaches(node)) { whole } else { Vec::new() }
}

fn newest(mut slices: Vec<&Slice>) -> Vec<&Slice> {
    let generation = slices.iter().map(|slice| slice.spec.pool.generation).max();
    slices.retain(|slice| Some(slice.spec.pool.generation) == generation);
    slices
}

fn is_complete(slices: &[&Slice]) -> bool {
    slices.first().is_none_or(|first| first.spec.pool.resource_slice_count == slices.len())
}

fn duplicate_device(slices: &[&Slice]) -> Option<String> {
    let mut devices: Vec<_> = slices.iter().flat_map(|slice| slice.published_devices()).collect();
    devices.sort_unstable_by_key(|published| published.id);
    let pair = devices.windows(2).find(|pair| pair[0].id == pair[1].id)?;
    Some(format!("duplicate device name {}", pair[0].device.name))
}
