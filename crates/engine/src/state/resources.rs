//! Each node's allocatable and requested resources, in one column per resource.

use refit_model::objects::Node;

use crate::node_set::NodeId;
use crate::requests::{self, CPU, MEMORY, PodRequests, ResourceId, ResourceNames};
use crate::state::nodes::Nodes;

/// Amounts are whole numbers, exactly held.
pub(crate) struct Column {
    pub allocatable: Vec<f64>,
    pub requested: Vec<f64>,
}

pub(crate) struct NodeResources {
    columns: Vec<Column>,
    /// Requested cpu and memory with the scoring defaults filled in.
    non_zero: [Vec<f64>; 2],
    /// The latest nodes to change, so that a cached result can be patched rather than redone.
    changes: Vec<NodeId>,
    /// How many changes came before those.
    forgotten: usize,
}

#[expect(clippy::cast_precision_loss, reason = "amounts are clamped to the exact range")]
pub(crate) fn float(amount: i64) -> f64 {
    amount as f64
}

#[expect(clippy::cast_possible_truncation, reason = "amounts are whole numbers")]
pub(crate) fn whole(amount: f64) -> i64 {
    amount as i64
}

fn allocatable(node: &Node, resource: ResourceId, names: &ResourceNames) -> f64 {
    let quantity = node.status.allocatable.get(names.name(resource));
    float(requests::amount(resource, quantity.copied().unwrap_or_default()))
}

impl NodeResources {
    pub(crate) fn new(nodes: usize) -> Self {
        Self {
            columns: Vec::new(),
            non_zero: [vec![0.0; nodes], vec![0.0; nodes]],
            changes: Vec::new(),
            forgotten: 0,
        }
    }

    /// Adds a column for each resource that has been named since the last call.
    pub(crate) fn add_columns(&mut self, names: &ResourceNames, nodes: &Nodes) {
        for resource in self.columns.len()..names.len() {
            let allocatable =
                (0..nodes.len()).map(|node| allocatable(nodes.get(NodeId(node)), resource, names));
            self.columns.push(Column {
                allocatable: allocatable.collect(),
                requested: vec![0.0; nodes.len()],
            });
        }
    }

    /// Reads the allocatable resources of a node that has changed.
    pub(crate) fn update_allocatable(
        &mut self,
        node: NodeId,
        names: &ResourceNames,
        nodes: &Nodes,
    ) {
        for (resource, column) in self.columns.iter_mut().enumerate() {
            column.allocatable[node.0] = allocatable(nodes.get(node), resource, names);
        }
        self.log_change(node);
    }

    #[inline]
    pub(crate) fn column(&self, resource: ResourceId) -> &Column {
        &self.columns[resource]
    }

    /// The requested amounts that `NodeResourcesFit` scores.
    #[inline]
    pub(crate) fn non_zero(&self, resource: ResourceId) -> &[f64] {
        self.non_zero.get(resource).unwrap_or(&self.columns[resource].requested)
    }

    /// `sign` is 1 for a pod that arrives and -1 for one that leaves.
    pub(crate) fn add_requests(&mut self, node: NodeId, requests: &PodRequests, sign: i32) {
        let sign = f64::from(sign);
        for (resource, amount) in &requests.amounts {
            self.columns[*resource].requested[node.0] += sign * float(*amount);
        }
        for resource in [CPU, MEMORY] {
            self.non_zero[resource][node.0] += sign * float(requests.non_zero[resource]);
        }
        self.log_change(node);
    }

    fn log_change(&mut self, node: NodeId) {
        let nodes = self.non_zero[CPU].len();
        if self.changes.len() >= 2 * nodes {
            self.changes.drain(..nodes);
            self.forgotten += nodes;
        }
        self.changes.push(node);
    }

    /// Counts the changes so far.
    pub(crate) fn version(&self) -> usize {
        self.forgotten + self.changes.len()
    }

    /// The nodes changed since that version, or `None` if the log no longer goes back so far.
    pub(crate) fn changed_since(&self, version: usize) -> Option<&[NodeId]> {
        self.changes.get(version.checked_sub(self.forgotten)?..)
    }
}
