//! Asks the user's Git repository whether a commit has the files that refit saved.

use std::path::Path;
use std::process::Stdio;

use async_trait::async_trait;
use refit_executor::Checkout;
use refit_files::FileChange;
use tokio::process::Command;

pub(crate) struct SavedFiles(pub Vec<FileChange>);

#[async_trait(?Send)]
impl Checkout for SavedFiles {
    /// It compares contents, as a squash or a rebase gives the edit another commit.
    async fn is_in(&self, commit: &str) -> bool {
        // It comes from the cluster, and must not be taken for an option.
        if commit.is_empty() || !commit.bytes().all(|byte| byte.is_ascii_hexdigit()) {
            return false;
        }
        for FileChange { path, after, .. } in &self.0 {
            if content_at(commit, path).await.as_ref() != Some(after) {
                return false;
            }
        }
        true
    }
}

async fn content_at(commit: &str, path: &Path) -> Option<Vec<u8>> {
    let path = path.canonicalize().ok()?;
    let (folder, name) = (path.parent()?, path.file_name()?.to_str()?);
    if git(folder, &["cat-file", "-e", commit]).await.is_none() {
        git(folder, &["fetch", "--quiet"]).await?;
    }
    git(folder, &["cat-file", "--filters", &format!("{commit}:./{name}")]).await
}

async fn git(folder: &Path, arguments: &[&str]) -> Option<Vec<u8>> {
    let mut git = Command::new("git");
    git.current_dir(folder).args(arguments).env("GIT_TERMINAL_PROMPT", "0");
    let output = git.stdin(Stdio::null()).kill_on_drop(true).output().await.ok()?;
    output.status.success().then_some(output.stdout)
}
