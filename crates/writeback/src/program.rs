//! Runs the user's own helm, kustomize and kubectl.

use std::path::PathBuf;
use std::process::{Command, Output};

use crate::Error;

#[derive(Debug, Clone)]
pub struct Programs {
    pub helm: PathBuf,
    pub kustomize: PathBuf,
    /// Its built-in Kustomize is used where there is no other.
    pub kubectl: PathBuf,
}

impl Default for Programs {
    fn default() -> Self {
        Self { helm: "helm".into(), kustomize: "kustomize".into(), kubectl: "kubectl".into() }
    }
}

/// Secret values go in by `input`, so that they reach neither the disk nor the list of processes.
pub(crate) fn run(command: &mut Command, input: &str) -> Result<Output, Error> {
    refit_files::run_program(command, input.as_bytes()).map_err(|source| Error::Program {
        program: command.get_program().display().to_string(),
        source,
    })
}
