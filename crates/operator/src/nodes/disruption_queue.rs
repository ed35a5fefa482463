//! Runs the operations that move pods, one at a time: removing nodes, making room for a resize, and
//! finishing either for an earlier leader.

use std::cell::OnceCell;
use std::collections::BTreeSet;
use std::time::Duration;

use refit_executor::{NodePoolProvider, StoredJournal};
use refit_model::plan::Operation;
use tokio::sync::{Notify, mpsc, watch};

use crate::leader::Leader;
use crate::operations::{OperationResult, Runner, unfinished};

pub(super) enum Disruption {
    Remove { pool: String, nodes: BTreeSet<String> },
    MakeRoom { node: String },
    Resume,
}

impl Disruption {
    pub(super) fn shrinks(&self, name: &str) -> bool {
        matches!(self, Self::Remove { pool, .. } if pool == name)
    }
}

pub(super) struct Job {
    pub work: Work,
    pub timeout: Option<Duration>,
    pub interrupted: watch::Receiver<bool>,
}

pub(super) enum Work {
    Start(Operation),
    Resume(Box<StoredJournal>),
}

/// Whether the node autoscaler started the operation.
pub(super) fn is_ours(record: &StoredJournal) -> bool {
    record.journal.by_operator && record.journal.acts_in.is_none()
}

pub(super) async fn any_unfinished(leader: &Leader<'_>) -> bool {
    unfinished(leader.api).await.is_ok_and(|records| records.iter().any(is_ours))
}

pub(super) async fn run(
    leader: &Leader<'_>,
    cloud: &OnceCell<Box<dyn NodePoolProvider>>,
    mut jobs: mpsc::UnboundedReceiver<Job>,
    results: mpsc::UnboundedSender<OperationResult>,
    wake: &Notify,
) {
    while let Some(Job { work, timeout, interrupted }) = jobs.recv().await {
        let mut runner = Runner::new(leader, timeout);
        (runner.executor.cloud, runner.executor.interrupted) =
            (cloud.get().map(Box::as_ref), interrupted);
        let _ = results.send(match work {
            Work::Start(operation) => runner.start(&operation).await,
            Work::Resume(record) => runner.resume(*record).await,
        });
        wake.notify_one();
    }
}
