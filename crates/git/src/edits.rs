//! Makes refit's edits to the copies of files that Git holds, which may differ from the working tree.

use std::fs;
use std::path::Path;
use std::process::Command;

use refit_files::FileChange;
use tempfile::TempDir;

use crate::program::Run;
use crate::repository::Repository;
use crate::{Error, Result};

const PLAIN_FILE: &str = "100644";

/// The tree of `commit` with the edits, and nothing else that is in the working tree or the index.
pub(crate) fn tree_with(
    repository: &Repository,
    commit: &str,
    changes: &[FileChange],
) -> Result<String> {
    let scratch = scratch()?;
    let file = scratch.path().join("index");
    let index = Index { repository, file: Some(&file) };
    index.git(["read-tree", commit]).text()?;
    changes.iter().try_for_each(|change| index.edit(change))?;
    index.git(["write-tree"]).text()
}

/// Makes the edit in the user's index, which would otherwise undo it with their next commit.
pub(crate) fn stage(repository: &Repository, change: &FileChange) -> Result<()> {
    Index { repository, file: None }.edit(change)
}

struct Index<'a> {
    repository: &'a Repository,
    /// `None` for the user's own.
    file: Option<&'a Path>,
}

impl Index<'_> {
    fn git<const N: usize>(&self, arguments: [&str; N]) -> Command {
        let mut git = self.repository.git(arguments);
        git.envs(self.file.map(|file| ("GIT_INDEX_FILE", file)));
        git
    }

    fn edit(&self, change: &FileChange) -> Result<()> {
        let path = self.repository.relative(&change.path)?;
        let entry = self.git(["ls-files", "--stage", "--", &path]).text()?;
        // The path selects the user's filters, such as for line endings.
        let filtered = format!("--path={path}");
        let (mode, blob) = match (&entry.split(' ').collect::<Vec<_>>()[..], &change.before) {
            ([mode, stored, ..], before) => {
                let before = before.as_deref().unwrap_or_default();
                let is_verbatim = self.content(stored)? == before;
                let filters = if is_verbatim { "--no-filters" } else { &filtered };
                let (before, after) =
                    (self.store(before, filters)?, self.store(&change.after, filters)?);
                (*mode, self.merge(&path, stored, &before, after)?)
            }
            (_, None) => (PLAIN_FILE, self.store(&change.after, &filtered)?),
            (_, Some(_)) => return Err(Error::Untracked(path)),
        };
        self.git(["update-index", "--add", "--cacheinfo", mode, &blob, &path]).text().map(drop)
    }

    /// The blob `stored`, changed as `before` was changed to `after`.
    fn merge(&self, path: &str, stored: &str, before: &str, after: String) -> Result<String> {
        if stored == before {
            return Ok(after);
        }
        let (scratch, mut merge) = (scratch()?, self.git(["merge-file", "--stdout"]));
        for blob in [stored, before, &after] {
            let path = scratch.path().join(blob);
            merge.arg(&path);
            fs::write(&path, self.content(blob)?).map_err(|source| Error::File { path, source })?;
        }
        let merged = merge.bytes(&[]).map_err(|_| Error::Overlap(path.to_owned()))?;
        self.store(&merged, "--no-filters")
    }

    fn store(&self, content: &[u8], filters: &str) -> Result<String> {
        self.git(["hash-object", "-w", "--stdin", filters]).text_from(content)
    }

    fn content(&self, blob: &str) -> Result<Vec<u8>> {
        self.git(["cat-file", "blob", blob]).bytes(&[])
    }
}

fn scratch() -> Result<TempDir> {
    TempDir::new().map_err(|source| Error::File { path: std::env::temp_dir(), source })
}
