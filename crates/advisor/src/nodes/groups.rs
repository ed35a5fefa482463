//! Today's nodes, grouped by pool and size, and the pools grouped by what they are for.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use refit_model::karpenter::NODE_POOL_LABEL;
use refit_model::objects::{Node, PodSpec};
use refit_model::pool::{
    ARCHITECTURE, AutoscalingLimits, Mode, Pool, Provider, ZONE, is_platform_label, pool_labels,
    pool_of,
};
use refit_model::snapshot::Snapshot;
use refit_planner::pool::{Inventory, size_of};

const ROLE: &str = "node-role.kubernetes.io/";
const KARPENTER_CAPACITY: &str = "karpenter.sh/capacity-type";

/// A pool, or where no provider describes it, those of its nodes that are alike.
pub struct NodeGroup<'a> {
    /// The pool's, unless that has several groups.
    pub name: String,
    pub pool: Pool,
    pub(super) nodes: Vec<&'a Node>,
    /// Why refit cannot change it.
    pub(super) unmanaged: Option<String>,
    /// Pods select its pool by name.
    pub(super) is_selected: bool,
    /// Those of its whole pool. `None` is for nodes that name no zone.
    zones: BTreeSet<Option<&'a str>>,
}

/// Groups that can stand in for one another. New pools copy the first.
pub(super) struct Family<'a> {
    pub groups: Vec<usize>,
    pub zones: Vec<Option<&'a str>>,
    /// Pods are counted in the compartment that they run in, even if they could run in another.
    pub compartment: usize,
}

/// What a pod's owner may depend on without saying so in the pod.
#[derive(PartialEq)]
struct Compartment<'a> {
    architecture: Option<&'a str>,
    is_windows: bool,
    is_spot: bool,
    is_system: bool,
    taints: BTreeSet<String>,
}

#[derive(PartialEq)]
struct Purpose<'a> {
    compartment: Compartment<'a>,
    labels: Vec<(&'a String, &'a String)>,
    zones: &'a BTreeSet<Option<&'a str>>,
    devices: Vec<&'a String>,
    /// Set for a pool that no other can replace.
    name: Option<&'a str>,
}

/// The node labels that pods and templates name.
#[derive(Default)]
pub(super) struct SelectedLabels<'a>(BTreeMap<&'a str, BTreeSet<&'a str>>);

impl<'a> SelectedLabels<'a> {
    pub(super) fn of(snapshot: &'a Snapshot) -> Self {
        let pods = snapshot.pods.iter().filter(|pod| pod.is_active()).map(|pod| &pod.spec);
        let mut selected = Self::default();
        pods.chain(snapshot.workloads.iter().map(|it| it.pod_spec()))
            .for_each(|spec| selected.add(spec));
        selected
    }

    fn add(&mut self, spec: &'a PodSpec) {
        for (key, value) in &spec.node_selector {
            self.0.entry(key).or_default().insert(value);
        }
        let affinity = &spec.affinity.node_affinity;
        let required = affinity.required.iter().flat_map(|selector| &selector.terms);
        let terms = required.chain(affinity.preferred.iter().map(|it| &it.preference));
        for wanted in terms.flat_map(|term| &term.match_expressions) {
            self.0.entry(&wanted.key).or_default().extend(wanted.values.iter().map(String::as_str));
        }
    }

    pub(super) fn has(&self, key: &str, value: &str) -> bool {
        self.0.get(key).is_some_and(|values| values.contains(value))
    }
}

impl NodeGroup<'_> {
    /// Its provider's limits on its count, if they leave a choice.
    pub(super) fn bounds(&self) -> Option<AutoscalingLimits> {
        self.pool.settings.bounds.filter(|bounds| bounds.is_range())
    }

    /// Whether refit could change it through a provider.
    pub fn is_managed(&self) -> bool {
        self.unmanaged.is_none()
    }

    /// Whether a copy on another size could take its place.
    pub fn may_change_size(&self) -> bool {
        self.is_managed() && self.pool.load_balancers.is_empty() && !self.pool.size.contains(',')
    }

    fn purpose(&self) -> Purpose<'_> {
        let (first, pool) = (self.nodes[0], &self.pool);
        let is_shared = |(key, value): &(&String, &String)| {
            is_owners_label(key)
                && self.nodes.iter().all(|node| node.metadata.label(key) == Some(value))
        };
        let allocatable = first.status.allocatable.iter();
        let devices =
            allocatable.filter(|(name, amount)| name.contains('/') && amount.is_positive());
        let is_everywhere =
            |taint: &&_| self.nodes.iter().all(|node| node.spec.taints.contains(taint));
        let taints = first.spec.taints.iter().filter(|it| !it.is_passing()).filter(is_everywhere);
        Purpose {
            compartment: Compartment {
                architecture: first.metadata.label(ARCHITECTURE),
                is_windows: pool.is_windows,
                is_spot: pool.is_spot,
                is_system: pool.mode == Some(Mode::System),
                taints: taints.map(ToString::to_string).collect(),
            },
            labels: first.metadata.labels.iter().filter(is_shared).collect(),
            zones: &self.zones,
            devices: devices.map(|(name, _)| name).collect(),
            name: (self.is_selected || !self.may_change_size()).then_some(&*pool.name),
        }
    }
}

fn is_owners_label(key: &str) -> bool {
    key.starts_with(ROLE) || !(is_platform_label(key) || key.contains("karpenter."))
}

