//! Drains under steady HTTP load, through the real kube-proxy.

use refit_testkit::{EndpointChurn, Traffic, number_in};
use serde_json::json;

use crate::fixture::Refit;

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
    let rounds: usize = number_in(ROUNDS).unwrap_or(2).try_into().unwrap();
    let cluster = drain_cluster!();
    let pair = cluster.pair();
    let cases = [("single", 1), ("budgeted", 1), ("pair", 2), ("scaled", 1)];
    let apps = cases.map(|(name, replicas)| pair.app("Deployment", name, replicas).web_server());
    pair.deploy_on_old(&apps.each_ref());
    pair.add_budget("budgeted", &apps[1], json!({"minAvailable": 1}));
    let target = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "scaled"});
    pair.add(
        "HorizontalPodAutoscaler",
        "scaled",
        json!({"spec": {"scaleTargetRef": target, "minReplicas": 1, "maxReplicas": 1}}),
    );

    let traffic = Traffic::start_each(&pair, apps.each_ref());
    let _churn = is_proxy_busy.then(|| EndpointChurn::start(&pair));
    let (mut from, mut to) = (&pair.old, &pair.new);
    for _ in 0..rounds {
        pair.refit(&format!("drain {from} --yes")).exits(0);
        assert_eq!(pair.list("Pod", "").len(), 5);
        apps.iter().for_each(|app| pair.assert_on(app, &[to]));
        pair.cordon(from, false);
        (from, to) = (to, from);
    }
    for (app, traffic) in apps.iter().zip(traffic) {
        traffic.stop().assert_all_served(rounds * 5 * 50);
        assert_eq!(pair.get(app)["metadata"]["generation"], 1);
    }
    assert_eq!(pair.list("ReplicaSet", "").len(), apps.len());
}

#[test]
fn pods_that_stop_first_leave_their_services_first_too() {
    let cluster = drain_cluster!();
    let pair = cluster.pair();
    let strategy = json!({"rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}});
    let app = pair.app("Deployment", "web", 2).web_server().spec(json!({"strategy": strategy}));
    pair.deploy_on_old(&[&app]);
    pair.add_budget("web", &app, json!({"minAvailable": 1}));
    let (traffic, _churn) = (Traffic::start(&pair, &app), EndpointChurn::start(&pair));
    pair.drain("").exits(0).says("stops first");
    traffic.stop().assert_all_served(10 * 50);
    pair.assert_on(&app, &[&pair.new]);
}

/// Shows that this load detects failed requests.
#[test]
fn kubectl_drain_fails_requests_under_the_same_load() {
    let cluster = drain_cluster!();
    let pair = cluster.pair();
    let app = pair.app("Deployment", "web", 1).web_server();
    pair.deploy_on_old(&[&app]);
    let traffic = Traffic::start(&pair, &app);
    pair.kubectl(&format!("drain {}", pair.old), "");
    pair.await_ready(&app);
    assert!(traffic.stop().failed() > 10);
}

#[test]
fn a_replacement_that_never_gets_ready_leaves_the_old_pod_serving() {
    let cluster = drain_cluster!();
    let pair = cluster.pair();
    let node = json!([{"name": "NODE", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}}]);
    let script = "echo ok >/tmp/index.html; case $NODE in old*) httpd -p 8080 -h /tmp; esac";
    let app = pair
        .app("Deployment", "web", 1)
        .web_server()
        .running(script)
        .container(json!({"env": node}));
    pair.deploy_on_old(&[&app]);
    pair.patch(&app, &json!({"spec": {"progressDeadlineSeconds": 10}}));
    let (containers, traffic) = (pair.container_ids(&app), Traffic::start(&pair, &app));

    pair.drain("").exits(1).says("made no progress in 10s").says("Rolled back");
    pair.assert_on(&app, &[&pair.old]);
    assert_eq!(pair.container_ids(&app), containers);
    traffic.stop().assert_all_served(50);
    assert!(!pair.is_cordoned(&pair.old));
    pair.assert_scale_down_allowed();
}
