//! The terminal's side of a command that changes something: show the plan, ask, report progress
//! and the outcome. The work itself is done by [`refit_app`].

use std::cell::{LazyCell, RefCell};
use std::fs::File;
use std::io::{BufRead, BufReader, IsTerminal, Read, stderr, stdin};
use std::time::Duration;

use refit_app::{Applied, WriteBack, WriteBackError};
use refit_client::Api;
use refit_executor::{
    Event, Executor, Initiator, NodeCommand, NodePoolProvider, Report, StoredJournal,
};
use refit_model::journal::{Phase, SchedulerSettings};
use refit_model::plan::{Change, Operation, Plan, Task, Verdict};
use refit_model::snapshot::Snapshot;
use refit_model::summary::Summary;
use refit_model::{Code, words};
use serde_json::Value;

use crate::commit::{self, CommitRequest};
use crate::exit::{Error, Exit, Result};
use crate::flags::{Format, Globals, RunFlags, SyncFlags};
use crate::interrupt::Interrupts;
use crate::output::events::EventPrinter;
use crate::output::steps::FEW_STEPS;
use crate::output::{self, live};

/// Answers are read from here when standard input holds manifests.
const TERMINAL: &str = if cfg!(windows) { "CONIN$" } else { "/dev/tty" };

pub(crate) struct Flow<'a> {
    globals: &'a Globals,
    flags: &'a RunFlags,
    api: Option<&'a Api>,
    cloud: Option<&'a dyn NodePoolProvider>,
    node_command: Option<&'a NodeCommand>,
    scheduler: SchedulerSettings,
    commit: Option<CommitRequest<'a>>,
    suspend_sync: Option<Duration>,
    /// Whether `--check` fails on a plan that works but has something to change.
    checks_drift: bool,
    /// The plan has been through [`refit_app::review`] already.
    is_reviewed: bool,
    /// The plan changes no cluster, and its changes are those of the files.
    is_files_only: bool,
    /// The advice that the plan follows. A document has its fields too.
    advice: Option<Value>,
    /// What the user must do once the plan has run.
    remainder: Vec<String>,
}

impl<'a> Flow<'a> {
    /// There is no `api` when planning from a file, which changes nothing.
    pub(crate) fn new(globals: &'a Globals, flags: &'a RunFlags, api: Option<&'a Api>) -> Self {
        Self {
            globals,
            flags,
            api,
            cloud: None,
            node_command: None,
            scheduler: SchedulerSettings::default(),
            commit: None,
            suspend_sync: None,
            checks_drift: false,
            is_reviewed: false,
            is_files_only: false,
            advice: None,
            remainder: Vec::new(),
        }
    }

    pub(crate) fn with_cloud(self, cloud: Option<&'a dyn NodePoolProvider>) -> Self {
        Self { cloud, ..self }
    }

    pub(crate) fn with_node_command(self, node_command: Option<&'a NodeCommand>) -> Self {
        Self { node_command, ..self }
    }

    pub(crate) fn with_scheduler(self, scheduler: SchedulerSettings) -> Self {
        Self { scheduler, ..self }
    }

    pub(crate) fn with_commit(self, commit: Option<CommitRequest<'a>>) -> Self {
        Self { commit, ..self }
    }

    pub(crate) fn with_sync(self, flags: &SyncFlags) -> Self {
        Self { suspend_sync: flags.suspend_sync, ..self }
    }

    pub(crate) fn checking_drift(self) -> Self {
        Self { checks_drift: true, ..self }
    }

    pub(crate) fn reviewed(self) -> Self {
        Self { is_reviewed: true, ..self }
    }

    pub(crate) fn for_files_only(self) -> Self {
        Self { is_files_only: true, ..self }
    }

    pub(crate) fn after_advice(self, document: Value) -> Self {
        Self { advice: Some(document), ..self }
    }

    pub(crate) fn with_remainder(self, remainder: Vec<String>) -> Self {
        Self { remainder, ..self }
    }

