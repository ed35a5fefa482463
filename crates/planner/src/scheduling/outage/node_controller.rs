//! What kube-controller-manager does about a node that stops answering, and when it cannot be relied
//! on to.

use std::collections::{BTreeMap, BTreeSet};

use refit_engine::{Engine, NodeId};
use refit_model::Code;
use refit_model::objects::{Node, Taint, Toleration};
use refit_model::plan::Finding;
use refit_model::pool::ZONE;

use crate::simulator::cluster_ref;

const UNREACHABLE: &str = "node.kubernetes.io/unreachable";
const CONTROL_PLANE: &str = "node-role.kubernetes.io/control-plane";

/// The default of `--unhealthy-zone-threshold`, which applies from three unready nodes.
const UNHEALTHY_ZONE_PERCENT: usize = 55;
const UNHEALTHY_ZONE_NODES: usize = 3;

/// The default of `--large-cluster-size-threshold`. A larger unhealthy zone still evicts, slowly.
const LARGE_ZONE_NODES: usize = 50;

fn unreachable(effect: &str) -> Taint {
    Taint { key: UNREACHABLE.to_owned(), value: String::new(), effect: effect.to_owned() }
}

/// Marks the node as unreachable, and returns the taints that it had.
pub(super) fn taint(engine: &mut Engine, node: NodeId) -> Vec<Taint> {
    let own = engine.node(node).spec.taints.iter().cloned();
    let taints = own.chain(["NoSchedule", "NoExecute"].map(unreachable)).collect();
    engine.replace_taints(node, taints)
}

/// The seconds for which a pod stays on an unreachable node, or `None` if that is for ever. The
/// first toleration that matches decides.
pub(super) fn eviction_delay(tolerations: &[Toleration]) -> Option<u64> {
    let taint = unreachable("NoExecute");
    let matching = tolerations.iter().find(|toleration| toleration.tolerates(&taint));
    let seconds = matching.map_or(Some(0), |toleration| toleration.toleration_seconds)?;
    Some(seconds.try_into().unwrap_or(0))
}

pub(super) fn is_control_plane(node: &Node) -> bool {
    node.metadata.label(CONTROL_PLANE).is_some()
}

/// Counts of nodes.
pub(super) struct NodeController {
    by_zone: BTreeMap<String, usize>,
    control_plane: usize,
}

impl NodeController {
    pub(super) fn new(engine: &Engine) -> Self {
        Self::count(engine, engine.nodes())
    }

    fn count(engine: &Engine, nodes: impl Iterator<Item = NodeId>) -> Self {
        let mut counts = Self { by_zone: BTreeMap::new(), control_plane: 0 };
        for node in nodes.map(|node| engine.node(node)) {
            let zone = node.metadata.label(ZONE).unwrap_or_default();
            *counts.by_zone.entry(zone.to_owned()).or_default() += 1;
            counts.control_plane += usize::from(is_control_plane(node));
        }
        counts
    }

    /// The reasons why the pods of these nodes may never be evicted.
    pub(super) fn doubts(
        &self,
        engine: &Engine,
        outage: &str,
        lost: &BTreeSet<NodeId>,
    ) -> Vec<Finding> {
        let (lost, mut doubts) = (Self::count(engine, lost.iter().copied()), Vec::new());
        if lost.control_plane > 0 && 2 * lost.control_plane >= self.control_plane {
            doubts.push(format!(
                "losing {outage} takes {} of {} control plane nodes; if etcd runs on them, no pod is replaced",
                lost.control_plane, self.control_plane
            ));
        }
        for (zone, count) in &lost.by_zone {
            let all = self.by_zone[zone];
            if (UNHEALTHY_ZONE_NODES..all).contains(count)
                && 100 * count >= UNHEALTHY_ZONE_PERCENT * all
                && all <= LARGE_ZONE_NODES
            {
                let place = if zone.is_empty() { "no zone" } else { zone };
                doubts.push(format!(
                    "losing {outage} takes {count} of the {all} nodes in {place}; by default the node controller then stops evicting, so their pods may wait until the Node objects are deleted"
                ));
            }
        }
        let finding = |message| Finding::new(Code::EvictionInDoubt, cluster_ref(), message);
        doubts.into_iter().map(finding).collect()
    }
}
