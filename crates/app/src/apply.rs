//! Checks a plan against the live cluster, runs it, and writes the change back to files.

use refit_client::{Api, ApiError};
use refit_executor::{Event, Executor, Initiator, JournalError, Report};
use refit_model::journal::{Phase, SchedulerSettings};
use refit_model::plan::{Operation, Plan, Verdict};
use refit_model::snapshot::Snapshot;
use tokio::sync::watch;

use crate::replanner::Planner;
use crate::{WriteBack, WriteBackError};

/// What came of [`apply`].
pub struct Applied {
    /// One for each operation that began, in order.
    pub reports: Vec<Report>,
    /// Why the next operation's journal could not be created.
    pub error: Option<JournalError>,
    pub write_back_error: Option<WriteBackError>,
}

/// Adds the blockers that no snapshot shows: missing permissions, other operations, and admission.
pub async fn preflight(api: &Api, snapshot: &Snapshot, plan: &mut Plan) -> Result<(), ApiError> {
    if plan.verdict() != Verdict::Blocked {
        for operation in &plan.operations {
            let blockers = refit_executor::preflight(api, snapshot, operation).await?;
            plan.findings.blockers.extend(blockers);
        }
    }
    Ok(())
}

/// An executor with no provider, each task's default timeout, and nothing to interrupt it.
pub fn executor<'a>(
    api: &'a Api,
    initiator: Initiator<'a>,
    report: &'a dyn Fn(Event),
) -> Executor<'a> {
    Executor {
        api,
        initiator,
        report,
        replanner: &Planner,
        cloud: None,
        node_command: None,
        timeout: None,
        scheduler: SchedulerSettings::default(),
        interrupted: watch::channel(false).1,
    }
}

/// Runs the operations in order until one does not succeed. Saves `write_back` if all are done.
pub async fn apply(
    executor: &Executor<'_>,
    operations: &[Operation],
    write_back: Option<&dyn WriteBack>,
) -> Applied {
    let mut reports = Vec::new();
    let error = run_in_order(executor, operations, &mut reports).await.err();
    let done = reports.iter().filter(|report| report.record.journal.phase == Phase::Done);
    let write_back_error = match write_back {
        Some(files) if done.count() == operations.len() => {
            files.save().await.err().map(WriteBackError::Failed)
        }
        Some(files) => Some(WriteBackError::Skipped(files.skipped_message())),
        None => None,
    };
    Applied { reports, error, write_back_error }
}

async fn run_in_order(
    executor: &Executor<'_>,
    operations: &[Operation],
    reports: &mut Vec<Report>,
) -> Result<(), JournalError> {
    for (index, operation) in operations.iter().enumerate() {
        if !reports.iter().all(|report| report.ended_cleanly(Phase::Done)) {
            break;
        }
        let later = &operations[index + 1..];
        if operation.keeps_room() && !later.is_empty() {
            // Its nodes stay cordoned until the resizes that need the room have ended.
            let (mut later_reports, mut result) = (Vec::new(), Ok(()));
            let rest = Box::pin(async {
                result = run_in_order(executor, later, &mut later_reports).await;
            });
            reports.push(executor.start(operation, Some(rest)).await?);
            reports.append(&mut later_reports);
            return result;
        }
        reports.push(executor.start(operation, None).await?);
    }
    Ok(())
}
