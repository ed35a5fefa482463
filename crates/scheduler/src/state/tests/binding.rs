//! From a chosen node to a bound pod: conflicts, failures, volumes and rate limits.

use super::*;
use crate::writes::PreBindResult;

pub(super) fn pod_with_claim(name: &str) -> Value {
    let volume = json!({"name": "data", "persistentVolumeClaim": {"claimName": "data"}});
    pod(name, 1).with("spec.volumes", json!([volume]))
}

/// `web` is being bound to the only node, which leaves `rival` no room.
fn binding_web() -> Harness {
    let mut harness = Harness::new(&[node("a", 1), pod("web", 1), pod("rival", 1)]);
    assert_eq!(harness.run(), ["bind web to a"]);
    harness
}

fn annotated_web() -> Value {
    pod("web", 1)
        .with("metadata.annotations.note", "changed")
        .with("metadata.resourceVersion", "77")
}

#[test]
fn a_bound_pod_keeps_its_room_before_the_watch_confirms_it() {
    let mut harness = binding_web();
    harness.finish_bind(BindResult::Bound);
    assert_eq!(harness.run_after(Duration::from_mins(10)), NONE);
    assert_eq!(harness.events, ["rival: FailedScheduling", "web: Scheduled"]);
}

#[test]
fn a_failed_bind_gives_its_room_back() {
    let mut harness = binding_web();
    harness.finish_bind(BindResult::Failed(refusal(403)));
    assert_eq!(harness.run(), ["bind rival to a"]);
    assert_eq!(
        harness.condition("web"),
        "SchedulerError: running Bind plugin \"DefaultBinder\": refused"
    );
}

#[test]
fn the_backoff_after_errors_doubles_up_to_its_limit() {
    let mut harness = Harness::new(&[node("a", 1), pod("web", 1)]);
    harness.run();
    for seconds in [1, 2, 4, 8, 10, 10] {
        harness.finish_bind(BindResult::Failed(refusal(500)));
        assert_eq!(harness.run_after(Duration::from_millis(1000 * seconds - 1)), NONE);
        assert_eq!(harness.run_after(Duration::from_millis(1)), ["bind web to a"]);
    }
}

#[test]
fn a_conflict_keeps_the_room_and_waits_for_the_new_version() {
    let mut harness = binding_web();
    harness.finish_bind(BindResult::Conflict);
    assert_eq!(harness.run_after(Duration::from_mins(10)), NONE);

    harness.update(&annotated_web());
    assert_eq!(harness.run(), ["bind web to a"]);
    assert_eq!(harness.take_bind().version, "77");
}

#[test]
fn a_conflict_whose_cause_is_already_known_is_retried_at_once() {
    let mut harness = binding_web();
    harness.update(&annotated_web());
    harness.finish_bind(BindResult::Conflict);
    assert_eq!(harness.run(), ["bind web to a"]);
    assert_eq!(harness.take_bind().version, "77");
}

#[test]
fn a_pod_that_grows_during_its_bind_is_scheduled_again() {
    let mut harness = binding_web();
    harness.update(&node("b", 2).with("spec.unschedulable", true));
    harness.update(&pod("web", 2));
    harness.finish_bind(BindResult::Conflict);
    assert_eq!(harness.run(), ["bind rival to a"]);
    harness.update(&node("b", 2));
    assert_eq!(harness.run(), ["bind rival to a", "bind web to b"]);
}

#[test]
fn a_late_result_does_not_touch_a_new_pod_of_the_same_name() {
    let mut harness = binding_web();
    harness.update(&pod("web", 1).with("metadata.uid", "second"));
    assert_eq!(harness.run(), ["bind web to a", "bind web to a"]);

    harness.finish_bind(BindResult::Failed(refusal(403)));
    assert_eq!(harness.run_after(20 * SECOND), ["bind web to a"]);
    assert_eq!(&*harness.take_bind().pod.uid, "second");
}

#[test]
fn a_stopping_scheduler_reports_its_binds_and_starts_no_more() {
    let mut harness = binding_web();
    harness.state.stop();
    harness.update(&node("b", 1));
    assert!(harness.state.is_binding());
    harness.finish_bind(BindResult::Bound);
    assert_eq!(harness.run(), NONE);
    assert!(!harness.state.is_binding());
    assert_eq!(harness.events.last().unwrap(), "web: Scheduled");
}

#[test]
fn binds_keep_to_the_configured_rate() {
    let file = json!({
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "clientConnection": {"qps": 2, "burst": 4},
    });
    let configuration = Configuration::from_object(file, "refit").unwrap();
    let mut harness = Harness::with_configuration(configuration, &[node("a", 10)]);
    (0..10).for_each(|index| harness.update(&pod(&format!("web-{index}"), 1)));
    assert_eq!(harness.run().len(), 4);
    assert_eq!(harness.run_after(SECOND).len(), 6);
}

fn selected_claim() -> Value {
    let annotations = json!({"volume.kubernetes.io/selected-node": "a"});
    unbound_claim().with("metadata.annotations", annotations)
}

fn unbound_claim() -> Value {
    object(Kind::PersistentVolumeClaim, "data").with("spec.storageClassName", "local")
}

/// `db` is assumed on the only node, and its claim has been told to provision there.
fn provisioning() -> Harness {
    let class = object(Kind::StorageClass, "local")
        .with("provisioner", "disks")
        .with("volumeBindingMode", "WaitForFirstConsumer");
    let mut harness = Harness::new(&[node("a", 1), class, unbound_claim(), pod_with_claim("db")]);
    assert_eq!(harness.run(), ["patch data"]);
    let Write::PreBind { attempt, held, .. } = harness.in_flight.remove(0) else { unreachable!() };
    harness.update(&selected_claim());
    let result = PreBindResult::default();
    harness.state.on_write_result(WriteResult::PreBind { attempt, held, result });
    assert_eq!(harness.run(), NONE);
    harness
}

#[test]
fn a_pod_keeps_its_room_and_is_bound_once_its_volume_is() {
    let mut harness = provisioning();
    harness.update(&pod("rival", 1));
    assert_eq!(harness.run(), NONE);

    let bound = json!({"pv.kubernetes.io/bind-completed": "yes"});
    harness.update(&object(Kind::PersistentVolume, "disk"));
    harness.update(
        &unbound_claim().with("spec.volumeName", "disk").with("metadata.annotations", bound),
    );
    assert_eq!(harness.run(), ["bind db to a"]);
}

#[test]
fn a_volume_that_never_comes_times_out() {
    let mut harness = provisioning();
    harness.update(&pod("rival", 1));
    assert_eq!(harness.run_after(599 * SECOND), NONE);
    assert_eq!(harness.run_after(SECOND), ["bind rival to a"]);
    assert!(harness.condition("db").ends_with("binding volumes: context deadline exceeded"));
}

#[test]
fn a_provisioner_that_gives_up_starts_the_pod_again() {
    let mut harness = provisioning();
    harness.update(&unbound_claim());
    assert_eq!(harness.run(), NONE);
    assert!(harness.condition("db").ends_with("provisioning failed for PVC \"data\""));
    assert_eq!(harness.run_after(SECOND), ["patch data"]);
}
