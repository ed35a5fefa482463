//! Chooses the branch, checks that the commit can be made, and makes it.

use std::path::Path;

use refit_files::FileChange;
use serde::Serialize;

use crate::program::Run;
use crate::pull_request::{self, PullRequest};
use crate::remote::{Remote, head};
use crate::repository::Repository;
use crate::{Error, Result, edits};

const BRANCH_PREFIX: &str = "refit/";
const MAX_SLUG_LENGTH: usize = 50;
const TRAILER: &str = "Generated-by: refit";

pub struct Request<'a> {
    /// The file or folder that the user named.
    pub path: &'a Path,
    /// It names the branch too, so it must not depend on the sizes.
    pub subject: String,
    pub body: String,
    pub branch: Option<&'a str>,
    pub pull_request: bool,
}

/// A commit that has been checked, and can be made once the files are saved.
pub struct Commit {
    repository: Repository,
    message: String,
    branch: String,
    start: Option<String>,
    remote: Option<Remote>,
}

#[derive(Debug, Serialize)]
pub struct Committed {
    pub branch: String,
    pub commit: String,
}

impl Commit {
    /// Finds what would stand in the way, before the cluster is touched. It moves no branch.
    ///
    /// `None` if there is nothing to commit, and no earlier commit to open a pull request for.
    pub fn prepare(request: &Request, changes: &[FileChange]) -> Result<Option<Self>> {
        let repository = Repository::around(changes.first().map_or(request.path, |it| &it.path))?;
        let current = repository.current_branch();
        let branch = match (request.branch, &current) {
            (Some(name), _) => repository.git(["check-ref-format", "--branch", name]).text()?,
            (None, Some(current)) if current.starts_with(BRANCH_PREFIX) => current.clone(),
            (None, _) => branch_name(&repository, request)?,
        };
        let is_current = current.as_ref() == Some(&branch);
        if changes.is_empty() && !(is_current && request.pull_request) {
            return Ok(None);
        }
        let start = if is_current { repository.config(&start_key(&branch)) } else { current };
        let remote =
            request.pull_request.then(|| Remote::ask(&repository, &branch, start.as_deref()));
        let message = format!("{}\n\n{}\n\n{TRAILER}\n", request.subject, request.body.trim());
        let commit = Self { repository, message, branch, start, remote: remote.transpose()? };
        // Those who name the branch that they are on mean to push what it has.
        if request.pull_request && !(is_current && request.branch.is_some()) {
            commit.refuse_unpushed()?;
        }
        if !is_current && !commit.branch.starts_with(BRANCH_PREFIX) {
            commit.refuse_other_history()?;
        }
        commit.build(changes, false)?;
        Ok(Some(commit))
    }

    pub fn branch(&self) -> &str {
        &self.branch
    }

    /// The remote, and the branch there that the pull request is for.
    pub fn destination(&self) -> Option<(&str, &str)> {
        self.remote.as_ref().map(|remote| (remote.name.as_str(), remote.base.as_str()))
    }

    /// Commits the saved edits, and leaves the checkout on the branch.
    pub fn make(&self, saved: &[FileChange]) -> Result<Committed> {
        let (repository, branch) = (&self.repository, self.branch.as_str());
        let mut signing = repository.git(["config", "--type=bool", "commit.gpgSign"]);
        let commit = self.build(saved, signing.found().as_deref() == Some("true"))?;
        saved.iter().try_for_each(|change| edits::stage(repository, change))?;
        if repository.current_branch().as_deref() == Some(branch) {
            repository.git(["update-ref", "-m", "refit: commit", "HEAD", &commit]).text()?;
        } else {
            // The commit descends from the branch, so this only moves it forward.
            repository.git(["branch", "--force", "--no-track", branch, &commit]).text()?;
            if let Some(start) = &self.start {
                repository.git(["config", &start_key(branch), start]).text()?;
            }
            repository
                .git(["symbolic-ref", "-m", "refit: switch", "HEAD", &head(branch)])
                .text()?;
        }
        Ok(Committed { branch: branch.to_owned(), commit })
    }

