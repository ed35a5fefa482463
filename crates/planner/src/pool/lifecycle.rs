//! Adds, scales and deletes pools. Whatever takes nodes away drains them first.

use std::cmp::Ordering;
use std::collections::{BTreeMap, BTreeSet};

use refit_model::Code;
use refit_model::drain::Options;
use refit_model::objects::{Labels, Node, Taint};
use refit_model::plan::{self, Plan, Verdict};
use refit_model::pool::{
    self, Action, AutoscalingLimits, Candidate, Change, CreateRequest, Mode, NewPool, Nodes, Pool,
    Settings, ZONE, finding,
};

use super::checks;
use super::cloud_limits::Headroom;
use super::evaluation::{candidate, zones_of};
use super::inventory::{names, usage_of};
use super::migrate::current_candidate;
use super::size_checks::lost_zones;
use super::{Inventory, PoolError, predict_drain};
use crate::node_template::Capacity;
use crate::simulator::Cluster;

/// How many undrainable nodes are skipped before the plan gives up.
const MAX_SKIPPED_NODES: usize = 20;

pub struct Addition {
    pub name: String,
    /// The pool whose network, image and identity it gets. By default the first.
    pub like: Option<String>,
    pub size: Option<String>,
    pub count: Option<u32>,
    pub bounds: Option<AutoscalingLimits>,
    pub labels: Labels,
    pub taints: Vec<Taint>,
    pub mode: Mode,
    /// It may depend on the infrastructure stack of the pool that it copies.
    pub shares_stack: bool,
}

fn change(
    name: &str,
    from: Option<Candidate>,
    to: Option<Candidate>,
    bounds: Option<AutoscalingLimits>,
) -> plan::Change {
    plan::Change::Pool(
        Change {
            object: pool::object(name),
            from,
            to,
            successor: None,
            bounds,
            candidates: Vec::new(),
        }
        .into(),
    )
}

/// For this, [`scale`] and [`delete`], the cluster's pods must be in its snapshot.
pub fn add(
    cluster: &Cluster,
    inventory: &Inventory,
    addition: &Addition,
) -> Result<Plan, PoolError> {
    let Addition { name, bounds, .. } = addition;
    let like = match &addition.like {
        Some(like) => inventory.pool(like)?,
        None => inventory.default_source()?,
    };
    let count = like.round_up(addition.count.or(bounds.map(|bounds| bounds.min)).unwrap_or(1));
    if let Some(bounds) = bounds.filter(|bounds| bounds.including(count) != *bounds) {
        return Err(PoolError::OutsideBounds(count, bounds));
    }
    let nodes = inventory.nodes_of(&cluster.snapshot, &like.name);
    let size = addition.size.as_ref().unwrap_or(&like.size);
    let capacity = Capacity::new(&cluster.snapshot, inventory, like, nodes.first().copied(), size);
    let mode = inventory.rules().has_modes().then_some(addition.mode);

    let mut plan = Plan::default();
    plan.findings.blockers.extend(
        like.unsupported_reason
            .iter()
            .map(|why| finding(&like.name, Code::Managed, why).fix("name another with --like")),
    );
    checks::check_cluster(&cluster.snapshot, inventory, &like.name, &mut plan.findings);
    let request = CreateRequest {
        mode,
        labels: &addition.labels,
        allows_single_type: true,
        shares_stack: addition.shares_stack,
        ..checks::create_request(&cluster.snapshot, inventory, like, name, &capacity, count)
    };
    checks::check_create(inventory, &request, &mut plan.findings);
    let image_type = inventory.rules().choose_image_type(&request, &mut plan.findings);
    if addition.size.is_some() {
        plan.findings.unknowns.extend(checks::unknown_size(inventory, name, &capacity));
    }
    // With no taint, any pod may land on it.
    let images = checks::unknown_images(name, &request).filter(|_| addition.taints.is_empty());
    plan.findings
        .unknowns
        .extend(images.map(|found| found.fix("check the images, or give the pool --taints")));
    let spec = NewPool {
        like: like.name.clone(),
        size: capacity.size.name.clone(),
        count,
        bounds: *bounds,
        labels: Some(addition.labels.clone()),
        taints: Some(addition.taints.clone()),
        mode,
        disk_gib: None,
        disk_type: None,
        architecture: request.new_architecture().map(str::to_owned),
        image_type,
    };
    let headroom = Headroom::new(&cluster.snapshot, inventory, like, (&spec.size, count), 0);
    let shortage = headroom.shortage(count, &[]);
    plan.findings.blockers.extend(shortage.map(|it| it.blocker(name, "its nodes need")));
    let to = candidate(&capacity, count);
    plan.changes.push(change(name, None, Some(to), *bounds));
    inventory.add_task(&mut plan, name, Action::Create { spec, drain_options: Options::default() });
    inventory.add_untagging(&mut plan, name);
    Ok(plan)
}

