//! What a person could do about the pods that an outage leaves stuck: add nodes, and mark the dead
//! ones out of service.

use std::collections::{BTreeMap, BTreeSet};

use refit_engine::{Engine, PodId};
use refit_model::Code;
use refit_model::objects::{Node, Selector, Taint};
use refit_model::outage::{Cure, Fate, NodesNeeded, Outage};
use refit_model::plan::Finding;
use refit_model::pool::{self, ZONE, pool_of};
use refit_model::snapshot::Snapshot;

use super::Failure;
use super::node_controller::is_control_plane;
use super::recovery::{Displaced, Recovery};
use crate::node_template::{NewNode, NodeTemplate};
use crate::scheduling::autoscale::{Autoscaling, PoolSizes};
use crate::simulator::{CandidateNode, Simulator, scale_up};

/// Pods do not pack as tightly again, and some may have been pending already.
const EXTRA_SPARES: usize = 3;

/// For each pool whose spare nodes ran out, the most older pods that were left pending.
pub(in crate::scheduling) type Shortfall = BTreeMap<String, usize>;

/// The spare nodes that each zone of a pool gets for the pods that were pending before the outage.
#[derive(Default)]
pub(in crate::scheduling) struct SparesForOlder(BTreeMap<String, usize>);

impl SparesForOlder {
    /// A pod needs one node at most. Most need far less, so the number grows in steps.
    pub(in crate::scheduling) fn make_up(&mut self, shortfall: Shortfall) {
        for (pool, pods) in shortfall {
            let count = self.0.entry(pool).or_default();
            *count += pods.min(100 + 3 * *count);
        }
    }
}

/// The nodes that a cure may choose from: for each zone of each pool, the pool, a template and a
/// count. They must be known beforehand, as an engine cannot grow.
#[derive(Default)]
pub(in crate::scheduling) struct SpareNodes(Vec<(String, NodeTemplate, usize)>);

impl SpareNodes {
    /// Each zone of a pool can make up for all that the pool loses. All pools together can make up
    /// twice for the largest outage, in case the pool itself is out.
    pub(in crate::scheduling) fn plan(
        snapshot: &Snapshot,
        label: Option<&str>,
        failures: &[Failure],
        for_older: &SparesForOlder,
    ) -> Self {
        let mut most_lost = BTreeMap::<&str, usize>::new();
        for failure in failures {
            let lost = failure.nodes.names.iter().filter_map(|name| snapshot.nodes.get(name));
            for (pool, nodes) in by_pool(lost, label) {
                let most = most_lost.entry(pool).or_default();
                *most = nodes.len().max(*most);
            }
        }
        let mut groups = Vec::new();
        let workers = snapshot.nodes.values().filter(|node| !is_control_plane(node));
        for (pool, nodes) in by_pool(workers, label) {
            for (_, mut template) in NodeTemplate::by_zone(nodes.iter().copied()).into_values() {
                template.retain_shared(&nodes);
                groups.push((pool.to_owned(), template, most_lost.get(pool).copied().unwrap_or(0)));
            }
        }
        let largest = failures.iter().map(|failure| failure.nodes.names.len()).max().unwrap_or(0);
        let share = (2 * largest).div_ceil(groups.len().max(1));
        for (pool, _, count) in &mut groups {
            *count = share.max(*count) + EXTRA_SPARES + for_older.0.get(pool).unwrap_or(&0);
        }
        Self(groups)
    }

    pub(in crate::scheduling) fn add_to(self, snapshot: &mut Snapshot) -> Vec<NewNode> {
        let mut added = Vec::new();
        for (pool, template, count) in self.0 {
            for _ in 0..count {
                // No real node has such a name.
                added.push(template.add_node(snapshot, format!("{pool} spare {}", added.len())));
            }
        }
        added
    }
}

/// Scales up for the `waiting` pods, and takes the nodes that it chose out of `spares`.
fn take_spares(
    simulator: &mut Simulator,
    spares: &mut Vec<CandidateNode>,
    waiting: &mut Vec<PodId>,
    allowance: impl Fn(&str) -> usize,
) -> Vec<CandidateNode> {
    let gained = scale_up::grow(simulator, spares, waiting, allowance, |_| None);
    let turns: BTreeMap<_, usize> = gained.iter().map(|(node, _)| node.id).zip(0..).collect();
    let mut taken: Vec<_> = spares.extract_if(.., |spare| turns.contains_key(&spare.id)).collect();
    taken.sort_by_key(|node| turns[&node.id]);
    taken
}

fn by_pool<'a>(
    nodes: impl Iterator<Item = &'a Node>,
    label: Option<&str>,
) -> BTreeMap<&'a str, Vec<&'a Node>> {
    let mut pools = BTreeMap::<_, Vec<_>>::new();
    nodes.for_each(|node| pools.entry(pool_of(node, label)).or_default().push(node));
    pools
}

