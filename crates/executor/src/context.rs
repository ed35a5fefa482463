//! The context of a running operation: writes under its lease, its journal, and progress reports.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use refit_client::lease::Lease;
use refit_client::{Api, ApiError, Backoff, Patch, ResourcePath, absent_as_none, lock};
use refit_model::journal::{Journal, Saved};
use refit_model::{Kind, ObjectRef};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::sync::RwLock;
use tracing::debug;

use crate::journal_store::{JournalStore, StoredJournal};
use crate::provider::NodePoolProvider;
use crate::{CommitWait, Executor, NodeCommand, Replanner};

/// A progress report, for the terminal or the operator's log.
#[derive(Debug, Clone)]
pub enum Event {
    Started {
        id: String,
        namespace: String,
    },
    WaitingForLease {
        holder: String,
    },
    Step {
        object: ObjectRef,
        description: String,
    },
    /// The state of one pod, or of a rollout.
    State {
        name: String,
        state: String,
    },
    /// What the current step is waiting for has changed. It is for a status line, not for a log.
    Awaiting {
        what: String,
    },
    /// The API server has stopped answering, or answers again.
    Outage {
        state: String,
    },
    RollingBack {
        reason: String,
    },
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum Failure {
    #[error(transparent)]
    Api(#[from] ApiError),
    /// The cluster did not do what the step needs.
    #[error("{0}")]
    Step(String),
    /// Someone else changed or deleted the object, so refit leaves it alone.
    #[error("{0}")]
    Superseded(String),
}

impl Failure {
    pub(crate) fn is_conflict(&self) -> bool {
        matches!(self, Self::Api(error) if error.is_conflict())
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Direction {
    Forward,
    /// A rollback. When a wait times out, it notes the problem and goes on.
    /// A forced rollback only cancels pending resizes and releases holds.
    Back {
        timeout: Duration,
        is_forced: bool,
    },
}

impl Direction {
    /// Chooses the wording of a progress report.
    pub(crate) fn word(self, forward: &'static str, back: &'static str) -> &'static str {
        if self == Self::Forward { forward } else { back }
    }
}

pub(crate) struct Context<'a> {
    /// Writes only while the lease is held.
    pub api: Api,
    pub id: String,
    /// The namespace that the tasks act in.
    pub namespace: String,
    pub lease: Lease,
    pub cloud: Option<&'a dyn NodePoolProvider>,
    pub replanner: &'a dyn Replanner,
    pub node_command: Option<&'a NodeCommand>,
    pub commit: CommitWait<'a>,
    /// A write to the provider is under way, or was dropped before its answer came.
    pub has_unanswered_order: Cell<bool>,
    report: &'a dyn Fn(Event),
    writes: Arc<RwLock<()>>,
    awaited: Mutex<Awaited>,
    /// The journal in memory, which may be ahead of the cluster's copy.
    record: Arc<Mutex<StoredJournal>>,
    /// The journal as last stored. The lock is held during a write.
    stored: Arc<tokio::sync::Mutex<Option<Journal>>>,
}

#[derive(Default)]
struct Awaited {
    step: String,
    pods: BTreeMap<String, String>,
}

impl<'a> Context<'a> {
    pub(crate) fn new(executor: &Executor<'a>, record: &StoredJournal, lease: Lease) -> Self {
        let Executor { api, cloud, replanner, node_command, report, .. } = *executor;
        let commit = match executor.commit {
            // The user has yet to be asked for the commit.
            CommitWait::Confirmed if !record.journal.awaits_commit() => CommitWait::Watching(None),
            commit => commit,
        };
        Self {
            api: api.behind(lease.fence()),
            id: record.id.clone(),
            namespace: record.scope().to_owned(),
            lease,
            cloud,
            replanner,
            node_command,
            commit,
            has_unanswered_order: Cell::new(false),
            report,
            writes: Arc::default(),
            awaited: Mutex::default(),
            record: Arc::new(Mutex::new(record.clone())),
            stored: Arc::default(),
        }
    }

    pub(crate) fn journal_namespace(&self) -> String {
        lock(&self.record).namespace.clone()
    }

    /// An owner reference to the journal, for an object that must not outlive it.
    pub(crate) fn journal_as_owner(&self) -> Value {
        lock(&self.record).owner_reference()
    }

    pub(crate) fn one(&self, kind: Kind, name: &str) -> ResourcePath {
        ResourcePath::one(kind, &self.namespace, name)
    }

    pub(crate) fn all(&self, kind: Kind) -> ResourcePath {
        ResourcePath::all(kind, Some(&self.namespace))
    }

    pub(crate) async fn get<T: DeserializeOwned>(
        &self,
        kind: Kind,
        name: &str,
    ) -> Result<Option<T>, Failure> {
        Ok(self.api.get_if_exists(&self.one(kind, name)).await?)
    }

    pub(crate) async fn list<T: DeserializeOwned>(&self, kind: Kind) -> Result<Vec<T>, Failure> {
        Ok(self.api.list(kind, self.all(kind)).await?)
    }

    pub(crate) async fn create(&self, path: ResourcePath, object: Value) -> Result<Value, Failure> {
        let api = self.api.clone();
        self.write(async move { api.create(path, &object).await }).await
    }

    pub(crate) async fn patch(
        &self,
        path: ResourcePath,
        patch: Patch,
        body: Value,
    ) -> Result<Value, Failure> {
        let api = self.api.clone();
        self.write(async move { api.patch(path, patch, &body).await }).await
    }

    /// As [`Self::patch`], but an object that is gone is no error.
    pub(crate) async fn patch_existing(
        &self,
        path: ResourcePath,
        patch: Patch,
        body: Value,
    ) -> Result<(), Failure> {
        let api = self.api.clone();
        self.write(async move { absent_as_none(api.patch(path, patch, &body).await).map(drop) })
            .await
    }

    pub(crate) async fn delete(&self, path: ResourcePath, uid: &str) -> Result<(), Failure> {
        self.delete_with(path, json!({"preconditions": {"uid": uid}})).await
    }

    pub(crate) async fn delete_with(
        &self,
        path: ResourcePath,
        options: Value,
    ) -> Result<(), Failure> {
        let api = self.api.clone();
        self.write(async move { api.delete_with(path, &options).await }).await
    }

    /// A write runs to its end even if its step is cancelled. A rollback first waits for all of them,
    /// so that none lands after it.
    async fn write<T: Send + 'static>(
        &self,
        request: impl Future<Output = Result<T, ApiError>> + Send + 'static,
    ) -> Result<T, Failure> {
        let in_flight = Arc::clone(&self.writes).read_owned().await;
        let task = tokio::spawn(async move {
            let _in_flight = in_flight;
            request.await
        });
        Ok(task.await.map_err(|error| Failure::Step(error.to_string()))??)
    }

    pub(crate) async fn settle(&self) {
        drop(self.writes.write().await);
    }

    pub(crate) fn report(&self, event: Event) {
        (self.report)(event);
    }

    pub(crate) fn begin_step(&self, object: ObjectRef, description: String) {
        *lock(&self.awaited) =
            Awaited { step: format!("{object}: {description}"), ..Awaited::default() };
        self.report(Event::Step { object, description });
    }

    /// Reports a pod's state if it has changed, and keeps it for a timeout's message.
    pub(crate) fn pod_waits(&self, name: &str, state: String) {
        if lock(&self.awaited).pods.insert(name.to_owned(), state.clone()).as_ref() != Some(&state)
        {
            self.report(Event::State { name: name.to_owned(), state });
        }
    }

    /// As [`Self::pod_waits`], for a state too ordinary to report.
    pub(crate) fn pod_waits_quietly(&self, name: &str, state: String) {
        debug!(name, "{state}");
        lock(&self.awaited).pods.insert(name.to_owned(), state);
    }

    pub(crate) fn pod_finished(&self, name: &str, state: &str) {
        lock(&self.awaited).pods.remove(name);
        self.report(Event::State { name: name.to_owned(), state: state.to_owned() });
    }

    pub(crate) fn timed_out(&self, after: Duration) -> String {
        format!("timed out after {}: {}", refit_model::duration::show(after), self.awaited())
    }

    /// Reports each change in what is awaited, at most a few times a second.
    pub(crate) async fn report_waits(&self) -> std::convert::Infallible {
        let mut reported = String::new();
        loop {
            tokio::time::sleep(Duration::from_millis(250)).await;
            let what = self.awaited();
            if what != reported {
                reported.clone_from(&what);
                self.report(Event::Awaiting { what });
            }
        }
    }

    /// What was being waited for, with pods in the same state named together.
    fn awaited(&self) -> String {
        let awaited = lock(&self.awaited);
        let mut by_state = BTreeMap::<&str, Vec<&str>>::new();
        for (pod, state) in &awaited.pods {
            by_state.entry(state).or_default().push(pod);
        }
        let states = by_state
            .iter()
            .take(3)
            .map(|(state, pods)| format!("{}: {state}", refit_model::words::list(pods)));
        if by_state.is_empty() {
            awaited.step.clone()
        } else {
            states.collect::<Vec<_>>().join("; ")
        }
    }

    /// Changes the journal in memory. The next [`Self::store`] persists it.
    pub(crate) fn journal<T>(&self, change: impl FnOnce(&mut Journal) -> T) -> T {
        change(&mut lock(&self.record).journal)
    }

    /// Writes the journal. Calls made during a write share the next one.
    pub(crate) async fn store(&self) -> Result<(), Failure> {
        let (api, record, stored) =
            (self.api.clone(), Arc::clone(&self.record), Arc::clone(&self.stored));
        self.write(async move {
            let mut stored = stored.lock().await;
            let latest = lock(&record).clone();
            if stored.take().as_ref() != Some(&latest.journal) {
                JournalStore::new(&api).save(&latest).await?;
            }
            *stored = Some(latest.journal);
            Ok(())
        })
        .await
    }

    pub(crate) fn saved(&self, key: &str) -> Option<Saved> {
        self.journal(|journal| journal.saved.get(key).cloned())
    }

    /// Returns once the entry is in the cluster.
    pub(crate) async fn save(&self, key: &str, entry: Saved) -> Result<(), Failure> {
        let earlier = self.journal(|journal| journal.saved.insert(key.to_owned(), entry.clone()));
        if earlier == Some(entry) { Ok(()) } else { self.store().await }
    }

    pub(crate) async fn forget(&self, key: &str) -> Result<(), Failure> {
        match self.journal(|journal| journal.saved.remove(key)) {
            Some(_) => self.store().await,
            None => Ok(()),
        }
    }

    /// Records something that went wrong but does not stop the operation.
    pub(crate) fn note_problem(&self, problem: String) {
        self.journal(|journal| push_new(&mut journal.problems, problem));
    }

    pub(crate) fn note(&self, note: String) {
        self.journal(|journal| push_new(&mut journal.notes, note));
    }
}

/// Skips duplicates, which a repeated step would add.
fn push_new(list: &mut Vec<String>, line: String) {
    if !list.contains(&line) {
        list.push(line);
    }
}

/// Gives a step a timeout. Rollbacks need it, as they have no overall deadline.
pub(crate) async fn within<T>(
    context: &Context<'_>,
    timeout: Duration,
    step: impl Future<Output = Result<T, Failure>>,
) -> Result<T, Failure> {
    tokio::time::timeout(timeout, step)
        .await
        .map_err(|_| Failure::Step(context.timed_out(timeout)))?
}

/// Repeats `attempt` until it gives a value, soon at first and then less often. A conflict means
/// that the object changed between a read and a write, so it is retried too. The caller
/// supplies the deadline.
pub(crate) async fn poll_until<T>(
    mut attempt: impl AsyncFnMut() -> Result<Option<T>, Failure>,
) -> Result<T, Failure> {
    let mut backoff = Backoff::new(Duration::from_millis(10), 1.5, Duration::from_secs(1));
    loop {
        match attempt().await {
            Ok(Some(value)) => return Ok(value),
            Err(failure) if !failure.is_conflict() => return Err(failure),
            _ => backoff.wait("the cluster to catch up").await,
        }
    }
}
