//! With no kubelet, a victim stays terminating until the test removes it.

use refit_testkit::{Mischief, Proxy, eventually};
use serde_json::{Value, json};

use crate::site::{PATIENCE, Site, condition, node, pod_with, with};
use crate::wire::{Wire, refusal};

fn ranked(name: &str, millicores: u32, priority: i32) -> Value {
    pod_with(name, millicores, json!({"priority": priority}))
}

fn resident(name: &str, millicores: u32, priority: i32, node: &str) -> Value {
    pod_with(name, millicores, json!({"priority": priority, "nodeName": node}))
}

impl Site {
    #[track_caller]
    fn await_nomination(&self, name: &str, node: Option<&str>) {
        eventually(&format!("{name} to be nominated for {node:?}"), PATIENCE, || {
            (self.pod(name)["status"]["nominatedNodeName"].as_str() == node).then_some(())
        });
    }

    fn is_terminating(&self, name: &str) -> bool {
        self.pod(name)["metadata"]["deletionTimestamp"].is_string()
    }
}

#[test]
fn a_preemptor_takes_the_cheapest_victim_and_its_room_is_kept_even_by_the_next_leader() {
    let site = Site::start();
    let victim = resident("victim", 3000, 1, "a");
    site.store_all(&[node("a", 4), node("b", 4), victim.clone(), resident("dearer", 4000, 5, "b")]);
    let wire = Wire::to(&site);
    for status in [403, 409] {
        wire.once("DELETE /api/v1/namespaces/default/pods/victim", move |_| Some(refusal(status)));
    }
    let scheduler = site.scheduler_at(wire.kubeconfig(), json!({}));
    let uid = site.store(&ranked("important", 4000, 100))["metadata"]["uid"].take();

    assert_eq!(
        site.await_event("victim", "Preempted")["note"],
        format!("Preempted by pod {} on node a", uid.as_str().unwrap())
    );
    assert_eq!(wire.count("pods/victim"), 3);
    assert!(site.is_terminating("victim"));
    let disruption = condition(&site.pod("victim"), "DisruptionTarget");
    assert_eq!([&disruption["status"], &disruption["reason"]], ["True", "PreemptionByScheduler"]);
    site.await_nomination("important", Some("a"));

    drop(scheduler);
    site.store(&ranked("opportunist", 1000, 0));
    let _scheduler = site.scheduler();
    site.await_verdict("opportunist", "2 Insufficient cpu");
    site.await_verdict("important", "not eligible due to a terminating pod on the nominated node");
    site.remove(&victim);
    assert_eq!(site.await_bound("important"), "a");
    assert!(!site.is_terminating("dearer"));
}

#[test]
fn a_nomination_that_can_no_longer_help_is_cleared_and_wakes_those_that_it_held_back() {
    let site = Site::start();
    site.store_all(&[node("only", 4), resident("slow", 2000, 0, "only")]);
    let _scheduler = site.scheduler();
    site.store(&ranked("nominee", 3000, 10));
    site.await_nomination("nominee", Some("only"));
    site.store(&pod_with("small", 500, json!({"priority": 0})));
    site.await_verdict("small", "Insufficient cpu");

    site.store(&ranked("top", 1500, 100));
    site.await_bound("top");
    site.await_nomination("nominee", None);
    site.await_bound("small");
    assert!(site.is_terminating("slow"));
}

#[test]
fn a_nominee_that_is_outranked_moves_on() {
    let site = Site::start();
    let leaving = [resident("on-a", 2000, 0, "a"), resident("on-b", 2000, 1, "b")];
    site.store_all(&[&[node("a", 2), node("b", 2)], &leaving[..]].concat());
    let _scheduler = site.scheduler();
    site.store(&ranked("middling", 2000, 10));
    site.await_nomination("middling", Some("a"));
    site.store(&ranked("top", 2000, 100));
    site.await_nomination("top", Some("a"));
    site.await_nomination("middling", Some("b"));
    site.await_event("on-b", "Preempted");
    leaving.iter().for_each(|pod| site.remove(pod));
    assert_eq!([site.await_bound("top"), site.await_bound("middling")], ["a", "b"]);
}

#[test]
fn a_preemptor_keeps_its_room_when_its_bind_meets_a_conflict() {
    let site = Site::start();
    let victim = resident("victim", 4000, 1, "only");
    site.store_all(&[node("only", 4), victim.clone()]);
    let wire = Wire::to(&site);
    wire.once("/important/binding", |_| Some(refusal(409)));
    let _scheduler = site.scheduler_at(wire.kubeconfig(), json!({}));
    site.store(&ranked("important", 4000, 100));
    site.await_event("victim", "Preempted");
    site.store(&ranked("opportunist", 1000, 0));
    site.await_verdict("opportunist", "Insufficient cpu");

    site.remove(&victim);
    assert_eq!(site.await_bound("important"), "only");
    assert_eq!([wire.count("/important/binding"), wire.count("/opportunist/binding")], [2, 0]);
}

#[test]
fn every_preemptor_takes_one_victim_when_replies_are_lost_late_or_errors() {
    const NODES: usize = 30;
    let site = Site::start();
    let at_once = json!({"spec": {"terminationGracePeriodSeconds": 0}});
    let full = |index| {
        let name = format!("node-{index}");
        let [one, other] = ["a", "b"].map(|half| {
            with(resident(&format!("low-{index}{half}"), 2000, 0, &name), at_once.clone())
        });
        [node(&name, 4), one, other]
    };
    site.store_all(&(0..NODES).flat_map(full).collect::<Vec<_>>());
    let proxy = Proxy::start(&site.cluster, Mischief::new(80)).unwrap();
    let _scheduler = site.scheduler_at(proxy.kubeconfig(), json!({}));
    let names: Vec<String> = (0..NODES).map(|index| format!("high-{index}")).collect();
    site.store_all(&names.iter().map(|name| ranked(name, 2000, 100)).collect::<Vec<_>>());

    names.iter().for_each(|name| drop(site.await_bound(name)));
    for index in 0..NODES {
        let on_it = site.get(&format!("/api/v1/pods?fieldSelector=spec.nodeName=node-{index}"));
        assert_eq!(on_it["items"].as_array().unwrap().len(), 2, "node-{index}");
    }
}
