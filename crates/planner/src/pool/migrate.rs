//! Moves a pool's pods onto a copy of it with another machine size, or onto another pool.

use std::collections::BTreeSet;

use refit_model::drain::Options;
use refit_model::objects::Node;
use refit_model::plan::{self, Findings, Plan};
use refit_model::pool::{
    self, Action, Basis, Candidate, Change, CreateRequest, NewPool, Pool, Settings, finding,
};
use refit_model::{Code, Resource};

use super::checks;
use super::inventory::{names, usage_of};
use super::sizing::{MAX_NODES, Outcome, Sizing};
use super::{Inventory, PoolError, predict_drain};
use crate::node_template::{Capacity, NodeTemplate, is_pool_label};
use crate::simulator::Cluster;

pub struct Migration {
    pub pool: String,
    pub destination: Destination,
    /// Sizes to compare.
    pub candidates: Vec<String>,
    pub drain_options: Options,
}

/// A copy of the pool with another machine size.
#[derive(Default)]
pub struct Replacement {
    pub size: String,
    pub name: Option<String>,
    pub keeps_name: bool,
    pub count: Option<u32>,
    pub disk_gib: Option<u32>,
    /// A Spot group of several instance types may end with one.
    pub allows_single_type: bool,
    /// The copy may depend on the infrastructure stack of the original.
    pub shares_stack: bool,
}

pub enum Destination {
    InstanceType(Replacement),
    Pool(String),
    /// Only compares sizes.
    Nothing,
}

/// The cluster's pods must be in its snapshot.
pub fn migrate(
    cluster: &Cluster,
    inventory: &Inventory,
    migration: &Migration,
) -> Result<Plan, PoolError> {
    let pool = inventory.pool(&migration.pool)?;
    let nodes = inventory.nodes_of(&cluster.snapshot, &pool.name);
    let planner = Planner {
        cluster,
        inventory,
        pool,
        old: names(&nodes),
        nodes,
        drain_options: &migration.drain_options,
    };
    let mut findings = Findings::default();
    let candidates = migration.candidates.iter().map(|size| {
        let Evaluation { capacity, candidate, drain, .. } =
            planner.evaluate(size, "candidate", None)?;
        findings.unknowns.extend(drain.findings.unknowns);
        let lacking =
            capacity.size.restriction.as_ref().map(|why| format!("{size} cannot be had: {why}"));
        findings.blockers.extend(
            lacking.map(|message| finding(&pool.name, Code::Size, message).fix("leave it out")),
        );
        findings.unknowns.extend(checks::unknown_size(inventory, &pool.name, &capacity));
        Ok(candidate)
    });
    let mut change = Change {
        object: pool::object(&pool.name),
        from: Some(current_candidate(cluster, inventory, pool)),
        to: None,
        successor: None,
        bounds: None,
        candidates: candidates.collect::<Result<_, PoolError>>()?,
    };
    let mut plan = match &migration.destination {
        Destination::Nothing => Plan::default(),
        Destination::Pool(other) => planner.move_to(inventory.pool(other)?, &mut change)?,
        Destination::InstanceType(replacement) => planner.replace(replacement, &mut change)?,
    };
    plan.findings.append(findings);
    if !plan.operations.is_empty() {
        checks::check_usable(&cluster.snapshot, inventory, pool, &mut plan.findings);
    }
    plan.changes.insert(0, plan::Change::Pool(change.into()));
    Ok(plan)
}

pub(super) fn current_candidate(
    cluster: &Cluster,
    inventory: &Inventory,
    pool: &Pool,
) -> Candidate {
    let nodes = inventory.nodes_of(&cluster.snapshot, &pool.name);
    let (usage, mut zones) =
        (usage_of(&cluster.snapshot, &nodes), std::collections::BTreeMap::new());
    for zone in nodes.iter().filter_map(|node| node.metadata.label(pool::ZONE)) {
        *zones.entry(zone.to_owned()).or_default() += 1;
    }
    let allocatable =
        |resource| nodes.first().and_then(|node| node.allocatable(resource)).unwrap_or_default();
    Candidate {
        size: pool.size.clone(),
        count: pool.count,
        needed: None,
        zones,
        allocatable_cpu: allocatable(Resource::Cpu),
        allocatable_memory: allocatable(Resource::Memory),
        basis: if nodes.is_empty() { Basis::Unknown } else { Basis::Live },
        waste: (!nodes.is_empty())
            .then(|| 100 - i128::midpoint(usage.cpu.percent(), usage.memory.percent())),
        price: inventory
            .size(&pool.size)
            .and_then(|size| size.price)
            .map(|price| price.times(pool.count)),
    }
}

