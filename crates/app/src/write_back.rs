//! Keeps the user's own files in step with a change to the cluster.

use async_trait::async_trait;
use refit_files::{FileChange, ManifestEdit};

pub type SaveError = Box<dyn std::error::Error>;

/// An edit of the files that define what a plan changes. It is shown with the plan, and saved only
/// once the cluster has the change.
#[async_trait(?Send)]
pub trait WriteBack {
    /// A unified diff, which is empty if the files need no change.
    fn diff(&self) -> String;

    /// The files that would change.
    fn changes(&self) -> Vec<FileChange>;

    /// Returns what was saved, which differs from [`Self::changes`] if the edit had to be planned again.
    async fn save(&self) -> Result<Vec<FileChange>, SaveError>;

    /// What to tell the user when the operation stopped early and nothing was saved.
    fn skipped_message(&self) -> &'static str;
}

/// Several edits of different files, such as manifests and Terraform.
pub struct WriteBacks<'a>(Vec<Box<dyn WriteBack + 'a>>);

impl<'a> WriteBacks<'a> {
    /// `None` if there are none.
    pub fn of(edits: impl IntoIterator<Item = Box<dyn WriteBack + 'a>>) -> Option<Self> {
        Some(Self(Vec::from_iter(edits))).filter(|all| !all.0.is_empty())
    }
}

#[async_trait(?Send)]
impl WriteBack for WriteBacks<'_> {
    fn diff(&self) -> String {
        self.0.iter().map(|edit| edit.diff()).collect()
    }

    fn changes(&self) -> Vec<FileChange> {
        self.0.iter().flat_map(|edit| edit.changes()).collect()
    }

    /// The cluster has changed, so one that fails does not keep the others from being saved.
    async fn save(&self) -> Result<Vec<FileChange>, SaveError> {
        let mut outcomes = Vec::new();
        for edit in &self.0 {
            outcomes.push(edit.save().await);
        }
        Ok(outcomes.into_iter().collect::<Result<Vec<_>, _>>()?.into_iter().flatten().collect())
    }

    fn skipped_message(&self) -> &'static str {
        self.0.last().map_or("", |edit| edit.skipped_message())
    }
}

#[derive(Debug, thiserror::Error)]
pub enum WriteBackError {
    /// The cluster does not have the change, so the files were left alone.
    #[error("{0}")]
    Skipped(&'static str),
    #[error("the cluster has the new size, but {0}")]
    Failed(SaveError),
}

#[async_trait(?Send)]
impl WriteBack for ManifestEdit {
    fn diff(&self) -> String {
        ManifestEdit::diff(self)
    }

    fn changes(&self) -> Vec<FileChange> {
        ManifestEdit::changes(self)
    }

    async fn save(&self) -> Result<Vec<FileChange>, SaveError> {
        ManifestEdit::save(self)?;
        Ok(self.changes())
    }

    fn skipped_message(&self) -> &'static str {
        "the file was not written"
    }
}
