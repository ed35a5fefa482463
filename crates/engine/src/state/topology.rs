//! The nodes grouped by the value of one label.

use indexmap::IndexSet;
use multiversion::multiversion;
use refit_model::objects::{Node, NodeOperator, NodeRequirement};

use super::resources::BLOCK;
use crate::node_set::{NodeId, NodeSet};

/// With more domains than this, a bitset for each would cost more than it saves.
const FEW_DOMAINS: usize = 64;
const VERY_FEW_DOMAINS: usize = 12;

/// A domain is the nodes that share one value.
pub(crate) struct Topology {
    pub key: String,
    values: IndexSet<String>,
    /// By node. One past the last domain for a node without the label, so that a table by domain
    /// needs only one more entry to be indexed without a branch.
    domain_of: Vec<u32>,
    /// The same in bytes, if the domains are so few that a vectorised pass for each beats a lookup.
    small_domain_of: Vec<u8>,
    members: Vec<Vec<NodeId>>,
    /// Empty unless there are few domains.
    sets: Vec<NodeSet>,
    /// As with host names.
    has_one_node_each: bool,
    pub labelled: NodeSet,
}

impl Topology {
    pub(crate) fn new(key: &str, nodes: &[Node]) -> Self {
        let labels = || nodes.iter().map(|node| node.metadata.label(key));
        let values: IndexSet<String> = labels().flatten().map(str::to_owned).collect();
        let domains: Vec<usize> = labels()
            .map(|value| value.and_then(|value| values.get_index_of(value)).unwrap_or(values.len()))
            .collect();
        let mut members = vec![Vec::new(); values.len()];
        for (node, domain) in domains.iter().enumerate() {
            members.get_mut(*domain).into_iter().for_each(|members| members.push(NodeId(node)));
        }
        let sets = members.iter().filter(|_| members.len() <= FEW_DOMAINS);
        Self {
            key: key.to_owned(),
            small_domain_of: (domains.iter().filter(|_| values.len() <= VERY_FEW_DOMAINS))
                .filter_map(|domain| u8::try_from(*domain).ok())
                .collect(),
            domain_of: domains
                .into_iter()
                .map(|domain| u32::try_from(domain).unwrap_or(u32::MAX))
                .collect(),
            sets: sets.map(|members| NodeSet::of(nodes.len(), members.iter().copied())).collect(),
            labelled: NodeSet::of(nodes.len(), members.iter().flatten().copied()),
            has_one_node_each: members.iter().all(|members| members.len() == 1),
            values,
            members,
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.values.len()
    }

    pub(crate) fn value(&self, domain: usize) -> &str {
        &self.values[domain]
    }

    pub(crate) fn domain(&self, node: NodeId) -> Option<usize> {
        Some(self.domain_of[node.0] as usize).filter(|domain| *domain < self.len())
    }

    /// The entry of each node's domain. The last entry is for nodes without the label.
    pub(crate) fn by_node(&self, by_domain: &[u8]) -> Vec<u8> {
        if self.small_domain_of.is_empty() {
            return self.domain_of.iter().map(|domain| by_domain[*domain as usize]).collect();
        }
        look_up(by_domain, &self.small_domain_of)
    }

    pub(crate) fn members(&self, domain: usize) -> &[NodeId] {
        &self.members[domain]
    }

    pub(crate) fn first_in(&self, domain: usize, nodes: &NodeSet) -> Option<NodeId> {
        match self.sets.get(domain) {
            Some(members) => members.first_shared(nodes),
            None => self.members[domain].iter().copied().find(|node| nodes.contains(*node)),
        }
    }

    /// Adds a domain's nodes to `set`.
    pub(crate) fn add_to(&self, set: &mut NodeSet, domain: usize) {
        match self.sets.get(domain) {
            Some(members) => set.unite(members),
            None => self.members[domain].iter().for_each(|node| set.set(*node, true)),
        }
    }

    pub(crate) fn nodes_of(&self, domains: impl IntoIterator<Item = usize>) -> NodeSet {
        let mut set = NodeSet::none(self.domain_of.len());
        domains.into_iter().for_each(|domain| self.add_to(&mut set, domain));
        set
    }

    /// The nodes that share a domain with any of these.
    pub(crate) fn around(&self, nodes: impl Iterator<Item = NodeId>) -> NodeSet {
        let mut set = NodeSet::none(self.domain_of.len());
        if self.has_one_node_each {
            nodes.for_each(|node| set.set(node, true));
            return set.and(&self.labelled);
        }
        for node in nodes {
            if let Some(domain) = self.domain(node).filter(|_| !set.contains(node)) {
                self.add_to(&mut set, domain);
            }
        }
        set
    }

    /// How many domains have a node in `nodes`.
    pub(crate) fn domains_in(&self, nodes: &NodeSet) -> usize {
        if self.len() <= FEW_DOMAINS {
            self.sets.iter().filter(|members| members.first_shared(nodes).is_some()).count()
        } else if self.has_one_node_each {
            self.labelled.clone().and(nodes).len()
        } else {
            self.members
                .iter()
                .filter(|members| members.iter().any(|node| nodes.contains(*node)))
                .count()
        }
    }

    /// The nodes that meet a requirement on this label.
    pub(crate) fn matching(&self, requirement: &NodeRequirement) -> NodeSet {
        let listed = || {
            self.nodes_of(
                requirement.values.iter().filter_map(|value| self.values.get_index_of(value)),
            )
        };
        let all = || NodeSet::all(self.domain_of.len());
        match requirement.operator {
            NodeOperator::In => listed(),
            NodeOperator::NotIn => all().without(&listed()),
            NodeOperator::Exists => self.labelled.clone(),
            NodeOperator::DoesNotExist => all().without(&self.labelled),
            NodeOperator::Gt | NodeOperator::Lt => self.nodes_of(
                (0..self.len()).filter(|domain| requirement.accepts(Some(self.value(*domain)))),
            ),
        }
    }

    pub(crate) fn with_value(&self, value: &str) -> NodeSet {
        self.nodes_of(self.values.get_index_of(value))
    }
}

/// The entry of a short table for each index, padded to whole blocks.
#[multiversion(targets("x86_64+avx2"))]
fn look_up(table: &[u8], indexes: &[u8]) -> Vec<u8> {
    let mut found = vec![0; indexes.len().next_multiple_of(BLOCK)];
    for (position, entry) in (0..).zip(table.iter().copied()).filter(|(_, entry)| *entry > 0) {
        for (found, index) in found.iter_mut().zip(indexes) {
            *found |= if *index == position { entry } else { 0 };
        }
    }
    found
}
