//! Drains under a real Argo CD that prunes and self-heals.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use refit_testkit::{ArgoCd, Tracking, can_run_kubelets, eventually, sample};
use serde_json::{Value, json};

use super::crashes::{count_writes, kill_and_recover};
use super::node_pair::{DrainCluster, NodePair};
use crate::fixture::TIMEOUT;

fn has_ready_endpoint(pair: &NodePair) -> bool {
    let path = format!("/apis/discovery.k8s.io/v1/namespaces/{}/endpointslices", pair.name);
    let slices = pair.cluster.api().get(&path);
    let mut endpoints = items(&slices["items"]).flat_map(|slice| items(&slice["endpoints"]));
    endpoints.any(|endpoint| endpoint["conditions"]["ready"] == true)
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

#[test]
fn no_pod_or_endpoint_is_pruned_undisturbed_or_after_a_kill_at_each_write() {
    if !can_run_kubelets() {
        return;
    }
    // Argo CD watches every object, so it gets a cluster of its own.
    let methods = [Tracking::Label, Tracking::Annotation];
    let cluster = DrainCluster::start(methods.len());
    cluster.each(methods, |pair, tracking| {
        let argo_cd = ArgoCd::start(pair.cluster, tracking).unwrap();
        let app = pair.app("Deployment", "web", 1).web_server();
        let spec = json!({"minAvailable": 1, "selector": {"matchLabels": {"app": "web"}}});
        let budget = json!({"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": "web"}, "spec": spec});
        let application = argo_cd.deploy(pair, &[pair.manifest(&app), app.service(), budget]);
        let look_for_pruning = || {
            application.refresh();
            let status = application.get()["status"].take();
            assert!(items(&status["resources"]).all(|found| found["kind"] != "Pod"), "{status}");
        };
        eventually("an endpoint", TIMEOUT, || {
            has_ready_endpoint(pair).then_some(())
        });

        let is_over = AtomicBool::new(false);
        thread::scope(|scope| {
            scope.spawn(|| {
                while !is_over.load(Ordering::SeqCst) {
                    assert!(has_ready_endpoint(pair), "the Service has no ready endpoint");
                    thread::sleep(Duration::from_millis(250));
                }
            });
            let drains = scope.spawn(|| {
                for writes in sample(1..=count_writes(pair, &app, look_for_pruning), 3) {
 kill_and_recover(pair, &app, "resume", writes, look_for_pruning);
                }
            });
            let outcome = drains.join();
            is_over.store(true, Ordering::SeqCst);
            outcome.unwrap();
        });
        application.await_synced();
    });
}
