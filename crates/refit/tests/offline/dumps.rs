//! A kubectl dump that lacks pods must not make nodes look emptier than they are.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};

use crate::{refit, shop};

fn items(keep: impl Fn(&Value) -> bool) -> Vec<Value> {
    let all = serde_json::from_str::<Value>(&shop()).unwrap()["items"].take();
    all.as_array()
        .unwrap()
        .iter()
        .filter(|item| item["kind"] != "SnapshotInfo" && keep(item))
        .cloned()
        .collect()
}

/// As `kubectl cluster-info dump --output-directory` lays it out.
fn dump(folder: &Path, namespaces: &[&str]) {
    let write = |path: &Path, items: Vec<Value>| {
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, json!({"apiVersion": "v1", "kind": "List", "items": items}).to_string())
            .unwrap();
    };
    write(&folder.join("nodes.json"), items(|item| item["metadata"]["namespace"].is_null()));
    for namespace in namespaces {
        write(
            &folder.join(namespace).join("pods.json"),
            items(|item| item["metadata"]["namespace"] == *namespace),
        );
    }
}

/// Whether each answer that depends on room says that pods are missing.
#[track_caller]
fn assert_missing_pods(from: &Path, expected: bool) {
    for command in [
        "drain general-1 --allow-downtime --delete-emptydir-data",
        "resize deployment/web --requests cpu=150m",
        "explain deployment/web",
        "explain nodes",
        "simulate",
        "migrate general --sizes Standard_D2_v2",
    ] {
        let run = refit(&format!("{command} -n shop -o json --from {}", from.display()), "");
        let answer = run.json();
        let is_missing = answer["unknowns"].to_string().contains("the dump holds");
        assert_eq!(is_missing, expected, "{command}: {}", run.stdout);
        assert!(
            !expected || (answer["verdict"] != "works" && answer["verdict"] != "fits"),
            "{command}"
        );
        assert!(
            !expected || !answer["nodes"].to_string().contains(r#""removable":true"#),
            "{command}"
        );
    }
}

#[test]
fn a_cluster_info_dump_needs_all_namespaces() {
    let folder = tempfile::tempdir().unwrap();
    dump(folder.path(), &["kube-system", "shop"]);
    assert_missing_pods(folder.path(), true);
    dump(folder.path(), &["kube-node-lease", "reports"]);
    assert_missing_pods(folder.path(), false);
}

#[test]
fn a_list_shows_by_its_nodes_or_its_workloads_that_pods_are_missing() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let with = |mut items: Vec<Value>, kind: &str, (field, value): (&str, Value)| {
        items.iter_mut().rfind(|item| item["kind"] == kind).unwrap()["status"][field] = value;
        fs::write(&file, json!({"apiVersion": "v1", "kind": "List", "items": items}).to_string())
            .unwrap();
        file.path()
    };
    let images = || ("images", json!([{"names": ["example.com/proxy:1"], "sizeBytes": 1}]));
    let of_shop =
        items(|item| item["metadata"]["namespace"].as_str().is_none_or(|name| name == "shop"));
    assert_missing_pods(with(of_shop, "Node", images()), true);
    assert_missing_pods(with(items(|_| true), "Node", images()), false);
    assert_missing_pods(with(items(|_| true), "StatefulSet", ("replicas", json!(90))), true);
}

#[test]
fn a_dump_to_stdout_suggests_output_directory() {
    let printed = "{\"kind\": \"NodeList\", \"items\": []}\n==== START logs for container dns of pod kube-system/dns ====\n[INFO] a: b: c\n";
    assert!(refit("simulate --from -", printed).exits(2).stderr.contains("--output-directory"));
}
