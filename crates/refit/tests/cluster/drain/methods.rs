//! How a drain moves the pods of each kind of workload.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use refit_testkit::{App, eventually};
use serde_json::{Value, json};

use super::node_pair::NodePair;
use crate::fixture::TIMEOUT;
use crate::run::Run;

/// Drains the old node, and returns the app's pods as they were at each moment.
pub(super) fn watched_drain(pair: &NodePair, app: &App, flags: &str) -> (Run, Vec<Vec<Value>>) {
    let is_over = AtomicBool::new(false);
    std::thread::scope(|scope| {
        let watcher = scope.spawn(|| {
            let samples = std::iter::from_fn(|| {
                std::thread::sleep(Duration::from_millis(100));
                (!is_over.load(Ordering::SeqCst))
                    .then(|| pair.list("Pod", &format!("app={}", app.name)))
            });
            samples.collect()
        });
        let run = pair.drain(flags);
        is_over.store(true, Ordering::SeqCst);
        run.exits(0);
        (run, watcher.join().unwrap())
    })
}

/// Returns the pod's name.
fn await_running(pair: &NodePair, app: &App) -> String {
    eventually("its start", TIMEOUT, || {
        pair.pods(app)
            .into_iter()
            .find_map(|(name, pod)| (pod["status"]["phase"] == "Running").then_some(name))
    })
}

pub(super) fn serving(pods: &[Value]) -> usize {
    let is_ready = |pod: &&Value| pod["status"]["containerStatuses"][0]["ready"] == true;
    pods.iter()
        .filter(|pod| pod["metadata"]["deletionTimestamp"].is_null())
        .filter(is_ready)
        .count()
}

#[test]
fn a_stateful_set_moves_one_pod_at_a_time() {
    let cluster = drain_cluster!();
    let pair = cluster.pair();
    let app = pair
        .app("StatefulSet", "db", 3)
        .web_server()
        .spec(json!({"podManagementPolicy": "Parallel"}));
    pair.deploy_on_old(&[&app]);
    pair.add("Service", "db", app.service());
    let (run, moments) = watched_drain(&pair, &app, "--deregistration-delay 2s");
    run.says("a StatefulSet would lose a pod").says("waiting 2s for new endpoints to be in use");
    assert_eq!(moments.iter().map(|pods| serving(pods)).min(), Some(2));
    assert_eq!(serving(&pair.list("Pod", "")), 3);
    pair.assert_on(&app, &[&pair.new]);
}

#[test]
fn a_singleton_never_has_two_pods_and_needs_allow_downtime() {
    drain_cluster!().each(["Deployment", "StatefulSet"], |pair, kind| {
        let app = pair.app(kind, "web", 1).web_server().pre_stop(2);
        let app = if kind == "Deployment" {
            app.spec(json!({"strategy": {"type": "Recreate"}}))
        } else {
            app
        };
        pair.deploy_on_old(&[&app]);
        pair.drain("").exits(3).says("--allow-downtime");
        let (_, moments) = watched_drain(pair, &app, "--allow-downtime");
        assert_eq!(moments.iter().map(Vec::len).max(), Some(1));
        pair.assert_on(&app, &[&pair.new]);
        assert_eq!(pair.get(&app)["spec"]["replicas"], 1);
    });
}

#[test]
fn replicas_move_together_even_under_a_budget_that_allows_nothing() {
    let cluster = drain_cluster!();
    let pair = cluster.pair();
    let app = pair.app("Deployment", "web", 3).web_server();
    pair.deploy_on_old(&[&app]);
    pair.add_budget("web", &app, json!({"maxUnavailable": 0}));
    let (_, moments) = watched_drain(&pair, &app, "");
    assert_eq!(moments.iter().map(Vec::len).max(), Some(6));
    assert_eq!(moments.iter().map(|pods| serving(pods)).min(), Some(3));
    pair.assert_on(&app, &[&pair.new]);
}

#[test]
fn a_job_can_be_waited_for_and_a_daemon_stays() {
    let cluster = drain_cluster!();
    let pair = cluster.pair();
    let daemon = pair.app("DaemonSet", "agent", 1);
    pair.deploy(&daemon);
    let agents = pair.container_ids(&daemon);
    let work =
        pair.app("Pod", "work", 1).running("until [ -e /tmp/done ]; do sleep 0.2; done; exit");
    let work = work.pod(json!({"restartPolicy": "Never", "nodeSelector": {"age": "old"}}));
    let mut template = pair.manifest(&work);
    template["metadata"]["name"].take();
    pair.add("Job", "work", json!({"spec": {"template": template}}));
    let pod = await_running(&pair, &work);

    std::thread::scope(|scope| {
        let drain = scope.spawn(|| pair.drain("--wait-for-jobs"));
        eventually("the cordon", TIMEOUT, || pair.is_cordoned(&pair.old).then_some(()));
        std::thread::sleep(Duration::from_secs(2));
        assert!(!drain.is_finished());
        pair.exec(&pod, "(sleep 1; touch /tmp/done) >/dev/null 2>&1 &");
        drain.join().unwrap().exits(0).says("is waited for").says("stays");
    });
    assert_eq!(pair.pods(&work)[&pod]["status"]["phase"], "Succeeded");
    assert_eq!(pair.container_ids(&daemon), agents);
}

#[test]
fn a_pod_that_is_not_ready_is_not_waited_for() {
    let cluster = drain_cluster!();
    let pair = cluster.pair();
    let app = pair
        .app("Deployment", "web", 1)
        .container(json!({"readinessProbe": {"tcpSocket": {"port": 1}}}));
    pair.cordon(&pair.new, true);
    pair.submit(&app);
    await_running(&pair, &app);
    pair.cordon(&pair.new, false);
    pair.drain("").exits(0).says("is evicted");
    assert!(pair.list("Pod", "").iter().all(|pod| pod["spec"]["nodeName"] != pair.old));
}
