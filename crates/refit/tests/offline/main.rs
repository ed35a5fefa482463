//! Runs the binary with no cluster: plans from files, bad input, stored formats and the manual.

mod advise;
mod advise_apply;
mod dumps;
mod fixes;
mod formats;
mod hostile;
mod input;
mod install;
mod karpenter;
mod manual;
mod operated;
mod output;
mod plan_checker;
mod plans;
mod pools;
mod rolling_drain;
mod scheduling;
mod stuck;
mod terraform;
mod what_if;
mod write;

use std::io::Write;
use std::process::{Command, Stdio};

use refit_testkit::{Tool, tool};

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");
const SHOP: &str = "-n shop --from examples/shop.json";

struct Run {
    code: i32,
    stdout: String,
    stderr: String,
}

/// Runs refit in the project's root, where no kubeconfig can be found. Arguments split at spaces.
fn refit(arguments: &str, input: &str) -> Run {
    let run = unchecked(arguments, input);
    plan_checker::check(arguments, input, &run);
    run
}

/// Asked of the example shop, it must get exit 2 and an error with `expected` in it.
#[track_caller]
fn assert_refused(arguments: &str, expected: &str) {
    let run = refit(&format!("{arguments} {SHOP}"), "").exits(2);
    assert!(run.stderr.contains(expected), "{arguments}: {}", run.stderr);
}

/// Without the plan checker, for objects that no API server would store.
fn unchecked(arguments: &str, input: &str) -> Run {
    let home = tempfile::tempdir().unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_refit"));
    command.current_dir(ROOT).args(arguments.split_whitespace());
    command.env("KUBECONFIG", home.path().join("none")).env_remove("KUBERNETES_SERVICE_HOST");
    if arguments.contains("examples/source") {
        let programs = [Tool::Helm, Tool::Kustomize].map(|program| tool(program).unwrap());
        let folders = programs.iter().filter_map(|program| program.parent());
        command.env("PATH", std::env::join_paths(folders).unwrap());
    }
    let mut child = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    // It may exit before it reads anything.
    let _ = child.stdin.take().unwrap().write_all(input.as_bytes());
    let output = child.wait_with_output().unwrap();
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

    fn json(&self) -> serde_json::Value {
        serde_json::from_str(&self.stdout).unwrap()
    }
}

fn shop() -> String {
    std::fs::read_to_string(format!("{ROOT}/examples/shop.json")).unwrap()
}