/// How far an autoscaler could go towards a cure. Dead nodes still count in their pool's size.
pub(in crate::scheduling) struct Limits<'a> {
    autoscaling: &'a Autoscaling,
    sizes: PoolSizes,
}

impl<'a> Limits<'a> {
    pub(in crate::scheduling) fn new(autoscaling: &'a Autoscaling, engine: &Engine) -> Self {
        Self { autoscaling, sizes: autoscaling.pool_sizes(engine) }
    }

    fn allowance(&self, pool: &str) -> usize {
        self.autoscaling.allowance(&self.sizes, pool)
    }

    /// For each pool whose bounds are too tight for some cure, the size that would do for all.
    pub(in crate::scheduling) fn exceeded_by(&self, outages: &[Outage]) -> Vec<Finding> {
        let mut most = BTreeMap::<&str, usize>::new();
        for cure in outages.iter().flat_map(|outage| &outage.cure) {
            for zones in cure.nodes.chunk_by(|one, other| one.pool == other.pool) {
                let most = most.entry(&zones[0].pool).or_default();
                *most = zones.iter().map(|needed| needed.count).sum::<usize>().max(*most);
            }
        }
        most.retain(|pool, count| *count > self.allowance(pool));
        let finding = |(pool, count): (&str, usize)| {
            let size = self.sizes.get(pool).copied().unwrap_or(0);
            let (bounds, needed) = (self.autoscaling.bounds(pool), size + count);
            let (limit, min) = if bounds.min > bounds.max {
                ("it is not autoscaled".to_owned(), size)
            } else {
                (format!("its maximum is {}", bounds.max), bounds.min as usize)
            };
            let message = format!("a cure takes it to {needed} nodes, dead ones included; {limit}");
            Finding::new(Code::AtMaximum, pool::object(pool), message)
                .fix(format!("allow that with --bounds {pool}={min}:{needed}"))
        };
        most.into_iter().map(finding).collect()
    }
}

