//! Telling whether this machine can run kubelets, and saying so when a test is left out.

use std::io::{self, Write};
use std::process::Command;
use std::{env, thread};

use anyhow::{Context, Result, ensure};

use crate::command::{CommandExt, is_on_path};
use crate::node::Cgroups;

/// Why a cluster with nodes cannot start here, or `None` if it can.
pub fn kubelets_unavailable() -> Option<String> {
    check_kubelet_support().err().map(|reason| format!("{reason:#}"))
}

/// If it returns false, it has announced that the current test is skipped.
#[track_caller]
pub fn can_run_kubelets() -> bool {
    let Some(reason) = kubelets_unavailable() else { return true };
    skip(thread::current().name().unwrap_or("a test"), &reason);
    false
}

pub(crate) fn check_kubelet_support() -> Result<()> {
    ensure!(cfg!(target_os = "linux"), "kubelets need Linux");
    ensure!(Command::new("id").arg("-u").run()?.trim() == "0", "kubelets need root");
    for program in ["unshare", "nsenter", "flock", "mount"] {
        ensure!(is_on_path(program), "kubelets need {program}, from util-linux");
    }
    Command::new("unshare")
        .args(["--net", "--pid", "--mount-proc", "--cgroup", "--fork", "true"])
        .run()
        .context("kubelets need the right to create namespaces")?;
    Cgroups::of_caller().map(drop)
}

/// Announces that `what` is not being tested. Panics if `CI` is set, where nothing may be left out.
#[track_caller]
pub fn skip(what: &str, why: &str) {
    let in_ci = env::var_os("CI").is_some_and(|value| !value.is_empty());
    assert!(!in_ci, "CI may not skip {what}: {why}");
    // The test runner captures `eprintln!` and hides it when the test passes.
    let line = format!("\n*** SKIPPED {what}: {why} ***\n");
    io::stderr().write_all(line.as_bytes()).expect("cannot write to stderr");
}
