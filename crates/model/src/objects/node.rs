//! Nodes.

use serde::Deserialize;

use super::{Condition, Meta, ResourceList, Shared, Taint};
use crate::{Quantity, Resource, Version};

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct Node {
    pub metadata: Meta,
    pub spec: NodeSpec,
    pub status: NodeStatus,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct NodeSpec {
    pub unschedulable: bool,
    #[serde(rename = "providerID")]
    pub provider_id: String,
    pub taints: Vec<Taint>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Image {
    #[serde(deserialize_with = "super::parse::null_as_empty")]
    pub names: Shared<Vec<String>>,
    pub size_bytes: i64,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeStatus {
    pub allocatable: ResourceList,
    pub capacity: ResourceList,
    pub declared_features: Vec<String>,
    pub images: Shared<Vec<Image>>,
    conditions: Shared<Vec<Condition>>,
    node_info: NodeInfo,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct NodeInfo {
    #[serde(rename = "bootID")]
    boot_id: String,
    kubelet_version: String,
    swap: Swap,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
struct Swap {
    capacity: i64,
}

impl Node {
    pub fn allocatable(&self, resource: Resource) -> Option<Quantity> {
        self.status.allocatable.get(resource.name()).copied()
    }

    /// Without what no scheduling rule reads, which is most of it and all that changes often.
    pub fn for_scheduling(self) -> Self {
        let Self { metadata: Meta { name, labels, .. }, spec, status } = self;
        let NodeStatus { allocatable, declared_features, images, .. } = status;
        Self {
            metadata: Meta { name, labels, ..Meta::default() },
            spec: NodeSpec { provider_id: String::new(), ..spec },
            status: NodeStatus { allocatable, declared_features, images, ..NodeStatus::default() },
        }
    }

    /// Like `v1.34.3`.
    pub fn kubelet_release(&self) -> &str {
        &self.status.node_info.kubelet_version
    }

    pub fn kubelet_version(&self) -> Option<Version> {
        Version::parse(self.kubelet_release())
    }

    pub fn has_swap(&self) -> bool {
        self.status.node_info.swap.capacity > 0
    }

    pub fn runs_windows(&self) -> bool {
        self.metadata.label("kubernetes.io/os") == Some("windows")
    }

    /// It changes at each reboot.
    pub fn boot_id(&self) -> &str {
        &self.status.node_info.boot_id
    }

    pub fn is_ready(&self) -> bool {
        self.status.conditions.iter().any(|found| found.name == "Ready" && found.status == "True")
    }

    /// Whether it is Ready and has no startup taint left.
    pub fn takes_pods(&self) -> bool {
        let is_starting =
            |taint: &Taint| taint.is_passing() && taint.key != Taint::CORDON_KEY && taint.forbids();
        self.is_ready() && !self.spec.taints.iter().any(is_starting)
    }

    /// Its Ready condition, if that is false or unknown.
    pub fn unreadiness(&self) -> Option<&Condition> {
        self.status.conditions.iter().find(|found| found.name == "Ready" && found.status != "True")
    }

    /// The control plane has stopped hearing from the kubelet.
    pub fn is_unreachable(&self) -> bool {
        self.status
            .conditions
            .iter()
            .any(|found| found.name == "Ready" && found.status == "Unknown")
    }
}
