//! The record that a held workload carries: what it takes to end the hold with no journal.
//!
//! This is a stored format. Anyone who may edit the workload can forge it, so it holds no size to
//! move to, and nothing that they could not write there themselves.

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{HOLD_ANNOTATION, Hold, Sizes};
use crate::objects::{Labels, Workload};

const FORMAT_VERSION: u64 = 1;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct HoldRecord {
    format_version: u64,
    /// Each field that has changed during the hold, as it was before.
    pub from: Sizes,
    /// Of the template without its sizes.
    fingerprint: String,
    /// The rollout settings that the user wants.
    pub hold: Hold,
    /// The workload had no change cause, and has one only so that its new revision gets it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub added_change_cause: bool,
}

impl HoldRecord {
    /// Opts a workload in, with the value `true`.
    pub const LABEL: &str = "refit.dev/in-place";
    pub const ANNOTATION: &str = "refit.dev/hold";
    /// The value of [`HOLD_ANNOTATION`], in place of an operation's ID.
    pub const OPERATOR: &str = "operator";

    /// For a workload whose template has yet to change.
    pub fn new(workload: &Workload, hold: Hold) -> Self {
        let (from, fingerprint) = (Sizes::default(), fingerprint(workload));
        Self { format_version: FORMAT_VERSION, from, fingerprint, hold, added_change_cause: false }
    }

    /// The operator's hold.
    pub fn of_operator(workload: &Workload) -> Option<Self> {
        Self::of(workload).filter(|_| Self::is_held_by_operator(workload))
    }

    /// Anyone's hold. A command's has no record if its journal has format version 1.
    pub fn of(workload: &Workload) -> Option<Self> {
        workload.metadata.annotation(HOLD_ANNOTATION)?;
        let held: Self =
            serde_json::from_str(workload.metadata.annotation(Self::ANNOTATION)?).ok()?;
        (held.format_version == FORMAT_VERSION).then_some(held)
    }

    /// Also true of a hold that cannot be read.
    pub fn is_held_by_operator(workload: &Workload) -> bool {
        workload.metadata.annotation(HOLD_ANNOTATION) == Some(Self::OPERATOR)
    }

    pub fn is_opted_in(workload: &Workload) -> bool {
        workload.metadata.label(Self::LABEL) == Some("true")
    }

    pub fn annotations(&self, holder: &str) -> Labels {
        [(HOLD_ANNOTATION, holder.to_owned()), (Self::ANNOTATION, json!(self).to_string())]
            .map(|(key, value)| (key.to_owned(), value))
            .into()
    }

    /// Whether nothing but cpu and memory has changed in the template since the hold began.
    pub fn covers(&self, workload: &Workload) -> bool {
        self.fingerprint == fingerprint(workload)
    }

    /// Takes in one more change.
    pub fn follow(&mut self, old: &Workload, new: &Workload) {
        let before = Sizes::all_in(old.pod_spec()).changes_to(new.pod_spec());
        self.from = before.iter().chain(self.from.iter()).collect();
    }
}

fn fingerprint(workload: &Workload) -> String {
    workload.spec.template.fingerprint(&Sizes::all_in(workload.pod_spec()))
}
