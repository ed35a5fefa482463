//! Makes room for a resize by moving other pods: the least important, and of those the fewest.

use std::collections::{BTreeMap, BTreeSet};

use refit_engine::PodTable;
use refit_model::drain::{Method, PodOwner, Scope};
use refit_model::objects::{Pod, Taint};
use refit_model::plan::{Finding, Findings, Plan};
use refit_model::snapshot::Snapshot;
use refit_model::{Code, Kind, ObjectRef, Quantity, Resource};

use super::index::SnapshotIndex;
use super::misfit::shortfall;
use super::{Drain, Options, cordon};
use crate::simulator::{Simulator, SimulatorError};

/// The cpu and the memory that a node lacks once the pods on it have grown. Below zero it has that
/// much to spare.
pub(crate) type Shortfall = [Quantity; 2];

fn is_short(shortfall: &Shortfall) -> bool {
    shortfall.iter().any(|amount| amount.is_positive())
}

fn held_by(pod: &Pod) -> Shortfall {
    Resource::ALL.map(|resource| pod.allocated(resource))
}

/// `shortfalls` has every node on which a pod grows, and `growing` has those pods' keys.
/// `other_pods` gives those that are not in the snapshot.
pub(crate) fn make_room(
    snapshot: &Snapshot,
    other_pods: impl Fn() -> PodTable,
    shortfalls: &BTreeMap<String, Shortfall>,
    growing: &BTreeSet<String>,
    options: &Options,
) -> Result<Plan, SimulatorError> {
    let mut closed: BTreeSet<String> = shortfalls
        .iter()
        .filter(|(_, lack)| is_short(lack))
        .map(|(node, _)| node.clone())
        .collect();
    // The resize and the move run side by side, and only one may act on a workload.
    let resized = snapshot.pods.iter().filter(|pod| growing.contains(&pod.key()));
    let resized: BTreeSet<PodOwner> = resized.map(PodOwner::of).collect();
    loop {
        let mut cordoned = snapshot.clone();
        cordon(&mut cordoned, &closed);
        let (mut simulator, index) =
            (Simulator::of(&cordoned, other_pods())?, SnapshotIndex::new(&cordoned));
        let mut chooser =
            Chooser { simulator: &mut simulator, index: &index, closed: &closed, options };

        let (mut chosen, mut blockers) = (Vec::new(), Vec::new());
        for (node, lack) in shortfalls.iter().filter(|(_, lack)| is_short(lack)) {
            let others =
                index.pods_on(node).iter().filter(|pod| !resized.contains(&PodOwner::of(pod)));
            match chooser.choose(others.copied().collect(), *lack) {
                Ok(pods) => chosen.extend(pods),
                Err(left) => blockers.push(hopeless(node, left)),
            }
        }
        if !blockers.is_empty() {
            let mut plan = Plan::default();
            plan.findings.blockers.extend(blockers);
            return Ok(plan);
        }
        let drain = chooser.judge(chosen);

        // The scheduler does not know what is about to grow, so a node that needs its room is closed too.
        let mut after = shortfalls.clone();
        for member in drain.movers.iter().flat_map(|mover| &mover.members) {
            let Some((node, Ok(pod))) = member.destination.zip(member.replacement.clone()) else {
                continue;
            };
            if let Some(lack) = after.get_mut(&simulator.engine.node(node).metadata.name) {
                lack.iter_mut()
                    .zip(simulator.engine.requests_of(pod))
                    .for_each(|(lack, asked)| *lack += asked);
            }
        }
        let crowded: Vec<String> = after
            .into_iter()
            .filter(|(node, lack)| is_short(lack) && !closed.contains(node))
            .map(|(node, _)| node)
            .collect();
        if crowded.is_empty() {
            let mut plan = drain.into_plan(&simulator, &index, options);
            plan.findings.warnings.extend(rivals(snapshot, &closed));
            return Ok(plan);
        }
        closed.extend(crowded);
    }
}

