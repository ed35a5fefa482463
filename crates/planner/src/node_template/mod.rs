//! The model of a node that does not exist yet, for migrations, simulations and the autoscaler.
//!
//! A template starts as a copy of a live node, or from an instance type's [`Capacity`].

mod capacity;
mod hypothetical_pool;

pub use capacity::Capacity;
pub(crate) use capacity::{suggest_instance_type, whole};
pub use hypothetical_pool::HypotheticalPool;

use std::collections::{BTreeMap, BTreeSet};

use refit_model::objects::{Labels, Node, ResourceList, Taint};
use refit_model::pool::{ARCHITECTURE, INSTANCE_TYPE, ZONE, pool_labels, pool_of};
use refit_model::snapshot::Snapshot;
use refit_model::words;

const HOSTNAME: &str = "kubernetes.io/hostname";
pub(crate) const EPHEMERAL_STORAGE: &str = "ephemeral-storage";

#[derive(Debug, Clone, Default)]
pub struct NodeTemplate {
    pub labels: Labels,
    pub taints: Vec<Taint>,
    pub allocatable: ResourceList,
    /// The live node that supplies all else: kubelet version, volume limits and devices.
    source: Option<Node>,
    /// By CSI driver, the volume limits that differ from that node's.
    attach_limits: BTreeMap<String, usize>,
}

/// A node that a template has added to a snapshot.
#[derive(Clone)]
pub struct NewNode {
    pub name: String,
    /// The live node whose devices it gets.
    pub source: Option<String>,
}

/// Why a pool's new nodes cannot be modelled.
#[derive(Debug, thiserror::Error)]
pub enum TemplateError {
    #[error("pool {0} exists; give it more nodes with --add-nodes {0}=N")]
    PoolExists(String),
    #[error("there is no Linux node to model a new one on")]
    NoLinuxNode,
    #[error("no node has size {size}, and its name does not say how large it is{hint}")]
    UnknownSize { size: String, hint: String },
    #[error(
        "there is no pool {pool} to copy a node from (there is {known}; --pool-label names another label){hint}"
    )]
    NoSuchPool { pool: String, known: String, hint: String },
}

impl NodeTemplate {
    pub fn new(labels: Labels, taints: Vec<Taint>, allocatable: ResourceList) -> Self {
        Self { labels, taints, allocatable, ..Self::default() }
    }

    pub(crate) fn of_node(node: &Node) -> Self {
        let mut source = node.clone();
        source.status.images = <_>::default();
        Self {
            labels: node.metadata.labels.clone(),
            taints: node.spec.taints.iter().filter(|taint| !taint.is_passing()).cloned().collect(),
            allocatable: node.status.allocatable.clone(),
            source: Some(source),
            attach_limits: BTreeMap::new(),
        }
    }

    /// `size` is the instance type as its label spells it.
    pub(crate) fn of_capacity(capacity: &Capacity, size: &str) -> Self {
        let mut labels = Labels::from([(INSTANCE_TYPE.to_owned(), size.to_owned())]);
        let architecture = capacity.size.architecture.clone();
        labels.extend(architecture.map(|value| (ARCHITECTURE.to_owned(), value)));
        labels.extend(capacity.size.labels.clone());
        Self::new(labels, capacity.size.taints.clone(), capacity.allocatable.clone())
    }

