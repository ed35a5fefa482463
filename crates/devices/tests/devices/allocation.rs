//! What a claim can ask for: counts, constraints, lists, admin access and tolerations.

use refit_devices::{PreFilterError, Rejection};
use serde_json::{Value, json};

use crate::fixtures::{
    FITS, UNFIT, UNKNOWN, attempt, claim, claim_of, cluster, cluster_with, exact_request, features,
    gpu_slice, gpus, index_is, judge, names, object, place, selectors, slice, verdict, with,
};

#[test]
fn a_shortage_is_explained_with_numbers() {
    let claims = [claim("first", json!({"count": 3})), claim("c", json!({"count": 2}))];
    let mut devices = cluster(36, &claims);
    devices.add(&gpu_slice(4)).unwrap();
    place(&mut devices, "other", "first", "a");
    let detail = "claim ns/c: request r needs 2 devices, and the node has 4 matching: 3 in use";
    let expected = Rejection::Unfit { message: UNFIT, detail: detail.to_owned() };
    assert_eq!(attempt(&devices, "c", "a"), Err(expected));
}

#[test]
fn an_earlier_claim_gives_way_to_a_later_one() {
    let picky = claim("picky", json!({"selectors": index_is("== 0")}));
    let devices = cluster(36, &[gpu_slice(2), claim("c", json!({})), picky]);
    assert_eq!(verdict(&devices, "c picky", "a"), FITS);
}

#[test]
fn a_claim_holds_at_most_32_devices() {
    assert_eq!(judge(36, &[gpu_slice(40), claim("c", json!({"count": 32}))]), FITS);
    assert_eq!(
        judge(36, &[gpu_slice(40), claim("c", json!({"allocationMode": "All"}))]),
        "claim ns/c: number of requested devices 40 exceeds the claim limit of 32"
    );
}

#[test]
fn all_means_at_least_one_and_none_in_use() {
    let all = claim("c", json!({"allocationMode": "All"}));
    let mut devices = cluster(36, &[gpu_slice(2), all, claim("one", json!({}))]);
    assert_eq!(verdict(&devices, "c", "a"), FITS);
    assert_eq!(verdict(&devices, "c", "b"), UNFIT);
    place(&mut devices, "other", "one", "a");
    assert_eq!(verdict(&devices, "c", "a"), UNFIT);
}

#[test]
fn matched_attributes_have_the_same_type_and_value() {
    let judge_pair = |first: Value, second: Value, fields: Value| {
        let devices = json!([
            {"name": "x", "attributes": {"numa": first}},
            {"name": "y", "attributes": {"gpu.example.com/numa": second}},
        ]);
        let constraints = json!([{"matchAttribute": "gpu.example.com/numa"}]);
        let patch = json!({"spec": {"devices": {"constraints": constraints}}});
        judge(36, &[slice("s", json!({"devices": devices})), with(claim("c", fields), patch)])
    };
    let two = || json!({"count": 2});
    assert_eq!(judge_pair(json!({"int": 1}), json!({"int": 1}), two()), FITS);
    assert_eq!(judge_pair(json!({"int": 1}), json!({"string": "1"}), two()), UNFIT);
    assert_eq!(judge_pair(Value::Null, Value::Null, two()), UNFIT);
    assert_eq!(
        judge_pair(json!({"int": 1}), json!({"int": 2}), json!({"allocationMode": "All"})),
        "claim ns/c, request r: cannot add device gpu.example.com/pool/y because a claim \
         constraint would not be satisfied"
    );
}

#[test]
fn admin_access_neither_needs_nor_keeps_a_free_device() {
    let admin = |name, count| claim(name, json!({"adminAccess": true, "count": count}));
    let objects = [gpu_slice(1), admin("early", 1), admin("late", 1), claim("c", json!({}))];
    let mut devices = cluster(36, &objects);
    for name in ["early", "c", "late"] {
        place(&mut devices, name, name, "a");
    }
    assert_eq!(judge(33, &[gpu_slice(1), admin("c", 2)]), FITS);
    assert_eq!(judge(34, &[gpu_slice(1), admin("c", 2)]), UNFIT);
    let gated = cluster_with(features(33, &["DynamicResourceAllocation"]), &objects);
    assert!(verdict(&gated, "early", "a").ends_with("but the feature is disabled"));
}

#[test]
fn prioritized_lists_fall_back_and_score_from_1_35() {
    let list =
        [exact_request(json!({"name": "two", "count": 2})), exact_request(json!({"name": "one"}))];
    let claim = claim_of("c", json!({"requests": [{"name": "r", "firstAvailable": list}]}));
    for (minor, count, score) in [(34, 2, 0), (35, 2, 8), (35, 1, 7)] {
        let devices = cluster(minor, &[gpu_slice(count), claim.clone()]);
        assert_eq!(attempt(&devices, "c", "a").unwrap().preference(), score);
    }
    let gated = cluster_with(features(33, &["DynamicResourceAllocation"]), &[claim]);
    let text = "resource claim ns/c, request r: has subrequests, but the DRAPrioritizedList \
                feature is disabled";
    let refusal = gated.request("ns", "pod", &names("c")).err();
    assert_eq!(refusal, Some(PreFilterError::Unschedulable(text.to_owned())));
}

