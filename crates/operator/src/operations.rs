//! Runs the operator's operations. No user is there to resume one, so none is left unfinished.

use std::time::Duration;

use futures::future::join_all;
use refit_app::Applied;
use refit_client::{Api, ApiError};
use refit_executor::{
    Event, Executor, Initiator, Intent, JournalStore, Outcome, Report, StoredJournal,
};
use refit_model::journal::Phase;
use refit_model::plan::{Finding, NODE_NAMESPACE, Operation};
use refit_model::words;
use tokio::sync::watch;
use tokio::time::sleep;
use tracing::{debug, info, warn};

use crate::leader::Leader;

const RESUME_INTERVAL: Duration = Duration::from_secs(30);

#[derive(Debug)]
pub(crate) enum OperationResult {
    /// With its journal's problems and notes.
    Done {
        problems: Vec<String>,
        notes: Vec<String>,
    },
    /// Another operation is in the way, or the plan is out of date. Nothing was changed.
    Busy(String),
    Failed(String),
}

pub(crate) struct Runner<'a> {
    leader: &'a Leader<'a>,
    pub executor: Executor<'a>,
}

impl<'a> Runner<'a> {
    pub(crate) fn new(leader: &'a Leader<'a>, timeout: Option<Duration>) -> Self {
        let executor = refit_app::executor(leader.api, Initiator::Operator, &log);
        Self { leader, executor: Executor { timeout, ..executor } }
    }

    /// Sending `true` cancels the operation.
    pub(crate) fn interrupter(&mut self) -> watch::Sender<bool> {
        let (sender, receiver) = watch::channel(false);
        self.executor.interrupted = receiver;
        sender
    }

    pub(crate) async fn start(&self, operation: &Operation) -> OperationResult {
        let _busy = self.leader.busy();
        let Applied { mut reports, error, .. } =
            refit_app::apply(&self.executor, std::slice::from_ref(operation), None).await;
        match reports.pop() {
            Some(report) => self.conclude(report).await,
            None => {
                OperationResult::Failed(error.map(|error| error.to_string()).unwrap_or_default())
            }
        }
    }

    pub(crate) async fn resume(&self, record: StoredJournal) -> OperationResult {
        let _busy = self.leader.busy();
        match self.executor.resume(record, Intent::Resume).await {
            Ok(report) => self.conclude(report).await,
            Err(error) => OperationResult::Failed(error.to_string()),
        }
    }

    /// Aborts an operation that stopped unfinished.
    async fn conclude(&self, Report { record, outcome }: Report) -> OperationResult {
        let (id, journal) = (record.id.clone(), &record.journal);
        let result = match outcome {
            Outcome::Blocked(blockers) => return OperationResult::Busy(describe(&blockers)),
            Outcome::Finished if journal.phase == Phase::Done => OperationResult::Done {
                problems: journal.problems.clone(),
                notes: journal.notes.clone(),
            },
            Outcome::Finished => {
                OperationResult::Failed(journal.rollback_reason.clone().unwrap_or_default())
            }
            Outcome::Unfinished(why) => {
                // Nodes whose deletion has begun stay cordoned. The others are uncordoned.
                let _ = self.executor.resume(record, Intent::Abort).await;
                OperationResult::Failed(why)
            }
        };
        info!(operation = id, ?result, "the operation has ended");
        result
    }
}

/// The first few findings on one line, like `it is too large (web-0)`.
pub(crate) fn describe(findings: &[Finding]) -> String {
    let each = findings.iter().take(3).map(|found| match &found.pods[..] {
        [] => found.message.clone(),
        pods => format!("{} ({})", found.message, words::list(pods)),
    });
    each.collect::<Vec<_>>().join("; ")
}

/// The unfinished operations in the operator's namespace, users' included.
pub(crate) async fn unfinished(api: &Api) -> Result<Vec<StoredJournal>, ApiError> {
    JournalStore::new(api).unfinished(Some(NODE_NAMESPACE)).await
}

/// Resumes the resizes and expansions that an earlier leader left unfinished. An operation that is
/// still running is protected by its lease.
pub(crate) async fn resume_abandoned(leader: &Leader<'_>) {
    let runner = Runner::new(leader, Some(Duration::from_mins(1)));
    loop {
        match unfinished(leader.api).await {
            Ok(mut records) => {
                records.retain(|record| {
                    record.journal.by_operator && record.journal.acts_in.is_some()
                });
                join_all(records.into_iter().map(|record| runner.resume(record))).await;
            }
            Err(error) => warn!(%error, "cannot list journals"),
        }
        sleep(RESUME_INTERVAL).await;
    }
}

#[expect(clippy::needless_pass_by_value, reason = "the executor hands events over")]
fn log(event: Event) {
    match &event {
        Event::Started { id, .. } => info!(operation = id, "running an operation"),
        Event::WaitingForLease { holder } => info!(holder, "waiting for an operation's lease"),
        Event::Step { object, description } => {
            info!(%object, namespace = object.namespace, "{description}")
        }
        Event::State { name, state } => debug!(name, "{state}"),
        Event::Awaiting { .. } => {}
        Event::Outage { state } => debug!("API server: {state}"),
        Event::RollingBack { reason } => warn!(reason, "rolling back"),
    }
}
