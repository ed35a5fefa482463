//! What an install gives: the kubectl plugin and the completions.

use std::path::Path;
use std::process::Command;

use refit_testkit::{Tool, tool};

use crate::{ROOT, SHOP, refit};

#[test]
fn kubectl_runs_it_as_a_plugin() {
    let (programs, home) = (
        Path::new(env!("CARGO_BIN_EXE_kubectl-refit")).parent().unwrap(),
        tempfile::tempdir().unwrap(),
    );
    let plugin = |arguments: &str| {
        let mut kubectl = Command::new(tool(Tool::Kubectl).unwrap());
        kubectl.current_dir(ROOT).env("PATH", programs).env("KUBECONFIG", home.path().join("none"));
        kubectl.arg("refit").args(arguments.split(' ')).output().unwrap()
    };
    let resize = format!("resize deployment/web --limits cpu=1 {SHOP}");
    assert_eq!(plugin(&resize).stdout, refit(&resize, "").exits(0).stdout.as_bytes());
    let misused = plugin("resize");
    assert_eq!(misused.status.code(), Some(2));
    assert!(String::from_utf8_lossy(&misused.stderr).contains("Usage: kubectl refit resize"));
}

#[cfg(unix)]
#[test]
fn bash_completes_commands_and_flags() {
    let script = refit("completion bash", "").exits(0).stdout;
    let file = tempfile::NamedTempFile::new().unwrap();
    let ask = r#"COMP_WORDS=(refit resize --allow); COMP_CWORD=2; _refit refit --allow resize; echo "${COMPREPLY[@]}""#;
    std::fs::write(&file, format!("{script}\n{ask}")).unwrap();
    assert_eq!(
        Command::new("bash").arg(file.path()).output().unwrap().stdout,
        b"--allow-restart\n"
    );
}
