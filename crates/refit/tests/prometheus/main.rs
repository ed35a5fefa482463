//! Runs the binary against a real Prometheus, with snapshots in place of a cluster.

mod client;
mod history;
mod sign_in;

use std::process::{Command, Stdio};

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");

struct Run {
    code: i32,
    stdout: String,
    stderr: String,
}

/// Runs refit in the project's root, with no kubeconfig, no cloud login and only these variables.
/// Arguments split at spaces.
fn refit(arguments: &str, variables: &[(&str, &str)]) -> Run {
    let home = tempfile::tempdir().unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_refit"));
    command.current_dir(ROOT).args(arguments.split_whitespace()).stdin(Stdio::null());
    command.env_clear().env("HOME", home.path()).env("AWS_EC2_METADATA_DISABLED", "true");
    // Nothing can listen on port 0.
    command.env("REFIT_GOOGLE_AUTH", "metadata").env("GCE_METADATA_HOST", "127.0.0.1:0");
    let output = command.envs(variables.iter().copied()).output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Run {
        code: output.status.code().unwrap(),
        stdout: text(output.stdout),
        stderr: text(output.stderr),
    }
}

impl Run {
    #[track_caller]
    fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, code, "{}{}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    fn says(self, text: &str) -> Self {
        assert!(self.has(text), "expected {text:?} in {}{}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    fn never_says(self, text: &str) -> Self {
        assert!(!self.has(text), "did not expect {text:?} in {}{}", self.stdout, self.stderr);
        self
    }

    fn has(&self, text: &str) -> bool {
        self.stdout.contains(text) || self.stderr.contains(text)
    }
}
