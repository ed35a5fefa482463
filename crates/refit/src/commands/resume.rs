//! `refit resume` and `refit abort`

use std::collections::BTreeSet;
use std::ops::ControlFlow::{self, Break, Continue};

use refit_app::{Applied, WriteBack, WriteBackError, WriteBacks};
use refit_client::Api;
use refit_executor::{
    Executor, Intent, JournalStore, NodeCommand, NodePoolProvider, Outcome, Report, StoredJournal,
};
use refit_files::terraform::Target;
use refit_model::journal::{Journal, Phase, Saved};
use refit_model::plan::{Findings, Task};
use refit_model::pool;
use refit_model::pool::CloudRef;
use refit_model::{ObjectRef, words};
use serde_json::json;

use super::cloud::{ManagementFlags, check_same_cluster};
use super::journals::{self, NodeOperations};
use super::{drain, leftovers, resume_files};
use crate::commit::{self, CommitFlags, CommitRequest};
use crate::exit::{Error, Exit, Result};
use crate::flags::{Format, Globals, RunFlags};
use crate::flow::Flow;
use crate::output::{self, Page};
use crate::terraform::{Context, Terraform, TerraformFlags, TerraformWriteBack};
use crate::write::WriteFlags;

#[derive(clap::Args)]
struct Args {
    /// The operation's ID, or a workload that it holds [default: the only unfinished one]
    #[arg(value_name = "ID|KIND/NAME")]
    id: Option<String>,
    #[command(flatten)]
    run: RunFlags,
    #[command(flatten)]
    management: ManagementFlags,
}

#[derive(clap::Args)]
pub(crate) struct ResumeArgs {
    #[command(flatten)]
    operation: Args,
    #[command(flatten)]
    write: WriteFlags,
    #[command(flatten)]
    terraform: TerraformFlags,
    #[command(flatten)]
    commit: CommitFlags,
    #[command(flatten)]
    exec: ExecFlags,
}

#[derive(Default, clap::Args)]
struct ExecFlags {
    /// For a rolling drain: its command, which the journal does not keep
    #[arg(long, value_name = "COMMAND", value_parser = drain::shell_command)]
    exec: Option<String>,
    /// Do not run the command again on these nodes, where it failed or was cut off
    #[arg(long, value_name = "NODES", value_delimiter = ',', requires = "exec")]
    skip_exec: Vec<String>,
}

impl ExecFlags {
    /// Refuses to leave out a command that the operation has yet to run, or to add one.
    fn command(&self, record: &StoredJournal) -> Result<Option<NodeCommand>> {
        let StoredJournal { id, namespace, journal, .. } = record;
        let Some(line) = &self.exec else {
            return match journal.resume_flags() {
                "" => Ok(None),
                flags => Err(Error::bad_input(format!(
                    "operation {id} runs a command on each node, which its journal does not keep; give it again: refit resume {id} -n {namespace}{flags}"
                ))),
            };
        };
        if !journal.rolling_drain().is_some_and(|task| task.maintenance.runs_command) {
            return Err(Error::bad_input(format!(
                "operation {id} runs no command; leave out --exec"
            )));
        }
        let begun = journal.rolling_progress().under_maintenance();
        if let Some(node) = self.skip_exec.iter().find(|node| !begun.contains(*node)) {
            return Err(Error::bad_input(format!(
                "--skip-exec: operation {id} has no unfinished command on {node}; see `refit status {id} -n {namespace}`"
            )));
        }
        Ok(Some(NodeCommand::new(line, &self.skip_exec)))
    }

    fn preview(&self, page: &mut Page, journal: &Journal) {
        let progress = journal.rolling_progress();
        let again = progress.nodes.keys().filter(|node| progress.needs_command(node));
        for node in again.filter(|node| self.exec.is_some() && !self.skip_exec.contains(node)) {
            page.line(format!(
                "  the command runs on {node} again; if that node is done, add --skip-exec {node}"
            ));
        }
    }
}

#[derive(clap::Args)]
pub(crate) struct AbortArgs {
    #[command(flatten)]
    operation: Args,
    /// If the rollback is stuck, release the workload without restoring its template; this may replace pods
    #[arg(long)]
    force: bool,
}

