//! `refit snapshot --usage`, on a real API server.

use std::process::Command;

use refit_testkit::{Cluster, Version};
use serde_json::json;

use super::{END, Question, object, prometheus, time};

#[test]
fn a_snapshot_carries_the_summary_as_it_was_read() {
    let cluster = Cluster::builder(Version::V1_34).api_server_only().start().unwrap();
    let mut web = object("slow", "Deployment", "web");
    let template = json!({
        "metadata": {"labels": {"app": "web"}},
        "spec": {"containers": [{"name": "app", "image": "app:1"}]},
    });
    web["spec"] = json!({"selector": {"matchLabels": {"app": "web"}}, "template": template});
    cluster.api().create("/api/v1/namespaces", &json!({"metadata": {"name": "slow"}}));
    cluster.api().create("/apis/apps/v1/namespaces/slow/deployments", &web);
    let (prometheus, folder) = (prometheus(), tempfile::tempdir().unwrap());
    let snapshot = |flags: &[&str]| {
        let mut refit = Command::new(env!("CARGO_BIN_EXE_refit"));
        refit.args(["snapshot", "-n", "slow", "--prometheus", &prometheus.url()]).args(flags);
        refit.env_clear().env("KUBECONFIG", cluster.kubeconfig()).output().unwrap()
    };

    let expected = Question::new("slow", vec![web]).ask();
    assert_eq!(expected.workloads.len(), 1);
    for format in ["json", "yaml"] {
        let output = snapshot(&["--usage", "--at", &time(END).to_string(), "-o", format]);
        assert!(output.status.success(), "{output:?}");
        let path = folder.path().join(format!("cluster.{format}"));
        std::fs::write(&path, output.stdout).unwrap();
        assert_eq!(refit_files::read_snapshot(&path).unwrap().usage(), Some(&expected));
    }
    let without = snapshot(&[]);
    assert_eq!((without.status.code(), without.stdout.len()), (Some(2), 0));
    assert!(String::from_utf8_lossy(&without.stderr).contains("--usage"));
}
