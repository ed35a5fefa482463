//! Lets the executor ask whether a commit has the files that refit saved.

use async_trait::async_trait;
use refit_executor::Checkout;
use refit_files::FileChange;

pub(crate) struct SavedFiles(pub Vec<FileChange>);

#[async_trait(?Send)]
impl Checkout for SavedFiles {
    async fn is_in(&self, commit: &str) -> bool {
        refit_git::commit_has(commit, &self.0).await
    }
}
