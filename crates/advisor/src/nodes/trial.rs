//! Tries a layout: the engine places every pod, and then each loss and rollout is played out.
//!
//! The scheduler's own scoring picks each node, and ties are drawn by lot. Nothing is preempted.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{iter, panic, thread};

use refit_engine::{Engine, NodeId, PodId};
use refit_model::snapshot::Snapshot;

use super::layout::Layout;
use super::offers::Slot;
use super::orders::{self, Order};
use super::pods::bound_to;
use super::problem::Problem;
use super::{NodesError, Spare, float};

/// More would only try orders whose results are not needed.
const MOST_THREADS: usize = 4;

/// With fewer pods, most layouts fail their first order sooner than a second engine is built.
const PODS_WORTH_A_THREAD: usize = 2000;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Start {
    /// Every pod is placed anew.
    Empty,
    /// Running pods are where they are now, as long as they fit. The layout has every present node.
    InPlace,
}

#[derive(Debug, Clone)]
pub(super) struct Failure {
    pub order: Order,
    /// The members that more nodes would place.
    pub unplaced: Vec<usize>,
}

/// What a layout that passes does not promise.
#[derive(Debug, Clone, Default)]
pub(super) struct Caveats {
    /// The members that a loss or a rollout leaves pending on any number of nodes.
    pub stranded: BTreeSet<usize>,
    /// The giants that had other pods moved.
    pub made_room: BTreeSet<usize>,
}

pub(super) type Outcome = Result<Caveats, Failure>;

/// A layout's nodes, with the pods that belong to them.
pub(super) struct Trial<'a> {
    problem: &'a Problem<'a>,
    start: Start,
    snapshot: Snapshot,
    nodes: Vec<TrialNode<'a>>,
    /// One more node of each offer and zone, which shows whether more would help a pod.
    extras: Vec<TrialNode<'a>>,
    members: HashMap<PodId, usize>,
}

pub(super) struct TrialNode<'a> {
    name: String,
    pub offer: usize,
    pub slot: Slot<'a>,
}

impl<'a> Trial<'a> {
    pub(super) fn new(problem: &'a Problem<'a>, layout: &Layout, start: Start) -> Self {
        let (mut snapshot, mut nodes, mut extras) = (problem.base.clone(), Vec::new(), Vec::new());
        for (index, count) in layout.used() {
            let offer = &problem.offers[index];
            for (number, slot) in offer.slots(count).enumerate() {
                let (name, pods) = match slot {
                    Slot::Present(present) => {
                        let name = present.node.metadata.name.clone();
                        snapshot.nodes.insert(name.clone(), present.node.clone());
                        (name, &present.pods)
                    }
                    Slot::New(zone) => {
                        let (new, name) = (&offer.new[zone], format!("+{index}-{number}"));
                        (new.template.add_node(&mut snapshot, name).name, &new.pods)
                    }
                };
                snapshot.pods.extend(pods.iter().map(|pod| bound_to(pod, &name)));
                nodes.push(TrialNode { name, offer: index, slot });
            }
            for (zone, new) in offer.new.iter().enumerate() {
                let name = new.template.add_node(&mut snapshot, format!("++{index}-{zone}")).name;
                extras.push(TrialNode { name, offer: index, slot: Slot::New(zone) });
            }
        }
        let members = problem.members.iter().enumerate().map(|(index, it)| (it.id, index));
        Self { problem, start, snapshot, nodes, extras, members: members.collect() }
    }

    /// The first of the `orders` that fails decides, however the threads share them.
    pub(super) fn run(&self, orders: &[Order]) -> Result<Outcome, NodesError> {
        let (next, first_failure) = (AtomicUsize::new(0), AtomicUsize::new(orders.len()));
        let take_turn = |run: &mut Run| {
            let turn = next.fetch_add(1, Ordering::Relaxed);
            (turn < first_failure.load(Ordering::Relaxed)).then(|| {
                let outcome = run.try_order(orders[turn]);
                if outcome.is_err() {
                    first_failure.fetch_min(turn, Ordering::Relaxed);
                }
                (turn, outcome)
            })
        };
        let work = |mut run: Run| iter::from_fn(|| take_turn(&mut run)).collect::<Vec<_>>();

        let (mut own, mut outcomes) = (None, BTreeMap::new());
        if self.problem.steady() < PODS_WORTH_A_THREAD {
            outcomes.extend(take_turn(own.insert(Run::new(self)?)));
        }
        let cores = thread::available_parallelism().map_or(1, usize::from);
        let threads = cores.min(MOST_THREADS).min(first_failure.load(Ordering::Relaxed));
        thread::scope(|scope| {
            let others: Vec<_> =
                (1..threads).map(|_| scope.spawn(|| Run::new(self).map(work))).collect();
            outcomes.extend(work(own.map_or_else(|| Run::new(self), Ok)?));
            for other in others {
                outcomes.extend(other.join().unwrap_or_else(|it| panic::resume_unwind(it))?);
            }
            Ok::<_, NodesError>(())
        })?;
        Ok(outcomes.into_values().try_fold(Caveats::default(), |mut all, outcome| {
            let Caveats { stranded, made_room } = outcome?;
            all.stranded.extend(stranded);
            all.made_room.extend(made_room);
            Ok(all)
        }))
    }

