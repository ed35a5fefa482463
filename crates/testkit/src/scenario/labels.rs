//! The vocabulary of labels, and selectors over it.

use serde_json::{Value, json};

use super::Generator;

pub(super) const HOSTNAME: &str = "kubernetes.io/hostname";
pub(super) const ZONE: &str = "topology.kubernetes.io/zone";
pub(super) const TOPOLOGY_KEYS: [&str; 3] = [HOSTNAME, ZONE, "rack"];
pub(super) const ZONES: [&str; 3] = ["east", "north", "west"];
pub(super) const DISKS: [&str; 2] = ["hdd", "ssd"];
pub(super) const APPS: [&str; 3] = ["cache", "db", "web"];
pub(super) const TIERS: [&str; 2] = ["back", "front"];
pub(super) const NAMESPACE_TEAMS: [(&str, &str); 3] =
    [("shop", "sales"), ("blog", "sales"), ("lab", "research")];

impl Generator {
    /// Mostly the same one, because most rules look at one namespace only.
    pub(super) fn namespace(&self) -> &'static str {
        self.rng.maybe_pick(35, &NAMESPACE_TEAMS).unwrap_or(NAMESPACE_TEAMS[0]).0
    }

    pub(super) fn pod_labels(&self) -> Value {
        let rng = &self.rng;
        json!({
            "app": rng.maybe_pick(92, &APPS),
            "tier": rng.maybe_pick(60, &TIERS),
            "revision": rng.maybe_pick(75, &["1", "2"]),
        })
    }

    /// It never names `revision`, which is left to `matchLabelKeys`.
    pub(super) fn pod_selector(&self) -> Value {
        let rng = &self.rng;
        let expression = |requirement: Value| json!({"matchExpressions": [requirement]});
        match rng.in_range(0..=11) {
            0 => json!({}),
            1 => expression(requirement("app", "In", &rng.distinct(1..=2, &APPS))),
            2 => expression(requirement("app", "NotIn", &rng.distinct(1..=2, &APPS))),
            3 => expression(requirement("tier", rng.pick(&["Exists", "DoesNotExist"]), &[])),
            4 => json!({"matchLabels": {"app": rng.pick(&APPS), "tier": rng.pick(&TIERS)}}),
            5 => json!({"matchLabels": {"tier": rng.pick(&TIERS)}}),
            _ => json!({"matchLabels": {"app": rng.pick(&APPS)}}),
        }
    }

    pub(super) fn node_requirement(&self) -> Value {
        let rng = &self.rng;
        match rng.in_range(0..=5) {
            0 => requirement("disk", rng.pick(&["In", "NotIn"]), &[rng.pick(&DISKS)]),
            1 => {
                requirement(rng.pick(&["disk", "rack"]), rng.pick(&["Exists", "DoesNotExist"]), &[])
            }
            2 => requirement("generation", rng.pick(&["Gt", "Lt"]), &[rng.pick(&["2", "5", "10"])]),
            3 => requirement(ZONE, "NotIn", &[rng.pick(&ZONES)]),
            _ => requirement(ZONE, "In", &rng.distinct(1..=2, &ZONES)),
        }
    }

    /// A node selector for one host or for some zones, as a volume would have.
    pub(super) fn reach(&self) -> Value {
        let rng = &self.rng;
        let requirement = if rng.chance(40) {
            requirement(HOSTNAME, "In", &[&rng.pick(&self.nodes)])
        } else {
            requirement(ZONE, "In", &rng.distinct(1..=2, &ZONES))
        };
        json!({"nodeSelectorTerms": [{"matchExpressions": [requirement]}]})
    }
}

pub(super) fn requirement(key: &str, operator: &str, values: &[&str]) -> Value {
    json!({"key": key, "operator": operator, "values": (!values.is_empty()).then_some(values)})
}
