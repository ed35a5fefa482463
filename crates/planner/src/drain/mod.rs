//! Plans how pods leave their nodes while they go on serving, and says what keeps a node from going.
//!
//! Pods move in groups, one for each owner. A group starts with the least disruptive method that
//! its owner allows. The moves are then simulated in several orders, because the real ones race
//! each other. A group that does not fit moves one pod at a time, or falls back to stopping first.

mod autoscaler;
mod budgets;
mod eviction_responders;
mod index;
mod make_room;
mod operators;
mod outcome;
mod owner_rules;
mod pending;
mod pending_budgets;
mod pod_rules;
mod replacement;
mod rolling;
mod scale_down;
mod services;
mod simulation;
mod stop_first;
mod surge_quota;
mod trial;
mod unschedulable;
mod warnings;
mod workload_move;

pub use autoscaler::{AutoscalerRules, removals};
pub(crate) use autoscaler::{EXPENDABLE_BELOW, ScaleDownChecker, is_expendable};
pub(crate) use index::SnapshotIndex;
pub(crate) use make_room::{Shortfall, fewest_pods_covering, make_room};
pub use refit_model::drain::Options;
pub(crate) use replacement::replacement_for;
pub use rolling::{emptiest_first, plan_or_suggest_rolling, plan_rolling};
pub(crate) use scale_down::{scale_down, vacate};
pub(crate) use simulation::{Cost, LARGEST_FIRST, ORDERS, SMALLEST_FIRST};
pub use stop_first::{StopFirstError, find_workload};
pub(crate) use trial::DrainTrial;

use std::collections::BTreeSet;

use refit_engine::{NodeId, PodId};
use refit_model::drain::Scope;
use refit_model::objects::{Pod, Taint};
use refit_model::plan::{Finding, Findings, Plan};
use refit_model::snapshot::Snapshot;
use refit_model::{Code, Kind};

use self::workload_move::WorkloadMove;
use crate::coverage;
use crate::simulator::{Cluster, Simulator, SimulatorError, cluster_ref};

/// The kinds that matter beyond those of scheduling.
pub(crate) const KINDS: [Kind; 3] = [Kind::StatefulSet, Kind::ResourceQuota, Kind::LimitRange];

/// The cluster's pods must be in its snapshot. The error is for bad input.
pub fn plan(
    mut cluster: Cluster,
    nodes: &BTreeSet<String>,
    options: &Options,
) -> Result<Plan, SimulatorError> {
    plan_in(&mut cluster, nodes, options)
}

/// Leaves the cluster's snapshot as it was.
fn plan_in(
    cluster: &mut Cluster,
    nodes: &BTreeSet<String>,
    options: &Options,
) -> Result<Plan, SimulatorError> {
    let mut findings = Findings::default();
    let features = cluster.resolve_features(&KINDS, &mut findings)?;
    let known = nodes.iter().filter_map(|name| cluster.snapshot.nodes.get_key_value(name));
    let before: Vec<_> = known.map(|(name, node)| (name.clone(), node.clone())).collect();
    cordon(&mut cluster.snapshot, nodes);
    let pods = std::mem::take(&mut cluster.pods);
    let mut simulator = Simulator::new(&cluster.snapshot, pods, features, &cluster.config)?;
    let index = SnapshotIndex::new(&cluster.snapshot);
    let mut plan = Drain::of_nodes(&mut simulator, &index, nodes, options)
        .into_plan(&simulator, &index, options);
    plan.findings.append(findings);
    cluster.snapshot.nodes.extend(before);
    Ok(plan)
}

/// Cordons nodes, and adds the taint that the node controller would, which topology spread can see.
pub(crate) fn cordon(snapshot: &mut Snapshot, names: &BTreeSet<String>) {
    for (_, node) in snapshot.nodes.iter_mut().filter(|(name, _)| names.contains(*name)) {
        node.spec.taints.retain(|taint| taint.key != Taint::CORDON_KEY);
        node.spec.taints.push(Taint::cordon());
        node.spec.unschedulable = true;
    }
}

