//! The API versions spell the same things differently.

use serde_json::{Value, json};

use crate::fixtures::{
    FITS, UNFIT, claim, claim_of, cluster, exact_request, gpus, index_is, slice, verdict, with,
};

fn objects(version: &str) -> Vec<Value> {
    let flat = version == "v1beta1";
    let devices = gpus(3).into_iter().map(|gpu| {
        let basic = json!({"attributes": gpu["attributes"], "taints": null});
        with(json!({"name": gpu["name"]}), if flat { json!({"basic": basic}) } else { basic })
    });
    let exact = |name, count| {
        let exact_request = exact_request(
            json!({"count": count, "selectors": index_is("> 0"), "adminAccess": null}),
        );
        let fields = if flat { exact_request } else { json!({"exactly": exact_request}) };
        claim_of(name, json!({"requests": [with(json!({"name": "r"}), fields)], "config": []}))
    };
    let list = json!({
        "name": "r",
        "deviceClassName": flat.then_some(""),
        "firstAvailable": [exact_request(json!({"name": "only"}))],
    });
    let objects = [
        slice("s", json!({"devices": devices.collect::<Vec<_>>()})),
        exact("two", 2),
        exact("three", 3),
        claim_of("list", json!({"requests": [list]})),
    ];
    let header = json!({"apiVersion": format!("resource.k8s.io/{version}"), "status": null});
    objects.map(|object| with(object, header.clone())).into()
}

#[test]
fn all_versions_give_the_same_verdicts() {
    for version in ["v1beta1", "v1beta2", "v1"] {
        let devices = cluster(34, &objects(version));
        let verdicts = ["two list", "three"].map(|claims| verdict(&devices, claims, "a"));
        assert_eq!(verdicts, [FITS, UNFIT], "{version}");
    }
}

#[test]
fn errors_name_the_field() {
    let capacity = json!({"devices": [{"name": "x", "capacity": {"memory": {"value": "lots"}}}]});
    for (object, field) in [
        (claim("c", json!({"count": -1})), "spec.devices.requests[0].exactly.count: "),
        (slice("s", capacity), "spec.devices[0].capacity.memory.value: "),
    ] {
        let error = cluster(36, &[]).add(&object).unwrap_err().to_string();
        assert!(error.starts_with(field), "{error}");
    }
}
