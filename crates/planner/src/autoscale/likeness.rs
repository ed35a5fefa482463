//! What the next node of a pool will look like, also when it has none to copy.

use std::collections::{BTreeMap, BTreeSet};

use refit_model::objects::{Labels, Node, ResourceList, Taint};
use refit_model::pool::{ARCHITECTURE, Basis, INSTANCE_TYPE, Pool, Provider, ZONE};

use super::members::Members;
use super::{Autoscaler, Policy};
use crate::GPU;
use crate::pool::NodeModel;

const OS: &str = "kubernetes.io/os";
const REGION: &str = "topology.kubernetes.io/region";

/// What the nodes of a pool have in common.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct NodeTemplate {
    pub labels: Labels,
    pub taints: Vec<Taint>,
    pub allocatable: ResourceList,
}

impl NodeTemplate {
    pub(super) fn of(nodes: &[&Node]) -> Option<Self> {
        let Node { metadata, spec, status } = typical(nodes.first()?, nodes);
        let (mut labels, mut taints) = (metadata.labels, spec.taints);
        labels.retain(|_, value| *value != metadata.name);
        taints.retain(|taint| !taint.is_passing());
        Some(Self { labels, taints, allocatable: status.allocatable })
    }

    fn lay_over(&self, node: &mut Node) {
        node.metadata.labels.extend(self.labels.clone());
        node.spec.taints.retain(|taint| self.taints.iter().all(|own| own.key != taint.key));
        node.spec.taints.extend(self.taints.clone());
        node.status.allocatable.extend(self.allocatable.clone());
    }
}

/// The node without the labels and taints that some other lacks, as a new one would not get them.
fn typical(node: &Node, all: &[&Node]) -> Node {
    let mut node = node.clone();
    node.metadata
        .labels
        .retain(|key, _| all.iter().all(|other| other.metadata.label(key).is_some()));
    node.spec.taints.retain(|taint| all.iter().all(|other| other.spec.taints.contains(taint)));
    node
}

/// The extended resources that each node of the pool should come to have.
pub(super) fn devices(autoscaler: &Autoscaler, pool: &Pool, policy: &Policy) -> BTreeSet<String> {
    let lists = policy
        .observed_template
        .iter()
        .chain([&policy.declared_template])
        .flat_map(|likeness| &likeness.allocatable);
    let named = lists.filter(|(name, count)| name.contains('/') && count.is_positive());
    let has_gpus = autoscaler.inventory.size(&pool.size).is_some_and(|size| size.gpus > 0);
    let named: BTreeSet<String> = named.map(|(name, _)| name.clone()).collect();
    if named.is_empty() && has_gpus && policy.observed_template.is_none() {
        [GPU.to_owned()].into()
    } else {
        named
    }
}

/// One node for each zone, those of the emptiest zones first. None if nothing says how large they are.
pub(super) fn models(autoscaler: &Autoscaler, members: &Members) -> Vec<Node> {
    let mut zones = BTreeMap::<Option<String>, (usize, Node)>::new();
    // The newest is the most like the next.
    for node in members.ready.iter().rev() {
        let zone = node.metadata.label(ZONE).map(str::to_owned);
        zones.entry(zone).or_insert_with(|| (0, typical(node, &members.ready))).0 += 1;
    }
    let any = zones
        .values()
        .next()
        .map_or_else(|| imagine(autoscaler, members), |(_, node)| node.clone());
    for zone in members.pool.zones.iter().map(|zone| zone_label(autoscaler, zone)) {
        zones
            .entry(Some(zone.clone()))
            .or_insert_with(|| (0, moved_to(autoscaler, any.clone(), &zone)));
    }
    let mut models: Vec<(usize, Node)> = zones.into_values().collect();
    if models.is_empty() {
        models.push((0, any));
    }
    models.sort_by_key(|(count, _)| *count);

    models
        .into_iter()
        .map(|(_, node)| node)
        .filter(|node| node.status.allocatable.contains_key("cpu"))
        .collect()
}

/// From the last node that the pool had, or else from what its provider says, and then the user.
fn imagine(autoscaler: &Autoscaler, Members { pool, policy, .. }: &Members) -> Node {
    let (provider, mut node) = (autoscaler.inventory.provider, Node::default());
    // A copy has its own name in each label that has the name of its model.
    "new node".clone_into(&mut node.metadata.name);
    let is_same_size = |found: &&NodeTemplate| {
        found.labels.get(INSTANCE_TYPE).is_none_or(|size| size.eq_ignore_ascii_case(&pool.size))
    };
    if let Some(observed_template) = policy.observed_template.as_ref().filter(is_same_size) {
        observed_template.lay_over(&mut node);
        // Cluster API's taints may come from a bootstrap file, so only a node shows them.
        node.spec.taints.retain(|_| provider == Some(Provider::ClusterApi));
    } else {
        let model =
            NodeModel::new(&autoscaler.snapshot, &autoscaler.inventory, pool, None, &pool.size);
        let pool_labels: &[&str] = match provider {
            Some(Provider::Aks) => &["agentpool", "kubernetes.azure.com/agentpool"],
            Some(Provider::Eks) => &["eks.amazonaws.com/nodegroup"],
            _ => &[],
        };
        let labels = [
            (OS, if pool.is_windows { "windows" } else { "linux" }),
            (ARCHITECTURE, model.size.architecture.as_deref().unwrap_or("amd64")),
            (INSTANCE_TYPE, &pool.size),
        ];
        let labels = labels
            .into_iter()
            .chain(pool_labels.iter().map(|key| (*key, &*pool.name)))
            .chain(region(autoscaler).map(|region| (REGION, region)));
        node.metadata.labels =
            labels.map(|(key, value)| (key.to_owned(), value.to_owned())).collect();
        node.status.allocatable = model.allocatable;
        if model.basis == Basis::Estimate {
            // A provider does not say, and other pools are the best guess.
            let disks =
                autoscaler.snapshot.nodes.values().filter_map(|other| {
                    other.status.allocatable.get_key_value("ephemeral-storage")
                });
            node.status.allocatable.extend(disks.min().map(|(name, size)| (name.clone(), *size)));
        }
    }
    node.status
        .allocatable
        .entry("pods".to_owned())
        .or_insert(refit_model::Quantity::from_millis(110_000));
    NodeTemplate {
        labels: pool.labels.clone(),
        taints: pool.taints.clone(),
        ..NodeTemplate::default()
    }
    .lay_over(&mut node);
    policy.declared_template.lay_over(&mut node);
    node
}

fn region(autoscaler: &Autoscaler) -> Option<&str> {
    autoscaler.snapshot.nodes.values().find_map(|node| node.metadata.label(REGION))
}

/// AKS numbers its zones, and labels nodes with the region too.
fn zone_label(autoscaler: &Autoscaler, zone: &str) -> String {
    match (autoscaler.inventory.provider, region(autoscaler)) {
        (Some(Provider::Aks), Some(region)) => format!("{region}-{zone}"),
        _ => zone.to_owned(),
    }
}

/// Storage drivers have labels of their own that name the zone.
fn moved_to(autoscaler: &Autoscaler, mut node: Node, zone: &str) -> Node {
    let keys = [&node].into_iter().chain(autoscaler.snapshot.nodes.values()).find_map(|example| {
        let (own, mut labels) = (example.metadata.label(ZONE)?, example.metadata.labels.clone());
        labels.retain(|_, value| value == own);
        Some(labels.into_keys())
    });
    let keys = keys.into_iter().flatten().chain([ZONE.to_owned()]);
    node.metadata.labels.extend(keys.map(|key| (key, zone.to_owned())));
    node
}