    /// Pushes the branch, and opens or updates its pull request. `None` if none was asked for.
    pub fn publish(&self) -> Result<Option<PullRequest>> {
        let Some(remote) = &self.remote else { return Ok(None) };
        remote.push(&self.repository, &self.branch)?;
        let mut log = self.repository.git(["log", "-z", "--format=%B", "--no-show-signature"]);
        log.args([&format!("--grep=^{TRAILER}$"), "--ignore-missing", &head(&self.branch)]);
        let log = log.arg(format!("^refs/remotes/{}/{}", remote.name, remote.base)).text()?;
        let messages: Vec<_> = log.split_terminator('\0').collect();
        let messages = if messages.is_empty() { vec![self.message.as_str()] } else { messages };
        Ok(Some(pull_request::open(&self.repository, remote, &self.branch, &messages)))
    }

    /// A commit of HEAD with the edits, from which the branch can be reached here and on the remote.
    fn build(&self, changes: &[FileChange], is_signed: bool) -> Result<String> {
        let repository = &self.repository;
        if repository.is_busy()? {
            return Err(Error::Busy);
        }
        let start = repository.object("HEAD")?;
        let tree = edits::tree_with(repository, &start, changes)?;
        let commit_on = |parents: &[String], is_signed: bool| {
            let mut commit = repository.git(["commit-tree", &tree]);
            commit.args(parents.iter().flat_map(|parent| ["-p", parent]));
            commit.args(is_signed.then_some("--gpg-sign")).text_from(self.message.as_bytes())
        };
        let mut parents = vec![start.clone()];
        let edited = commit_on(&parents, false)?;
        for tip in self.tips() {
            if parents.iter().any(|parent| repository.is_ancestor(&tip, parent)) {
                continue;
            }
            // An earlier run's branch can go on if that undoes nothing that it holds.
            if !repository.has_changes_of(&start, &tip)?
                && !repository.has_changes_of(&edited, &tip)?
            {
                return Err(Error::Diverged(self.branch.clone()));
            }
            parents.retain(|parent| !repository.is_ancestor(parent, &tip));
            parents.push(tip);
        }
        match &parents[..] {
            [only] if repository.tree_of(only)? == tree => Ok(only.clone()),
            _ => commit_on(&parents, is_signed),
        }
    }

    /// The commits that the branch has here and on the remote, where it exists.
    fn tips(&self) -> Vec<String> {
        let local = self.repository.object(&head(&self.branch)).ok();
        local.into_iter().chain(self.remote.as_ref().and_then(|it| it.tip.clone())).collect()
    }

    /// The commit is made on HEAD, so a branch that is behind would get all of HEAD's commits too.
    /// That is right only for a branch that refit made.
    fn refuse_other_history(&self) -> Result<()> {
        let repository = &self.repository;
        if repository.config(&start_key(&self.branch)).is_some() {
            return Ok(());
        }
        for tip in self.tips() {
            let message = repository.git(["log", "-1", "--format=%B", &tip, "--"]).text()?;
            let is_proposal = self.remote.is_some() && message.ends_with(TRAILER);
            if !is_proposal && !repository.is_ancestor("HEAD", &tip) {
                return Err(Error::Behind(self.branch.clone()));
            }
        }
        Ok(())
    }

    fn refuse_unpushed(&self) -> Result<()> {
        let mut log = self.repository.git(["log", "-1", "--format=%h", "--no-show-signature"]);
        log.args(["--invert-grep", &format!("--grep=^{TRAILER}$"), "HEAD", "--not", "--remotes"]);
        log.found().map_or(Ok(()), |commit| Err(Error::Unpushed(commit)))
    }
}

/// `gh` reads this setting too, as the base of the branch's pull request.
fn start_key(branch: &str) -> String {
    format!("branch.{branch}.gh-merge-base")
}

/// The same for each run on the same objects and path. The hash tells two environments apart.
fn branch_name(repository: &Repository, request: &Request) -> Result<String> {
    let subject = request.subject.to_ascii_lowercase();
    let words = subject.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    let mut slug = words.collect::<Vec<_>>().join("-");
    slug.truncate(MAX_SLUG_LENGTH);
    let key = format!("{}\n{subject}", repository.relative(request.path).unwrap_or_default());
    let hash = repository.git(["hash-object", "--stdin"]).text_from(key.as_bytes())?;
    Ok(format!("{BRANCH_PREFIX}{}-{hash:.6}", slug.trim_end_matches('-')))
}