pub fn delete(
    cluster: &Cluster,
    inventory: &Inventory,
    name: &str,
    drain_options: &Options,
) -> Result<Plan, PoolError> {
    let pool = inventory.pool(name)?;
    let mut plan = predict_drain(
        cluster,
        &names(&inventory.nodes_of(&cluster.snapshot, &pool.name)),
        drain_options,
    )?;
    checks::check_usable(&cluster.snapshot, inventory, pool, &mut plan.findings);
    inventory.check_delete(pool, &mut plan.findings);
    plan.changes.insert(
        0,
        change(&pool.name, Some(current_candidate(cluster, inventory, pool)), None, None),
    );
    inventory.add_freeze(&mut plan, pool);
    inventory.add_drain(&mut plan, pool, drain_options);
    inventory.add_deletion(&mut plan, pool);
    Ok(plan)
}

/// With no `count`, the pool keeps its own as far as the bounds allow.
pub fn scale(
    cluster: &Cluster,
    inventory: &Inventory,
    name: &str,
    (count, bounds): (Option<u32>, Option<AutoscalingLimits>),
    drain_options: &Options,
) -> Result<Plan, PoolError> {
    let pool = inventory.pool(name)?;
    // Equal bounds mean a fixed count, so they follow the new count.
    let follow_count = |own: AutoscalingLimits| {
        count
            .filter(|_| own.min == own.max)
            .map_or(own, |count| AutoscalingLimits { min: count, max: count.max(1) })
    };
    let (name, bounds) = (&pool.name, bounds.or(pool.settings.bounds.map(follow_count)));
    let count = count.unwrap_or(
        bounds
            .map_or(pool.count, |bounds| pool.count.clamp(bounds.min, bounds.max.max(bounds.min))),
    );
    if let Some(bounds) = bounds.filter(|bounds| bounds.including(count) != *bounds) {
        return Err(PoolError::OutsideOwnBounds(count, bounds));
    }
    let (mut plan, after) = (Plan::default(), Settings { bounds, ..pool.settings });
    let interim = match count.cmp(&pool.count) {
        Ordering::Equal => pool.settings,
        Ordering::Greater => {
            let more = count - pool.count;
            let headroom = Headroom::new(&cluster.snapshot, inventory, pool, (&pool.size, more), 0);
            let shortage = headroom.shortage(more, &[]);
            plan.findings
                .blockers
                .extend(shortage.map(|it| it.blocker(name, "its new nodes need")));
            // A provider may refuse a count while it autoscales the pool.
            let interim = Settings { bounds: None, ..pool.settings };
            inventory.add_task(
                &mut plan,
                name,
                Action::Configure { from: pool.settings, to: interim },
            );
            inventory.add_task(&mut plan, name, Action::Grow { count });
            interim
        }
        Ordering::Less => {
            let (leaving, drain) = plan_shrink(cluster, inventory, pool, count, drain_options)?;
            let interim = Settings::FROZEN;
            plan.append(drain);
            let nodes = inventory.nodes_of(&cluster.snapshot, name);
            let staying = nodes.iter().copied().filter(|it| !leaving.contains(&it.metadata.name));
            let (after, before) = (zones_of(staying), zones_of(nodes));
            plan.findings.warnings.extend(lost_zones(name, &before, &after));
            inventory.add_task(
                &mut plan,
                name,
                Action::Configure { from: pool.settings, to: interim },
            );
            inventory.add_task(
                &mut plan,
                name,
                Action::Drain {
                    nodes: Nodes::Named(leaving.clone()),
                    drain_options: drain_options.clone(),
                },
            );
            inventory.add_task(&mut plan, name, Action::Remove { nodes: Nodes::Named(leaving) });
            interim
        }
    };
    inventory.add_task(&mut plan, name, Action::Configure { from: interim, to: after });

    checks::check_usable(&cluster.snapshot, inventory, pool, &mut plan.findings);
    inventory.check_scale(pool, count, &mut plan.findings);
    if count != pool.count && bounds.is_some_and(|bounds| bounds.min < bounds.max) {
        let warning = finding(name, Code::Autoscaled, "an autoscaler may change its count again");
        // No provider takes a maximum of zero.
        let fix = match count {
            0 => "to keep it empty, turn its autoscaling off at the provider".to_owned(),
            _ => format!("to keep it there, use --min {count} --max {count}"),
        };
        plan.findings.warnings.push(warning.fix(fix));
    }
    let from = current_candidate(cluster, inventory, pool);
    let price =
        inventory.size(&pool.size).and_then(|size| size.price).map(|price| price.times(count));
    let to = Candidate { count, price, zones: BTreeMap::new(), waste: None, ..from.clone() };
    plan.changes.insert(0, change(name, Some(from), Some(to), bounds));
    Ok(plan)
}