/// Control-plane nodes and virtual nodes belong to no pool that could be resized.
pub(super) fn is_left_alone(node: &Node) -> bool {
    let label = |key: &str| node.metadata.label(key);
    ["control-plane", "master"].iter().any(|role| label(&format!("{ROLE}{role}")).is_some())
        || label("type") == Some("virtual-kubelet")
        || label("eks.amazonaws.com/compute-type") == Some("fargate")
}

/// Every node is in one, except those that are left alone. The provider's pools come first.
pub fn node_groups<'a>(snapshot: &'a Snapshot, inventory: &Inventory) -> Vec<NodeGroup<'a>> {
    let selected = SelectedLabels::of(snapshot);
    let mut ungrouped: BTreeMap<&str, &Node> = (snapshot.nodes.iter())
        .filter(|(_, node)| !is_left_alone(node))
        .map(|(name, node)| (name.as_str(), node))
        .collect();
    let group = |pool: Pool, nodes: Vec<&'a Node>, whole_pool: &[&'a Node]| {
        let is_karpenters = nodes[0].metadata.label(NODE_POOL_LABEL).is_some();
        let karpenter = is_karpenters.then(|| "Karpenter manages its nodes".to_owned());
        NodeGroup {
            name: pool.name.clone(),
            unmanaged: karpenter.or_else(|| pool.unsupported_reason.clone()),
            is_selected: !is_karpenters && pool_labels().any(|key| selected.has(key, &pool.name)),
            zones: whole_pool.iter().map(|node| node.metadata.label(ZONE)).collect(),
            pool,
            nodes,
        }
    };

    let mut groups = Vec::new();
    for pool in inventory.pools.iter().filter(|_| inventory.cloud.is_some()) {
        let mut nodes = inventory.nodes_of(snapshot, &pool.name);
        nodes.retain(|node| ungrouped.remove(node.metadata.name.as_str()).is_some());
        if !nodes.is_empty() {
            groups.push(group(pool.clone(), nodes.clone(), &nodes));
        }
    }

    let mut by_pool = BTreeMap::<&str, Vec<&Node>>::new();
    for node in ungrouped.into_values() {
        by_pool.entry(pool_of(node, inventory.label.as_deref())).or_default().push(node);
    }
    for (name, all) in by_pool {
        let parts = split(inventory, &selected, &all);
        let is_split = parts.len() > 1;
        for nodes in parts {
            let sizes: BTreeSet<String> = nodes.iter().map(|node| size_of(node)).collect();
            let mut pool = inventory.infer_pool(name, &nodes);
            pool.size = Vec::from_iter(sizes).join(",");
            pool.is_spot |= nodes[0].metadata.label(KARPENTER_CAPACITY) == Some("spot");
            let mut new = group(pool, nodes, &all);
            let stem = if is_split { format!("{name}-{}", new.pool.size) } else { name.to_owned() };
            let mut names =
                std::iter::once(stem.clone()).chain((2..).map(|n| format!("{stem}-{n}")));
            new.name =
                names.find(|name| groups.iter().all(|other| other.name != *name)).unwrap_or(stem);
            groups.push(new);
        }
    }
    groups
}

/// Parts a pool's nodes by size, and by whatever else decides which pods they take.
fn split<'a>(
    inventory: &Inventory,
    selected: &SelectedLabels,
    nodes: &[&'a Node],
) -> Vec<Vec<&'a Node>> {
    let mut parts = BTreeMap::<_, Vec<&Node>>::new();
    for node in nodes {
        let label = |key: &str| node.metadata.label(key);
        // An EKS node group may launch any of its instance types.
        let is_one_group = inventory.provider == Some(Provider::Eks)
            && label("eks.amazonaws.com/nodegroup").is_some();
        let taints = node.spec.taints.iter().filter(|taint| !taint.is_passing());
        let labels = node.metadata.labels.iter().filter(|(key, value)| {
            is_owners_label(key) && **value != node.metadata.name && selected.has(key, value)
        });
        let key = (
            (!is_one_group).then(|| size_of(node)),
            [ARCHITECTURE, KARPENTER_CAPACITY].map(label),
            node.runs_windows(),
            taints.map(ToString::to_string).collect::<BTreeSet<_>>(),
            labels.collect::<Vec<_>>(),
        );
        parts.entry(key).or_default().push(node);
    }
    parts.into_values().collect()
}

/// An autoscaled group leads its family, so that its limits live on. Two cannot share one.
pub(super) fn families<'a>(groups: &[NodeGroup<'a>]) -> Vec<Family<'a>> {
    let purposes: Vec<Purpose> = groups.iter().map(NodeGroup::purpose).collect();
    let mut order: Vec<usize> = (0..groups.len()).collect();
    order.sort_by_key(|it| (groups[*it].bounds().is_none(), Reverse(groups[*it].nodes.len())));
    let mut families: Vec<Family> = Vec::new();
    for index in order {
        let (group, purpose) = (&groups[index], &purposes[index]);
        let alike = families.iter_mut().find(|family| purposes[family.groups[0]] == *purpose);
        if let Some(family) = alike.filter(|_| group.bounds().is_none()) {
            family.groups.push(index);
            continue;
        }
        let first = purposes.iter().position(|other| other.compartment == purpose.compartment);
        families.push(Family {
            groups: vec![index],
            zones: group.zones.iter().copied().collect(),
            compartment: first.unwrap_or(index),
        });
    }
    families
}
