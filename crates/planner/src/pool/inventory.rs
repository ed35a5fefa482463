//! The pools of a cluster: as their provider has them, or else as their nodes suggest.

use std::collections::{BTreeMap, BTreeSet};

use refit_model::objects::{Labels, Node};
use refit_model::pool::{
    CloudRef, INSTANCE_TYPE, InstanceType, Machine, Mode, POOL_LABELS, Pool, PoolRow, Provider,
    ProviderIdSet, State, ZONE, is_in, pool_of,
};
use refit_model::scheduling::{Share, Use};
use refit_model::snapshot::Snapshot;
use refit_model::{Resource, words};

/// Labels under these domains are the platform's, and say nothing of what a pool is for.
const PLATFORM_DOMAINS: [&str; 7] =
    ["kubernetes.io", "k8s.io", "azure.com", "amazonaws.com", "k8s.aws", "google.com", "gke.io"];

#[derive(Debug, Clone, Default)]
pub struct Inventory {
    /// `None` where the provider cannot be reached.
    pub cloud: Option<CloudRef>,
    pub provider: Option<Provider>,
    pub pools: Vec<Pool>,
    /// By pool, for those that were asked about.
    pub machines: BTreeMap<String, Vec<Machine>>,
    /// Those that the provider or the user has described.
    pub sizes: Vec<InstanceType>,
    /// The label that the user has named.
    pub label: Option<String>,
}

impl Inventory {
    pub fn from_nodes(snapshot: &Snapshot, label: Option<&str>) -> Self {
        let mut by_pool = BTreeMap::<&str, Vec<&Node>>::new();
        snapshot
            .nodes
            .values()
            .for_each(|node| by_pool.entry(pool_of(node, label)).or_default().push(node));
        Self {
            provider: snapshot.nodes.values().find_map(Provider::of),
            pools: by_pool.into_iter().map(|(name, nodes)| guess(name, &nodes)).collect(),
            label: label.map(str::to_owned),
            ..Self::default()
        }
    }

    /// The error is for bad input.
    pub fn pool(&self, name: &str) -> Result<&Pool, String> {
        let name = name.strip_prefix("pool/").unwrap_or(name);
        self.pools.iter().find(|pool| pool.name == name).ok_or_else(|| {
            let names = || self.pools.iter().map(|pool| pool.name.as_str());
            format!(
                "there is no pool {name} (there is {}){}",
                words::list(names()),
                words::suggestion(name, names())
            )
        })
    }

    pub(crate) fn nodes_of<'a>(&self, snapshot: &'a Snapshot, pool: &str) -> Vec<&'a Node> {
        let machines = self.machines.get(pool).map(ProviderIdSet::of);
        snapshot
            .nodes
            .values()
            .filter(|node| is_in(node, pool, self.label.as_deref(), machines.as_ref()))
            .collect()
    }

    /// Whether that pool, or with `None` the provider's cluster, has machines and none is a node here.
    pub fn is_elsewhere(&self, snapshot: &Snapshot, pool: Option<&str>) -> bool {
        let meant = self.machines.iter().filter(|(name, _)| pool.is_none_or(|pool| pool == *name));
        let joined = ProviderIdSet::of(meant.flat_map(|(_, machines)| machines));
        !joined.is_empty() && !snapshot.nodes.values().any(|node| joined.has(node))
    }

    pub fn size(&self, name: &str) -> Option<&InstanceType> {
        self.sizes.iter().find(|size| size.name.eq_ignore_ascii_case(name))
    }
}

pub(super) fn names(nodes: &[&Node]) -> BTreeSet<String> {
    nodes.iter().map(|node| node.metadata.name.clone()).collect()
}

fn guess(name: &str, nodes: &[&Node]) -> Pool {
    let (first, values) = (nodes[0], |key| -> BTreeSet<&str> {
        nodes.iter().filter_map(|node| node.metadata.label(key)).collect()
    });
    let is_own = |key: &str| {
        let domain = key.split_once('/').map_or("", |(domain, _)| domain);
        !POOL_LABELS.contains(&key) && !PLATFORM_DOMAINS.iter().any(|known| domain.ends_with(known))
    };
    let shared = first.metadata.labels.iter().filter(|(key, value)| {
        is_own(key) && nodes.iter().all(|node| node.metadata.label(key) == Some(value))
    });
    let taints = first.spec.taints.iter().filter(|taint| {
        !taint.is_passing() && nodes.iter().all(|node| node.spec.taints.contains(taint))
    });
    Pool {
        name: name.to_owned(),
        size: Vec::from_iter(values(INSTANCE_TYPE)).join(","),
        count: nodes.len().try_into().unwrap_or(u32::MAX),
        labels: shared.map(|(key, value)| (key.clone(), value.clone())).collect::<Labels>(),
        taints: taints.cloned().collect(),
        mode: first
            .metadata
            .label("kubernetes.azure.com/mode")
            .map(|mode| if mode == "system" { Mode::System } else { Mode::User }),
        zones: values(ZONE).into_iter().map(str::to_owned).collect(),
        is_windows: first.runs_windows(),
        is_spot: first.metadata.label("kubernetes.azure.com/scalesetpriority") == Some("spot")
            || first.metadata.label("eks.amazonaws.com/capacityType") == Some("SPOT"),
        ..Pool::default()
    }
}

/// The provider's pools, and then those that only nodes speak of.
pub fn list(snapshot: &Snapshot, inventory: &Inventory) -> Vec<PoolRow> {
    let others = Inventory::from_nodes(snapshot, inventory.label.as_deref()).pools;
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
            usage: use_of(snapshot, &nodes),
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

pub(super) fn use_of(snapshot: &Snapshot, nodes: &[&Node]) -> Use {
    let names = names(nodes);
    let pods: Vec<_> = snapshot
        .pods
        .iter()
        .filter(|pod| !pod.is_finished() && names.contains(&pod.spec.node_name))
        .collect();
    let [cpu, memory] = Resource::ALL.map(|resource| Share {
        requested: pods.iter().map(|pod| pod.allocated(resource)).sum(),
        allocatable: nodes.iter().filter_map(|node| node.allocatable(resource)).sum(),
    });
    Use { nodes: nodes.len(), pods: pods.len().try_into().unwrap_or(i64::MAX), cpu, memory }
}
