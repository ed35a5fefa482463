//! The trait through which the executor checks and runs each kind of task.

use std::time::Duration;

use refit_client::{Api, ApiError, Permission};
use refit_model::plan::Finding;
use refit_model::snapshot::Snapshot;

use crate::context::{Context, Direction, Failure};

/// Implemented for each variant of [`refit_model::Task`].
pub(crate) trait Execute {
    /// The RBAC permissions needed to run the task and to roll it back.
    fn permissions(&self) -> Vec<Permission>;

    /// Further permissions that a new operation is checked for, but a resumed one is not.
    fn permissions_to_start(&self) -> Vec<Permission> {
        Vec::new()
    }

    /// Sends the task's writes as server-side dry runs, and returns those refused as blockers.
    async fn dry_run(&self, _: &DryRun<'_>) -> Result<Vec<Finding>, ApiError> {
        Ok(Vec::new())
    }

    /// Returns a blocker if the task's objects have changed since it was planned.
    async fn verify(&self, context: &Context<'_>) -> Result<Option<Finding>, Failure>;

    /// Must be safe to cancel at any `await`, and to repeat from the beginning.
    async fn run(&self, context: &Context<'_>, direction: Direction) -> Result<(), Failure>;

    /// Leaves a stopped task in a state that can wait for `refit resume`.
    async fn suspend(&self, _: &Context<'_>, _timeout: Duration) -> Result<(), Failure> {
        Ok(())
    }
}

pub(crate) struct DryRun<'a> {
    pub api: &'a Api,
    pub snapshot: &'a Snapshot,
    pub namespace: &'a str,
    /// Earlier tasks of the operation will have changed the cluster before this one runs.
    pub follows_others: bool,
}
