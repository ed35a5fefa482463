//! The nodes that replace a NodePool's old ones: what they look like, and how many the pods need.

use std::collections::{BTreeMap, BTreeSet};

use refit_model::karpenter::{CAPACITY_TYPE_LABEL, NodePool};
use refit_model::objects::{Labels, Node, ResourceList};
use refit_model::plan::Plan;
use refit_model::pool::{Basis, Candidate, Pool, ZONE};
use refit_model::{Quantity, Resource};

use super::migrate::Planner;
use super::type_labels::{Label, TypeLabels, depends_on_type};
use crate::GPU;
use crate::node_template::{Capacity, NodeTemplate, whole};
use crate::pool::{Outcome, PoolError, Sizing};

pub(super) struct NewNodes {
    pub candidate: Candidate,
    /// For each, the labels that its NodeClaim asks for.
    pub labels: Vec<Labels>,
    pub drain: Plan,
}

/// The labels of an old node that its replacement keeps: its zone, its capacity type, and whatever
/// else the NodePool leaves a choice of. Pods and volumes may depend on any of them.
pub(super) fn kept_labels(node_pool: &NodePool, node: &Node) -> Labels {
    let requirements = node_pool.requirements();
    let keys = requirements.iter().map(|it| it.key.as_str()).chain([ZONE, CAPACITY_TYPE_LABEL]);
    let pairs = keys.filter_map(|key| Some((key, node.metadata.label(key)?)));
    let is_kept = |(key, value): &(&str, &str)| {
        // A reservation is for one instance type.
        let is_reserved = (*key, *value) == (CAPACITY_TYPE_LABEL, "reserved");
        let mut own = requirements.iter().filter(|it| it.key == *key);
        !depends_on_type(key) && !is_reserved && own.all(|it| it.accepts(Some(value)))
    };
    pairs.filter(is_kept).map(|(key, value)| (key.to_owned(), value.to_owned())).collect()
}

/// A file written by hand may give only the allocatable.
pub(super) fn capacity_of(node: &Node) -> &ResourceList {
    if node.status.capacity.is_empty() { &node.status.allocatable } else { &node.status.capacity }
}

/// The most that a node of any of the types has. What is not known is taken from the `old` node.
pub(super) fn largest_capacity(types: &[TypeLabels], old: &Node) -> ResourceList {
    let mut largest = ResourceList::new();
    for TypeLabels { size, live } in types {
        let mut own = capacity_of(live.unwrap_or(old)).clone();
        if size.cpu.is_positive() {
            own.extend([("cpu".to_owned(), size.cpu), ("memory".to_owned(), size.memory)]);
        }
        if size.gpus > 0 {
            own.insert(GPU.to_owned(), whole(size.gpus));
        }
        for (resource, amount) in own {
            let most = largest.entry(resource).or_insert(Quantity::ZERO);
            *most = amount.max(*most);
        }
    }
    largest
}

impl<'a> Planner<'a> {
    /// `size` is one instance type, or several with commas between them.
    pub(super) fn capacity(&self, size: &str) -> Capacity {
        let present = self.nodes.first().copied();
        let pool = Pool {
            name: self.node_pool.name().to_owned(),
            is_windows: present.is_some_and(Node::runs_windows),
            ..Pool::default()
        };
        Capacity::new(&self.cluster.snapshot, self.inventory, &pool, present, size)
    }

    pub(super) fn type_labels(&self, types: &[String]) -> Vec<TypeLabels<'a>> {
        let of = |name: &String| {
            let mut size = self.capacity(name).size;
            size.name.clone_from(name);
            TypeLabels::new(&self.cluster.snapshot, size)
        };
        types.iter().map(of).collect()
    }

    /// Unless the user has chosen a count it is the fewest, as Karpenter would consolidate any more.
    pub(super) fn new_nodes(
        &self,
        types: &[String],
        old: &[&Node],
        chosen: Option<u32>,
    ) -> Result<NewNodes, PoolError> {
        let (capacity, type_labels) = (self.capacity(&types.join(",")), self.type_labels(types));
        let order = self.in_proportion(old);
        let kinds = order.iter().map(|(labels, _)| labels).collect::<BTreeSet<_>>().len();
        let floor = u32::try_from(kinds.max(old.len().min(2))).unwrap_or(u32::MAX);
        let min_count = chosen.unwrap_or(floor);
        let Outcome { needed, count, zones, waste, drain, .. } = Sizing {
            cluster: self.cluster,
            old: &old.iter().map(|node| node.metadata.name.clone()).collect(),
            templates: order
                .iter()
                .map(|it| self.template(it.1, &capacity, &type_labels))
                .collect(),
            name: self.node_pool.name(),
            options: &self.migration.drain_options,
        }
        .run(|fewest| chosen.unwrap_or(fewest.max(min_count)), min_count)?;

        let is_known = capacity.basis != Basis::Unknown;
        let candidate = Candidate {
            size: types.join(","),
            count,
            needed: needed.filter(|_| is_known),
            zones,
            allocatable_cpu: capacity.allocatable(Resource::Cpu),
            allocatable_memory: capacity.allocatable(Resource::Memory),
            basis: capacity.basis,
            waste: is_known.then_some(waste),
            price: capacity.size.price.map(|price| price.times(count)),
            priced_at: capacity.size.priced_at,
            is_guessed: capacity.is_guessed,
            ..Candidate::default()
        };
        let labels = order.iter().map(|(labels, _)| labels.clone()).cycle().take(count as usize);
        Ok(NewNodes { candidate, labels: labels.collect(), drain })
    }

    /// The nodes with their kept labels: first one of each kind, and then so that every prefix has
    /// about the mix of the whole.
    fn in_proportion<'n>(&self, old: &[&'n Node]) -> Vec<(Labels, &'n Node)> {
        let mut kinds = BTreeMap::<Labels, Vec<&Node>>::new();
        for node in old {
            kinds.entry(kept_labels(self.node_pool, node)).or_default().push(node);
        }
        let mut order = Vec::new();
        for (labels, nodes) in kinds {
            let rank = |index: usize| index * old.len() * old.len() / nodes.len();
            order.extend(nodes.iter().enumerate().map(|(at, it)| (rank(at), labels.clone(), *it)));
        }
        order.sort_by_key(|(rank, ..)| *rank);
        order.into_iter().map(|(_, labels, node)| (labels, node)).collect()
    }

    fn template(&self, old: &Node, capacity: &Capacity, types: &[TypeLabels]) -> NodeTemplate {
        let mut template = NodeTemplate::of_node(old).resized(capacity, |_, _| None);
        let own = &self.node_pool.spec.template;
        template.taints.clone_from(&own.spec.taints);
        template.labels.extend(own.metadata.labels.clone());
        let live = types.iter().filter_map(|it| it.live).map(|node| &node.metadata.labels);
        let keys = live.chain([&old.metadata.labels]).flat_map(|labels| labels.keys());
        for key in keys.filter(|key| depends_on_type(key)) {
            let values: BTreeSet<Label> = types.iter().map(|it| it.get(key)).collect();
            // Where they differ or are unknown, a pod that selects by the label is reported apart.
            match Vec::from_iter(values).as_slice() {
                [Label::Is(value)] => drop(template.labels.insert(key.clone(), value.clone())),
                [Label::Absent] => drop(template.labels.remove(key)),
                _ => {}
            }
        }
        template
    }
}
