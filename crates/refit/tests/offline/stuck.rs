//! The targets, exit codes and JSON of `explain` for stuck pods.

use serde_json::json;

use crate::{SHOP, assert_refused, refit};

const STUCK: &str = "--from examples/stuck.yaml";

#[test]
fn each_listed_pod_is_as_it_would_be_alone() {
    let all = refit(&format!("explain pods -A -o json {STUCK}"), "").exits(0).json();
    let pods = all["pods"].as_array().unwrap();
    assert_eq!((pods.len(), &all["workloads"][0]["workload"]["name"]), (3, &json!("cache")));
    for pod in pods {
        let (_, name) = pod["pod"].as_str().unwrap().split_once('/').unwrap();
        let mut alone =
            refit(&format!("explain pod/{name} -A -o json {STUCK}"), "").exits(0).json();
        alone.as_object_mut().unwrap().remove("formatVersion");
        assert_eq!(&alone, pod);
    }
}

#[test]
fn several_targets_are_read_as_kubectl_reads_them() {
    for targets in [
        "deploy/web deploy/search",
        "deploy/web,deploy/search",
        "deploy web search",
        "deploy/web,search",
    ] {
        let all = refit(&format!("explain {targets} -o json {SHOP}"), "").exits(0).json();
        assert_eq!([&all["pods"][0]["verdict"], &all["pods"][1]["verdict"]], ["fits", "pending"]);
    }
    let nodes = refit(&format!("explain node/general-1,general-2 -o json {SHOP}"), "").json();
    assert_eq!(nodes["nodes"].as_array().unwrap().len(), 2);
    for (targets, expected) in [
        ("pod/db-0 pod/none", "there is no unfinished pod/none"),
        ("pod/none -A", "no namespace has pod/none"),
        ("pod/db-0 node/general-1", "apart from"),
        ("pod/db-0 -l a=b", "not both"),
        ("deployments", "KIND/NAME"),
        ("pod/", "KIND/NAME"),
    ] {
        assert_refused(&format!("explain {targets}"), expected);
    }
}

#[test]
fn a_check_passes_only_on_a_clean_yes() {
    for (arguments, code) in [
        (format!("deploy/web {SHOP}"), 0),
        (format!("pods -l app=web {SHOP}"), 0),
        (format!("pods {SHOP}"), 3),
        (format!("deploy/web deploy/search {SHOP}"), 3),
        (format!("nodes {SHOP}"), 3),
        (format!("pod/checkout-0 -A {STUCK}"), 3),
        (format!("sts/cache -A {STUCK}"), 3),
        ("pods --from examples/role.yaml".to_owned(), 3),
    ] {
        refit(&format!("explain {arguments} --check"), "").exits(code);
        refit(&format!("explain {arguments}"), "").exits(0);
    }
}