pub(super) async fn resume(globals: &Globals, args: &ResumeArgs) -> Result {
    let verb = if args.write.path().is_some() { "Resize" } else { "Migrate" };
    let commit = args.commit.request(verb, args.write.path().or(args.terraform.path()))?;
    let files = FileFlags { write: Some(&args.write), terraform: args.terraform.target(), commit };
    run(globals, &args.operation, Intent::Resume, files, &args.exec).await
}

pub(super) async fn abort(globals: &Globals, args: &AbortArgs) -> Result {
    let intent = if args.force { Intent::ForceAbort } else { Intent::Abort };
    run(globals, &args.operation, intent, FileFlags::default(), &ExecFlags::default()).await
}

#[derive(Default)]
struct FileFlags<'a> {
    write: Option<&'a WriteFlags>,
    terraform: Option<Target>,
    commit: Option<CommitRequest<'a>>,
}

async fn run(
    globals: &Globals,
    args: &Args,
    intent: Intent,
    wanted: FileFlags<'_>,
    exec: &ExecFlags,
) -> Result {
    let api = globals.connect().await?;
    let flow = Flow::new(globals, &args.run, Some(&api));
    let record = match find_journal(globals, &api, &flow, args.id.as_deref(), intent).await? {
        Continue(record) => record,
        Break(exit) => return Ok(exit),
    };
    let members = JournalStore::new(&api).batch_of(&record).await?;
    let unfinished: Vec<_> =
        members.iter().filter(|it| !it.journal.phase.is_finished()).cloned().collect();
    if intent != Intent::Resume && unfinished.is_empty() && record.journal.phase == Phase::Done {
        let StoredJournal { id, namespace, .. } = &record;
        return Err(Error::bad_input(format!(
            "operation {id} is already done; to go back: refit undo {id} -n {namespace}"
        )));
    }

    let command = if intent == Intent::Resume { exec.command(&record)? } else { None };
    let in_need = if wanted.terraform.is_some() { &members } else { &unfinished };
    let mut cloud = None;
    if let Some((journal, named)) =
        in_need.iter().find_map(|it| Some((&it.journal, it.journal.cloud()?)))
    {
        let provider = cloud.insert(args.management.connect(globals, &api, named).await?);
        if intent != Intent::ForceAbort {
            check_same_cluster(&api, &**provider, journal).await?;
        }
    }
    let flow = flow.with_cloud(cloud.as_deref()).with_node_command(command.as_ref());
    let (files, objects) = plan_edits(&api, &wanted, &members, cloud.as_deref()).await?;
    let mut committing = None;
    if let (Some(request), Some(files)) = (&wanted.commit, &files) {
        let tasks = members.iter().flat_map(|it| &it.journal.tasks).map(|task| task.details());
        committing = request.prepare(
            &objects.iter().collect(),
            &tasks.collect::<Vec<_>>().join("\n"),
            files,
        )?;
    }
    let files =
        committing.as_ref().map(|it| it as &dyn WriteBack).or(files.as_ref().map(|it| it as _));

    let (mut page, mut steps) = (Page::new(globals.output), Vec::new());
    for record in &unfinished {
        let mut planned = record.journal.clone();
        if intent != Intent::Resume {
            planned.start_rollback(String::new());
        }
        steps.extend(planned.remaining_steps(record.scope()));
        preview(&mut page, record, &planned, intent, exec);
    }
    let mut document = json!({"steps": steps});
    if let Some(files) = &files {
        let diff = files.diff();
        output::plan::file_change(&mut page, &diff);
        document["fileDiff"] = json!(diff);
    }
    let in_git = wanted.commit.map(|_| commit::intention(committing.as_ref())).unwrap_or_default();
    if (!unfinished.is_empty() || files.is_some())
        && !flow.approve(&api, &(page.finish() + &in_git))?
    {
        return Ok(flow.end(document, &[], Exit::Done));
    }

    // An operation that waits for its commit would otherwise wait for these very edits.
    let saves_first = unfinished.iter().all(|record| record.journal.is_applied());
    let mut is_saved = save(files.filter(|_| saves_first)).await;
    let saves_midway = !saves_first && (files.is_some() || unfinished.len() > 1);
    let reports = if unfinished.is_empty() {
        vec![Report { record, outcome: Outcome::Finished }]
    } else if saves_midway && intent == Intent::Resume {
        let (reports, has_saved) =
            Box::pin(resume_and_save(&flow, &api, unfinished, files)).await?;
        is_saved = has_saved;
        reports
    } else {
        let work = async |executor: &Executor<'_>| {
            refit_app::resume_together(executor, unfinished, intent).await
        };
        flow.execute(&api, work).await??
    };
    if reports.iter().all(|report| report.record.journal.phase == Phase::Done) {
        reports.iter().for_each(|report| warn_of_stale_sources(&report.record.journal));
        resume_files::say_what_is_left(&members, files.is_some() || saves_first);
    }
    let goal = if intent == Intent::Resume { Phase::Done } else { Phase::RolledBack };
    let worst = reports.iter().map(|report| Exit::after(report, goal)).find(|it| *it != Exit::Done);
    if let Some(committing) = &committing {
        document["git"] = committing.outcome();
    }
    Ok(flow.end(
        document,
        &reports,
        if is_saved { worst.unwrap_or(Exit::Done) } else { Exit::Failed },
    ))
}

