//! The flags of a drain. A migration or a rolling drain stores them, to plan again as it goes.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::Eviction;
use crate::objects::{PodOwner, Selector};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[expect(clippy::struct_excessive_bools, reason = "each is a flag of the command")]
pub struct Options {
    pub allow_downtime: bool,
    /// Pods that no controller would recreate may be deleted.
    pub force: bool,
    pub delete_local_data: bool,
    pub ignore_do_not_evict: bool,
    pub wait_for_jobs: bool,
    #[serde(skip)]
    pub pod_selector: Option<Selector>,
    pub eviction: Eviction,
    #[serde(skip_serializing_if = "PendingPods::is_impossible")]
    pub pending: PendingPods,
    /// The workloads whose pods stop before their replacements start, even the last ready one.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub stop_first: BTreeSet<PodOwner>,
}

/// Whether a pod that fits no other node may wait for its own to be uncordoned.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum PendingPods {
    /// The nodes are not coming back, so there is no flag to suggest.
    #[default]
    Impossible,
    Refused,
    Allowed,
}

impl PendingPods {
    #[expect(clippy::trivially_copy_pass_by_ref, reason = "serde passes a reference")]
    fn is_impossible(&self) -> bool {
        *self == Self::Impossible
    }
}

impl Options {
    /// Like ` with --force`, or nothing.
    pub fn describe(&self) -> String {
        let flags = [
            (self.allow_downtime, " --allow-downtime"),
            (self.pending == PendingPods::Allowed, " --allow-pending"),
            (self.force, " --force"),
            (self.delete_local_data, " --delete-emptydir-data"),
            (self.ignore_do_not_evict, " --ignore-do-not-evict"),
            (self.eviction.bypasses_budgets, " --disable-eviction"),
        ];
        let mut given: String =
            flags.into_iter().filter_map(|(is_given, flag)| is_given.then_some(flag)).collect();
        let named = self.stop_first.iter();
        given.extend(named.map(|it| format!(" --stop-first {}/{}", it.namespace, it.object())));
        if given.is_empty() { given } else { format!(" with{given}") }
    }
}
