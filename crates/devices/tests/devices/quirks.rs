//! Where kube-scheduler misses a solution that exists, the allocator must miss it too.

use serde_json::{Value, json};

use crate::fixtures::{
    FITS, UNFIT, claim, claim_of, exact_request, gpu_slice, index_is, judge, slice,
};

fn claim_with_choices(first: Value, second: Value) -> Value {
    let mut choices = [exact_request(first), exact_request(second)];
    choices[0]["name"] = json!("first");
    choices[1]["name"] = json!("second");
    claim_of("c", json!({"requests": [{"name": "r", "firstAvailable": choices}]}))
}

#[test]
fn a_tainted_device_wastes_its_counters() {
    let counters = json!({"n": {"value": 1}});
    let draws = json!([{"counterSet": "set", "counters": counters}]);
    let devices = json!([
        {"name": "hot", "consumesCounters": draws, "taints": [{"key": "hot", "effect": "NoSchedule"}]},
        {"name": "cool", "consumesCounters": draws},
    ]);
    let spec =
        json!({"devices": devices, "sharedCounters": [{"name": "set", "counters": counters}]});
    let objects = [slice("s", spec), claim("c", json!({}))];

    assert_eq!([33, 34, 36, 37].map(|minor| judge(minor, &objects)), [FITS, UNFIT, UNFIT, FITS]);
}

#[test]
fn a_later_choice_for_all_devices_is_completed_as_the_first_choice() {
    let claim = claim_with_choices(json!({"count": 3}), json!({"allocationMode": "All"}));
    let objects = [gpu_slice(2), claim];

    assert_eq!([34, 37].map(|minor| judge(minor, &objects)), [UNFIT, FITS]);
}

#[test]
fn two_choices_for_all_devices_share_the_first_one_s_matches() {
    let all = |condition| json!({"allocationMode": "All", "selectors": index_is(condition)});
    let objects = [gpu_slice(1), claim_with_choices(all("> 5"), all("== 0"))];

    assert_eq!([34, 37].map(|minor| judge(minor, &objects)), [UNFIT, FITS]);
}

#[test]
fn a_failed_choice_for_all_devices_keeps_what_it_had_picked() {
    let devices = json!([{"name": "cool"}, {"name": "hot", "taints": [{"key": "hot", "effect": "NoSchedule"}]}]);
    let claim = claim_with_choices(json!({"allocationMode": "All"}), json!({}));
    let objects = [slice("s", json!({"devices": devices})), claim];

    assert_eq!([33, 34].map(|minor| judge(minor, &objects)), [UNFIT, FITS]);
}
