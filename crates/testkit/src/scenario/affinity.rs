//! Where a pod wants to be: node affinity, inter-pod affinity and topology spread.

use serde_json::{Value, json};

use super::labels::{DISKS, NAMESPACE_TEAMS, TOPOLOGY_KEYS, requirement};
use super::{Generator, Topic};

const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
const PREFERRED: &str = "preferredDuringSchedulingIgnoredDuringExecution";

impl Generator {
    /// Fields of the spec of a pod that has `labels`.
    pub(super) fn placement(&self, labels: &Value) -> Value {
        let rng = &self.rng;
        let node_selector = || rng.maybe(35, || json!({"disk": rng.pick(&DISKS)}));
        json!({
            "nodeSelector": self.when(Topic::NodeAffinity, node_selector),
            "affinity": {
                "nodeAffinity": self.when(Topic::NodeAffinity, || self.node_affinity()),
                "podAffinity": self.when(Topic::PodAffinity, || self.pod_affinity()),
                "podAntiAffinity": self.when(Topic::PodAffinity, || self.pod_affinity()),
            },
            "topologySpreadConstraints": self.when(Topic::Spread, || self.spread_constraints(labels)),
        })
    }

    pub(super) fn preferred_node_terms(&self) -> Vec<Value> {
        let rng = &self.rng;
        rng.several(
            1..=3,
            |_| json!({"weight": rng.in_range(1..=100), "preference": self.node_term()}),
        )
    }

    fn node_affinity(&self) -> Value {
        let rng = &self.rng;
        let required_term = |_| match rng.in_range(0..=24) {
            0 => json!({}),
            // The API server lets this through, and the scheduler cannot parse it.
            1 => json!({"matchExpressions": [requirement("generation", "Gt", &["old"])]}),
            _ => self.node_term(),
        };
        json!({
            REQUIRED: rng.maybe(60, || json!({"nodeSelectorTerms": rng.several(1..=2, required_term)})),
            PREFERRED: rng.maybe(60, || self.preferred_node_terms()),
        })
    }

    fn node_term(&self) -> Value {
        let rng = &self.rng;
        let name = |_| {
            let node = rng.maybe_pick(95, &self.nodes).unwrap_or_else(|| "gone".into());
            requirement("metadata.name", rng.pick(&["In", "In", "In", "NotIn"]), &[&node])
        };
        let fields = rng.maybe(25, || rng.several(1..=2, name));
        let least = usize::from(fields.is_none());
        json!({
            "matchFields": fields,
            "matchExpressions": rng.several(least..=least + 1, |_| self.node_requirement()),
        })
    }

    fn pod_affinity(&self) -> Value {
        let rng = &self.rng;
        let weighted =
            |_| json!({"weight": rng.in_range(1..=100), "podAffinityTerm": self.pod_term()});
        json!({
            REQUIRED: rng.maybe(40, || rng.several(1..=2, |_| self.pod_term())),
            PREFERRED: rng.maybe(60, || rng.several(1..=2, weighted)),
        })
    }

    fn pod_term(&self) -> Value {
        let rng = &self.rng;
        let by_team = || json!({"matchLabels": {"team": rng.pick(&NAMESPACE_TEAMS).1}});
        let mut term = json!({
            "topologyKey": rng.pick(&TOPOLOGY_KEYS),
            "namespaces": rng.maybe(20, || rng.distinct(1..=2, &NAMESPACE_TEAMS.map(|(name, _)| name))),
            "namespaceSelector": rng.maybe(25, || rng.maybe(70, by_team).unwrap_or_else(|| json!({}))),
        });
        if rng.chance(96) {
            term["labelSelector"] = self.pod_selector();
            if let Some(field) = rng.maybe_pick(30, &["matchLabelKeys", "mismatchLabelKeys"]) {
                term[field] = json!(["revision"]);
            }
        }
        term
    }

    fn spread_constraints(&self, labels: &Value) -> Value {
        let rng = &self.rng;
        // A key may be used twice, but only once for each hardness.
        let kinds = TOPOLOGY_KEYS.map(|key| [(key, true), (key, false)]);
        let constraint = |(key, is_hard): (&str, bool)| {
            let own_app = labels["app"].as_str().filter(|_| rng.chance(60));
            let selector = match own_app {
                Some(app) => Some(json!({"matchLabels": {"app": app}})),
                None => rng.maybe(93, || self.pod_selector()),
            };
            json!({
                "topologyKey": key,
                "whenUnsatisfiable": if is_hard { "DoNotSchedule" } else { "ScheduleAnyway" },
                "maxSkew": rng.pick(&[1, 1, 1, 2, 3]),
                "minDomains": rng.maybe_pick(35, &[2, 4, 12]).filter(|_| is_hard),
                "nodeAffinityPolicy": rng.maybe_pick(50, &["Honor", "Ignore", "Ignore"]),
                "nodeTaintsPolicy": rng.maybe_pick(50, &["Honor", "Honor", "Ignore"]),
                "matchLabelKeys": (selector.is_some() && rng.chance(30)).then_some(["revision"]),
                "labelSelector": selector,
            })
        };
        rng.distinct(1..=3, kinds.as_flattened()).into_iter().map(constraint).collect()
    }
}
