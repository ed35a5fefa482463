//! `simulate`: outages, scaling, `--check` and the report.

use insta::assert_snapshot;
use serde_json::{Value, json};

use crate::{SHOP, assert_refused, refit, shop};

/// The example without its pending pod, so that `--check` can pass.
const SETTLED: &str = "--scale deploy/search=2";

/// Scripts depend on every field here.
#[test]
fn an_outage_as_json() {
    let found = refit(&format!("simulate --lose general-3 -o json {SHOP}"), "").exits(0).json();
    assert_eq!(found["verdict"], "blocked");
    assert_snapshot!(format!("{:#}", found["outages"]));
}

#[test]
fn check_exits_3_unless_every_pod_is_placed_and_nothing_goes_dark() {
    for (arguments, code, verdict) in [
        (String::new(), 3, "blocked"),
        ("--add-nodes general=1".to_owned(), 0, "works"),
        (SETTLED.to_owned(), 0, "works"),
        (format!("{SETTLED},deploy/web=40"), 3, "blocked"),
        (format!("{SETTLED} --lose batch-1"), 3, "blocked"),
        (format!("{SETTLED} --remove-nodes batch-1"), 3, "blocked"),
        ("--scale deploy/search=0 --lose general-1".to_owned(), 0, "works"),
    ] {
        let command = format!("simulate {arguments} -o json {SHOP}");
        assert_eq!(refit(&command, "").exits(0).json()["verdict"], verdict, "{arguments}");
        refit(&format!("{command} --check"), "").exits(code);
    }
}

#[test]
fn a_comma_joins_node_names_but_narrows_a_selector() {
    let gone = |nodes: &str| {
        let found =
            refit(&format!("simulate --remove-nodes {nodes} -o json {SHOP}"), "").exits(0).json();
        let gone = found["nodes"].as_array().unwrap().iter().filter(|node| node["after"].is_null());
        gone.map(|node| node["name"].clone()).collect::<Value>()
    };
    assert_eq!(gone("general-1,node/batch-1,"), json!(["batch-1", "general-1"]));
    assert_eq!(gone("agentpool=general,topology.kubernetes.io/zone=zone-a"), json!(["general-1"]));
}

#[test]
fn bad_input_exits_2_with_a_fix() {
    for (arguments, expected) in [
        ("--lose general-1,genral-2", "did you mean general-2?"),
        ("--lose zone-a", "did you mean topology.kubernetes.io/zone=zone-a?"),
        (
            "--lose agentpool=general,agentpool=batch",
            "did you mean 'agentpool in (general,batch)'?",
        ),
        ("--lose batch-1 --lose-each node", "cannot be used with"),
        ("--scale deploy/wbe=2", "did you mean web?"),
        ("--scale web=2", "write it like deployment/web=5"),
        ("--scale ds/web=2", "only a deployment or a statefulset"),
        ("--scale deploy/web=+2", "takes no sign"),
    ] {
        assert_refused(&format!("simulate {arguments}"), expected);
    }
    let zoneless = shop().replace("topology.kubernetes.io/zone", "rack");
    let run = refit("simulate --lose-each zone --from -", &zoneless).exits(2);
    assert!(run.stderr.contains("no node has the label"), "{}", run.stderr);
}

#[test]
fn the_text_names_what_moves_and_wide_names_all_of_it() {
    let text = |arguments: &str| refit(&format!("simulate {arguments} {SHOP}"), "").exits(0).stdout;
    let grown = "--scale deploy/web=30 --autoscale";
    assert!(text(grown).contains("more pods") && !text(grown).contains("shop/web-30 "));
    assert!(text(&format!("{grown} -o wide")).contains("shop/web-30 "));

    let at_least = text("--autoscale --bounds general=6:9");
    assert!(at_least.contains("3 nodes added") && at_least.contains("3 -> 6"), "{at_least}");
    let shrunk = text("--scale deploy/search=0 --autoscale");
    assert!(shrunk.contains("removed: general-1 (zone-a)"), "{shrunk}");
    assert!(shrunk.contains("from general-1"), "{shrunk}");
}

#[test]
fn gpus_are_shown_where_there_are_some() {
    let mut cluster: Value = serde_json::from_str(&shop()).unwrap();
    assert!(!refit("simulate --from -", &cluster.to_string()).stdout.contains("GPUS"));
    cluster["items"][3]["status"]["allocatable"]["nvidia.com/gpu"] = "2".into();
    let text = refit("simulate --add-nodes batch=1 --from -", &cluster.to_string()).exits(0).stdout;
    assert!(text.contains("GPUS") && text.contains("0 of 2 -> 0 of 4"), "{text}");
}

#[test]
fn the_report_states_its_question_cluster_date_and_zones_and_keeps_text_as_text() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let report = |source: &str, input: &str| {
        let path = file.path().display();
        refit(&format!("simulate --lose-each zone --report {path} {source}"), input).exits(0);
        std::fs::read_to_string(&file).unwrap()
    };
    let html = report(SHOP, "");
    for expected in [
        "<h1>What if we lose any one zone?</h1>",
        "the snapshot examples/shop.json, Kubernetes 1.3",
        "zone-a (2 nodes), zone-b (1 node), zone-c (1 node)",
        "<dt>Date<dd>20",
        "Goes dark</h4>\n<dl><dt>shop/statefulset/db",
    ] {
        assert!(html.contains(expected), "{expected} is not in {html}");
    }
    let hostile = ["zone-c", "general-1", "nightly", "disk-1"]
        .iter()
        .fold(shop(), |text, name| text.replace(name, &format!("'><script>{name}")));
    let html = report("--from -", &hostile);
    assert!(html.contains("&#60;script&#62;disk-1") && !html.contains("<script"));
}

#[test]
fn a_node_that_is_removed_first_is_not_said_to_be_survived() {
    let run = refit(&format!("simulate --lose general-1 --remove-nodes general-1 {SHOP}"), "");
    let text = run.exits(0).stdout;
    assert!(text.starts_with("Losing general-1: no node is left to lose"), "{text}");
}

#[test]
fn a_report_that_cannot_be_written_leaves_one_json_document() {
    let folder = tempfile::tempdir().unwrap();
    let command = format!("simulate --report {} -o json {SHOP}", folder.path().display());
    let found: Value = serde_json::from_str(&refit(&command, "").exits(1).stdout).unwrap();
    assert!(found["error"].to_string().contains("cannot be written"), "{found}");
}

#[test]
fn repeated_findings_are_said_once_unless_wide() {
    let mut snapshot: serde_json::Value = serde_json::from_str(&shop()).unwrap();
    let bare = |name: &str| {
        let containers = serde_json::json!([{"name": "a", "image": "a"}]);
        serde_json::json!({
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {"name": name, "namespace": "shop"},
            "spec": {"nodeName": "general-1", "containers": containers},
            "status": {"phase": "Running"},
        })
    };
    snapshot["items"].as_array_mut().unwrap().extend(["bare-a", "bare-b"].map(bare));
    for command in ["explain node/general-1", "simulate --remove-nodes general-1"] {
        let text =
            |flags| refit(&format!("{command} --from - {flags}"), &snapshot.to_string()).exits(0);
        let (short, wide) = (text("").stdout, text("-o wide").stdout);
        assert!(short.contains("each of 2 pods") && !wide.contains("each of"), "{short}{wide}");
    }
}
