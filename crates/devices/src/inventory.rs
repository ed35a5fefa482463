//! The published devices, by pool and by node.
//!
//! The indexes by node only ever grow. They say which pools to look at; the slices decide.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use refit_model::objects::Node;
use refit_model::{Features, Gate, Version};
use rustc_hash::FxHashMap;

use crate::api::{Device, Reach, SliceSpec};
use crate::cel::Value;

/// Stands for a driver, pool and device name, whether or not such a device is published.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct DeviceId(usize);

/// All that selectors and constraints can see of a device. Copies of a device share one.
pub(crate) struct Profile {
    pub id: usize,
    pub variable: Option<Value>,
}

impl Profile {
    pub(crate) fn attribute(&self, qualified_name: &str) -> Option<&Value> {
        let (domain, name) = qualified_name.split_once('/')?;
        self.variable.as_ref()?.get("attributes")?.get(domain)?.get(name)
    }
}

pub(crate) struct Slice {
    pub spec: SliceSpec,
    /// These two run parallel to the devices of the spec.
    ids: Vec<DeviceId>,
    profiles: Arc<[Profile]>,
}

/// A device in its slice.
#[derive(Clone, Copy)]
pub(crate) struct Listing<'a> {
    pub id: DeviceId,
    pub slice: &'a SliceSpec,
    pub device: &'a Device,
    pub profile: &'a Profile,
}

impl Slice {
    pub(crate) fn listings(&self) -> impl Iterator<Item = Listing<'_>> {
        let parts = self.spec.devices.iter().zip(&self.ids).zip(self.profiles.iter());
        parts.map(|((device, &id), profile)| Listing { id, slice: &self.spec, device, profile })
    }

    pub(crate) fn reaches(&self, node: &Node) -> bool {
        self.spec.reach.includes(node)
            || (self.spec.per_device_node_selection
                && self.spec.devices.iter().any(|device| device.reach.includes(node)))
    }
}

impl Listing<'_> {
    pub(crate) fn reach(&self) -> &Reach {
        if self.slice.per_device_node_selection { &self.device.reach } else { &self.slice.reach }
    }

    pub(crate) fn full_name(&self) -> String {
        format!("{}/{}/{}", self.slice.driver, self.slice.pool.name, self.device.name)
    }
}

/// Slices by name.
pub(crate) type Pool = BTreeMap<String, Slice>;

/// The driver and the name of the pool.
type PoolKey = Arc<(String, String)>;

#[derive(Default)]
pub(crate) struct Inventory {
    pools: FxHashMap<PoolKey, Pool>,
    pool_of_slice: FxHashMap<String, PoolKey>,
    local_pools: FxHashMap<String, BTreeSet<PoolKey>>,
    /// Those with a slice that names no node.
    wide_pools: BTreeSet<PoolKey>,
    ids: FxHashMap<[String; 3], DeviceId>,
    profile_count: usize,
}

impl Inventory {
    pub(crate) fn id(&mut self, driver: &str, pool: &str, device: &str) -> DeviceId {
        let next = DeviceId(self.ids.len());
        *self.ids.entry([driver, pool, device].map(str::to_owned)).or_insert(next)
    }

    pub(crate) fn add(&mut self, name: String, spec: SliceSpec, features: Features) {
        let partitioned = spec.per_device_node_selection
            || (features.version >= Version::V1_35 && !spec.shared_counters.is_empty());
        if partitioned && !features.has(Gate::DRAPartitionableDevices) {
            return self.remove(&name);
        }
        let shows_sharing = features.has(Gate::DRAConsumableCapacity);
        let profiles = (self.profile_count..)
            .zip(&spec.devices)
            .map(|(id, device)| Profile {
                id,
                variable: device.variable(&spec.driver, shows_sharing),
            })
            .collect();
        self.profile_count += spec.devices.len();
        self.insert(name, spec, profiles);
    }

    /// The copies go into pools of their own, so that they share neither devices nor counters.
    pub(crate) fn copy_node(&mut self, like: &str, new: &str) {
        let pools = self.local_pools.get(like).into_iter().flatten().map(|key| &self.pools[key]);
        let mut copies = Vec::new();
        for pool in pools {
            let newest = pool.values().map(|slice| slice.spec.pool.generation).max();
            let current = pool.iter().filter(|(_, it)| Some(it.spec.pool.generation) == newest);
            let (local, elsewhere): (Vec<_>, Vec<_>) =
                current.partition(|(_, slice)| slice.spec.reach.node_name == like);
            for (name, slice) in local {
                let mut spec = slice.spec.clone();
                new.clone_into(&mut spec.reach.node_name);
                spec.pool.name = format!("{}@{new}", spec.pool.name);
                spec.pool.resource_slice_count =
                    spec.pool.resource_slice_count.saturating_sub(elsewhere.len());
                copies.push((format!("{name}@{new}"), spec, slice.profiles.clone()));
            }
        }
        for (name, spec, profiles) in copies {
            self.insert(name, spec, profiles);
        }
    }

    /// Every pool that may reach the node, by driver and name.
    pub(crate) fn pools_near(&self, node: &Node) -> impl Iterator<Item = &Pool> {
        static NONE: BTreeSet<PoolKey> = BTreeSet::new();
        let local = self.local_pools.get(&node.metadata.name).unwrap_or(&NONE);
        local.union(&self.wide_pools).map(|key| &self.pools[key])
    }

    fn insert(&mut self, name: String, spec: SliceSpec, profiles: Arc<[Profile]>) {
        self.remove(&name);
        let key = Arc::new((spec.driver.clone(), spec.pool.name.clone()));
        let index = match spec.reach.node_name.as_str() {
            "" => &mut self.wide_pools,
            node => self.local_pools.entry(node.to_owned()).or_default(),
        };
        index.insert(key.clone());
        let ids = spec.devices.iter().map(|device| self.id(&key.0, &key.1, &device.name)).collect();
        self.pool_of_slice.insert(name.clone(), key.clone());
        self.pools.entry(key).or_default().insert(name, Slice { spec, ids, profiles });
    }

    pub(crate) fn remove(&mut self, name: &str) {
        if let Some(pool) = self.pool_of_slice.remove(name).and_then(|key| self.pools.get_mut(&key))
        {
            pool.remove(name);
        }
    }
}
