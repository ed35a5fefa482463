//! A working tree, and the questions that are asked of it.

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::program::Run;
use crate::{Error, Result};

/// Each exists in the Git folder while an operation waits for the user.
const UNFINISHED: [&str; 5] =
    ["MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD", "rebase-merge", "rebase-apply"];

pub(crate) struct Repository {
    root: PathBuf,
}

impl Repository {
    /// The repository that holds this file or folder.
    pub(crate) fn around(path: &Path) -> Result<Self> {
        let path = resolve(path)?;
        let folder = path.ancestors().find(|path| path.is_dir()).unwrap_or(&path);
        let root = Self { root: folder.into() }.git(["rev-parse", "--show-toplevel"]).text()?;
        Ok(Self { root: resolve(root.as_ref())? })
    }

    pub(crate) fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.current_dir(&self.root);
        command
    }

    pub(crate) fn git<const N: usize>(&self, arguments: [&str; N]) -> Command {
        let mut git = self.command("git");
        git.args(arguments).env("GIT_LITERAL_PATHSPECS", "1");
        git
    }

    /// The path as Git spells it.
    pub(crate) fn relative(&self, file: &Path) -> Result<String> {
        let resolved = resolve(file)?;
        match resolved.strip_prefix(&self.root) {
            // A submodule is inside the folder too.
            Ok(path) if Self::around(file)?.root == self.root => {
                Ok(path.iter().map(|part| part.to_string_lossy()).collect::<Vec<_>>().join("/"))
            }
            _ => Err(Error::OtherRepository { file: file.into(), root: self.root.clone() }),
        }
    }

    pub(crate) fn config(&self, key: &str) -> Option<String> {
        self.git(["config", "--get", key]).found()
    }

    pub(crate) fn current_branch(&self) -> Option<String> {
        self.git(["branch", "--show-current"]).found()
    }

    pub(crate) fn object(&self, revision: &str) -> Result<String> {
        self.git(["rev-parse", "--verify", "--end-of-options", revision]).text()
    }

    pub(crate) fn tree_of(&self, commit: &str) -> Result<String> {
        self.object(&format!("{commit}^{{tree}}"))
    }

    pub(crate) fn is_ancestor(&self, commit: &str, of: &str) -> bool {
        self.git(["merge-base", "--is-ancestor", commit, of]).text().is_ok()
    }

    /// Whether merging `other` would change no file, as after it has been squashed into `commit`.
    pub(crate) fn has_changes_of(&self, commit: &str, other: &str) -> Result<bool> {
        let merged = self.git(["merge-tree", "--write-tree", commit, other]).found();
        Ok(merged == Some(self.tree_of(commit)?))
    }

    pub(crate) fn is_busy(&self) -> Result<bool> {
        let folder = PathBuf::from(self.git(["rev-parse", "--absolute-git-dir"]).text()?);
        Ok(UNFINISHED.iter().any(|name| folder.join(name).exists()))
    }
}

/// Follows links, also for a file that is yet to be written.
fn resolve(path: &Path) -> Result<PathBuf> {
    let resolved =
        std::path::absolute(path).and_then(|path| match (path.parent(), path.file_name()) {
            (Some(folder), Some(name)) if !path.exists() => Ok(folder.canonicalize()?.join(name)),
            _ => path.canonicalize(),
        });
    resolved.map_err(|source| Error::File { path: path.into(), source })
}
