//! Applies node additions, updates and deletions. They come in batches, as each batch costs a pass
//! over all nodes.

use std::collections::BTreeMap;

use refit_model::objects::Node;

use crate::engine::Engine;
use crate::node_set::NodeId;
use crate::plugins::{ClusterEvent, EventKind};
use crate::pods::PodId;

impl Engine {
    /// Takes each changed node by name, with `None` for a deleted one. Returns the pods that were
    /// assumed on a deleted node or nominated for one.
    pub fn change_nodes(&mut self, changes: BTreeMap<String, Option<Node>>) -> Vec<PodId> {
        let (mut displaced, mut added, mut are_indexes_stale) = (Vec::new(), Vec::new(), false);
        for (name, new) in changes {
            match (self.find_node(&name), new) {
                (Some(node), Some(new)) => are_indexes_stale |= self.update_node(node, new),
                (Some(node), None) => {
                    displaced.extend(self.delete_node(node));
                    are_indexes_stale = true;
                }
                (None, new) => added.extend(new),
            }
        }
        if added.len() > self.state.nodes.len() - self.state.nodes.present.len() {
            self.rebuild(added);
            self.emit(ClusterEvent::new("NodeAdd", [EventKind::NodeAdd]));
            return displaced;
        }
        let has_added = !added.is_empty();
        for new in added {
            if let Some(node) = self.state.nodes.free_slot() {
                self.replace_node(node, new);
                self.emit(ClusterEvent::new("NodeAdd", [EventKind::NodeAdd]).on_node(node));
            }
        }
        if are_indexes_stale || has_added {
            self.state.refresh_topologies();
            self.caches.forget_nodes();
        }
        if has_added {
            self.assign_unplaced();
        }
        displaced
    }

    /// Returns whether its labels or taints have changed.
    fn update_node(&mut self, node: NodeId, new: Node) -> bool {
        let old = self.state.nodes.get(node);
        let is_relabelled = old.metadata.labels != new.metadata.labels;
        let is_retainted = old.spec.taints != new.spec.taints;
        let changes = [
            is_relabelled.then_some(EventKind::NodeLabels),
            is_retainted.then_some(EventKind::NodeTaints),
            (old.spec.unschedulable != new.spec.unschedulable).then_some(EventKind::NodeCordon),
            (old.status.allocatable != new.status.allocatable)
                .then_some(EventKind::NodeAllocatable),
            (old.status.declared_features != new.status.declared_features)
                .then_some(EventKind::NodeDeclaredFeatures),
        ];
        if changes.iter().any(Option::is_some) || old.status.images != new.status.images {
            self.replace_node(node, new);
            self.emit(ClusterEvent::new("NodeUpdate", changes.into_iter().flatten()).on_node(node));
        }
        is_relabelled || is_retainted
    }

    /// The node's bound pods stay in the table, and are placed again if it comes back.
    fn delete_node(&mut self, node: NodeId) -> Vec<PodId> {
        let mut pods = self.pods_on(node).to_vec();
        pods.extend(self.state.nominations.on(node));
        for pod in &pods {
            self.state.unassign(*pod);
            self.set_nomination(*pod, None);
        }
        self.replace_node(node, Node::default());
        self.emit(ClusterEvent::new("NodeDelete", [EventKind::NodeDelete]));
        pods.retain(|pod| self.state.pods.record(*pod).node_name.is_empty());
        pods
    }

    fn replace_node(&mut self, node: NodeId, new: Node) {
        self.state.nodes.replace(node, new);
        self.state.resources.update_allocatable(
            node,
            &self.state.pods.resource_names,
            &self.state.nodes,
        );
        self.forget_failures();
    }

    /// A pod's watch event can arrive before its node's.
    pub(super) fn assign_unplaced(&mut self) {
        let unplaced: Vec<PodId> =
            self.state.pods.ids().filter(|pod| self.node_of(*pod).is_none()).collect();
        unplaced.into_iter().for_each(|pod| self.state.assign_as_read(pod));
    }
}
