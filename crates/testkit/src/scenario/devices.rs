//! Dynamic resource allocation, in `v1beta1` for 1.33 and in `v1` from 1.34.
//!
//! A node reaches one current slice of each driver. With more, kube-scheduler would try them in
//! any order, and which devices are left for the next pod would be a matter of chance.

use refit_model::Kind;
use serde_json::{Value, json};

use super::labels::requirement;
use super::{Generator, Topic};
use crate::merge::merge;
use crate::tools::Version;

/// Each node has its own GPUs. Links are shared between nodes.
const GPU: &str = "gpu.example.com";
const LINK: &str = "link.example.com";
const MODELS: [&str; 3] = ["a100", "h100", "t4"];
const TAINT_KEYS: [&str; 2] = ["example.com/hot", "example.com/worn"];
const TAINT_EFFECTS: [&str; 2] = ["NoSchedule", "NoExecute"];
/// It fails on every GPU, so the order in which they are tried does not matter.
const FAULTY_SELECTOR: &str = "device.attributes['gpu.example.com'].colour == 'red'";
const GPU_SELECTORS: [&str; 10] = [
    "device.attributes['gpu.example.com'].model == 'a100'",
    "device.attributes['gpu.example.com'].model in ['h100', 't4']",
    "device.attributes['gpu.example.com'].model.matches('^[ah]1')",
    "device.attributes['gpu.example.com'].model.upperAscii().endsWith('00')",
    "device.attributes['gpu.example.com'].?numa.orValue(1) > 0",
    "'ecc' in device.attributes['gpu.example.com'] && device.attributes['gpu.example.com'].ecc",
    "device.attributes['gpu.example.com'].firmware.isGreaterThan(semver('1.9.0'))",
    "device.capacity['gpu.example.com'].memory.compareTo(quantity('40Gi')) >= 0",
    "cel.bind(gpu, device.attributes['gpu.example.com'], !has(gpu.ecc) || gpu.model != 't4')",
    "['a', 't'].exists(start, device.attributes['gpu.example.com'].model.startsWith(start))",
];

impl Generator {
    pub(super) fn add_devices(&self) {
        if !self.covers(Topic::Devices) {
            return;
        }
        let rng = &self.rng;
        for driver in [GPU, LINK] {
            let selectors = [selector(&format!("device.driver == '{driver}'"))];
            self.add_device_object(
                Kind::DeviceClass,
                driver,
                json!({"spec": {"selectors": selectors}}),
            );
        }
        for node in self.nodes.iter().filter(|_| rng.chance(80)) {
            self.add_gpus(node, 2);
            if rng.chance(15) {
                self.add_gpus(node, 1);
            }
            if rng.chance(35) {
                self.add_allocated_claim(node);
            }
            if self.scope.alpha && rng.chance(20) {
                let devices = json!({"driver": GPU, "pool": node, "device": rng.maybe_pick(50, &["gpu-0", "gpu-1"])});
                let spec = json!({"deviceSelector": devices, "taint": self.device_taint()});
                let rule = json!({"apiVersion": "resource.k8s.io/v1alpha3", "spec": spec});
                self.add(Kind::DeviceTaintRule, node, rule);
            }
        }
        self.add_links();
    }

    /// A pod's `resourceClaims`. Claims that are not allocated yet belong to one pod only.
    pub(super) fn device_claims(&self, namespace: &str) -> Vec<Value> {
        let rng = &self.rng;
        let is_shared = |claim: &Value| {
            claim["metadata"]["namespace"] == namespace && claim["status"].is_object()
        };
        rng.several(1..=rng.pick(&[1, 1, 2]), |index| {
            let claim = match rng.in_range(0..=29) {
                0 => Some("missing".into()),
                1..=4 if index == 0 => self.existing(Kind::ResourceClaim, is_shared),
                _ => None,
            };
            let claim = claim.unwrap_or_else(|| self.pending_claim(namespace));
            json!({"name": format!("claim-{index}"), "resourceClaimName": claim})
        })
    }

    fn is_flat_api(&self) -> bool {
        self.scope.version == Version::V1_33
    }

    fn add_device_object(&self, kind: Kind, name: &str, mut fields: Value) {
        if self.is_flat_api() {
            fields["apiVersion"] = json!("resource.k8s.io/v1beta1");
        }
        self.add(kind, name, fields);
    }

    fn add_gpus(&self, node: &str, generation: u8) {
        let rng = &self.rng;
        let is_partitioned = self.scope.alpha && rng.chance(50);
        let slots = |count: usize| json!({"slots": {"value": count.to_string()}});
        let gpu = |index| {
            let attributes = json!({
                "model": {"string": rng.pick(&MODELS)},
                "firmware": {"version": rng.pick(&["1.2.3", "1.10.0", "2.0.0-rc.1"])},
                "numa": rng.maybe(85, || json!({"int": rng.in_range(0..=1)})),
                "ecc": rng.maybe(60, || json!({"bool": rng.chance(60)})),
            });
            let details = json!({
                "attributes": attributes,
                "capacity": {"memory": {"value": rng.pick(&["16Gi", "40Gi", "80G"])}},
                "consumesCounters": is_partitioned.then(|| json!([{"counterSet": "board", "counters": slots(rng.in_range(1..=4))}])),
                "taints": (self.scope.alpha && rng.chance(25)).then(|| [self.device_taint()]),
            });
            self.device(&format!("gpu-{index}"), details)
        };
        let spec = json!({
            "driver": GPU,
            "nodeName": node,
            "pool": {"name": node, "generation": generation, "resourceSliceCount": 1},
            "sharedCounters": is_partitioned.then(|| json!([{"name": "board", "counters": slots(4)}])),
            "devices": rng.several(1..=5, gpu),
        });
        self.add_device_object(
            Kind::ResourceSlice,
            &self.fresh_name("gpus"),
            json!({"spec": spec}),
        );
    }

