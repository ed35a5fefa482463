//! Simulates a drain's moves in the scheduling engine. kube-scheduler takes replacements as they
//! arrive and breaks ties at random, so several orders are tried. A drain that fits in only some of
//! them is reported as a tight fit.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use refit_engine::{Engine, NodeId, Outcome, PodId};
use refit_model::Code;
use refit_model::drain::{Concurrency, Method};
use refit_model::plan::{Finding, Findings};
use refit_model::words;

use super::unschedulable::{self, UnschedulableReason};
use super::workload_move::{Member, WorkloadMove};
use crate::simulator::{Simulator, cluster_ref};

/// How many orders are tried. Those after the first two are random.
pub(crate) const ORDERS: usize = 8;
pub(crate) const LARGEST_FIRST: usize = 0;
pub(crate) const SMALLEST_FIRST: usize = 1;

/// Pods below this priority are placeholders that exist to be preempted.
const PLACEHOLDERS_BELOW: i32 = 0;

/// The indexes of the groups, and the seed with which the scheduler breaks ties.
pub(super) type Order = (Vec<usize>, Option<u64>);

/// How badly the moves go in one order. Smaller is better.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Cost {
    /// The pods that get no node.
    pub unplaced: usize,
    /// The groups that must stop first for lack of room.
    pub fallbacks: usize,
    /// Those of `unplaced` that cannot be simulated.
    pub unknown: usize,
}

impl Cost {
    pub(crate) const MAX: Self = Self { unplaced: usize::MAX, fallbacks: 0, unknown: 0 };

    pub(crate) fn unschedulable(self) -> usize {
        self.unplaced - self.unknown
    }

    fn add(&mut self, group: &WorkloadMove, result: &GroupResult) {
        let is_unknown = |placement: &&Placement| matches!(placement, Placement::Unknown(_));
        let unknown = result.placements.iter().filter(is_unknown).count();
        self.unplaced += result.unschedulable_pods() + unknown;
        self.fallbacks += usize::from(result.method != group.method);
        self.unknown += unknown;
    }
}

/// The result for one group in one order.
#[derive(Clone)]
struct GroupResult {
    method: Method,
    concurrency: Concurrency,
    /// One for each member.
    placements: Vec<Placement>,
    /// Why a replacement could not start first, if the group fell back to stopping first.
    surge_blocker: Option<UnschedulableReason>,
}

#[derive(Clone)]
enum Placement {
    /// With the names of the pods that it preempts, and the engine's warnings.
    Scheduled(NodeId, Vec<String>, Vec<String>),
    /// It tolerates the cordon and the old node suits it best, but it fits this one too.
    PrefersOldNode(NodeId),
    Unschedulable(Option<UnschedulableReason>),
    Unknown(String),
    NotSimulated,
}

impl GroupResult {
    fn unschedulable_pods(&self) -> usize {
        self.placements
            .iter()
            .filter(|placement| matches!(placement, Placement::Unschedulable(_)))
            .count()
    }
}

/// Sorts the groups, the largest first, and returns the orders to try.
pub(super) fn orders(groups: &mut [WorkloadMove]) -> Vec<Order> {
    groups.sort_by_cached_key(|group| {
        (group.concurrency == Concurrency::Alone, Reverse(group.size()))
    });
    let largest_first: Vec<usize> = (0..groups.len()).collect();
    let mut orders =
        vec![(largest_first.clone(), None), (largest_first.iter().copied().rev().collect(), None)];
    orders.extend((0..).take(ORDERS - orders.len()).map(|seed| {
        let mut order = largest_first.clone();
        fastrand::Rng::with_seed(seed).shuffle(&mut order);
        (order, Some(seed))
    }));
    orders
}

/// Stops once the cost is above `limit`. The simulator is left unchanged.
pub(super) fn cost_up_to(
    simulator: &mut Simulator,
    nodes: &BTreeSet<String>,
    groups: &[WorkloadMove],
    (order, seed): &Order,
    limit: Cost,
) -> Cost {
    MoveSimulation { simulator, nodes, explains: false }.run(groups, order, *seed, limit).1
}

/// For each group's position, the node of each member.
pub(super) type Destinations = Vec<(usize, Vec<Option<NodeId>>)>;

