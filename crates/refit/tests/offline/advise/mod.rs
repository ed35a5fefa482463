//! `advise` from snapshots: what it prints, what it refuses, and its report.

mod cluster;
mod examples;
mod report;
mod usage;

use refit_model::usage::{Doubt, DoubtKind};
use refit_model::{Kind, ObjectRef, Quantity};
use serde_json::Value;

use self::cluster::{Cluster, container};
use self::usage::Load;
use crate::{assert_refused, refit};

const PRODUCTION: &str = "--from examples/production.json";
const PRICES: &str = "--sizes Standard_D4s_v5 --price Standard_D8s_v5=0.384,Standard_D4s_v5=0.192";

/// Each workload has long names and two containers, and some are at risk.
fn large_cluster(containers: usize) -> String {
    let mut cluster = Cluster::of_nodes(containers / 40);
    for index in 0..containers / 2 {
        let namespace = format!("customer-facing-platform-team-{}", index % 40);
        let name = format!("payment-reconciliation-and-settlement-worker-{index}");
        let load = match index % 9 {
            0 => Load::of(100, 1024).leaking(),
            1 => Load::of(200, 300).throttled(),
            2 => Load::of(40, 300).for_days(2),
            _ => Load::of(20 + u32::try_from(index % 90).unwrap(), 300),
        };
        let both = [
            container("application", "200m 1Gi 200m 1Gi", load.hourly()),
            container("service-mesh-proxy", "100m 64Mi - 128Mi", Load::of(90, 57).hourly()),
        ];
        cluster.run(&ObjectRef::new(Kind::Deployment, &namespace, &name), 1, &both);
    }
    cluster.snapshot()
}

/// `namespace/name` of each workload.
fn names(document: &Value) -> Vec<String> {
    let name =
        |it: &Value| format!("{}/{}", it["namespace"], it["object"]["name"]).replace('"', "");
    document["workloads"].as_array().unwrap().iter().map(name).collect()
}

fn quantity(value: &Value) -> Quantity {
    value.as_str().unwrap().parse().unwrap()
}

#[track_caller]
fn assert_fits_a_screen(text: &str) {
    let wide = text.lines().find(|line| line.chars().count() > 100);
    assert_eq!(wide, None, "{text}");
    assert!(text.lines().count() <= 80, "{text}");
}

#[test]
fn a_namespace_gets_sizes_and_no_money() {
    let text = refit(&format!("advise -n shop {PRODUCTION}"), "").exits(0).stdout;
    assert!(!text.contains('$') && text.contains("save no money until nodes go"), "{text}");
    assert_fits_a_screen(&text);
    insta::assert_snapshot!(text);
}

#[test]
fn with_no_prices_the_nodes_are_in_cores_and_memory() {
    let text = refit(&format!("advise -A {PRODUCTION}"), "").exits(0).stdout;
    assert!(!text.contains('$'), "{text}");
    assert_fits_a_screen(&text);
    insta::assert_snapshot!(text);
}

#[test]
fn wide_text_has_every_container_and_volume() {
    let run = refit(&format!("advise -n shop -o wide {PRODUCTION}"), "").exits(0);
    insta::assert_snapshot!(run.stdout);
}

#[test]
fn json_has_the_fixed_fields_and_its_totals_add_up() {
    let advice = refit(&format!("advise -A -o json {PRICES} {PRODUCTION}"), "").exits(0).json();
    assert_eq!(advice["verdict"], "works");
    let mut cpu = Quantity::ZERO;
    for workload in advice["workloads"].as_array().unwrap() {
        assert!(workload["namespace"].is_string() && workload["object"]["kind"].is_string());
        for container in workload["containers"].as_array().unwrap() {
            assert!(container["name"].is_string());
            assert!(
                quantity(&container["requests"]["memory"])
                    <= quantity(&container["limits"]["memory"])
            );
            let replicas = workload["replicas"].as_u64().unwrap().try_into().unwrap();
            cpu += quantity(&container["requests"]["cpu"]).scaled(replicas, 1);
        }
    }
    assert_eq!(quantity(&advice["totals"]["advisedRequests"]["cpu"]), cpu);
    let hourly = |option: &str| advice["cost"][option]["hourly"].as_f64().unwrap();
    assert!((hourly("now") - 3.84).abs() < 1e-6);
    assert!(hourly("best") <= hourly("resized") && hourly("resized") < hourly("now"));

    let yaml = refit(&format!("advise -A -o yaml {PRICES} {PRODUCTION}"), "").exits(0).stdout;
    assert_eq!(serde_saphyr::from_str::<Value>(&yaml).unwrap(), advice);
}

#[test]
fn nodes_alone_are_for_the_requests_of_today() {
    let run = |command: &str| refit(&format!("{command} {PRICES} {PRODUCTION}"), "").exits(0);
    let (alone, with_sizes) = (run("advise nodes -o json").json(), run("advise -A -o json").json());
    let after = |nodes: &Value| nodes["hourly"]["after"].as_f64().unwrap();
    assert!(after(&alone) > after(&with_sizes["cost"]["nodes"]));
    let text = run("advise nodes").stdout;
    assert_fits_a_screen(&text);
    insta::assert_snapshot!(text);
}

