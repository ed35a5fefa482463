//! Runs the binary and makes assertions about what it did.

use std::fmt;
use std::io::Write;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use serde_json::Value;

pub(crate) struct Running {
    arguments: String,
    child: Child,
}

pub(crate) struct Run {
    arguments: String,
    pub code: Option<i32>,
    pub stdout: String,
    stderr: String,
}

impl Running {
    /// The arguments are split at spaces.
    pub(crate) fn start(kubeconfig: &Path, arguments: &str, input: &str) -> Self {
        Self::start_with(&[], kubeconfig, arguments, input)
    }

    pub(crate) fn start_with(
        variables: &[(String, String)],
        kubeconfig: &Path,
        arguments: &str,
        input: &str,
    ) -> Self {
        let mut command = Command::new(env!("CARGO_BIN_EXE_refit"));
        // Nothing can listen on port 0, so only a test that brings a Google credential has one.
        command.env("REFIT_GOOGLE_AUTH", "metadata").env("GCE_METADATA_HOST", "127.0.0.1:0");
        command.env("AWS_EC2_METADATA_DISABLED", "true").envs(variables.iter().cloned());
        command.env("KUBECONFIG", kubeconfig).args(arguments.split_whitespace());
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
        Self { arguments: arguments.to_owned(), child }
    }

    pub(crate) fn id(&self) -> u32 {
        self.child.id()
    }

    pub(crate) fn finish(self) -> Run {
        let output = self.child.wait_with_output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Run {
            arguments: self.arguments,
            code: output.status.code(),
            stdout: text(output.stdout),
            stderr: text(output.stderr),
        }
    }
}

pub(crate) fn signal(name: &str, process: u32) {
    assert!(
        Command::new("sh")
            .args(["-c", &format!("kill -s {name} {process}")])
            .status()
            .unwrap()
            .success()
    );
}

impl Run {
    #[track_caller]
    pub(crate) fn exits(&self, code: i32) -> &Self {
        assert_eq!(self.code, Some(code), "{self}");
        self
    }

    #[track_caller]
    pub(crate) fn says(&self, text: &str) -> &Self {
        assert!(
            self.stdout.contains(text) || self.stderr.contains(text),
            "expected {text:?} from {self}"
        );
        self
    }

    #[track_caller]
    pub(crate) fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error} in {self}"))
    }
}

impl fmt::Display for Run {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "refit {}\n--- stdout\n{}--- stderr\n{}",
            self.arguments, self.stdout, self.stderr
        )
    }
}