#[test]
fn taints_block_by_effect_and_release() {
    let tainted = |effect| {
        let taints = json!([{"key": "hot", "value": "yes", "effect": effect}]);
        slice("s", json!({"devices": [{"name": "x", "taints": taints}]}))
    };
    let plain = || claim("c", json!({}));
    let tolerant = claim("c", json!({"tolerations": [{"key": "hot", "operator": "Exists"}]}));
    assert_eq!(judge(36, &[tainted("NoExecute"), plain()]), UNFIT);
    assert_eq!(judge(36, &[tainted("NoExecute"), tolerant]), FITS);
    assert_eq!(judge(34, &[tainted("None"), plain()]), UNFIT);
    assert_eq!(judge(35, &[tainted("None"), plain()]), FITS);
    let gated = cluster_with(features(35, &[]), &[tainted("NoSchedule"), plain()]);
    assert_eq!(verdict(&gated, "c", "a"), FITS);
}

#[test]
fn rules_taint_the_devices_that_they_select() {
    let objects = |selector: Value| {
        let taint = json!({"key": "hot", "effect": "NoSchedule"});
        let spec = json!({"deviceSelector": selector, "taint": taint});
        [gpu_slice(1), claim("c", json!({})), object("DeviceTaintRule", "rule", spec)]
    };
    for (minor, selector, expected) in [
        (36, Value::Null, FITS),
        (36, json!({}), UNFIT),
        (36, json!({"pool": "pool", "device": "gpu-0"}), UNFIT),
        (36, json!({"driver": "other"}), FITS),
        (34, json!({"deviceClassName": "gpu", "selectors": index_is("== 0")}), UNFIT),
        (34, json!({"selectors": index_is("== 1")}), FITS),
        (34, json!({"deviceClassName": "absent"}), FITS),
    ] {
        assert_eq!(judge(minor, &objects(selector.clone())), expected, "{selector}");
    }
    assert_eq!(verdict(&cluster_with(features(36, &[]), &objects(json!({}))), "c", "a"), FITS);
}

#[test]
fn a_selector_fails_only_on_a_device_that_is_reached() {
    let objects = |count| {
        let bare = json!({"pool": {"name": "second"}, "devices": [{"name": "bare"}]});
        let claim = claim("c", json!({"count": count, "selectors": index_is(">= 0")}));
        [gpu_slice(1), slice("t", bare), claim]
    };
    assert_eq!(judge(36, &objects(1)), FITS);
    assert_eq!(judge(35, &objects(1)), UNKNOWN);
    assert!(judge(35, &objects(2)).ends_with("no such key: index"));
    assert!(judge(36, &objects(3)).ends_with("no such key: index"));

    let guard = object("DeviceClass", "gpu", json!({"selectors": selectors("false")}));
    assert_eq!(judge(36, &[&objects(2)[..], &[guard]].concat()), UNFIT);
}

#[test]
fn what_is_not_modelled_is_unknown() {
    for fields in [
        json!({"allowMultipleAllocations": true}),
        json!({"bindingConditions": ["attached"]}),
        json!({"novel": 1}),
    ] {
        let slice = slice("s", json!({"devices": [with(gpus(1).remove(0), fields)]}));
        let uninterested = claim("c", json!({"selectors": index_is("== 1")}));
        assert_eq!(judge(36, &[slice.clone(), uninterested]), UNFIT);
        assert_eq!(judge(36, &[slice, claim("c", json!({}))]), UNKNOWN);
    }
    for claim in [
        claim("c", json!({"capacity": {"requests": {"memory": "1Gi"}}})),
        claim("c", json!({"allocationMode": "Some"})),
        claim_of("c", json!({"constraints": [{"distinctAttribute": "a/b"}]})),
    ] {
        let refusal = cluster(36, &[claim]).request("ns", "pod", &names("c")).err();
        assert!(matches!(refusal, Some(PreFilterError::Unknown(_))));
    }
}

#[test]
fn a_long_search_is_cut_short_or_given_up() {
    let half = claim("half", json!({"count": 32}));
    let picky = claim("c", json!({"count": 2, "selectors": index_is("< 2")}));
    let objects = [half, claim("rest", json!({"count": 32})), picky, gpu_slice(63)];
    assert_eq!(verdict(&cluster(36, &objects), "half rest", "a"), UNFIT);
    assert_eq!(verdict(&cluster(36, &objects), "half c", "a"), UNKNOWN);
}
