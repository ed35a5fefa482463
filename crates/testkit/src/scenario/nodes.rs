//! Nodes, with their taints and images, and the tolerations and images of pods.

use refit_model::Kind;
use serde_json::{Value, json};

use super::labels::{DISKS, HOSTNAME, ZONE, ZONES};
use super::resources::{HUGE_PAGES, WIDGET};
use super::{Generator, Topic};

const TAINT_KEYS: [&str; 3] = ["dedicated", "flaky", "spot"];
const TAINT_VALUES: [&str; 3] = ["", "batch", "team"];
const EFFECTS: [&str; 4] = ["NoSchedule", "NoExecute", "PreferNoSchedule", "PreferNoSchedule"];
/// An image has one size everywhere, because kube-scheduler keeps the first that it hears of.
const IMAGE_BYTES: [(&str, u64); 4] = [
    ("example.com/tiny:1", 9_000_000),
    ("example.com/api:latest", 310_000_000),
    ("example.com:5000/jvm:latest", 870_000_000),
    ("example.com/model:7", 4_200_000_000),
];

impl Generator {
    pub(super) fn add_nodes(&self) {
        for name in &self.nodes {
            self.add(Kind::Node, name, self.node(name));
        }
    }

    fn node(&self, name: &str) -> Value {
        let rng = &self.rng;
        // Nothing makes the hostname label unique, or even present.
        let hostname = rng.maybe_pick(4, &self.nodes).unwrap_or_else(|| name.to_owned());
        let labels = json!({
            HOSTNAME: rng.chance(97).then_some(hostname),
            ZONE: rng.maybe_pick(90, &ZONES),
            "rack": rng.maybe_pick(75, &["a", "b", "c", "d"]),
            "disk": rng.maybe_pick(80, &DISKS),
            "generation": rng.maybe_pick(80, &["1", "3", "5", "12", "new"]),
        });
        let size = json!({
            "cpu": rng.pick(&["2", "3920m", "6", "8", "16"]),
            "memory": rng.pick(&["4Gi", "7500M", "12Gi", "16283412Ki", "32Gi"]),
            "pods": rng.pick(&["4", "6", "110", "110", "110"]),
            "ephemeral-storage": rng.maybe_pick(85, &["10Gi", "50G"]),
            HUGE_PAGES: rng.maybe_pick(60, &["0", "256Mi", "1Gi"]),
            WIDGET: rng.maybe_pick(60, &["1", "2", "8"]),
        });
        let taints = self.when(Topic::Taints, || {
            let taint = |key| json!({"key": key, "value": rng.pick(&TAINT_VALUES), "effect": rng.pick(&EFFECTS)});
            rng.distinct(1..=3, &TAINT_KEYS).into_iter().map(taint).collect::<Value>()
        });
        let images = self.covers(Topic::Images).then(|| {
            let image = |(name, bytes)| json!({"names": [name], "sizeBytes": bytes});
            rng.distinct(0..=3, &IMAGE_BYTES).into_iter().map(image).collect::<Value>()
        });
        json!({
            "metadata": {"labels": labels},
            "spec": {"taints": taints, "unschedulable": self.when(Topic::Taints, || rng.chance(30))},
            "status": {"capacity": size, "allocatable": size, "images": images},
        })
    }

    pub(super) fn tolerations(&self) -> Option<Vec<Value>> {
        let rng = &self.rng;
        let toleration = |_| {
            let (key, effect) = (rng.pick(&TAINT_KEYS), rng.maybe_pick(40, &EFFECTS));
            match rng.in_range(0..=7) {
                0 => json!({"operator": "Exists", "effect": effect}),
                1 => {
                    json!({"key": "node.kubernetes.io/unschedulable", "operator": "Exists", "effect": effect})
                }
                2..=4 => json!({"key": key, "operator": "Exists", "effect": effect}),
                _ => json!({"key": key, "value": rng.pick(&TAINT_VALUES), "effect": effect}),
            }
        };
        self.covers(Topic::Taints).then(|| rng.several(0..=3, toleration))
    }

    pub(super) fn image(&self) -> &'static str {
        let name = self.rng.pick(&IMAGE_BYTES).0;
        if self.rng.chance(50) { name.trim_end_matches(":latest") } else { name }
    }
}
