//! Reads snapshots and manifests as kubectl would, and edits manifests and Terraform in place.
//!
//! An edit replaces only the bytes of the values that change, and is verified by parsing it again.

mod diff;
mod documents;
mod edited_file;
mod fault;
mod input;
mod item;
mod limits;
mod locate;
mod manifest;
mod program;
mod source;
mod splice;
pub mod terraform;
mod type_keys;
mod validation;
mod window;
mod yaml;

pub use edited_file::FileChange;
pub use input::{
    Manifests, read_document, read_manifests, read_manifests_in, read_objects, read_snapshot,
    read_snapshot_with,
};
pub use manifest::{ManifestEdit, YamlFile, yaml_text};
pub use program::run_program;
pub use source::files_in;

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
