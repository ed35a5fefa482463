//! The flags of a drain. A migration's journal stores them, to plan its drain again.

use serde::{Deserialize, Serialize};

use super::Eviction;
use crate::objects::Selector;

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
}

impl Options {
    /// Like ` with --force`, or nothing.
    pub fn describe(&self) -> String {
        let flags = [
            (self.allow_downtime, " --allow-downtime"),
            (self.force, " --force"),
            (self.delete_local_data, " --delete-emptydir-data"),
            (self.ignore_do_not_evict, " --ignore-do-not-evict"),
            (self.eviction.bypasses_budgets, " --disable-eviction"),
        ];
        let given: String =
            flags.into_iter().filter_map(|(is_given, flag)| is_given.then_some(flag)).collect();
        if given.is_empty() { given } else { format!(" with{given}") }
    }
}
