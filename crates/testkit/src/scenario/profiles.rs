//! The scheduler's configuration: the stock profile, and three that change what can be changed.

use serde_json::{Value, json};

use super::labels::{HOSTNAME, ZONE};
use super::resources::{HUGE_PAGES, WIDGET};
use super::{Generator, Topic};

const STOCK: &str = "default-scheduler";
/// Each profile is named after its scoring strategy.
const STRATEGIES: [(&str, &str); 3] = [
    ("least-allocated", "LeastAllocated"),
    ("most-allocated", "MostAllocated"),
    ("capacity-ratio", "RequestedToCapacityRatio"),
];
const SCORERS: [&str; 7] = [
    "ImageLocality",
    "InterPodAffinity",
    "NodeAffinity",
    "NodeResourcesBalancedAllocation",
    "NodeResourcesFit",
    "PodTopologySpread",
    "TaintToleration",
];

impl Generator {
    pub(super) fn profile_name(&self) -> &'static str {
        let is_custom = self.covers(Topic::Profiles) && self.rng.chance(70);
        if is_custom { self.rng.pick(&STRATEGIES).0 } else { STOCK }
    }

    pub(super) fn config(&self) -> Value {
        let mut profiles = vec![json!({"schedulerName": STOCK})];
        if self.covers(Topic::Profiles) {
            profiles.extend(STRATEGIES.map(|(name, strategy)| self.profile(name, strategy)));
        }
        json!({
            "apiVersion": "kubescheduler.config.k8s.io/v1",
            "kind": "KubeSchedulerConfiguration",
            "percentageOfNodesToScore": 100,
            "profiles": profiles,
        })
    }

    fn profile(&self, name: &str, strategy: &str) -> Value {
        let rng = &self.rng;
        let plugin = |name: &str, args: Value| json!({"name": name, "args": args});
        let plugin_config = [
            Some(plugin("NodeResourcesFit", self.fit_args(strategy))),
            rng.maybe(40, || plugin("NodeResourcesBalancedAllocation", self.balance_args())),
            rng.maybe(25, || plugin("NodeAffinity", self.node_affinity_args())),
            rng.maybe(40, || plugin("InterPodAffinity", self.pod_affinity_args())),
            rng.maybe(30, || plugin("PodTopologySpread", self.spread_args())),
            (self.scope.alpha && rng.chance(70))
                .then(|| plugin("VolumeBinding", json!({"shape": self.shape()}))),
        ];
        let plugins = rng.maybe(40, || {
            let scorers = rng.distinct(2..=2, &SCORERS);
            let score = json!({
                "enabled": [{"name": scorers[0], "weight": rng.in_range(1..=9)}],
                "disabled": [{"name": scorers[1]}],
            });
            json!({"score": score})
        });
        json!({"schedulerName": name, "plugins": plugins, "pluginConfig": plugin_config})
    }

    fn fit_args(&self, strategy: &str) -> Value {
        let rng = &self.rng;
        let weighted = |name| json!({"name": name, "weight": rng.in_range(1..=5)});
        let resources = self.scored_resources().into_iter().map(weighted).collect::<Value>();
        let ratio =
            (strategy == "RequestedToCapacityRatio").then(|| json!({"shape": self.shape()}));
        json!({
            "scoringStrategy": {"type": strategy, "resources": resources, "requestedToCapacityRatio": ratio},
            "ignoredResources": rng.chance(10).then_some([WIDGET]),
            "ignoredResourceGroups": rng.chance(10).then_some(["example.com"]),
        })
    }

    fn balance_args(&self) -> Value {
        let resources =
            self.scored_resources().into_iter().map(|name| json!({"name": name, "weight": 1}));
        json!({"resources": resources.collect::<Value>()})
    }

    fn scored_resources(&self) -> Vec<&'static str> {
        let mut names = self.rng.distinct(1..=2, &["cpu", "memory"]);
        names.extend(self.rng.distinct(0..=3, &["ephemeral-storage", HUGE_PAGES, WIDGET]));
        names
    }

    fn node_affinity_args(&self) -> Value {
        let required =
            || json!({"nodeSelectorTerms": [{"matchExpressions": [self.node_requirement()]}]});
        json!({"addedAffinity": {
            "requiredDuringSchedulingIgnoredDuringExecution": self.rng.maybe(60, required),
            "preferredDuringSchedulingIgnoredDuringExecution": self.rng.maybe(60, || self.preferred_node_terms()),
        }})
    }

    fn pod_affinity_args(&self) -> Value {
        json!({
            "hardPodAffinityWeight": self.rng.pick(&[0, 1, 40]),
            "ignorePreferredTermsOfExistingPods": self.rng.chance(40),
        })
    }

    fn spread_args(&self) -> Value {
        let rng = &self.rng;
        let constraint = |key| {
            let action = rng.pick(&["DoNotSchedule", "ScheduleAnyway"]);
            json!({"topologyKey": key, "maxSkew": rng.in_range(1..=3), "whenUnsatisfiable": action})
        };
        let constraints = rng.distinct(0..=2, &[HOSTNAME, ZONE]).into_iter().map(constraint);
        json!({"defaultingType": "List", "defaultConstraints": constraints.collect::<Value>()})
    }

    fn shape(&self) -> Value {
        let points: &[(u8, u8)] = self.rng.pick(&[
            &[(0, 0), (100, 10)][..],
            &[(0, 0), (100, 10)],
            &[(0, 10), (100, 0)],
            &[(10, 2), (45, 9), (80, 0)],
        ]);
        points
            .iter()
            .map(|(utilization, score)| json!({"utilization": utilization, "score": score}))
            .collect()
    }
}
