//! A seeded, running cluster whose objects are as large and as varied as real ones.
//!
//! Pods are about 10 KB of JSON, most of it managed fields, environment and status. Replicas differ
//! where real ones do: in their IDs, addresses, timestamps and the name of their token volume.

mod pods;
mod templates;

use fastrand::Rng;
use serde_json::{Value, json};

use self::templates::Application;
use crate::merge::merge;

const PODS_PER_NODE: usize = 30;
const DAEMON_SETS: [&str; 3] = ["log-shipper", "node-exporter", "network-agent"];

/// Most Deployments are small, and most pods belong to the few that are not.
const REPLICAS: [usize; 12] = [1, 1, 2, 2, 3, 3, 4, 6, 8, 12, 24, 45];

/// Name and cores. Two in seven nodes, or 29%, are in the pool that the benchmark migrates.
const POOLS: [(&str, usize); 7] = [
    ("general", 16),
    ("apps", 16),
    ("large", 32),
    ("general", 16),
    ("apps", 16),
    ("large", 32),
    ("apps", 16),
];

/// Nodes in three pools and three zones, each with 30 pods: three of DaemonSets, and the rest of
/// Deployments with sidecars, spread constraints, anti-affinity, Services and budgets.
#[derive(Clone, Copy, Debug)]
pub struct RealisticCluster {
    /// At least 7.
    pub nodes: usize,
    pub seed: u64,
}

impl RealisticCluster {
    /// The namespace of the Deployment `app-0`.
    pub const NAMESPACE: &str = "team-0";

    pub fn node_name(index: usize) -> String {
        format!("aks-{}-31415926-vmss{index:06x}", POOLS[index % POOLS.len()].0)
    }

    /// They are made a workload at a time, so that a large cluster can be written in little memory.
    pub fn objects(self) -> impl Iterator<Item = Value> {
        let mut rng = Rng::with_seed(self.seed);
        let (mut node_rng, mut daemon_rng) = (rng.fork(), rng.fork());
        let nodes = (0..self.nodes).map(move |index| self.node(index, &mut node_rng));
        let namespaces = (0..self.namespaces()).map(|index| format!("team-{index}"));
        let namespaces = namespaces.chain(["kube-system".to_owned()]).map(|name| {
            let metadata = json!({"name": name, "labels": {"kubernetes.io/metadata.name": name}});
            json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})
        });
        let daemons =
            DAEMON_SETS.into_iter().flat_map(move |name| self.daemon_set(name, daemon_rng.fork()));
        let (total, mut placed) = (self.nodes * (PODS_PER_NODE - DAEMON_SETS.len()), 0);
        let deployments = (0..).map_while(move |index| {
            let replicas = rng.choice(REPLICAS)?.min(self.nodes / 2).min(total - placed);
            placed += replicas;
            (replicas > 0).then(|| self.deployment(index, placed - replicas..placed, &mut rng))
        });
        nodes.chain(namespaces).chain(daemons).chain(deployments.flatten())
    }

    fn namespaces(self) -> usize {
        (self.nodes / 20).max(3)
    }

    fn node(self, index: usize, rng: &mut Rng) -> Value {
        let (name, (pool, cores)) = (Self::node_name(index), POOLS[index % POOLS.len()]);
        let size = json!({"cpu": cores.to_string(), "memory": format!("{}Gi", cores * 4), "pods": "110", "ephemeral-storage": "256Gi"});
        let labels = json!({
            "agentpool": pool,
            "kubernetes.azure.com/agentpool": pool,
            "kubernetes.azure.com/cluster": "MC_production_westeurope",
            "kubernetes.azure.com/mode": "user",
            "kubernetes.azure.com/node-image-version": "AKSUbuntu-2204gen2containerd-202610.14.0",
            "kubernetes.azure.com/os-sku": "Ubuntu",
            "kubernetes.io/arch": "amd64",
            "kubernetes.io/hostname": name,
            "kubernetes.io/os": "linux",
            "node.kubernetes.io/instance-type": format!("Standard_D{cores}s_v5"),
            "rack": (index % 10).to_string(),
            "topology.kubernetes.io/region": "westeurope",
            "topology.kubernetes.io/zone": format!("westeurope-{}", index % 3 + 1),
        });
        let conditions = ["MemoryPressure", "DiskPressure", "PIDPressure", "Ready"].map(|name| {
            let status = if name == "Ready" { "True" } else { "False" };
            json!({"type": name, "status": status, "reason": format!("Kubelet{name}"), "lastHeartbeatTime": timestamp(rng)})
        });
        let images = (0..25).map(|_| {
            let app = rng.usize(..3 * self.nodes);
            let image = templates::image(&format!("app-{app}"));
            json!({"names": [format!("{image}@sha256:{app:064x}"), image], "sizeBytes": 90_000_000 + app})
        });
        let images: Vec<_> = images.collect();
        let node = json!({
            "apiVersion": "v1",
            "kind": "Node",
            "metadata": {"name": name, "labels": labels},
            "spec": {"providerID": format!("azure:///virtualMachines/{name}")},
            "status": {
                "allocatable": size,
                "capacity": size,
                "conditions": conditions,
                "images": images,
                "nodeInfo": {"architecture": "amd64", "kubeletVersion": "v1.34.3", "operatingSystem": "linux"},
            },
        });
        stored(node, "kubelet", rng)
    }

    fn daemon_set(self, name: &str, mut rng: Rng) -> impl Iterator<Item = Value> + use<> {
        let (app, nodes) = (Application::new(name, "kube-system", 0, &mut rng), self.nodes);
        let strategy = json!({"type": "RollingUpdate", "rollingUpdate": {"maxUnavailable": 1}});
        let mut set = app.workload("DaemonSet", name, &json!({"updateStrategy": strategy}));
        for count in [
            "currentNumberScheduled",
            "desiredNumberScheduled",
            "updatedNumberScheduled",
            "numberAvailable",
            "numberReady",
        ] {
            set["status"][count] = nodes.into();
        }
        let owner = stored(set, "helm", &mut rng);
        std::iter::once(owner.clone())
            .chain((0..nodes).map(move |node| pods::running(&owner, node, &mut rng)))
    }

    /// Its pods take these places, which go round the nodes.
    fn deployment(self, index: usize, places: std::ops::Range<usize>, rng: &mut Rng) -> Vec<Value> {
        let (name, namespace) =
            (format!("app-{index}"), format!("team-{}", index % self.namespaces()));
        let (app, replicas) = (Application::new(&name, &namespace, index, rng), places.len());
        let counts =
            json!({"replicas": replicas, "readyReplicas": replicas, "availableReplicas": replicas});
        let strategy = json!({"type": "RollingUpdate", "rollingUpdate": {"maxSurge": "25%", "maxUnavailable": "25%"}});
        let mut deployment =
            app.workload("Deployment", &name, &json!({"replicas": replicas, "strategy": strategy}));
        merge(&mut deployment["status"], counts.clone());
        deployment["status"]["updatedReplicas"] = replicas.into();
        let deployment = stored(deployment, "helm", rng);

        let hash = json!({"pod-template-hash": suffix(rng, 10)});
        let set_name = format!("{name}-{}", hash["pod-template-hash"].as_str().unwrap_or_default());
        let spec = json!({"replicas": replicas, "selector": {"matchLabels": hash}, "template": {"metadata": {"labels": hash}}});
        let mut set = app.workload("ReplicaSet", &set_name, &spec);
        let metadata = json!({"labels": hash, "ownerReferences": [owner_reference(&deployment)]});
        merge(&mut set, json!({"metadata": metadata, "status": counts}));
        let set = stored(set, "kube-controller-manager", rng);

        let mut objects: Vec<_> =
            places.map(|place| pods::running(&set, place % self.nodes, rng)).collect();
        let metadata = json!({"namespace": namespace, "name": name, "generation": 1});
        let ports = json!([{"port": 80, "protocol": "TCP", "targetPort": "http"}]);
        let spec =
            json!({"ports": ports, "selector": app.selector()["matchLabels"], "type": "ClusterIP"});
        objects.push(stored(
            json!({"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": spec}),
            "helm",
            rng,
        ));
        if replicas > 2 {
            let budget = json!({
                "apiVersion": "policy/v1",
                "kind": "PodDisruptionBudget",
                "metadata": metadata,
                "spec": {"maxUnavailable": 1, "selector": app.selector()},
                "status": {"observedGeneration": 1, "disruptionsAllowed": 1, "currentHealthy": replicas, "desiredHealthy": replicas - 1, "expectedPods": replicas},
            });
            objects.push(stored(budget, "helm", rng));
        }
        objects.splice(..0, [deployment, set]);
        objects
    }
}

