//! The annotation on a workload whose rollouts are held. It is enough to end the hold without a
//! journal.
//!
//! This is a stored format. Target sizes come from the pod template and never from this record, so
//! forging it gives no more than editing the workload does.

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
    /// The fingerprint of the template without its sizes.
    fingerprint: String,
    /// The rollout settings that the user wants.
    pub hold: Hold,
    /// refit added the change-cause annotation for the new revision, and removes it again.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub added_change_cause: bool,
    /// Whose write began the operator's hold.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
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
        Self {
            format_version: FORMAT_VERSION,
            from,
            fingerprint,
            hold,
            added_change_cause: false,
            user: None,
        }
    }

    /// The record, if the operator holds the workload.
    pub fn of_operator(workload: &Workload) -> Option<Self> {
        Self::of(workload).filter(|_| Self::is_held_by_operator(workload))
    }

    /// The record, whoever holds the workload. Holds from journals of format version 1 have none.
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

    /// Records the old value of each field that changes for the first time.
    pub fn follow(&mut self, old: &Workload, new: &Workload) {
        let before = Sizes::all_in(old.pod_spec()).changes_to(new.pod_spec());
        self.from = before.iter().chain(self.from.iter()).collect();
    }
}

fn fingerprint(workload: &Workload) -> String {
    workload.spec.template.fingerprint(&Sizes::all_in(workload.pod_spec()))
}
