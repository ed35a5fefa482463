//! Runs the user's programs that render or commit files.

use std::io::{self, Write};
use std::process::{Command, Output, Stdio};
use std::thread;

/// `input` goes through a pipe, so that a secret in it reaches neither the disk nor the list of
/// processes.
pub fn run_program(command: &mut Command, input: &[u8]) -> io::Result<Output> {
    let piped = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = piped.spawn()?;
    let stdin = child.stdin.take();
    thread::scope(|scope| {
        // A program that exits before it has read this reports its own reason.
        scope.spawn(|| stdin.map(|mut stdin| stdin.write_all(input)));
        child.wait_with_output()
    })
}
