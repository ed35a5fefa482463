//! The pools of a cluster, as their provider reports them or else as their nodes' labels suggest.

use std::collections::{BTreeMap, BTreeSet};

use refit_model::objects::{Labels, Node, Pod};
use refit_model::plan::Findings;
use refit_model::pool::{
    CloudLimit, CloudRef, INSTANCE_TYPE, InstanceType, Machine, Pool, PoolRow, Provider,
    ProviderIdSet, ProviderRules, Registry, State, ZONE, is_in, is_platform_label, pool_of,
};
use refit_model::scheduling::{Share, Use};
use refit_model::snapshot::Snapshot;
use refit_model::{Resource, words};

use super::PoolError;

#[derive(Debug, Clone)]
pub struct Inventory {
    pub registry: Registry,
    /// `None` where the provider cannot be reached.
    pub cloud: Option<CloudRef>,
    pub provider: Option<Provider>,
    pub pools: Vec<Pool>,
    /// By pool, for those that were asked about.
    pub machines: BTreeMap<String, Vec<Machine>>,
    /// Those that the provider or the user has described.
    pub sizes: Vec<InstanceType>,
    /// The quotas and subnets that are known, for those sizes.
    pub limits: Vec<CloudLimit>,
    /// The user's choice of the label that names a node's pool.
    pub label: Option<String>,
}

impl Inventory {
    /// With no pools yet.
    pub fn new(registry: Registry, cloud: Option<CloudRef>) -> Self {
        Self {
            registry,
            provider: cloud.as_ref().map(CloudRef::provider),
            cloud,
            pools: Vec::new(),
            machines: BTreeMap::new(),
            sizes: Vec::new(),
            limits: Vec::new(),
            label: None,
        }
    }

    pub fn from_nodes(registry: Registry, snapshot: &Snapshot, label: Option<&str>) -> Self {
        let mut by_pool = BTreeMap::<&str, Vec<&Node>>::new();
        snapshot
            .nodes
            .values()
            .for_each(|node| by_pool.entry(pool_of(node, label)).or_default().push(node));
        Self {
            provider: registry.detect(snapshot.nodes.values()),
            pools: by_pool
                .into_iter()
                .map(|(name, nodes)| infer_pool(registry, name, &nodes))
                .collect(),
            label: label.map(str::to_owned),
            ..Self::new(registry, None)
        }
    }

    pub(crate) fn rules(&self) -> &'static dyn ProviderRules {
        self.registry.rules(self.provider)
    }

    /// Asks every provider, as one may manage another's pools: Cluster API can run AKS.
    pub(super) fn check_scale(&self, pool: &Pool, count: u32, findings: &mut Findings) {
        self.registry.all().for_each(|rules| rules.check_scale(pool, count, findings));
    }

    pub(super) fn check_delete(&self, pool: &Pool, findings: &mut Findings) {
        self.registry.all().for_each(|rules| rules.check_delete(pool, &self.pools, findings));
    }

    pub fn pool(&self, name: &str) -> Result<&Pool, PoolError> {
        let name = name.strip_prefix("pool/").unwrap_or(name);
        self.pools.iter().find(|pool| pool.name == name).ok_or_else(|| {
            let names = || self.pools.iter().map(|pool| pool.name.as_str());
            PoolError::NotFound {
                name: name.to_owned(),
                known: words::list(names()),
                hint: words::suggestion(name, names()),
            }
        })
    }

    /// The pool that a new one copies unless the user names another.
    pub fn default_source(&self) -> Result<&Pool, PoolError> {
        let is_plain =
            |pool: &&Pool| !pool.is_spot && !pool.is_windows && pool.unsupported_reason.is_none();
        self.pools.iter().find(is_plain).ok_or(PoolError::NoSource)
    }

    pub fn nodes_of<'a>(&self, snapshot: &'a Snapshot, pool: &str) -> Vec<&'a Node> {
        let machines = self.machines.get(pool).map(ProviderIdSet::of);
        snapshot
            .nodes
            .values()
            .filter(|node| is_in(node, pool, self.label.as_deref(), machines.as_ref()))
            .collect()
    }

    /// Whether the pool, or for `None` any pool, has machines but none is a node of this cluster.
    pub fn is_elsewhere(&self, snapshot: &Snapshot, pool: Option<&str>) -> bool {
        let meant = self.machines.iter().filter(|(name, _)| pool.is_none_or(|pool| pool == *name));
        let joined = ProviderIdSet::of(meant.flat_map(|(_, machines)| machines));
        !joined.is_empty() && !snapshot.nodes.values().any(|node| joined.has(node))
    }

    /// What the nodes' labels suggest of a pool that has just them. There must be one.
    pub fn infer_pool(&self, name: &str, nodes: &[&Node]) -> Pool {
        infer_pool(self.registry, name, nodes)
    }

    /// A name for a copy of the pool, which no pool has.
    pub fn next_name(&self, source: &Pool) -> String {
        super::checks::next_name(self, source)
    }

    pub fn size(&self, name: &str) -> Option<&InstanceType> {
        self.sizes.iter().find(|size| size.name.eq_ignore_ascii_case(name))
    }
}

