//! Makes up a running cluster, together with the summary of its usage.

use fastrand::Rng;
use refit_model::snapshot::{Info, KINDS, KubeletSettings};
use refit_model::usage::Usage;
use refit_model::{Kind, ObjectRef, Quantity};
use refit_testkit::merge;
use serde_json::{Value, json};

use super::usage::{self, Load};

pub(super) struct Cluster {
    objects: Vec<Value>,
    /// The millicores that are requested of each node.
    requested: Vec<i128>,
    pub usage: Usage,
    pub rng: Rng,
}

pub(super) struct Container {
    spec: Value,
    load: Load,
}

/// `sizes` are the requests of cpu and memory and then their limits, with `-` for none.
pub(super) fn container(name: &str, sizes: &str, load: Load) -> Container {
    let mut spec = json!({"name": name, "image": format!("example/{name}:1")});
    let fields = ["requests", "limits"].map(|bound| [(bound, "cpu"), (bound, "memory")]).concat();
    for ((bound, resource), amount) in fields.into_iter().zip(sizes.split(' ')) {
        if amount != "-" {
            spec["resources"][bound][resource] = amount.into();
        }
    }
    Container { spec, load }
}

impl Container {
    pub(super) fn with_variable(mut self, name: &str, value: &str) -> Self {
        self.spec["env"] = json!([{"name": name, "value": value}]);
        self
    }
}

fn node_name(index: usize) -> String {
    format!("general-{}", index + 1)
}

fn owned_by(kind: &str, name: &str) -> Value {
    json!([{"apiVersion": "apps/v1", "kind": kind, "name": name, "controller": true}])
}

impl Cluster {
    /// Its nodes have eight cores, and are in three zones.
    pub(super) fn of_nodes(count: usize) -> Self {
        let node = |index| {
            let labels = json!({
                "agentpool": "general",
                "kubernetes.io/arch": "amd64",
                "kubernetes.io/hostname": node_name(index),
                "kubernetes.io/os": "linux",
                "node.kubernetes.io/instance-type": "Standard_D8s_v5",
                "topology.kubernetes.io/zone": (["zone-a", "zone-b", "zone-c"][index % 3]),
            });
            let status = json!({
                "allocatable": {"cpu": "7820m", "memory": "29Gi", "pods": "110"},
                "conditions": [{"type": "Ready", "status": "True"}],
                "nodeInfo": {"kubeletVersion": "v1.34.3"},
            });
            let metadata = json!({"name": node_name(index), "labels": labels});
            json!({"apiVersion": "v1", "kind": "Node", "metadata": metadata, "status": status})
        };
        Self {
            objects: (0..count).map(node).collect(),
            requested: vec![0; count],
            usage: usage::empty(),
            rng: Rng::with_seed(1),
        }
    }

    pub(super) fn add(&mut self, object: Value) {
        self.objects.push(object);
    }

    /// Merges `changes` into the object of that kind and name.
    pub(super) fn edit(&mut self, kind: &str, name: &str, changes: Value) {
        let is_it = |it: &&mut Value| it["kind"] == kind && it["metadata"]["name"] == name;
        merge(self.objects.iter_mut().find(is_it).unwrap(), changes);
    }