/// The pods that must leave cordoned nodes, with the method and destination of each.
pub(crate) struct Drain<'a> {
    nodes: BTreeSet<String>,
    scope: Scope,
    groups: Vec<WorkloadMove<'a>>,
    pub findings: Findings,
}

/// A drained pod, its replacement, and the node where that would go.
pub(crate) struct Replacement {
    pub pod: PodId,
    pub replacement: Result<PodId, String>,
    pub node: Option<NodeId>,
}

/// Simulates draining nodes that are cordoned in the simulator's snapshot. The simulator is left
/// unchanged.
pub(crate) fn simulate(
    simulator: &mut Simulator,
    nodes: &BTreeSet<String>,
) -> (Vec<Replacement>, Findings) {
    let index = SnapshotIndex::new(simulator.snapshot);
    let drain = Drain::of_nodes(simulator, &index, nodes, &Options::default());
    let members = drain.groups.into_iter().flat_map(|group| group.members);
    let placements = members.filter_map(|member| {
        Some(Replacement {
            pod: member.id,
            replacement: member.replacement?,
            node: member.destination,
        })
    });
    (placements.collect(), drain.findings)
}

fn pods_to_move<'a>(
    index: &SnapshotIndex<'a>,
    nodes: &BTreeSet<String>,
    options: &Options,
) -> Vec<&'a Pod> {
    let is_chosen = |pod: &&Pod| {
        let selector = options.pod_selector.as_ref();
        pod.is_active()
            && !pod.belongs_to_node()
            && selector.is_none_or(|selector| selector.matches(&pod.metadata.labels))
    };
    nodes.iter().flat_map(|node| index.pods_on(node)).copied().filter(is_chosen).collect()
}

impl<'a> Drain<'a> {
    pub(crate) fn of_nodes(
        simulator: &mut Simulator,
        index: &SnapshotIndex<'a>,
        nodes: &BTreeSet<String>,
        options: &Options,
    ) -> Self {
        let pods = pods_to_move(index, nodes, options);
        let scope = if options.pod_selector.is_some() { Scope::Chosen } else { Scope::Everything };
        Self::evaluate(simulator, index, nodes.clone(), scope, pods, options)
    }

    fn evaluate(
        simulator: &mut Simulator,
        index: &SnapshotIndex<'a>,
        nodes: BTreeSet<String>,
        scope: Scope,
        pods: Vec<&'a Pod>,
        options: &Options,
    ) -> Self {
        let mut findings = Findings::default();
        let kinds = [Kind::Deployment, Kind::PodDisruptionBudget];
        coverage::note_gaps(index.snapshot, &kinds, &cluster_ref(), &mut findings);
        coverage::note_missing_pods(index.snapshot, &cluster_ref(), &mut findings);
        let mut groups = workload_move::group_by_owner(simulator, index, pods, options);
        surge_quota::limit_surge(index, &mut groups);
        operators::take_turns(&mut groups);
        if let Some(reason) = simulator.unread_reason() {
            // Pods that could not be read would not be moved, so this blocks the drain.
            let fix = "plan with the right to read nodes and the pods of all namespaces";
            findings.blockers.push(Finding::new(Code::NotRead, cluster_ref(), reason).fix(fix));
        } else if simulator.incomplete_reason().is_none() {
            simulation::assign_nodes(simulator, &nodes, &mut groups, &mut findings);
            pending::check(simulator, index, &nodes, &mut groups, options);
        }
        budgets::check_removals(index, &mut groups, options);
        for group in &mut groups {
            owner_rules::check(index, group, options);
            pod_rules::check(index, group, options);
            operators::check(group, options);
            eviction_responders::check(group);
            budgets::check(index, group, options);
            services::check(index, group, options);
            warnings::check(group);
            group.is_blocked = !group.findings.blockers.is_empty();
            findings.append(std::mem::take(&mut group.findings));
        }
        services::warn_of_kept_alive(index, &groups, &mut findings);
        warnings::check_nodes(index, &nodes, options, &mut findings);
        Self { nodes, scope, groups, findings }
    }
}
