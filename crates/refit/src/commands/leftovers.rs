//! Holds, suspended syncs, cordons and detached pods that an operation has left in the cluster.
//!
//! `status` and `doctor` list them, and `abort` removes them when their journal is gone.

use jiff::Timestamp;
use refit_client::{Api, forbidden_as_empty};
use refit_executor::{Executor, Intent, JournalError, JournalStore, Marks, Report, StoredJournal};
use refit_model::ObjectRef;
use refit_model::drain::LeftBehind;
use refit_model::gitops::{self, Suspension};
use refit_model::journal::{Journal, Phase};
use refit_model::objects::Workload;
use refit_model::plan::{NODE_NAMESPACE, Plan, Step, Task};
use refit_model::resize::{self, HOLD_ANNOTATION, HoldRecord};
use serde_json::{Value, json};

use super::pauses;
use super::suspensions::{self, Suspended};
use crate::exit::{Exit, Result};
use crate::flow::Flow;
use crate::output::{self, Page};

pub(super) struct Leftover {
    pub object: ObjectRef,
    /// The operation's ID, or `operator`.
    pub operation: String,
    pub state: String,
    /// The command that ends it.
    pub fix: String,
    /// False for the cordon that a finished drain leaves on purpose.
    pub is_unfinished: bool,
}

impl Leftover {
    pub(super) fn json(&self) -> Value {
        let Self { object, operation, state, fix, .. } = self;
        json!({"object": object, "operation": operation, "state": state, "fix": fix})
    }
}

pub(super) fn holder(workload: &Workload) -> &str {
    workload.metadata.annotation(HOLD_ANNOTATION).unwrap_or_default()
}

/// The operation's journal, if there is one that the caller can read.
pub(super) async fn journal(api: &Api, namespace: &str, id: &str) -> Result<Option<StoredJournal>> {
    match JournalStore::new(api).get(namespace, id).await {
        Err(JournalError::Api(error)) if !error.is_forbidden() => Err(error.into()),
        found => Ok(found.ok()),
    }
}

/// Includes those of operations that are still running.
pub(super) async fn find(api: &Api, namespace: Option<&str>) -> Result<Vec<Leftover>> {
    let Marks { held, drains } = Marks::find(api, namespace).await?;
    let mut found = pauses::find(api, namespace).await?;
    for workload in &held {
        let (object, operation) = (workload.object(), holder(workload).to_owned());
        let fix = format!("refit abort {object} -n {}", object.namespace);
        let state = "its rollouts are held".to_owned();
        found.push(Leftover { object, operation, state, fix, is_unfinished: true });
    }
    for Suspended { operation, namespace, target, state } in
        suspensions::find(api, namespace).await?
    {
        let record = journal(api, &namespace, &operation).await?;
        let can_resume = record.is_some_and(|record| !record.journal.phase.is_finished());
        let command = if can_resume { "resume" } else { "abort" };
        let (object, fix) =
            (target.reconciler.object(), format!("refit {command} {operation} -n {namespace}"));
        found.push(Leftover { object, operation, state, fix, is_unfinished: true });
    }
    for (id, left) in drains {
        let phase = journal(api, NODE_NAMESPACE, &id).await?.map(|record| record.journal.phase);
        let command = if phase == Some(Phase::Done) { "undo" } else { "abort" };
        let is_unfinished = !left.only_cordons || phase.is_some_and(|phase| !phase.is_finished());
        found.extend(left.descriptions.into_iter().map(|(object, state)| Leftover {
            object,
            operation: id.clone(),
            state,
            fix: format!("refit {command} {id}"),
            is_unfinished,
        }));
    }
    Ok(found)
}

pub(super) fn show(page: &mut Page, leftovers: &[Leftover]) {
    page.section("Left in the cluster");
    let mut rows =
        vec![["OBJECT", "NAMESPACE", "OPERATION", "STATE", "TO END IT"].map(String::from).to_vec()];
    rows.extend(leftovers.iter().map(|Leftover { object, operation, state, fix, .. }| {
        vec![
            object.to_string(),
            object.namespace.clone(),
            operation.clone(),
            state.clone(),
            fix.clone(),
        ]
    }));
    page.table("", &rows);
}

/// Cleans up after the operation `id`. With no ID, releases every hold in `namespace` but the
/// operator's. Returns `None` if nothing is left.
pub(super) async fn abort(
    flow: &Flow<'_>,
    api: &Api,
    namespace: Option<&str>,
    id: Option<&str>,
) -> Result<Option<Exit>> {
    let mut held = Marks::held(api, namespace).await?;
    held.retain(|workload| {
        !HoldRecord::is_held_by_operator(workload) && id.is_none_or(|id| id == holder(workload))
    });
    if !held.is_empty() {
        return release(flow, api, &held).await.map(Some);
    }
    let Some(id) = id else { return Ok(None) };
    let mut suspended = suspensions::find(api, namespace).await?;
    suspended.retain(|it| it.operation == id);
    if let Some(namespace) = suspended.first().map(|it| it.namespace.clone()) {
        let left = suspended.iter().map(|it| (it.target.reconciler.object(), it.state.clone()));
        let left: Vec<_> = left.collect();
        let targets = suspended.into_iter().map(|it| it.target).collect();
        let task = Task::Sync(gitops::Task::Suspend(Suspension { targets, seconds: 0 }));
        let record = rebuilt(id, &namespace, vec![task]);
        return abort_rebuilt(flow, api, record, &left).await.map(Some);
    }
    // A drain detaches pods in any namespace.
    match Marks::find(api, None).await?.drains.remove(id) {
        Some(LeftBehind { task, node_pools, saved, descriptions, .. }) => {
            let holds = node_pools.iter().map(|name| refit_model::karpenter::Task::hold(name));
            let tasks = holds.map(Task::NodePool).chain([Task::Drain(task)]).collect();
            let mut record = rebuilt(id, NODE_NAMESPACE, tasks);
            record.journal.saved = saved;
            abort_rebuilt(flow, api, record, &descriptions).await.map(Some)
        }
        None => unpause(flow, api, namespace, id).await,
    }
}

