//! Runs an operation's tasks under its journal and lease, and rolls them back if one fails.

use std::pin::Pin;
use std::time::Duration;

use futures::future::{join_all, try_join_all};
use jiff::Timestamp;
use refit_client::lease::{self, Attempt, Lease};
use refit_client::{Api, ApiError};
use refit_model::journal::{Batch, Journal, Phase, SchedulerSettings};
use refit_model::plan::{FailurePolicy, Finding, NODE_NAMESPACE, Operation, Task};
use refit_model::{Code, Kind, ObjectRef, dispatch};
use tokio::sync::watch;
use tokio::time::sleep;

use crate::context::{Context, Direction, Event, Failure, within};
use crate::drain::NodeCommand;
use crate::gitops::{self, CommitWait};
use crate::journal_store::{JournalError, JournalStore, StoredJournal};
use crate::provider::NodePoolProvider;
use crate::replanner::Replanner;
use crate::task::Execute;
use crate::{operation_lock, pool, preflight};

/// Checks and rollbacks get at least this long, however short `--timeout` is.
const MIN_TIMEOUT: Duration = Duration::from_mins(1);

/// A commit takes a person to review and merge it.
const COMMIT_TIMEOUT: Duration = Duration::from_mins(30);

/// Operations that run in the middle of another.
type Nested<'a> = Pin<Box<dyn Future<Output = ()> + 'a>>;

#[derive(Clone)]
pub struct Executor<'a> {
    pub api: &'a Api,
    /// For operations on pools.
    pub cloud: Option<&'a dyn NodePoolProvider>,
    pub replanner: &'a dyn Replanner,
    /// For rolling drains.
    pub node_command: Option<&'a NodeCommand>,
    /// For operations that suspend a sync.
    pub commit: CommitWait<'a>,
    pub initiator: Initiator<'a>,
    /// Replaces the tasks' default timeouts.
    pub timeout: Option<Duration>,
    /// Stored in a new journal, for operations that plan again as they run.
    pub scheduler: SchedulerSettings,
    /// Stored in a new journal, like `writes_back`.
    pub batch: Option<Batch>,
    pub writes_back: bool,
    /// Turns true when the user interrupts.
    pub interrupted: watch::Receiver<bool>,
    pub report: &'a dyn Fn(Event),
}