    /// The members that find no node even in the kindest order.
    pub(super) fn unplaced(&self) -> Result<Vec<usize>, NodesError> {
        Ok(Run::new(self)?.place(orders::kindest(self.problem)))
    }

    /// Each node with its members, in one order.
    pub(super) fn placement(&self) -> Result<Vec<(&TrialNode<'a>, Vec<usize>)>, NodesError> {
        let mut run = Run::new(self)?;
        run.fill(Order::AS_LISTED);
        Ok(run.nodes.iter().map(|(id, node)| (*node, run.members_on(*id))).collect())
    }
}

/// One thread's engine.
struct Run<'t, 'a> {
    trial: &'t Trial<'a>,
    engine: Engine,
    nodes: Vec<(NodeId, &'t TrialNode<'a>)>,
    extras: Vec<(NodeId, &'t TrialNode<'a>)>,
    caveats: Caveats,
}

impl<'t, 'a> Run<'t, 'a> {
    fn new(trial: &'t Trial<'a>) -> Result<Self, NodesError> {
        let mut engine = trial.problem.engine(&trial.snapshot)?;
        let [nodes, extras] = [&trial.nodes, &trial.extras].map(|nodes| {
            nodes
                .iter()
                .filter_map(|it| Some((engine.find_node(&it.name)?, it)))
                .collect::<Vec<_>>()
        });
        extras.iter().for_each(|(node, _)| drop(engine.remove_node(*node)));
        Ok(Self { trial, engine, nodes, extras, caveats: Caveats::default() })
    }

    fn members_on(&self, node: NodeId) -> Vec<usize> {
        let pods = self.engine.pods_on(node).iter();
        let mut members: Vec<_> =
            pods.filter_map(|it| self.trial.members.get(it).copied()).collect();
        members.sort_unstable();
        members
    }

    fn with_rollback<T>(&mut self, step: impl FnOnce(&mut Self) -> T) -> T {
        let checkpoint = self.engine.checkpoint();
        let result = step(self);
        self.engine.rollback(checkpoint);
        result
    }

    fn try_order(&mut self, order: Order) -> Outcome {
        let unplaced = self.with_rollback(|run| match run.fill(order) {
            (queue, unplaced) if unplaced.is_empty() => run.survive_losses(&queue).err(),
            (_, unplaced) => Some(unplaced),
        });
        let caveats = std::mem::take(&mut self.caveats);
        unplaced.map_or(Ok(caveats), |unplaced| Err(Failure { order, unplaced }))
    }

    /// Returns the members in their order, and those that found no node.
    fn fill(&mut self, order: Order) -> (Vec<usize>, Vec<usize>) {
        let (problem, engine) = (self.trial.problem, &mut self.engine);
        engine.set_tie_break_seed(Some(order.seed));
        let queue = order.queue(problem);
        let mut waiting = queue.clone();
        if self.trial.start == Start::InPlace {
            waiting.retain(|index| {
                let member = &problem.members[*index];
                let own = member.wanted.node().and_then(|name| engine.find_node(name));
                let own = own.filter(|node| {
                    engine
                        .free_on(*node)
                        .into_iter()
                        .zip(&member.needs)
                        .all(|(free, it)| *it <= float(free))
                });
                own.map(|node| engine.place(member.id, node)).is_none()
            });
        }
        (queue, self.place(waiting))
    }

    /// Like the scheduler, it tries a pod again once others have been placed. Returns what is left.
    fn place(&mut self, mut queue: Vec<usize>) -> Vec<usize> {
        loop {
            let (mut left, mut has_placed, mut may_make_room) = (Vec::new(), false, true);
            for index in queue {
                let member = &self.trial.problem.members[index];
                let mut node = self.engine.best_fit(member.id);
                if node.is_none() && member.is_giant && may_make_room {
                    node = self.make_room(index, &mut left);
                    may_make_room = node.is_some();
                }
                match node {
                    Some(node) => drop(self.engine.place(member.id, node)),
                    None => left.push(index),
                }
                has_placed |= node.is_some();
            }
            if left.is_empty() || !has_placed {
                return left;
            }
            queue = left;
        }
    }

