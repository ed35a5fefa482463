//! Short ways to write objects and to read verdicts.

use refit_devices::{Allocation, Devices, Rejection, Undo};
use refit_model::Features;
use refit_model::objects::{Node, parse};
use serde_json::{Value, json};

pub(crate) const DRIVER: &str = "gpu.example.com";
pub(crate) const FITS: &str = "fits";
pub(crate) const UNFIT: &str = "cannot allocate all claims";
pub(crate) const UNKNOWN: &str = "unknown";

/// The release with its own defaults and these gates turned on.
pub(crate) fn features(minor: u32, gates: &[&str]) -> Features {
    let gates = gates.iter().map(|gate| ((*gate).to_owned(), true)).collect();
    Features::new(&format!("v1.{minor}.0"), &gates).unwrap()
}

/// Every modelled feature is on.
pub(crate) fn cluster(minor: u32, objects: &[Value]) -> Devices {
    let gates = [
        "DynamicResourceAllocation",
        "DRAAdminAccess",
        "DRAPrioritizedList",
        "DRAPartitionableDevices",
        "DRADeviceTaints",
        "DRADeviceTaintRules",
    ];
    cluster_with(features(minor, &gates), objects)
}

/// It also has the class `gpu`, which takes any device.
pub(crate) fn cluster_with(features: Features, objects: &[Value]) -> Devices {
    let mut devices = Devices::new(features);
    devices.add(&object("DeviceClass", "gpu", json!({}))).unwrap();
    for object in objects {
        devices.add(object).unwrap();
    }
    devices
}

pub(crate) fn object(kind: &str, name: &str, spec: Value) -> Value {
    let mut object = json!({"kind": kind, "metadata": {"name": name, "namespace": "ns"}});
    object["spec"] = spec;
    object
}

/// Merges objects field by field, and replaces anything else.
pub(crate) fn with(mut base: Value, patch: Value) -> Value {
    match patch {
        Value::Object(fields) if base.is_object() => {
            for (name, field) in fields {
                base[&name] = with(base[&name].take(), field);
            }
            base
        }
        other => other,
    }
}

/// The only slice of the pool `pool`, on the node `a`, unless `spec` says otherwise.
pub(crate) fn slice(name: &str, spec: Value) -> Value {
    let pool = json!({"name": "pool", "generation": 1, "resourceSliceCount": 1});
    let defaults = json!({"driver": DRIVER, "nodeName": "a", "pool": pool});
    object("ResourceSlice", name, with(defaults, spec))
}

/// Devices whose attribute `index` counts from 0.
pub(crate) fn gpus(count: usize) -> Vec<Value> {
    let gpu = |at| json!({"name": format!("gpu-{at}"), "attributes": {"index": {"int": at}}});
    (0..count).map(gpu).collect()
}

pub(crate) fn gpu_slice(count: usize) -> Value {
    slice("s", json!({"devices": gpus(count)}))
}

pub(crate) fn exact_request(fields: Value) -> Value {
    with(json!({"deviceClassName": "gpu"}), fields)
}

/// A claim with the one request `r`.
pub(crate) fn claim(name: &str, fields: Value) -> Value {
    claim_of(name, json!({"requests": [{"name": "r", "exactly": exact_request(fields)}]}))
}

pub(crate) fn claim_of(name: &str, devices: Value) -> Value {
    let mut claim = object("ResourceClaim", name, json!({}));
    claim["spec"]["devices"] = devices;
    claim
}

pub(crate) fn selectors(expression: &str) -> Value {
    json!([{"cel": {"expression": expression}}])
}

pub(crate) fn index_is(condition: &str) -> Value {
    selectors(&format!("device.attributes['{DRIVER}'].index {condition}"))
}

/// Its label `name` repeats its name.
pub(crate) fn node(name: &str) -> Node {
    parse(&json!({"metadata": {"name": name, "labels": {"name": name}}})).unwrap()
}

pub(crate) fn nodes_named(names: &[&str]) -> Value {
    let requirement = json!({"key": "name", "operator": "In", "values": names});
    json!({"nodeSelectorTerms": [{"matchExpressions": [requirement]}]})
}

pub(crate) fn names(claims: &str) -> Vec<String> {
    claims.split(' ').map(str::to_owned).collect()
}

pub(crate) fn attempt(devices: &Devices, claims: &str, on: &str) -> Result<Allocation, Rejection> {
    devices.request("ns", "pod", &names(claims)).unwrap().on_node(&node(on))
}

/// [`FITS`], [`UNKNOWN`], or what kube-scheduler would say.
pub(crate) fn verdict(devices: &Devices, claims: &str, on: &str) -> String {
    match attempt(devices, claims, on) {
        Ok(_) => FITS.to_owned(),
        Err(Rejection::Unfit { message, .. }) => message.to_owned(),
        Err(Rejection::Error(error)) => error,
        Err(Rejection::Unknown(_)) => UNKNOWN.to_owned(),
    }
}

/// The verdict for the claim `c` on the node `a`.
pub(crate) fn judge(minor: u32, objects: &[Value]) -> String {
    verdict(&cluster(minor, objects), "c", "a")
}

pub(crate) fn place(devices: &mut Devices, pod: &str, claims: &str, on: &str) -> Undo {
    let allocation = attempt(devices, claims, on).unwrap();
    devices.reserve(pod, allocation)
}
