//! Commits refit's edits on a branch, and opens a pull request for them, with the user's own `git`,
//! `gh` and `glab`.
//!
//! A commit is built from the edits themselves and not from the working tree, so the user's other
//! changes stay out of it, even those in the same file. No commit is ever rewritten.

mod commit;
mod contents;
mod edits;
mod program;
mod pull_request;
mod remote;
mod repository;

use std::path::PathBuf;

pub use commit::{Commit, Committed, Request};
pub use contents::commit_has;
pub use pull_request::PullRequest;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot run {program}: {source}")]
    NotRun { program: String, source: std::io::Error },
    #[error("`{command}` failed: {message}")]
    Failed { command: String, message: String },
    #[error("{}: {source}", path.display())]
    File { path: PathBuf, source: std::io::Error },
    #[error("{} is outside the Git repository {}, and one commit cannot hold both", file.display(), root.display())]
    OtherRepository { file: PathBuf, root: PathBuf },
    #[error(
        "{0} has never been committed; commit it first, so that this commit holds only the new size"
    )]
    Untracked(String),
    #[error("{0} has uncommitted changes in or next to the lines to edit; commit or stash them")]
    Overlap(String),
    #[error("a merge, rebase, cherry-pick or revert is under way; finish or abort it")]
    Busy,
    #[error(
        "the branch {0} has changes that this checkout lacks; switch to it, pull, and run this again, or name another with --branch"
    )]
    Diverged(String),
    #[error(
        "the branch {0} would get this checkout's other commits too; switch to it and run this again, or name another with --branch"
    )]
    Behind(String),
    #[error(
        "refit never pushes to {0}, which the pull request is for or which is the default branch; name another with --branch"
    )]
    ProtectedBranch(String),
    #[error(
        "the pull request would include commits that you have not pushed, such as {0}; push them first, or use --commit"
    )]
    Unpushed(String),
    #[error(
        "the remote {0} does not say which its default branch is; push a branch to it first, or use --commit"
    )]
    NoDefaultBranch(String),
}

type Result<T, E = Error> = std::result::Result<T, E>;
