use insta::assert_snapshot;

use refit_testkit::{Scenario, Scope, Topic, Version};
use serde_json::json;

use crate::{SHOP, assert_refused, refit, shop};

const PENDING: &str = "pod/search-5c8f7b9d4-xr7df";

/// Scripts depend on every field here and in the next.
#[test]
fn an_explanation_as_json() {
    assert_snapshot!(refit(&format!("explain {PENDING} -o json {SHOP}"), "").exits(0).stdout);
}

#[test]
fn a_workload_is_explained_by_its_pending_pod() {
    let explain = |target: &str| refit(&format!("explain {target} {SHOP}"), "");
    assert_eq!(explain("deploy/search").exits(0).stdout, explain(PENDING).stdout);
    assert!(explain("statefulset/db").exits(0).stdout.contains("shop/db-0"));
    assert!(explain("deploy/none").exits(2).stderr.contains("there is no deployment/none"));
}

#[test]
fn a_simulation_as_json() {
    assert_snapshot!(
        refit(&format!("simulate --add-nodes general=1 --remove-nodes batch-1 -o json {SHOP}"), "")
            .exits(0)
            .stdout
    );
}

#[test]
fn a_pod_that_fits_gets_a_ranking() {
    assert_snapshot!(refit(&format!("explain pod/web-7d4b9c6f5-2xkqp {SHOP}"), "").exits(0).stdout);
}

#[test]
fn a_scheduler_configuration_changes_the_choice() {
    let manifest = "{apiVersion: v1, kind: Pod, metadata: {name: p}, spec: {containers: [{name: c, resources: {limits: {cpu: 100m}}}]}}";
    let node_under = |profile: &str| {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(
            &file,
            format!("{{kind: KubeSchedulerConfiguration, profiles: [{profile}]}}"),
        )
        .unwrap();
        let run = refit(
            &format!("explain -f - -o json --scheduler-config {} {SHOP}", file.path().display()),
            manifest,
        )
        .json();
        run.get("node").unwrap_or(&run["error"]).as_str().unwrap().to_owned()
    };
    assert_eq!(node_under("{}"), "general-1");
    assert_eq!(
        node_under(
            "{pluginConfig: [{name: NodeResourcesFit, args: {scoringStrategy: {type: MostAllocated}}}]}"
        ),
        "general-3"
    );
    assert!(
        node_under("{plugins: {score: {enabled: [{name: Trimaran}]}}}")
            .ends_with("plugin Trimaran is not one of the default profile's")
    );
}

#[test]
fn the_report_is_self_contained_and_keeps_text_as_text() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let hostile = shop()
        .replace("general-1", "'><script>alert(1)</script>")
        .replace("search-5c8f7b9d4-xr7df", "<img src=x>");
    refit(&format!("simulate --from - --report {}", file.path().display()), &hostile).exits(0);
    let html = std::fs::read_to_string(&file).unwrap();
    assert!(html.contains("&#39;&#62;&#60;script&#62;") && html.contains("&#60;img src=x&#62;"));
    assert!(
        ["<script", "<img", "<link", "url(", "http:", "https:"]
            .iter()
            .all(|outside| !html.contains(outside))
    );
}

#[test]
fn a_typo_exits_2_with_a_suggestion() {
    for (arguments, expected) in [
        ("explain pod/db-1", "did you mean db-0?"),
        ("explain pod/nightly", "did you mean -n reports?"),
        ("explain service/web", "name a pod, a workload or a node as KIND/NAME"),
        ("explain -f examples/role.yaml", "no pod or workload"),
        ("simulate --add-nodes genral=1", "did you mean general?"),
        ("simulate --add-nodes general", "write it like general=3"),
        ("simulate --remove-nodes batch-2", "did you mean batch-1?"),
        ("simulate --feature-gates DRADeviceTaint=true", "did you mean DRADeviceTaints?"),
        ("simulate --kube-version latest", "write it like 1.34"),
        ("simulate --scheduler-config examples/role.yaml", "not a KubeSchedulerConfiguration"),
    ] {
        assert_refused(arguments, expected);
    }
}

#[test]
fn pods_of_refits_own_scheduler_are_explained() {
    let explain = |scheduler: &str| {
        let spec = serde_json::json!({"schedulerName": scheduler, "containers": [{"name": "app"}]});
        let pod = serde_json::json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a"}, "spec": spec});
        refit(&format!("explain -f - {SHOP} -o json"), &pod.to_string()).exits(0).json()
    };
    assert_eq!(explain("refit")["verdict"], "fits");
    assert!(explain("refti")["unknowns"].to_string().contains("did you mean refit?"));
}

#[test]
fn in_generated_clusters_each_autoscaled_node_runs_the_daemon_sets_and_a_pod_that_needed_it() {
    let scope = Scope { version: Version::V1_34, alpha: false, topics: &[Topic::Owners] };
    let mut added = 0;
    for seed in 0..6 {
        let Scenario { objects, arrivals, .. } = Scenario::generate(scope, seed);
        let daemon_sets = objects.iter().filter(|object| object["kind"] == "DaemonSet").count();
        let items = [Scenario::namespaces(), objects, arrivals].concat();
        let dump = json!({"apiVersion": "v1", "kind": "List", "items": items}).to_string();
        let result = refit("simulate --autoscale --from - -o json", &dump).exits(0).json();
        for node in
            result["nodes"].as_array().unwrap().iter().filter(|node| node["before"].is_null())
        {
            let placements = result["placements"].as_array().unwrap().iter();
            let placed = placements.filter(|pod| pod["node"] == node["name"]).count();
            let pods = usize::try_from(node["after"]["pods"].as_u64().unwrap()).unwrap();
            assert!(
                placed > 0 && daemon_sets > 0 && pods >= placed + daemon_sets,
                "seed {seed}: {node}"
            );
            added += 1;
        }
    }
    assert!(added > 0, "no scenario needed a node");
}
