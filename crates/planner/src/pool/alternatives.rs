//! The instance types that a pool could have instead of its own, and what its nodes would then be.

use std::sync::LazyLock;

use refit_model::drain::Options;
use refit_model::objects::Node;
use refit_model::plan::Findings;
use refit_model::pool::{Basis, INSTANCE_TYPE, InstanceType, Pool, ZONE, is_platform_label};
use refit_model::{Quantity, Resource};

use super::Inventory;
use super::evaluation::SourcePool;
use crate::node_template::{Capacity, NodeTemplate, suggest_instance_type};
use crate::simulator::Cluster;

/// Nothing is drained here.
static NO_DRAIN: LazyLock<Options> = LazyLock::new(Options::default);

pub struct Alternatives<'a>(SourcePool<'a>);

impl<'a> Alternatives<'a> {
    /// `nodes` are some or all of the pool's, and there must be one.
    pub fn new(
        cluster: &'a Cluster,
        inventory: &'a Inventory,
        pool: &'a Pool,
        nodes: Vec<&'a Node>,
    ) -> Self {
        Self(SourcePool::with_nodes(cluster, inventory, pool, nodes, &NO_DRAIN))
    }

    /// `size` may also be a shape, as [`size_of`] writes it.
    pub fn capacity(&self, size: &str) -> Capacity {
        let SourcePool { cluster, inventory, pool, nodes, .. } = &self.0;
        let Some((cpu, memory)) = parse_shape(size) else { return self.0.capacity(size) };
        let price = inventory.size(size).and_then(|it| it.price);
        let shape = InstanceType { name: size.to_owned(), cpu, memory, price, ..<_>::default() };
        let mut live = nodes.iter().copied().chain(cluster.snapshot.nodes.values());
        if let Some(node) = live.find(|node| size_of(node) == size) {
            return Capacity::of_live(node, shape);
        }
        let inventory =
            Inventory { sizes: vec![shape], ..Inventory::new(inventory.registry, None) };
        Capacity::new(&cluster.snapshot, &inventory, pool, nodes.first().copied(), size)
    }

    /// Whether its pods use GPUs or other devices, whose models no catalogue compares.
    pub fn uses_devices(&self) -> bool {
        self.0.needs.uses_devices() || self.has_gpus()
    }

    fn has_gpus(&self) -> bool {
        let present = Capacity::of_live(self.0.nodes[0], InstanceType::default());
        present.has_gpus() == Some(true)
    }

    /// Why the pool cannot have that instance type and serve as it does now.
    pub fn objection(&self, capacity: &Capacity) -> Option<String> {
        let (size, mut findings) = (&capacity.size, Findings::default());
        if capacity.basis == Basis::Unknown && size.restriction.is_none() {
            let hint = suggest_instance_type(self.0.inventory.registry, &size.name);
            return Some(format!(
                "no node has it, and its name does not say how large it is{hint}"
            ));
        }
        if let Some(other) = self.0.other_architecture(size) {
            return Some(format!("it is {other}, and the pool is not"));
        }
        match (self.has_gpus(), capacity.has_gpus()) {
            (true, Some(false)) => return Some("it has no GPUs, and the pool has".to_owned()),
            (false, Some(true)) => return Some("it has GPUs, and the pool has none".to_owned()),
            _ => {}
        }
        self.0.check_size(&self.0.pool.name, capacity, self.0.pool.count.max(1), &mut findings);
        findings.blockers.first().map(|blocker| blocker.message.clone())
    }

    /// Whether its cores are slower than the pool's, or cannot be compared with those.
    pub fn is_slower(&self, size: &str) -> bool {
        let registry = self.0.inventory.registry;
        let speed = |name: &str| registry.all().find_map(|rules| rules.core_speed(name));
        speed(size) < speed(&self.0.pool.size)
    }

    /// A new node in that zone, of the pool's own size unless there is a `capacity`, and the live
    /// node that it is modelled on.
    pub fn template(
        &self,
        zone: Option<&str>,
        capacity: Option<&Capacity>,
    ) -> (NodeTemplate, &'a str) {
        let nodes = &self.0.nodes;
        let near = nodes.iter().copied().find(|node| node.metadata.label(ZONE) == zone);
        let like = near.unwrap_or(nodes[0]);
        let mut template = NodeTemplate::of_node(like);
        template.retain_shared(nodes);
        // A label such as a rack's, which differs between the nodes, is not the pool's.
        template.labels.retain(|key, value| {
            is_platform_label(key)
                || *value == like.metadata.name
                || key.starts_with("topology.")
                || nodes.iter().all(|node| node.metadata.label(key) == Some(value))
        });
        if let Some(zone) = zone.filter(|_| near.is_none()) {
            template = template.in_zone(zone, &self.0.cluster.snapshot);
        }
        if let Some(capacity) = capacity {
            template = template.resized(capacity, |_, _| None);
        }
        (template, &like.metadata.name)
    }
}

/// The node's instance type, or if it has none its shape, like `4cpu-16Gi`.
pub fn size_of(node: &Node) -> String {
    if let Some(size) = node.metadata.label(INSTANCE_TYPE) {
        return size.to_owned();
    }
    let [cores, bytes] = Resource::ALL.map(|resource| {
        let sold = node.status.capacity.get(resource.name()).copied();
        sold.or(node.allocatable(resource)).unwrap_or_default().units().unsigned_abs()
    });
    format!("{cores}cpu-{}Gi", bytes.div_ceil(1 << 30))
}

fn parse_shape(size: &str) -> Option<(Quantity, Quantity)> {
    let (cpu, memory) = size.split_once("cpu-")?;
    Some((cpu.parse().ok()?, memory.parse().ok()?))
}
