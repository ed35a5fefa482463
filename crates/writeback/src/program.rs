//! Runs the user's own helm, kustomize and kubectl.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::{Command, Output, Stdio};
use std::thread;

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
    let mut attempt = || -> io::Result<Output> {
        let piped = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = piped.spawn()?;
        let stdin = child.stdin.take();
        thread::scope(|scope| {
            // A program that exits before it has read this reports its own reason.
            scope.spawn(|| stdin.map(|mut stdin| stdin.write_all(input.as_bytes())));
            child.wait_with_output()
        })
    };
    let output = attempt();
    output.map_err(|source| Error::Program {
        program: command.get_program().display().to_string(),
        source,
    })
}