/// Where the groups, which have their nodes, go in another order. `None` unless they move in the
/// same way however the scheduler breaks ties. The simulator is left unchanged.
pub(super) fn destinations_in(
    simulator: &mut Simulator,
    nodes: &BTreeSet<String>,
    groups: &[WorkloadMove],
    order: &[usize],
) -> Option<Destinations> {
    let mut simulation = MoveSimulation { simulator, nodes, explains: false };
    let same_moves = |(index, result): (usize, GroupResult)| {
        let group = &groups[index];
        let nodes = result.placements.iter().map(|placement| match placement {
            Placement::Scheduled(node, ..) | Placement::PrefersOldNode(node) => Some(*node),
            _ => None,
        });
        let nodes: Vec<_> = nodes.collect();
        let is_same = (result.method, result.concurrency) == (group.method, group.concurrency)
            && (nodes.iter().zip(&group.members))
                .all(|(node, member)| node.is_some() == member.destination.is_some());
        is_same.then_some((index, nodes))
    };
    let mut with_seed = |seed| -> Option<Destinations> {
        simulation.run(groups, order, seed, Cost::MAX).0.into_iter().map(same_moves).collect()
    };
    let first = with_seed(None)?;
    (0..).take(ORDERS - 2).all(|seed| with_seed(Some(seed)).is_some()).then_some(first)
}

/// Sets each group's method, concurrency and destinations. The simulator is left unchanged.
pub(super) fn assign_nodes(
    simulator: &mut Simulator,
    nodes: &BTreeSet<String>,
    groups: &mut Vec<WorkloadMove>,
    findings: &mut Findings,
) {
    let orders = orders(groups);
    let mut simulation = MoveSimulation { simulator, nodes, explains: false };
    let costs: Vec<_> =
        orders.iter().map(|(order, seed)| simulation.cost(groups, order, *seed)).collect();
    let Some((best, lowest)) = costs.iter().enumerate().min_by_key(|(_, cost)| **cost) else {
        return;
    };
    let (order, seed) = &orders[best];
    let worse = costs.iter().filter(|cost| *cost > lowest).count();
    if worse > 0 && lowest.0 == 0 {
        groups.iter_mut().for_each(|group| group.concurrency = Concurrency::Alone);
        let is_certain =
            orders.iter().all(|(_, seed)| simulation.cost(groups, order, *seed) <= *lowest);
        let (list, verdict) = if is_certain {
            (&mut findings.warnings, "in an order that fits")
        } else {
            (
                &mut findings.unknowns,
                "and even so it depends on which of equal nodes the scheduler draws",
            )
        };
        let message = format!(
            "it is a tight fit: a replacement finds no node in {worse} of {} orders tried, so pods move \
             one at a time, {verdict}",
            costs.len()
        );
        list.push(Finding::new(Code::TightFit, cluster_ref(), message).fix("add a node first"));
    }

    simulation.explains = true;
    let (results, _) = simulation.run(groups, order, *seed, Cost::MAX);
    let mut remaining: Vec<_> = groups.drain(..).map(Some).collect();
    for (index, result) in results {
        let Some(mut group) = remaining[index].take() else { continue };
        simulation.record(&mut group, result);
        groups.push(group);
    }
}

struct MoveSimulation<'a, 'b> {
    simulator: &'a mut Simulator<'b>,
    /// The nodes that are being drained.
    nodes: &'a BTreeSet<String>,
    /// Whether to find out why a pod has no node, which takes a look at every one.
    explains: bool,
}

impl MoveSimulation<'_, '_> {
    /// How many pods find no node, and how many groups must stop first.
    fn cost(
        &mut self,
        groups: &[WorkloadMove],
        order: &[usize],
        seed: Option<u64>,
    ) -> (usize, usize) {
        let (_, cost) = self.run(groups, order, seed, Cost::MAX);
        (cost.unschedulable(), cost.fallbacks)
    }

    fn run(
        &mut self,
        groups: &[WorkloadMove],
        order: &[usize],
        seed: Option<u64>,
        limit: Cost,
    ) -> (Vec<(usize, GroupResult)>, Cost) {
        let checkpoint = self.simulator.engine.checkpoint();
        self.simulator.engine.set_tie_break_seed(seed);
        let (mut results, mut cost) = (Vec::new(), Cost::default());
        for &index in order {
            let result = self.least_disruptive_move(&groups[index]);
            cost.add(&groups[index], &result);
            results.push((index, result));
            if cost > limit {
                break;
            }
        }
        self.simulator.engine.set_tie_break_seed(None);
        self.simulator.engine.rollback(checkpoint);
        (results, cost)
    }

    /// Moves the group in the first way that leaves no pod without a node, or else in the last.
    fn least_disruptive_move(&mut self, group: &WorkloadMove) -> GroupResult {
        let (mut method, mut concurrency, mut surge_blocker) =
            (group.method, group.concurrency, None);
        loop {
            let checkpoint = self.simulator.engine.checkpoint();
            let result = GroupResult {
                method,
                concurrency,
                placements: self.move_all(&group.members, method, concurrency),
                surge_blocker,
            };
            if result.unschedulable_pods() == 0 {
                self.simulator.engine.commit(checkpoint);
                return result;
            }
            (method, concurrency) = match (method, concurrency) {
                (Method::StartFirst, Concurrency::Together) => (method, Concurrency::OneByOne),
                (Method::StartFirst, _) => (Method::StopFirst, concurrency),
                _ => {
                    self.simulator.engine.commit(checkpoint);
                    return GroupResult { method: group.method, surge_blocker: None, ..result };
                }
            };
            self.simulator.engine.rollback(checkpoint);
            surge_blocker = result.placements.into_iter().find_map(|placement| match placement {
                Placement::Unschedulable(reason) => reason,
                _ => None,
            });
        }
    }

