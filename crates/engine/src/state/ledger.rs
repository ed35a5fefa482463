//! What each node has and what its pods hold, one column for each resource.

use refit_model::objects::Node;

use crate::footprint::{self, CPU, Footprint, MEMORY, ResourceId, ResourceNames};
use crate::node_set::NodeId;
use crate::state::nodes::Nodes;

/// Amounts are whole numbers, exactly held.
pub(crate) struct Column {
    pub allocatable: Vec<f64>,
    pub requested: Vec<f64>,
}

pub(crate) struct Ledger {
    columns: Vec<Column>,
    /// Cpu and memory as the fit score counts them.
    assumed: [Vec<f64>; 2],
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
    float(footprint::amount(resource, quantity.copied().unwrap_or_default()))
}

impl Ledger {
    pub(crate) fn new(nodes: usize) -> Self {
        Self {
            columns: Vec::new(),
            assumed: [vec![0.0; nodes], vec![0.0; nodes]],
            changes: Vec::new(),
            forgotten: 0,
        }
    }

    /// Adds a column for each resource that has been named since the last call.
    pub(crate) fn cover(&mut self, names: &ResourceNames, nodes: &Nodes) {
        for resource in self.columns.len()..names.len() {
            let allocatable =
                (0..nodes.len()).map(|node| allocatable(nodes.get(NodeId(node)), resource, names));
            self.columns.push(Column {
                allocatable: allocatable.collect(),
                requested: vec![0.0; nodes.len()],
            });
        }
    }

    /// For a node that has changed.
    pub(crate) fn reappraise(&mut self, node: NodeId, names: &ResourceNames, nodes: &Nodes) {
        for (resource, column) in self.columns.iter_mut().enumerate() {
            column.allocatable[node.0] = allocatable(nodes.get(node), resource, names);
        }
        self.note_change(node);
    }

    #[inline]
    pub(crate) fn column(&self, resource: ResourceId) -> &Column {
        &self.columns[resource]
    }

    /// The column that the fit score takes for what is in use.
    #[inline]
    pub(crate) fn assumed(&self, resource: ResourceId) -> &[f64] {
        self.assumed.get(resource).unwrap_or(&self.columns[resource].requested)
    }

    /// `sign` is 1 for a pod that arrives and -1 for one that leaves.
    pub(crate) fn book(&mut self, node: NodeId, footprint: &Footprint, sign: i32) {
        let sign = f64::from(sign);
        for (resource, amount) in &footprint.amounts {
            self.columns[*resource].requested[node.0] += sign * float(*amount);
        }
        for resource in [CPU, MEMORY] {
            self.assumed[resource][node.0] += sign * float(footprint.assumed[resource]);
        }
        self.note_change(node);
    }

    fn note_change(&mut self, node: NodeId) {
        let nodes = self.assumed[CPU].len();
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

    /// `None` if that was too long ago.
    pub(crate) fn changed_since(&self, version: usize) -> Option<&[NodeId]> {
        self.changes.get(version.checked_sub(self.forgotten)?..)
    }
}
