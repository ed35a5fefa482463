//! `--commit` and `--pull-request`, for every command that edits files.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::path::Path;

use async_trait::async_trait;
use clap::Args;
use refit_app::{SaveError, WriteBack};
use refit_files::FileChange;
use refit_git::{Commit, Committed, PullRequest, Request};
use refit_model::{ObjectRef, words};
use serde_json::{Value, json};

use crate::exit::{Error, Result};
use crate::output::{self, Page, live};

#[derive(Args)]
#[group(skip)]
pub(crate) struct CommitFlags {
    /// Commit the edits of files, and nothing else, on a branch
    #[arg(long)]
    commit: bool,
    /// Commit, push the branch, and open or update its pull request with gh or glab
    #[arg(long)]
    pull_request: bool,
    /// The branch to commit on [default: one under refit/, named after the change]
    #[arg(long, value_name = "NAME")]
    branch: Option<String>,
}

/// What a command was asked to commit.
pub(crate) struct CommitRequest<'a> {
    flags: &'a CommitFlags,
    verb: &'static str,
    path: &'a Path,
}

impl CommitFlags {
    /// `path` is what `--write` or `--terraform` names. `verb` begins the commit's subject.
    pub(crate) fn request<'a>(
        &'a self,
        verb: &'static str,
        path: Option<&'a Path>,
    ) -> Result<Option<CommitRequest<'a>>> {
        match (self.commit || self.pull_request, path) {
            (true, Some(path)) => Ok(Some(CommitRequest { flags: self, verb, path })),
            (true, None) => Err(Error::bad_input(
                "there are no edits to commit; name the files with --write, or a pool's with --terraform",
            )),
            (false, _) if self.branch.is_some() => {
                Err(Error::bad_input("--branch needs --commit or --pull-request"))
            }
            (false, _) => Ok(None),
        }
    }
}

impl CommitRequest<'_> {
    /// Fails if the commit cannot be made. `plan` is the text of its message.
    pub(crate) fn prepare<'a>(
        &self,
        objects: &BTreeSet<&ObjectRef>,
        plan: &str,
        files: &'a dyn WriteBack,
    ) -> Result<Option<Committing<'a>>> {
        let request = Request {
            path: self.path,
            subject: subject(self.verb, objects),
            body: anstream::adapter::strip_str(plan).to_string(),
            branch: self.flags.branch.as_deref(),
            pull_request: self.flags.pull_request,
        };
        // Git may ask for a password.
        let _terminal = live::lend_terminal();
        let commit = Commit::prepare(&request, &files.changes()).map_err(|error| {
            Error::bad_input(format!("cannot commit, so nothing was changed: {error}"))
        })?;
        Ok(commit.map(|commit| Committing { files, commit, outcome: RefCell::default() }))
    }
}

fn subject(verb: &str, objects: &BTreeSet<&ObjectRef>) -> String {
    let namespaces: BTreeSet<_> = objects.iter().map(|object| object.namespace.as_str()).collect();
    let what = if objects.len() > 2 {
        words::count(objects.len(), "object")
    } else {
        words::list(objects)
    };
    match Vec::from_iter(namespaces)[..] {
        [] | [""] => format!("{verb} {what}"),
        [namespace] => format!("{verb} {what} in {namespace}"),
        ref several => format!("{verb} {what} in {}", words::count(several.len(), "namespace")),
    }
}

/// The line under a plan that says what will be done in Git.
pub(crate) fn intention(committing: Option<&Committing>) -> String {
    let mut page = Page::default();
    match committing.map(|it| (it.commit.branch(), it.commit.destination())) {
        None => page.line("Git: there is no edit to commit."),
        Some((branch, None)) => page.line(format!("Git: commit the edits on the branch {branch}.")),
        Some((branch, Some((remote, base)))) => page.line(format!(
            "Git: commit the edits on the branch {branch}, push it to {remote}, and open a pull request for {base}."
        )),
    }
    page.finish()
}

/// Edits that are committed as they are saved.
pub(crate) struct Committing<'a> {
    files: &'a dyn WriteBack,
    commit: Commit,
    outcome: RefCell<Value>,
}

impl Committing<'_> {
    /// How far it got, for the JSON document.
    pub(crate) fn outcome(&self) -> Value {
        self.outcome.take()
    }
}

#[async_trait(?Send)]
impl WriteBack for Committing<'_> {
    fn diff(&self) -> String {
        self.files.diff()
    }

    fn changes(&self) -> Vec<FileChange> {
        self.files.changes()
    }

    async fn save(&self) -> std::result::Result<Vec<FileChange>, SaveError> {
        let saved = self.files.save().await?;
        let _terminal = live::lend_terminal();
        let committed = self.commit.make(&saved);
        let committed =
            committed.map_err(|error| format!("the edits are not committed: {error}"))?;
        self.outcome.replace(json!(committed));
        let Committed { branch, commit } = committed;
        output::progress(&format!(
            "Committed {commit:.7} on the branch {branch}, which is now checked out."
        ));

        let published = self.commit.publish().map_err(|error| {
            format!("the commit is not pushed: {error}; run the same command again")
        })?;
        if let Some(request) = published {
            self.outcome.borrow_mut()["pullRequest"] = json!(request);
            describe(request).lines().for_each(output::progress);
        }
        Ok(saved)
    }

    fn skipped_message(&self) -> &'static str {
        self.files.skipped_message()
    }
}

fn describe(request: PullRequest) -> String {
    match request {
        PullRequest::Opened { url } => format!("Opened {url}"),
        PullRequest::Updated { url } => format!("Updated {url}"),
        PullRequest::Pushed { url, problem } => {
            let problem = problem.map(|problem| problem + "\n").unwrap_or_default();
            let place = url.map_or("on its host.".to_owned(), |url| format!("at {url}"));
            format!("{problem}Pushed. Unless the branch has a pull request, open one {place}")
        }
    }
}
