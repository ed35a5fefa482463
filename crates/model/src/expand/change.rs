//! What a plan predicts for one claim, or for a StatefulSet and its claims.

use serde::Serialize;

use crate::manifest::ManifestPatch;
use crate::plan::Prediction;
use crate::snapshot::VolumeUse;
use crate::{ObjectRef, Quantity};

#[derive(Debug, Clone, Serialize)]
pub struct Change {
    pub object: ObjectRef,
    pub claims: Vec<ClaimChange>,
    pub templates: Vec<TemplateChange>,
    /// Empty when the object's manifest stays.
    pub manifest: ManifestPatch,
}

#[derive(Debug, Clone, Serialize)]
pub struct ClaimChange {
    pub name: String,
    pub capacity: Quantity,
    pub to: Quantity,
    #[serde(rename = "use")]
    pub usage: Option<VolumeUse>,
    /// The pods that mount the claim.
    pub pods: Vec<String>,
    pub outcome: ClaimOutcome,
}

#[derive(Debug, Clone, Serialize)]
pub struct TemplateChange {
    pub name: String,
    pub from: Quantity,
    pub to: Quantity,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum ClaimOutcome {
    Blocked,
    PodRestarts,
    AtNextMount,
    Online,
    Unchanged,
}

impl Prediction for Change {
    fn object(&self) -> &ObjectRef {
        &self.object
    }

    fn is_empty(&self) -> bool {
        self.templates.is_empty()
            && self.claims.iter().all(|claim| claim.outcome == ClaimOutcome::Unchanged)
    }

    fn manifest(&self) -> Option<&ManifestPatch> {
        Some(&self.manifest)
    }

    fn forget_manifest(&mut self) {
        self.manifest = ManifestPatch::default();
    }
}
