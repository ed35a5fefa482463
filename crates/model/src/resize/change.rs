//! What a plan predicts for one resized object.

use serde::Serialize;

use super::TargetChange;
use crate::manifest::ManifestPatch;
use crate::plan::Prediction;
use crate::summary::ResourceDifference;
use crate::{Field, ObjectRef, Quantity};

#[derive(Debug, Clone, Serialize)]
pub struct Change {
    pub object: ObjectRef,
    pub method: Method,
    /// A GitOps tool would put a changed template back, so only the pods change.
    #[serde(rename = "podsOnly")]
    pub is_pods_only: bool,
    pub fields: Vec<FieldChange>,
    pub pods: Vec<PodPrediction>,
    /// The autoscalers whose utilization the change shifts.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub autoscalers: Vec<HpaForecast>,
    /// Empty when the object's manifest stays.
    pub manifest: ManifestPatch,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Method {
    InPlace,
    Rollout,
    /// Only the template changes, for the pods that a Job or CronJob has yet to make.
    Template,
    Unchanged,
}

#[derive(Debug, Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct HpaForecast {
    pub name: String,
    /// How many replicas it has now, and will choose at the same load. `None` if it has no metrics.
    pub replicas: Option<u64>,
    pub replicas_after: Option<u64>,
    /// The targets that the plan moves.
    pub targets: Vec<TargetChange>,
}

#[derive(Debug, Clone, Serialize)]
pub struct FieldChange {
    pub container: String,
    pub field: Field,
    pub from: Option<Quantity>,
    pub to: Option<Quantity>,
}

#[derive(Debug, Clone, Serialize)]
pub struct PodPrediction {
    pub name: String,
    pub node: Option<String>,
    pub outcome: PodOutcome,
    /// Shown only as a part of the plan's summary.
    #[serde(skip)]
    pub difference: ResourceDifference,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum PodOutcome {
    Blocked,
    Replaced,
    ContainerRestarts,
    InPlace,
    Unchanged,
}

impl Prediction for Change {
    fn object(&self) -> &ObjectRef {
        &self.object
    }

    fn is_empty(&self) -> bool {
        self.method == Method::Unchanged
    }

    fn manifest(&self) -> Option<&ManifestPatch> {
        Some(&self.manifest)
    }

    fn forget_manifest(&mut self) {
        self.manifest = ManifestPatch::default();
    }
}
