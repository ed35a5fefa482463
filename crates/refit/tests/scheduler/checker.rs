//! Replays a cluster's history in the order in which it was stored, and reports every violated constraint.
//!
//! It shares no code with refit, and knows only the constraints that the churn test uses.

use std::collections::{BTreeMap, HashMap};

use serde_json::{Value, json};

pub(crate) const ZONE: &str = "topology.kubernetes.io/zone";

/// An object as last written, and the resource version of its deletion.
pub(crate) struct Lifetime {
    pub object: Value,
    pub deleted: Option<u64>,
}

/// Nothing writes to a pod once it is bound, or to a claim once it is allocated, so its version says when.
#[derive(Default)]
pub(crate) struct History {
    pub nodes: Vec<Value>,
    pub pods: Vec<Lifetime>,
    pub claims: Vec<Lifetime>,
}

pub(crate) fn version(object: &Value) -> u64 {
    text(&object["metadata"]["resourceVersion"]).parse().unwrap()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn name(object: &Value) -> &str {
    text(&object["metadata"]["name"])
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn millicores(quantity: &Value) -> u64 {
    let quantity = text(quantity);
    quantity
        .strip_suffix('m')
        .map_or_else(|| 1000 * quantity.parse::<u64>().unwrap(), |millis| millis.parse().unwrap())
}

impl Lifetime {
    fn spans(&self, moment: u64) -> bool {
        version(&self.object) <= moment && self.deleted.is_none_or(|deleted| moment < deleted)
    }
}

impl History {
    pub(crate) fn faults(&self) -> Vec<String> {
        let mut by_node = HashMap::<&str, Vec<&Lifetime>>::new();
        for lifetime in &self.pods {
            by_node.entry(text(&lifetime.object["spec"]["nodeName"])).or_default().push(lifetime);
        }
        by_node.remove("");
        let mut faults = Vec::new();
        for (node_name, lifetimes) in &by_node {
            let node = self
                .nodes
                .iter()
                .find(|node| name(node) == *node_name)
                .expect("a node that once existed");
            for Lifetime { object: pod, .. } in lifetimes {
                let present = lifetimes.iter().filter(|other| other.spans(version(pod)));
                let present: Vec<&Value> = present.map(|other| &other.object).collect();
                let found =
                    on_arrival(pod, node, &present).into_iter().chain(self.device_fault(pod));
                faults.extend(found.map(|fault| format!("{fault}: {} on {node_name}", name(pod))));
            }
        }
        faults.extend(self.devices_allocated_twice().chain(self.skewed_apps()));
        faults
    }

    fn device_fault(&self, pod: &Value) -> Option<&'static str> {
        let wanted = pod["spec"]["resourceClaims"][0]["resourceClaimName"].as_str()?;
        let claim = self
            .claims
            .iter()
            .find(|claim| name(&claim.object) == wanted && claim.spans(version(pod)));
        let is_sound = claim.map(|claim| &claim.object["status"]).is_some_and(|status| {
            status["allocation"]["devices"]["results"][0]["pool"] == pod["spec"]["nodeName"]
                && items(&status["reservedFor"])
                    .any(|consumer| consumer["uid"] == pod["metadata"]["uid"])
        });
        (!is_sound).then_some("no device")
    }

    fn devices_allocated_twice(&self) -> impl Iterator<Item = String> {
        let mut holders = BTreeMap::<String, Vec<&Lifetime>>::new();
        for lifetime in &self.claims {
            for result in items(&lifetime.object["status"]["allocation"]["devices"]["results"]) {
                holders
                    .entry(format!("{}/{}", text(&result["pool"]), text(&result["device"])))
                    .or_default()
                    .push(lifetime);
            }
        }
        let overlap = |lifetimes: &[&Lifetime]| {
            lifetimes.iter().any(|one| {
                lifetimes.iter().filter(|other| other.spans(version(&one.object))).count() > 1
            })
        };
        holders
            .into_iter()
            .filter(move |(_, lifetimes)| overlap(lifetimes))
            .map(|(device, _)| format!("allocated twice: {device}"))
    }

    /// Binds may land in another order than they were decided, so this holds only at the end, and only
    /// for apps that have lost no pod.
    fn skewed_apps(&self) -> impl Iterator<Item = String> {
        let zones: HashMap<&str, &str> = self
            .nodes
            .iter()
            .map(|node| (name(node), text(&node["metadata"]["labels"][ZONE])))
            .collect();
        let mut apps = BTreeMap::<&str, BTreeMap<&str, u32>>::new();
        for Lifetime { object: pod, .. } in self
            .pods
            .iter()
            .filter(|lifetime| lifetime.object["spec"]["topologySpreadConstraints"].is_array())
        {
            let counts = apps
                .entry(text(&pod["metadata"]["labels"]["app"]))
                .or_insert_with(|| zones.values().map(|zone| (*zone, 0)).collect());
            *counts.get_mut(zones[text(&pod["spec"]["nodeName"])]).unwrap() += 1;
        }
        let skew = |counts: &BTreeMap<&str, u32>| {
            counts.values().max().unwrap() - counts.values().min().unwrap()
        };
        apps.into_iter()
            .filter(move |(_, counts)| skew(counts) > 1)
            .map(|(app, counts)| format!("skewed: {app} {counts:?}"))
    }
}

/// `present` are the pods on the node, this one included.
fn on_arrival(pod: &Value, node: &Value, present: &[&Value]) -> Vec<&'static str> {
    let (spec, room) = (&pod["spec"], &node["status"]["allocatable"]);
    let cpu: u64 = present
        .iter()
        .map(|pod| millicores(&pod["spec"]["containers"][0]["resources"]["requests"]["cpu"]))
        .sum();
    let is_shared = |pointer: &str| {
        pod.pointer(pointer).is_some()
            && present.iter().filter(|other| other.pointer(pointer) == pod.pointer(pointer)).count()
                > 1
    };
    let is_tolerated = |taint: &Value| {
        items(&spec["tolerations"]).any(|toleration| toleration["key"] == taint["key"])
    };
    let mut selected = spec["nodeSelector"].as_object().into_iter().flatten();
    let checks = [
        (
            "overcommitted",
            cpu > millicores(&room["cpu"]) || present.len() > text(&room["pods"]).parse().unwrap(),
        ),
        ("port taken", is_shared("/spec/containers/0/ports/0/hostPort")),
        (
            "beside a pod that it must avoid",
            spec["affinity"].is_object() && is_shared("/metadata/labels/app"),
        ),
        ("taint not tolerated", !items(&node["spec"]["taints"]).all(is_tolerated)),
        ("not selected", selected.any(|(key, value)| node["metadata"]["labels"][key] != *value)),
    ];
    checks.into_iter().filter_map(|(fault, is_found)| is_found.then_some(fault)).collect()
}

