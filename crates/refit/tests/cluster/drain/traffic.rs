//! Drains under steady HTTP load.

use refit_testkit::Traffic;
use serde_json::json;

use crate::scene::Refit;

#[test]
fn twenty_drains_fail_no_request() {
    let fleet = fleet!();
    let lane = fleet.lane();
    let cases = [("single", 1), ("budgeted", 1), ("pair", 2), ("scaled", 1)];
    let apps = cases.map(|(name, replicas)| lane.app("Deployment", name, replicas).web_server());
    lane.deploy_on_old(&apps.each_ref());
    lane.add_budget("budgeted", &apps[1], json!({"minAvailable": 1}));
    let target = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "scaled"});
    lane.add(
        "HorizontalPodAutoscaler",
        "scaled",
        json!({"spec": {"scaleTargetRef": target, "minReplicas": 1, "maxReplicas": 1}}),
    );

    let traffic = apps.each_ref().map(|app| Traffic::start(&lane, app));
    let (mut from, mut to) = (&lane.old, &lane.new);
    for _ in 0..20 {
        lane.refit(&format!("drain {from} --yes")).exits(0);
        assert_eq!(lane.list("Pod", "").len(), 5);
        apps.iter().for_each(|app| lane.assert_on(app, &[to]));
        lane.cordon(from, false);
        (from, to) = (to, from);
    }
    for (app, traffic) in apps.iter().zip(traffic) {
        traffic.stop().assert_all_served(20 * 50);
        assert_eq!(lane.get(app)["metadata"]["generation"], 1);
    }
    assert_eq!(lane.list("ReplicaSet", "").len(), apps.len());
}

/// Shows that the load can tell.
#[test]
fn kubectl_drain_fails_requests_under_the_same_load() {
    let fleet = fleet!();
    let lane = fleet.lane();
    let app = lane.app("Deployment", "web", 1).web_server();
    lane.deploy_on_old(&[&app]);
    let traffic = Traffic::start(&lane, &app);
    lane.kubectl(&format!("drain {}", lane.old), "");
    lane.await_ready(&app);
    assert!(traffic.stop().failed() > 10);
}

#[test]
fn a_replacement_that_never_gets_ready_leaves_the_old_pod_serving() {
    let fleet = fleet!();
    let lane = fleet.lane();
    let node = json!([{"name": "NODE", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}}]);
    let script = "echo ok >/tmp/index.html; case $NODE in old*) httpd -p 8080 -h /tmp; esac";
    let app = lane
        .app("Deployment", "web", 1)
        .web_server()
        .running(script)
        .container(json!({"env": node}));
    lane.deploy_on_old(&[&app]);
    lane.patch(&app, &json!({"spec": {"progressDeadlineSeconds": 10}}));
    let (containers, traffic) = (lane.container_ids(&app), Traffic::start(&lane, &app));

    lane.drain("").exits(1).says("made no progress in 10s").says("Rolled back");
    lane.assert_on(&app, &[&lane.old]);
    assert_eq!(lane.container_ids(&app), containers);
    traffic.stop().assert_all_served(50);
    assert!(!lane.is_cordoned(&lane.old));
    lane.assert_unshielded();
}