/// Who starts an operation. It decides where the journal is kept.
#[derive(Debug, Clone, Copy)]
pub enum Initiator<'a> {
    /// A user who is working in this namespace. The journal is kept beside the objects.
    User { namespace: &'a str },
    /// Its journals are all in [`NODE_NAMESPACE`], where no tenant can forge one.
    Operator,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Intent {
    Resume,
    Abort,
    /// For a rollback that cannot finish: release every hold and leave the objects as they are.
    ForceAbort,
}

#[derive(Debug)]
pub struct Report {
    pub record: StoredJournal,
    pub outcome: Outcome,
}

#[derive(Debug)]
pub enum Outcome {
    /// It is done or rolled back, as the journal says.
    Finished,
    /// Nothing was changed.
    Blocked(Vec<Finding>),
    /// It stopped for this reason, and can be resumed or aborted.
    Unfinished(String),
}

impl Report {
    /// Whether the operation reached the final `phase` with no problems.
    pub fn ended_cleanly(&self, phase: Phase) -> bool {
        let journal = &self.record.journal;
        matches!(self.outcome, Outcome::Finished)
            && journal.phase == phase
            && journal.problems.is_empty()
    }
}

impl Executor<'_> {
    /// Creates the operation's journal and runs it. `nested` runs to its end just before the last
    /// task, if the operation gets that far.
    pub async fn start(
        &self,
        Operation { namespace, tasks, .. }: &Operation,
        nested: Option<Nested<'_>>,
    ) -> Result<Report, JournalError> {
        let mut journal = Journal::new(tasks.clone(), Timestamp::now());
        journal.scheduler = self.scheduler.clone();
        (journal.batch, journal.writes_back) = (self.batch.clone(), self.writes_back);
        let mut record = match self.initiator {
            Initiator::User { namespace: origin } => {
                journal.user = self.api.username().await;
                journal.origin = (namespace == NODE_NAMESPACE).then(|| origin.to_owned());
                StoredJournal::new(namespace, journal)
            }
            Initiator::Operator => {
                journal.by_operator = true;
                journal.acts_in = (namespace != NODE_NAMESPACE).then(|| namespace.clone());
                let record = StoredJournal::new(NODE_NAMESPACE, journal);
                // It has no preflight, and would otherwise write a journal on every retry.
                let conflicts =
                    operation_lock::conflicts(self.api, NODE_NAMESPACE, namespace, tasks);
                if let Some((_, busy)) = conflicts.await?.pop() {
                    return Ok(Report { record, outcome: Outcome::Blocked(vec![busy]) });
                }
                record
            }
        };
        JournalStore::new(self.api).create(&mut record).await?;
        self.run_with_lease(record, Intent::Resume, nested).await
    }

    pub async fn resume(
        &self,
        record: StoredJournal,
        intent: Intent,
    ) -> Result<Report, JournalError> {
        let missing = preflight::missing_permissions(
            self.api,
            &record.namespace,
            record.scope(),
            &record.journal.tasks,
        )
        .await?;
        if !missing.is_empty() {
            return Ok(Report { record, outcome: Outcome::Blocked(missing) });
        }
        self.run_with_lease(record, intent, None).await
    }

    async fn run_with_lease(
        &self,
        mut record: StoredJournal,
        intent: Intent,
        nested: Option<Nested<'_>>,
    ) -> Result<Report, JournalError> {
        (self.report)(Event::Started {
            id: record.id.clone(),
            namespace: record.namespace.clone(),
        });
        let outcome = match self.acquire(&record, intent).await {
            Ok(Ok(lease)) => {
                let lease = lease.with_timeout(self.timeout(&record.journal));
                let context = Context::new(self, &record, lease);
                let outcome = tokio::select! {
                    outcome = Box::pin(self.drive(&context, &record, intent, nested)) => outcome,
                    never = context.lease.report_outages(|error| self.report_outage(error)) => match never {},
                    never = context.report_waits() => match never {},
                };
                context.settle().await;
                context.lease.release().await;
                record.journal = context.journal(|journal| journal.clone());
                outcome
            }
            Ok(Err(busy)) => Ok(Outcome::Blocked(vec![busy])),
            Err(error) => Err(error.into()),
        };
        let outcome = outcome.unwrap_or_else(|failure| Outcome::Unfinished(failure.to_string()));
        if matches!(outcome, Outcome::Finished) {
            // Whatever this leaves, the next operation prunes.
            let _ = JournalStore::new(self.api).prune(&record).await;
        }
        Ok(Report { record, outcome })
    }

    fn report_outage(&self, error: Option<&ApiError>) {
        let state = match error {
            Some(error @ ApiError::Unauthenticated(_)) => {
                format!("{error}; log in again in another terminal, and the operation goes on")
            }
            Some(error) => format!("{error}; the operation waits"),
            None => "it answers again".to_owned(),
        };
        (self.report)(Event::Outage { state });
    }

    /// If another process holds the lease, a resume is blocked. An abort asks that process to roll
    /// back, and waits for it.
    async fn acquire(
        &self,
        record: &StoredJournal,
        intent: Intent,
    ) -> Result<Result<Lease, Finding>, ApiError> {
        let is_first = std::cell::Cell::new(true);
        let on_wait = |holder: &lease::Holder| {
            if is_first.replace(false) {
                (self.report)(Event::WaitingForLease { holder: holder.identity.clone() });
            }
        };
        loop {
            if intent != Intent::Resume {
                lease::request_abort(self.api, &record.lease_config()).await?;
            }
            match (Lease::acquire(self.api, &record.lease_config(), on_wait).await?, intent) {
                (Attempt::Acquired(lease), _) => return Ok(Ok(lease)),
                (Attempt::Alive(_), Intent::Abort | Intent::ForceAbort) => {}
                (Attempt::Alive(holder), Intent::Resume) => {
                    let object = ObjectRef::new(Kind::ConfigMap, &record.namespace, &record.name());
                    let message =
                        format!("operation {} is being run by {}", record.id, holder.identity);
                    let which = format!("{} -n {}", record.id, record.namespace);
                    let fix = format!("`refit wait {which}`, or `refit abort {which}`");
                    return Ok(Err(Finding::new(Code::Busy, object, message).fix(fix)));
                }
            }
        }
    }

    /// Takes the journal in `context` through its phases. `shown` is the one the caller confirmed.
    async fn drive(
        &self,
        context: &Context<'_>,
        shown: &StoredJournal,
        intent: Intent,
        nested: Option<Nested<'_>>,
    ) -> Result<Outcome, Failure> {
        let latest = self.reload(shown).await?;
        context.journal(|journal| {
            journal.clone_from(&latest.journal);
            if intent != Intent::Resume {
                journal.start_rollback("it was aborted".to_owned());
            }
        });
        let phase = || context.journal(|journal| journal.phase);
        if phase() == Phase::Claiming {
            let blockers = self.lock_and_verify(context, &latest).await?;
            if !blockers.is_empty() {
                JournalStore::new(&context.api).delete(&latest).await?;
                return Ok(Outcome::Blocked(blockers));
            }
            enter(context, Phase::Running).await?;
        }
        if phase() == Phase::Running
            && let Some(reason) = self.run_forward(context, nested).await?
        {
            // No write of the cancelled task may land after the rollback has begun.
            context.settle().await;
            context.journal(|journal| journal.start_rollback(reason));
        }
        if phase() == Phase::RollingBack {
            self.roll_back(context, intent == Intent::ForceAbort).await?;
        }
        Ok(Outcome::Finished)
    }

    /// Progress may have advanced since the user confirmed, but changed tasks mean tampering.
    async fn reload(&self, shown: &StoredJournal) -> Result<StoredJournal, Failure> {
        let latest = JournalStore::new(self.api).get(&shown.namespace, &shown.id).await;
        let latest = latest.map_err(|error| Failure::Step(error.to_string()))?;
        let Journal { tasks, saved, phase, .. } = &latest.journal;
        let was_shown =
            saved.iter().all(|(key, entry)| shown.journal.saved.get(key) == Some(entry));
        if *tasks != shown.journal.tasks
            || latest.scope() != shown.scope()
            || !(was_shown || phase.is_finished())
        {
            return Err(Failure::Step("its journal changed after it was shown".to_owned()));
        }
        Ok(latest)
    }

    /// Returns blockers if another operation has the objects, or they have changed since the plan.
    async fn lock_and_verify(
        &self,
        context: &Context<'_>,
        record: &StoredJournal,
    ) -> Result<Vec<Finding>, Failure> {
        if let Some(busy) = operation_lock::acquire(self.api, record).await? {
            return Ok(vec![busy]);
        }
        let mut stale = Vec::new();
        for task in &record.journal.tasks {
            let verify = async { dispatch!(Task, task, task => task.verify(context).await) };
            stale.extend(within(context, MIN_TIMEOUT, verify).await?);
        }
        Ok(stale)
    }

    /// Returns the reason to roll back, if there is one. An error leaves the operation unfinished.
    async fn run_forward(
        &self,
        context: &Context<'_>,
        mut nested: Option<Nested<'_>>,
    ) -> Result<Option<String>, Failure> {
        let (groups, timeout) =
            context.journal(|journal| (journal.remaining_groups(), self.timeout(journal)));
        let longest_wait = |group: &Vec<Task>| group.iter().map(|task| task.planned_wait()).max();
        let planned: Duration = groups.iter().filter_map(longest_wait).sum();
        let mut deadline = std::pin::pin!(sleep(timeout + planned));
        for (index, group) in groups.iter().enumerate() {
            // The tasks of a group are of one kind, so the first speaks for all.
            let (task, is_last) = (&group[0], index + 1 == groups.len());
            if let Some(nested) = nested.take_if(|_| is_last) {
                nested.await;
                deadline.set(sleep(timeout));
            }
            let policy = task.failure_policy();
            let (reason, rolls_back) = tokio::select! {
                biased;
                () = self.interruption() => {
                    (Some("it was interrupted".to_owned()), policy == FailurePolicy::RollBack)
                }
                () = context.lease.abort_requested() => (Some("it was aborted".to_owned()), true),
                () = &mut deadline => {
                    (Some(context.timed_out(timeout)), policy == FailurePolicy::RollBack)
                }
                result = run_side_by_side(context, group) => match result {
                    Err(lost @ Failure::Api(ApiError::LeaseLost)) => return Err(lost),
                    result => (
                        result.err().map(|failure| failure.to_string()),
                        matches!(policy, FailurePolicy::RollBack | FailurePolicy::WaitIfSlow),
                    ),
                },
            };
            if let Some(mut reason) = reason {
                confirm_lease(context, &reason).await?;
                if rolls_back {
                    let Some(problem) = pool::lost_credentials(context).await else {
                        return Ok(Some(reason));
                    };
                    reason = format!("{reason}; it is not rolled back: {problem}");
                }
                context.settle().await;
                let timeout = timeout.max(MIN_TIMEOUT);
                dispatch!(Task, task, task => task.suspend(context, timeout).await)?;
                context.store().await?;
                return Err(Failure::Step(reason));
            }
            context.journal(|journal| journal.position += group.len());
            if !is_last {
                context.store().await?;
            }
        }
        enter(context, Phase::Done).await.map(|()| None)
    }

    async fn roll_back(&self, context: &Context<'_>, is_forced: bool) -> Result<(), Failure> {
        let (reason, position, timeout) = context.journal(|journal| {
            (journal.rollback_reason.clone(), journal.position, self.timeout(journal))
        });
        context.report(Event::RollingBack { reason: reason.unwrap_or_default() });
        let timeout = timeout.max(MIN_TIMEOUT);
        within(context, timeout, pool::review(context, position, is_forced)).await?;
        for group in context.journal(|journal| journal.remaining_groups()) {
            context.store().await?;
            let back = Direction::Back { timeout, is_forced };
            // One that is stuck must not cut the others' way back short.
            let ends = join_all(group.iter().map(|task| run(context, task, back))).await;
            ends.into_iter().collect::<Result<(), _>>()?;
            context.journal(|journal| journal.position -= group.len());
        }
        // A rollback ends at a task that cannot be undone, and so before the one that would do this.
        if let Some(suspension) = context.journal(|journal| journal.suspension().cloned()) {
            within(context, timeout, gitops::lift(context, &suspension)).await?;
        }
        enter(context, Phase::RolledBack).await
    }

    fn timeout(&self, journal: &Journal) -> Duration {
        self.timeout
            .or(journal.awaits_commit().then_some(COMMIT_TIMEOUT))
            .or(journal.tasks.iter().map(|task| task.default_timeout()).max())
            .unwrap_or_default()
    }

    async fn interruption(&self) {
        if self.interrupted.clone().wait_for(|interrupted| *interrupted).await.is_err() {
            std::future::pending().await
        }
    }
}

/// A rollback needs the API server and the lease. Without them the operation is left unfinished.
async fn confirm_lease(context: &Context<'_>, reason: &str) -> Result<(), Failure> {
    context.lease.confirm().await.map_err(|error| {
        context.lease.stop_renewing();
        Failure::Step(format!("{reason}; it is not rolled back: {error}"))
    })
}

async fn enter(context: &Context<'_>, phase: Phase) -> Result<(), Failure> {
    context.journal(|journal| journal.phase = phase);
    context.store().await
}

/// An autoscaler's task waits for that of its workload, which it follows.
async fn run_side_by_side(context: &Context<'_>, group: &[Task]) -> Result<(), Failure> {
    let of_workloads = group.chunk_by(|_, next| next.on_hpa().is_some()).map(async |tasks| {
        for task in tasks {
            run(context, task, Direction::Forward).await?;
        }
        Ok(())
    });
    try_join_all(of_workloads).await.map(drop)
}

async fn run(context: &Context<'_>, task: &Task, direction: Direction) -> Result<(), Failure> {
    dispatch!(Task, task, task => task.run(context, direction).await)
}
