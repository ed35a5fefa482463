//! Seeded random clusters, small and crowded, in which every scheduling rule gets to matter.
//!
//! Labels, ports and the like come from tiny vocabularies, so that objects collide often. Each
//! scenario stresses a few topics and leaves others out, so that no rule always hides the next.
//! Whatever kube-scheduler would settle by chance or by history is avoided, with a comment there.

mod affinity;
mod daemons;
mod devices;
mod labels;
mod nodes;
mod owners;
mod pods;
mod profiles;
mod resources;
mod volumes;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;

use refit_model::Kind;
use serde_json::{Value, json};

use crate::Rng;
use crate::merge::merge;
use crate::tools::Version;

/// A cluster, and pods to schedule in it.
pub struct Scenario {
    /// Everything but the namespaces. Pods here are bound, finished or waiting on a nominated node.
    pub objects: Vec<Value>,
    /// Pending pods. The claims that they name are among `objects`.
    pub arrivals: Vec<Value>,
    /// A `KubeSchedulerConfiguration`.
    pub config: Value,
}

/// What a scenario may contain.
#[derive(Clone, Copy, Debug)]
pub struct Scope {
    pub version: Version,
    /// Whether the cluster has [`Scope::ALPHA_GATES`] on.
    pub alpha: bool,
    /// Resource requests are always in scope.
    pub topics: &'static [Topic],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Topic {
    /// Cordons too.
    Taints,
    NodeAffinity,
    Ports,
    PodAffinity,
    Spread,
    /// Services and controllers, which bring the default spread.
    Owners,
    Images,
    Volumes,
    Devices,
    /// Priorities, disruption budgets and nominated nodes.
    Preemption,
    Profiles,
    SchedulingGates,
}

impl Topic {
    pub const ALL: &[Self] = &[
        Self::Taints,
        Self::NodeAffinity,
        Self::Ports,
        Self::PodAffinity,
        Self::Spread,
        Self::Owners,
        Self::Images,
        Self::Volumes,
        Self::Devices,
        Self::Preemption,
        Self::Profiles,
        Self::SchedulingGates,
    ];
}

impl Scope {
    pub const ALPHA_GATES: &[&str] = &[
        "DRADeviceTaints",
        "DRAPartitionableDevices",
        "DRAPrioritizedList",
        "DynamicResourceAllocation",
        "PodLevelResources",
        "StorageCapacityScoring",
    ];

    fn allows(self, topic: Topic) -> bool {
        let has_devices = self.alpha || self.version >= Version::V1_34;
        self.topics.contains(&topic) && (topic != Topic::Devices || has_devices)
    }
}

impl Scenario {
    pub const ARRIVALS: usize = 50;

    pub fn generate(scope: Scope, seed: u64) -> Self {
        let generator = Generator::new(scope, seed);
        generator.add_nodes();
        generator.add_owners();
        generator.add_storage();
        generator.add_devices();
        generator.add_residents();
        generator.add_daemon_sets();
        let arrivals =
            (0..Self::ARRIVALS).map(|_| generator.maybe_daemon(generator.arrival())).collect();
        let config = without_nulls(generator.config());
        Self { objects: generator.objects.into_inner(), arrivals, config }
    }

    /// They are the same in every scenario, because only a controller can delete one.
    pub fn namespaces() -> Vec<Value> {
        let namespace = |(name, team): (&str, &str)| {
            object(Kind::Namespace, name, json!({"metadata": {"labels": {"team": team}}}))
        };
        labels::NAMESPACE_TEAMS.map(namespace).into()
    }
}

/// Each module adds the methods for its own topic.
struct Generator {
    scope: Scope,
    rng: Rng,
    /// For DaemonSets and sidecars, so that a change to those leaves the rest of each scenario as it is.
    add_on_dice: Rng,
    /// The percentage of pods that use each topic. Topics that are left out are absent.
    emphasis: BTreeMap<Topic, usize>,
    nodes: Vec<String>,
    objects: RefCell<Vec<Value>>,
    serial: Cell<usize>,
}

impl Generator {
    fn new(scope: Scope, seed: u64) -> Self {
        let rng = Rng::new(seed);
        let topics = Topic::ALL.iter().filter(|&&topic| scope.allows(topic));
        let emphasis =
            topics.filter_map(|&topic| Some((topic, rng.maybe_pick(60, &[10, 25, 50])?))).collect();
        let nodes = rng.several(4..=14, |index| format!("node-{index}"));
        Self {
            scope,
            rng,
            add_on_dice: Rng::new(!seed),
            emphasis,
            nodes,
            objects: RefCell::default(),
            serial: Cell::new(0),
        }
    }

    fn covers(&self, topic: Topic) -> bool {
        self.emphasis.contains_key(&topic)
    }

    /// Makes something as often as the scenario's emphasis on `topic` says.
    fn when<T>(&self, topic: Topic, make: impl FnOnce() -> T) -> Option<T> {
        self.rng.maybe(*self.emphasis.get(&topic)?, make)
    }

    fn next_serial(&self) -> usize {
        self.serial.replace(self.serial.get() + 1)
    }

    fn fresh_name(&self, stem: &str) -> String {
        format!("{stem}-{}", self.next_serial())
    }

    fn add(&self, kind: Kind, name: &str, fields: Value) {
        self.objects.borrow_mut().push(object(kind, name, fields));
    }

    /// The name of one of the objects made so far, if there is any such.
    fn existing(&self, kind: Kind, wanted: impl Fn(&Value) -> bool) -> Option<String> {
        let objects = self.objects.borrow();
        let found =
            objects.iter().filter(|object| Kind::of(object) == Some(kind) && wanted(object));
        let names: Vec<_> =
            found.filter_map(|object| object["metadata"]["name"].as_str()).collect();
        (!names.is_empty()).then(|| self.rng.pick(&names).to_owned())
    }
}

fn object(kind: Kind, name: &str, fields: Value) -> Value {
    let mut object =
        json!({"apiVersion": kind.api_version(), "kind": kind.name(), "metadata": {"name": name}});
    merge(&mut object, fields);
    without_nulls(object)
}

/// Lets the generators write an absent field or item as `None`.
fn without_nulls(value: Value) -> Value {
    match value {
        Value::Object(fields) => {
            let present = fields.into_iter().filter(|(_, value)| !value.is_null());
            present.map(|(key, value)| (key, without_nulls(value))).collect()
        }
        Value::Array(items) => {
            items.into_iter().filter(|item| !item.is_null()).map(without_nulls).collect()
        }
        other => other,
    }
}
