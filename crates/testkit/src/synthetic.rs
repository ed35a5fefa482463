//! Seeded clusters with a backlog of pending pods, for measuring a scheduler's speed.

use fastrand::Rng;
use serde_json::{Value, json};

const PODS_PER_APP: usize = 50;
const NODE_CORES: [usize; 3] = [16, 32, 64];
const ZONES: usize = 3;
const HOSTNAME: &str = "kubernetes.io/hostname";
const ZONE: &str = "topology.kubernetes.io/zone";

/// Empty nodes of three sizes in three zones, and pending pods in apps of 50, shuffled.
/// With 100 nodes or more, 30 pods a node all fit.
#[derive(Clone, Copy, Debug)]
pub struct SyntheticCluster {
    pub nodes: usize,
    pub pods: usize,
    pub mix: PodMix,
    pub seed: u64,
}

/// What the pods ask for, beyond cpu and memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PodMix {
    /// Nothing, so the default spread over their ReplicaSet applies.
    Plain,
    /// A third of the apps have a hard zone spread, and a third a hostname anti-affinity.
    Mixed,
    /// Like `Mixed`, with a soft hostname spread for the last third, but every pod has labels,
    /// requests and a selector of its own.
    Distinct,
    /// Like `Plain`, but each node takes two pods and has one of a lower priority. So of two pods for
    /// each node, half must preempt.
    Preempting,
}

impl SyntheticCluster {
    /// Nodes, then ReplicaSets, then pods, all in the namespace `default`. They are made one at a
    /// time, so that a large backlog can be written out in little memory.
    pub fn objects(self) -> impl Iterator<Item = Value> {
        let mut rng = Rng::with_seed(self.seed);
        let apps: Vec<_> =
            (0..self.pods.div_ceil(PODS_PER_APP)).map(|index| App::new(index, &mut rng)).collect();
        let replica_sets: Vec<_> = apps.iter().map(|app| app.replica_set(self)).collect();
        let mut order: Vec<_> = (0..self.pods).collect();
        rng.shuffle(&mut order);
        let pods = order
            .into_iter()
            .map(move |index| apps[index / PODS_PER_APP].pod(index, self.mix, &mut rng));
        let is_crowded = self.mix == PodMix::Preempting;
        let nodes = (0..self.nodes).map(move |index| node(index, if is_crowded { 2 } else { 110 }));
        let residents = (0..self.nodes).filter(move |_| is_crowded).map(resident);
        nodes.chain(replica_sets).chain(residents).chain(pods)
    }
}

/// It goes the moment that it is deleted, with no kubelet.
fn resident(index: usize) -> Value {
    let container = json!({"name": "app", "image": "example.com/app:1", "resources": {"requests": requests(100, 128)}});
    json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"namespace": "default", "name": format!("resident-{index}")},
        "spec": {"nodeName": format!("node-{index}"), "priority": -1, "terminationGracePeriodSeconds": 0, "containers": [container]},
    })
}

fn node(index: usize, pods: usize) -> Value {
    let name = format!("node-{index}");
    let cores = NODE_CORES[index / ZONES % NODE_CORES.len()];
    let size = json!({"cpu": cores.to_string(), "memory": format!("{}Gi", cores * 4), "pods": pods.to_string()});
    let labels = json!({
        HOSTNAME: name,
        ZONE: format!("zone-{}", index % ZONES),
        "node.kubernetes.io/instance-type": format!("standard-{cores}"),
    });
    json!({
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": labels},
        "status": {
            "capacity": size,
            "allocatable": size,
            "conditions": [{"type": "Ready", "status": "True"}],
        },
    })
}

struct App {
    index: usize,
    name: String,
    requests: Value,
}

impl App {
    fn new(index: usize, rng: &mut Rng) -> Self {
        Self {
            index,
            name: format!("app-{index}"),
            requests: requests(50 * rng.u32(2..=20), 128 * rng.u32(1..=24)),
        }
    }

    fn uid(&self) -> String {
        format!("00000000-0000-4000-8000-{:012}", self.index)
    }

    fn selector(&self) -> Value {
        json!({"matchLabels": {"app": self.name}})
    }

    fn replica_set(&self, backlog: SyntheticCluster) -> Value {
        let spec = self.pod_spec(backlog.mix, &self.requests, &self.selector());
        json!({
            "apiVersion": "apps/v1",
            "kind": "ReplicaSet",
            "metadata": {"namespace": "default", "name": self.name, "uid": self.uid()},
            "spec": {
                "replicas": PODS_PER_APP.min(backlog.pods - self.index * PODS_PER_APP),
                "selector": self.selector(),
                "template": {"metadata": {"labels": {"app": self.name}}, "spec": spec},
            },
        })
    }

    fn pod(&self, index: usize, mix: PodMix, rng: &mut Rng) -> Value {
        let name = format!("{}-{}", self.name, index % PODS_PER_APP);
        let mut labels = json!({"app": self.name});
        let mut selector = self.selector();
        let spec = if mix == PodMix::Distinct {
            labels["instance"] = json!(name);
            selector["matchExpressions"] =
                json!([{"key": "instance", "operator": "NotIn", "values": [name]}]);
            self.pod_spec(mix, &requests(rng.u32(100..=1000), rng.u32(128..=3072)), &selector)
        } else {
            self.pod_spec(mix, &self.requests, &selector)
        };
        let owner = json!({
            "apiVersion": "apps/v1",
            "kind": "ReplicaSet",
            "name": self.name,
            "uid": self.uid(),
            "controller": true,
        });
        json!({
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {"namespace": "default", "name": name, "labels": labels, "ownerReferences": [owner]},
            "spec": spec,
        })
    }

    fn pod_spec(&self, mix: PodMix, requests: &Value, selector: &Value) -> Value {
        let container = json!({"name": "app", "image": "example.com/app:1", "resources": {"requests": requests}});
        let mut spec = json!({"containers": [container]});
        let spread = |key: &str, action: &str| json!([{"topologyKey": key, "maxSkew": 1, "whenUnsatisfiable": action, "labelSelector": selector}]);
        match (mix, self.index % 3) {
            (PodMix::Plain | PodMix::Preempting, _) | (PodMix::Mixed, 0) => {}
            (_, 0) => spec["topologySpreadConstraints"] = spread(HOSTNAME, "ScheduleAnyway"),
            (_, 1) => spec["topologySpreadConstraints"] = spread(ZONE, "DoNotSchedule"),
            _ => {
                let term = json!({"topologyKey": HOSTNAME, "labelSelector": selector});
                spec["affinity"] = json!({"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}});
            }
        }
        spec
    }
}

fn requests(millicores: u32, mebibytes: u32) -> Value {
    json!({"cpu": format!("{millicores}m"), "memory": format!("{mebibytes}Mi")})
}
