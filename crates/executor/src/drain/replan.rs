//! Plans a drain in the middle of a longer operation, on the cluster as it is by then.

use std::collections::BTreeSet;

use refit_client::SnapshotLoader;
use refit_model::drain::{Options, Task};
use refit_model::plan::{self, Finding};
use refit_model::words;

use crate::ReplanError;
use crate::context::{Context, Failure};

/// Where the journal keeps the drain under way. An operation has one at a time.
pub(crate) const DRAIN_KEY: &str = "drain";

#[derive(Debug, thiserror::Error)]
pub(crate) enum NoPlan {
    #[error("{0}")]
    Invalid(ReplanError),
    #[error("its drain is blocked by {}", words::list(.0.iter().map(describe)))]
    Blocked(Vec<Finding>),
    #[error("its drain has nothing to do")]
    Empty,
}

fn describe(Finding { object, message, fix, .. }: &Finding) -> String {
    format!("{object} in {}: {message} ({fix})", object.namespace)
}

pub(crate) async fn replan(
    context: &Context<'_>,
    nodes: &BTreeSet<String>,
    options: &Options,
) -> Result<Result<Task, NoPlan>, Failure> {
    let snapshot = SnapshotLoader::new(&context.api).await?.read_cluster().await?;
    let settings = context.journal(|journal| journal.scheduler.clone());
    let plan = context.replanner.plan_drain(snapshot, settings, nodes, options);
    Ok(plan.map_err(NoPlan::Invalid).and_then(|plan| {
        if !plan.findings.blockers.is_empty() {
            return Err(NoPlan::Blocked(plan.findings.blockers.to_vec()));
        }
        match plan.operations.into_iter().flat_map(|operation| operation.tasks).next() {
            Some(plan::Task::Drain(task)) => Ok(task),
            _ => Err(NoPlan::Empty),
        }
    }))
}