#[test]
fn targets_and_selectors_narrow_the_advice() {
    for (arguments, expected) in [
        ("deploy/cart sts/db -n shop", "shop/cart shop/db"),
        ("deploy cart,web -n shop", "shop/cart shop/web"),
        ("statefulsets -A", "data/queue shop/db"),
        ("-l app=thumbs -A", "media/thumbs"),
        ("-n kube-system", "kube-system/coredns kube-system/logs"),
    ] {
        let run = refit(&format!("advise {arguments} -o json {PRODUCTION}"), "").exits(0);
        let mut names = names(&run.json());
        names.sort();
        assert_eq!(names.join(" "), expected, "{arguments}");
    }
    let of_operator = "advise prometheus/k8s -n monitoring -o json --from examples/monitoring.json";
    assert_eq!(names(&refit(of_operator, "").exits(0).json()), ["monitoring/prometheus-k8s"]);
}

#[test]
fn each_setting_of_the_rule_moves_the_advice() {
    let advised = |flags: &str| {
        let mut advice = refit(&format!("advise -n shop -o json {flags} {PRODUCTION}"), "").json();
        [advice["totals"].take(), advice["volumes"].take()]
    };
    let usual = advised("");
    for flags in [
        "--cpu-percentile 50",
        "--cpu-headroom 40%",
        "--memory-headroom 50",
        "--min-history 30d",
        "--min-change 95",
        "--volume-days 365",
    ] {
        let other = advised(flags);
        assert!(other[0].is_object() && other != usual, "{flags}");
    }
}

#[test]
fn doubtful_or_missing_usage_is_cannot_tell_and_shrinks_nothing() {
    let mut doubtful = examples::production();
    let doubt = Doubt::new(DoubtKind::Partial, "a store did not answer").with_fix("ask again");
    doubtful.usage.doubts.push(doubt);
    let shop = crate::shop();
    let without_usage = format!("{}}}]}}", shop.split_once(r#","usage":"#).unwrap().0);
    for (snapshot, said) in [(doubtful.snapshot(), "fix: ask again"), (without_usage, "--usage")] {
        let run = |flags: &str| refit(&format!("advise -n shop --from - {flags}"), &snapshot);
        let text = run("").exits(0).stdout;
        assert!(text.contains("Cannot tell") && text.contains(said), "{text}");
        assert!(!text.contains("Largest savings"), "{text}");
        assert_fits_a_screen(&text);
        assert_eq!(run("-o json").exits(0).json()["verdict"], "unknown");
        run("--check").exits(3);
    }
}

#[test]
fn check_fails_only_where_there_is_advice() {
    refit(&format!("advise deploy/checkout -n shop --check {PRODUCTION}"), "").exits(3);
    refit(&format!("advise deploy/reports -n data --check {PRODUCTION}"), "").exits(0);
}

#[test]
fn the_next_command_gives_a_plan() {
    let text = refit(&format!("advise -n shop {PRODUCTION}"), "").stdout;
    let next = text.lines().last().unwrap().strip_prefix("  refit ").unwrap();
    let plan = refit(&format!("{next} -o json"), "").exits(0).json();
    assert!(plan["changes"].as_array().is_some_and(|changes| changes.len() > 3), "{plan}");
}

#[test]
fn bad_input_is_refused_with_its_fix() {
    for (arguments, expected) in [
        ("advise deploy/wbe", "did you mean web?"),
        ("advise svc/web", "cannot advise"),
        ("advise deploy/web -l app=web", "not both"),
        ("advise deploy/web -A", "across all namespaces"),
        ("advise -l app=none", "nothing in namespace shop matches"),
        ("advise --history 1d nodes", "write `refit advise nodes`"),
        ("advise --spare zone", "need -A"),
        ("advise --cpu-percentile 0", "1..=100"),
        ("advise --memory-headroom lots", "like 15"),
        ("advise --min-history 36h", "like 7 or 7d"),
        ("advise --report -", "the name of a file"),
    ] {
        assert_refused(arguments, expected);
    }
    let run = refit(&format!("advise -o json {PRODUCTION}"), "").exits(2);
    assert!(run.json()["error"].as_str().unwrap().contains("name another with -n"));
}

#[test]
fn two_thousand_containers_take_one_screen_and_a_small_page() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("advice.html");
    let command = format!("advise -A --from - {PRICES} --report {}", path.display());
    let text = refit(&command, &large_cluster(2000)).exits(0).stdout;
    assert_fits_a_screen(&text);
    assert!(text.contains("1000 workloads in 40 namespaces"), "{text}");
    let page = std::fs::read_to_string(path).unwrap();
    assert_eq!(page.matches("<svg").count(), 4000);
    assert!(page.len() < 5 << 20, "{} bytes", page.len());
}