    fn add_links(&self) {
        let rng = &self.rng;
        let reach = || {
            if rng.chance(25) {
                json!({"allNodes": true})
            } else {
                json!({"nodeSelector": self.reach()})
            }
        };
        let is_per_device = self.scope.alpha && rng.chance(50);
        let mut spec =
            if is_per_device { json!({"perDeviceNodeSelection": true}) } else { reach() };
        let link = |index| {
            self.device(&format!("link-{index}"), if is_per_device { reach() } else { json!({}) })
        };
        let pool = json!({"name": "fabric", "generation": 1, "resourceSliceCount": 1});
        merge(
            &mut spec,
            json!({"driver": LINK, "pool": pool, "devices": rng.several(2..=5, link)}),
        );
        self.add_device_object(Kind::ResourceSlice, "links", json!({"spec": spec}));
    }

    fn device(&self, name: &str, details: Value) -> Value {
        let mut device = if self.is_flat_api() { json!({"basic": details}) } else { details };
        device["name"] = json!(name);
        device
    }

    fn device_taint(&self) -> Value {
        json!({"key": self.rng.pick(&TAINT_KEYS), "value": "very", "effect": self.rng.pick(&TAINT_EFFECTS)})
    }

    /// Another pod reserves it, or kube-scheduler would free it for a pod that cannot reach it.
    fn add_allocated_claim(&self, node: &str) {
        let allocation = json!({
            "devices": {"results": [{"request": "held", "driver": GPU, "pool": node, "device": "gpu-0"}]},
            "nodeSelector": {"nodeSelectorTerms": [{"matchFields": [requirement("metadata.name", "In", &[node])]}]},
        });
        let claim = json!({
            "metadata": {"namespace": self.namespace()},
            "spec": {"devices": {"requests": [self.exact_request("held", json!({"deviceClassName": GPU}))]}},
            "status": {"allocation": allocation, "reservedFor": [{"resource": "pods", "name": "holder", "uid": "holder"}]},
        });
        self.add_device_object(Kind::ResourceClaim, &self.fresh_name("allocated"), claim);
    }

    fn pending_claim(&self, namespace: &str) -> String {
        let rng = &self.rng;
        let name = self.fresh_name("wanted");
        let requests = rng.several(1..=rng.pick(&[1, 2]), |index| {
            let name = format!("request-{index}");
            if rng.chance(70) {
                return self.exact_request(&name, self.device_demand());
            }
            let choice = |index| {
                let mut choice = self.device_demand();
                choice["name"] = json!(format!("choice-{index}"));
                choice
            };
            json!({"name": name, "firstAvailable": rng.several(2..=3, choice)})
        });
        let constraints = rng.maybe(35, || {
            let attribute = format!("{GPU}/{}", rng.pick(&["numa", "model", "firmware"]));
            json!([{"matchAttribute": attribute, "requests": rng.chance(30).then_some(["request-0"])}])
        });
        let devices = json!({"requests": requests, "constraints": constraints});
        let claim = json!({"metadata": {"namespace": namespace}, "spec": {"devices": devices}});
        self.add_device_object(Kind::ResourceClaim, &name, claim);
        name
    }

    fn exact_request(&self, name: &str, demand: Value) -> Value {
        let mut request = if self.is_flat_api() { demand } else { json!({"exactly": demand}) };
        request["name"] = json!(name);
        request
    }

    fn device_demand(&self) -> Value {
        let rng = &self.rng;
        let class = match rng.in_range(0..=49) {
            0 => "missing.example.com",
            1..=8 => LINK,
            _ => GPU,
        };
        let takes_all = rng.chance(15);
        let toleration = || {
            let (key, effect) = (rng.pick(&TAINT_KEYS), rng.maybe_pick(30, &TAINT_EFFECTS));
            rng.pick(&[
                json!({"operator": "Exists", "effect": effect}),
                json!({"key": key, "operator": "Exists", "effect": effect}),
                json!({"key": key, "operator": "Equal", "value": rng.pick(&["very", "slightly"])}),
            ])
        };
        json!({
            "deviceClassName": class,
            "allocationMode": if takes_all { "All" } else { "ExactCount" },
            "count": (!takes_all).then(|| rng.pick(&[1, 1, 1, 2, 2, 3])),
            "selectors": (class == GPU && rng.chance(50)).then(|| [selector(rng.maybe_pick(97, &GPU_SELECTORS).unwrap_or(FAULTY_SELECTOR))]),
            "tolerations": (self.scope.alpha && rng.chance(45)).then(|| [toleration()]),
        })
    }
}

fn selector(expression: &str) -> Value {
    json!({"cel": {"expression": expression}})
}
