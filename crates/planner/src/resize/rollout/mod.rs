//! Simulates an ordinary rollout in the scheduling engine, to see whether it can finish.
//!
//! Which old pod of a Deployment goes first, and when, is partly chance, so several orders are tried.

mod rolling_update;
mod skew;

use refit_engine::{Outcome, PodId};
use refit_model::objects::{Meta, Pod, Workload};
use refit_model::plan::{Finding, Findings};
use refit_model::snapshot::Snapshot;
use refit_model::{Code, words};

pub use self::rolling_update::surge;
use self::rolling_update::{PodPlacer, RollingUpdate};
use super::resize_target::ResizeTarget;
use crate::admission::NotAdmitted;
use crate::simulator::{REVISION, Simulator, pinned_to};

const MAX_ORDERS: usize = 24;
/// Very large workloads get fewer orders.
const MAX_PLACEMENTS: usize = 50_000;

enum RolloutFailure {
    Stuck { replaced: usize, message: String },
    Unknown(String),
}

/// An old pod and the one that takes its place.
#[derive(Clone, Copy)]
struct PodPair {
    old: PodId,
    new: PodId,
    is_ready: bool,
}

#[derive(Default)]
struct SideEffects {
    victims: Vec<PodId>,
    /// About new pods that may not work where they land.
    warnings: Vec<String>,
}

struct RolloutSimulation<'a, 'w> {
    simulator: &'a mut Simulator<'w>,
    pairs: Vec<PodPair>,
    side_effects: SideEffects,
    /// The outcome for the latest pod that found no node.
    last_failure: Option<Outcome>,
}

impl PodPlacer for RolloutSimulation<'_, '_> {
    fn place(&mut self, new: usize) -> bool {
        match self.simulator.schedule(self.pairs[new].new) {
            Outcome::Placed { victims, warnings, .. } => {
                self.side_effects.victims.extend(victims);
                self.side_effects.warnings.extend(warnings);
            }
            last_failure => {
                self.last_failure = Some(last_failure);
                return false;
            }
        }
        true
    }

    fn remove(&mut self, old: usize) {
        self.simulator.engine.evict(self.pairs[old].old);
    }
}

/// Whether the workload's strategy lets a rollout leave it with no ready pod.
pub(crate) fn has_downtime(workload: &Workload) -> bool {
    let spares_some = workload.adapter.replicas.is_per_node() || workload.partition() > 0;
    !spares_some && RollingUpdate::of(workload, workload.desired_replicas()).may_stop_all()
}

/// Whether no old pod of the workload may go before a new one is ready.
pub(crate) fn starts_first(workload: &Workload) -> bool {
    RollingUpdate::of(workload, workload.desired_replicas()).must_surge()
}

/// Leaves the simulator in the state after the rollout, for the rollouts that follow.
pub(super) fn simulate(
    simulator: &mut Simulator,
    target: &ResizeTarget,
    workload: &Workload,
    findings: &mut Findings,
) {
    let rolling_update = RollingUpdate::of(workload, target.pods.len());
    let has_random_order = workload.rollouts.strategy.has_random_order();
    let result = pairs(simulator, target, workload).and_then(|pairs| {
        let orders =
            if has_random_order { MAX_ORDERS.min(MAX_PLACEMENTS / pairs.len().max(1)) } else { 0 };
        let can_stall = (0..orders).any(|seed| {
            let (checkpoint, mut order) = (simulator.engine.checkpoint(), pairs.clone());
            fastrand::Rng::with_seed(seed as u64).shuffle(&mut order);
            let stuck = run(simulator, order, rolling_update, seed % 2 == 1).is_err();
            simulator.engine.rollback(checkpoint);
            stuck
        });
        Ok((run(simulator, pairs, rolling_update, false)?, can_stall))
    });
    match result {
        Err(RolloutFailure::Unknown(reason)) => {
            findings.unknowns.push(scheduling_unknown(target, &reason))
        }
        Err(RolloutFailure::Stuck { replaced, message }) => {
            let message = format!(
                "the rollout would stop after {replaced} of {}: {message}",
                words::count(target.pods.len(), "pod")
            );
            let fix = "ask for less, add nodes, or let more pods be unavailable; `refit explain -f` has the numbers";
            findings.blockers.push(target.finding(Code::RolloutStuck, message).fix(fix));
        }
        Ok((SideEffects { victims, warnings }, can_stall)) => {
            findings
                .warnings
                .extend(warnings.into_iter().map(|it| target.finding(Code::Unsafe, it)));
            if !victims.is_empty() {
                let victims =
                    words::list(victims.iter().map(|victim| simulator.engine.pod_name(*victim)));
                findings.warnings.push(
                    target
                        .finding(Code::Preempts, format!("its new pods would preempt {victims}"))
                        .fix("add a node first"),
                );
            }
            if can_stall {
                let message = "it is a tight fit: whether the rollout finishes depends on which old pods go first";
                findings
                    .unknowns
                    .push(target.finding(Code::TightFit, message).fix("add a node first"));
            }
            if has_random_order {
                findings.warnings.extend(skew::warnings(
                    simulator.snapshot,
                    target,
                    rolling_update,
                ));
            }
        }
    }
}