    fn move_all(
        &mut self,
        members: &[Member],
        method: Method,
        concurrency: Concurrency,
    ) -> Vec<Placement> {
        let batch_size =
            if concurrency == Concurrency::Together { members.len().max(1) } else { 1 };
        let (mut placements, mut reason) = (Vec::new(), None);
        for batch in members.chunks(batch_size) {
            let engine = &mut self.simulator.engine;
            for member in batch {
                match (method, member.detached.zip(engine.node_of(member.id))) {
                    (Method::StartFirst, None) => {}
                    (Method::StartFirst, Some((detached, node))) => {
                        engine.evict(member.id);
                        engine.place(detached, node);
                    }
                    _ => engine.evict(member.id),
                }
            }
            for member in batch {
                let Some(Ok(replacement)) = member.replacement else {
                    placements.push(Placement::NotSimulated);
                    continue;
                };
                placements.push(self.place(replacement).unwrap_or_else(|| {
                    // Pods without their own PVCs are all unschedulable for the same reason.
                    if self.explains && (reason.is_none() || member.pod.claims().next().is_some()) {
                        reason = Some(unschedulable::diagnose(
                            &mut self.simulator.engine,
                            self.nodes,
                            replacement,
                            member.pod,
                        ));
                    }
                    Placement::Unschedulable(reason.clone())
                }));
            }
            let old =
                batch.iter().flat_map(|member| member.detached.into_iter().chain([member.id]));
            old.for_each(|pod| self.simulator.engine.evict(pod));
        }
        placements
    }

    fn place(&mut self, pod: PodId) -> Option<Placement> {
        let checkpoint = self.simulator.engine.checkpoint();
        let outcome = self.simulator.try_schedule(pod, PLACEHOLDERS_BELOW);
        let engine = &mut self.simulator.engine;
        let is_elsewhere =
            |engine: &Engine, node| !self.nodes.contains(&engine.node(node).metadata.name);
        if let Some(Outcome::Placed { node, victims, warnings }) = &outcome
            && is_elsewhere(engine, *node)
            && victims.iter().all(|victim| engine.priority_of(*victim) < PLACEHOLDERS_BELOW)
        {
            engine.commit(checkpoint);
            let victims = victims.iter().map(|victim| engine.pod_name(*victim).to_owned());
            return Some(Placement::Scheduled(*node, victims.collect(), warnings.clone()));
        }
        engine.rollback(checkpoint);
        match outcome? {
            Outcome::Unknown(reason) => Some(Placement::Unknown(reason)),
            Outcome::Pending(_) => None,
            Outcome::Placed { .. } => {
                let node = engine
                    .all_fits(pod)
                    .ok()?
                    .into_iter()
                    .find(|node| is_elsewhere(engine, *node))?;
                engine.place(pod, node);
                Some(Placement::PrefersOldNode(node))
            }
        }
    }

    fn record(&self, group: &mut WorkloadMove, result: GroupResult) {
        (group.method, group.concurrency) = (result.method, result.concurrency);
        if let Some(UnschedulableReason { code, message, .. }) = result.surge_blocker {
            group.why_stop_first = Some((code, format!("while the old pod runs, {message}")));
        }
        for (position, placement) in result.placements.into_iter().enumerate() {
            let name = group.members[position].pod.name();
            match placement {
                Placement::Scheduled(node, victims, warnings) => {
                    for warning in warnings {
                        group.warn(group.finding(Code::Unsafe, warning).pod(name));
                    }
                    group.members[position].destination = Some(node);
                    if !victims.is_empty() {
                        let node = &self.simulator.engine.node(node).metadata.name;
                        let message =
                            format!("its replacement preempts {} on {node}", words::list(victims));
                        group.warn(group.finding(Code::Preempts, message).pod(name));
                    }
                }
                Placement::PrefersOldNode(node) => {
                    group.members[position].destination = Some(node);
                    let message = "whether it will leave: it tolerates a cordon, and the old node suits it best";
                    let unknown =
                        group.finding(Code::ToleratesCordon, message).fix("narrow its tolerations");
                    group.findings.unknowns.push(unknown.pod(name));
                }
                Placement::Unschedulable(reason) => group.members[position].unschedulable = reason,
                Placement::Unknown(reason) => {
                    let unknown = group.finding(
                        Code::Scheduling,
                        format!("where its replacement would go: {reason}"),
                    );
                    group.findings.unknowns.push(unknown.pod(name));
                }
                Placement::NotSimulated => {}
            }
        }
    }
}