/// The cordon keeps the room from all pending pods but those that tolerate it.
fn rivals(snapshot: &Snapshot, closed: &BTreeSet<String>) -> impl Iterator<Item = Finding> {
    let nodes = closed.iter().filter_map(|name| snapshot.nodes.get(name));
    nodes.flat_map(|node| {
        let pending = snapshot
            .pods
            .iter()
            .filter(|pod| pod.is_active() && !pod.is_scheduled() && pod.spec.selects(node))
            .filter(|pod| Taint::cordon().is_tolerated_by(&pod.spec.tolerations));
        let message =
            "a pending pod tolerates the cordon and could take the room, which would roll the resize back";
        pending.map(move |pod| {
            Finding::new(Code::PendingPods, node.metadata.object(Kind::Node), message).pod(&pod.key())
        })
    })
}

fn hopeless(node: &str, left: Shortfall) -> Finding {
    let message = format!(
        "{} would be missing even with every pod moved that safely can be",
        shortfall(Resource::ALL.into_iter().zip(left))
    );
    let fix =
        format!("ask for less, or see what holds the others with `refit drain {node} --dry-run`");
    Finding::new(Code::NodeRoom, ObjectRef::new(Kind::Node, "", node), message).fix(fix)
}

struct Chooser<'a, 'b, 'c> {
    simulator: &'b mut Simulator<'c>,
    index: &'b SnapshotIndex<'a>,
    closed: &'b BTreeSet<String>,
    options: &'b Options,
}

impl<'a> Chooser<'a, '_, '_> {
    fn judge(&mut self, pods: Vec<&'a Pod>) -> Drain<'a> {
        Drain::judge(
            self.simulator,
            self.index,
            self.closed.clone(),
            Scope::Room,
            pods,
            self.options,
        )
    }

    /// With no downtime, no lost work and a known destination.
    fn can_move(&mut self, pod: &'a Pod) -> bool {
        let is_safe = |drain: Drain| {
            let Findings { warnings, blockers, unknowns } = &drain.findings;
            let is_risky = warnings
                .iter()
                .any(|found| matches!(found.code, Code::ToleratesCordon | Code::RecreateOverlap));
            let is_sure = blockers.is_empty()
                && !is_risky
                && unknowns.iter().all(|found| found.pods.is_empty());
            is_sure
                && drain.movers.iter().all(|mover| {
                    matches!(mover.method, Method::StartFirst | Method::StopFirst)
                        && mover.members.iter().all(|member| member.destination.is_some())
                })
        };
        pod.is_active() && !pod.belongs_to_node() && is_safe(self.judge(vec![pod]))
    }

    /// The error is what would still be lacking.
    fn choose(
        &mut self,
        mut pods: Vec<&'a Pod>,
        lack: Shortfall,
    ) -> Result<Vec<&'a Pod>, Shortfall> {
        pods.sort_by_key(|pod| (pod.spec.priority.unwrap_or(0), pod.name()));
        let (mut movable, mut outcome) = (Vec::new(), Err(lack));
        for equals in
            pods.chunk_by(|a, b| a.spec.priority.unwrap_or(0) == b.spec.priority.unwrap_or(0))
        {
            movable.extend(equals.iter().copied().filter(|pod| self.can_move(pod)));
            outcome = fewest_pods_covering(movable.clone(), lack);
            if outcome.is_ok() {
                break;
            }
        }
        outcome
    }
}

/// Takes the pod that covers most of what is lacking, and of those that cover it alike the least
/// important and smallest, until nothing is.
pub(crate) fn fewest_pods_covering(
    mut pods: Vec<&Pod>,
    mut lack: Shortfall,
) -> Result<Vec<&Pod>, Shortfall> {
    let mut chosen = Vec::new();
    while is_short(&lack) {
        let covered = |pod: &Pod| -> i128 {
            let shares = lack.iter().zip(held_by(pod)).filter(|(lack, _)| lack.is_positive());
            shares.map(|(lack, held)| 1_000_000 * held.min(*lack).millis() / lack.millis()).sum()
        };
        let useful = pods.iter().enumerate().filter(|(_, pod)| covered(pod) > 0);
        let best = useful
            .min_by_key(|(_, pod)| (-covered(pod), pod.spec.priority.unwrap_or(0), held_by(pod)));
        let pod = pods.remove(best.ok_or(lack)?.0);
        lack.iter_mut().zip(held_by(pod)).for_each(|(lack, held)| *lack = *lack - held);
        chosen.push(pod);
    }
    Ok(chosen)
}
