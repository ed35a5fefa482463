//! `NodeAutoscaler`. The doc comments are what `kubectl explain` shows.

#![expect(
    clippy::duplicated_attributes,
    clippy::doc_markdown,
    reason = "columns share types, and kubectl shows no Markdown"
)]

use std::collections::BTreeMap;

use kube::CustomResource;
use refit_model::objects;
use refit_planner::autoscale;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::fields::{Amount, Condition, GoDuration, IntOrPercent, Time, rule};

/// How one node pool grows and shrinks.
#[derive(Debug, Clone, CustomResource, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "refit.dev",
    version = "v1",
    kind = "NodeAutoscaler",
    status = "Status",
    category = "refit"
)]
#[kube(
    doc = "Adds nodes to a pool for pending pods, and drains and removes those that are not needed."
)]
#[kube(
    printcolumn(name = "Min", type_ = "integer", json_path = ".spec.minNodes"),
    printcolumn(name = "Max", type_ = "integer", json_path = ".spec.maxNodes"),
    printcolumn(name = "Nodes", type_ = "integer", json_path = ".status.readyNodes"),
    printcolumn(name = "Wanted", type_ = "integer", json_path = ".status.wantedNodes"),
    printcolumn(
        name = "State",
        type_ = "string",
        json_path = ".status.conditions[?(@.type=='Ready')].reason"
    ),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
#[schemars(extend("x-kubernetes-validations" = rule("self.minNodes <= self.maxNodes", "minNodes must not be above maxNodes")))]
#[serde(rename_all = "camelCase")]
pub(crate) struct NodeAutoscalerSpec {
    /// The node pool's name at its provider. Defaults to this resource's name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pool: Option<String>,
    /// The pool's minimum number of nodes.
    #[schemars(range(max = 5000))]
    pub min_nodes: u32,
    /// The pool's maximum number of nodes.
    #[schemars(range(max = 5000))]
    pub max_nodes: u32,
    /// With Report, the pool is not changed; the status and Events say what would be done.
    #[serde(default)]
    pub mode: Mode,
    /// The price of one node in US dollars per hour, for choosing between pools. Defaults to the provider's price, if known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0))]
    pub hourly_price: Option<f64>,
    /// How long a new node may take to become Ready before other pools are tried.
    #[serde(default = "GoDuration::minutes::<15>")]
    pub provision_timeout: GoDuration,
    /// How long to wait before retrying a failed scale-up of the pool, or a failed drain of a node.
    #[serde(default = "GoDuration::minutes::<5>")]
    pub backoff: GoDuration,
    /// When and how fast nodes are removed.
    #[serde(default)]
    pub scale_down: ScaleDown,
    /// Labels, taints and allocatable resources of a new node that the provider does not report. Used to scale up from zero.
    #[serde(default)]
    pub template: NodeTemplate,
}

impl super::Spec for NodeAutoscalerSpec {
    const KIND: &str = "NodeAutoscaler";
    const PLURAL: &str = "nodeautoscalers";
    type Status = Status;
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub(crate) enum Mode {
    #[default]
    Scale,
    Report,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct ScaleDown {
    /// A node can be removed only if less than this percentage of both its cpu and its memory is requested.
    #[schemars(range(max = 100))]
    pub utilization_percent: u8,
    /// How long a node must be unneeded before it is removed.
    pub unneeded_for: GoDuration,
    /// How long after a scale-up no node is removed.
    pub delay_after_growth: GoDuration,
    /// How many nodes are removed at once: a number, or a percentage of the pool. 0 disables scale-down.
    pub max_nodes_at_once: IntOrPercent,
    /// How long draining and deleting one batch of nodes may take.
    pub timeout: GoDuration,
}

impl Default for ScaleDown {
    fn default() -> Self {
        Self {
            utilization_percent: 50,
            unneeded_for: GoDuration::minutes::<10>(),
            delay_after_growth: GoDuration::minutes::<10>(),
            max_nodes_at_once: IntOrPercent::Share("10%".to_owned()),
            timeout: GoDuration::minutes::<30>(),
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub(crate) struct NodeTemplate {
    labels: BTreeMap<String, String>,
    taints: Vec<Taint>,
    allocatable: BTreeMap<String, Amount>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
struct Taint {
    key: String,
    #[serde(default)]
    value: String,
    #[schemars(extend("enum" = ["NoSchedule", "PreferNoSchedule", "NoExecute"]))]
    effect: String,
}

/// What the operator last saw and decided.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Status {
    pub observed_generation: i64,
    /// Ready is true while the operator manages the pool, and CanGrow while it can add nodes.
    pub conditions: Vec<Condition>,
    pub ready_nodes: u32,
    /// The number of nodes once pending pods have been placed and unneeded nodes removed.
    pub wanted_nodes: u32,
    /// Why each node has not been removed.
    pub nodes: Vec<NodeStatus>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_growth_time: Option<Time>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub backoff_until: Option<Time>,
    /// The labels, taints and allocatable resources of the last node seen. Used to scale up from zero.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub template: Option<NodeTemplate>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct NodeStatus {
    pub name: String,
    /// A code such as NotEnoughPdb, which is cluster-autoscaler's where that has one.
    pub reason: String,
    pub message: String,
}

impl From<&NodeTemplate> for autoscale::NodeTemplate {
    fn from(NodeTemplate { labels, taints, allocatable }: &NodeTemplate) -> Self {
        let taint = |Taint { key, value, effect }| objects::Taint { key, value, effect };
        Self::new(
            labels.clone().into(),
            taints.iter().cloned().map(taint).collect(),
            allocatable.iter().map(|(name, amount)| (name.clone(), amount.0)).collect(),
        )
    }
}

impl From<autoscale::NodeTemplate> for NodeTemplate {
    fn from(
        autoscale::NodeTemplate { labels, taints, allocatable, .. }: autoscale::NodeTemplate,
    ) -> Self {
        let taint = |objects::Taint { key, value, effect }| Taint { key, value, effect };
        Self {
            labels: labels.into_inner(),
            taints: taints.into_iter().map(taint).collect(),
            allocatable: allocatable
                .into_iter()
                .map(|(name, amount)| (name, Amount(amount)))
                .collect(),
        }
    }
}
