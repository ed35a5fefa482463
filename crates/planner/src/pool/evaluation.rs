//! What would come of moving a pool's pods onto another instance type.

use std::collections::{BTreeMap, BTreeSet};

use refit_model::drain::Options;
use refit_model::objects::{Node, Pod};
use refit_model::plan::{Findings, Plan};
use refit_model::pool::{Basis, Candidate, CreateRequest, InstanceType, Pool, ZONE};
use refit_model::{Code, Quantity, Resource};

use super::cloud_limits::Headroom;
use super::inventory::{names, pods_on};
use super::size_checks::PodNeeds;
use super::sizing::{MAX_NODES, Outcome, Sizing};
use super::{Inventory, PoolError, checks};
use crate::node_template::{Capacity, NodeTemplate, is_pool_label};
use crate::simulator::Cluster;

/// The pool that pods leave.
pub(super) struct SourcePool<'a> {
    pub cluster: &'a Cluster,
    pub inventory: &'a Inventory,
    pub pool: &'a Pool,
    pub nodes: Vec<&'a Node>,
    pub node_names: BTreeSet<String>,
    pub pods: Vec<&'a Pod>,
    pub needs: PodNeeds<'a>,
    pub drain_options: &'a Options,
}

pub(super) struct Evaluation {
    pub capacity: Capacity,
    pub candidate: Candidate,
    /// The lowest count, however few nodes the pods need.
    pub min_count: u32,
    pub drain: Plan,
}

impl<'a> SourcePool<'a> {
    pub(super) fn new(
        cluster: &'a Cluster,
        inventory: &'a Inventory,
        pool: &'a Pool,
        drain_options: &'a Options,
    ) -> Self {
        let nodes = inventory.nodes_of(&cluster.snapshot, &pool.name);
        Self::with_nodes(cluster, inventory, pool, nodes, drain_options)
    }

    pub(super) fn with_nodes(
        cluster: &'a Cluster,
        inventory: &'a Inventory,
        pool: &'a Pool,
        nodes: Vec<&'a Node>,
        drain_options: &'a Options,
    ) -> Self {
        let snapshot = &cluster.snapshot;
        let pods = pods_on(snapshot, &nodes);
        let needs = PodNeeds::of(snapshot, inventory, &pods);
        Self {
            cluster,
            inventory,
            pool,
            node_names: names(&nodes),
            nodes,
            pods,
            needs,
            drain_options,
        }
    }

    pub(super) fn capacity(&self, size: &str) -> Capacity {
        let first = self.nodes.first().copied();
        Capacity::new(&self.cluster.snapshot, self.inventory, self.pool, first, size)
    }

