//! Runs the operator's operations. Nobody is there to resume one, so each is seen to an end.

use std::time::Duration;

use futures::future::join_all;
use refit_client::{Api, ApiError};
use refit_executor::{
    Event, Executor, Intent, JournalError, JournalStore, Outcome, Report, StoredJournal,
};
use refit_model::journal::{Phase, SchedulerSettings};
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
        let (api, interrupted) = (leader.api, watch::channel(false).1);
        Self {
            leader,
            executor: Executor {
                api,
                cloud: None,
                replanner: &refit_app::Planner,
                home: NODE_NAMESPACE,
                timeout,
                scheduler: SchedulerSettings::default(),
                interrupted,
                report: &log,
            },
        }
    }

    /// The operation is called off once this is given `true`.
    pub(crate) fn interrupter(&mut self) -> watch::Sender<bool> {
        let (sender, receiver) = watch::channel(false);
        self.executor.interrupted = receiver;
        sender
    }

    pub(crate) async fn start(&self, operation: &Operation) -> Ending {
        let _busy = self.leader.busy();
        match self.executor.start_for_operator(operation).await {
            Ok(Ok(report)) => self.conclude(Ok(report)).await,
            Ok(Err(busy)) => Ending::Busy(busy.message),
            Err(error) => Ending::Failed(error.to_string()),
        }
    }

    pub(crate) async fn resume(&self, record: StoredJournal) -> Ending {
        let _busy = self.leader.busy();
        self.conclude(self.executor.resume(record, Intent::Resume).await).await
    }

    async fn conclude(&self, report: Result<Report, JournalError>) -> Ending {
        let Report { record, outcome } = match report {
            Ok(report) => report,
            Err(error) => return Ending::Failed(error.to_string()),
        };
        let (id, journal) = (record.id.clone(), &record.journal);
        let ending = match outcome {
            Outcome::Blocked(blockers) => Ending::Busy(describe(&blockers)),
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
