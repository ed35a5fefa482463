//! Runs an operation's tasks under its journal, and takes them back if one fails.

use std::pin::Pin;
use std::time::Duration;

use jiff::Timestamp;
use refit_client::lease::{self, Attempt, Lease};
use refit_client::{Api, ApiError};
use refit_model::journal::{Journal, Phase, SchedulerSettings};
use refit_model::plan::{FailurePolicy, Finding, NODE_NAMESPACE, Operation, Task};
use refit_model::{Code, dispatch};
use tokio::sync::watch;
use tokio::time::sleep;

use crate::context::{Context, Direction, Event, Failure, within};
use crate::journal_store::{JournalError, JournalStore, StoredJournal};
use crate::provider::NodePoolProvider;
use crate::replanner::Replanner;
use crate::task::Execute;
use crate::{operation_lock, pool, preflight};

/// A short `--timeout` is no reason to give up on the way back.
const LEAST_PATIENCE: Duration = Duration::from_mins(1);

/// Operations that run in the middle of another.
type Nested<'a> = Pin<Box<dyn Future<Output = ()> + 'a>>;

pub struct Executor<'a> {
    pub api: &'a Api,
    /// For operations on pools.
    pub cloud: Option<&'a dyn NodePoolProvider>,
    pub replanner: &'a dyn Replanner,
    /// The namespace that the user is working in.
    pub home: &'a str,
    pub timeout: Option<Duration>,
    /// What a new operation was planned with, if it plans again as it goes.
    pub scheduler: SchedulerSettings,
    /// Turns true when the user interrupts.
    pub interrupted: watch::Receiver<bool>,
    pub report: &'a dyn Fn(Event),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Intent {
    Resume,
    Abort,
    /// For a rollback that cannot finish: let go of everything as it is.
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

