//! Moves a pool's pods onto a copy of it with another machine size, or onto another pool.

use std::collections::BTreeSet;

use refit_model::drain::Options;
use refit_model::plan::{self, Findings, Plan};
use refit_model::pool::{
    self, Action, Basis, Candidate, Change, CreateRequest, NewPool, Nodes, Pool, PoolRename,
    Repoint, Settings, finding,
};
use refit_model::{Code, Resource, words};

use super::batches::{Batch, BatchPlanner, Schedule};
use super::evaluation::{Evaluation, SourcePool, zones_of};
use super::inventory::{names, usage_of};
use super::repoint::{Dependents, RepointSteps};
use super::size_checks::lost_zones;
use super::{Inventory, PoolError, checks, predict_drain, proposals};
use crate::node_template::{Capacity, is_pool_label};
use crate::simulator::Cluster;

#[derive(Default)]
pub struct Migration {
    pub pool: String,
    pub destination: Destination,
    /// Sizes to compare.
    pub candidates: Vec<String>,
    /// Also compare the likeliest of all the inventory's sizes.
    pub proposes_sizes: bool,
    /// Workloads that select the pool by name are pointed at its successor.
    pub repoints: bool,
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
    pub disk_type: Option<String>,
    /// A Spot group of several instance types may end with one.
    pub allows_single_type: bool,
    /// The copy may depend on the infrastructure stack of the original.
    pub shares_stack: bool,
}

#[derive(Default)]
pub enum Destination {
    InstanceType(Replacement),
    Pool(String),
    /// Only compares sizes.
    #[default]
    Nothing,
}

/// The cluster's pods must be in its snapshot.
pub fn migrate(
    cluster: &Cluster,
    inventory: &Inventory,
    migration: &Migration,
) -> Result<Plan, PoolError> {
    let pool = inventory.pool(&migration.pool)?;
    let source = SourcePool::new(cluster, inventory, pool, &migration.drain_options);
    let mut findings = Findings::default();
    let mut change = Change {
        object: pool::object(&pool.name),
        from: Some(current_candidate(cluster, inventory, pool)),
        to: None,
        successor: None,
        bounds: None,
        candidates: compare(&source, migration, &mut findings)?,
    };
    let planner = Planner { source: &source, repoints: migration.repoints };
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

/// The sizes that the user has named, and then those that are proposed, the cheapest first.
fn compare(
    source: &SourcePool,
    migration: &Migration,
    findings: &mut Findings,
) -> Result<Vec<Candidate>, PoolError> {
    let SourcePool { inventory, pool, .. } = *source;
    let mut candidates = Vec::new();
    for size in &migration.candidates {
        // The nodes keep the pool's name, so that the pods which select it count too.
        let Evaluation { capacity, mut candidate, drain, .. } =
            source.evaluate(size, &pool.name, None)?;
        findings.unknowns.extend(drain.findings.unknowns);
        findings.unknowns.extend(checks::unknown_size(inventory, &pool.name, &capacity));
        if let Some(why) = &capacity.size.restriction {
            let message = format!("{size} cannot be had: {why}");
            findings.blockers.push(finding(&pool.name, Code::Size, message).fix("leave it out"));
        } else {
            let (mut found, name) = (Findings::default(), checks::next_name(inventory, pool));
            source.check_size(&name, &capacity, candidate.count, &mut found);
            candidate.problems = found.blockers.into_iter().map(|it| it.message).collect();
            candidate.problems.dedup();
        }
        candidates.push(candidate);
    }
    if migration.proposes_sizes {
        let mut proposed = Vec::new();
        for size in proposals::shortlist(source) {
            let Evaluation { candidate, drain, .. } = source.evaluate(&size, &pool.name, None)?;
            findings.unknowns.extend(drain.findings.unknowns);
            proposed.extend(candidate.needed.is_some().then_some(candidate));
        }
        if proposed.is_empty() {
            let message = "no other size of its provider suits both the pool and its pods";
            let fix = "name some with --sizes A,B to see what speaks against them";
            findings.blockers.push(finding(&pool.name, Code::Size, message).fix(fix));
        }
        proposed.sort_by_key(|it| (it.new_architecture.is_some(), it.price.is_none(), it.price));
        candidates.extend(proposed);
    }
    Ok(candidates)
}

pub(super) fn current_candidate(
    cluster: &Cluster,
    inventory: &Inventory,
    pool: &Pool,
) -> Candidate {
    let nodes = inventory.nodes_of(&cluster.snapshot, &pool.name);
    let (usage, size) = (usage_of(&cluster.snapshot, &nodes), inventory.size(&pool.size));
    let allocatable =
        |resource| nodes.first().and_then(|node| node.allocatable(resource)).unwrap_or_default();
    Candidate {
        size: pool.size.clone(),
        count: pool.count,
        zones: zones_of(nodes.iter().copied()),
        allocatable_cpu: allocatable(Resource::Cpu),
        allocatable_memory: allocatable(Resource::Memory),
        basis: if nodes.is_empty() { Basis::Unknown } else { Basis::Live },
        waste: (!nodes.is_empty())
            .then(|| 100 - i128::midpoint(usage.cpu.percent(), usage.memory.percent())),
        price: size.and_then(|size| size.price).map(|price| price.times(pool.count)),
        priced_at: size.and_then(|size| size.priced_at),
        ..Candidate::default()
    }
}

struct Planner<'a> {
    source: &'a SourcePool<'a>,
    repoints: bool,
}

