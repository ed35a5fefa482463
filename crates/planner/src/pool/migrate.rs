//! Moves a pool's pods onto a copy of it with another machine size, or onto another pool.

use std::collections::BTreeSet;

use refit_model::drain::Options;
use refit_model::objects::Node;
use refit_model::plan::{self, Findings, Plan};
use refit_model::pool::{
    self, Action, Basis, Candidate, Change, NewPool, Pool, Provider, Settings,
};
use refit_model::{Code, Resource};

use super::image::Image;
use super::inventory::{names, use_of};
use super::node_model::NodeModel;
use super::rules::{self, finding};
use super::sizing::{MOST_NODES, Outcome, Sizing, one_per_zone};
use super::{Inventory, foresee_drain};
use crate::simulator::Cluster;

pub struct Migration {
    pub pool: String,
    pub onto: Onto,
    /// Sizes to compare.
    pub candidates: Vec<String>,
    pub moving: Options,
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
    /// The copy may depend on the CloudFormation stack of the original.
    pub shares_stack: bool,
}

pub enum Onto {
    InstanceType(Replacement),
    Pool(String),
    /// Only the comparison is wanted.
    Nothing,
}

/// The cluster's pods must be in its snapshot. The error is for bad input.
pub fn migrate(
    cluster: &Cluster,
    inventory: &Inventory,
    migration: &Migration,
) -> Result<Plan, String> {
    let pool = inventory.pool(&migration.pool)?;
    let nodes = inventory.nodes_of(&cluster.snapshot, &pool.name);
    let planner =
        Planner { cluster, inventory, pool, old: names(&nodes), nodes, moving: &migration.moving };
    let mut findings = Findings::default();
    let candidates = migration.candidates.iter().map(|size| {
        let Prospect { model, candidate, drain, .. } =
            planner.onto_size(size, "candidate", None)?;
        findings.unknowns.extend(drain.findings.unknowns);
        let lacking =
            model.size.restriction.as_ref().map(|why| format!("{size} cannot be had: {why}"));
        findings.blockers.extend(
            lacking.map(|message| finding(&pool.name, Code::Size, message).fix("leave it out")),
        );
        findings.unknowns.extend(rules::doubt_about_size(&pool.name, &model));
        Ok(candidate)
    });
    let mut change = Change {
        object: pool::object(&pool.name),
        from: Some(as_it_is(cluster, inventory, pool)),
        to: None,
        successor: None,
        bounds: None,
        candidates: candidates.collect::<Result<_, String>>()?,
    };
    let mut plan = match &migration.onto {
        Onto::Nothing => Plan::default(),
        Onto::Pool(other) => planner.move_to(inventory.pool(other)?, &mut change)?,
        Onto::InstanceType(replacement) => planner.replace(replacement, &mut change)?,
    };
    plan.findings.append(findings);
    if !plan.operations.is_empty() {
        rules::check_usable(&cluster.snapshot, inventory, pool, &mut plan.findings);
    }
    plan.changes.insert(0, plan::Change::Pool(change.into()));
    Ok(plan)
}

pub(super) fn as_it_is(cluster: &Cluster, inventory: &Inventory, pool: &Pool) -> Candidate {
    let nodes = inventory.nodes_of(&cluster.snapshot, &pool.name);
    let (usage, mut zones) = (use_of(&cluster.snapshot, &nodes), std::collections::BTreeMap::new());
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
    moving: &'a Options,
}

struct Prospect {
    model: NodeModel,
    candidate: Candidate,
    /// The count that it has however few its pods need.
    least: u32,
    drain: Plan,
}

