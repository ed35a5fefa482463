//! The pods that controllers would create, for callers that run an engine of their own.

use refit_model::objects::{Node, Pod, Workload};
use refit_model::plan::{Finding, Findings};
use refit_model::snapshot::Snapshot;
use refit_model::{Code, Features, Kind};

use super::{Cluster, PodFactory, SimulatorError, cluster_ref, daemon_sets, unread_reason};
use crate::admission::admit;
use crate::drain::{SnapshotIndex, replacement_for};
use crate::injection::Injections;

pub struct PodMaker<'a> {
    pub features: Features,
    snapshot: &'a Snapshot,
    index: SnapshotIndex<'a>,
    daemon_sets: Vec<PodFactory>,
}

impl<'a> PodMaker<'a> {
    /// The cluster's pods must be in its snapshot. What that lacks is added to the `findings`.
    pub fn new(cluster: &'a Cluster, findings: &mut Findings) -> Result<Self, SimulatorError> {
        let snapshot = &cluster.snapshot;
        let needed = [Kind::DaemonSet, Kind::Deployment, Kind::StatefulSet];
        let features = cluster.resolve_features(&needed, findings)?;
        findings.unknowns.extend(unread_reason(snapshot).map(|reason| {
            Finding::new(
                Code::NotRead,
                cluster_ref(),
                format!("what the nodes must hold: {reason}"),
            )
            .fix("use an account that can list nodes and the pods of every namespace")
        }));
        let daemon_sets = daemon_sets::factories(snapshot, &Injections::find(snapshot));
        Ok(Self { features, snapshot, index: SnapshotIndex::new(snapshot), daemon_sets })
    }

    /// The DaemonSet pods and static pods of a node that is, or copies, the live node `like`. That
    /// node's own pods stand for their DaemonSets, as they may differ from the templates.
    pub fn node_pods(&self, node: &Node, like: &str) -> Vec<Pod> {
        let there = self.index.pods_on(like).iter().copied();
        let mut live: Vec<&Pod> =
            there.filter(|pod| pod.is_active() && pod.belongs_to_node()).collect();
        let mut pods = Vec::new();
        for set in &self.daemon_sets {
            let is_own = |pod: &&Pod| pod.metadata.is_controlled_by(set.kind, &set.metadata);
            match set.daemon_pod(node) {
                Some(_) if live.iter().any(is_own) => {}
                Some(pod) => pods.extend(admit(self.snapshot, self.features, pod).ok()),
                None if node.metadata.name == like => {}
                None => live.retain(|pod| !is_own(pod)),
            }
        }
        pods.extend(live.into_iter().cloned());
        pods
    }

    /// What takes the pod's place when it is evicted.
    pub fn replacement(&self, pod: &Pod) -> Pod {
        replacement_for(&self.index, pod)
    }

    /// A pod from the workload's template, unless admission would refuse it.
    pub fn replica(&self, workload: &Workload) -> Option<Pod> {
        admit(self.snapshot, self.features, PodFactory::scaled(workload, 1).pod("0").0).ok()
    }
}
