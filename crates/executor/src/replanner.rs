//! Decisions that a node pool operation can make only once its new nodes exist.

use std::collections::BTreeSet;

use refit_model::drain;
use refit_model::journal::SchedulerSettings;
use refit_model::objects::Node;
use refit_model::plan::Plan;
use refit_model::snapshot::Snapshot;

pub type ReplanError = Box<dyn std::error::Error>;

/// Implemented over the planner, which this crate does not link. `settings` are those that the
/// operation was first planned with.
pub trait Replanner {
    fn plan_drain(
        &self,
        snapshot: Snapshot,
        settings: SchedulerSettings,
        nodes: &BTreeSet<String>,
        options: &drain::Options,
    ) -> Result<Plan, ReplanError>;

    /// How many nodes like the live `new` ones the pods of the `old` nodes need.
    fn nodes_needed(
        &self,
        snapshot: Snapshot,
        settings: SchedulerSettings,
        old: &BTreeSet<String>,
        new: &BTreeSet<String>,
        options: &drain::Options,
    ) -> Result<u32, ReplanError>;

    /// Chooses `count` of the `nodes`, which are in order of preference. The `busy` ones come last.
    fn nodes_to_remove(
        &self,
        nodes: &[&Node],
        count: usize,
        busy: &BTreeSet<String>,
    ) -> BTreeSet<String>;
}
