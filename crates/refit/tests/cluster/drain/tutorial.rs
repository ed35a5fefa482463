//! Follows `docs/tutorial.md` on real kubelets, on a node pair because it drains a node.

use std::fs;
use std::path::Path;

use refit_testkit::{Disks, Driver, Namespace};

use super::node_pair::NodePair;
use crate::run::Running;

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");

/// Copies the manifests with the harness's image and StorageClass, and keeps their pods on the pair.
fn copy_manifests(pair: &NodePair, folder: &Path) {
    let label = pair.node(&pair.old)["metadata"]["labels"]["pair"].take();
    fs::create_dir_all(folder.join("examples/tutorial")).unwrap();
    for file in ["examples/tutorial/web.yaml", "examples/tutorial/db.yaml"] {
        let manifest = fs::read_to_string(format!("{ROOT}/{file}"))
            .unwrap()
            .replace("busybox:1.37", pair.cluster.image())
            .replace("containers:", &format!("nodeSelector: {{pair: {label}}}\n      containers:"))
            .replace("accessModes:", "storageClassName: tutorial\n      accessModes:");
        fs::write(folder.join(file), manifest).unwrap();
    }
}

#[test]
fn every_command_in_the_tutorial_succeeds() {
    let shared = drain_cluster!();
    let (pair, folder) = (shared.pair(), tempfile::tempdir().unwrap());
    let here = Namespace { cluster: &shared.cluster, name: "tutorial".to_owned() };
    let _disks = Disks::start(&here, Driver::Online);
    copy_manifests(&pair, folder.path());

    let page = fs::read_to_string(format!("{ROOT}/docs/tutorial.md")).unwrap();
    let mut changes = 0;
    for step in page.split("\n$ ").skip(1) {
        let (command, shown) = step.split("```").next().unwrap().split_once('\n').unwrap();
        if let Some(arguments) = command.strip_prefix("kubectl ") {
            let mut kubectl = here.cluster.kubectl();
            let output = kubectl.args(arguments.split(' ')).current_dir(&folder).output().unwrap();
            let problem = String::from_utf8_lossy(&output.stderr);
            assert!(output.status.success(), "{command}: {problem}");
            continue;
        }
        // The offline suite compares these with what they print.
        if command.contains("--from examples/") {
            continue;
        }
        let mut arguments = command.strip_prefix("refit ").unwrap().to_owned();
        if arguments.contains("node-1") {
            let pods = here.list("Pod", "app=web");
            arguments = arguments.replace("node-1", pods[0]["spec"]["nodeName"].as_str().unwrap());
        }
        let refit = |flags: &str| {
            Running::start(here.cluster.kubeconfig(), &format!("{arguments} {flags}"), "").finish()
        };
        if shown.contains("[y/N]") {
            refit("--yes").exits(0).says("Verdict: works.").says("Done.");
            changes += 1;
        } else {
            refit("").exits(0);
        }
    }
    assert_eq!(changes, 4, "a resize, a drain, its undo and a volume's growth");
}
