//! With no kubelet, a victim stays terminating until the test removes it.

use refit_testkit::{FaultInjector, Proxy, eventually};
use serde_json::{Value, json};

use crate::fixture::{Fixture, TIMEOUT, condition, node, pod_with, with};
use crate::proxy::{RecordingProxy, refusal};

fn pod_with_priority(name: &str, millicores: u32, priority: i32) -> Value {
    pod_with(name, millicores, json!({"priority": priority}))
}

fn bound_pod(name: &str, millicores: u32, priority: i32, node: &str) -> Value {
    pod_with(name, millicores, json!({"priority": priority, "nodeName": node}))
}

impl Fixture {
    #[track_caller]
    fn await_nomination(&self, name: &str, node: Option<&str>) {
        eventually(&format!("{name} to be nominated for {node:?}"), TIMEOUT, || {
            (self.pod(name)["status"]["nominatedNodeName"].as_str() == node).then_some(())
        });
    }

    fn is_terminating(&self, name: &str) -> bool {
        self.pod(name)["metadata"]["deletionTimestamp"].is_string()
    }
}

#[test]
fn a_preemptor_takes_the_cheapest_victim_and_its_room_is_kept_even_by_the_next_leader() {
    let fixture = Fixture::start();
    let victim = bound_pod("victim", 3000, 1, "a");
    fixture.store_all(&[
        node("a", 4),
        node("b", 4),
        victim.clone(),
        bound_pod("dearer", 4000, 5, "b"),
    ]);
    let proxy = RecordingProxy::to(&fixture);
    for status in [403, 409] {
        proxy.once("DELETE /api/v1/namespaces/default/pods/victim", move |_| Some(refusal(status)));
    }
    let scheduler = fixture.scheduler_at(proxy.kubeconfig(), json!({}));
    let uid = fixture.store(&pod_with_priority("important", 4000, 100))["metadata"]["uid"].take();

    assert_eq!(
        fixture.await_event("victim", "Preempted")["note"],
        format!("Preempted by pod {} on node a", uid.as_str().unwrap())
    );
    assert_eq!(proxy.count("pods/victim"), 3);
    assert!(fixture.is_terminating("victim"));
    let disruption = condition(&fixture.pod("victim"), "DisruptionTarget");
    assert_eq!([&disruption["status"], &disruption["reason"]], ["True", "PreemptionByScheduler"]);
    fixture.await_nomination("important", Some("a"));

    drop(scheduler);
    fixture.store(&pod_with_priority("opportunist", 1000, 0));
    let _scheduler = fixture.scheduler();
    fixture.await_condition("opportunist", "2 Insufficient cpu");
    fixture.await_condition(
        "important",
        "not eligible due to a terminating pod on the nominated node",
    );
    fixture.remove(&victim);
    assert_eq!(fixture.await_bound("important"), "a");
    assert!(!fixture.is_terminating("dearer"));
}

#[test]
fn a_nomination_that_can_no_longer_help_is_cleared_and_wakes_those_that_it_held_back() {
    let fixture = Fixture::start();
    fixture.store_all(&[node("only", 4), bound_pod("slow", 2000, 0, "only")]);
    let _scheduler = fixture.scheduler();
    fixture.store(&pod_with_priority("nominee", 3000, 10));
    fixture.await_nomination("nominee", Some("only"));
    fixture.store(&pod_with("small", 500, json!({"priority": 0})));
    fixture.await_condition("small", "Insufficient cpu");

    fixture.store(&pod_with_priority("top", 1500, 100));
    fixture.await_bound("top");
    fixture.await_nomination("nominee", None);
    fixture.await_bound("small");
    assert!(fixture.is_terminating("slow"));
}

