//! What every changing command does with its plan: check, show, ask, run, report.

use std::cell::RefCell;
use std::io::{BufRead, BufReader, IsTerminal, stderr, stdin};

use refit_client::Api;
use refit_executor::{Event, Executor, JournalError, NodePoolProvider, Report, preflight};
use refit_files::ManifestEdit;
use refit_model::journal::{Phase, SchedulerSettings};
use refit_model::plan::{Operation, Plan, Verdict};
use refit_model::snapshot::Snapshot;
use serde_json::Value;

use crate::exit::{Error, Exit, Result};
use crate::flags::{Format, Globals, RunFlags};
use crate::interrupt::Interrupts;
use crate::output;
use crate::terraform::Terraform;

pub(crate) struct Flow<'a> {
    globals: &'a Globals,
    flags: &'a RunFlags,
    api: Option<&'a Api>,
    cloud: Option<&'a dyn NodePoolProvider>,
    scheduler: SchedulerSettings,
}

/// The user's own files, to be brought in line with the change.
#[derive(Clone, Copy)]
pub(crate) enum FileEdit<'a> {
    Manifest(&'a ManifestEdit),
    Terraform(&'a Terraform),
}

impl<'a> Flow<'a> {
    /// There is no `api` when planning from a file, which changes nothing.
    pub(crate) fn new(globals: &'a Globals, flags: &'a RunFlags, api: Option<&'a Api>) -> Self {
        Self { globals, flags, api, cloud: None, scheduler: SchedulerSettings::default() }
    }

    pub(crate) fn with_cloud(self, cloud: Option<&'a dyn NodePoolProvider>) -> Self {
        Self { cloud, ..self }
    }

    pub(crate) fn with_scheduler(self, scheduler: SchedulerSettings) -> Self {
        Self { scheduler, ..self }
    }

    /// `edit` is saved only once the cluster has the change.
    pub(crate) async fn carry_out(
        &self,
        snapshot: &Snapshot,
        mut plan: Plan,
        edit: Option<FileEdit<'_>>,
    ) -> Result {
        if let Some(api) = self.api.filter(|_| plan.verdict() != Verdict::Blocked) {
            for operation in &plan.operations {
                plan.findings.blockers.extend(preflight(api, snapshot, operation).await?);
            }
        }
        let diff = edit
            .map(FileEdit::diff)
            .filter(|diff| !diff.is_empty() && plan.verdict() != Verdict::Blocked);
        let (text, document) = (
            output::plan::text(&plan, diff.as_deref()),
            output::plan::json(&plan, diff.as_deref()),
        );
        self.show(&text);

        let has_work = !plan.operations.is_empty() || diff.is_some();
        let api = match self.api {
            _ if plan.verdict() == Verdict::Blocked => {
                return Ok(self.end(document, &[], Exit::Blocked));
            }
            Some(api) if has_work && !self.flags.dry_run => api,
            _ => return Ok(self.end(document, &[], Exit::Done)),
        };
        self.confirm(api, &text)?;

        let mut reports = Vec::new();
        let ran = self
            .execute(api, async |executor| run_all(executor, &plan.operations, &mut reports).await);
        let exit = match (ran.await, &reports[..]) {
            (Err(error), []) => return Err(error),
            (Err(error), _) => {
                output::error(&error, Format::Text);
                Exit::Failed
            }
            (Ok(()), []) => Exit::Done,
            (Ok(()), [only]) => Exit::after(only, false),
            // An earlier namespace has been changed, so nothing now counts as blocked.
            (Ok(()), all) if all.iter().all(has_succeeded) => Exit::Done,
            (Ok(()), _) => Exit::Failed,
        };
        for skipped in &plan.operations[reports.len()..] {
            output::progress(&format!("Namespace {} was not finished.", skipped.namespace));
        }
        let is_in_force =
            reports.iter().filter(|report| report.record.journal.phase == Phase::Done).count()
                == plan.operations.len();
        let saved = match edit {
            Some(edit) if is_in_force => edit.save(self.cloud).await,
            Some(FileEdit::Manifest(_)) => Err("the file was not written".to_owned()),
            Some(FileEdit::Terraform(_)) => Err("the Terraform files were not written; if the old pool goes, do not apply before `refit resume ID --terraform DIR`".to_owned()),
            None => Ok(()),
        };
        if let Err(problem) = &saved {
            output::error(&Error::failed(problem), Format::Text);
        }
        Ok(self.end(
            document,
            &reports,
            if saved.is_err() && exit == Exit::Done { Exit::Failed } else { exit },
        ))
    }

    pub(crate) fn is_dry_run(&self) -> bool {
        self.flags.dry_run
    }

    /// With `-o json`, standard output holds one document, written at the end.
    pub(crate) fn show(&self, text: &str) {
        if self.globals.output == Format::Text {
            output::result(text);
        }
    }

    pub(crate) fn end(&self, document: Value, reports: &[Report], exit: Exit) -> Exit {
        output::report::finish(self.globals.output, document, reports);
        exit
    }

    /// `plan` is shown again where it did not reach the terminal.
    pub(crate) fn confirm(&self, api: &Api, plan: &str) -> Result<()> {
        if self.flags.yes {
            return Ok(());
        }
        let mut keyboard = keyboard().ok_or_else(|| {
            Error::bad_input("there is no terminal to ask on; add --yes to go ahead, or --dry-run")
        })?;
        if self.globals.output == Format::Json || !std::io::stdout().is_terminal() {
            output::styled_progress(plan);
        }
        output::prompt(&format!("Go ahead in context {}? [y/N] ", api.context()));
        let mut answer = String::new();
        keyboard.read_line(&mut answer).map_err(Error::failed)?;
        let agreed = matches!(answer.trim().to_lowercase().as_str(), "y" | "yes");
        agreed.then_some(()).ok_or_else(|| Error::failed("cancelled; nothing was changed"))
    }

    /// Runs `work` with progress shown and Ctrl-C turned into a rollback.
    pub(crate) async fn execute<T>(
        &self,
        api: &Api,
        work: impl AsyncFnOnce(&Executor) -> std::result::Result<T, JournalError>,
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
            output::report::event(&event);
        };
        let executor = Executor {
            api,
            cloud: self.cloud,
            replanner: &refit_app::Planner,
            home: self.globals.namespace(Some(api)),
            timeout: self.flags.timeout,
            scheduler: self.scheduler.clone(),
            interrupted: first,
            report: &report,
        };
        tokio::select! {
            result = work(&executor) => Ok(result?),
            _ = second => Err(Error::failed(format!("left unfinished{}", current.borrow()))),
        }
    }
}