/// Also returns false if saving failed, and says why.
async fn resume_and_save(
    flow: &Flow<'_>,
    api: &Api,
    records: Vec<StoredJournal>,
    files: Option<&dyn WriteBack>,
) -> Result<(Vec<Report>, bool)> {
    let work =
        async |executor: &Executor<'_>| refit_app::resume_and_save(executor, records, files).await;
    let Applied { reports, error, write_back_error } = flow.execute(api, work).await?;
    if let Some(error) = error {
        return Err(error.into());
    }
    if let Some(WriteBackError::Failed(problem)) = write_back_error {
        output::error(&Error::failed(problem), Format::Text);
        return Ok((reports, false));
    }
    Ok((reports, true))
}

/// Also returns the objects that a commit of the edits is about.
async fn plan_edits<'a>(
    api: &Api,
    wanted: &FileFlags<'_>,
    members: &[StoredJournal],
    cloud: Option<&'a dyn NodePoolProvider>,
) -> Result<(Option<WriteBacks<'a>>, BTreeSet<ObjectRef>)> {
    let locks = |record: &'_ StoredJournal| -> Vec<_> {
        record.journal.tasks.iter().flat_map(|task| task.locks(record.scope())).collect()
    };
    let mut objects = members.iter().flat_map(locks).collect();
    let mut edits: Vec<Box<dyn WriteBack + 'a>> = Vec::new();
    if let Some(flags) = wanted.write {
        edits.extend(resume_files::sources(api, flags, members).await?);
    }
    match (wanted.terraform.clone(), members) {
        (None, _) => {}
        (Some(target), [only]) if only.journal.batch.is_none() => {
            let files = plan_terraform_edit(target, only, cloud).await?;
            objects = [pool::object(&files.pool)].into();
            edits.push(Box::new(TerraformWriteBack { files, cloud }));
        }
        (Some(target), _) => edits.extend(resume_files::pools(target, members, cloud).await?),
    }
    Ok((WriteBacks::of(edits), objects))
}

/// Returns false if that failed, and says why.
async fn save(files: Option<&dyn WriteBack>) -> bool {
    let Some(files) = files else { return true };
    files
        .save()
        .await
        .map_err(|problem| output::error(&Error::failed(problem), Format::Text))
        .is_ok()
}

/// A journal does not keep `--write`, so the edits of a migration are left to the user.
fn warn_of_stale_sources(journal: &Journal) {
    for step in pool::Repoint::combined(journal.pool_tasks().filter_map(pool::Task::repoint)) {
        output::progress(&format!(
            "warning: resume does not edit the source of {} in {}; make it select {} before the next deployment",
            step.object(),
            step.namespace,
            step.describe()
        ));
    }
}