    /// For each zone, its number of nodes and a template of the first.
    pub(crate) fn by_zone<'a>(
        nodes: impl IntoIterator<Item = &'a Node>,
    ) -> BTreeMap<Option<String>, (usize, Self)> {
        let mut zones = BTreeMap::new();
        for node in nodes {
            let zone = node.metadata.label(ZONE).map(str::to_owned);
            zones.entry(zone).or_insert_with(|| (0, Self::of_node(node))).0 += 1;
        }
        zones
    }

    /// Drops the labels and taints that one of the `nodes` lacks, as a new node would not get them.
    pub(crate) fn retain_shared(&mut self, nodes: &[&Node]) {
        self.labels.retain(|key, _| nodes.iter().all(|node| node.metadata.label(key).is_some()));
        self.taints.retain(|taint| nodes.iter().all(|node| node.spec.taints.contains(taint)));
    }

    /// Drops the live node, and the labels that name it, so that the template can be stored.
    pub(crate) fn detached(mut self) -> Self {
        if let Some(source) = self.source.take() {
            self.labels.retain(|_, value| *value != source.metadata.name);
        }
        self
    }

    /// Adds the other's labels, taints and allocatable, which win over these.
    pub(crate) fn merge(&mut self, other: &Self) {
        self.labels.extend(other.labels.clone());
        self.taints.retain(|taint| other.taints.iter().all(|theirs| theirs.key != taint.key));
        self.taints.extend(other.taints.clone());
        self.allocatable.extend(other.allocatable.clone());
    }

    /// The same node on another instance type. `pool_label` gives the new value of a label that
    /// names the pool.
    pub(crate) fn resized<'a>(
        mut self,
        capacity: &'a Capacity,
        pool_label: impl Fn(&str, &str) -> Option<&'a str>,
    ) -> Self {
        let Capacity { size, replaces, .. } = capacity;
        self.labels.retain(|key, _| !replaces.labels.contains_key(key));
        self.taints.retain(|taint| !replaces.taints.contains(taint));
        self.merge(&Self::new(
            size.labels.clone(),
            size.taints.clone(),
            capacity.allocatable.clone(),
        ));
        self.attach_limits.clone_from(&capacity.attach_limits);
        for (key, value) in &mut self.labels {
            let of_size = match key.strip_prefix("beta.").unwrap_or(key) {
                INSTANCE_TYPE | "kubernetes.io/instance-type" => Some(&*capacity.size.name),
                ARCHITECTURE => capacity.size.architecture.as_deref(),
                _ => None,
            };
            if let Some(new) = pool_label(key, value).or(of_size) {
                new.clone_into(value);
            }
        }
        self
    }

    /// The same node in another zone. CSI drivers name the zone in labels of their own, which are
    /// recognised by their value.
    pub(crate) fn in_zone(mut self, zone: &str, snapshot: &Snapshot) -> Self {
        let live = snapshot.nodes.values().map(|node| &node.metadata.labels);
        let example =
            [&self.labels].into_iter().chain(live).find(|labels| labels.contains_key(ZONE));
        let mut keys = vec![ZONE.to_owned()];
        if let Some(labels) = example {
            let zonal = labels.iter().filter(|(_, value)| **value == labels[ZONE]);
            keys.extend(zonal.map(|(key, _)| key.clone()));
        }
        self.labels.extend(keys.into_iter().map(|key| (key, zone.to_owned())));
        self
    }

    /// Adds a node of this template, schedulable and with no images yet.
    pub fn add_node(&self, snapshot: &mut Snapshot, name: String) -> NewNode {
        let source = self.source.as_ref().map(|node| node.metadata.name.clone());
        let mut labels = self.labels.clone();
        // CSI drivers name the node in labels of their own.
        for value in labels.values_mut().filter(|value| Some(&**value) == source.as_ref()) {
            value.clone_from(&name);
        }
        labels.insert(HOSTNAME.to_owned(), name.clone());

        let mut node = self.source.clone().unwrap_or_default();
        (node.metadata.name, node.metadata.labels) = (name.clone(), labels);
        node.spec.unschedulable = false;
        node.spec.taints =
            self.taints.iter().filter(|taint| !taint.is_passing()).cloned().collect();
        node.status.allocatable.clone_from(&self.allocatable);
        snapshot.nodes.insert(name.clone(), node);

        let attach_limits = &mut snapshot.storage.attach_limits;
        if let Some(mut limits) =
            source.as_ref().and_then(|source| attach_limits.get(source)).cloned()
        {
            for (driver, limit) in &mut limits {
                *limit = self.attach_limits.get(driver).copied().unwrap_or(*limit);
            }
            attach_limits.insert(name.clone(), limits);
        } else if source.is_none() {
            // A driver's DaemonSet is taken to reach a new pool.
            let drivers = snapshot.storage.required_drivers.iter();
            attach_limits
                .insert(name.clone(), drivers.map(|it| (it.clone(), usize::MAX)).collect());
        }
        NewNode { name, source }
    }
}

/// Whether this label holds the name of a node's pool. `chosen` is the user's label for that.
pub(crate) fn is_pool_label(key: &str, chosen: Option<&str>) -> bool {
    chosen == Some(key) || pool_labels().any(|known| known == key)
}

/// Adds copies of a pool's nodes, each to its emptiest zone, as providers balance them. A zone whose
/// nodes are all `removed` gets none, unless that is true of every zone.
pub(crate) fn add_to_pool(
    snapshot: &mut Snapshot,
    pool: &str,
    count: usize,
    label: Option<&str>,
    removed: &BTreeSet<String>,
) -> Result<Vec<NewNode>, TemplateError> {
    let zones = zones_to_grow(snapshot, pool, label, removed);
    if zones.is_empty() && count > 0 {
        return Err(no_such_pool(snapshot, pool, label));
    }
    Ok(add_in_turn(snapshot, pool, zones, usize::MAX).take(count).collect())
}

/// Like [`add_to_pool`], but every zone gains `each` nodes, however full it is.
pub(crate) fn add_to_each_zone(
    snapshot: &mut Snapshot,
    pool: &str,
    each: usize,
    label: Option<&str>,
    removed: &BTreeSet<String>,
) -> Vec<NewNode> {
    let zones = zones_to_grow(snapshot, pool, label, removed);
    add_in_turn(snapshot, pool, zones, each).collect()
}

/// Each zone's number of nodes and its template.
fn zones_to_grow(
    snapshot: &Snapshot,
    pool: &str,
    label: Option<&str>,
    removed: &BTreeSet<String>,
) -> Vec<(usize, NodeTemplate)> {
    let members = snapshot.nodes.values().filter(|node| pool_of(node, label) == pool);
    let (leaving, staying): (Vec<_>, Vec<_>) =
        members.partition(|node| removed.contains(&node.metadata.name));
    NodeTemplate::by_zone(if staying.is_empty() { leaving } else { staying })
        .into_values()
        .collect()
}

/// Each item is a node added to the emptiest zone that has gained fewer than `most`.
fn add_in_turn(
    snapshot: &mut Snapshot,
    pool: &str,
    zones: Vec<(usize, NodeTemplate)>,
    most: usize,
) -> impl Iterator<Item = NewNode> {
    let mut gains = vec![0; zones.len()];
    let mut names = (1..).map(move |number| format!("{pool}-new-{number}"));
    std::iter::from_fn(move || {
        let open = zones.iter().zip(&mut gains).filter(|(_, gain)| **gain < most);
        let ((_, template), gain) = open.min_by_key(|((size, _), gain)| size + **gain)?;
        *gain += 1;
        let name = names.find(|name| !snapshot.nodes.contains_key(name))?;
        Some(template.add_node(snapshot, name))
    })
}

fn no_such_pool(snapshot: &Snapshot, pool: &str, label: Option<&str>) -> TemplateError {
    let pools: BTreeSet<&str> = snapshot.nodes.values().map(|node| pool_of(node, label)).collect();
    TemplateError::NoSuchPool {
        pool: pool.to_owned(),
        known: words::list(&pools),
        hint: words::suggestion(pool, pools.iter().copied()),
    }
}