    /// Takes the smaller pods off a node that the giant then fits, and adds them to the `queue`.
    fn make_room(&mut self, giant: usize, queue: &mut Vec<usize>) -> Option<NodeId> {
        let Problem { members, classes, .. } = self.trial.problem;
        let usable =
            self.nodes.iter().filter(|(_, it)| classes[members[giant].class].contains(&it.offer));
        for node in usable.map(|(node, _)| *node).collect::<Vec<_>>() {
            let mut others = self.members_on(node);
            others.retain(|other| !members[*other].is_giant);
            let checkpoint = self.engine.checkpoint();
            others.iter().for_each(|other| self.engine.evict(members[*other].id));
            if !others.is_empty() && self.engine.fits_on(members[giant].id, node) {
                self.engine.commit(checkpoint);
                self.caveats.made_room.insert(giant);
                queue.append(&mut others);
                return Some(node);
            }
            self.engine.rollback(checkpoint);
        }
        None
    }

    /// Each is a lost zone or none, and the lost nodes. The fullest nodes come first.
    fn losses(&self) -> Vec<(Option<&'a str>, Vec<NodeId>)> {
        let problem = self.trial.problem;
        let (mut zones, mut singles) = (BTreeMap::<_, Vec<_>>::new(), Vec::new());
        for (id, node) in self.nodes.iter().filter(|_| problem.spare != Spare::None) {
            let zone = self.zone_of(node).filter(|_| problem.spare == Spare::Zone);
            if zone.is_some() {
                zones.entry(zone).or_default().push(*id);
            }
            // A pool in one zone cannot survive its loss, and keeps room for a node's instead.
            if zone.is_none() || problem.offers[node.offer].new.len() == 1 {
                singles.push(*id);
            }
        }
        singles.sort_by_cached_key(|node| Reverse(self.engine.node_use(*node).cpu.requested));
        zones.into_iter().chain(singles.into_iter().map(|node| (None, vec![node]))).collect()
    }

    fn zone_of(&self, node: &TrialNode) -> Option<&'a str> {
        let problem = self.trial.problem;
        problem.families[problem.offers[node.offer].family].zones[node.slot.zone()]
    }

    /// The error is the members that more nodes would have placed.
    fn survive_losses(&mut self, queue: &[usize]) -> Result<(), Vec<usize>> {
        let problem = self.trial.problem;
        let mut turns = vec![0; queue.len()];
        queue.iter().enumerate().for_each(|(turn, member)| turns[*member] = turn);
        // In a large cluster, rollouts follow only the worst losses of each offer.
        let surge = problem.members.len() - problem.steady();
        let with_rollouts =
            (queue.len().max(2000) / surge.max(1) / self.extras.len().max(1)).max(4);
        let offer_of: HashMap<_, _> = self.nodes.iter().map(|(id, it)| (*id, it.offer)).collect();
        let mut seen = vec![0; problem.offers.len()];

        for (zone, nodes) in self.losses() {
            let seen = &mut seen[offer_of[&nodes[0]]];
            *seen += 1;
            let has_rollouts = zone.is_some() || *seen <= with_rollouts;
            self.with_rollback(|run| {
                let mut displaced: Vec<_> =
                    nodes.iter().flat_map(|it| run.members_on(*it)).collect();
                displaced.sort_unstable_by_key(|member| turns[*member]);
                nodes.iter().for_each(|node| drop(run.engine.remove_node(*node)));
                run.place_after_loss(displaced, zone)?;
                problem.rollouts.iter().filter(|_| has_rollouts).try_for_each(|rollout| {
                    run.with_rollback(|run| run.place_after_loss(rollout.clone().collect(), zone))
                })
            })?;
        }
        Ok(())
    }

    /// A pod that would fit no further node either is stranded, which is not the layout's fault.
    fn place_after_loss(
        &mut self,
        queue: Vec<usize>,
        zone: Option<&str>,
    ) -> Result<(), Vec<usize>> {
        let left = self.place(queue);
        if left.is_empty() {
            return Ok(());
        }
        let Problem { members, classes, .. } = self.trial.problem;
        let mut extras = self.extras.clone();
        extras.retain(|(_, node)| zone.is_none() || self.zone_of(node) != zone);
        let (curable, stranded): (Vec<usize>, Vec<usize>) = self.with_rollback(|run| {
            extras.iter().for_each(|(node, _)| run.engine.restore_node(*node));
            left.into_iter().partition(|index| {
                let member = &members[*index];
                let mut usable =
                    extras.iter().filter(|(_, it)| classes[member.class].contains(&it.offer));
                usable.any(|(node, _)| run.engine.fits_on(member.id, *node))
            })
        });
        self.caveats.stranded.extend(stranded);
        if curable.is_empty() { Ok(()) } else { Err(curable) }
    }
}
