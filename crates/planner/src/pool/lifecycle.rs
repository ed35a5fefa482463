//! Adds, scales and deletes pools. Whatever takes nodes away drains them first.

use std::cmp::Ordering;
use std::collections::{BTreeMap, BTreeSet};

use refit_model::drain::Options;
use refit_model::objects::{Labels, Node, Taint};
use refit_model::plan::{self, Findings, Plan, Verdict};
use refit_model::pool::{
    self, Action, AutoscalingLimits, Candidate, Change, Mode, NewPool, Nodes, Pool, Provider,
    Settings, ZONE,
};
use refit_model::{Code, Resource};

use super::image::Image;
use super::inventory::{names, use_of};
use super::migrate::as_it_is;
use super::node_model::NodeModel;
use super::rules::{self, finding};
use super::{Inventory, foresee_drain};
use crate::simulator::Cluster;

/// How many nodes that cannot be drained are passed over before the plan gives up.
const MOST_PASSED_OVER: usize = 20;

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
    /// It may depend on the CloudFormation stack of the pool that it is like.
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

/// Here and below the cluster's pods must be in its snapshot, and the error is for bad input.
pub fn add(cluster: &Cluster, inventory: &Inventory, addition: &Addition) -> Result<Plan, String> {
    let Addition { name, bounds, .. } = addition;
    let is_plain = |pool: &&Pool| !pool.is_spot && !pool.is_windows && pool.objection.is_none();
    let like = match &addition.like {
        Some(like) => inventory.pool(like)?,
        None => inventory
            .pools
            .iter()
            .find(is_plain)
            .ok_or("there is no pool to copy settings from; name one with --like")?,
    };
    let count = addition.count.or(bounds.map(|bounds| bounds.min)).unwrap_or(1);
    if let Some(bounds) = bounds.filter(|bounds| bounds.including(count) != *bounds) {
        return Err(format!("a count of {count} is outside the bounds {bounds}"));
    }
    let nodes = inventory.nodes_of(&cluster.snapshot, &like.name);
    let size = addition.size.as_ref().unwrap_or(&like.size);
    let model = NodeModel::new(&cluster.snapshot, inventory, like, nodes.first().copied(), size);
    let mode = (inventory.provider == Some(Provider::Aks)).then_some(addition.mode);

    let mut plan = Plan::default();
    plan.findings.blockers.extend(
        like.objection
            .iter()
            .map(|why| finding(&like.name, Code::Managed, why).fix("name another with --like")),
    );
    rules::check_cluster(&cluster.snapshot, inventory, &like.name, &mut plan.findings);
    rules::check_name(inventory, like, name, &mut plan.findings);
    rules::check_size(
        inventory,
        &Pool { mode, ..like.clone() },
        name,
        &model.size,
        count,
        &mut plan.findings,
    );
    let unsynced = addition
        .labels
        .keys()
        .filter(|key| inventory.provider == Some(Provider::ClusterApi) && !reaches_nodes(key));
    plan.findings.warnings.extend(unsynced.map(|key| {
        finding(
            name,
            Code::Label,
            format!("Cluster API does not by default copy label {key} to nodes"),
        )
        .fix("put it under node.cluster.x-k8s.io")
    }));
    let image = check_machines(cluster, inventory, addition, like, &model, &mut plan.findings);
    let spec = NewPool {
        like: like.name.clone(),
        size: model.size.name.clone(),
        count,
        bounds: *bounds,
        labels: Some(addition.labels.clone()),
        taints: Some(addition.taints.clone()),
        mode,
        disk_gib: None,
        architecture: image.architecture,
        ami_type: image.ami_type,
    };
    let to = Candidate {
        size: spec.size.clone(),
        count,
        allocatable_cpu: model.allocatable(Resource::Cpu),
        allocatable_memory: model.allocatable(Resource::Memory),
        basis: model.basis,
        price: model.size.price.map(|price| price.times(count)),
        ..Candidate::default()
    };
    plan.changes.push(change(name, None, Some(to), *bounds));
    inventory.add_task(&mut plan, name, Action::Create { spec, moving: Options::default() });
    Ok(plan)
}

fn check_machines(
    cluster: &Cluster,
    inventory: &Inventory,
    addition: &Addition,
    like: &Pool,
    model: &NodeModel,
    findings: &mut Findings,
) -> Image {
    rules::check_copyable(&cluster.snapshot, inventory, like, addition.shares_stack, findings);
    if addition.size.is_some() {
        findings.unknowns.extend(rules::doubt_about_size(&addition.name, model));
    }
    let node = inventory.nodes_of(&cluster.snapshot, &like.name).first().copied();
    let image = Image::choose(inventory, like, node, model, findings);
    // With no taint, any pod may land on it.
    let doubt = image.doubt(&addition.name).filter(|_| addition.taints.is_empty());
    findings
        .unknowns
        .extend(doubt.map(|doubt| doubt.fix("check the images, or give the pool --taints")));
    image
}

fn reaches_nodes(label: &str) -> bool {
    let domain = label.split_once('/').map_or("", |(domain, _)| domain);
    ["node.cluster.x-k8s.io", "node-role.kubernetes.io", "node-restriction.kubernetes.io"]
        .iter()
        .any(|known| domain.ends_with(known))
}

