//! Pods and their status.

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::{DeviceClaim, Meta, PersistentVolumeClaim, PodSpec, ResourceList, Resources, Shared};
use crate::{Field, Kind, ObjectRef, Quantity, Resource};

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct Pod {
    pub metadata: Meta,
    pub spec: PodSpec,
    pub status: PodStatus,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodStatus {
    pub phase: String,
    pub reason: String,
    pub message: Box<str>,
    /// The pod-level resources as allocated and as applied, from 1.35.
    pub allocated_resources: ResourceList,
    pub resources: Option<Resources>,
    pub start_time: String,
    pub nominated_node_name: String,
    pub resource_claim_statuses: Vec<DeviceClaim>,
    /// Absent before 1.34.
    pub observed_generation: Option<i64>,
    pub conditions: Shared<Vec<Condition>>,
    pub container_statuses: Shared<Vec<ContainerStatus>>,
    pub init_container_statuses: Shared<Vec<ContainerStatus>>,
    pub node_allocatable_resource_claim_statuses: Vec<IgnoredAny>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Condition {
    #[serde(rename = "type")]
    pub name: String,
    pub status: String,
    pub reason: String,
    pub message: String,
    pub observed_generation: Option<i64>,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ContainerStatus {
    pub name: String,
    pub ready: bool,
    pub restart_count: usize,
    /// The requests that the kubelet has accepted.
    pub allocated_resources: ResourceList,
    /// What the runtime has applied. For a stopped container it only echoes the allocation.
    pub resources: Option<Resources>,
    state: ContainerState,
    last_state: ContainerState,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
struct ContainerState {
    running: Option<IgnoredAny>,
    waiting: Option<Box<Waiting>>,
    terminated: Option<Box<Termination>>,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
struct Waiting {
    reason: String,
    message: String,
}

/// How a container ended. Its message is the program's own output, so it is never read.
#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Termination {
    pub reason: String,
    pub exit_code: i32,
    pub finished_at: Option<jiff::Timestamp>,
}

impl Pod {
    pub fn name(&self) -> &str {
        &self.metadata.name
    }

    pub fn object(&self) -> ObjectRef {
        self.metadata.object(Kind::Pod)
    }

    /// `namespace/name`
    pub fn key(&self) -> String {
        format!("{}/{}", self.metadata.namespace, self.metadata.name)
    }

    pub fn is_finished(&self) -> bool {
        matches!(self.status.phase.as_str(), "Succeeded" | "Failed")
    }

    /// Neither finished nor terminating.
    pub fn is_active(&self) -> bool {
        !self.is_finished() && !self.metadata.is_terminating()
    }

    pub fn is_scheduled(&self) -> bool {
        !self.spec.node_name.is_empty()
    }

    pub fn is_ready(&self) -> bool {
        self.condition("Ready").is_some()
    }

    /// The scheduler has found no node for it.
    pub fn is_unschedulable(&self) -> bool {
        !self.is_scheduled()
            && self.status.conditions.iter().any(|found| found.reason == "Unschedulable")
    }

    /// The scheduler failed to place it, or a scheduling gate holds it back.
    pub fn is_left_unscheduled(&self) -> bool {
        self.status
            .conditions
            .iter()
            .any(|found| found.name == "PodScheduled" && found.status == "False")
    }

    /// Its resize waits for room on its node.
    pub fn is_deferred(&self) -> bool {
        self.condition("PodResizePending").is_some_and(|pending| pending.reason == "Deferred")
    }

    /// The condition of that type, if it is true.
    pub fn condition(&self, name: &str) -> Option<&Condition> {
        self.status.conditions.iter().find(|found| found.name == name && found.status == "True")
    }

    /// The names of the claims that it mounts, those of its ephemeral volumes included.
    pub fn claims(&self) -> impl Iterator<Item = String> {
        self.spec.volumes.iter().filter_map(|volume| match &volume.persistent_volume_claim {
            Some(source) => Some(source.claim_name.clone()),
            None => volume.ephemeral.as_ref().map(|_| format!("{}-{}", self.name(), volume.name)),
        })
    }

    /// Whether it has the claim mounted, or is about to.
    pub fn mounts(&self, claim: &PersistentVolumeClaim) -> bool {
        self.metadata.namespace == claim.metadata.namespace
            && self.is_scheduled()
            && !self.is_finished()
            && self.claims().any(|name| name == claim.metadata.name)
    }

    pub fn statuses(&self) -> impl Iterator<Item = &ContainerStatus> {
        self.status.container_statuses.iter().chain(&self.status.init_container_statuses)
    }

    pub fn status_of(&self, container: &str) -> Option<&ContainerStatus> {
        self.statuses().find(|status| status.name == container)
    }

    /// What the kubelet has set aside for this pod, which lags the spec during a resize.
    pub fn allocated(&self, resource: Resource) -> Quantity {
        let field = Field::request(resource);
        self.spec.total_by(field, |container| {
            self.status_of(&container.name)
                .and_then(|status| status.allocated_resources.get(resource.name()).copied())
                .or_else(|| container.resources.get(field))
        })
    }
}

impl ContainerStatus {
    pub fn is_running(&self) -> bool {
        self.state.running.is_some()
    }

    /// Like `ImagePullBackOff`.
    pub fn waiting_for(&self) -> Option<&str> {
        self.state.waiting.as_ref().map(|cause| cause.reason.as_str())
    }

    /// The kubelet's words for why it waits, which may hold a secret.
    pub fn waiting_message(&self) -> &str {
        self.state.waiting.as_ref().map_or("", |waiting| &waiting.message)
    }

    pub fn is_terminated(&self) -> bool {
        self.state.terminated.is_some()
    }

    pub fn latest_exit(&self) -> Option<&Termination> {
        self.state.terminated.as_deref().or(self.last_state.terminated.as_deref())
    }

    /// How often it has stopped. The restart count alone lags until the next start.
    pub fn exits(&self) -> usize {
        let has_run = self.state.terminated.is_some() || self.last_state.terminated.is_some();
        self.restart_count + usize::from(has_run && !self.is_running())
    }

    /// It has stopped, and is to be started again.
    pub fn is_crash_looping(&self) -> bool {
        self.restart_count > 0 && !self.is_running() && !self.ready
    }

    /// Whether its latest exit was an OOM kill.
    pub fn was_oom_killed(&self) -> bool {
        self.latest_exit().is_some_and(|exit| exit.reason == "OOMKilled")
    }
}
