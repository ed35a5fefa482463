//! Plans a drain that takes its nodes in turn, and returns each to service before the next.
//!
//! Each turn is an ordinary drain, planned on the cluster as the earlier turns would leave it.

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroUsize;

use refit_model::drain::{
    Change, Maintenance, Method, PendingPods, PodMove, RollingChange, RollingTask,
    awaiting_drain_taint,
};
use refit_model::objects::{Pod, PodOwner};
use refit_model::plan::{self, Finding, Findings, NODE_NAMESPACE, Plan, Verdict};
use refit_model::snapshot::Snapshot;
use refit_model::{Code, Kind, ObjectRef};

use super::index::SnapshotIndex;
use super::{Options, plan_in, replacement, unschedulable};
use crate::simulator::{Cluster, SimulatorError};

/// A blocked drain of more nodes than this is not tried in turns, which takes a plan for each.
const MAX_NODES_TO_TRY: usize = 100;

/// Takes the `nodes` in that order. A turn has fewer than `max_unavailable` if that many would be
/// blocked. The cluster's pods must be in its snapshot.
pub fn plan_rolling(
    mut cluster: Cluster,
    nodes: &[String],
    max_unavailable: NonZeroUsize,
    maintenance: Maintenance,
    options: &Options,
) -> Result<Plan, SimulatorError> {
    let (mut findings, mut turns, mut rest) = (Findings::default(), Vec::new(), nodes);
    set_awaiting_drain(&mut cluster.snapshot, nodes, true);
    while !rest.is_empty() {
        let mut size = max_unavailable.get().min(rest.len());
        let plan = loop {
            let plan = plan_in(&mut cluster, &rest[..size].iter().cloned().collect(), options)?;
            if plan.verdict() != Verdict::Blocked || size == 1 {
                break plan;
            }
            size = size.div_ceil(2);
        };
        let drains = plan.changes.into_iter().filter_map(|change| match change {
            plan::Change::Drain(change) => Some(change),
            _ => None,
        });
        let drains: Vec<Change> = drains.collect();
        findings.append(plan.findings);
        drains.iter().for_each(|drain| check_cordon(&cluster.snapshot, drain, &mut findings));
        set_awaiting_drain(&mut cluster.snapshot, &rest[..size], false);
        rest = &rest[size..];
        if !rest.is_empty() {
            move_pods(&mut cluster.snapshot, &drains, &mut findings);
        }
        turns.push(drains);
    }

    let names = |drains: &Vec<Change>| drains.iter().map(|it| it.object.name.clone()).collect();
    let task = RollingTask {
        turns: turns.iter().map(names).collect(),
        options: options.clone(),
        maintenance,
        is_reversed: false,
    };
    let changes = vec![plan::Change::RollingDrain(summarize(turns))];
    let mut plan = Plan { changes, findings, ..Plan::default() };
    plan.add_task(NODE_NAMESPACE, plan::Task::RollingDrain(task));
    Ok(plan)
}

/// As [`super::plan`], but a blocker that taking the nodes in turn would cure says so.
pub fn plan_or_suggest_rolling(
    mut cluster: Cluster,
    nodes: &BTreeSet<String>,
    options: &Options,
) -> Result<Plan, SimulatorError> {
    let mut plan = plan_in(&mut cluster, nodes, options)?;
    let may_be_cured = |blocker: &Finding| {
        unschedulable::is_cause(blocker.code)
            || matches!(blocker.code, Code::DisruptionBudget | Code::Downtime)
    };
    if !(2..=MAX_NODES_TO_TRY).contains(&nodes.len())
        || options.pod_selector.is_some()
        || !plan.findings.blockers.iter().any(may_be_cured)
    {
        return Ok(plan);
    }
    let order = emptiest_first(&cluster.snapshot, nodes);
    let trial = Options { pending: PendingPods::Allowed, ..options.clone() };
    let Findings { blockers, warnings, .. } =
        plan_rolling(cluster, &order, NonZeroUsize::MIN, Maintenance::default(), &trial)?.findings;
    for mut blocker in std::mem::take(&mut plan.findings.blockers) {
        let is_same = |other: &&Finding| other.object == blocker.object;
        if may_be_cured(&blocker) && !blockers.iter().filter(is_same).any(may_be_cured) {
            let waits = warnings.iter().filter(is_same).any(|it| it.code == Code::WaitsForNode);
            let flag = if waits && options.pending != PendingPods::Allowed {
                " --allow-pending"
            } else {
                ""
            };
            blocker.fix =
                format!("take the nodes in turn with --rolling{flag}; or {}", blocker.fix);
        }
        plan.findings.blockers.push(blocker);
    }
    Ok(plan)
}