    pub(super) fn headroom(&self, size: &str, count: u32) -> Headroom<'a> {
        let pods = self.pods.iter().filter(|pod| !pod.spec.host_network).count() as u64;
        Headroom::new(&self.cluster.snapshot, self.inventory, self.pool, (size, count), pods)
    }

    /// The count that keeps the pool's cores, its minimum and its zones.
    pub(super) fn min_count(&self, capacity: &Capacity) -> u32 {
        let (pool, cores) = (self.pool, |cpu: Quantity| u64::try_from(cpu.units()).unwrap_or(0));
        let before = self.nodes.first().and_then(|node| node.allocatable(Resource::Cpu));
        let same_cores = match (before.map(cores), cores(capacity.allocatable(Resource::Cpu))) {
            (Some(before), after @ 1..) => {
                u32::try_from((u64::from(pool.count) * before).div_ceil(after)).unwrap_or(MAX_NODES)
            }
            _ => pool.count,
        };
        let zones: BTreeSet<_> = self.nodes.iter().map(|node| node.metadata.label(ZONE)).collect();
        let floor = pool.settings.bounds.map_or(0, |bounds| bounds.min);
        // A pool of several nodes keeps at least two.
        same_cores.max(pool.count.min(2)).max(floor).max(zones.len().try_into().unwrap_or(0))
    }

    /// The drain onto a pool of that `name`.
    pub(super) fn sizing<'s>(&'s self, capacity: &Capacity, name: &'s str) -> Sizing<'s> {
        let renamed = |key: &str, value: &str| {
            (value == self.pool.name && is_pool_label(key, self.inventory.label.as_deref()))
                .then_some(name)
        };
        let zones = NodeTemplate::by_zone(self.nodes.iter().copied());
        Sizing {
            cluster: self.cluster,
            old: &self.node_names,
            templates: zones.into_values().map(|(_, old)| old.resized(capacity, renamed)).collect(),
            name,
            options: self.drain_options,
        }
    }

    pub(super) fn evaluate(
        &self,
        size: &str,
        name: &str,
        chosen: Option<u32>,
    ) -> Result<Evaluation, PoolError> {
        let (pool, capacity) = (self.pool, self.capacity(size));
        let min_count = pool.round_up(chosen.unwrap_or_else(|| self.min_count(&capacity)));
        let Outcome { needed, count, zones, waste, drain } = if self.nodes.is_empty() {
            let (zones, drain) = <_>::default();
            Outcome { needed: Some(0), count: min_count, zones, waste: 100, drain }
        } else {
            let choose = |fewest| {
                if chosen.is_some() { min_count } else { pool.round_up(fewest).max(min_count) }
            };
            self.sizing(&capacity, name).run(choose, min_count)?
        };
        let is_known = capacity.basis != Basis::Unknown;
        let candidate = Candidate {
            needed: needed.filter(|_| is_known),
            zones,
            waste: is_known.then_some(waste),
            new_architecture: self.other_architecture(&capacity.size).map(str::to_owned),
            assumptions: self.needs.assumptions(pool, &capacity),
            ..candidate(&capacity, count)
        };
        Ok(Evaluation { capacity, candidate, min_count, drain })
    }

    /// The size's architecture, if it is known to differ from the pool's.
    pub(super) fn other_architecture<'s>(&self, size: &'s InstanceType) -> Option<&'s str> {
        let own = checks::architecture(self.inventory, self.pool, &self.nodes)?;
        size.architecture.as_deref().filter(|it| *it != own)
    }

    /// Only what speaks against this size, and not against copying the pool at all.
    pub(super) fn check_size(
        &self,
        name: &str,
        capacity: &Capacity,
        count: u32,
        findings: &mut Findings,
    ) {
        let (snapshot, mut found) = (&self.cluster.snapshot, Findings::default());
        let request = CreateRequest {
            allows_single_type: true,
            ..checks::create_request(snapshot, self.inventory, self.pool, name, capacity, count)
        };
        checks::check_create(self.inventory, &request, &mut found);
        self.inventory.rules().choose_image_type(&request, &mut found);
        let is_about_size = |code| matches!(code, Code::Size | Code::Architecture);
        findings.blockers.extend(found.blockers.into_iter().filter(|it| is_about_size(it.code)));
        self.needs.check_volumes(&self.pool.name, &capacity.size, findings);
    }
}

/// `count` nodes of that capacity, before any pod is placed.
pub(super) fn candidate(capacity: &Capacity, count: u32) -> Candidate {
    Candidate {
        size: capacity.size.name.clone(),
        count,
        allocatable_cpu: capacity.allocatable(Resource::Cpu),
        allocatable_memory: capacity.allocatable(Resource::Memory),
        basis: capacity.basis,
        is_guessed: capacity.is_guessed,
        price: capacity.size.price.map(|price| price.times(count)),
        priced_at: capacity.size.priced_at,
        ..Candidate::default()
    }
}

/// How many of the nodes are in each zone.
pub(super) fn zones_of<'a>(nodes: impl IntoIterator<Item = &'a Node>) -> BTreeMap<String, u32> {
    let mut zones = BTreeMap::new();
    for zone in nodes.into_iter().filter_map(|node| node.metadata.label(ZONE)) {
        *zones.entry(zone.to_owned()).or_default() += 1;
    }
    zones
}
