//! Plays an ordinary rollout on the scheduling engine, to see whether it can finish.
//!
//! Which old pod of a Deployment goes first, and when, is partly chance, so several orders are tried.

mod pace;
mod skew;

use refit_engine::{Outcome, PodId};
use refit_model::objects::{Meta, Pod, Workload};
use refit_model::plan::{Finding, Findings};
use refit_model::snapshot::Snapshot;
use refit_model::{Code, words};

use self::pace::{Pace, Stage};
use super::subject::Subject;
use crate::admission::NotAdmitted;
use crate::simulator::{REVISION, Simulator, pinned_to};

const ORDERS: usize = 24;
/// Very large workloads get fewer orders.
const PLACEMENTS_IN_ALL: usize = 50_000;

enum Stop {
    Stuck { replaced: usize, message: String },
    Unknown(String),
}

/// An old pod and the one that takes its place.
#[derive(Clone, Copy)]
struct Pair {
    old: PodId,
    new: PodId,
    is_ready: bool,
}

struct Rehearsal<'a, 'w> {
    simulator: &'a mut Simulator<'w>,
    pairs: Vec<Pair>,
    victims: Vec<PodId>,
    /// Of the latest pod that found no node.
    setback: Option<Outcome>,
}

impl Stage for Rehearsal<'_, '_> {
    fn place(&mut self, new: usize) -> bool {
        match self.simulator.schedule(self.pairs[new].new) {
            Outcome::Placed { victims, .. } => self.victims.extend(victims),
            setback => {
                self.setback = Some(setback);
                return false;
            }
        }
        true
    }

    fn remove(&mut self, old: usize) {
        self.simulator.engine.evict(self.pairs[old].old);
    }
}

/// Leaves the world as the rollout would, for those that follow it.
pub(super) fn simulate(
    simulator: &mut Simulator,
    subject: &Subject,
    workload: &Workload,
    findings: &mut Findings,
) {
    let pace = Pace::of(workload, subject.pods.len());
    let has_random_order = workload.rollouts.strategy.has_random_order();
    let played = pairs(simulator, subject, workload).and_then(|pairs| {
        let orders =
            if has_random_order { ORDERS.min(PLACEMENTS_IN_ALL / pairs.len().max(1)) } else { 0 };
        let can_stick = (0..orders).any(|seed| {
            let (checkpoint, mut order) = (simulator.engine.checkpoint(), pairs.clone());
            fastrand::Rng::with_seed(seed as u64).shuffle(&mut order);
            let stuck = play(simulator, order, pace, seed % 2 == 1).is_err();
            simulator.engine.rollback(checkpoint);
            stuck
        });
        Ok((play(simulator, pairs, pace, false)?, can_stick))
    });
    match played {
        Err(Stop::Unknown(reason)) => findings.unknowns.push(cannot_tell(subject, &reason)),
        Err(Stop::Stuck { replaced, message }) => {
            let message = format!(
                "the rollout would stop after {replaced} of {}: {message}",
                words::count(subject.pods.len(), "pod")
            );
            let fix = "ask for less, add nodes, or let more pods be unavailable; `refit explain -f` has the numbers";
            findings.blockers.push(subject.finding(Code::RolloutStuck, message).fix(fix));
        }
        Ok((victims, can_stick)) => {
            if !victims.is_empty() {
                let victims =
                    words::list(victims.iter().map(|victim| simulator.engine.pod_name(*victim)));
                findings.warnings.push(
                    subject
                        .finding(Code::Preempts, format!("its new pods would preempt {victims}"))
                        .fix("add a node first"),
                );
            }
            if can_stick {
                let message = "it is a tight fit: whether the rollout finishes depends on which old pods go first";
                findings
                    .warnings
                    .push(subject.finding(Code::TightFit, message).fix("add a node first"));
            }
            if has_random_order {
                findings.warnings.extend(skew::warnings(simulator.snapshot, subject, pace));
            }
        }
    }
}

pub(super) fn cannot_tell(subject: &Subject, reason: &str) -> Finding {
    let finding = subject
        .finding(Code::Scheduling, format!("whether the new pods can be scheduled: {reason}"));
    finding.fix("a rollout that does not finish in time is rolled back")
}

/// Returns the pods that were preempted. Old pods that are not ready go first.
fn play(
    simulator: &mut Simulator,
    mut pairs: Vec<Pair>,
    pace: Pace,
    one_by_one: bool,
) -> Result<Vec<PodId>, Stop> {
    pairs.sort_by_key(|pair| pair.is_ready);
    let mut rehearsal = Rehearsal { simulator, pairs, victims: Vec::new(), setback: None };
    match (pace.play(&mut rehearsal, one_by_one), rehearsal.setback) {
        (Err(replaced), Some(Outcome::Pending(message))) => Err(Stop::Stuck { replaced, message }),
        (_, Some(Outcome::Unknown(reason))) => Err(Stop::Unknown(reason)),
        _ => Ok(rehearsal.victims),
    }
}

/// The pod of the highest ordinal first, as a StatefulSet goes.
fn pairs(
    simulator: &mut Simulator,
    subject: &Subject,
    workload: &Workload,
) -> Result<Vec<Pair>, Stop> {
    let mut pods: Vec<&Pod> = subject.pods.iter().map(|resize| resize.pod).collect();
    pods.sort_by_key(|pod| std::cmp::Reverse((pod.name().len(), pod.name())));
    let pair = |pod: &Pod| {
        let old = simulator
            .engine
            .find_pod(&pod.metadata.namespace, pod.name())
            .ok_or(Stop::Unknown("a pod is missing".to_owned()))?;
        let new = simulator
            .create_pod(successor(simulator.snapshot, pod, subject, workload), Vec::new())
            .map_err(|problem| match problem {
                NotAdmitted::Unknown(reason) => Stop::Unknown(reason),
                NotAdmitted::Invalid(why) | NotAdmitted::Refused(why) => Stop::Stuck {
                    replaced: 0,
                    message: format!("the API server would refuse them: {why}"),
                },
            })?;
        Ok(Pair { old, new, is_ready: pod.is_ready() })
    };
    pods.into_iter().map(pair).collect()
}

/// Made from the template, with what its controller and webhooks gave the old pod.
fn successor(snapshot: &Snapshot, old: &Pod, subject: &Subject, workload: &Workload) -> Pod {
    let mut spec = subject.admitted(snapshot, old, subject.changes.applied_to(subject.spec));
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