async fn unpause(
    flow: &Flow<'_>,
    api: &Api,
    namespace: Option<&str>,
    id: &str,
) -> Result<Option<Exit>> {
    let plan = pauses::plan_unpausing(api, namespace, id).await?;
    if plan.operations.is_empty() {
        return Ok(None);
    }
    let mut page = Page::default();
    page.line(format!("Operation {id} has no journal, and has left an operator paused."));
    let steps = plan.steps();
    let exit = run(flow, api, page, &steps, async |executor| {
        let mut reports = Vec::new();
        for operation in &plan.operations {
            reports.push(executor.start(operation, None).await?);
        }
        Ok(reports)
    });
    exit.await.map(Some)
}

pub(super) async fn release(flow: &Flow<'_>, api: &Api, held: &[Workload]) -> Result {
    let mut plan = Plan::default();
    for workload in held {
        plan.add_task(&workload.metadata.namespace, Task::Resize(resize::Task::release(workload)));
    }
    // If the operator died during a resize, its unfinished operation still locks the workload.
    let mut blocking =
        forbidden_as_empty(JournalStore::new(api).unfinished(Some(NODE_NAMESPACE)).await)?;
    blocking.retain(|record| {
        let mut locks = record.journal.tasks.iter().flat_map(|task| task.locks(record.scope()));
        record.journal.acts_in.is_some()
            && locks.any(|lock| {
                held.iter().any(|workload| {
                    HoldRecord::is_held_by_operator(workload) && workload.object() == lock
                })
            })
    });
    let mut page = Page::default();
    for workload in held {
        let (object, holder) = (workload.object(), holder(workload));
        page.line(format!("{object} in {} is held by {holder}.", object.namespace));
    }
    blocking
        .iter()
        .for_each(|record| page.line(format!("Operation {} is aborted first.", record.id)));
    run(flow, api, page, &plan.steps(), async |executor| {
        let mut reports = Vec::new();
        for record in blocking {
            reports.push(executor.resume(record, Intent::Abort).await?);
        }
        for operation in &plan.operations {
            reports.push(executor.start(operation, None).await?);
        }
        Ok(reports)
    })
    .await
}

/// The journal of an operation that has done `tasks`, as read from annotations, and is to roll back.
fn rebuilt(id: &str, namespace: &str, tasks: Vec<Task>) -> StoredJournal {
    let mut journal = Journal::new(tasks, Timestamp::now());
    (journal.phase, journal.position) = (Phase::Running, journal.tasks.len());
    journal.start_rollback("it was aborted".to_owned());
    StoredJournal::with_id(id.to_owned(), namespace, journal)
}

async fn abort_rebuilt(
    flow: &Flow<'_>,
    api: &Api,
    mut record: StoredJournal,
    left: &[(ObjectRef, String)],
) -> Result {
    let mut page = Page::default();
    page.line(format!("Operation {} has no journal, and has left:", record.id));
    left.iter().for_each(|(object, state)| page.line(format!("  {object}: {state}")));
    let steps = record.journal.remaining_steps(&record.namespace);
    run(flow, api, page, &steps, async |executor| {
        JournalStore::new(api).create(&mut record).await?;
        Ok(vec![executor.resume(record, Intent::Abort).await?])
    })
    .await
}

/// Shows the page and the steps, asks, and does the `work`.
async fn run(
    flow: &Flow<'_>,
    api: &Api,
    mut page: Page,
    steps: &[Step],
    work: impl AsyncFnOnce(&Executor) -> std::result::Result<Vec<Report>, JournalError>,
) -> Result {
    output::plan::steps(&mut page, steps);
    let document = json!({"steps": steps});
    if !flow.approve(api, &page.finish())? {
        return Ok(flow.end(document, &[], Exit::Done));
    }
    let reports = flow.execute(api, work).await??;
    // A release runs forward. Every other operation here is being aborted.
    let goal = |report: &Report| match report.record.journal.tasks[..] {
        [Task::Resize(resize::Task::Release { .. }) | Task::Operated(_), ..] => Phase::Done,
        _ => Phase::RolledBack,
    };
    let mut exits = reports.iter().map(|report| Exit::after(report, goal(report)));
    let exit = exits.rfind(|exit| *exit != Exit::Done).unwrap_or(Exit::Done);
    Ok(flow.end(document, &reports, exit))
}
