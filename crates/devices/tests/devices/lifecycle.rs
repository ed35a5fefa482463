//! Claims from creation to release.

use refit_devices::{Devices, PreFilterError};
use serde_json::{Value, json};

use crate::fixtures::{
    DRIVER, FITS, UNFIT, claim, cluster, cluster_with, features, gpu_slice, gpus, names, node,
    nodes_named, object, place, slice, verdict, with,
};

const UNAVAILABLE: &str = "resourceclaim not available on the node";

/// The claim `held`, which has the first device on the node `a`.
fn allocated(consumers: &[String]) -> Value {
    let result = json!({"request": "r", "driver": DRIVER, "pool": "pool", "device": "gpu-0"});
    let allocation = json!({"devices": {"results": [result]}, "nodeSelector": nodes_named(&["a"])});
    let consumers: Vec<_> = consumers.iter().map(|uid| json!({"uid": uid})).collect();
    let status = json!({"status": {"allocation": allocation, "reservedFor": consumers}});
    with(claim("held", json!({})), status)
}

#[test]
fn some_pods_never_reach_a_node() {
    let deleted = json!({"metadata": {"deletionTimestamp": "2026-01-01T00:00:00Z"}});
    let classless = claim("classless", json!({"deviceClassName": "tpu"}));
    let devices = cluster(36, &[with(claim("going", json!({})), deleted), classless]);
    for (claims, expected) in [
        (
            "classless absent",
            PreFilterError::Gated(r#"could not find ResourceClaim "ns/absent""#.into()),
        ),
        ("going", PreFilterError::Gated(r#"resourceclaim "going" is being deleted"#.into())),
        (
            "classless",
            PreFilterError::Unschedulable("request r: device class tpu does not exist".into()),
        ),
    ] {
        assert_eq!(devices.request("ns", "pod", &names(claims)).err(), Some(expected));
    }
}

#[test]
fn claims_are_ignored_while_the_gate_is_off() {
    assert_eq!(verdict(&cluster_with(features(33, &[]), &[]), "absent", "a"), FITS);
}

#[test]
fn a_claim_has_at_most_256_consumers() {
    let consumers: Vec<_> = (0..256).map(|number| number.to_string()).collect();
    let devices = cluster(36, &[allocated(&consumers)]);
    assert!(devices.request("ns", "255", &names("held")).is_ok());
    assert!(matches!(devices.request("ns", "256", &names("held")), Err(PreFilterError::Error(_))));
}

#[test]
fn devices_are_freed_with_the_last_consumer() {
    let mut devices = cluster(36, &[allocated(&names("x y")), gpu_slice(1), claim("c", json!({}))]);
    assert_eq!(verdict(&devices, "held", "a"), FITS);
    assert_eq!(verdict(&devices, "held", "b"), UNAVAILABLE);
    devices.release("ns", "x", &names("held"));
    assert_eq!(verdict(&devices, "c", "a"), UNFIT);
    let undo = devices.release("ns", "y", &names("held"));
    assert_eq!(verdict(&devices, "c", "a"), FITS);
    devices.undo(undo);
    assert_eq!(verdict(&devices, "c", "a"), UNFIT);
    devices.add(&claim("held", json!({}))).unwrap();
    assert_eq!(verdict(&devices, "c", "a"), FITS);
}

#[test]
fn a_new_allocation_reaches_as_far_as_its_devices() {
    let rack = json!({"nodeName": null, "nodeSelector": nodes_named(&["a", "b"])});
    for (reach, on_b) in [(json!({}), UNAVAILABLE), (rack, FITS)] {
        let slice = slice("s", with(json!({"devices": gpus(1)}), reach));
        let mut devices = cluster(36, &[slice, claim("c", json!({}))]);
        place(&mut devices, "first", "c", "a");
        let verdicts = ["a", "b", "c"].map(|node| verdict(&devices, "c", node));
        assert_eq!(verdicts, [FITS, on_b, UNAVAILABLE]);
    }
}

#[test]
fn only_a_claim_that_nobody_else_uses_is_deallocated() {
    for (consumer, claims, tried, expected) in [
        ("pod", "held", "b", true),
        ("pod", "held", "a", false),
        ("other", "held", "b", false),
        ("pod", "held c", "b", false),
    ] {
        let devices = cluster(36, &[allocated(&names(consumer)), claim("c", json!({}))]);
        let request = devices.request("ns", "pod", &names(claims)).unwrap();
        assert_eq!(
            request.claim_to_deallocate([node(tried)].iter(), |_| false).is_some(),
            expected
        );
    }
}

#[test]
fn each_claim_from_a_template_needs_its_own_devices() {
    let spec = json!({"spec": claim("", json!({}))["spec"]});
    let mut devices = cluster(36, &[gpu_slice(1), object("ResourceClaimTemplate", "t", spec)]);
    assert!(!devices.claim_from_template("elsewhere", "t", "x"));
    assert!(devices.claim_from_template("ns", "t", "x"));
    assert!(devices.claim_from_template("ns", "t", "y"));
    place(&mut devices, "first", "x", "a");
    assert_eq!(verdict(&devices, "y", "a"), UNFIT);
}

#[test]
fn classes_back_extended_resources_behind_a_gate() {
    let class = [object("DeviceClass", "big", json!({"extendedResourceName": "example.com/gpu"}))];
    let devices = cluster(36, &class);
    assert!(devices.backs_extended_resource("example.com/gpu"));
    assert!(devices.backs_extended_resource("deviceclass.resource.kubernetes.io/big"));
    assert!(!devices.backs_extended_resource("example.com/tpu"));
    assert!(!cluster(35, &class).backs_extended_resource("example.com/gpu"));
}

#[test]
fn the_state_can_move_between_threads() {
    fn is_send<T: Send>() {}
    is_send::<Devices>();
}
