//! Each node's allocatable and requested resources, in one column per resource.

use refit_model::objects::Node;

use crate::node_set::NodeId;
use crate::requests::{self, CPU, MEMORY, PodRequests, ResourceId, ResourceNames};
use crate::state::nodes::Nodes;

/// Columns are padded to whole blocks of rows, on which arithmetic vectorises. A block is one word of
/// a node set.
pub(crate) const BLOCK: usize = 64;

/// One figure for each row of a block.
pub(crate) type Block = [f64; BLOCK];

/// Amounts are whole numbers, exactly held.
#[derive(Clone)]
pub(crate) struct Column {
    pub allocatable: Vec<f64>,
    pub requested: Vec<f64>,
}

/// A row for each node, and after those a row for each recent change, with the node's new amounts.
/// So a cached result can be brought up to date from consecutive rows.
#[derive(Clone)]
pub(crate) struct NodeResources {
    columns: Vec<Column>,
    /// Requested cpu and memory with the scoring defaults filled in.
    non_zero: [Vec<f64>; 2],
    /// The nodes take this many rows, and so do the changes.
    half: usize,
    /// The node of each change. The last ones are kept, each at its version modulo `half`.
    changed: Vec<NodeId>,
    version: usize,
}

/// A block of rows of every column.
#[derive(Clone, Copy)]
pub(crate) struct Rows<'a> {
    resources: &'a NodeResources,
    start: usize,
}

impl<'a> Rows<'a> {
    pub(crate) fn allocatable(self, resource: ResourceId) -> &'a Block {
        self.of(&self.resources.columns[resource].allocatable)
    }

    pub(crate) fn requested(self, resource: ResourceId) -> &'a Block {
        self.of(&self.resources.columns[resource].requested)
    }

    /// The requested amounts that `NodeResourcesFit` scores.
    pub(crate) fn non_zero(self, resource: ResourceId) -> &'a Block {
        let column = self.resources.non_zero.get(resource);
        column.map_or_else(|| self.requested(resource), |column| self.of(column))
    }

    fn of(self, column: &[f64]) -> &Block {
        &column.as_chunks().0[self.start / BLOCK]
    }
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
        let half = nodes.max(1).next_multiple_of(BLOCK);
        Self {
            columns: Vec::new(),
            non_zero: [vec![0.0; 2 * half], vec![0.0; 2 * half]],
            half,
            changed: vec![NodeId(0); half],
            version: 0,
        }
    }

    /// Adds a column for each resource that has been named since the last call.
    pub(crate) fn add_columns(&mut self, names: &ResourceNames, nodes: &Nodes) {
        for resource in self.columns.len()..names.len() {
            let mut allocatable: Vec<_> = (0..nodes.len())
                .map(|node| allocatable(nodes.get(NodeId(node)), resource, names))
                .collect();
            allocatable.resize(2 * self.half, 0.0);
            self.columns.push(Column { allocatable, requested: vec![0.0; 2 * self.half] });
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

    pub(crate) fn log_change(&mut self, node: NodeId) {
        let slot = self.version % self.half;
        let row = self.half + slot;
        self.figures_mut().for_each(|column| column[row] = column[node.0]);
        self.changed[slot] = node;
        self.version += 1;
    }

    /// A clone. An `earlier` one only needs the rows that have changed since.
    pub(crate) fn copy_reusing(&self, earlier: Option<Self>) -> Self {
        let is_recent = |copy: &Self| {
            copy.columns.len() == self.columns.len() && self.version - copy.version < self.half
        };
        let Some(mut copy) = earlier.filter(is_recent) else { return self.clone() };
        for slot in (copy.version..self.version).map(|version| version % self.half) {
            let node = self.changed[slot];
            for (own, source) in copy.figures_mut().zip(self.figures()) {
                own[node.0] = source[self.half + slot];
            }
            copy.log_change(node);
        }
        copy
    }

    fn figures(&self) -> impl Iterator<Item = &Vec<f64>> {
        self.columns.iter().flat_map(|it| [&it.allocatable, &it.requested]).chain(&self.non_zero)
    }

    fn figures_mut(&mut self) -> impl Iterator<Item = &mut Vec<f64>> {
        let columns = self.columns.iter_mut();
        columns.flat_map(|it| [&mut it.allocatable, &mut it.requested]).chain(&mut self.non_zero)
    }

    /// Counts the changes so far.
    pub(crate) fn version(&self) -> usize {
        self.version
    }

    /// The rows of the nodes, in order.
    pub(crate) fn blocks(&self) -> impl Iterator<Item = Rows<'_>> {
        (0..self.half).step_by(BLOCK).map(|start| Rows { resources: self, start })
    }

    /// The blocks with the changes since that version, oldest first, each with the position of the
    /// first such change and the nodes from there on. `None` if they are no fewer than the nodes.
    pub(crate) fn changes_since(
        &self,
        version: usize,
    ) -> Option<impl Iterator<Item = (Rows<'_>, usize, &[NodeId])>> {
        let blocks = (version - version % BLOCK..self.version).step_by(BLOCK);
        let blocks = blocks.map(move |first| {
            let (slot, skipped) = (first % self.half, version.saturating_sub(first));
            let nodes = &self.changed[slot + skipped..slot + BLOCK.min(self.version - first)];
            (Rows { resources: self, start: self.half + slot }, skipped, nodes)
        });
        (self.version - version < self.half).then_some(blocks)
    }
}
