//! Makes room for a resize by moving other pods: as few as possible, of the lowest priority.

use std::collections::{BTreeMap, BTreeSet};

use refit_engine::PodTable;
use refit_model::drain::{Method, PodOwner, Scope};
use refit_model::objects::{Pod, Taint};
use refit_model::plan::{Finding, Findings, Plan};
use refit_model::snapshot::Snapshot;
use refit_model::{Code, Kind, ObjectRef, Quantity, Resource};

use super::index::SnapshotIndex;
use super::unschedulable::format_shortfall;
use super::{Drain, Options, cordon};
use crate::simulator::{Simulator, SimulatorError};

/// The cpu and the memory that a node lacks once the pods on it have grown. Below zero it has that
/// much to spare.
pub(crate) type Shortfall = [Quantity; 2];

fn is_short(shortfall: &Shortfall) -> bool {
    shortfall.iter().any(|amount| amount.is_positive())
}

fn allocated_to(pod: &Pod) -> Shortfall {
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
    let mut to_cordon: BTreeSet<String> = shortfalls
        .iter()
        .filter(|(_, shortfall)| is_short(shortfall))
        .map(|(node, _)| node.clone())
        .collect();
    // The resize and the move run side by side, and only one may act on a workload.
    let resized = snapshot.pods.iter().filter(|pod| growing.contains(&pod.key()));
    let resized: BTreeSet<PodOwner> = resized.map(PodOwner::of).collect();
    loop {
        let mut cordoned = snapshot.clone();
        cordon(&mut cordoned, &to_cordon);
        let (mut simulator, index) =
            (Simulator::of(&cordoned, other_pods())?, SnapshotIndex::new(&cordoned));
        let mut chooser =
            PodChooser { simulator: &mut simulator, index: &index, to_cordon: &to_cordon, options };

        let (mut chosen, mut blockers) = (Vec::new(), Vec::new());
        for (node, shortfall) in shortfalls.iter().filter(|(_, shortfall)| is_short(shortfall)) {
            let others =
                index.pods_on(node).iter().filter(|pod| !resized.contains(&PodOwner::of(pod)));
            match chooser.choose(others.copied().collect(), *shortfall) {
                Ok(pods) => chosen.extend(pods),
                Err(left) => blockers.push(no_room_blocker(node, left)),
            }
        }
        if !blockers.is_empty() {
            let mut plan = Plan::default();
            plan.findings.blockers.extend(blockers);
            return Ok(plan);
        }
        let drain = chooser.evaluate(chosen);

        // The scheduler does not know what is about to grow, so cordon any node that would be
        // overcommitted.
        let mut after = shortfalls.clone();
        for member in drain.groups.iter().flat_map(|group| &group.members) {
            let Some((node, Ok(pod))) = member.destination.zip(member.replacement.clone()) else {
                continue;
            };
            if let Some(shortfall) = after.get_mut(&simulator.engine.node(node).metadata.name) {
                shortfall
                    .iter_mut()
                    .zip(simulator.engine.requests_of(pod))
                    .for_each(|(short, asked)| *short += asked);
            }
        }
        let overcommitted: Vec<String> = after
            .into_iter()
            .filter(|(node, shortfall)| is_short(shortfall) && !to_cordon.contains(node))
            .map(|(node, _)| node)
            .collect();
        if overcommitted.is_empty() {
            let mut plan = drain.into_plan(&simulator, &index, options);
            plan.findings.warnings.extend(competing_pod_warnings(snapshot, &to_cordon));
            return Ok(plan);
        }
        to_cordon.extend(overcommitted);
    }
}