/// The replacement of one pool by a copy. `--keep-name` takes two.
struct Hop<'a> {
    from: &'a Pool,
    to: &'a str,
    spec: NewPool,
    /// `None` if the count is not to be corrected on the real nodes.
    min_count: Option<u32>,
    schedule: Schedule,
    repointing: &'a RepointSteps,
    final_settings: Settings,
}

impl<'a> Planner<'a> {
    /// `successor` is the pool of that name, if it exists already.
    fn dependents(&self, name: &'a str, successor: Option<&Pool>) -> Dependents<'a> {
        let SourcePool { cluster, inventory, pool, ref nodes, .. } = *self.source;
        let labels = nodes.iter().flat_map(|node| &node.metadata.labels);
        let on_nodes = labels.filter(|(key, value)| {
            **value == pool.name && is_pool_label(key, inventory.label.as_deref())
        });
        let by_rule = inventory.rules().pool_labels().iter().filter(|_| nodes.is_empty());
        let mut keys: BTreeSet<&str> = on_nodes.map(|(key, _)| &**key).collect();
        keys.extend(by_rule.copied());
        if let Some(successor) = successor {
            let theirs = inventory.nodes_of(&cluster.snapshot, &successor.name);
            keys.retain(|key| theirs.iter().all(|node| node.metadata.label(key) == Some(name)));
        }
        let (keys, is_copy) = (keys.into_iter().collect(), successor.is_none());
        Dependents::find(
            &cluster.snapshot,
            PoolRename { keys, old: &pool.name, new: name, is_copy },
        )
    }

    fn repointing(&self, dependents: &Dependents) -> RepointSteps {
        if self.repoints { dependents.steps() } else { RepointSteps::default() }
    }

    fn replace(&self, replacement: &Replacement, change: &mut Change) -> Result<Plan, PoolError> {
        let SourcePool { cluster, inventory, pool, drain_options, .. } = *self.source;
        let &Replacement { ref size, keeps_name, count: chosen, .. } = replacement;
        let keeps_disk = replacement.disk_gib.is_none() && replacement.disk_type.is_none();
        if size.eq_ignore_ascii_case(&pool.size) && keeps_disk {
            change.to.clone_from(&change.from);
            return Ok(Plan::default());
        }
        let name = &*replacement.name.clone().unwrap_or_else(|| checks::next_name(inventory, pool));
        let dependents = self.dependents(name, None);
        let repointing = self.repointing(&dependents);
        let repointed = repointing.assumed_in(cluster);
        let source =
            SourcePool::new(repointed.as_ref().unwrap_or(cluster), inventory, pool, drain_options);

        let Evaluation { capacity, candidate, min_count, drain: mut plan } =
            source.evaluate(size, name, chosen)?;
        let count = candidate.count;
        dependents.check(self.repoints, keeps_name, drain_options, &mut plan);
        let spec = self.check_copy(replacement, name, &capacity, count, &mut plan.findings);
        let zones = zones_of(source.nodes.iter().copied());
        plan.findings.warnings.extend(lost_zones(&pool.name, &zones, &candidate.zones));
        let bounds = pool.settings.bounds.map(|bounds| bounds.including(count));
        if bounds != pool.settings.bounds {
            let message = format!("its bounds are widened to take in {count} nodes");
            plan.findings.warnings.push(finding(name, Code::Bounds, message));
        }

        let headroom = source.headroom(&spec.size, count);
        let batches = BatchPlanner {
            pool,
            nodes: &source.nodes,
            headroom: &headroom,
            sizing: &source.sizing(&capacity, name),
            rolled_pods: &if self.repoints { dependents.rolled_pods() } else { BTreeSet::new() },
        };
        let schedule = batches.schedule(count, keeps_name, &mut plan.findings)?;
        // A correction could need room that the cloud does not have.
        let min_count = (chosen.is_none() && schedule.is_at_once()).then_some(min_count);
        let final_settings = Settings { bounds, ..pool.settings };
        let hop = Hop {
            from: pool,
            to: name,
            spec,
            min_count,
            schedule,
            repointing: &repointing,
            final_settings,
        };
        self.add_hop(&mut plan, &hop);
        if keeps_name {
            let like = name.to_owned();
            let back = Hop {
                from: &Pool { name: like.clone(), settings: final_settings, ..pool.clone() },
                to: &pool.name,
                spec: NewPool { like, architecture: None, image_type: None, ..hop.spec.clone() },
                schedule: Schedule::at_once(count),
                repointing: &repointing.way_back(),
                ..hop
            };
            self.add_hop(&mut plan, &back);
            let message = format!("every pod moves twice, by way of {name}");
            plan.findings.warnings.push(finding(&pool.name, Code::TwoHops, message));
        }
        inventory.add_untagging(&mut plan, if keeps_name { &pool.name } else { name });
        (change.to, change.bounds, change.successor) =
            (Some(candidate), bounds, (!keeps_name).then(|| name.to_owned()));
        Ok(plan)
    }

    fn add_hop(&self, plan: &mut Plan, hop: &Hop) {
        let SourcePool { inventory, drain_options: options, .. } = *self.source;
        let &Hop { from, to, ref schedule, repointing, .. } = hop;
        let add = |plan: &mut Plan, pool: &str, action| inventory.add_task(plan, pool, action);
        let spec = NewPool { count: schedule.first_count, ..hop.spec.clone() };
        add(plan, to, Action::Create { spec, drain_options: options.clone() });
        if let Some(min_count) = hop.min_count {
            let (source, drain_options) = (from.name.clone(), options.clone());
            add(plan, to, Action::Fit { source, min_count, drain_options });
        }
        self.add_drain(plan, from, repointing, |plan| {
            if !schedule.batches.is_empty() {
                add(plan, &from.name, Action::Cordon);
            }
            for Batch { nodes, count } in &schedule.batches {
                let nodes = Nodes::Named(nodes.clone());
                let drain = Action::Drain { nodes: nodes.clone(), drain_options: options.clone() };
                add(plan, &from.name, drain);
                add(plan, &from.name, Action::Remove { nodes });
                count.iter().for_each(|&count| add(plan, to, Action::GrowBatch { count }));
            }
        });

        // The new pool is autoscaled only once it has the pods, or its empty nodes would be removed.
        let rebalances = inventory.rules().rebalances_new_pools();
        let initial = Settings { rebalances, ..Settings::FROZEN };
        let release = Action::Configure { from: initial, to: hop.final_settings };
        if let Some(count) = schedule.last_count {
            inventory.add_deletion(plan, from);
            add(plan, to, Action::GrowBatch { count });
            add(plan, to, release);
        } else {
            add(plan, to, release);
            inventory.add_deletion(plan, from);
        }
    }

    /// Adds the tasks that empty the pool. Those of `add_batches` come just before its last drain.
    fn add_drain(
        &self,
        plan: &mut Plan,
        pool: &Pool,
        repointing: &RepointSteps,
        add_batches: impl FnOnce(&mut Plan),
    ) {
        let SourcePool { inventory, drain_options, .. } = *self.source;
        let repoint = |plan: &mut Plan, steps: &[Repoint]| {
            for step in steps {
                inventory.add_task(plan, &pool.name, Action::Repoint(step.clone().into()));
            }
        };
        inventory.add_freeze(plan, pool);
        repoint(plan, &repointing.widen);
        repoint(plan, &repointing.roll);
        add_batches(plan);
        inventory.add_drain(plan, pool, drain_options);
        repoint(plan, &repointing.narrow);
    }

    /// Returns the copy to create.
    fn check_copy(
        &self,
        replacement: &Replacement,
        name: &str,
        capacity: &Capacity,
        count: u32,
        findings: &mut Findings,
    ) -> NewPool {
        let SourcePool { cluster, inventory, pool, ref needs, .. } = *self.source;
        let &Replacement { disk_gib, ref disk_type, allows_single_type, shares_stack, .. } =
            replacement;
        let request = CreateRequest {
            disk_gib,
            disk_type: disk_type.as_deref(),
            allows_single_type,
            shares_stack,
            ..checks::create_request(&cluster.snapshot, inventory, pool, name, capacity, count)
        };
        checks::check_create(inventory, &request, findings);
        checks::check_replaceable(pool, findings);
        needs.check_volumes(&pool.name, &capacity.size, findings);
        findings.unknowns.extend(checks::unknown_size(inventory, &pool.name, capacity));
        let fix = "check the images; a pod that starts first and cannot run stops the drain, but one that stops first stays down";
        findings
            .unknowns
            .extend(checks::unknown_images(&pool.name, &request).map(|found| found.fix(fix)));
        // A provider may take only its own spelling.
        let spelt = |given: &String| {
            let mut known = capacity.size.os_disk_types.iter();
            known.find(|it| it.eq_ignore_ascii_case(given)).unwrap_or(given).clone()
        };
        NewPool {
            like: pool.name.clone(),
            size: capacity.size.name.clone(),
            count,
            bounds: None,
            labels: None,
            taints: None,
            mode: None,
            disk_gib,
            disk_type: disk_type.as_ref().map(spelt),
            architecture: request.new_architecture().map(str::to_owned),
            image_type: inventory.rules().choose_image_type(&request, findings),
        }
    }

    fn move_to(&self, other: &'a Pool, change: &mut Change) -> Result<Plan, PoolError> {
        let SourcePool { cluster, inventory, pool, drain_options, ref node_names, .. } =
            *self.source;
        if other.name == pool.name {
            return Err(PoolError::SamePool(pool.name.clone()));
        }
        let dependents = self.dependents(&other.name, Some(other));
        let repointing = self.repointing(&dependents);
        let repointed = repointing.assumed_in(cluster);
        let mut plan =
            predict_drain(repointed.as_ref().unwrap_or(cluster), node_names, drain_options)?;
        dependents.check(self.repoints, false, drain_options, &mut plan);
        inventory.check_delete(pool, &mut plan.findings);
        let theirs = inventory.nodes_of(&cluster.snapshot, &other.name);
        let capacity =
            SourcePool::new(cluster, inventory, other, drain_options).capacity(&other.size);
        self.source.needs.check_volumes(&pool.name, &capacity.size, &mut plan.findings);
        let own = names(&theirs);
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
        let (before, after) = (zones_of(self.source.nodes.iter().copied()), zones_of(theirs));
        let lacking = words::list(before.keys().filter(|zone| !after.contains_key(*zone)));
        let fix = format!("give {} nodes in {lacking} first", other.name);
        plan.findings
            .warnings
            .extend(lost_zones(&pool.name, &before, &after).map(|it| it.fix(fix)));

        self.add_drain(&mut plan, pool, &repointing, |_| {});
        if inventory.cloud.is_some() {
            inventory.add_deletion(&mut plan, pool);
        }
        (change.to, change.successor) =
            (Some(current_candidate(cluster, inventory, other)), Some(other.name.clone()));
        Ok(plan)
    }
}
