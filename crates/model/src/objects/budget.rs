//! PodDisruptionBudgets.

use serde::Deserialize;
use serde_json::Value;

use super::{Condition, Labels, Meta, Pod, Selector};

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct PodDisruptionBudget {
    pub metadata: Meta,
    pub spec: PdbSpec,
    pub status: PdbStatus,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PdbSpec {
    pub selector: Option<Selector>,
    pub min_available: Value,
    pub max_unavailable: Value,
    pub unhealthy_pod_eviction_policy: String,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PdbStatus {
    pub observed_generation: i64,
    pub disruptions_allowed: i64,
    pub current_healthy: i64,
    pub desired_healthy: i64,
    pub expected_pods: i64,
    /// Pods whose eviction is already counted.
    pub disrupted_pods: Labels,
    conditions: Vec<Condition>,
}

impl PodDisruptionBudget {
    pub fn covers(&self, pod: &Pod) -> bool {
        self.metadata.namespace == pod.metadata.namespace
            && self
                .spec
                .selector
                .as_ref()
                .is_some_and(|selector| selector.matches(&pod.metadata.labels))
    }

    pub fn allows_disruption(&self) -> bool {
        self.status.observed_generation >= self.metadata.generation
            && self.status.disruptions_allowed > 0
    }

    /// The disruption controller's message if it cannot work the budget out, and so allows no eviction.
    pub fn sync_failure(&self) -> Option<&str> {
        let failed = self.status.conditions.iter().find(|found| found.reason == "SyncFailed");
        failed.map(|condition| &*condition.message)
    }

    /// Whether it would allow no disruption even with every pod healthy.
    pub fn never_allows_disruption(&self) -> bool {
        let PdbStatus { disruptions_allowed, desired_healthy, expected_pods, .. } = self.status;
        disruptions_allowed == 0
            && (desired_healthy >= expected_pods || self.sync_failure().is_some())
    }
}