impl Planner<'_> {
    /// Unless the user has chosen a count, the pool keeps the cores and the zones that it has.
    fn onto_size(&self, size: &str, name: &str, chosen: Option<u32>) -> Result<Prospect, String> {
        let (pool, first) = (self.pool, self.nodes.first().copied());
        let model = NodeModel::new(&self.cluster.snapshot, self.inventory, pool, first, size);
        let zones = one_per_zone(&self.nodes);
        let cores = |cpu: refit_model::Quantity| u64::try_from(cpu.units()).unwrap_or(0);
        let (before, after) = (
            first.and_then(|node| node.allocatable(Resource::Cpu)),
            model.allocatable(Resource::Cpu),
        );
        let same_cores = match (before.map(cores), cores(after)) {
            (Some(before), after @ 1..) => {
                u32::try_from((u64::from(pool.count) * before).div_ceil(after))
                    .unwrap_or(MOST_NODES)
            }
            _ => pool.count,
        };
        let floor = pool
            .settings
            .bounds
            .map_or(0, |bounds| bounds.min)
            .max(zones.len().try_into().unwrap_or(0));
        // Nor does it go from several nodes to one.
        let least = chosen.unwrap_or(same_cores.max(pool.count.min(2)).max(floor));

        let models = zones
            .iter()
            .map(|old| model.in_place_of(old, &pool.name, name, self.inventory.label.as_deref()));
        let sizing = Sizing {
            cluster: self.cluster,
            old: &self.old,
            models: models.collect(),
            name,
            options: self.moving,
        };
        let Outcome { needed, count, zones, waste, drain } = if first.is_some() {
            sizing.run(|fewest| chosen.unwrap_or(fewest.max(least)), least)?
        } else {
            Outcome {
                needed: Some(0),
                count: least,
                zones: <_>::default(),
                waste: 100,
                drain: Plan::default(),
            }
        };
        let is_known = model.basis != Basis::Unknown;
        let candidate = Candidate {
            size: model.size.name.clone(),
            count,
            needed: needed.filter(|_| is_known),
            zones,
            allocatable_cpu: model.allocatable(Resource::Cpu),
            allocatable_memory: model.allocatable(Resource::Memory),
            basis: model.basis,
            waste: is_known.then_some(waste),
            price: model.size.price.map(|price| price.times(count)),
        };
        Ok(Prospect { model, candidate, least, drain })
    }

    fn replace(&self, replacement: &Replacement, change: &mut Change) -> Result<Plan, String> {
        let (inventory, pool) = (self.inventory, self.pool);
        let &Replacement { ref size, keeps_name, count: chosen, disk_gib, .. } = replacement;
        let name = &*replacement.name.clone().unwrap_or_else(|| rules::next_name(inventory, pool));
        if size.eq_ignore_ascii_case(&pool.size) && disk_gib.is_none() {
            change.to.clone_from(&change.from);
            return Ok(Plan::default());
        }
        let Prospect { model, candidate, least, drain: mut plan } =
            self.onto_size(size, name, chosen)?;
        let count = candidate.count;
        rules::check_name(inventory, pool, name, &mut plan.findings);
        rules::check_size(inventory, pool, name, &model.size, count, &mut plan.findings);
        let image = self.check_copy(replacement, &model, &mut plan.findings);
        let bounds = pool.settings.bounds.map(|bounds| bounds.including(count));
        if bounds != pool.settings.bounds {
            let message = format!("its bounds are widened to take in {count} nodes");
            plan.findings.warnings.push(finding(name, Code::Bounds, message));
        }

        // It is not autoscaled until it has the pods, or its empty nodes would be taken away.
        let fresh =
            Settings { bounds: None, rebalances: inventory.provider == Some(Provider::Eks) };
        let settled = Settings { bounds, ..pool.settings };
        let hop = |plan: &mut Plan, from: &Pool, to: &str, Image { architecture, ami_type, .. }| {
            let (like, size, moving) =
                (from.name.clone(), model.size.name.clone(), self.moving.clone());
            let spec = NewPool {
                like,
                size,
                count,
                bounds: None,
                labels: None,
                taints: None,
                mode: None,
                disk_gib,
                architecture,
                ami_type,
            };
            inventory.add_task(plan, to, Action::Create { spec, moving: moving.clone() });
            if chosen.is_none() {
                inventory.add_task(
                    plan,
                    to,
                    Action::Fit { source: from.name.clone(), least, moving },
                );
            }
            inventory.empty(plan, from, self.moving);
            inventory.add_task(plan, to, Action::Configure { from: fresh, to: settled });
            inventory.remove(plan, from);
        };
        hop(&mut plan, pool, name, image);
        if keeps_name {
            hop(
                &mut plan,
                &Pool { name: name.to_owned(), settings: settled, ..pool.clone() },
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
        model: &NodeModel,
        findings: &mut Findings,
    ) -> Image {
        let (inventory, pool) = (self.inventory, self.pool);
        rules::check_replaceable(pool, findings);
        rules::check_copyable(
            &self.cluster.snapshot,
            inventory,
            pool,
            replacement.shares_stack,
            findings,
        );
        if replacement.disk_gib.is_some() {
            rules::check_disk(inventory, pool, findings);
        }
        if !replacement.allows_single_type {
            rules::check_spot_types(pool, &replacement.size, findings);
        }
        findings.unknowns.extend(rules::doubt_about_size(&pool.name, model));
        let image = Image::choose(inventory, pool, self.nodes.first().copied(), model, findings);
        let fix = "check the images; a pod that starts first and cannot run stops the drain, but one that stops first stays down";
        findings.unknowns.extend(image.doubt(&pool.name).map(|doubt| doubt.fix(fix)));
        image
    }

    fn move_to(&self, other: &Pool, change: &mut Change) -> Result<Plan, String> {
        let (inventory, pool) = (self.inventory, self.pool);
        if other.name == pool.name {
            return Err(format!("pool {} cannot move onto itself; name another", pool.name));
        }
        let mut plan = foresee_drain(self.cluster, &self.old, self.moving)?;
        rules::check_deletable(inventory, pool, &mut plan.findings);
        let own = names(&inventory.nodes_of(&self.cluster.snapshot, &other.name));
        let moves = plan.changes.iter().filter_map(|change| {
            if let plan::Change::Drain(change) = change { Some(&change.pods) } else { None }
        });
        let strays: Vec<_> = moves
            .flatten()
            .filter(|pod| pod.node.as_ref().is_some_and(|node| !own.contains(node)))
            .collect();
        let message =
            format!("the scheduler prefers other pools than {} for some pods", other.name);
        plan.findings.warnings.extend(
            strays.iter().map(|pod| finding(&pool.name, Code::OtherPool, &message).pod(&pod.pod)),
        );

        inventory.empty(&mut plan, pool, self.moving);
        if inventory.cloud.is_some() {
            inventory.remove(&mut plan, pool);
        }
        (change.to, change.successor) =
            (Some(as_it_is(self.cluster, inventory, other)), Some(other.name.clone()));
        Ok(plan)
    }
}
