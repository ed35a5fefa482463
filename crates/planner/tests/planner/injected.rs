//! Sums that start from a template count what webhooks add to its pods.

use refit_model::Kind;
use refit_model::plan::Verdict;
use refit_planner::scheduling::Scenario;
use serde_json::{Value, json};

use crate::draining::{drain, with_nodes};
use crate::fixture::{ALLOW_RESTART, Fixture, asking, assert_works, codes, deployment, only};
use crate::simulating::{apply, landings, run};

fn container(name: &str, cpu: &str) -> Value {
    json!({"name": name, "resources": {"requests": {"cpu": cpu}}})
}

fn native(cpu: &str) -> Value {
    let mut proxy = container("proxy", cpu);
    proxy["restartPolicy"] = "Always".into();
    proxy
}

fn inject(fixture: &mut Fixture, pod: &str, cpu: &str) {
    fixture.object(pod)["spec"]["containers"].as_array_mut().unwrap().push(container("proxy", cpu));
}

#[test]
fn a_native_sidecar_counts_beside_the_init_containers_that_follow_it() {
    let setup = container("setup", "1700m");
    let with = |running: Value| {
        let mut fixture = with_nodes(&["old", "new"]);
        fixture.add_deployment(
            "web",
            &asking("100m", json!({"initContainers": [setup]})),
            &["old"],
        );
        fixture.object("web-abc-0")["spec"]["initContainers"] = running;
        drain(&fixture)
    };
    assert_works(&with(json!([setup, native("400m")])));
    assert_eq!(codes(&with(json!([native("400m"), setup])).findings.blockers), ["NoRoom"]);
}

#[test]
fn a_replacement_gets_the_scheduler_and_the_requests_that_were_injected() {
    let with = |pointer: &str, value: Value| {
        let mut fixture = with_nodes(&["old", "new"]);
        let spec = json!({"schedulerName": "default-scheduler", "containers": [{"name": "app", "resources": {}}]});
        fixture.add_deployment("filler", &asking("1", json!({})), &["new"]).add_deployment(
            "web",
            &spec,
            &["old"],
        );
        *fixture.object("web-abc-0").pointer_mut(pointer).unwrap() = value;
        drain(&fixture).verdict()
    };
    assert_eq!(with("/spec/schedulerName", "default-scheduler".into()), Verdict::Works);
    assert_eq!(with("/spec/schedulerName", "volcano".into()), Verdict::Unknown);
    assert_eq!(with("/spec/containers/0", container("app", "1500m")), Verdict::Blocked);
}

#[test]
fn an_outdated_pod_is_replaced_by_one_like_its_updated_sibling() {
    let mut fixture = with_nodes(&["old", "new"]);
    fixture.add_workload("db", &asking("800m", json!({})), &["old", "new"]);
    fixture.object("db-0")["metadata"]["labels"]["controller-revision-hash"] = "r0".into();
    assert_works(&drain(&fixture));
    inject(&mut fixture, "db-1", "300m");
    assert_eq!(codes(&drain(&fixture).findings.blockers), ["NoRoom"]);
}

#[test]
fn an_hpas_new_target_counts_the_sidecar() {
    let metric = json!({"resource": {"name": "cpu", "target": {"averageUtilization": 60}}});
    let hpa = json!({"spec": {"scaleTargetRef": {"kind": "StatefulSet", "name": "web"}, "metrics": [metric]}});
    let mut fixture = Fixture::with_pod_spec(&asking("100m", json!({})));
    fixture.add(Kind::HorizontalPodAutoscaler, "scaler", hpa);
    ["web-0", "web-1"].into_iter().for_each(|pod| inject(&mut fixture, pod, "200m"));
    assert!(only(&fixture.plan("requests.cpu=400m").findings.warnings).ends_with("to 30"));
}

#[test]
fn a_rollouts_pods_need_quota_and_room_for_their_sidecars() {
    let with = |quota: &str, cpu: &str| {
        let mut fixture = Fixture::with_pod_spec(&asking("100m", json!({})));
        ["web-0", "web-1"].into_iter().for_each(|pod| inject(&mut fixture, pod, "200m"));
        let quota = json!({"spec": {"hard": {"cpu": quota}}, "status": {"used": {"cpu": "600m"}}});
        fixture.add(Kind::ResourceQuota, "team", quota);
        // Windows pods are never resized in place.
        ["web-0", "web-1"]
            .into_iter()
            .for_each(|pod| fixture.object(pod)["spec"]["os"] = json!({"name": "windows"}));
        fixture.plan_with(&format!("requests.cpu={cpu}"), ALLOW_RESTART).findings.blockers
    };
    assert!(with("1", "300m").is_empty());
    assert!(only(&with("900m", "300m")).ends_with("resourcequota/team to 1"));
    assert_eq!(codes(&with("9", "900m")), ["RolloutStuck"]);
}

#[test]
fn simulated_replicas_get_their_workloads_sidecar_or_their_namespaces() {
    let (mut fixture, spec) = (with_nodes(&["a"]), asking("100m", json!({})));
    fixture.add_deployment("web", &spec, &["a"]).add_deployment("api", &spec, &["a"]);
    inject(&mut fixture, "web-abc-0", "600m");
    assert_eq!(landings(&apply(&fixture, &[deployment("web", 3, &spec)])), ["web-2>a", "web-3>"]);

    let new = [deployment("new", 2, &spec)];
    assert_eq!(landings(&apply(&fixture, &new)), ["new-1>a", "new-2>a"]);
    inject(&mut fixture, "api-abc-0", "400m");
    let meshed = apply(&fixture, &new);
    assert_eq!(landings(&meshed), ["new-1>a", "new-2>"]);
    assert_eq!(codes(&meshed.findings.warnings), ["Injected"]);
}

#[test]
fn a_new_nodes_daemon_gets_its_sidecar() {
    let (mut fixture, spec) = (Fixture::empty(), asking("100m", json!({})));
    fixture.add_node("a", json!({"agentpool": "main"}));
    fixture.add(Kind::DaemonSet, "agent", json!({"spec": {"template": {"spec": spec}}}));
    let owner = json!([{"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "agent", "controller": true}]);
    let running = asking("100m", json!({"nodeName": "a", "initContainers": [native("250m")]}));
    fixture.add(
        Kind::Pod,
        "agent-a",
        json!({"metadata": {"ownerReferences": owner}, "spec": running}),
    );
    let found =
        run(&fixture, Scenario { added_nodes: vec![("main".into(), 1)], ..Scenario::default() });
    assert_eq!(found.pools[0].after.cpu.requested.to_string(), "700m");
}
