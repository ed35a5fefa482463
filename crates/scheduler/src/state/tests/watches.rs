//! Relists, broken watches, and events that arrive out of order.

use super::*;

#[test]
fn nothing_is_decided_on_a_stale_cache_or_without_the_right_to_bind() {
    let mut harness = Harness::new(&[node("a", 1), pod("web", 1)]);
    harness.state.set_watch(Kind::Node, WatchState::Broken);
    assert_eq!(harness.run(), NONE);

    harness.state.set_watch(Kind::Node, WatchState::Current);
    harness.state.begin_list(Kind::Service);
    assert_eq!(harness.run(), NONE);

    harness.relist(Kind::Service, []);
    harness.state.set_may_bind(false);
    assert_eq!(harness.run(), NONE);

    harness.state.set_may_bind(true);
    assert_eq!(harness.run(), ["bind web to a"]);
}

#[test]
fn a_broken_device_watch_stops_only_the_pods_with_resource_claims() {
    let claims = json!([{"name": "gpu", "resourceClaimName": "gpu"}]);
    let trainer = pod("trainer", 1).with("spec.resourceClaims", claims);
    let mut harness = Harness::new(&[node("a", 2), trainer, pod("web", 1)]);
    harness.state.set_watch(Kind::ResourceSlice, WatchState::Broken);
    assert_eq!(harness.run(), ["bind web to a"]);
    assert_eq!(
        harness.condition("trainer"),
        "SchedulerError: refit cannot watch resourceslices, which this pod needs"
    );
}

#[test]
fn a_relist_drops_the_pods_and_nodes_that_it_does_not_name() {
    let mut harness = Harness::new(&[node("a", 1), node("b", 8), pod("old", 1).on("a")]);
    harness.run();
    harness.update(&pod("deleted", 1));
    harness.relist(Kind::Node, &[node("a", 1)]);
    harness.relist(Kind::Pod, &[pod("web", 1), pod("large", 4)]);
    assert_eq!(harness.run(), ["bind web to a"]);
    assert_eq!(harness.events, ["large: FailedScheduling"]);
}

#[test]
fn a_relist_drops_the_claims_that_it_does_not_name() {
    let mut harness = Harness::new(&[node("a", 1), object(Kind::PersistentVolumeClaim, "data")]);
    harness.relist(Kind::PersistentVolumeClaim, []);
    harness.update(&binding::pod_with_claim("db"));
    harness.run();
    assert!(harness.condition("db").contains("persistentvolumeclaim \"data\" not found"));
}

#[test]
fn a_relist_keeps_the_room_of_a_bind_in_flight() {
    let web = pod("web", 1).with("metadata.resourceVersion", "7");
    let mut harness = Harness::new(&[node("a", 1), web.clone()]);
    assert_eq!(harness.run(), ["bind web to a"]);
    harness.relist(Kind::Pod, &[pod("rival", 1), web]);
    assert_eq!(harness.run(), ["bind web to a"]);
}

#[test]
fn a_pod_that_arrives_before_its_node_takes_room_on_it() {
    let mut harness = Harness::new(&[pod("running", 1).on("a"), pod("web", 1)]);
    harness.run();
    harness.update(&node("a", 1));
    assert_eq!(harness.run(), NONE);
    harness.delete(Kind::Pod, "running");
    assert_eq!(harness.run(), ["bind web to a"]);
}