    /// Checks and shows the plan and, unless this is a dry run, asks and applies it.
    pub(crate) async fn carry_out(
        &self,
        snapshot: &Snapshot,
        mut plan: Plan,
        write_back: Option<&dyn WriteBack>,
    ) -> Result {
        self.review(snapshot, &mut plan).await?;
        let diff = write_back.map(WriteBack::diff).filter(|diff| !diff.is_empty());
        let render = if self.is_files_only { output::plan::of_files } else { output::plan::text };
        let committing = match (&self.commit, write_back) {
            (Some(request), Some(files)) if plan.verdict() != Verdict::Blocked => {
                let objects = plan.changes.iter().flat_map(Change::objects).collect();
                let message = render(&plan, None, Format::Text);
                request.prepare(&objects, &message, files)?
            }
            _ => None,
        };
        // An earlier run's commit may still have to be pushed.
        let is_idle = plan.operations.is_empty() && diff.is_none() && committing.is_none();
        if is_idle && plan.changes.iter().all(Change::is_empty) {
            plan.findings.blockers.extend(std::mem::take(&mut plan.left_out));
        }
        let is_blocked = plan.verdict() == Verdict::Blocked;
        let diff = diff.filter(|_| !is_blocked);
        let write_back = committing.as_ref().map(|it| it as _).or(write_back);
        // The plan of a whole cluster is large, so it is rendered only in the forms that are shown.
        let text = LazyCell::new(|| {
            let mut text = render(&plan, diff.as_deref(), self.globals.output);
            if self.commit.is_some() && !is_blocked {
                text += &commit::intention(committing.as_ref());
            }
            text
        });
        let mut document = Value::Null;
        if self.globals.output.is_text() {
            output::result(&text);
        } else {
            document = output::plan::json(&plan, diff.as_deref());
            self.advice.iter().for_each(|advice| add_advice(&mut document, advice));
        }

        if self.flags.check {
            return Ok(self.end(document, &[], self.check(&plan)));
        }
        let has_work = !plan.operations.is_empty() || diff.is_some() || committing.is_some();
        let api = match self.api {
            _ if is_blocked => return Ok(self.end(document, &[], Exit::Blocked)),
            Some(api) if has_work && !self.flags.is_dry_run() => api,
            _ => return Ok(self.end(document, &[], Exit::Done)),
        };
        self.confirm(api, &text)?;

        let is_long = self.globals.output != Format::Wide && plan.steps().len() > FEW_STEPS;
        let printer = EventPrinter::new(is_long)
            .side_by_side(plan.operations.iter().any(|it| it.wave.is_some()));
        let Applied { reports, error, write_back_error } = self
            .execute_with(&printer, api, async |executor| {
                refit_app::apply(executor, &plan.operations, write_back).await
            })
            .await?;
        let mut exit = match (error, &reports[..]) {
            (Some(error), []) => return Err(error.into()),
            (Some(error), _) => {
                late_error(&mut document, &error.into());
                Exit::Failed
            }
            (None, [only]) => Exit::after(only, Phase::Done),
            (None, all) if all.iter().all(|report| report.ended_cleanly(Phase::Done)) => Exit::Done,
            // An earlier namespace has been changed, so this no longer counts as blocked.
            (None, _) => Exit::Failed,
        };
        say_what_never_began(&plan.operations[reports.len()..]);
        if let Some(committing) = &committing {
            document["git"] = committing.outcome();
        }
        if let Some(error) = write_back_error {
            self.report_unwritten(&mut document, error, &reports);
            if exit == Exit::Done {
                exit = Exit::Failed;
            }
        }
        self.end(document, &reports, exit);
        for task in self.remainder.iter().filter(|_| exit == Exit::Done) {
            output::progress(&format!("Left to do: {task}."));
        }
        Ok(exit)
    }

