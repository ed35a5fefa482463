//! The nominated node of each pending pod that has one, indexed both ways.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;

use crate::node_set::NodeId;
use crate::pods::PodId;

#[derive(Default)]
pub(crate) struct Nominations {
    by_pod: FxHashMap<PodId, NodeId>,
    by_node: BTreeSet<(NodeId, PodId)>,
}

impl Nominations {
    pub(crate) fn is_empty(&self) -> bool {
        self.by_pod.is_empty()
    }

    pub(crate) fn of(&self, pod: PodId) -> Option<NodeId> {
        self.by_pod.get(&pod).copied()
    }

    pub(crate) fn on(&self, node: NodeId) -> impl Iterator<Item = PodId> {
        self.by_node.range((node, PodId(0))..=(node, PodId(usize::MAX))).map(|(_, pod)| *pod)
    }

    /// Sorted by node.
    pub(crate) fn iter(&self) -> impl Iterator<Item = (NodeId, PodId)> {
        self.by_node.iter().copied()
    }

    /// Returns the node that it replaces.
    pub(crate) fn set(&mut self, pod: PodId, node: Option<NodeId>) -> Option<NodeId> {
        let previous = self.by_pod.remove(&pod);
        previous.inspect(|previous| _ = self.by_node.remove(&(*previous, pod)));
        if let Some(node) = node {
            self.by_pod.insert(pod, node);
            self.by_node.insert((node, pod));
        }
        previous
    }
}
