//! The devices that ResourceSlices publish, by pool and by node.
//!
//! The indexes by node only ever grow. They say which pools to look at, and the slices decide.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use refit_model::objects::Node;
use refit_model::{Features, Gate, Version};
use rustc_hash::FxHashMap;

use crate::api::{Device, NodeSelection, SliceSpec};
use crate::cel::Value;

/// An interned driver, pool and device name. The device need not be published.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct DeviceId(usize);

/// A device's attributes and capacity as CEL sees them. Copies of a device share one.
pub(crate) struct Attributes {
    pub id: usize,
    pub variable: Option<Value>,
}

impl Attributes {
    pub(crate) fn attribute(&self, qualified_name: &str) -> Option<&Value> {
        let (domain, name) = qualified_name.split_once('/')?;
        self.variable.as_ref()?.get("attributes")?.get(domain)?.get(name)
    }
}

pub(crate) struct Slice {
    pub spec: SliceSpec,
    /// `ids` and `attributes` have an entry for each of the spec's devices.
    ids: Vec<DeviceId>,
    attributes: Arc<[Attributes]>,
}

/// A device in its slice.
#[derive(Clone, Copy)]
pub(crate) struct SliceDevice<'a> {
    pub id: DeviceId,
    pub slice: &'a SliceSpec,
    pub device: &'a Device,
    pub attributes: &'a Attributes,
}

impl Slice {
    pub(crate) fn published_devices(&self) -> impl Iterator<Item = SliceDevice<'_>> {
        let parts = self.spec.devices.iter().zip(&self.ids).zip(self.attributes.iter());
        parts.map(|((device, &id), attributes)| SliceDevice {
            id,
            slice: &self.spec,
            device,
            attributes,
        })
    }

    pub(crate) fn reaches(&self, node: &Node) -> bool {
        self.spec.node_selection.includes(node)
            || (self.spec.per_device_node_selection
                && self.spec.devices.iter().any(|device| device.node_selection.includes(node)))
    }
}

impl SliceDevice<'_> {
    pub(crate) fn node_selection(&self) -> &NodeSelection {
        if self.slice.per_device_node_selection {
            &self.device.node_selection
        } else {
            &self.slice.node_selection
        }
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
    /// The pools that have a slice with no `nodeName`.
    shared_pools: BTreeSet<PoolKey>,
    ids: FxHashMap<[String; 3], DeviceId>,
    next_attributes_id: usize,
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
        let attributes = (self.next_attributes_id..)
            .zip(&spec.devices)
            .map(|(id, device)| Attributes {
                id,
                variable: device.variable(&spec.driver, shows_sharing),
            })
            .collect();
        self.next_attributes_id += spec.devices.len();
        self.insert(name, spec, attributes);
    }

    /// The copies go into pools of their own, so that they share neither devices nor counters.
    pub(crate) fn copy_node(&mut self, like: &str, new: &str) {
        let pools = self.local_pools.get(like).into_iter().flatten().map(|key| &self.pools[key]);
        let mut copies = Vec::new();
        for pool in pools {
            let newest = pool.values().map(|slice| slice.spec.pool.generation).max();
            let current = pool.iter().filter(|(_, it)| Some(it.spec.pool.generation) == newest);
            let (local, elsewhere): (Vec<_>, Vec<_>) =
                current.partition(|(_, slice)| slice.spec.node_selection.node_name == like);
            for (name, slice) in local {
                let mut spec = slice.spec.clone();
                new.clone_into(&mut spec.node_selection.node_name);
                spec.pool.name = format!("{}@{new}", spec.pool.name);
                spec.pool.resource_slice_count =
                    spec.pool.resource_slice_count.saturating_sub(elsewhere.len());
                copies.push((format!("{name}@{new}"), spec, slice.attributes.clone()));
            }
        }
        for (name, spec, attributes) in copies {
            self.insert(name, spec, attributes);
        }
    }

    /// Every pool that may reach the node, by driver and name.
    pub(crate) fn pools_for(&self, node: &Node) -> impl Iterator<Item = &Pool> {
        static NONE: BTreeSet<PoolKey> = BTreeSet::new();
        let local = self.local_pools.get(&node.metadata.name).unwrap_or(&NONE);
        local.union(&self.shared_pools).map(|key| &self.pools[key])
    }

    fn insert(&mut self, name: String, spec: SliceSpec, attributes: Arc<[Attributes]>) {
        self.remove(&name);
        let key = Arc::new((spec.driver.clone(), spec.pool.name.clone()));
        let index = match spec.node_selection.node_name.as_str() {
            "" => &mut self.shared_pools,
            node => self.local_pools.entry(node.to_owned()).or_default(),
        };
        index.insert(key.clone());
        let ids = spec.devices.iter().map(|device| self.id(&key.0, &key.1, &device.name)).collect();
        self.pool_of_slice.insert(name.clone(), key.clone());
        self.pools.entry(key).or_default().insert(name, Slice { spec, ids, attributes });
    }

    pub(crate) fn remove(&mut self, name: &str) {
        if let Some(pool) = self.pool_of_slice.remove(name).and_then(|key| self.pools.get_mut(&key))
        {
            pool.remove(name);
        }
    }
}
