//! Runs the operator's operations. Nobody is there to resume one, so each is seen to an end.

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

const SWEEP_EVERY: Duration = Duration::from_secs(30);

#[derive(Debug)]
pub(crate) enum Ending {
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

    /// The operation is called off once this is given `true`.
    pub(crate) fn interrupter(&mut self) -> watch::Sender<bool> {
        let (sender, receiver) = watch::channel(false);
        self.executor.interrupted = receiver;
        sender
    }

    pub(crate) async fn start(&self, operation: &Operation) -> Ending {
        let _busy = self.leader.busy();
        let Applied { mut reports, error, .. } =
            refit_app::apply(&self.executor, std::slice::from_ref(operation), None).await;
        match reports.pop() {
            Some(report) => self.conclude(report).await,
            None => Ending::Failed(error.map(|error| error.to_string()).unwrap_or_default()),
        }
    }

    pub(crate) async fn resume(&self, record: StoredJournal) -> Ending {
        let _busy = self.leader.busy();
        match self.executor.resume(record, Intent::Resume).await {
            Ok(report) => self.conclude(report).await,
            Err(error) => Ending::Failed(error.to_string()),
        }
    }

    /// Aborts an operation that stopped unfinished.
    async fn conclude(&self, Report { record, outcome }: Report) -> Ending {
        let (id, journal) = (record.id.clone(), &record.journal);
        let ending = match outcome {
            Outcome::Blocked(blockers) => return Ending::Busy(describe(&blockers)),
            Outcome::Finished if journal.phase == Phase::Done => {
                Ending::Done { problems: journal.problems.clone(), notes: journal.notes.clone() }
            }
            Outcome::Finished => {
                Ending::Failed(journal.rollback_reason.clone().unwrap_or_default())
            }
            Outcome::Unfinished(why) => {
                // Nodes whose deletion has begun stay cordoned, and the others are given back.
                let _ = self.executor.resume(record, Intent::Abort).await;
                Ending::Failed(why)
            }
        };
        info!(operation = id, ?ending, "the operation has ended");
        ending
    }
}

/// Like `pod a: it is too large`.
pub(crate) fn describe(findings: &[Finding]) -> String {
    let each = findings.iter().take(3).map(|found| match &found.pods[..] {
        [] => found.message.clone(),
        pods => format!("{} ({})", found.message, words::list(pods)),
    });
    each.collect::<Vec<_>>().join("; ")
}

/// Anyone's, among those in the operator's namespace.
pub(crate) async fn unfinished(api: &Api) -> Result<Vec<StoredJournal>, ApiError> {
    JournalStore::new(api).unfinished(Some(NODE_NAMESPACE)).await
}

/// Resumes what an earlier leader left of its work in namespaces. One that is running keeps its lease.
pub(crate) async fn sweep(leader: &Leader<'_>) {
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
        sleep(SWEEP_EVERY).await;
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
        Event::RollingBack { reason } => warn!(reason, "rolling back"),
    }
}
