//! Rebuilds the indexes, to make room for more nodes or to free what only deleted pods used.

use std::mem::{replace, take};

use refit_model::objects::Node;

use crate::engine::Engine;
use crate::plugins::{Caches, ClusterEvent, EventKind};
use crate::pods::PodId;

use crate::state::nodes::Nodes;

/// Keeps a small cluster from rebuilding every few pods.
const COMPACTION_SLACK: usize = 2048;

/// Spare slots let nodes join without a rebuild. They are few, as every decision scans them too.
fn spare_slots(nodes: usize) -> usize {
    nodes / 16 + 8
}

impl Engine {
    /// Rebuilds once deleted pods and nodes take up about half of the tables. Cheap otherwise.
    pub fn compact(&mut self) {
        let present = self.state.nodes.present.len();
        if self.interned() > 2 * self.interned_at_rebuild + COMPACTION_SLACK
            || self.state.nodes.len() > 2 * (present + spare_slots(present))
        {
            self.rebuild(Vec::new());
        }
    }

    fn interned(&self) -> usize {
        self.state.pods.shapes.len() + self.state.pods.request_sets.len()
    }

    pub(super) fn rebuild(&mut self, added: Vec<Node>) {
        let is_assumed = |pod: &PodId| self.state.pods.record(*pod).node_name.is_empty();
        let assumed: Vec<(PodId, String)> = (self.state.pods.ids().filter(is_assumed))
            .filter_map(|pod| {
                Some((pod, self.state.nodes.name(self.state.node_of(pod)?).to_owned()))
            })
            .collect();

        let mut nodes = replace(&mut self.state.nodes, Nodes::new(Vec::new())).into_objects();
        nodes.retain(|node| !node.metadata.name.is_empty());
        nodes.extend(added);
        let count = nodes.len() + spare_slots(nodes.len());
        nodes.reserve_exact(count - nodes.len());
        nodes.resize_with(count, Node::default);

        self.state.reindex(nodes);
        self.caches = Caches::default();
        self.forget_failures();

        for (pod, name) in assumed {
            self.find_node(&name).into_iter().for_each(|node| self.state.assign(pod, node));
        }
        self.assign_unplaced();
        self.interned_at_rebuild = self.interned();
        // Queued events hold stale indexes now, so replace them with one that concerns every pod.
        if let Some(first) = take(&mut self.events).first() {
            self.emit(ClusterEvent::new(first.label, [EventKind::NodeAdd]));
        }
    }
}