/// Whether the rollout needs room for one pod more than the workload has.
pub(super) fn must_surge(target: &ResizeTarget) -> bool {
    target.workload.is_some_and(|it| RollingUpdate::of(it, target.pods.len()).must_surge())
}

pub(super) fn scheduling_unknown(target: &ResizeTarget, reason: &str) -> Finding {
    let finding = target
        .finding(Code::Scheduling, format!("whether the new pods can be scheduled: {reason}"));
    finding.fix("a rollout that does not finish in time is rolled back")
}

/// Old pods that are not ready go first.
fn run(
    simulator: &mut Simulator,
    mut pairs: Vec<PodPair>,
    rolling_update: RollingUpdate,
    one_by_one: bool,
) -> Result<SideEffects, RolloutFailure> {
    pairs.sort_by_key(|pair| pair.is_ready);
    let mut simulation = RolloutSimulation {
        simulator,
        pairs,
        side_effects: SideEffects::default(),
        last_failure: None,
    };
    match (rolling_update.run(&mut simulation, one_by_one), simulation.last_failure) {
        (Err(replaced), Some(Outcome::Pending(message))) => {
            Err(RolloutFailure::Stuck { replaced, message })
        }
        (_, Some(Outcome::Unknown(reason))) => Err(RolloutFailure::Unknown(reason)),
        _ => Ok(simulation.side_effects),
    }
}

/// Pairs each pod with its replacement, highest ordinal first as in a StatefulSet's rollout.
fn pairs(
    simulator: &mut Simulator,
    target: &ResizeTarget,
    workload: &Workload,
) -> Result<Vec<PodPair>, RolloutFailure> {
    let mut pods: Vec<&Pod> = target.pods.iter().map(|resize| resize.pod).collect();
    pods.sort_by_key(|pod| std::cmp::Reverse((pod.name().len(), pod.name())));
    let pair = |pod: &Pod| {
        let old = simulator
            .engine
            .find_pod(&pod.metadata.namespace, pod.name())
            .ok_or(RolloutFailure::Unknown("a pod is missing".to_owned()))?;
        let new = simulator
            .create_pod(replacement(simulator.snapshot, pod, target, workload), Vec::new())
            .map_err(|problem| match problem {
                NotAdmitted::Unknown(reason) => RolloutFailure::Unknown(reason),
                NotAdmitted::Invalid(why) | NotAdmitted::Refused(why) => RolloutFailure::Stuck {
                    replaced: 0,
                    message: format!("the API server would refuse them: {why}"),
                },
            })?;
        Ok(PodPair { old, new, is_ready: pod.is_ready() })
    };
    pods.into_iter().map(pair).collect()
}

/// Made from the template, with what its controller and webhooks gave the old pod.
fn replacement(snapshot: &Snapshot, old: &Pod, target: &ResizeTarget, workload: &Workload) -> Pod {
    let mut spec = target.admitted(snapshot, old, target.changes.applied_to(target.spec));
    spec.volumes.clone_from(&old.spec.volumes);
    if workload.adapter.replicas.is_per_node() {
        spec = pinned_to(spec, &old.spec.node_name);
        spec.affinity.node_affinity.required.clone_from(&old.spec.affinity.node_affinity.required);
    }
    let mut metadata = Meta { creation_timestamp: None, ..old.metadata.clone() };
    let label = workload.rollouts.revisions.pod_label();
    metadata.labels.insert(label.to_owned(), REVISION.to_owned());
    Pod { metadata, spec, ..Pod::default() }
}
