//! A kubeconfig's exec plugin that gives prepared answers, and records how it was run.

use std::fs;

use serde_json::{Value, json};
use tempfile::TempDir;

const API_VERSION: &str = "client.authentication.k8s.io/v1";
const SCRIPT: &str = r#"cd "$0"; printf '%s\n' "$KUBERNETES_EXEC_INFO" >>runs
run=$(($(wc -l <runs))); if [ -e $run ]; then cat $run; else cat last; fi"#;

pub struct ExecPlugin(TempDir);

impl ExecPlugin {
    /// Each run prints the next `status` of an `ExecCredential`, and the last is repeated.
    pub fn new(statuses: &[Value]) -> Self {
        let folder = TempDir::new().expect("a folder can be made");
        for (run, status) in (1..).zip(statuses) {
            let answer =
                json!({"apiVersion": API_VERSION, "kind": "ExecCredential", "status": status});
            for name in [&format!("{run}"), "last"] {
                fs::write(folder.path().join(name), answer.to_string()).expect("it is writable");
            }
        }
        Self(folder)
    }

    /// For [`crate::Cluster::kubeconfig_with_user`].
    pub fn user(&self) -> Value {
        let arguments = json!(["-c", SCRIPT, self.0.path()]);
        json!({"exec": {"apiVersion": API_VERSION, "command": "sh", "args": arguments, "interactiveMode": "IfAvailable"}})
    }

    /// The `KUBERNETES_EXEC_INFO` of each run so far.
    pub fn runs(&self) -> Vec<Value> {
        let runs = fs::read_to_string(self.0.path().join("runs")).unwrap_or_default();
        runs.lines().map(|line| serde_json::from_str(line).expect("it is JSON")).collect()
    }
}
