//! Asks whether a commit has the files that refit saved.
//!
//! This is asynchronous so that dropping it, as Ctrl-C does, ends a fetch that hangs.

use std::path::Path;
use std::process::Stdio;

use refit_files::FileChange;
use tokio::process::Command;

/// It compares contents, as a squash or a rebase gives the edit another commit.
pub async fn commit_has(commit: &str, files: &[FileChange]) -> bool {
    // It comes from the cluster, and must not be taken for an option.
    if commit.is_empty() || !commit.bytes().all(|byte| byte.is_ascii_hexdigit()) {
        return false;
    }
    for FileChange { path, after, .. } in files {
        if content_at(commit, path).await.as_ref() != Some(after) {
            return false;
        }
    }
    true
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
