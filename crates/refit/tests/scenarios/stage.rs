//! Builds a scenario on the shared control plane, and removes it again.
//!
//! The controllers create the pods before any node exists, and each is bound to the home that its
//! seed gave it. So a seed always starts from the same cluster. kube-scheduler places all later pods.

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use refit_model::Quantity;
use refit_testkit::Api;
use serde_json::{Value, json};

use crate::control_plane::{ControlPlane, PATIENCE};
use crate::history::History;
use crate::kubelet::{Kubelets, RESOURCES};
use crate::pod::{Pod, condition, name, quantity};
use crate::scenario::{HOSTNAME, LimitRange, Operation, SCENARIO_LABEL, Scenario, TAINT, ZONE};
use crate::settle::AtRest;
use crate::workload::{Health, Kind, Workload, claim_spec};

/// The kinds of a scenario's objects, in the order of their removal.
pub(crate) const KINDS: [&str; 12] = [
    "PodDisruptionBudget",
    "ResourceQuota",
    "Service",
    "DaemonSet",
    "Deployment",
    "StatefulSet",
    "ReplicaSet",
    "Node",
    "Pod",
    "PersistentVolumeClaim",
    "PersistentVolume",
    "LimitRange",
];

pub(crate) struct Stage<'a> {
    pub plane: &'a ControlPlane,
    pub api: &'a Api,
    pub scenario: &'a Scenario,
    pub history: Arc<History>,
    pub kubelets: Kubelets,
}

impl<'a> Stage<'a> {
    pub(crate) fn new(plane: &'a ControlPlane, scenario: &'a Scenario) -> Self {
        let api = plane.cluster.api();
        api.create("/api/v1/namespaces", &json!({"metadata": {"name": scenario.namespace}}));
        let pods = format!("/api/v1/namespaces/{}/pods", scenario.namespace);
        let history = Arc::new(History::record(api, &pods));
        let kubelets = Kubelets::start(api, pods, Arc::clone(&history));
        Self { plane, api, scenario, history, kubelets }
    }

    pub(crate) fn path(&self, kind: &str) -> String {
        let (plural, version) = (kind.to_lowercase() + "s", api_version(kind));
        let root = if version == "v1" { "/api" } else { "/apis" };
        if is_namespaced(kind) {
            format!("{root}/{version}/namespaces/{}/{plural}", self.scenario.namespace)
        } else {
            format!("{root}/{version}/{plural}")
        }
    }

    fn own(&self, kind: &str) -> String {
        if is_namespaced(kind) {
            return self.path(kind);
        }
        format!("{}?labelSelector={SCENARIO_LABEL}={}", self.path(kind), self.scenario.namespace)
    }

    fn has_any(&self, kind: &str) -> bool {
        let Scenario { workloads, budgets, quota, limit_range, .. } = self.scenario;
        let any = |holds: &dyn Fn(&Workload) -> bool| workloads.iter().any(holds);
        match kind {
            "PodDisruptionBudget" => !budgets.is_empty(),
            "ResourceQuota" => !quota.is_empty(),
            "LimitRange" => limit_range.is_some(),
            "Service" => any(&|it| it.has_service),
            "DaemonSet" => any(&|it| it.kind == Kind::DaemonSet),
            "Deployment" | "ReplicaSet" => any(&|it| it.kind == Kind::Deployment),
            "StatefulSet" => any(&|it| it.kind == Kind::StatefulSet),
            "PersistentVolumeClaim" | "PersistentVolume" => any(&|it| it.volume_topology.is_some()),
            _ => true,
        }
    }

    /// The scenario's own objects of these kinds.
    pub(crate) fn list(&self, kinds: &[&str]) -> Vec<Value> {
        let mut objects = Vec::new();
        for kind in kinds.iter().filter(|kind| self.has_any(kind)) {
            let Value::Array(found) = self.api.get(&self.own(kind))["items"].take() else {
                continue;
            };
            objects.extend(found.into_iter().map(|mut object| {
                object["apiVersion"] = api_version(kind).into();
                object["kind"] = (*kind).into();
                object["metadata"].as_object_mut().unwrap().remove("managedFields");
                object
            }));
        }
        objects
    }

    fn create(&self, kind: &str, object: &Value) {
        self.api.create(&self.path(kind), object);
    }

    pub(crate) fn patch(&self, kind: &str, name: &str, changes: &Value) {
        self.api.merge_patch(&format!("{}/{name}", self.path(kind)), changes);
    }

    /// Tries `attempt` whenever a pod changes, and now and then. Its error says what it waits for.
    pub(crate) fn wait<T>(
        &self,
        mut attempt: impl FnMut(&[Pod]) -> Result<T, String>,
    ) -> Result<T, String> {
        let (deadline, mut pause) = (Instant::now() + PATIENCE, Duration::from_millis(100));
        loop {
            let (moment, pods) = self.history.latest();
            match attempt(&pods) {
                Ok(value) => return Ok(value),
                Err(why) if Instant::now() > deadline => return Err(format!("timed out: {why}")),
                Err(_) if self.history.changes_after(moment, pause) => {}
                Err(_) => pause = (pause * 3 / 2).min(Duration::from_secs(1)),
            }
        }
    }

