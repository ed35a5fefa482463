//! The parts of `karpenter.sh/v1` that refit reads.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use super::NODE_POOL_LABEL;
use crate::Quantity;
use crate::objects::{Condition, Meta, ResourceList};
use crate::pool::INSTANCE_TYPE;

#[derive(Debug, Clone, Default)]
pub struct Objects {
    /// By name.
    pub node_pools: BTreeMap<String, NodePool>,
    pub node_claims: Vec<NodeClaim>,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct NodePool {
    pub metadata: Meta,
    pub spec: NodePoolSpec,
    pub status: NodePoolStatus,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct NodePoolSpec {
    pub template: Template,
    pub disruption: Disruption,
    pub limits: ResourceList,
    /// Only a static NodePool has a count.
    pub replicas: Option<u32>,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct Template {
    pub metadata: Meta,
    pub spec: TemplateSpec,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct TemplateSpec {
    pub requirements: Vec<Requirement>,
    pub taints: Vec<crate::objects::Taint>,
    pub node_class_ref: NodeClassRef,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct NodeClassRef {
    pub group: String,
    pub kind: String,
    pub name: String,
}

/// A node selector requirement, which here can also have `Gte`, `Lte` and `minValues`.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Requirement {
    pub key: String,
    pub operator: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub values: Vec<String>,
    /// How many different values the allowed instance types must have among them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub min_values: Option<usize>,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Disruption {
    pub consolidation_policy: String,
    pub consolidate_after: String,
    /// `None` stands for one budget of 10%.
    pub budgets: Option<Vec<Budget>>,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(default)]
pub struct Budget {
    /// A number, or a percentage.
    pub nodes: String,
    /// Empty for all.
    pub reasons: Vec<String>,
    pub schedule: Option<String>,
    pub duration: Option<String>,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct NodePoolStatus {
    /// What counts against the limits.
    pub resources: ResourceList,
    pub conditions: Vec<Condition>,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct NodeClaim {
    pub metadata: Meta,
    pub spec: NodeClaimSpec,
    pub status: NodeClaimStatus,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeClaimSpec {
    pub expire_after: String,
    pub termination_grace_period: Option<String>,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeClaimStatus {
    /// Empty until the node has registered.
    pub node_name: String,
    pub capacity: ResourceList,
    pub conditions: Vec<Condition>,
}

impl NodePool {
    /// The key of `spec.limits` that counts nodes.
    pub const NODES: &str = "nodes";

    pub fn name(&self) -> &str {
        &self.metadata.name
    }

    pub fn requirements(&self) -> &[Requirement] {
        &self.spec.template.spec.requirements
    }

    /// The position of the requirement that lists its instance types.
    pub fn instance_types_index(&self) -> Option<usize> {
        self.requirements().iter().position(|it| it.key == INSTANCE_TYPE && it.operator == "In")
    }

    /// `None` if it does not list them.
    pub fn instance_types(&self) -> Option<&[String]> {
        Some(&self.requirements()[self.instance_types_index()?].values)
    }

    pub fn is_auto_mode(&self) -> bool {
        self.spec.template.spec.node_class_ref.group == "eks.amazonaws.com"
    }

    /// Karpenter's reason, if it launches no nodes for this NodePool.
    pub fn unreadiness(&self) -> Option<&str> {
        let mut conditions = self.status.conditions.iter();
        let ready = conditions.find(|it| it.name == "Ready" && it.status == "False")?;
        Some(if ready.message.is_empty() { &ready.reason } else { &ready.message })
    }

    /// The first limit that is under what the nodes would have in all, with its amount.
    pub fn exceeded_limit(&self, total: impl Fn(&str) -> Quantity) -> Option<(&str, Quantity)> {
        let limits = self.spec.limits.iter().map(|(resource, limit)| (resource.as_str(), *limit));
        limits.into_iter().find(|(resource, limit)| total(resource) > *limit)
    }

    /// What a node of that capacity takes of a limit.
    pub fn share_of(capacity: &ResourceList, resource: &str) -> Quantity {
        match resource {
            Self::NODES => Quantity::from_millis(1000),
            _ => capacity.get(resource).copied().unwrap_or_default(),
        }
    }
}

impl Requirement {
    /// `value` is a node's for this key.
    pub fn accepts(&self, value: Option<&str>) -> bool {
        let is_listed = value.is_some_and(|value| self.values.iter().any(|it| it == value));
        let number = |text: &str| text.parse::<i64>().ok();
        let bound = self.values.first().and_then(|bound| number(bound));
        let order = value.and_then(number).zip(bound).map(|(value, bound)| value.cmp(&bound));
        match self.operator.as_str() {
            "In" => is_listed,
            "NotIn" => !is_listed,
            "Exists" => value.is_some(),
            "DoesNotExist" => value.is_none(),
            "Gt" => order.is_some_and(|order| order.is_gt()),
            "Gte" => order.is_some_and(|order| order.is_ge()),
            "Lt" => order.is_some_and(|order| order.is_lt()),
            "Lte" => order.is_some_and(|order| order.is_le()),
            _ => false,
        }
    }
}

impl fmt::Display for Requirement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { key, operator, values, .. } = self;
        f.write_str(format!("{key} {operator} {}", values.join(",")).trim_end())
    }
}

impl Default for Budget {
    fn default() -> Self {
        Self { nodes: "10%".to_owned(), reasons: Vec::new(), schedule: None, duration: None }
    }
}

impl NodeClaim {
    pub fn is_in(&self, node_pool: &str) -> bool {
        self.metadata.label(NODE_POOL_LABEL) == Some(node_pool)
    }

    /// The condition of that type, if it is true.
    pub fn condition(&self, name: &str) -> Option<&Condition> {
        self.status.conditions.iter().find(|it| it.name == name && it.status == "True")
    }

    /// Whether it has been launched, as another instance type than these.
    pub fn is_outside(&self, instance_types: &[String]) -> bool {
        let own = self.metadata.label(INSTANCE_TYPE);
        own.is_some_and(|own| instance_types.iter().all(|listed| listed != own))
    }
}