#[test]
fn a_nominee_that_is_outranked_moves_on() {
    let fixture = Fixture::start();
    let leaving = [bound_pod("on-a", 2000, 0, "a"), bound_pod("on-b", 2000, 1, "b")];
    fixture.store_all(&[&[node("a", 2), node("b", 2)], &leaving[..]].concat());
    let _scheduler = fixture.scheduler();
    fixture.store(&pod_with_priority("middling", 2000, 10));
    fixture.await_nomination("middling", Some("a"));
    fixture.store(&pod_with_priority("top", 2000, 100));
    fixture.await_nomination("top", Some("a"));
    fixture.await_nomination("middling", Some("b"));
    fixture.await_event("on-b", "Preempted");
    leaving.iter().for_each(|pod| fixture.remove(pod));
    assert_eq!([fixture.await_bound("top"), fixture.await_bound("middling")], ["a", "b"]);
}

#[test]
fn a_preemptor_keeps_its_room_when_its_bind_meets_a_conflict() {
    let fixture = Fixture::start();
    let victim = bound_pod("victim", 4000, 1, "only");
    fixture.store_all(&[node("only", 4), victim.clone()]);
    let proxy = RecordingProxy::to(&fixture);
    proxy.once("/important/binding", |_| Some(refusal(409)));
    let _scheduler = fixture.scheduler_at(proxy.kubeconfig(), json!({}));
    fixture.store(&pod_with_priority("important", 4000, 100));
    fixture.await_event("victim", "Preempted");
    fixture.store(&pod_with_priority("opportunist", 1000, 0));
    fixture.await_condition("opportunist", "Insufficient cpu");

    fixture.remove(&victim);
    assert_eq!(fixture.await_bound("important"), "only");
    proxy.assert_bind_retried_once("important");
    assert_eq!(proxy.count("/opportunist/binding"), 0);
}

#[test]
fn a_deletion_that_lands_without_a_reply_counts_as_a_preemption() {
    let fixture = Fixture::start();
    let victim = bound_pod("victim", 4000, 1, "only");
    fixture.store_all(&[node("only", 4), victim.clone()]);
    let proxy = RecordingProxy::to(&fixture);
    let api = fixture.clone();
    proxy.once("/pods/victim", move |_| {
        api.remove(&victim);
        Some(refusal(504))
    });
    // A repeated deletion would find that the victim has gone.
    (0..10).for_each(|_| proxy.once("/pods/victim", |_| Some(refusal(504))));
    let _scheduler = fixture.scheduler_at(proxy.kubeconfig(), json!({}));
    fixture.store(&pod_with_priority("important", 4000, 100));

    fixture.await_event("victim", "Preempted");
    assert_eq!(fixture.await_bound("important"), "only");
}

#[test]
fn every_preemptor_takes_one_victim_when_replies_are_lost_late_or_errors() {
    const NODES: usize = 30;
    let fixture = Fixture::start();
    let at_once = json!({"spec": {"terminationGracePeriodSeconds": 0}});
    let full = |index| {
        let name = format!("node-{index}");
        let [one, other] = ["a", "b"].map(|half| {
            with(bound_pod(&format!("low-{index}{half}"), 2000, 0, &name), at_once.clone())
        });
        [node(&name, 4), one, other]
    };
    fixture.store_all(&(0..NODES).flat_map(full).collect::<Vec<_>>());
    let proxy = Proxy::start(&fixture.cluster, FaultInjector::new(80)).unwrap();
    let _scheduler = fixture.scheduler_at(proxy.kubeconfig(), json!({}));
    let names: Vec<String> = (0..NODES).map(|index| format!("high-{index}")).collect();
    fixture.store_all(
        &names.iter().map(|name| pod_with_priority(name, 2000, 100)).collect::<Vec<_>>(),
    );

    names.iter().for_each(|name| drop(fixture.await_bound(name)));
    for index in 0..NODES {
        let on_it = fixture.get(&format!("/api/v1/pods?fieldSelector=spec.nodeName=node-{index}"));
        assert_eq!(on_it["items"].as_array().unwrap().len(), 2, "node-{index}");
    }
}