/// The first node's pods have no finished node to go to, so the fewer they are, the fewer move twice.
pub fn emptiest_first(snapshot: &Snapshot, nodes: &BTreeSet<String>) -> Vec<String> {
    let index = SnapshotIndex::new(snapshot);
    let mut order = nodes.iter().cloned().collect::<Vec<_>>();
    order.sort_by_cached_key(|node| {
        index.pods_on(node).iter().filter(|pod| !pod.belongs_to_node()).count()
    });
    order
}

fn set_awaiting_drain(snapshot: &mut Snapshot, names: &[String], is_awaiting: bool) {
    let taint = awaiting_drain_taint("");
    for name in names {
        let Some(node) = snapshot.nodes.get_mut(name) else { continue };
        node.spec.taints.retain(|found| *found != taint);
        node.spec.taints.extend(is_awaiting.then(|| taint.clone()));
    }
}

/// refit lifts only its own cordons.
fn check_cordon(snapshot: &Snapshot, drain: &Change, findings: &mut Findings) {
    let name = &drain.object.name;
    if !snapshot.nodes.get(name).is_some_and(|node| node.spec.unschedulable) {
        return;
    }
    let finding = |message| {
        Finding::new(Code::AlreadyCordoned, drain.object.clone(), message)
            .fix(format!("if it should take pods again, run `kubectl uncordon {name}` first"))
    };
    findings.warnings.push(finding("it is cordoned already, and stays so after its turn"));
    for pod in drain.pods.iter().filter(|pod| pod.pending) {
        let message = "it stays cordoned, so pods would wait for it in vain";
        findings.blockers.push(finding(message).pod(&pod.pod));
    }
}

/// Puts each pod where its replacement would run after the turn, and at that size.
fn move_pods(snapshot: &mut Snapshot, drains: &[Change], findings: &mut Findings) {
    let index = SnapshotIndex::new(snapshot);
    let mut replacements = BTreeMap::<(String, String), Option<Pod>>::new();
    for drain in drains {
        let moves: BTreeMap<&str, &PodMove> = drain.pods.iter().map(|it| (&*it.pod, it)).collect();
        for pod in index.pods_on(&drain.object.name) {
            let replacement = match moves.get(&*pod.key()) {
                Some(PodMove { method: Method::Remove | Method::Wait, .. }) => None,
                Some(PodMove { node: Some(node), .. }) => Some(replace(&index, pod, node)),
                _ => continue,
            };
            if replacement.is_some() && !pod.spec.resource_claims.is_empty() {
                let message = "which devices are free in later turns, as its own move with it";
                let unknown = Finding::new(Code::Scheduling, PodOwner::of(pod).object(), message);
                findings.unknowns.push(unknown.pod(pod.name()));
            }
            replacements.insert((pod.spec.node_name.clone(), pod.key()), replacement);
        }
    }
    let is_drained = |pod: &Pod| drains.iter().any(|it| it.object.name == pod.spec.node_name);
    snapshot.pods.retain_mut(|pod| {
        let key = is_drained(pod).then(|| (pod.spec.node_name.clone(), pod.key()));
        match key.and_then(|key| replacements.remove(&key)) {
            Some(Some(replacement)) => *pod = replacement,
            Some(None) => return false,
            None => {}
        }
        true
    });
}

fn replace(index: &SnapshotIndex, pod: &Pod, node: &str) -> Pod {
    let made = replacement::of(index, index.workload(&PodOwner::of(pod)), pod);
    let mut moved = pod.clone();
    node.clone_into(&mut moved.spec.node_name);
    // A pod that was resized in place comes back at its template's size.
    for container in moved.spec.all_containers_mut() {
        let template = made.spec.container(&container.name);
        if let Some(template) = template.filter(|template| !template.resources.is_empty()) {
            container.resources = template.resources.clone();
        }
    }
    moved.status.container_statuses.clear();
    moved.status.init_container_statuses.clear();
    moved
}

fn summarize(turns: Vec<Vec<Change>>) -> RollingChange {
    let mut moves = BTreeMap::<&str, usize>::new();
    for pod in turns.iter().flatten().flat_map(|drain| &drain.pods).filter(|pod| pod.moves()) {
        *moves.entry(&pod.pod).or_default() += 1;
    }
    RollingChange {
        object: ObjectRef::new(Kind::Node, "", ""),
        pods_moved: moves.len(),
        pods_moved_again: moves.values().filter(|times| **times > 1).count(),
        turns,
    }
}