    pub(crate) fn build(&self) -> Result<AtRest, String> {
        let Scenario { workloads, limit_range, budgets, .. } = self.scenario;
        self.create_limit_range(limit_range.as_ref().filter(|range| !range.is_late))?;
        workloads.iter().for_each(|workload| self.create_workload(workload));
        self.bind_pods()?;
        self.create_nodes();
        // A DaemonSet's pods must get their room before a pending pod can.
        self.settle()?;
        workloads.iter().for_each(|workload| self.make_untidy(workload));
        self.wait(|pods| {
            let is_missing = |it: &&Workload| of(pods, it).count() < it.homes.len() + it.pending;
            let missing = workloads.iter().find(is_missing);
            missing.map_or(Ok(()), |workload| Err(format!("{} lacks a pod", workload.name)))?;
            self.require_pods_at_rest(pods)
        })?;
        self.create_limit_range(limit_range.as_ref().filter(|range| range.is_late))?;
        self.create_quota();
        budgets.iter().for_each(|budget| self.create("PodDisruptionBudget", budget));
        self.settle()
    }

    fn create_limit_range(&self, range: Option<&LimitRange>) -> Result<(), String> {
        let Some(LimitRange { limits, .. }) = range else { return Ok(()) };
        self.create(
            "LimitRange",
            &json!({"metadata": {"name": "team"}, "spec": {"limits": limits}}),
        );
        let probe = Workload::plain(&self.scenario.namespace, "probe", Kind::Pod, &json!({}));
        let path = format!("{}?dryRun=All", self.path("Pod"));
        self.wait(|_| {
            // It is refused if the range arrives between its mutation and its validation.
            let reply = self.api.send("POST", &path, "application/json", Some(&probe.manifest()));
            let has_defaults = Pod::new(reply.unwrap().1).cost("requests.cpu").is_positive();
            has_defaults.then_some(()).ok_or("admission has not seen the LimitRange".to_owned())
        })
    }

    fn create_workload(&self, workload: &Workload) {
        if let Some(key) = workload.volume_topology {
            for (replica, home) in workload.homes.iter().enumerate() {
                self.create_volume(&workload.claim_name(replica), key, *home);
            }
        }
        if workload.health == Health::NeverReady {
            self.kubelets.fail_probes_of(&workload.name);
        }
        self.create(&format!("{:?}", workload.kind), &workload.manifest());
        if workload.has_service {
            let spec = json!({"selector": {"app": workload.name}, "ports": [{"port": 80}]});
            self.create("Service", &json!({"metadata": {"name": workload.name}, "spec": spec}));
        }
    }