    /// Adds a workload and its pods, each on the emptiest node.
    pub(super) fn run(&mut self, object: &ObjectRef, replicas: usize, containers: &[Container]) {
        let ObjectRef { kind, namespace, name } = object;
        for Container { spec, load } in containers {
            let used = load.usage(&mut self.rng);
            *self.usage.container_mut(object.clone(), spec["name"].as_str().unwrap()) = used;
        }
        self.usage.workloads.get_mut(object).unwrap().peak_replicas = replicas.try_into().ok();

        let specs: Vec<_> = containers.iter().map(|container| &container.spec).collect();
        let controller = |kind: &str, name: &str, labels: &Value| {
            let template = json!({"metadata": {"labels": labels}, "spec": {"containers": specs}});
            let mut spec = json!({"selector": {"matchLabels": labels}, "template": template});
            if kind != "DaemonSet" {
                spec["replicas"] = replicas.into();
            }
            let metadata = json!({"name": name, "namespace": namespace, "labels": labels});
            json!({"apiVersion": "apps/v1", "kind": kind, "metadata": metadata, "spec": spec})
        };
        let hash = format!("{:08x}", self.rng.u32(..));
        let (mut labels, revision) = (json!({"app": name}), format!("{name}-{hash}"));
        let (mut workload, mut owner) = (controller(kind, name, &labels), (kind.as_str(), name));
        let mut replica_set = None;
        if kind == "Deployment" {
            labels["pod-template-hash"] = hash.into();
            let set = replica_set.insert(controller("ReplicaSet", &revision, &labels));
            set["metadata"]["ownerReferences"] = owned_by(kind, name);
            owner = ("ReplicaSet", &revision);
        } else {
            labels["controller-revision-hash"] = revision.as_str().into();
            workload["spec"]["updateStrategy"] = json!({"type": "RollingUpdate"});
            if kind == "StatefulSet" {
                workload["status"] = json!({"updateRevision": revision});
            }
        }
        self.objects.extend([workload].into_iter().chain(replica_set));

        let status = |spec: &&Value| json!({"name": spec["name"], "ready": true, "state": {"running": {}}, "resources": spec["resources"]});
        let status = json!({
            "phase": "Running",
            "conditions": [{"type": "Ready", "status": "True"}],
            "containerStatuses": specs.iter().map(status).collect::<Vec<_>>(),
        });
        let cpu = |spec: &&Value| spec["resources"]["requests"]["cpu"].as_str()?.parse().ok();
        let cpu: Quantity = specs.iter().filter_map(cpu).sum();
        for index in 0..replicas {
            let emptiest = (0..self.requested.len()).min_by_key(|node| self.requested[*node]);
            let node = if kind == "DaemonSet" { index } else { emptiest.unwrap() };
            self.requested[node] += cpu.millis();
            let suffix = match owner.0 {
                "StatefulSet" => index.to_string(),
                _ => format!("{:05x}", self.rng.u32(..1 << 20)),
            };
            let metadata = json!({
                "name": format!("{}-{suffix}", owner.1),
                "namespace": namespace,
                "labels": labels,
                "ownerReferences": owned_by(owner.0, owner.1),
            });
            let spec = json!({"containers": specs, "nodeName": node_name(node)});
            self.add(json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec, "status": status}));
        }
    }

    /// Gives a StatefulSet's pod a volume of 100Gi, which holds `used` MiB and gains `daily`.
    pub(super) fn mount(&mut self, namespace: &str, pod: &str, used: u32, daily: u32) {
        let (claim, disk) = (format!("data-{pod}"), format!("disk-{pod}"));
        let (set, size) = (pod.rsplit_once('-').unwrap().0, json!({"storage": "100Gi"}));
        let mut spec = json!({"storageClassName": "ssd", "accessModes": ["ReadWriteOnce"], "resources": {"requests": size}});
        let templates = json!([{"metadata": {"name": "data"}, "spec": spec}]);
        self.edit("StatefulSet", set, json!({"spec": {"volumeClaimTemplates": templates}}));
        let volumes = json!([{"name": "data", "persistentVolumeClaim": {"claimName": claim}}]);
        self.edit("Pod", pod, json!({"spec": {"volumes": volumes}}));
        spec["volumeName"] = disk.as_str().into();
        let bound = json!({"pv.kubernetes.io/bind-completed": "yes"});
        self.add(json!({
            "apiVersion": "v1",
            "kind": "PersistentVolumeClaim",
            "metadata": {"name": claim, "namespace": namespace, "labels": {"app": set}, "annotations": bound},
            "spec": spec,
            "status": {"phase": "Bound", "capacity": size},
        }));
        let csi = json!({"driver": "disk.csi.azure.com", "volumeHandle": disk});
        self.add(json!({
            "apiVersion": "v1",
            "kind": "PersistentVolume",
            "metadata": {"name": disk},
            "spec": {"storageClassName": "ssd", "capacity": size, "csi": csi},
            "status": {"phase": "Bound"},
        }));
        let history = usage::claim(used, daily, 100_220, &mut self.rng);
        self.usage.claims.insert(format!("{namespace}/{claim}"), history);
    }

    /// As `refit snapshot --usage` would print it.
    pub(super) fn snapshot(self) -> String {
        let kinds = KINDS.into_iter().chain(Kind::BATCH).map(|kind| kind.name().to_owned());
        let nodes = (0..self.requested.len()).map(node_name);
        let info = Info {
            server_version: "v1.34.3".to_owned(),
            taken_at: Some(self.usage.window.end),
            kinds: kinds.collect(),
            all_namespaces: true,
            kubelets: nodes.map(|name| (name, KubeletSettings::default())).collect(),
            usage: Some(self.usage.into()),
            ..Info::default()
        };
        let items = self.objects.into_iter().chain([info.to_object()]).map(|it| it.to_string());
        let items = items.collect::<Vec<_>>().join(",\n");
        format!("{{\"apiVersion\":\"v1\",\"kind\":\"List\",\"items\":[\n{items}\n]}}\n")
    }
}
