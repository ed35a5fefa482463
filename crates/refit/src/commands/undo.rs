//! `refit undo`

use refit_app::{Needs, Planning};
use refit_executor::{JournalStore, StoredJournal};
use refit_model::journal::Phase;
use refit_model::operated::ResourceRef;
use refit_model::plan::{Findings, Plan, Undo};
use refit_model::words;
use refit_planner::{operated, resize};

use super::journals::{self, NodeOperations};
use super::undo_batch;
use crate::exit::{Error, Result};
use crate::flags::{Globals, ResizeFlags, RunFlags};
use crate::flow::Flow;
use crate::output;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The operation's ID [default: the latest finished one]
    id: Option<String>,
    #[command(flatten)]
    resize: ResizeFlags,
    #[command(flatten)]
    run: RunFlags,
}

pub(super) async fn run(globals: &Globals, args: &Args) -> Result {
    let api = globals.connect().await?;
    let records = journals::find(&api, globals, args.id.as_deref(), NodeOperations::Own).await?;
    let record @ StoredJournal { id, namespace, journal, .. } = records
        .iter()
        .rfind(|record| {
            args.id.is_some()
                || (record.journal.phase == Phase::Done && !record.journal.by_operator)
        })
        .ok_or_else(|| {
            Error::bad_input(format!(
                "there is no operation to undo {}",
                journals::place(&api, globals)
            ))
        })?;
    if journal.batch.is_some() {
        let mut members = JournalStore::new(&api).batch_of(record).await?;
        if let Some(other) = members.iter().find(|it| !it.journal.phase.is_finished()) {
            return Err(unfinished(other));
        }
        members.retain(|member| member.journal.phase == Phase::Done);
        if !members.is_empty() {
            let summaries = members.iter().map(|member| member.journal.summary());
            output::progress(&format!(
                "Undoing operation {id} and its batch: {}",
                words::list(summaries)
            ));
            return undo_batch::run(globals, (&args.resize, &args.run), &api, &members).await;
        }
    }
    match journal.phase {
        _ if journal.by_operator => {
            return Err(Error::bad_input(format!(
                "operation {id} is the operator's, which would do it again; change what made it act"
            )));
        }
        Phase::Done => output::progress(&format!("Undoing operation {id}: {}", journal.summary())),
        Phase::RolledBack => {
            return Err(Error::bad_input(format!(
                "operation {id} was rolled back, so there is nothing to undo"
            )));
        }
        _ => return Err(unfinished(record)),
    }

    let (mut findings, mut resizes, mut other_tasks) =
        (Findings::default(), Vec::new(), Plan::default());
    let mut of_resources = Vec::new();
    let is_partly_reversible = journal
        .tasks
        .iter()
        .any(|task| task.is_reversible() && !matches!(task.undo(namespace, id), Undo::Nothing));
    for task in &journal.tasks {
        match task.undo(namespace, id) {
            Undo::Nothing => {}
            Undo::Resize(task) => resizes.push(task),
            Undo::Operated(task) => of_resources.push(task),
            Undo::Run { task, warning } => {
                other_tasks.add_task(namespace, *task);
                findings.warnings.extend(warning);
            }
            Undo::Skip(reason) if is_partly_reversible => findings.warnings.push(reason),
            Undo::Skip(reason) => findings.blockers.push(reason),
            Undo::Refuse(reason) => {
                findings.blockers.push(reason);
                break;
            }
        }
    }
    let kinds = resizes.iter().filter_map(|task| task.template()).map(|template| template.kind);
    let namespaces =
        (!resizes.is_empty() || !of_resources.is_empty()).then_some(Some(namespace.as_str()));
    let needs = if of_resources.is_empty() {
        Needs::resize(kinds)
    } else {
        Needs::resize(kinds).with_owners()
    };
    let mut planning = Planning::from_cluster(&api, namespaces, &needs).await?;
    let adapters = of_resources.iter().map(|task| {
        let ResourceRef { api_version, kind, .. } = task.resource();
        let missing = format!("there is no adapter for {kind}; give its file with --adapters");
        planning.snapshot.adapters.find(api_version, kind).ok_or(Error::bad_input(missing))
    });
    let adapters = adapters.collect::<Result<Vec<_>>>()?;
    planning.load_resources(Some(namespace), adapters, &[]).await?;
    let resources = operated::undo(&planning.snapshot, namespace, &of_resources, &mut findings);
    let (options, suspends) = (args.resize.resource_options(), args.resize.sync.suspends());
    other_tasks.append(planning.resize_resources(&resources, options, false, suspends).await?);
    let requests = resize::undo(&planning.snapshot, namespace, &resizes, &mut findings);
    let mut plan = planning.resize(&requests, args.resize.options()).await?;
    plan.append(other_tasks);
    plan.findings.append(findings);
    Flow::new(globals, &args.run, Some(&api))
        .with_sync(&args.resize.sync)
        .carry_out(&planning.snapshot, plan, None)
        .await
}

fn unfinished(StoredJournal { id, namespace, .. }: &StoredJournal) -> Error {
    Error::bad_input(format!(
        "operation {id} is not finished; use `refit abort {id} -n {namespace}`"
    ))
}