pub(super) fn names(nodes: &[&Node]) -> BTreeSet<String> {
    nodes.iter().map(|node| node.metadata.name.clone()).collect()
}

fn infer_pool(registry: Registry, name: &str, nodes: &[&Node]) -> Pool {
    let (first, values) = (nodes[0], |key| -> BTreeSet<&str> {
        nodes.iter().filter_map(|node| node.metadata.label(key)).collect()
    });

    let shared = first.metadata.labels.iter().filter(|(key, value)| {
        !is_platform_label(key) && nodes.iter().all(|node| node.metadata.label(key) == Some(value))
    });
    let taints = first.spec.taints.iter().filter(|taint| {
        !taint.is_passing() && nodes.iter().all(|node| node.spec.taints.contains(taint))
    });
    let mut pool = Pool {
        name: name.to_owned(),
        size: Vec::from_iter(values(INSTANCE_TYPE)).join(","),
        count: nodes.len().try_into().unwrap_or(u32::MAX),
        labels: shared.map(|(key, value)| (key.clone(), value.clone())).collect::<Labels>(),
        taints: taints.cloned().collect(),

        zones: values(ZONE).into_iter().map(str::to_owned).collect(),
        is_windows: first.runs_windows(),
        ..Pool::default()
    };
    registry.all().for_each(|rules| rules.read_pool_labels(first, &mut pool));
    pool
}

/// The provider's pools, and then those known only from node labels.
pub fn list(snapshot: &Snapshot, inventory: &Inventory) -> Vec<PoolRow> {
    let others =
        Inventory::from_nodes(inventory.registry, snapshot, inventory.label.as_deref()).pools;
    let others = others.iter().filter(|pool| inventory.pool(&pool.name).is_err());
    let row = |pool: &Pool| {
        let nodes = inventory.nodes_of(snapshot, &pool.name);
        PoolRow {
            name: pool.name.clone(),
            size: pool.size.clone(),
            count: pool.count,
            ready: nodes.iter().filter(|node| node.takes_pods()).count(),
            bounds: pool.settings.bounds,
            mode: pool.mode,
            zones: pool.zones.clone(),
            labels: pool.labels.clone(),
            taints: pool.taints.iter().map(ToString::to_string).collect(),
            usage: usage_of(snapshot, &nodes),
            node_pool: None,
            state: match &pool.state {
                State::Settled => None,
                State::Changing(text) | State::Short(text) | State::Failed(text) => {
                    Some(text.clone())
                }
                State::Deleting => Some("deleting".to_owned()),
            },
        }
    };
    inventory.pools.iter().chain(others).map(row).collect()
}

pub(super) fn pods_on<'a>(snapshot: &'a Snapshot, nodes: &[&Node]) -> Vec<&'a Pod> {
    let names = names(nodes);
    let is_there = |pod: &&Pod| !pod.is_finished() && names.contains(&pod.spec.node_name);
    snapshot.pods.iter().filter(is_there).collect()
}

pub(crate) fn usage_of(snapshot: &Snapshot, nodes: &[&Node]) -> Use {
    let pods = pods_on(snapshot, nodes);
    let [cpu, memory] = Resource::ALL.map(|resource| Share {
        requested: pods.iter().map(|pod| pod.allocated(resource)).sum(),
        allocatable: nodes.iter().filter_map(|node| node.allocatable(resource)).sum(),
    });
    let pods = pods.len().try_into().unwrap_or(i64::MAX);
    Use { nodes: nodes.len(), pods, cpu, memory, ..Use::default() }
}