impl Executor<'_> {
    pub async fn start(&self, operation: &Operation) -> Result<Report, JournalError> {
        self.start_around(operation, None).await
    }

    /// Runs `others` to their end just before the operation's last task, if it gets that far.
    pub async fn start_around(
        &self,
        operation: &Operation,
        others: Option<Nested<'_>>,
    ) -> Result<Report, JournalError> {
        let mut journal = Journal::new(operation.tasks.clone(), Timestamp::now());
        journal.origin = (operation.namespace == NODE_NAMESPACE).then(|| self.home.to_owned());
        journal.scheduler = self.scheduler.clone();
        let record = JournalStore::new(self.api).create(&operation.namespace, journal).await?;
        self.take_up(record, Intent::Resume, others).await
    }

    /// The operator's journals are all in one namespace, where no tenant can forge one. The error
    /// names the operation that is in the way.
    pub async fn start_for_operator(
        &self,
        Operation { namespace, tasks }: &Operation,
    ) -> Result<Result<Report, Finding>, JournalError> {
        if let Some((_, busy)) =
            operation_lock::rivals(self.api, NODE_NAMESPACE, namespace, tasks).await?.pop()
        {
            return Ok(Err(busy));
        }
        let mut journal = Journal::new(tasks.clone(), Timestamp::now());
        journal.by_operator = true;
        journal.acts_in = Some(namespace.clone()).filter(|namespace| namespace != NODE_NAMESPACE);
        let record = JournalStore::new(self.api).create(NODE_NAMESPACE, journal).await?;
        self.take_up(record, Intent::Resume, None).await.map(Ok)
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
        self.take_up(record, intent, None).await
    }

    async fn take_up(
        &self,
        mut record: StoredJournal,
        intent: Intent,
        others: Option<Nested<'_>>,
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
                    outcome = Box::pin(self.drive(&context, &mut record, intent, others)) => outcome,
                    never = context.lease.report_outages(|error| self.report_outage(error)) => match never {},
                };
                context.settle().await;
                context.lease.release().await;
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
        (self.report)(Event::State { name: "API server".to_owned(), state });
    }

    /// A live holder blocks a resume. An abort asks it to roll back, and waits for it.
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
                lease::request_abort(self.api, &record.seat()).await?;
            }
            match (Lease::acquire(self.api, &record.seat(), on_wait).await?, intent) {
                (Attempt::Acquired(lease), _) => return Ok(Ok(lease)),
                (Attempt::Alive(_), Intent::Abort | Intent::ForceAbort) => {}
                (Attempt::Alive(holder), Intent::Resume) => {
                    let object = refit_model::ObjectRef::new(
                        refit_model::Kind::ConfigMap,
                        &record.namespace,
                        &record.name(),
                    );
                    let message =
                        format!("operation {} is being run by {}", record.id, holder.identity);
                    return Ok(Err(Finding::new(Code::Busy, object, message)
                        .fix("`refit wait` for it, or `refit abort` it")));
                }
            }
        }
    }

    async fn drive(
        &self,
        context: &Context<'_>,
        record: &mut StoredJournal,
        intent: Intent,
        others: Option<Nested<'_>>,
    ) -> Result<Outcome, Failure> {
        // The last holder may have moved on since the user was shown the journal, but whoever
        // changed its tasks was not that holder.
        let latest = JournalStore::new(self.api).get(&record.namespace, &record.id).await;
        let latest = latest.map_err(|error| Failure::Step(error.to_string()))?;
        let (shown, Journal { tasks, saved, phase, .. }) = (&record.journal, &latest.journal);
        let was_shown = saved.iter().all(|(key, entry)| shown.saved.get(key) == Some(entry));
        if *tasks != shown.tasks
            || latest.scope() != record.scope()
            || !(was_shown || phase.is_finished())
        {
            return Err(Failure::Step("its journal changed after it was shown".to_owned()));
        }
        context.journal(|journal| journal.clone_from(&latest.journal));
        *record = latest;

        if intent != Intent::Resume {
            record.journal.start_rollback("it was aborted".to_owned());
        }
        if record.journal.phase == Phase::Claiming {
            let blockers = self.claim(context, record).await?;
            if !blockers.is_empty() {
                JournalStore::new(&context.api).delete(record).await?;
                return Ok(Outcome::Blocked(blockers));
            }
            record.journal.phase = Phase::Running;
            save(context, record).await?;
        }
        if record.journal.phase == Phase::Running
            && let Some(reason) = self.go_forward(context, record, others).await?
        {
            record.journal.start_rollback(reason);
        }
        if record.journal.phase == Phase::RollingBack {
            self.go_back(context, record, intent == Intent::ForceAbort).await?;
        }
        Ok(Outcome::Finished)
    }

    /// Makes sure that the operation is alone on its objects, and that they are still as planned.
    async fn claim(
        &self,
        context: &Context<'_>,
        record: &StoredJournal,
    ) -> Result<Vec<Finding>, Failure> {
        if let Some(busy) = operation_lock::contest(self.api, record).await? {
            return Ok(vec![busy]);
        }
        let mut stale = Vec::new();
        for task in &record.journal.tasks {
            let verify = async { dispatch!(Task, task, task => task.verify(context).await) };
            stale.extend(within(context, LEAST_PATIENCE, verify).await?);
        }
        Ok(stale)
    }

    /// Returns the reason to roll back, if there is one. An error leaves the operation unfinished.
    async fn go_forward(
        &self,
        context: &Context<'_>,
        record: &mut StoredJournal,
        mut others: Option<Nested<'_>>,
    ) -> Result<Option<String>, Failure> {
        let timeout = self.timeout(&record.journal);
        let planned: Duration =
            record.journal.remaining().iter().map(|task| task.planned_wait()).sum();
        let mut deadline = std::pin::pin!(sleep(timeout + planned));
        for task in record.journal.remaining() {
            let is_last = record.journal.position + 1 == record.journal.tasks.len();
            if let Some(others) = others.take_if(|_| is_last) {
                others.await;
                deadline.set(sleep(timeout));
            }
            let (reason, rolls_back) = tokio::select! {
                biased;
                () = self.interruption() => {
                    (Some("it was interrupted".to_owned()), task.failure_policy() == FailurePolicy::RollBack)
                }
                () = context.lease.abort_requested() => (Some("it was aborted".to_owned()), true),
                () = &mut deadline => {
                    (Some(context.timed_out(timeout)), task.failure_policy() == FailurePolicy::RollBack)
                }
                result = run(context, &task, Direction::Forward) => match result {
                    Err(lost @ Failure::Api(ApiError::LeaseLost)) => return Err(lost),
                    result => (
                        result.err().map(|failure| failure.to_string()),
                        matches!(task.failure_policy(), FailurePolicy::RollBack | FailurePolicy::WaitIfSlow),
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
                dispatch!(Task, &task, task => task.suspend(context, timeout.max(LEAST_PATIENCE)).await)?;
                save(context, record).await?;
                return Err(Failure::Step(reason));
            }
            record.journal.position += 1;
            if record.journal.position < record.journal.tasks.len() {
                save(context, record).await?;
            }
        }
        record.journal.phase = Phase::Done;
        save(context, record).await.map(|()| None)
    }

    async fn go_back(
        &self,
        context: &Context<'_>,
        record: &mut StoredJournal,
        is_forced: bool,
    ) -> Result<(), Failure> {
        context.settle().await;
        context.report(Event::RollingBack {
            reason: record.journal.rollback_reason.clone().unwrap_or_default(),
        });
        let patience = self.timeout(&record.journal).max(LEAST_PATIENCE);
        let direction = Direction::Back { patience, is_forced };
        within(context, patience, pool::review(context, record.journal.position, is_forced))
            .await?;
        record.journal.committed = context.journal(|journal| journal.committed);
        for task in record.journal.remaining() {
            save(context, record).await?;
            run(context, &task, direction).await?;
            record.journal.position -= 1;
        }
        record.journal.phase = Phase::RolledBack;
        save(context, record).await
    }

    fn timeout(&self, journal: &Journal) -> Duration {
        self.timeout
            .or(journal.tasks.iter().map(|task| task.default_timeout()).max())
            .unwrap_or_default()
    }

    async fn interruption(&self) {
        if self.interrupted.clone().wait_for(|interrupted| *interrupted).await.is_err() {
            std::future::pending().await
        }
    }
}

/// Without the API server or the lease a rollback could not finish, so the operation is left as it is.
async fn confirm_lease(context: &Context<'_>, reason: &str) -> Result<(), Failure> {
    context.lease.confirm().await.map_err(|error| {
        context.lease.stop_renewing();
        Failure::Step(format!("{reason}; it is not rolled back: {error}"))
    })
}

/// Joins the executor's place in the journal with what the tasks have written in it.
async fn save(context: &Context<'_>, record: &mut StoredJournal) -> Result<(), Failure> {
    context.journal(|journal| {
        let Journal { phase, position, rollback_reason, .. } = record.journal.clone();
        (journal.phase, journal.position, journal.rollback_reason) =
            (phase, position, rollback_reason);
        record.journal.clone_from(journal);
    });
    context.store().await
}

async fn run(context: &Context<'_>, task: &Task, direction: Direction) -> Result<(), Failure> {
    dispatch!(Task, task, task => task.run(context, direction).await)
}
