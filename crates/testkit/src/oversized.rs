//! Seeded clusters that have about twice the nodes that they need, for the search for cheaper ones.

use fastrand::Rng;
use serde_json::{Value, json};

const HOSTNAME: &str = "kubernetes.io/hostname";
const ZONE: &str = "topology.kubernetes.io/zone";
const PRESENT_SIZE: &str = "m6i.4xlarge";
const REPLICAS: [usize; 10] = [1, 1, 2, 2, 3, 3, 4, 6, 10, 16];

/// The pool `general`, a DaemonSet, and Deployments in three namespaces.
#[derive(Clone, Copy, Debug)]
pub struct OversizedCluster {
    pub deployments: usize,
    pub workloads: Workloads,
    pub zones: usize,
    pub seed: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Workloads {
    /// Up to a core and 2 GiB each.
    Small,
    /// Half need mostly cpu and half mostly memory, up to 2 cores or 8 GiB.
    Lopsided,
    /// Like `Small`, but one in ten takes 2 to 4 cores and 8 to 16 GiB.
    LongTailed,
    /// Like `Small`, with a hard zone spread or a hostname anti-affinity on two thirds.
    Constrained,
}

impl Workloads {
    pub const ALL: [Self; 4] = [Self::Small, Self::Lopsided, Self::LongTailed, Self::Constrained];
}

struct Deployment {
    index: usize,
    replicas: usize,
    millicores: usize,
    mebibytes: usize,
}

impl OversizedCluster {
    /// Three families in five sizes, with their dollars for an hour. The present size is among them.
    pub fn prices() -> Vec<(String, f64)> {
        let sizes = [
            ("large", 2.0),
            ("xlarge", 4.0),
            ("2xlarge", 8.0),
            ("4xlarge", 16.0),
            ("8xlarge", 32.0),
        ];
        let families = [("c6i", 0.0425), ("m6i", 0.048), ("r6i", 0.063)].into_iter();
        let all = families.flat_map(|(family, per_core)| {
            sizes.map(|(size, cores)| (format!("{family}.{size}"), per_core * cores))
        });
        all.collect()
    }

    pub fn objects(self) -> Vec<Value> {
        let mut rng = Rng::with_seed(self.seed);
        let apps: Vec<_> = (0..self.deployments).map(|it| self.deployment(it, &mut rng)).collect();
        let load = |app: &Deployment| app.replicas * app.millicores.max(app.mebibytes / 4);
        let nodes = apps.iter().map(load).sum::<usize>().div_ceil(8000);
        let nodes = nodes.max(4).next_multiple_of(self.zones);

        let agent = json!({
            "metadata": {"labels": {"app": "agent"}},
            "spec": {"containers": [container(100, 128)], "tolerations": [{"operator": "Exists"}]},
        });
        let agent = workload("DaemonSet", "kube-system", "agent", &agent, 0);
        let mut objects: Vec<_> = (0..nodes).map(|index| self.node(index)).collect();
        objects.extend((0..nodes).map(|node| pod(&agent, node, node)));
        objects.push(agent);
        let mut places = (0..nodes).cycle();
        for app in &apps {
            let (namespace, name) =
                (format!("team-{}", app.index % 3), format!("app-{}", app.index));
            let mut template = self.template(app, &name);
            objects.push(workload("Deployment", &namespace, &name, &template, app.replicas));
            template["metadata"]["labels"]["pod-template-hash"] = "1".into();
            let set =
                workload("ReplicaSet", &namespace, &format!("{name}-1"), &template, app.replicas);
            objects
                .extend((0..app.replicas).zip(&mut places).map(|(it, node)| pod(&set, it, node)));
            objects.push(set);
        }
        objects
    }

    fn deployment(self, index: usize, rng: &mut Rng) -> Deployment {
        let mut replicas = REPLICAS[rng.usize(..REPLICAS.len())];
        let (millicores, mebibytes) = match self.workloads {
            Workloads::Lopsided if index.is_multiple_of(2) => (500..=2000, 256..=1024),
            Workloads::Lopsided => (100..=500, 2048..=8192),
            Workloads::LongTailed if index % 10 == 9 => (2000..=4000, 8192..=16_384),
            _ => (50..=1000, 64..=2048),
        };
        if self.workloads == Workloads::Constrained && index % 3 == 1 {
            replicas = replicas.min(3);
        }
        Deployment {
            index,
            replicas,
            millicores: rng.usize(millicores),
            mebibytes: rng.usize(mebibytes),
        }
    }

    fn template(self, app: &Deployment, name: &str) -> Value {
        let mut spec = json!({"containers": [container(app.millicores, app.mebibytes)]});
        let selector = json!({"matchLabels": {"app": name}});
        match (self.workloads, app.index % 3) {
            (Workloads::Constrained, 0) => {
                spec["topologySpreadConstraints"] = json!([{"topologyKey": ZONE, "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule", "labelSelector": selector}]);
            }
            (Workloads::Constrained, 1) => {
                let term = json!({"topologyKey": HOSTNAME, "labelSelector": selector});
                spec["affinity"] = json!({"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}});
            }
            _ => {}
        }
        json!({"metadata": {"labels": {"app": name}}, "spec": spec})
    }

    fn node(self, index: usize) -> Value {
        let labels = json!({
            HOSTNAME: node_name(index),
            ZONE: format!("zone-{}", index % self.zones),
            "eks.amazonaws.com/nodegroup": "general",
            "kubernetes.io/arch": "amd64",
            "node.kubernetes.io/instance-type": PRESENT_SIZE,
        });
        json!({
            "apiVersion": "v1",
            "kind": "Node",
            "metadata": {"name": node_name(index), "labels": labels},
            "status": {
                "capacity": {"cpu": "16", "memory": "63000Mi", "pods": "110"},
                "allocatable": {"cpu": "15890m", "memory": "60400Mi", "pods": "110"},
                "conditions": [{"type": "Ready", "status": "True"}],
                "nodeInfo": {"kubeletVersion": "v1.34.3"},
            },
        })
    }
}

fn node_name(index: usize) -> String {
    format!("node-{index}")
}

fn container(millicores: usize, mebibytes: usize) -> Value {
    let requests = json!({"cpu": format!("{millicores}m"), "memory": format!("{mebibytes}Mi")});
    json!({"name": "app", "image": "example.com/app:1", "resources": {"requests": requests}})
}

fn workload(kind: &str, namespace: &str, name: &str, template: &Value, replicas: usize) -> Value {
    let mut spec =
        json!({"selector": {"matchLabels": template["metadata"]["labels"]}, "template": template});
    if kind != "DaemonSet" {
        spec["replicas"] = replicas.into();
    }
    json!({"apiVersion": "apps/v1", "kind": kind, "metadata": {"namespace": namespace, "name": name}, "spec": spec})
}

fn pod(owner: &Value, number: usize, node: usize) -> Value {
    let (metadata, mut pod) = (&owner["metadata"], owner["spec"]["template"].clone());
    let name = metadata["name"].as_str().unwrap_or_default();
    let reference = json!({"apiVersion": "apps/v1", "kind": owner["kind"], "name": name, "uid": name, "controller": true});
    let own = json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"namespace": metadata["namespace"], "name": format!("{name}-{number}"), "ownerReferences": [reference]},
        "spec": {"nodeName": node_name(node)},
    });
    crate::merge(&mut pod, own);
    pod
}