    async fn review(&self, snapshot: &Snapshot, plan: &mut Plan) -> Result<()> {
        match self.api {
            None if self.suspend_sync.is_some() => {
                return Err(Error::bad_input(
                    "a snapshot has nothing of Argo CD's or Flux's own; leave out --suspend-sync or --from",
                ));
            }
            Some(api) if !self.is_reviewed => {
                refit_app::review(api, snapshot, plan, self.suspend_sync).await?;
                if self.checks_drift {
                    refit_app::warn_of_uncommitted(api, plan).await;
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn report_unwritten(&self, document: &mut Value, error: WriteBackError, reports: &[Report]) {
        let is_skipped = matches!(error, WriteBackError::Skipped(_));
        let error = match error {
            WriteBackError::Failed(problem) if self.is_files_only => Error::failed(problem),
            error => Error::failed(error),
        };
        late_error(document, &error);
        let is_kept = |it: &&StoredJournal| {
            // A blocked operation's journal is gone, and making room changes nothing that files have.
            it.journal.batch.is_some()
                && matches!(it.journal.phase, Phase::Running | Phase::Done)
                && !it.journal.tasks.iter().any(Task::keeps_room)
        };
        if let Some(record) =
            reports.iter().map(|report| &report.record).find(is_kept).filter(|_| is_skipped)
        {
            output::progress(&output::report::how_to_write(record));
        }
    }

    /// The answer to `--check`, with the reason for a no on standard error.
    fn check(&self, plan: &Plan) -> Exit {
        let differing = Summary::of(plan).objects;
        let reason = match plan.verdict() {
            Verdict::Blocked => "the plan is blocked".to_owned(),
            _ if !plan.left_out.is_empty() => "some of it is left out".to_owned(),
            _ if self.checks_drift && differing > 0 => {
                format!("applying would change {}", words::count(differing, "object"))
            }
            _ if plan.findings.warnings.iter().any(|found| found.code == Code::Uncommitted) => {
                "pods have a size that their manifest lacks".to_owned()
            }
            Verdict::Unknown => "cannot tell whether the plan works".to_owned(),
            Verdict::Works => return Exit::Done,
        };
        output::progress(&format!("Check failed: {reason}."));
        Exit::Blocked
    }

    /// Shows what is about to be done and asks. Returns false for a dry run.
    pub(crate) fn approve(&self, api: &Api, text: &str) -> Result<bool> {
        self.show(text);
        if self.flags.check {
            // Unfinished work has no verdict, and cannot tell is not a yes.
            let message = "the check failed: there is unfinished work".to_owned();
            return Err(Error { exit: Exit::Blocked, message });
        }
        if self.flags.is_dry_run() {
            return Ok(false);
        }
        self.confirm(api, text).map(|()| true)
    }

    /// With `-o json` or `-o yaml`, standard output holds one document, written at the end.
    fn show(&self, text: &str) {
        if self.globals.output.is_text() {
            output::result(text);
        }
    }

    pub(crate) fn end(&self, document: Value, reports: &[Report], exit: Exit) -> Exit {
        output::report::finish(self.globals.output, document, reports);
        exit
    }

    /// Repeats `plan` on standard error if standard output is not showing it.
    fn confirm(&self, api: &Api, plan: &str) -> Result<()> {
        if self.flags.yes {
            return Ok(());
        }
        let terminal: Box<dyn Read> = if stdin().is_terminal() {
            Box::new(stdin())
        } else {
            // A script whose streams are all redirected must fail rather than wait for an answer.
            let terminal = File::open(TERMINAL).ok().filter(|_| stderr().is_terminal());
            Box::new(terminal.ok_or_else(|| {
                Error::bad_input(
                    "there is no terminal to ask on; add --yes to go ahead, or --dry-run",
                )
            })?)
        };
        if !self.globals.output.is_text() || !std::io::stdout().is_terminal() {
            output::styled_progress(plan);
        }
        output::prompt(&format!("Go ahead in context {}? [y/N] ", api.context()));
        let mut answer = String::new();
        BufReader::new(terminal).read_line(&mut answer).map_err(Error::failed)?;
        let agreed = matches!(answer.trim().to_lowercase().as_str(), "y" | "yes");
        agreed.then_some(()).ok_or_else(|| Error::failed("cancelled; nothing was changed"))
    }

    /// Runs `work` with progress shown and Ctrl-C turned into a rollback.
    pub(crate) async fn execute<T>(
        &self,
        api: &Api,
        work: impl AsyncFnOnce(&Executor) -> T,
    ) -> Result<T> {
        self.execute_with(&EventPrinter::default(), api, work).await
    }

    async fn execute_with<T>(
        &self,
        printer: &EventPrinter,
        api: &Api,
        work: impl AsyncFnOnce(&Executor) -> T,
    ) -> Result<T> {
        let acknowledge = || {
            output::progress(
                "Interrupted. Putting back what can be put back; interrupt again to leave at once.",
            )
        };
        let Interrupts { first, second } = Interrupts::catch(acknowledge).map_err(Error::failed)?;
        let current = RefCell::new(String::new());
        let report = |event: Event| {
            if let Event::Started { id, namespace } = &event {
                current.replace(format!(
                    "; finish it with `refit resume {id} -n {namespace}` or `refit abort`"
                ));
            }
            printer.print(&event);
        };
        let initiator = Initiator::User { namespace: self.globals.namespace(Some(api)) };
        let executor = Executor {
            cloud: self.cloud,
            node_command: self.node_command,
            timeout: self.flags.timeout,
            scheduler: self.scheduler.clone(),
            interrupted: first,
            ..refit_app::executor(api, initiator, &report)
        };
        tokio::select! {
            result = live::during(Box::pin(work(&executor))) => Ok(result),
            _ = second => Err(Error::failed(format!("left unfinished{}", current.borrow()))),
        }
    }
}

/// Lists that both have, such as `warnings`, are joined. Otherwise the plan's field wins.
fn add_advice(document: &mut Value, advice: &Value) {
    for (key, value) in advice.as_object().into_iter().flatten() {
        match (&mut document[key], value) {
            (Value::Array(own), Value::Array(more)) => own.extend(more.iter().cloned()),
            (own @ Value::Null, _) => own.clone_from(value),
            _ => {}
        }
    }
    if document["leftOut"].is_null() {
        document["leftOut"] = Value::Array(Vec::new());
    }
}

fn say_what_never_began(operations: &[Operation]) {
    if operations.iter().any(|operation| operation.wave.is_some()) {
        return output::progress(&output::report::never_began(operations.len()));
    }
    for skipped in operations {
        output::progress(&format!("Namespace {} was not finished.", skipped.namespace));
    }
}

/// For an error after something was done, which goes into the document beside the results.
fn late_error(document: &mut Value, error: &Error) {
    output::error(error, Format::Text);
    document["error"] = error.message.as_str().into();
}
