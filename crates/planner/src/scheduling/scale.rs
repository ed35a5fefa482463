//! `--scale`, and which pods a controller deletes when it scales down.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

use refit_engine::{Engine, PodId};
use refit_model::objects::{Pod, Workload};
use refit_model::plan::Finding;
use refit_model::snapshot::Snapshot;
use refit_model::{Code, Kind, ObjectRef, words};

use super::error::InputError;
use crate::simulator::Simulator;

const DELETION_COST: &str = "controller.kubernetes.io/pod-deletion-cost";

/// A new replica count for a workload of the cluster or of the manifests.
#[derive(Debug, Clone)]
pub struct Scale {
    pub kind: Kind,
    pub name: String,
    pub replicas: u32,
}

impl Scale {
    pub(super) fn find<'a>(
        &self,
        snapshot: &'a Snapshot,
        namespace: &str,
    ) -> Result<&'a Workload, InputError> {
        snapshot.workload(self.kind, namespace, &self.name).ok_or_else(|| {
            let all = snapshot.workloads.iter().filter(|found| found.kind == self.kind);
            let all = all.map(|found| &found.metadata);
            let hint = if let Some(meta) = all.clone().find(|meta| meta.name == self.name) {
                format!("; did you mean -n {}?", meta.namespace)
            } else {
                let near = all.filter(|meta| meta.namespace == namespace);
                words::suggestion(&self.name, near.map(|meta| &*meta.name))
            };
            let object = ObjectRef::new(self.kind, namespace, &self.name);
            InputError::NothingToScale { object, hint }
        })
    }

    pub(super) fn autoscaler_warning(
        &self,
        snapshot: &Snapshot,
        namespace: &str,
    ) -> Option<Finding> {
        let autoscaler = snapshot.horizontal_autoscalers.iter().find(|found| {
            found.metadata.namespace == namespace && found.targets(self.kind, &self.name)
        })?;
        let message = format!(
            "HorizontalPodAutoscaler {} sets its replicas, and would overrule a count set by hand",
            autoscaler.metadata.name
        );
        let object = ObjectRef::new(self.kind, namespace, &self.name);
        // An autoscaler leaves a workload alone once it has no replicas.
        (self.replicas > 0).then(|| Finding::new(Code::Hpa, object, message))
    }
}

/// The last number in the pod's name, as a simulated pod whose name is taken gets a suffix.
pub(super) fn ordinal_of(engine: &Engine, pod: PodId) -> Option<u64> {
    engine.pod_name(pod).rsplit('-').find_map(|part| part.parse().ok())
}

/// Takes from a StatefulSet's pods those whose ordinal it no longer wants.
pub(super) fn surplus_ordinals(
    simulator: &Simulator,
    pods: &mut Vec<PodId>,
    wanted: std::ops::Range<u64>,
) -> Vec<PodId> {
    let is_surplus = |pod: &mut PodId| {
        !ordinal_of(&simulator.engine, *pod).is_some_and(|it| wanted.contains(&it))
    };
    pods.extract_if(.., is_surplus).collect()
}

/// Takes from a ReplicaSet's pods those that it would delete first: pending ones, unready ones, those
/// of the lowest deletion cost, those that share their node with the most others, and the newest.
pub(super) fn surplus_replicas(
    simulator: &Simulator,
    namespace: &str,
    pods: &mut Vec<PodId>,
    wanted: usize,
) -> Vec<PodId> {
    if pods.len() <= wanted {
        return Vec::new();
    }
    let engine = &simulator.engine;
    let near = simulator.snapshot.pods.iter().filter(|pod| pod.metadata.namespace == namespace);
    let objects: HashMap<PodId, &Pod> =
        near.filter_map(|pod| Some((engine.find_pod(namespace, pod.name())?, pod))).collect();
    let mut by_node = BTreeMap::<_, usize>::new();
    pods.iter().for_each(|pod| *by_node.entry(engine.node_of(*pod)).or_default() += 1);
    pods.sort_by_cached_key(|pod| {
        let (node, object) = (engine.node_of(*pod), objects.get(pod));
        let cost = object.and_then(|it| it.metadata.annotation(DELETION_COST)?.parse::<i32>().ok());
        (
            node.is_none(),
            object.is_some_and(|it| !it.is_ready()),
            Reverse(cost.unwrap_or(0)),
            by_node[&node],
            object.map(|it| &it.metadata.creation_timestamp),
        )
    });
    pods.split_off(wanted)
}
