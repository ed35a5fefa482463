//! Runs `git`, `gh` or `glab`.

use std::process::Command;

use refit_model::redact;

use crate::{Error, Result};

pub(crate) trait Run {
    /// Standard output, given that standard input.
    fn bytes(&mut self, input: &[u8]) -> Result<Vec<u8>>;

    fn text_from(&mut self, input: &[u8]) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.bytes(input)?).trim_end().to_owned())
    }

    fn text(&mut self) -> Result<String> {
        self.text_from(&[])
    }

    /// For a question to which a failure, or no output, means "there is none".
    fn found(&mut self) -> Option<String> {
        self.text().ok().filter(|text| !text.is_empty())
    }
}

impl Run for Command {
    fn bytes(&mut self, input: &[u8]) -> Result<Vec<u8>> {
        let program = self.get_program().display().to_string();
        match refit_files::run_program(self, input) {
            Ok(output) if output.status.success() => Ok(output.stdout),
            Ok(output) => Err(Error::Failed {
                command: format!(
                    "{program} {}",
                    self.get_args().next().unwrap_or_default().display()
                ),
                // The URL of a remote may hold a token.
                message: redact::message(String::from_utf8_lossy(&output.stderr).trim()),
            }),
            Err(source) => Err(Error::NotRun { program, source }),
        }
    }
}