/// Chooses the emptiest nodes of the fullest zones, so that the provider has nothing to rebalance.
/// A node with a blocked pod is skipped while there are others.
fn plan_shrink(
    cluster: &Cluster,
    inventory: &Inventory,
    pool: &Pool,
    count: u32,
    drain_options: &Options,
) -> Result<(BTreeSet<String>, Plan), PoolError> {
    let mut nodes = inventory.nodes_of(&cluster.snapshot, &pool.name);
    if nodes.len() != pool.count as usize {
        let (name, wanted) = (&pool.name, pool.count);
        let message = format!(
            "it has {} of its {wanted} nodes, so which to remove cannot be told",
            nodes.len()
        );
        let mut plan = Plan::default();
        plan.findings.blockers.push(
            finding(name, Code::PoolState, message)
                .fix("wait until they have joined, or remove the others at the provider"),
        );
        return Ok((BTreeSet::new(), plan));
    }
    nodes.sort_by_cached_key(|node| {
        let usage = usage_of(&cluster.snapshot, &[node]);
        (!node.spec.unschedulable, usage.cpu.percent().max(usage.memory.percent()), usage.pods)
    });
    let mut avoided = BTreeSet::new();
    loop {
        let leaving = nodes_to_remove(&nodes, nodes.len() - count as usize, &avoided);
        let plan = predict_drain(cluster, &leaving, drain_options)?;
        let before = avoided.len();
        avoided.extend(plan.changes.iter().filter_map(|change| {
            match change {
                plan::Change::Drain(change)
                    if change
                        .pods
                        .iter()
                        .any(|pod| pod.method == refit_model::drain::Method::Blocked) =>
                {
                    Some(change.object.name.clone())
                }
                _ => None,
            }
        }));
        if plan.verdict() != Verdict::Blocked
            || avoided.len() == before
            || avoided.len() > MAX_SKIPPED_NODES
        {
            return Ok((leaving, plan));
        }
    }
}

/// Chooses nodes to remove, from the fullest zones. `nodes` are in the order of preference, and the
/// `avoided` ones come last.
pub fn nodes_to_remove(
    nodes: &[&Node],
    count: usize,
    avoided: &BTreeSet<String>,
) -> BTreeSet<String> {
    let (mut staying, mut leaving) = (nodes.to_vec(), BTreeSet::new());
    for _ in 0..count {
        let mut sizes = BTreeMap::<_, usize>::new();
        staying.iter().for_each(|node| *sizes.entry(node.metadata.label(ZONE)).or_default() += 1);
        let rank = |index: &usize| {
            let meta = &staying[*index].metadata;
            (std::cmp::Reverse(sizes[&meta.label(ZONE)]), avoided.contains(&meta.name))
        };
        let Some(next) = (0..staying.len()).min_by_key(rank) else { break };
        leaving.insert(staying.remove(next).metadata.name.clone());
    }
    leaving
}
