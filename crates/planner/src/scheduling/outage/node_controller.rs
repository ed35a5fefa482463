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
const NOT_READY: &str = "node.kubernetes.io/not-ready";
const EXCLUDE_DISRUPTION: &str = "node.kubernetes.io/exclude-disruption";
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

fn is_ready(node: &Node) -> bool {
    !node.spec.taints.iter().any(|taint| taint.key == UNREACHABLE || taint.key == NOT_READY)
}

#[derive(Default)]
struct Count {
    all: usize,
    ready: usize,
}

impl Count {
    fn add(&mut self, node: &Node) {
        self.all += 1;
        self.ready += usize::from(is_ready(node));
    }

    /// How many are not ready once the `lost` ones among them have died.
    fn down_after(&self, lost: &Self) -> usize {
        self.all - self.ready + lost.ready
    }
}

/// Counts of nodes.
#[derive(Default)]
pub(super) struct NodeController {
    by_zone: BTreeMap<String, Count>,
    control_plane: Count,
}

impl NodeController {
    pub(super) fn new(engine: &Engine) -> Self {
        Self::count(engine, engine.nodes())
    }

    fn count(engine: &Engine, nodes: impl Iterator<Item = NodeId>) -> Self {
        let mut counts = Self::default();
        for node in nodes.map(|node| engine.node(node)) {
            if node.metadata.label(EXCLUDE_DISRUPTION).is_none() {
                let zone = node.metadata.label(ZONE).unwrap_or_default();
                counts.by_zone.entry(zone.to_owned()).or_default().add(node);
            }
            if is_control_plane(node) {
                counts.control_plane.add(node);
            }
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
        let (down, all) =
            (self.control_plane.down_after(&lost.control_plane), self.control_plane.all);
        if lost.control_plane.all > 0 && 2 * down >= all {
            doubts.push(format!(
                "losing {outage} leaves {down} of {all} control plane nodes down; if etcd runs on them, no pod is replaced"
            ));
        }
        for (zone, lost) in &lost.by_zone {
            let (down, all) = (self.by_zone[zone].down_after(lost), self.by_zone[zone].all);
            if (UNHEALTHY_ZONE_NODES..all).contains(&down)
                && 100 * down >= UNHEALTHY_ZONE_PERCENT * all
                && all <= LARGE_ZONE_NODES
            {
                let place = if zone.is_empty() { "no zone" } else { zone };
                doubts.push(format!(
                    "losing {outage} leaves {down} of the {all} nodes in {place} down; by default the node controller then stops evicting, so their pods may wait until the Node objects are deleted"
                ));
            }
        }
        let finding = |message| Finding::new(Code::EvictionInDoubt, cluster_ref(), message);
        doubts.into_iter().map(finding).collect()
    }
}