/// Adds what the API server does.
fn stored(mut object: Value, manager: &str, rng: &mut Rng) -> Value {
    let entry = |manager: &str, fields: Value| json!({"apiVersion": object["apiVersion"], "fieldsType": "FieldsV1", "fieldsV1": field_set(&fields), "manager": manager, "operation": "Update"});
    let mut managed =
        vec![entry(manager, json!({"metadata": object["metadata"], "spec": object["spec"]}))];
    if object["kind"] == "Pod" {
        managed.push(entry("kubelet", json!({"status": object["status"]})));
    }
    let uid = format!("{:08x}-0000-4000-8000-{:012x}", rng.u32(..), rng.u64(..1 << 48));
    let added = json!({"creationTimestamp": timestamp(rng), "managedFields": managed, "resourceVersion": rng.u32(..).to_string(), "uid": uid});
    merge(&mut object["metadata"], added);
    object
}

/// The names of a value's fields, as managed fields spell them.
fn field_set(value: &Value) -> Value {
    match value {
        Value::Object(fields) => {
            fields.iter().map(|(key, field)| (format!("f:{key}"), field_set(field))).collect()
        }
        Value::Array(items) => {
            let keyed = items.iter().filter_map(|item| {
                let key = ["name", "type"].into_iter().find(|key| item[key].is_string())?;
                Some((format!("k:{}", json!({key: item[key]})), field_set(item)))
            });
            keyed.chain([(".".to_owned(), json!({}))]).collect()
        }
        _ => json!({}),
    }
}

fn owner_reference(owner: &Value) -> Value {
    let (kind, metadata) = (&owner["kind"], &owner["metadata"]);
    json!({"apiVersion": "apps/v1", "blockOwnerDeletion": true, "controller": true, "kind": kind, "name": metadata["name"], "uid": metadata["uid"]})
}

fn timestamp(rng: &mut Rng) -> String {
    format!("2026-10-{}T{}:{}:{}Z", rng.u8(10..30), rng.u8(10..24), rng.u8(10..60), rng.u8(10..60))
}

fn suffix(rng: &mut Rng, length: usize) -> String {
    (0..length).map(|_| rng.digit(36)).collect()
}
