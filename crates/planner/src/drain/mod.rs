//! Plans how pods leave their nodes while they go on serving, and says what keeps a node from going.
//!
//! Pods move in groups, one for each owner. A group first gets the gentlest method that its owner
//! allows. The engine then plays the moves in several orders, as the real ones race each other, and
//! a group that does not fit is slowed down or falls back to stopping first.

mod advice;
mod autoscaler;
mod budgets;
mod index;
mod misfit;
mod mover;
mod outcome;
mod owner_rules;
mod pod_rules;
mod replacement;
mod room;
mod scale_down;
mod services;
mod surge_quota;
mod trial;

pub use autoscaler::{AutoscalerRules, removals};
pub(crate) use autoscaler::{EXPENDABLE_BELOW, ScaleDownChecker, is_expendable};
pub(crate) use index::SnapshotIndex;
pub use refit_model::drain::Options;
pub(crate) use room::{Shortfall, fewest_pods_covering, make_room};
pub(crate) use scale_down::{scale_down, vacate};

use std::collections::BTreeSet;

use refit_engine::{NodeId, PodId};
use refit_model::drain::{Method, Pace, Scope};
use refit_model::objects::{Pod, Taint};
use refit_model::plan::{Finding, Findings, Plan};
use refit_model::snapshot::Snapshot;
use refit_model::{Code, Kind};

use self::mover::Mover;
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
    let mut findings = Findings::default();
    let features = cluster.resolve_features(&KINDS, &mut findings)?;
    cordon(&mut cluster.snapshot, nodes);
    let mut simulator = Simulator::new(&cluster.snapshot, cluster.pods, features, &cluster.config)?;
    let index = SnapshotIndex::new(&cluster.snapshot);
    let mut plan = Drain::of_nodes(&mut simulator, &index, nodes, options)
        .into_plan(&simulator, &index, options);
    plan.findings.append(findings);
    Ok(plan)
}

/// As the node controller does it, with a taint that topology spread can see.
pub(crate) fn cordon(snapshot: &mut Snapshot, names: &BTreeSet<String>) {
    for (_, node) in snapshot.nodes.iter_mut().filter(|(name, _)| names.contains(*name)) {
        node.spec.taints.retain(|taint| taint.key != Taint::CORDON_KEY);
        node.spec.taints.push(Taint::cordon());
        node.spec.unschedulable = true;
    }
}

/// Pods that are to leave cordoned nodes, with how each would fare.
pub(crate) struct Drain<'a> {
    nodes: BTreeSet<String>,
    scope: Scope,
    movers: Vec<Mover<'a>>,
    pub findings: Findings,
}

/// For each pod that is made again.
pub(crate) struct Replacement {
    pub pod: PodId,
    pub replacement: Result<PodId, String>,
    pub node: Option<NodeId>,
}

/// For a simulation of nodes that are cordoned in its snapshot. The world is left as it was.
pub(crate) fn simulate(
    simulator: &mut Simulator,
    nodes: &BTreeSet<String>,
) -> (Vec<Replacement>, Findings) {
    let index = SnapshotIndex::new(simulator.snapshot);
    let drain = Drain::of_nodes(simulator, &index, nodes, &Options::default());
    let members = drain.movers.into_iter().flat_map(|mover| mover.members);
    let landings = members.filter_map(|member| {
        Some(Replacement {
            pod: member.id,
            replacement: member.replacement?,
            node: member.destination,
        })
    });
    (landings.collect(), drain.findings)
}

impl<'a> Drain<'a> {
    pub(crate) fn of_nodes(
        simulator: &mut Simulator,
        index: &SnapshotIndex<'a>,
        nodes: &BTreeSet<String>,
        options: &Options,
    ) -> Self {
        let is_chosen = |pod: &&Pod| {
            let selector = options.pod_selector.as_ref();
            pod.is_active()
                && !pod.belongs_to_node()
                && selector.is_none_or(|selector| selector.matches(&pod.metadata.labels))
        };
        let pods = nodes.iter().flat_map(|node| index.pods_on(node)).copied().filter(is_chosen);
        let scope = if options.pod_selector.is_some() { Scope::Chosen } else { Scope::Everything };
        Self::judge(simulator, index, nodes.clone(), scope, pods.collect(), options)
    }

    /// Smaller is better: the pods that find no node, and those that must stop first or go in turn.
    pub(crate) fn cost(&self) -> (usize, usize) {
        let members = self.movers.iter().flat_map(|mover| &mover.members);
        let homeless = members.filter(|member| {
            matches!(member.replacement, Some(Ok(_))) && member.destination.is_none()
        });
        let is_slowed =
            |mover: &&Mover| mover.method == Method::StopFirst || mover.pace == Pace::Alone;
        (homeless.count(), self.movers.iter().filter(is_slowed).count())
    }

    fn judge(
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
        let mut movers = mover::group(simulator, index, pods, options);
        surge_quota::pace(index, &mut movers);
        if let Some(reason) = simulator.unread_reason() {
            // The pods that are not known would not be moved, so this is more than a doubt.
            let fix = "plan with the right to read nodes and the pods of all namespaces";
            findings.blockers.push(Finding::new(Code::NotRead, cluster_ref(), reason).fix(fix));
        } else if simulator.incomplete_reason().is_none() {
            trial::settle(simulator, &nodes, &mut movers, &mut findings);
        }
        for mover in &mut movers {
            owner_rules::check(index, mover, options);
            pod_rules::check(index, mover, options);
            budgets::check(index, mover, options);
            services::check(index, mover, options);
            advice::give(mover);
            mover.is_blocked = !mover.findings.blockers.is_empty();
            findings.append(std::mem::take(&mut mover.findings));
        }
        services::warn_of_kept_alive(index, &movers, &mut findings);
        advice::on_nodes(index, &nodes, &mut findings);
        Self { nodes, scope, movers, findings }
    }
}