struct Planner<'a> {
    cluster: &'a Cluster,
    inventory: &'a Inventory,
    pool: &'a Pool,
    nodes: Vec<&'a Node>,
    old: BTreeSet<String>,
    drain_options: &'a Options,
}

/// The fields of a [`NewPool`] that choose its machine image.
#[derive(Default)]
struct Image {
    architecture: Option<String>,
    image_type: Option<String>,
}

/// The outcome of moving the pool's pods onto one instance type.
struct Evaluation {
    capacity: Capacity,
    candidate: Candidate,
    /// The lowest count, however few nodes the pods need.
    min_count: u32,
    drain: Plan,
}

impl Planner<'_> {
    /// Unless the user has chosen a count, the pool keeps the cores and the zones that it has.
    fn evaluate(
        &self,
        size: &str,
        name: &str,
        chosen: Option<u32>,
    ) -> Result<Evaluation, PoolError> {
        let (pool, first) = (self.pool, self.nodes.first().copied());
        let capacity = Capacity::new(&self.cluster.snapshot, self.inventory, pool, first, size);
        let zones = NodeTemplate::by_zone(self.nodes.iter().copied());
        let cores = |cpu: refit_model::Quantity| u64::try_from(cpu.units()).unwrap_or(0);
        let (before, after) = (
            first.and_then(|node| node.allocatable(Resource::Cpu)),
            capacity.allocatable(Resource::Cpu),
        );
        let same_cores = match (before.map(cores), cores(after)) {
            (Some(before), after @ 1..) => {
                u32::try_from((u64::from(pool.count) * before).div_ceil(after)).unwrap_or(MAX_NODES)
            }
            _ => pool.count,
        };
        let floor = pool
            .settings
            .bounds
            .map_or(0, |bounds| bounds.min)
            .max(zones.len().try_into().unwrap_or(0));
        // A pool of several nodes keeps at least two.
        let min_count = chosen.unwrap_or(same_cores.max(pool.count.min(2)).max(floor));

        let renamed = |key: &str, value: &str| {
            (value == pool.name && is_pool_label(key, self.inventory.label.as_deref()))
                .then_some(name)
        };
        let templates = zones.into_values().map(|(_, old)| old.resized(&capacity, renamed));
        let sizing = Sizing {
            cluster: self.cluster,
            old: &self.old,
            templates: templates.collect(),
            name,
            options: self.drain_options,
        };
        let Outcome { needed, count, zones, waste, drain } = if first.is_some() {
            sizing.run(|fewest| chosen.unwrap_or(fewest.max(min_count)), min_count)?
        } else {
            Outcome {
                needed: Some(0),
                count: min_count,
                zones: <_>::default(),
                waste: 100,
                drain: Plan::default(),
            }
        };
        let is_known = capacity.basis != Basis::Unknown;
        let candidate = Candidate {
            size: capacity.size.name.clone(),
            count,
            needed: needed.filter(|_| is_known),
            zones,
            allocatable_cpu: capacity.allocatable(Resource::Cpu),
            allocatable_memory: capacity.allocatable(Resource::Memory),
            basis: capacity.basis,
            waste: is_known.then_some(waste),
            price: capacity.size.price.map(|price| price.times(count)),
        };
        Ok(Evaluation { capacity, candidate, min_count, drain })
    }

    fn replace(&self, replacement: &Replacement, change: &mut Change) -> Result<Plan, PoolError> {
        let (inventory, pool) = (self.inventory, self.pool);
        let &Replacement { ref size, keeps_name, count: chosen, disk_gib, .. } = replacement;
        let name = &*replacement.name.clone().unwrap_or_else(|| checks::next_name(inventory, pool));
        if size.eq_ignore_ascii_case(&pool.size) && disk_gib.is_none() {
            change.to.clone_from(&change.from);
            return Ok(Plan::default());
        }
        let Evaluation { capacity, candidate, min_count, drain: mut plan } =
            self.evaluate(size, name, chosen)?;
        let count = candidate.count;
        let image = self.check_copy(replacement, name, &capacity, count, &mut plan.findings);
        let bounds = pool.settings.bounds.map(|bounds| bounds.including(count));
        if bounds != pool.settings.bounds {
            let message = format!("its bounds are widened to take in {count} nodes");
            plan.findings.warnings.push(finding(name, Code::Bounds, message));
        }

        // The new pool is autoscaled only once it has the pods, or its empty nodes would be removed.
        let initial =
            Settings { bounds: None, rebalances: inventory.rules().rebalances_new_pools() };
        let final_settings = Settings { bounds, ..pool.settings };
        let add_move = |plan: &mut Plan,
                        from: &Pool,
                        to: &str,
                        Image { architecture, image_type }| {
            let (like, size, drain_options) =
                (from.name.clone(), capacity.size.name.clone(), self.drain_options.clone());
            let spec = NewPool {
                like,
                size,
                count,
                bounds: None,
                labels: None,
                taints: None,
                mode: None,
                disk_gib,
                disk_type: None,
                architecture,
                image_type,
            };
            inventory.add_task(
                plan,
                to,
                Action::Create { spec, drain_options: drain_options.clone() },
            );
            if chosen.is_none() {
                inventory.add_task(
                    plan,
                    to,
                    Action::Fit { source: from.name.clone(), min_count, drain_options },
                );
            }
            inventory.add_drain(plan, from, self.drain_options);
            inventory.add_task(plan, to, Action::Configure { from: initial, to: final_settings });
            inventory.add_deletion(plan, from);
        };
        add_move(&mut plan, pool, name, image);
        if keeps_name {
            add_move(
                &mut plan,
                &Pool { name: name.to_owned(), settings: final_settings, ..pool.clone() },
                &pool.name,
                Image::default(),
            );
            plan.findings.warnings.push(finding(
                &pool.name,
                Code::TwoHops,
                format!("every pod moves twice, by way of {name}"),
            ));
        }
        (change.to, change.bounds, change.successor) =
            (Some(candidate), bounds, (!keeps_name).then(|| name.to_owned()));
        Ok(plan)
    }

    fn check_copy(
        &self,
        replacement: &Replacement,
        name: &str,
        capacity: &Capacity,
        count: u32,
        findings: &mut Findings,
    ) -> Image {
        let (inventory, pool) = (self.inventory, self.pool);
        let &Replacement { disk_gib, allows_single_type, shares_stack, .. } = replacement;
        let request = CreateRequest {
            disk_gib,
            allows_single_type,
            shares_stack,
            ..checks::create_request(&self.cluster.snapshot, inventory, pool, name, capacity, count)
        };
        checks::check_create(inventory, &request, findings);
        checks::check_replaceable(pool, findings);
        findings.unknowns.extend(checks::unknown_size(inventory, &pool.name, capacity));
        let fix = "check the images; a pod that starts first and cannot run stops the drain, but one that stops first stays down";
        findings
            .unknowns
            .extend(checks::unknown_images(&pool.name, &request).map(|found| found.fix(fix)));
        Image {
            architecture: request.new_architecture().map(str::to_owned),
            image_type: inventory.rules().choose_image_type(&request, findings),
        }
    }

    fn move_to(&self, other: &Pool, change: &mut Change) -> Result<Plan, PoolError> {
        let (inventory, pool) = (self.inventory, self.pool);
        if other.name == pool.name {
            return Err(PoolError::SamePool(pool.name.clone()));
        }
        let mut plan = predict_drain(self.cluster, &self.old, self.drain_options)?;
        inventory.check_delete(pool, &mut plan.findings);
        let own = names(&inventory.nodes_of(&self.cluster.snapshot, &other.name));
        let moves = plan.changes.iter().filter_map(|change| {
            if let plan::Change::Drain(change) = change { Some(&change.pods) } else { None }
        });
        let elsewhere: Vec<_> = moves
            .flatten()
            .filter(|pod| pod.node.as_ref().is_some_and(|node| !own.contains(node)))
            .collect();
        let message =
            format!("the scheduler prefers other pools than {} for some pods", other.name);
        plan.findings.warnings.extend(
            elsewhere
                .iter()
                .map(|pod| finding(&pool.name, Code::OtherPool, &message).pod(&pod.pod)),
        );

        inventory.add_drain(&mut plan, pool, self.drain_options);
        if inventory.cloud.is_some() {
            inventory.add_deletion(&mut plan, pool);
        }
        (change.to, change.successor) =
            (Some(current_candidate(self.cluster, inventory, other)), Some(other.name.clone()));
        Ok(plan)
    }
}
