//! The nodes, and indexes of what seldom changes about them.

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::Arc;

use indexmap::IndexMap;
use refit_model::objects::{Node, NodeSelector, NodeTerm, Taint};

use super::topology::Topology;
use crate::node_set::{NodeId, NodeSet};

pub(crate) struct Nodes {
    /// A free slot, which a live engine keeps for nodes to come, holds a node with no name.
    objects: Vec<Node>,
    by_name: HashMap<String, NodeId>,
    /// The nodes in the cluster. A removed node keeps its slot in every column.
    pub present: NodeSet,
    pub cordoned: NodeSet,
    /// The nodes grouped by their whole list of taints, of which there are seldom many.
    pub tainted: IndexMap<Vec<Taint>, NodeSet>,
    /// Each image's size, and the nodes that have it.
    pub images: HashMap<String, (i64, NodeSet)>,
    /// By label key, each built on first use.
    topologies: RefCell<HashMap<String, Arc<Topology>>>,
}

impl Nodes {
    pub(crate) fn new(objects: Vec<Node>) -> Self {
        let count = objects.len();
        let mut nodes = Self {
            objects,
            by_name: HashMap::with_capacity(count),
            present: NodeSet::none(count),
            cordoned: NodeSet::none(count),
            tainted: IndexMap::new(),
            images: HashMap::new(),
            topologies: RefCell::default(),
        };
        (0..count).for_each(|node| nodes.index(NodeId(node), true));
        nodes
    }

    /// Enters a node in every index but the topologies, or takes it out.
    fn index(&mut self, id: NodeId, is_in: bool) {
        let (count, node) = (self.objects.len(), &self.objects[id.0]);
        if node.metadata.name.is_empty() {
            return;
        } else if is_in {
            self.by_name.insert(node.metadata.name.clone(), id);
        } else {
            self.by_name.remove(&node.metadata.name);
        }
        self.present.set(id, is_in);
        self.cordoned.set(id, is_in && node.spec.unschedulable);
        if !node.spec.taints.is_empty() {
            let alike = self.tainted.entry(node.spec.taints.clone());
            alike.or_insert_with(|| NodeSet::none(count)).set(id, is_in);
            self.tainted.retain(|_, nodes| is_in || !nodes.is_empty());
        }
        for image in &node.status.images {
            for name in &image.names {
                let known = self.images.entry(name.clone());
                let (_, holders) =
                    known.or_insert_with(|| (image.size_bytes, NodeSet::none(count)));
                holders.set(id, is_in);
                if holders.is_empty() {
                    self.images.remove(name);
                }
            }
        }
    }

    /// Drops the topologies of the labels that differ, so that they are rebuilt on next use.
    pub(crate) fn replace(&mut self, id: NodeId, node: Node) {
        let (old, new) = (&self.objects[id.0].metadata, &node.metadata);
        self.topologies.get_mut().retain(|key, _| old.label(key) == new.label(key));
        self.index(id, false);
        self.objects[id.0] = node;
        self.index(id, true);
    }

    pub(crate) fn free_slot(&self) -> Option<NodeId> {
        self.all().without(&self.present).iter().next()
    }

    /// Includes the free slots.
    pub(crate) fn into_objects(self) -> Vec<Node> {
        self.objects
    }

    /// The number of slots, including removed nodes and free slots.
    pub(crate) fn len(&self) -> usize {
        self.objects.len()
    }

    pub(crate) fn get(&self, node: NodeId) -> &Node {
        &self.objects[node.0]
    }

    pub(crate) fn name(&self, node: NodeId) -> &str {
        &self.get(node).metadata.name
    }

    pub(crate) fn find(&self, name: &str) -> Option<NodeId> {
        self.by_name.get(name).copied()
    }

    pub(crate) fn none(&self) -> NodeSet {
        NodeSet::none(self.len())
    }

    pub(crate) fn all(&self) -> NodeSet {
        NodeSet::all(self.len())
    }

    pub(crate) fn topology(&self, key: &str) -> Arc<Topology> {
        if let Some(known) = self.topologies.borrow().get(key) {
            return Arc::clone(known);
        }
        let topology = Arc::new(Topology::new(key, &self.objects));
        self.topologies.borrow_mut().insert(key.to_owned(), Arc::clone(&topology));
        topology
    }

    pub(crate) fn selected_by(&self, selector: &NodeSelector) -> NodeSet {
        let mut selected = self.none();
        for term in &selector.terms {
            selected.unite(&self.matching(term));
        }
        selected
    }

    pub(crate) fn matching(&self, term: &NodeTerm) -> NodeSet {
        let mut matching = if term.is_usable() { self.all() } else { self.none() };
        for requirement in &term.match_expressions {
            matching.intersect(&self.topology(&requirement.key).matching(requirement));
        }
        for requirement in &term.match_fields {
            let named = NodeSet::of(
                self.len(),
                requirement.values.iter().filter_map(|name| self.find(name)),
            );
            matching = if requirement.accepts(None) {
                matching.without(&named)
            } else {
                matching.and(&named)
            };
        }
        matching
    }
}
