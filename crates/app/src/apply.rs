//! Checks a plan against the live cluster, runs it, and writes the change back to files.

use std::time::Duration;

use futures::future::join_all;
use refit_client::{Api, ApiError};
use refit_executor::{
    Checkout, CommitWait, Event, Executor, Initiator, Intent, JournalError, Report, StoredJournal,
    new_batch,
};
use refit_model::journal::{Phase, SchedulerSettings};
use refit_model::plan::{Operation, Plan, Task, Verdict};
use refit_model::snapshot::Snapshot;
use tokio::sync::watch;

use crate::gitops::SavedFiles;
use crate::replanner::Planner;
use crate::{WriteBack, WriteBackError, review_sources};

/// What came of [`apply`].
pub struct Applied {
    /// One for each operation that began, in order.
    pub reports: Vec<Report>,
    /// Why the next operation's journal could not be created.
    pub error: Option<JournalError>,
    pub write_back_error: Option<WriteBackError>,
}

/// Adds all that only the live cluster tells: each object's source, and [`preflight`]'s blockers.
pub async fn review(
    api: &Api,
    snapshot: &Snapshot,
    plan: &mut Plan,
    suspend_sync: Option<Duration>,
) -> Result<(), ApiError> {
    review_sources(api, &snapshot.custom_resources, plan, suspend_sync).await;
    preflight(api, snapshot, plan).await
}

/// Adds the blockers that no snapshot shows: missing permissions, other operations, and admission.
pub async fn preflight(api: &Api, snapshot: &Snapshot, plan: &mut Plan) -> Result<(), ApiError> {
    if plan.verdict() != Verdict::Blocked {
        for operation in &plan.operations {
            let blockers = refit_executor::preflight(api, snapshot, operation).await?;
            plan.findings.blockers.extend(blockers);
        }
    }
    if plan.verdict() != Verdict::Blocked && !plan.operations.is_empty() {
        for operation in &plan.forecast {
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
        commit: CommitWait::Confirmed,
        timeout: None,
        scheduler: SchedulerSettings::default(),
        batch: None,
        writes_back: false,
        interrupted: watch::channel(false).1,
    }
}

/// Runs the operations in order, and those of one wave side by side, until one does not succeed. Saves `write_back` if all are done.
/// Those that have suspended a sync then wait for the commit.
pub async fn apply(
    executor: &Executor<'_>,
    operations: &[Operation],
    write_back: Option<&dyn WriteBack>,
) -> Applied {
    let mut reports = Vec::new();
    let changing = Executor {
        commit: CommitWait::Postponed,
        batch: new_batch(operations),
        writes_back: write_back.is_some(),
        ..executor.clone()
    };
    let error = run_in_order(&changing, operations, &mut reports).await.err();
    save_and_wait(executor, (reports, error), operations.len(), write_back).await
}

/// As [`apply`], for operations that were cut off. None waits for a commit before its files are saved.
pub async fn resume_and_save(
    executor: &Executor<'_>,
    records: Vec<StoredJournal>,
    write_back: Option<&dyn WriteBack>,
) -> Applied {
    let changing = Executor { commit: CommitWait::Postponed, ..executor.clone() };
    let operations = records.len();
    let ended = match resume_together(&changing, records, Intent::Resume).await {
        Ok(reports) => (reports, None),
        Err(error) => (Vec::new(), Some(error)),
    };
    save_and_wait(executor, ended, operations, write_back).await
}

/// Does neither unless the cluster has the change of that many `operations`.
async fn save_and_wait(
    executor: &Executor<'_>,
    (mut reports, mut error): (Vec<Report>, Option<JournalError>),
    operations: usize,
    write_back: Option<&dyn WriteBack>,
) -> Applied {
    let applied = reports.iter().filter(|report| report.record.journal.is_applied());
    let is_applied = applied.count() == operations;
    let saved = match write_back {
        Some(files) if is_applied => files.save().await.map_err(WriteBackError::Failed),
        Some(files) => Err(WriteBackError::Skipped(files.skipped_message())),
        None => Ok(Vec::new()),
    };
    let write_back_error = match saved {
        Ok(files) if is_applied => {
            error = error.or(await_commits(executor, SavedFiles(files), &mut reports).await.err());
            None
        }
        saved => saved.err(),
    };
    Applied { reports, error, write_back_error }
}

async fn await_commits(
    executor: &Executor<'_>,
    saved: SavedFiles,
    reports: &mut [Report],
) -> Result<(), JournalError> {
    let checkout = (!saved.0.is_empty()).then_some(&saved as &dyn Checkout);
    let waiting = Executor { commit: CommitWait::Watching(checkout), ..executor.clone() };
    for report in reports.iter_mut().filter(|report| report.record.journal.awaits_commit()) {
        *report = Box::pin(waiting.resume(report.record.clone(), Intent::Resume)).await?;
    }
    Ok(())
}

fn has_succeeded(report: &Report) -> bool {
    let journal = &report.record.journal;
    report.ended_cleanly(Phase::Done) || (journal.awaits_commit() && journal.problems.is_empty())
}

async fn run_in_order(
    executor: &Executor<'_>,
    mut operations: &[Operation],
    reports: &mut Vec<Report>,
) -> Result<(), JournalError> {
    while let Some(wave) = operations.chunk_by(Operation::runs_beside).next()
        && reports.iter().all(has_succeeded)
    {
        let users = wave[0].room_users(&operations[wave.len()..]);
        operations = &operations[wave.len() + users.len()..];
        if users.is_empty() {
            let started = wave.iter().map(|operation| executor.start(operation, None));
            collect(join_all(started).await, reports)?;
            continue;
        }
        // Its nodes stay cordoned until the resizes that need the room have ended.
        let (mut later_reports, mut result) = (Vec::new(), Ok(()));
        let rest = Box::pin(async {
            result = run_in_order(executor, users, &mut later_reports).await;
        });
        reports.push(executor.start(&wave[0], Some(rest)).await?);
        reports.append(&mut later_reports);
        result?;
    }
    Ok(())
}

/// Resumes or aborts the operations that were cut off together. One that has made room follows those that use it.
/// Those that await their commit go last and newest first, as their suspension covers the later ones.
pub async fn resume_together(
    executor: &Executor<'_>,
    records: Vec<StoredJournal>,
    intent: Intent,
) -> Result<Vec<Report>, JournalError> {
    let keeps_room = |record: &StoredJournal| record.journal.tasks.iter().any(Task::keeps_room);
    let (waiting, changing): (Vec<_>, Vec<_>) =
        records.into_iter().partition(|record| record.journal.awaits_commit());
    let (room, first): (Vec<_>, Vec<_>) = changing.into_iter().partition(keeps_room);
    let last = waiting.into_iter().rev().map(|record| vec![record]);
    let mut reports = Vec::new();
    for wave in [first, room].into_iter().chain(last) {
        let resumed = wave.into_iter().map(|record| executor.resume(record, intent));
        collect(join_all(resumed).await, &mut reports)?;
    }
    Ok(reports)
}

/// Keeps every report, and returns the first error.
fn collect(
    ends: Vec<Result<Report, JournalError>>,
    reports: &mut Vec<Report>,
) -> Result<(), JournalError> {
    let mut first = Ok(());
    for end in ends {
        first = first.and(end.map(|report| reports.push(report)));
    }
    first
}
