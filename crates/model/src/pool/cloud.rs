//! Pools and machine sizes, in the terms that all providers share.

use std::collections::HashSet;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::Quantity;
use crate::objects::{Labels, Node, Taint};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Provider {
    Aks,
    Eks,
    ClusterApi,
}

/// A cluster at its provider. It holds no endpoint, so no journal can say where a token is sent.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum CloudRef {
    Aks { subscription: String, resource_group: String, cluster: String },
    Eks { region: String, cluster: String },
    ClusterApi { namespace: String, cluster: String },
}

#[derive(Debug, Clone, Default)]
pub struct Pool {
    pub name: String,
    pub size: String,
    /// How many nodes it is meant to have.
    pub count: u32,
    pub settings: Settings,
    pub labels: Labels,
    pub taints: Vec<Taint>,
    pub mode: Option<Mode>,
    pub zones: Vec<String>,
    pub max_pods: Option<u32>,
    pub is_windows: bool,
    pub is_spot: bool,
    pub state: State,
    /// The operation that created it, if refit did.
    pub creator: Option<String>,
    /// Why refit must leave it alone.
    pub objection: Option<String>,
    /// Settings that a clone keeps though they may not suit another size.
    pub size_bound: Vec<String>,
    /// Load balancers that send traffic to it, and would not to a clone.
    pub attachments: Vec<String>,
    /// On EKS, like `AL2023_x86_64_STANDARD`.
    pub ami_type: Option<String>,
    pub has_launch_template: bool,
    /// The CloudFormation stack that made it, and with it the role and template that a clone shares.
    pub stack: Option<String>,
}

/// What lets others change a pool's nodes.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Settings {
    /// `None` if it is not autoscaled.
    pub bounds: Option<AutoscalingLimits>,
    /// The provider replaces nodes, without draining them, to even out its zones.
    pub rebalances: bool,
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

/// Each text is the provider's.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub enum State {
    #[default]
    Settled,
    Changing(String),
    /// It takes changes, and goes on trying for machines that it cannot get.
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
}

/// A pool to create: a copy of another with these differences.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct NewPool {
    pub like: String,
    pub size: String,
    pub count: u32,
    pub bounds: Option<AutoscalingLimits>,
    /// `None` keeps the other's, here and below.
    pub labels: Option<Labels>,
    pub taints: Option<Vec<Taint>>,
    pub mode: Option<Mode>,
    pub disk_gib: Option<u32>,
    /// Like `arm64`, unless it is known to be the other's.
    pub architecture: Option<String>,
    /// On EKS, where it is known to differ.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ami_type: Option<String>,
}

#[derive(Debug, Clone, Default)]
pub struct InstanceType {
    pub name: String,
    pub cpu: Quantity,
    pub memory: Quantity,
    pub gpus: u32,
    pub architecture: Option<String>,
    /// Where the size sets it.
    pub max_pods: Option<u32>,
    /// Empty if it is not known.
    pub zones: Vec<String>,
    /// Why it cannot be had.
    pub restriction: Option<String>,
    /// Those of [`Pool::size_bound`] that it is known not to support.
    pub unsupported: Vec<String>,
    pub price: Option<Price>,
}

/// In millionths of a US dollar for an hour.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(into = "f64")]
pub struct Price(pub u64);

impl CloudRef {
    pub fn provider(&self) -> Provider {
        match self {
            Self::Aks { .. } => Provider::Aks,
            Self::Eks { .. } => Provider::Eks,
            Self::ClusterApi { .. } => Provider::ClusterApi,
        }
    }

    pub fn cluster(&self) -> &str {
        let (Self::Aks { cluster, .. }
        | Self::Eks { cluster, .. }
        | Self::ClusterApi { cluster, .. }) = self;
        cluster
    }

    /// Of an AKS cluster.
    pub fn resource_id(&self) -> Option<String> {
        let Self::Aks { subscription, resource_group, cluster } = self else { return None };
        Some(format!(
            "/subscriptions/{subscription}/resourceGroups/{resource_group}/providers/Microsoft.ContainerService/managedClusters/{cluster}"
        ))
    }
}

impl fmt::Display for CloudRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Aks { subscription, resource_group, cluster } => {
                write!(f, "AKS cluster {subscription}/{resource_group}/{cluster}")
            }
            Self::Eks { region, cluster } => write!(f, "EKS cluster {cluster} in {region}"),
            Self::ClusterApi { namespace, cluster } => {
                write!(f, "Cluster API cluster {namespace}/{cluster}")
            }
        }
    }
}

impl Provider {
    pub fn of(node: &Node) -> Option<Self> {
        let has = |prefix: &str| node.metadata.labels.keys().any(|key| key.starts_with(prefix));
        if node.metadata.annotation("cluster.x-k8s.io/machine").is_some() {
            Some(Self::ClusterApi)
        } else if has("kubernetes.azure.com/") || has("agentpool") {
            Some(Self::Aks)
        } else {
            has("eks.amazonaws.com/").then_some(Self::Eks)
        }
    }
}

/// Tells which nodes are those of some machines.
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
        let instance = node.spec.provider_id.rsplit('/').next().unwrap_or_default();
        [&node.metadata.name, instance]
            .iter()
            .any(|name| self.0.contains(&name.to_ascii_lowercase()))
    }
}

impl Settings {
    /// Nothing else adds or removes a node.
    pub const FROZEN: Self = Self { bounds: None, rebalances: false };
}

impl AutoscalingLimits {
    pub fn including(self, count: u32) -> Self {
        Self { min: self.min.min(count), max: self.max.max(count) }
    }
}

impl fmt::Display for AutoscalingLimits {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} to {}", self.min, self.max)
    }
}

impl Price {
    const HOURS_IN_A_MONTH: u64 = 730;

    #[expect(
        clippy::cast_possible_truncation,
        clippy::cast_sign_loss,
        reason = "the range is checked"
    )]
    pub fn of_dollars(dollars: f64) -> Option<Self> {
        (0.0..1e6).contains(&dollars).then(|| Self((dollars * 1e6).round() as u64))
    }

    pub fn times(self, count: u32) -> Self {
        Self(self.0 * u64::from(count))
    }
}

impl From<Price> for f64 {
    #[expect(clippy::cast_precision_loss, reason = "no price is that large")]
    fn from(price: Price) -> Self {
        price.0 as Self / 1e6
    }
}

impl fmt::Display for Price {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "${} a month", (self.0 * Self::HOURS_IN_A_MONTH + 500_000) / 1_000_000)
    }
}