impl Recovery<'_, '_, '_> {
    /// A new node that one of the `lost_by` selectors matches would be lost too, so none is added.
    pub(super) fn cure(&mut self, lost_by: &[Selector]) -> Option<Cure> {
        let stuck: Vec<usize> =
            (0..self.pods.len()).filter(|index| self.pods[*index].fate.is_stuck()).collect();
        if stuck.is_empty() {
            return None;
        }
        let engine = &self.outages.simulator.engine;
        let is_usable = |spare: &mut CandidateNode| {
            !lost_by.iter().any(|selector| selector.matches(&engine.node(spare.id).metadata.labels))
        };
        let mut usable: Vec<_> = self.outages.spares.extract_if(.., is_usable).collect();

        let mut added = Vec::new();
        let with_nodes = self.try_nodes(&stuck, &mut usable, &mut added, false);
        self.mark_out_of_service(&stuck);
        let with_both = self.try_nodes(&stuck, &mut usable, &mut added, true);

        self.outages.spares.extend(usable.into_iter().chain(added));
        self.outages.spares.sort_by_key(|spare| spare.id);
        let best =
            if with_both.pods.len() > with_nodes.pods.len() { with_both } else { with_nodes };
        (!best.pods.is_empty()).then_some(best)
    }

    fn unplaced(&self, stuck: &[usize]) -> Vec<PodId> {
        let replacements = stuck.iter().filter_map(|index| self.pods[*index].replacement);
        replacements.filter(|pod| self.outages.simulator.engine.node_of(*pod).is_none()).collect()
    }

    /// Places those that fit as things are.
    fn retry(&mut self, stuck: &[usize]) {
        let (unplaced, mut refused) = (self.unplaced(stuck), None);
        let engine = &mut self.outages.simulator.engine;
        for pod in unplaced {
            if !refused.is_some_and(|other| engine.are_equivalent(pod, other)) {
                match engine.best_fit(pod) {
                    Some(node) => drop(engine.place(pod, node)),
                    None => refused = Some(pod),
                }
            }
        }
    }

    /// Adds nodes for the stuck pods, which stay `added`, and says what that comes to.
    fn try_nodes(
        &mut self,
        stuck: &[usize],
        usable: &mut Vec<CandidateNode>,
        added: &mut Vec<CandidateNode>,
        out_of_service: bool,
    ) -> Cure {
        // Pools that may grow come first. If they are not enough, the bounds have to give.
        for limits in self.outages.limits.map(Some).into_iter().chain([None]) {
            let mut waiting = self.unplaced(stuck);
            let allowance = |pool: &str| {
                let so_far = added.iter().filter(|node| node.pool == pool).count();
                limits.map_or(usize::MAX, |limits| limits.allowance(pool).saturating_sub(so_far))
            };
            let gained = take_spares(self.outages.simulator, usable, &mut waiting, allowance);
            if !gained.is_empty() {
                added.extend(gained);
                self.retry(stuck);
            }
        }

        let (checkpoint, for_stuck) = (self.outages.simulator.engine.checkpoint(), added.len());
        self.make_room_for_older(usable, added);
        let cure = self.summarize(stuck, added, out_of_service);
        self.outages.simulator.engine.rollback(checkpoint);
        usable.extend(added.drain(for_stuck..));
        usable.sort_by_key(|spare| spare.id);
        cure
    }

    /// Pods that were pending before would take the `added` nodes first, so more of the same are
    /// needed. Those that wait for some other kind of node are no part of the cure.
    fn make_room_for_older(
        &mut self,
        usable: &mut Vec<CandidateNode>,
        added: &mut Vec<CandidateNode>,
    ) {
        let (engine, mut waiting) = (&mut self.outages.simulator.engine, Vec::new());
        for pod in self.outages.already_pending.iter().copied() {
            match added.iter().find(|node| engine.fits_on(pod, node.id)) {
                Some(node) => drop(engine.place(pod, node.id)),
                None => waiting.push(pod),
            }
        }
        let kinds: BTreeSet<_> = added.iter().map(|node| pool_and_zone(engine, node)).collect();
        let is_alike = |spare: &mut CandidateNode| kinds.contains(&pool_and_zone(engine, spare));
        let mut alike: Vec<_> = usable.extract_if(.., is_alike).collect();
        let gained = take_spares(self.outages.simulator, &mut alike, &mut waiting, |_| usize::MAX);
        if !waiting.is_empty() {
            let engine = &self.outages.simulator.engine;
            let left: BTreeSet<_> = alike.iter().map(|node| pool_and_zone(engine, node)).collect();
            for (pool, _) in kinds.difference(&left) {
                let most = self.outages.shortfall.entry(pool.clone()).or_default();
                *most = waiting.len().max(*most);
            }
        }
        added.extend(gained);
        usable.extend(alike);
    }

    /// Force-deletes the pods of the dead nodes that do not tolerate that, and replaces them.
    fn mark_out_of_service(&mut self, stuck: &[usize]) {
        let taint: Taint = Cure::OUT_OF_SERVICE.parse().unwrap_or_default();
        let engine = &mut self.outages.simulator.engine;
        self.terminating.drain(..).for_each(|pod| engine.evict(pod));
        for index in stuck {
            let Displaced { pod, replacement, fate, .. } = self.pods[*index];
            let engine = &mut self.outages.simulator.engine;
            let stays =
                fate == Fate::NotEvicted && taint.is_tolerated_by(engine.tolerations_of(pod));
            if stays || replacement == Some(pod) {
                continue;
            }
            // This also frees its devices.
            engine.evict(pod);
            if matches!(fate, Fate::Terminating | Fate::NotEvicted) {
                self.create_replacement(*index);
            }
        }
        self.retry(stuck);
    }

    fn summarize(&self, stuck: &[usize], added: &[CandidateNode], out_of_service: bool) -> Cure {
        let engine = &self.outages.simulator.engine;
        let (running, down): (Vec<_>, Vec<_>) =
            stuck.iter().map(|index| &self.pods[*index]).partition(|displaced| {
                let node = displaced.replacement.and_then(|pod| engine.node_of(pod));
                node.is_some_and(|node| !self.lost.contains(&node))
                    && (out_of_service || self.held_volume(displaced).is_none())
            });
        let has_its_turn = |Displaced { replica: own, .. }: &&Displaced| {
            own.ordinal.is_none()
                || (down.iter().map(|other| other.replica))
                    .all(|other| other.workload != own.workload || other.ordinal > own.ordinal)
        };
        let pods = running.into_iter().filter(has_its_turn);
        let mut pods: Vec<_> =
            pods.map(|it| engine.pod_name(it.replica.reported_as).to_owned()).collect();
        pods.sort();

        let mut counts = BTreeMap::<_, usize>::new();
        for node in added {
            *counts.entry(pool_and_zone(engine, node)).or_default() += 1;
        }
        let nodes =
            counts.into_iter().map(|((pool, zone), count)| NodesNeeded { pool, zone, count });
        let older =
            self.outages.already_pending.iter().filter(|pod| engine.node_of(**pod).is_some());
        let also_places = older.map(|pod| engine.pod_name(*pod).to_owned()).collect();
        Cure { nodes: nodes.collect(), out_of_service, pods, also_places }
    }
}

fn pool_and_zone(engine: &Engine, node: &CandidateNode) -> (String, Option<String>) {
    (node.pool.clone(), engine.node(node.id).metadata.label(ZONE).map(str::to_owned))
}
