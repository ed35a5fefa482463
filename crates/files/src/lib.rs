//! Reads snapshots and manifests as kubectl would, and edits YAML and Terraform without
//! disturbing a byte.

mod diff;
mod documents;
mod draft;
mod edit;
mod encoding;
mod input;
mod large;
mod limits;
mod outline;
mod source;
pub mod terraform;
mod validation;
mod yaml;

pub use edit::ManifestEdit;
pub use input::{
    Manifests, read_document, read_manifests, read_objects, read_snapshot, read_snapshot_with,
};

/// Bad input. The message never quotes the file, which may hold secrets.
#[derive(Debug, thiserror::Error)]
#[error("{file}{}: {message}", line.map(|line| format!(":{line}")).unwrap_or_default())]
pub struct Error {
    file: String,
    line: Option<usize>,
    message: String,
}

impl Error {
    fn unreadable(file: impl std::fmt::Display, error: &std::io::Error) -> Self {
        Self::new(file, None, format!("cannot be read: {error}"))
    }

    fn new(
        file: impl std::fmt::Display,
        line: Option<usize>,
        message: impl std::fmt::Display,
    ) -> Self {
        Self { file: file.to_string(), line, message: message.to_string() }
    }
}
