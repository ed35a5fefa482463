//! Things that happen between the choice of a node and the bind, and news that is missed.

use std::sync::mpsc;
use std::time::Duration;

use serde_json::{Value, json};

use crate::site::{Site, node, pod, pod_path, pod_with};
use crate::wire::{Wire, refusal};

#[test]
fn a_pod_that_changes_on_its_way_to_a_node_is_checked_again() {
    let site = Site::start();
    site.store(&node("only", 2));
    let wire = Wire::to(&site);
    let _scheduler = site.scheduler_at(wire.kubeconfig(), json!({}));
    let interfere = |name: &'static str, act: fn(&refit_testkit::Api)| {
        let api = site.clone();
        wire.once(&format!("{name}/binding"), move |_| {
            act(&api);
            None
        });
        site.store(&pod(name, 1000));
    };

    interfere("resized", |api| {
        let container = json!({"name": "app", "resources": {"requests": {"cpu": "3"}}});
        api.strategic_patch(
            &pod_path("resized/resize"),
            &json!({"spec": {"containers": [container]}}),
        );
    });
    assert_eq!(site.await_verdict("resized", "Insufficient cpu")["observedGeneration"], 2);

    interfere("replaced", |api| {
        api.remove(&pod("replaced", 0));
        api.store(&pod("replaced", 3000));
    });
    interfere("deleted", |api| api.remove(&pod("deleted", 0)));
    interfere("annotated", |api| {
        drop(
            api.merge_patch(
                &pod_path("annotated"),
                &json!({"metadata": {"annotations": {"a": "b"}}}),
            ),
        )
    });
    site.await_bound("annotated");
    site.await_verdict("replaced", "Insufficient cpu");

    // None of the others has kept its room.
    site.store(&pod("last", 1000));
    site.await_bound("last");
    assert_eq!(wire.count("annotated/binding"), 2);
}

#[test]
fn room_is_given_back_when_a_bind_fails_and_kept_when_only_its_reply_is_lost() {
    let site = Site::start();
    site.store(&node("only", 2));
    let wire = Wire::to(&site);
    let scheduler = site.scheduler_at(
        wire.kubeconfig(),
        json!({"podInitialBackoffSeconds": 3600, "podMaxBackoffSeconds": 3600}),
    );

    let (answer, hung) = mpsc::channel();
    wire.once("refused/binding", move |_| hung.recv().ok());
    site.store(&pod("refused", 2000));
    scheduler.await_metric(r#"scheduler_cache_size{type="assumed_pods"}"#, 1);
    site.store(&pod("next", 1000));
    site.await_verdict("next", "Insufficient cpu");
    answer.send(refusal(403)).unwrap();
    // It is taken out of its backoff, as there is nothing else to do. One that met an error is not.
    site.await_bound("next");
    assert_eq!(
        site.await_verdict("refused", r#"running Bind plugin "DefaultBinder": not today"#)["reason"],
        "SchedulerError"
    );
    scheduler.await_metric(r#"scheduler_pending_pods{queue="backoff"}"#, 1);

    let api = site.clone();
    wire.once("unanswered/binding", move |request| {
        api.create(&request.path, &serde_json::from_slice(&request.body).unwrap());
        Some(refusal(504))
    });
    site.store_all(&[pod("unanswered", 1000)]);
    site.await_event("unanswered", "Scheduled");
    wire.once("late/status", |_| Some(refusal(403)));
    site.store(&pod("late", 1000));
    site.await_verdict("late", "Insufficient cpu");
    assert_eq!(wire.count("refused/binding"), 1);
    drop(scheduler);

    // No change in the cluster is needed for the next try.
    site.remove(&pod("refused", 0));
    site.store(&node("second", 1));
    wire.once("late/binding", |_| Some(refusal(403)));
    let _scheduler = site.scheduler_at(wire.kubeconfig(), json!({}));
    assert_eq!(site.await_bound("late"), "second");
    assert_eq!(wire.count("late/binding"), 2);
}

#[test]
fn a_relist_drops_what_vanished_unseen() {
    let site = Site::start();
    let class = json!({"apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "metadata": {"name": "late"}, "provisioner": "example.com/disk", "volumeBindingMode": "WaitForFirstConsumer"});
    let vanishing = [node("gone", 1), pod_with("hog", 2000, json!({"nodeName": "kept"})), class];
    site.store_all(&vanishing);
    site.store_all(&[node("kept", 2), pod("waiting", 2000), crate::volumes::claim("data", "late")]);
    let scheduler = site.scheduler();
    site.await_verdict("waiting", "0/2 nodes");

    scheduler.guest.signal("STOP");
    // Twice: what was sent before the first restart would still reach it.
    let mut first = site.cluster.restart_api_server(Duration::ZERO);
    vanishing.iter().for_each(|object| site.remove(object));
    first.end("KILL");
    let _second = site.cluster.restart_api_server(Duration::ZERO);
    scheduler.guest.signal("CONT");

    assert_eq!(site.await_bound("waiting"), "kept");
    scheduler.await_metric(r#"scheduler_cache_size{type="nodes"}"#, 1);
    site.store(&pod_with("user", 0, crate::volumes::mounting("data")));
    site.await_verdict("user", "unbound immediate PersistentVolumeClaims");
    assert_eq!(site.pod("user")["spec"]["nodeName"], Value::Null);
}
