//! The result of the search for nodes. Text, JSON and HTML render it, and `--apply` plans from it.

use std::collections::BTreeMap;
use std::fmt;
use std::iter::Sum;

use jiff::Timestamp;
use refit_model::Quantity;
use refit_model::plan::{Findings, Verdict};
use refit_model::pool::{AutoscalingLimits, Basis, Price};
use serde::Serialize;

/// What the nodes keep room for, beyond every pod.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Spare {
    None,
    /// The loss of any one node, together with the largest rollout.
    #[default]
    Node,
    /// The loss of any one zone, together with the largest rollout.
    Zone,
}

#[derive(Debug, Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeAdvice {
    /// Unless it is `Works`, `pools` are the present ones.
    pub verdict: Verdict,
    pub spare: Spare,
    /// As advised. None has a count of zero, and control-plane nodes are in none.
    pub pools: Vec<AdvisedPool>,
    /// Today's pools. One whose nodes differ in size has an entry for each size.
    pub present: Vec<PresentPool>,
    pub hourly: Hourly,
    pub before: Totals,
    pub after: Totals,
    /// What the pods would need if they packed perfectly and nodes came in fractions, with nothing
    /// spare. Without prices only its cpu and memory are a bound, each by itself.
    pub lower_bound: Totals,
    /// Whether today's nodes pass the test that the advised ones pass. If not, `after` may cost more.
    pub present_suffices: bool,
    pub counted: Counted,
    /// When the oldest of the provider's list prices was read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub priced_at: Option<Timestamp>,
    #[serde(flatten)]
    pub findings: Findings,
}

#[derive(Debug, Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct AdvisedPool {
    pub name: String,
    /// The present pool that it is, replaces or copies.
    pub from: String,
    pub size: String,
    pub count: u32,
    /// Of one node.
    pub allocatable_cpu: Quantity,
    pub allocatable_memory: Quantity,
    pub allocatable_pods: Quantity,
    pub basis: Basis,
    /// How many of its nodes are in each zone.
    pub zones: BTreeMap<String, u32>,
    /// The autoscaling limits that it should have, if it is autoscaled.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bounds: Option<AutoscalingLimits>,
    /// Of all its nodes, in US dollars for an hour.
    pub hourly: Option<Price>,
    #[serde(flatten)]
    pub change: PoolChange,
}

/// How an advised pool comes from the present pool [`AdvisedPool::from`].
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[serde(tag = "change", rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum PoolChange {
    Keep,
    /// It has another count of the same size.
    Scale,
    /// A copy on another size replaces it.
    Migrate {
        /// A free name for the copy.
        copy_name: String,
        /// Pods select the pool by name, so the migration must end on that name.
        keeps_name: bool,
    },
    /// It is a new copy on another size, beside the original.
    Create,
}

#[derive(Debug, Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PresentPool {
    pub name: String,
    pub size: String,
    pub count: u32,
    /// Of one node.
    pub allocatable_cpu: Quantity,
    pub allocatable_memory: Quantity,
    /// Of all its nodes, in US dollars for an hour.
    pub hourly: Option<Price>,
    /// The nodes that the advice does without. If that is all of them and no advised pool migrates
    /// from this one, the pool is deleted.
    pub surplus_nodes: Vec<String>,
    /// Why refit cannot change it, such as that Karpenter manages it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unmanaged: Option<String>,
}

/// List prices in US dollars. Each is `None` unless all its nodes have a price.
#[derive(Debug, Clone, Copy, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Hourly {
    pub before: Option<Price>,
    pub after: Option<Price>,
    pub lower_bound: Option<Price>,
}

/// Of a set of nodes.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
pub struct Totals {
    pub nodes: u32,
    /// Allocatable.
    pub cpu: Quantity,
    pub memory: Quantity,
    /// In US dollars for an hour. `None` unless every node has a price.
    pub hourly: Option<Price>,
}

/// The pods that the nodes must hold, and how they were tried.
#[derive(Debug, Clone, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Counted {
    /// Without DaemonSet pods and static pods, and with `pending` and `peak`.
    pub pods: usize,
    pub pending: usize,
    /// The replicas that are counted beyond those that exist.
    pub peak: usize,
    /// Without history, a workload with a HorizontalPodAutoscaler is counted at its `maxReplicas`,
    /// and any other as it is now.
    pub has_history: bool,
    /// What `pods` request.
    pub cpu: Quantity,
    pub memory: Quantity,
    /// In how many orders all pods were placed on the advised nodes.
    pub orders: usize,
    /// Every present node stays, so running pods were left where they are.
    pub in_place: bool,
    /// The workloads whose surge pods room is kept for, as `namespace/kind/name`.
    pub rollouts: Vec<String>,
}

impl PoolChange {
    pub fn has_new_size(&self) -> bool {
        matches!(self, Self::Migrate { .. } | Self::Create)
    }
}

impl NodeAdvice {
    pub fn changes_nothing(&self) -> bool {
        self.pools.iter().all(|pool| pool.change == PoolChange::Keep)
            && self.present.iter().all(|pool| pool.surplus_nodes.is_empty())
    }
}

impl Sum for Totals {
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        all.fold(Self { hourly: Some(Price(0)), ..Self::default() }, |sum, one| Self {
            nodes: sum.nodes + one.nodes,
            cpu: sum.cpu + one.cpu,
            memory: sum.memory + one.memory,
            hourly: sum.hourly.zip(one.hourly).map(|(sum, one)| Price(sum.0 + one.0)),
        })
    }
}

impl fmt::Display for Spare {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::None => "none",
            Self::Node => "node",
            Self::Zone => "zone",
        })
    }
}