/// The cordon keeps the room from all pending pods but those that tolerate it.
fn competing_pod_warnings(
    snapshot: &Snapshot,
    to_cordon: &BTreeSet<String>,
) -> impl Iterator<Item = Finding> {
    let nodes = to_cordon.iter().filter_map(|name| snapshot.nodes.get(name));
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

fn no_room_blocker(node: &str, left: Shortfall) -> Finding {
    let message = format!(
        "{} would be missing even with every pod moved that safely can be",
        format_shortfall(Resource::ALL.into_iter().zip(left))
    );
    let fix =
        format!("ask for less, or see what holds the others with `refit drain {node} --dry-run`");
    Finding::new(Code::NodeRoom, ObjectRef::new(Kind::Node, "", node), message).fix(fix)
}

struct PodChooser<'a, 'b, 'c> {
    simulator: &'b mut Simulator<'c>,
    index: &'b SnapshotIndex<'a>,
    to_cordon: &'b BTreeSet<String>,
    options: &'b Options,
}

impl<'a> PodChooser<'a, '_, '_> {
    fn evaluate(&mut self, pods: Vec<&'a Pod>) -> Drain<'a> {
        Drain::evaluate(
            self.simulator,
            self.index,
            self.to_cordon.clone(),
            Scope::Room,
            pods,
            self.options,
        )
    }

    /// Whether the pod can move with no downtime, no lost work and a known destination.
    fn can_move(&mut self, pod: &'a Pod) -> bool {
        let is_safe = |drain: Drain| {
            let Findings { warnings, blockers, unknowns } = &drain.findings;
            let is_risky = warnings
                .iter()
                .any(|found| matches!(found.code, Code::ToleratesCordon | Code::RecreateOverlap));
            let is_certain = blockers.is_empty()
                && !is_risky
                && unknowns.iter().all(|found| found.pods.is_empty());
            is_certain
                && drain.groups.iter().all(|group| {
                    matches!(group.method, Method::StartFirst | Method::StopFirst)
                        && !group.has_downtime()
                        && group.members.iter().all(|member| member.destination.is_some())
                })
        };
        pod.is_active() && !pod.belongs_to_node() && is_safe(self.evaluate(vec![pod]))
    }

    /// The error is what would still be lacking.
    fn choose(
        &mut self,
        mut pods: Vec<&'a Pod>,
        shortfall: Shortfall,
    ) -> Result<Vec<&'a Pod>, Shortfall> {
        pods.sort_by_key(|pod| (pod.spec.priority.unwrap_or(0), pod.name()));
        let (mut movable, mut outcome) = (Vec::new(), Err(shortfall));
        for equals in
            pods.chunk_by(|a, b| a.spec.priority.unwrap_or(0) == b.spec.priority.unwrap_or(0))
        {
            movable.extend(equals.iter().copied().filter(|pod| self.can_move(pod)));
            outcome = fewest_pods_covering(movable.clone(), shortfall);
            if outcome.is_ok() {
                break;
            }
        }
        outcome
    }
}

/// Greedily picks the pod that covers most of the shortfall, until none is left. Ties go to the
/// lowest priority, then to the smallest pod.
pub(crate) fn fewest_pods_covering(
    mut pods: Vec<&Pod>,
    mut shortfall: Shortfall,
) -> Result<Vec<&Pod>, Shortfall> {
    let mut chosen = Vec::new();
    while is_short(&shortfall) {
        let covered = |pod: &Pod| -> i128 {
            let shares =
                shortfall.iter().zip(allocated_to(pod)).filter(|(short, _)| short.is_positive());
            shares.map(|(short, held)| 1_000_000 * held.min(*short).millis() / short.millis()).sum()
        };
        let useful = pods.iter().enumerate().filter(|(_, pod)| covered(pod) > 0);
        let best = useful.min_by_key(|(_, pod)| {
            (-covered(pod), pod.spec.priority.unwrap_or(0), allocated_to(pod))
        });
        let pod = pods.remove(best.ok_or(shortfall)?.0);
        shortfall
            .iter_mut()
            .zip(allocated_to(pod))
            .for_each(|(short, held)| *short = *short - held);
        chosen.push(pod);
    }
    Ok(chosen)
}
