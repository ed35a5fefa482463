//! Things that happen between the choice of a node and the bind, and watch events that are missed.

use std::sync::mpsc;
use std::time::Duration;

use serde_json::{Value, json};

use crate::fixture::{Fixture, node, pod, pod_path, pod_with};
use crate::proxy::{RecordingProxy, refusal};

#[test]
fn a_pod_that_changes_on_its_way_to_a_node_is_checked_again() {
    let fixture = Fixture::start();
    fixture.store(&node("only", 2));
    let proxy = RecordingProxy::to(&fixture);
    let _scheduler = fixture.scheduler_at(proxy.kubeconfig(), json!({}));
    let interfere = |name: &'static str, act: fn(&refit_testkit::Api)| {
        let api = fixture.clone();
        proxy.once(&format!("{name}/binding"), move |_| {
            act(&api);
            None
        });
        fixture.store(&pod(name, 1000));
    };

    interfere("resized", |api| {
        let container = json!({"name": "app", "resources": {"requests": {"cpu": "3"}}});
        api.strategic_patch(
            &pod_path("resized/resize"),
            &json!({"spec": {"containers": [container]}}),
        );
    });
    assert_eq!(fixture.await_condition("resized", "Insufficient cpu")["observedGeneration"], 2);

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
    fixture.await_bound("annotated");
    fixture.await_condition("replaced", "Insufficient cpu");

    // None of the others has kept its room.
    fixture.store(&pod("last", 1000));
    fixture.await_bound("last");
    assert_eq!(proxy.count("annotated/binding"), 2);
}

#[test]
fn room_is_given_back_when_a_bind_fails_and_kept_when_only_its_reply_is_lost() {
    let fixture = Fixture::start();
    fixture.store(&node("only", 2));
    let proxy = RecordingProxy::to(&fixture);
    let scheduler = fixture.scheduler_at(
        proxy.kubeconfig(),
        json!({"podInitialBackoffSeconds": 3600, "podMaxBackoffSeconds": 3600}),
    );

    let (answer, hung) = mpsc::channel();
    proxy.once("refused/binding", move |_| hung.recv().ok());
    fixture.store(&pod("refused", 2000));
    scheduler.await_metric(r#"scheduler_cache_size{type="assumed_pods"}"#, 1);
    fixture.store(&pod("next", 1000));
    fixture.await_condition("next", "Insufficient cpu");
    answer.send(refusal(403)).unwrap();
    // It is taken out of its backoff, as there is nothing else to do. One that met an error is not.
    fixture.await_bound("next");
    assert_eq!(
        fixture.await_condition("refused", r#"running Bind plugin "DefaultBinder": not today"#)["reason"],
        "SchedulerError"
    );
    scheduler.await_metric(r#"scheduler_pending_pods{queue="backoff"}"#, 1);

    let api = fixture.clone();
    proxy.once("unanswered/binding", move |request| {
        api.create(&request.path, &serde_json::from_slice(&request.body).unwrap());
        Some(refusal(504))
    });
    fixture.store_all(&[pod("unanswered", 1000)]);
    fixture.await_event("unanswered", "Scheduled");
    proxy.once("late/status", |_| Some(refusal(403)));
    fixture.store(&pod("late", 1000));
    fixture.await_condition("late", "Insufficient cpu");
    assert_eq!(proxy.count("refused/binding"), 1);
    drop(scheduler);

    // No change in the cluster is needed for the next try.
    fixture.remove(&pod("refused", 0));
    fixture.store(&node("second", 1));
    proxy.once("late/binding", |_| Some(refusal(403)));
    let _scheduler = fixture.scheduler_at(proxy.kubeconfig(), json!({}));
    assert_eq!(fixture.await_bound("late"), "second");
    proxy.assert_bind_retried_once("late");
}

#[test]
fn a_relist_drops_what_vanished_unseen() {
    let fixture = Fixture::start();
    let class = json!({"apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "metadata": {"name": "late"}, "provisioner": "example.com/disk", "volumeBindingMode": "WaitForFirstConsumer"});
    let vanishing = [node("gone", 1), pod_with("hog", 2000, json!({"nodeName": "kept"})), class];
    fixture.store_all(&vanishing);
    fixture.store_all(&[
        node("kept", 2),
        pod("waiting", 2000),
        crate::volumes::claim("data", "late"),
    ]);
    let scheduler = fixture.scheduler();
    fixture.await_condition("waiting", "0/2 nodes");

    scheduler.process.signal("STOP");
    // Twice: what was sent before the first restart would still reach it.
    let mut first = fixture.cluster.restart_api_server(Duration::ZERO);
    vanishing.iter().for_each(|object| fixture.remove(object));
    first.end("KILL");
    let _second = fixture.cluster.restart_api_server(Duration::ZERO);
    scheduler.process.signal("CONT");

    assert_eq!(fixture.await_bound("waiting"), "kept");
    scheduler.await_metric(r#"scheduler_cache_size{type="nodes"}"#, 1);
    fixture.store(&pod_with("user", 0, crate::volumes::mounting("data")));
    fixture.await_condition("user", "unbound immediate PersistentVolumeClaims");
    assert_eq!(fixture.pod("user")["spec"]["nodeName"], Value::Null);
}

#[test]
fn a_standby_whose_watch_lags_sees_the_last_leaders_binds_before_it_decides() {
    let fixture = Fixture::start();
    fixture.store(&node("only", 2));
    // It holds the Lease, and leaves these pods to the test.
    let other = json!({"profiles": [{"schedulerName": "other"}], "leaderElection": {"resourceName": "scheduler-refit"}});
    let mut leader = fixture.replica(fixture.cluster.kubeconfig(), other, &[]);
    leader.await_log("scheduling");
    fixture.store(&pod("waiting", 1500));
    let proxy = RecordingProxy::to(&fixture);
    let standby = fixture.replica(proxy.kubeconfig(), json!({}), &[]);
    standby.await_log("the cache is warm");

    proxy.stall_watches();
    fixture.store(&pod_with("bound", 1500, json!({"nodeName": "only"})));
    leader.process.end("TERM");
    fixture.await_condition("waiting", "Insufficient cpu");
    assert_eq!(proxy.count("/binding"), 0);
}