/// Stops at the first that does not succeed. One that makes room keeps it until the later ones end.
async fn run_all(
    executor: &Executor<'_>,
    operations: &[Operation],
    reports: &mut Vec<Report>,
) -> std::result::Result<(), JournalError> {
    for (index, operation) in operations.iter().enumerate() {
        if !reports.iter().all(has_succeeded) {
            break;
        }
        if operation.keeps_room() {
            let (mut later, mut ran) = (Vec::new(), Ok(()));
            let rest = Box::pin(async {
                ran = run_all(executor, &operations[index + 1..], &mut later).await;
            });
            reports.push(executor.start_around(operation, Some(rest)).await?);
            reports.append(&mut later);
            return ran;
        }
        reports.push(executor.start(operation).await?);
    }
    Ok(())
}

fn has_succeeded(report: &Report) -> bool {
    Exit::after(report, false) == Exit::Done
}

impl FileEdit<'_> {
    fn diff(self) -> String {
        match self {
            Self::Manifest(edit) => edit.diff(),
            Self::Terraform(files) => files.diff.clone(),
        }
    }

    async fn save(self, cloud: Option<&dyn NodePoolProvider>) -> std::result::Result<(), String> {
        let saved = match self {
            Self::Manifest(edit) => edit.save().map_err(|error| error.to_string()),
            Self::Terraform(files) => files.save(cloud).await,
        };
        saved.map_err(|problem| format!("the cluster has the new size, but {problem}"))
    }
}

/// Standard input may be the manifests, so the terminal itself is the second choice.
fn keyboard() -> Option<Box<dyn BufRead>> {
    if stdin().is_terminal() {
        return Some(Box::new(stdin().lock()));
    }
    let device = if cfg!(windows) { "CONIN$" } else { "/dev/tty" };
    let terminal = std::fs::File::open(device).ok().filter(|_| stderr().is_terminal())?;
    Some(Box::new(BufReader::new(terminal)))
}