    /// A bound claim, whose volume is in the zone of a node or on the node itself.
    fn create_volume(&self, claim: &str, key: &str, home: usize) {
        let (namespace, node) = (&self.scenario.namespace, &self.scenario.nodes[home]);
        let volume = format!("{namespace}-{claim}");
        let (value, kind, source) = if key == ZONE {
            (&node.zone, "csi", json!({"driver": "disk.scenario.test", "volumeHandle": volume}))
        } else {
            (&node.name, "local", json!({"path": "/mnt/disk"}))
        };
        let term = json!({"matchExpressions": [{"key": key, "operator": "In", "values": [value]}]});
        let metadata = json!({"name": volume, "labels": {SCENARIO_LABEL: namespace}});
        let spec = json!({
            "capacity": {"storage": "1Gi"},
            "accessModes": ["ReadWriteOnce"],
            "claimRef": {"namespace": namespace, "name": claim},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}},
            kind: source,
        });
        self.create("PersistentVolume", &json!({"metadata": metadata, "spec": spec}));

        let mut spec = claim_spec();
        spec["volumeName"] = volume.into();
        let metadata =
            json!({"name": claim, "annotations": {"pv.kubernetes.io/bind-completed": "yes"}});
        self.create("PersistentVolumeClaim", &json!({"metadata": metadata, "spec": spec}));
        let bound = json!({"status": {"phase": "Bound", "capacity": {"storage": "1Gi"}}});
        self.patch("PersistentVolumeClaim", &format!("{claim}/status"), &bound);
    }

    /// An ordered StatefulSet creates each pod only once the one before is ready.
    fn bind_pods(&self) -> Result<(), String> {
        let mut bound: Vec<Pod> = Vec::new();
        self.wait(|pods| {
            let mut outcome = Ok(());
            for workload in &self.scenario.workloads {
                for pod in of(pods, workload) {
                    // The scheduler's report of its attempt must not come after the binding.
                    if pod.is_among(&bound) || condition(pod, "PodScheduled").is_null() {
                        continue;
                    }
                    let replica = ordinal(pod).unwrap_or(of(&bound, workload).count());
                    let node = &self.scenario.nodes[workload.homes[replica]].name;
                    let binding =
                        json!({"metadata": {"name": pod.name()}, "target": {"name": node}});
                    self.api
                        .create(&format!("{}/{}/binding", self.path("Pod"), pod.name()), &binding);
                    bound.push(pod.clone());
                }
                if of(pods, workload).filter_map(Pod::node).count() < workload.homes.len() {
                    outcome = Err(format!("not all pods of {} are bound", workload.name));
                }
            }
            outcome
        })
    }

    fn create_nodes(&self) {
        let (Scenario { namespace, nodes, workloads, .. }, pods) =
            (self.scenario, self.history.pods());
        for node in nodes {
            let [cpu, memory] = [0, 1].map(|index| {
                let own = pods.iter().filter(|pod| pod.node() == Some(&node.name));
                let own = own.filter(|pod| pod.owner_kind() != Some("DaemonSet"));
                let own = own.map(|pod| pod.cost(&format!("requests.{}", RESOURCES[index])));
                let daemons = workloads.iter().filter(|it| it.kind == Kind::DaemonSet);
                let daemons =
                    daemons.map(|it| quantity(&it.resources()["requests"][RESOURCES[index]]));
                own.chain(daemons).sum::<Quantity>() + node.spare[index]
            });
            self.kubelets.set_allocatable(&node.name, [cpu, memory]);
            let labels = json!({SCENARIO_LABEL: namespace, HOSTNAME: node.name, ZONE: node.zone});
            let taints = node.is_tainted.then(|| [json!({"key": TAINT, "effect": "NoSchedule"})]);
            let size = json!({"cpu": cpu, "memory": memory, "pods": "110"});
            let object = json!({
                "metadata": {"name": node.name, "labels": labels},
                "spec": {"unschedulable": node.is_cordoned, "taints": taints},
                "status": {
                    "capacity": size,
                    "allocatable": size,
                    "conditions": [{"type": "Ready", "status": "True"}],
                    "nodeInfo": {"kubeletVersion": "v1.34.3", "operatingSystem": "linux"},
                },
            });
            self.create("Node", &object);
        }
    }

    fn make_untidy(&self, workload: &Workload) {
        if workload.pending > 0 {
            let replicas = workload.homes.len() + workload.pending;
            self.patch("Deployment", &workload.name, &json!({"spec": {"replicas": replicas}}));
        }
        if workload.spec["paused"] == true {
            self.patch("Deployment", &workload.name, &json!({"spec": {"paused": true}}));
        }
        let Health::OneUnready(replica) = workload.health else { return };
        let (pods, home) =
            (self.history.pods(), &self.scenario.nodes[workload.homes[replica]].name);
        let is_chosen =
            |pod: &&Pod| pod.node() == Some(home) && ordinal(pod).is_none_or(|it| it == replica);
        let pod = of(&pods, workload).find(is_chosen).unwrap();
        // A move does not cure a StatefulSet's pod, which keeps its name and data. A new size may.
        self.kubelets.fail_probes_of(match self.scenario.operation {
            Operation::Drain(_) => pod.name(),
            Operation::Resize(..) => pod.uid(),
        });
    }

    fn create_quota(&self) {
        if !self.has_any("ResourceQuota") {
            return;
        }
        let (pods, mut hard) = (self.history.pods(), json!({}));
        for (key, spare) in &self.scenario.quota {
            hard[key] = json!(pods.iter().map(|pod| pod.cost(key)).sum::<Quantity>() + *spare);
        }
        self.create(
            "ResourceQuota",
            &json!({"metadata": {"name": "team"}, "spec": {"hard": hard}}),
        );
    }
}

/// The namespace stays, because deleting one costs more than a whole scenario.
impl Drop for Stage<'_> {
    fn drop(&mut self) {
        let at_once = json!({"gracePeriodSeconds": 0});
        for kind in KINDS.iter().filter(|kind| self.has_any(kind) && !thread::panicking()) {
            drop(self.api.send("DELETE", &self.own(kind), "application/json", Some(&at_once)));
        }
    }
}

fn api_version(kind: &str) -> &'static str {
    match kind {
        "PodDisruptionBudget" => "policy/v1",
        "DaemonSet" | "Deployment" | "StatefulSet" | "ReplicaSet" => "apps/v1",
        _ => "v1",
    }
}

fn is_namespaced(kind: &str) -> bool {
    !["Node", "PersistentVolume"].contains(&kind)
}

pub(crate) fn of<'a>(pods: &'a [Pod], workload: &'a Workload) -> impl Iterator<Item = &'a Pod> {
    pods.iter().filter(|pod| pod.workload() == workload.name)
}

/// `None` unless it is a StatefulSet's pod.
pub(crate) fn ordinal(pod: &Pod) -> Option<usize> {
    let suffix = name(pod).rsplit_once('-').filter(|_| pod.owner_kind() == Some("StatefulSet"));
    suffix?.1.parse().ok()
}