#[test]
fn the_checker_finds_each_fault() {
    let node = |name, zone| json!({"metadata": {"name": name, "labels": {ZONE: zone}}, "spec": {"taints": [{"key": "a"}]}, "status": {"allocatable": {"cpu": "1", "pods": "9"}}});
    let metadata = |version: u64| json!({"name": "x", "resourceVersion": version.to_string(), "labels": {"app": "x"}});
    let container =
        json!({"resources": {"requests": {"cpu": "600m"}}, "ports": [{"hostPort": 80}]});
    let spec = json!({"nodeName": "a", "containers": [container], "affinity": {}, "nodeSelector": {"no": "no"}, "topologySpreadConstraints": [], "resourceClaims": [{"resourceClaimName": "x"}]});
    let status = json!({"allocation": {"devices": {"results": [{"pool": "b", "device": "0"}]}}});
    let faults = |first_deleted| {
        let lifetimes = || {
            [(1, first_deleted), (3, None)]
                .map(|(version, deleted)| Lifetime {
                    object: json!({"metadata": metadata(version), "spec": spec, "status": status}),
                    deleted,
                })
                .into()
        };
        History {
            nodes: vec![node("a", "1"), node("b", "2")],
            pods: lifetimes(),
            claims: lifetimes(),
        }
        .faults()
        .join("\n")
    };
    let (in_turn, at_once) = (faults(Some(2)), faults(Some(4)));
    for fault in ["taint not tolerated", "not selected", "no device", "skewed"] {
        assert!(in_turn.contains(fault), "{fault}");
    }
    for fault in ["overcommitted", "port taken", "must avoid", "allocated twice"] {
        assert!(at_once.contains(fault) && !in_turn.contains(fault), "{fault}");
    }
}
