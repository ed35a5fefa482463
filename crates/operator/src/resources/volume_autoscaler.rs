//! `VolumeAutoscaler`. The doc comments are what `kubectl explain` shows.

#![expect(
    clippy::duplicated_attributes,
    clippy::doc_markdown,
    reason = "columns share types, and kubectl shows no Markdown"
)]

use kube::CustomResource;
use refit_planner::autoscale::volumes::{History, Policy};
use refit_planner::expand;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::fields::{Amount, Condition, GoDuration, LabelSelector, Time};

/// Which PersistentVolumeClaims grow, when, and how far.
#[derive(Debug, Clone, CustomResource, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "refit.dev",
    version = "v1",
    kind = "VolumeAutoscaler",
    status = "Status",
    category = "refit",
    namespaced
)]
#[kube(doc = "Grows claims before they fill.")]
#[kube(
    printcolumn(name = "Threshold", type_ = "integer", json_path = ".spec.thresholdPercent"),
    printcolumn(name = "Step", type_ = "string", json_path = ".spec.step"),
    printcolumn(name = "Ceiling", type_ = "string", json_path = ".spec.ceiling"),
    printcolumn(
        name = "State",
        type_ = "string",
        json_path = ".status.conditions[?(@.type=='Ready')].reason"
    ),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
#[serde(rename_all = "camelCase")]
pub(crate) struct VolumeAutoscalerSpec {
    /// Selects PersistentVolumeClaims in this namespace. An empty selector matches all.
    selector: LabelSelector,
    /// A claim grows once this percentage of its bytes is used.
    #[serde(default = "default_threshold")]
    #[schemars(range(min = 1, max = 99))]
    threshold_percent: u8,
    /// A claim also grows once this percentage of its inodes is used.
    #[serde(default = "default_threshold")]
    #[schemars(range(min = 1, max = 99))]
    inode_threshold_percent: u8,
    /// How much a claim grows by: a percentage of its capacity like 25%, or a size like 10Gi.
    #[serde(default = "default_step")]
    #[schemars(pattern(r"^[0-9]+(\.[0-9]+)?(%|[MGT]i?)$"))]
    step: String,
    /// No claim grows beyond this size. Growth cannot be undone.
    #[schemars(pattern(r"^[0-9]+(\.[0-9]+)?[MGTP]i?$"))]
    ceiling: String,
    /// The minimum time between two expansions of one claim.
    #[serde(default = "GoDuration::minutes::<10>")]
    cooldown: GoDuration,
    /// When one of a StatefulSet's claims grows, also grow the others from the same volumeClaimTemplate.
    #[serde(default)]
    keep_equal: bool,
}

fn default_threshold() -> u8 {
    80
}

fn default_step() -> String {
    "25%".to_owned()
}

impl super::Spec for VolumeAutoscalerSpec {
    const KIND: &str = "VolumeAutoscaler";
    const PLURAL: &str = "volumeautoscalers";
    type Status = Status;
}

impl VolumeAutoscalerSpec {
    pub(crate) fn policy(&self) -> Result<Policy, String> {
        Ok(Policy {
            selector: self.selector.read().map_err(|error| format!("spec.selector: {error}"))?,
            bytes_percent: self.threshold_percent,
            inodes_percent: self.inode_threshold_percent,
            step: expand::Amount::parse_step(&self.step)
                .map_err(|error| format!("spec.step: {error}"))?,
            ceiling: expand::Amount::parse_size(&self.ceiling)
                .map_err(|error| format!("spec.ceiling: {error}"))?,
            cooldown: self.cooldown.0,
            keeps_sets_equal: self.keep_equal,
        })
    }
}

/// What the operator last saw and decided.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Status {
    pub observed_generation: i64,
    /// Ready is false while a claim that should grow cannot.
    pub conditions: Vec<Condition>,
    pub claims: Vec<ClaimStatus>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct ClaimStatus {
    pub name: String,
    pub uid: String,
    /// A code such as Roomy (below its thresholds), Growing or AtCeiling.
    pub state: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub message: String,
    pub requested: Amount,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub used_percent: Option<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub inodes_used_percent: Option<u32>,
    /// When the claim last grew, and each time it grew in the 24 hours before that.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub grown_at: Vec<Time>,
    /// The file system size and claim capacity last seen together. Used to ignore kubelet statistics from before an expansion.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub measured: Option<Measured>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Measured {
    pub file_system_bytes: u64,
    pub capacity: Amount,
}

impl ClaimStatus {
    pub(crate) fn history(&self) -> History {
        History {
            requested: self.requested.0,
            grown_at: self.grown_at.iter().map(|time| time.0).collect(),
            measured: self.measured.map(|found| (found.file_system_bytes, found.capacity.0)),
        }
    }
}
