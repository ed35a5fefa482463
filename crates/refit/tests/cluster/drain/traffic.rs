//! Drains under steady HTTP load, through the real kube-proxy.

use std::env;

use refit_testkit::{EndpointChurn, Traffic};
use serde_json::json;

use crate::intercept::ONE_MATRIX;
use crate::scene::Refit;

/// How many times the node is drained in each of the first two tests.
const ROUNDS: &str = "REFIT_DRAIN_ROUNDS";

#[test]
fn pods_without_pre_stop_lose_no_new_connection_with_an_idle_proxy() {
    drain_back_and_forth(false);
}

#[test]
fn pods_without_pre_stop_lose_no_new_connection_with_a_busy_proxy() {
    drain_back_and_forth(true);
}

fn drain_back_and_forth(is_proxy_busy: bool) {
    // A request times out in seconds, so no crash matrix may take the cores meanwhile.
    let _alone = ONE_MATRIX.lock();
    let rounds: usize = env::var(ROUNDS).map_or(2, |rounds| rounds.parse().unwrap());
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
    let _churn = is_proxy_busy.then(|| EndpointChurn::start(&lane));
    let (mut from, mut to) = (&lane.old, &lane.new);
    for _ in 0..rounds {
        lane.refit(&format!("drain {from} --yes")).exits(0);
        assert_eq!(lane.list("Pod", "").len(), 5);
        apps.iter().for_each(|app| lane.assert_on(app, &[to]));
        lane.cordon(from, false);
        (from, to) = (to, from);
    }
    for (app, traffic) in apps.iter().zip(traffic) {
        traffic.stop().assert_all_served(rounds * 5 * 50);
        assert_eq!(lane.get(app)["metadata"]["generation"], 1);
    }
    assert_eq!(lane.list("ReplicaSet", "").len(), apps.len());
}

#[test]
fn pods_that_stop_first_leave_their_services_first_too() {
    let _alone = ONE_MATRIX.lock();
    let fleet = fleet!();
    let lane = fleet.lane();
    let strategy = json!({"rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}});
    let app = lane.app("Deployment", "web", 2).web_server().spec(json!({"strategy": strategy}));
    lane.deploy_on_old(&[&app]);
    lane.add_budget("web", &app, json!({"minAvailable": 1}));
    let (traffic, _churn) = (Traffic::start(&lane, &app), EndpointChurn::start(&lane));
    lane.drain("").exits(0).says("stops first");
    traffic.stop().assert_all_served(10 * 50);
    lane.assert_on(&app, &[&lane.new]);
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