pub fn delete(
    cluster: &Cluster,
    inventory: &Inventory,
    name: &str,
    moving: &Options,
) -> Result<Plan, String> {
    let pool = inventory.pool(name)?;
    let mut plan =
        foresee_drain(cluster, &names(&inventory.nodes_of(&cluster.snapshot, &pool.name)), moving)?;
    rules::check_usable(&cluster.snapshot, inventory, pool, &mut plan.findings);
    rules::check_deletable(inventory, pool, &mut plan.findings);
    plan.changes
        .insert(0, change(&pool.name, Some(as_it_is(cluster, inventory, pool)), None, None));
    inventory.empty(&mut plan, pool, moving);
    inventory.remove(&mut plan, pool);
    Ok(plan)
}

/// With no `count`, the pool keeps its own as far as the bounds allow.
pub fn scale(
    cluster: &Cluster,
    inventory: &Inventory,
    name: &str,
    (count, bounds): (Option<u32>, Option<AutoscalingLimits>),
    moving: &Options,
) -> Result<Plan, String> {
    let pool = inventory.pool(name)?;
    // Bounds that leave no choice are how EKS says that a group has a fixed count.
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
        return Err(format!(
            "a count of {count} is outside its bounds, {bounds}; give others with --min and --max"
        ));
    }
    let (mut plan, after) = (Plan::default(), Settings { bounds, ..pool.settings });
    let meanwhile = match count.cmp(&pool.count) {
        Ordering::Equal => pool.settings,
        Ordering::Greater => {
            // AKS takes no count while it autoscales.
            let meanwhile = Settings { bounds: None, ..pool.settings };
            inventory.add_task(
                &mut plan,
                name,
                Action::Configure { from: pool.settings, to: meanwhile },
            );
            inventory.add_task(&mut plan, name, Action::Grow { count });
            meanwhile
        }
        Ordering::Less => {
            let (leaving, drain) = choose_leaving(cluster, inventory, pool, count, moving)?;
            let meanwhile = Settings::FROZEN;
            plan.append(drain);
            inventory.add_task(
                &mut plan,
                name,
                Action::Configure { from: pool.settings, to: meanwhile },
            );
            inventory.add_task(
                &mut plan,
                name,
                Action::Empty { nodes: Nodes::These(leaving.clone()), moving: moving.clone() },
            );
            inventory.add_task(&mut plan, name, Action::Remove { nodes: Nodes::These(leaving) });
            meanwhile
        }
    };
    inventory.add_task(&mut plan, name, Action::Configure { from: meanwhile, to: after });

    rules::check_usable(&cluster.snapshot, inventory, pool, &mut plan.findings);
    if count == 0 && pool.mode == Some(Mode::System) {
        plan.findings.blockers.push(finding(
            name,
            Code::SystemPool,
            "a System pool needs at least one node",
        ));
    }
    if count != pool.count && bounds.is_some_and(|bounds| bounds.min < bounds.max) {
        let warning = finding(name, Code::Autoscaled, "an autoscaler may change its count again");
        plan.findings.warnings.push(warning.fix("set its bounds with --min and --max"));
    }
    let from = as_it_is(cluster, inventory, pool);
    let price =
        inventory.size(&pool.size).and_then(|size| size.price).map(|price| price.times(count));
    let to = Candidate { count, price, zones: BTreeMap::new(), waste: None, ..from.clone() };
    plan.changes.insert(0, change(name, Some(from), Some(to), bounds));
    Ok(plan)
}

/// The emptiest nodes of the fullest zones, so that the provider has nothing to rebalance. A node
/// that holds a blocked pod is passed over while there are others.
fn choose_leaving(
    cluster: &Cluster,
    inventory: &Inventory,
    pool: &Pool,
    count: u32,
    moving: &Options,
) -> Result<(BTreeSet<String>, Plan), String> {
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
        let usage = use_of(&cluster.snapshot, &[node]);
        (!node.spec.unschedulable, usage.cpu.percent().max(usage.memory.percent()), usage.pods)
    });
    let mut held = BTreeSet::new();
    loop {
        let leaving = nodes_to_remove(&nodes, nodes.len() - count as usize, &held);
        let plan = foresee_drain(cluster, &leaving, moving)?;
        let before = held.len();
        held.extend(plan.changes.iter().filter_map(|change| {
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
            || held.len() == before
            || held.len() > MOST_PASSED_OVER
        {
            return Ok((leaving, plan));
        }
    }
}

/// Chooses nodes to remove, from the fullest zones. `nodes` are in the order of preference, and the
/// `held` ones come last.
pub fn nodes_to_remove(
    nodes: &[&Node],
    how_many: usize,
    held: &BTreeSet<String>,
) -> BTreeSet<String> {
    let (mut staying, mut leaving) = (nodes.to_vec(), BTreeSet::new());
    for _ in 0..how_many {
        let mut sizes = BTreeMap::<_, usize>::new();
        staying.iter().for_each(|node| *sizes.entry(node.metadata.label(ZONE)).or_default() += 1);
        let rank = |index: &usize| {
            let meta = &staying[*index].metadata;
            (std::cmp::Reverse(sizes[&meta.label(ZONE)]), held.contains(&meta.name))
        };
        let Some(next) = (0..staying.len()).min_by_key(rank) else { break };
        leaving.insert(staying.remove(next).metadata.name.clone());
    }
    leaving
}
