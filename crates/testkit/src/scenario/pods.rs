//! Whole pods: those that are there already, and those that arrive.

use std::collections::BTreeSet;

use refit_model::Kind;
use serde_json::{Value, json};

use super::{Generator, Topic, object};
use crate::Rng;
use crate::merge::merge;

const PRIORITIES: [i32; 5] = [-5, 0, 10, 100, 1000];

impl Generator {
    pub(super) fn add_residents(&self) {
        let rng = &self.rng;
        let most = rng.pick(&[2, 4, 6]);
        for node in &self.nodes {
            // A kubelet admits no two pods with one port, and kube-scheduler would count them as one.
            let mut ports = BTreeSet::new();
            for pod in rng.several(most / 2 - 1..=most, |_| self.resident(node)) {
                if port_numbers(&pod).all(|port| ports.insert(port)) {
                    self.add(Kind::Pod, &self.fresh_name("resident"), pod);
                }
            }
        }
        if self.covers(Topic::Preemption) {
            for _ in 0..rng.in_range(0..=3) {
                self.add(Kind::Pod, &self.fresh_name("nominee"), self.nominee());
            }
            for _ in 0..rng.in_range(1..=4) {
                self.add_budget();
            }
        }
    }

    pub(super) fn arrival(&self) -> Value {
        let rng = &self.rng;
        let namespace = self.namespace();
        let mut pod = self.pod(namespace);
        let gates = || {
            rng.maybe(10, || rng.several(1..=2, |index| json!({"name": format!("gate-{index}")})))
        };
        let nomination = || rng.maybe(30, || json!({"nominatedNodeName": rng.pick(&self.nodes)}));
        let gates = self.when(Topic::SchedulingGates, gates).flatten();
        // Of a gate and a missing claim, kube-scheduler 1.34 would report either.
        let claims =
            gates.is_none().then(|| self.when(Topic::Devices, || self.device_claims(namespace)));
        let spec = json!({
            "schedulerName": self.profile_name(),
            "schedulingGates": gates,
            "preemptionPolicy": self.when(Topic::Preemption, || rng.chance(15).then_some("Never")),
            "volumes": self.when(Topic::Volumes, || self.arriving_volumes(namespace)),
            "resourceClaims": claims,
        });
        merge(&mut pod, json!({"spec": spec, "status": self.when(Topic::Preemption, nomination)}));
        object(Kind::Pod, &self.fresh_name("arrival"), pod)
    }

    /// It is put on its node whether or not it fits, as pods are that bypass the scheduler.
    fn resident(&self, node: &str) -> Value {
        let rng = &self.rng;
        let namespace = self.namespace();
        let mut pod = self.pod(namespace);
        pod["spec"]["nodeName"] = json!(node);
        pod["spec"]["volumes"] =
            json!(self.when(Topic::Volumes, || self.resident_volumes(namespace)));
        if rng.chance(20) {
            pod["status"] = self.resize_status(&pod["spec"]);
        }
        pod["status"]["phase"] =
            json!(rng.maybe_pick(4, &["Succeeded", "Failed"]).unwrap_or("Running"));
        pod["status"]["startTime"] = json!(self.start_time(rng));
        if pod["status"]["phase"] == "Running" && rng.chance(12) {
            pod["metadata"]["deletionTimestamp"] = json!("2025-01-02T00:00:00Z");
            if rng.chance(60) {
                pod["status"]["conditions"] = json!([{"type": "DisruptionTarget", "status": "True", "reason": "PreemptionByScheduler"}]);
            }
        }
        pod
    }

    /// No two pods start together, so that the choice of victims is never left to chance.
    pub(super) fn start_time(&self, rng: &Rng) -> String {
        let (hour, serial) = (rng.in_range(0..=23), self.next_serial());
        format!("2025-01-01T{hour:02}:{:02}:{:02}Z", serial / 60, serial % 60)
    }

    pub(super) fn highest_priority(&self) -> Option<i32> {
        PRIORITIES.into_iter().max().filter(|_| self.covers(Topic::Preemption))
    }

    /// It keeps its nomination for good, because it can neither be placed nor preempt again.
    fn nominee(&self) -> Value {
        let namespace = self.namespace();
        let mut pod = self.pod(namespace);
        pod["spec"]["volumes"] =
            json!(self.when(Topic::Volumes, || self.resident_volumes(namespace)));
        pod["spec"]["nodeSelector"] = json!({"disk": "tape"});
        pod["spec"]["preemptionPolicy"] = json!("Never");
        pod["status"] = json!({"nominatedNodeName": self.rng.pick(&self.nodes)});
        pod
    }

    fn pod(&self, namespace: &str) -> Value {
        let labels = self.pod_labels();
        let mut spec = self.containers();
        self.inject_sidecar(&mut spec);
        merge(&mut spec, self.placement(&labels));
        spec["tolerations"] = json!(self.tolerations());
        spec["priority"] =
            json!(self.covers(Topic::Preemption).then(|| self.rng.pick(&PRIORITIES)));
        let owners = self.owner_references(&labels);
        json!({"metadata": {"namespace": namespace, "labels": labels, "ownerReferences": owners}, "spec": spec})
    }
}

fn port_numbers(pod: &Value) -> impl Iterator<Item = u64> {
    let lists = ["containers", "initContainers"].map(|list| pod["spec"][list].as_array());
    lists
        .into_iter()
        .flatten()
        .flatten()
        .filter_map(|container| container["ports"][0]["hostPort"].as_u64())
}
