//! Node pools, machines and instance types, in the terms that all providers share.

use std::collections::HashSet;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::objects::{Labels, Node, Taint};

#[derive(Debug, Clone, Default)]
#[expect(clippy::struct_excessive_bools, reason = "they are independent facts")]
pub struct Pool {
    pub name: String,
    /// One instance type, or several with commas between them.
    pub size: String,
    /// The desired number of nodes, in all zones together.
    pub count: u32,
    /// It can be created or grown only to the same count in each zone.
    pub counts_per_zone: bool,
    pub settings: Settings,
    pub labels: Labels,
    pub taints: Vec<Taint>,
    pub mode: Option<Mode>,
    pub zones: Vec<String>,
    pub max_pods: Option<u32>,
    /// The type and size of its OS disks.
    pub disk_type: Option<String>,
    pub disk_gib: Option<u32>,
    pub is_windows: bool,
    pub is_spot: bool,
    pub state: State,
    /// The operation that created it, if refit did.
    pub creator: Option<String>,
    /// Why refit must not change or copy it.
    pub unsupported_reason: Option<String>,
    /// Settings that a copy inherits and that only some instance types support.
    pub size_dependent_settings: Vec<String>,
    /// Load balancers that send traffic to it, and would not to a copy.
    pub load_balancers: Vec<String>,
    /// The provider's name for its kind of machine image.
    pub image_type: Option<String>,
    /// The architecture of that image, where its name tells.
    pub architecture: Option<String>,
    pub has_launch_template: bool,
    /// Its launch template names its instance type, so another type takes a new version of that.
    pub size_in_launch_template: bool,
    /// The infrastructure stack that owns resources which it uses, and a copy would share.
    pub stack: Option<String>,
}

/// The settings that let something other than refit add or remove a pool's nodes.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Settings {
    /// `None` if it is not autoscaled.
    pub bounds: Option<AutoscalingLimits>,
    /// The provider replaces nodes, without draining them, to even out its zones.
    pub rebalances: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub zonal: Option<ZonalScaling>,
}

/// How GKE applies a pool's bounds to its zones. It forgets this while the pool is not autoscaled.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ZonalScaling {
    /// Each zone has an equal share of the bounds.
    pub is_per_zone: bool,
    pub location_policy: Option<LocationPolicy>,
}

/// Whether GKE's autoscaler evens out the zones, or takes any that has machines.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum LocationPolicy {
    Balanced,
    Any,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct AutoscalingLimits {
    pub min: u32,
    pub max: u32,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Mode {
    System,
    User,
}

/// What the provider is doing to a pool. The texts are the provider's own.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub enum State {
    #[default]
    Settled,
    Changing(String),
    /// The provider cannot get enough machines and keeps trying. The pool still accepts changes.
    Short(String),
    Failed(String),
    Deleting,
}

#[derive(Debug, Clone)]
pub struct Machine {
    /// What the provider calls it.
    pub name: String,
    /// Its node's name, or the end of its node's provider ID. Empty if it has no node yet.
    pub node: String,
    /// The provider ID that its node has or will have, where `node` may be filled in late.
    pub provider_id: Option<String>,
}

/// A pool to create, as a copy of the pool `like` with these differences.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct NewPool {
    pub like: String,
    pub size: String,
    pub count: u32,
    pub bounds: Option<AutoscalingLimits>,
    /// Here and below, `None` keeps the original's value.
    pub labels: Option<Labels>,
    pub taints: Option<Vec<Taint>>,
    pub mode: Option<Mode>,
    pub disk_gib: Option<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub disk_type: Option<String>,
    /// Like `arm64`. It is also set when the original's is unknown.
    pub architecture: Option<String>,
    #[serde(rename = "amiType", default, skip_serializing_if = "Option::is_none")]
    pub image_type: Option<String>,
}

/// Matches nodes to a provider's machines, by node name or provider ID.
pub struct ProviderIdSet(HashSet<String>);

impl ProviderIdSet {
    pub fn of<'a>(machines: impl IntoIterator<Item = &'a Machine>) -> Self {
        let joined = machines.into_iter().filter(|machine| !machine.node.is_empty());
        Self(joined.map(|machine| machine.node.to_ascii_lowercase()).collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn has(&self, node: &Node) -> bool {
        Self::names_of(node).iter().any(|name| self.0.contains(name))
    }

    /// The machines that are none of these nodes. A machine's own name and provider ID count too,
    /// as its provider may be late to report its node.
    pub fn without_node<'a>(machines: &'a [Machine], nodes: &[&Node]) -> Vec<&'a Machine> {
        let names: HashSet<String> = nodes.iter().flat_map(|node| Self::names_of(node)).collect();
        let has_node = |node: &str| !node.is_empty() && names.contains(&node.to_ascii_lowercase());
        let ids: HashSet<&str> = nodes.iter().map(|node| node.spec.provider_id.as_str()).collect();
        machines
            .iter()
            .filter(|machine| !has_node(&machine.node) && !has_node(&machine.name))
            .filter(|machine| machine.provider_id.as_deref().is_none_or(|id| !ids.contains(id)))
            .collect()
    }

    fn names_of(node: &Node) -> [String; 2] {
        let instance = node.spec.provider_id.rsplit('/').next().unwrap_or_default();
        [&node.metadata.name, instance].map(str::to_ascii_lowercase)
    }
}

impl Pool {
    /// The number that its count must be a multiple of, when it is created or grown.
    pub fn count_step(&self) -> u32 {
        if self.counts_per_zone { self.zones.len().try_into().unwrap_or(1).max(1) } else { 1 }
    }

    /// The lowest count from `count` on that it can be created with or grown to.
    pub fn round_up(&self, count: u32) -> u32 {
        count.next_multiple_of(self.count_step())
    }
}

impl NewPool {
    /// Whether it takes over from its original. A pool that is merely added has labels of its own.
    pub fn replaces_original(&self) -> bool {
        self.labels.is_none()
    }
}

impl Settings {
    /// Nothing else adds or removes a node.
    pub const FROZEN: Self = Self { bounds: None, rebalances: false, zonal: None };
}

impl AutoscalingLimits {
    /// Whether they say more than a fixed count. A count of zero has a maximum of one on EKS.
    pub fn is_range(self) -> bool {
        self.max > self.min.max(1)
    }

    pub fn including(self, count: u32) -> Self {
        Self { min: self.min.min(count), max: self.max.max(count) }
    }
}

impl fmt::Display for AutoscalingLimits {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} to {}", self.min, self.max)
    }
}