/// Finds the journal to run. If there is none, an abort cleans up from the objects' annotations.
async fn find_journal(
    globals: &Globals,
    api: &Api,
    flow: &Flow<'_>,
    id: Option<&str>,
    intent: Intent,
) -> Result<ControlFlow<Exit, StoredJournal>> {
    let (is_abort, place) = (intent != Intent::Resume, journals::place(api, globals));
    let nothing = |message: String| {
        output::progress(&message);
        Ok(Break(flow.end(json!({"steps": []}), &[], Exit::Done)))
    };
    if let Some((kind, name)) = id.and_then(|id| id.split_once('/')) {
        let workload = journals::workload(api, globals, kind, name).await?;
        let (object, holder) = (workload.object(), leftovers::holder(&workload));
        if holder.is_empty() {
            return nothing(format!("refit does not hold {object}."));
        }
        return match leftovers::journal(api, &object.namespace, holder).await? {
            Some(record) if !record.journal.phase.is_finished() => Ok(Continue(record)),
            _ if is_abort => leftovers::release(flow, api, &[workload]).await.map(Break),
            _ => Err(Error::bad_input(format!(
                "the hold on {object} has no journal to resume; lift it with `refit abort {object} -n {}`",
                object.namespace
            ))),
        };
    }
    let node_operations = if is_abort { NodeOperations::Own } else { NodeOperations::All };
    let found = journals::find_unfinished(api, globals, id, node_operations).await;
    let has_no_journal =
        found.as_ref().map_or_else(|error| error.exit == Exit::BadInput, Vec::is_empty);
    if is_abort
        && has_no_journal
        && let Some(exit) = leftovers::abort(flow, api, globals.scope(Some(api)), id).await?
    {
        return Ok(Break(exit));
    }
    match &found?[..] {
        [] => nothing(format!("There is no unfinished operation {place}.")),
        [first, rest @ ..] if rest.iter().all(|other| other.batch_id() == first.batch_id()) => {
            Ok(Continue(first.clone()))
        }
        several => {
            let ids = words::list(several.iter().map(|record| &record.id));
            Err(Error::bad_input(format!("operations {ids} are unfinished; name one")))
        }
    }
}

async fn plan_terraform_edit(
    target: Target,
    StoredJournal { id, journal, .. }: &StoredJournal,
    cloud: Option<&dyn NodePoolProvider>,
) -> Result<Terraform> {
    let tasks_in_effect = match (journal.phase, journal.committed) {
        (Phase::RolledBack, Some(last)) => last + 1,
        (Phase::RolledBack, None) => 0,
        (Phase::RollingBack, _) => {
            return Err(Error::bad_input(format!(
                "operation {id} is rolling back; let that end without --terraform"
            )));
        }
        _ => journal.tasks.len(),
    };
    let tasks: Vec<_> =
        journal.tasks.iter().take(tasks_in_effect).filter_map(Task::on_pool).collect();
    let mut findings = Findings::default();
    let pools = match cloud {
        Some(cloud) => cloud.pools().await?,
        None => Vec::new(),
    };
    let provider = journal.cloud().map(CloudRef::provider);
    let context = Context { provider, cloud: journal.cloud(), pools: &pools, is_under_way: true };
    let files = Terraform::plan(target, &tasks, context, &mut findings)?;
    findings
        .warnings
        .iter()
        .for_each(|note| output::progress(&format!("warning: {}", note.message)));
    files.ok_or_else(|| match findings.blockers.first() {
        Some(refusal) => {
            Error { exit: Exit::Blocked, message: format!("{}; {}", refusal.message, refusal.fix) }
        }
        None => Error::bad_input(format!("operation {id} replaces no pool; leave out --terraform")),
    })
}

/// Anyone who can write a ConfigMap can write a journal, so all that it would do is shown.
fn preview(
    page: &mut Page,
    record: &StoredJournal,
    planned: &Journal,
    intent: Intent,
    exec: &ExecFlags,
) {
    let direction = if planned.phase == Phase::RollingBack { "roll back" } else { "finish" };
    page.line(format!("To {direction} operation {} in {}:", record.id, record.scope()));
    for task in
        planned.remaining().iter().map(|task| task.details()).filter(|text| !text.is_empty())
    {
        page.line(format!("  {task}"));
    }
    for saved in planned.saved.values() {
        let label = match saved {
            Saved::Rolling(_) => "so far",
            Saved::Drain(_) => "under way",
            _ => "saved in the journal, to be put back",
        };
        page.line(format!("  {label}: {}", saved.describe()));
    }
    exec.preview(page, planned);
    if planned.phase == Phase::RollingBack
        && planned.committed.is_some()
        && planned.cloud().is_some()
    {
        page.line("If its provider turns out not to have begun the deletion, the steps before that are taken back too.");
    }
    if intent == Intent::ForceAbort {
        page.line("Forced: only pending resizes are taken back, and what is saved put back. Templates stay as they are, and pods may be replaced.");
    } else {
        output::plan::steps(page, &planned.remaining_steps(record.scope()));
    }
}
