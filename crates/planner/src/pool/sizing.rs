//! How many nodes of a size the pods of a pool need.
//!
//! The engine is given more than can be needed, and a drain is played onto fewer and fewer. No other
//! pool is counted on, as its room may be someone else's by then.

use std::collections::{BTreeMap, BTreeSet};

use refit_engine::NodeId;
use refit_model::drain::Options;
use refit_model::objects::Node;
use refit_model::plan::{Findings, Plan};
use refit_model::pool::{InstanceType, ZONE};
use refit_model::scheduling::{Share, Use};

use super::node_model::NodeModel;
use crate::drain::{self, Drain, SnapshotIndex};
use crate::simulator::{Cluster, NewNode, Simulator, new_nodes};

/// No provider's pool is larger.
pub(super) const MOST_NODES: u32 = 1000;

pub(super) struct Sizing<'a> {
    pub cluster: &'a Cluster,
    pub old: &'a BTreeSet<String>,
    /// A new node for each zone. They are taken in turn, as providers balance their zones.
    pub models: Vec<Node>,
    pub name: &'a str,
    pub options: &'a Options,
}

pub(super) struct Outcome {
    /// `None` if some pods fit on no number of them.
    pub needed: Option<u32>,
    pub count: u32,
    pub zones: BTreeMap<String, u32>,
    pub waste: i128,
    /// The drain onto `count` nodes, beside all the other pools.
    pub drain: Plan,
}

/// One of the nodes of each zone.
pub(super) fn one_per_zone<'a>(nodes: &[&'a Node]) -> Vec<&'a Node> {
    let by_zone: BTreeMap<_, _> =
        nodes.iter().rev().map(|node| (node.metadata.label(ZONE), *node)).collect();
    by_zone.into_values().collect()
}

impl Sizing<'_> {
    /// `choose` is given the fewest nodes that do as well as any number, and returns the count to plan for.
    pub(super) fn run(
        &self,
        choose: impl FnOnce(u32) -> u32,
        room_for: u32,
    ) -> Result<Outcome, String> {
        let (mut cluster, mut findings) = (self.cluster.duplicate(), Findings::default());
        let features = cluster.resolve_features(&drain::KINDS, &mut findings)?;
        let moving = cluster.snapshot.pods.iter().filter(|pod| {
            pod.is_active() && !pod.belongs_to_node() && self.old.contains(&pod.spec.node_name)
        });
        let enough = u32::try_from(moving.count().max(1) * self.models.len())
            .unwrap_or(MOST_NODES)
            .min(MOST_NODES);
        let names = (1..=enough.max(room_for)).map(|number| format!("{}-new-{number}", self.name));
        let new: Vec<NewNode> = names
            .zip(self.models.iter().cycle())
            .map(|(name, model)| new_nodes::insert(&mut cluster.snapshot, model, name))
            .collect();
        drain::cordon(&mut cluster.snapshot, self.old);

        let mut simulator =
            Simulator::new(&cluster.snapshot, cluster.pods, features, &cluster.config)?;
        let ids: Vec<NodeId> =
            new.iter().filter_map(|node| simulator.engine.find_node(&node.name)).collect();
        for (node, id) in new.iter().zip(&ids) {
            let daemons = simulator.start_node(node, &[]).into_iter().flatten();
            daemons.for_each(|pod| drop(simulator.engine.place(pod, *id)));
        }
        let index = SnapshotIndex::new(&cluster.snapshot);
        let (fewest_pods_covering, all_fit) =
            self.fewest_pods_covering(&mut simulator, &index, &ids, enough);

        let count = choose(fewest_pods_covering).min(enough.max(room_for));
        let (taken, spare) = ids.split_at(ids.len().min(count as usize));
        spare.iter().for_each(|node| drop(simulator.engine.remove_node(*node)));
        let mut zones = BTreeMap::new();
        for zone in
            taken.iter().filter_map(|node| simulator.engine.node(*node).metadata.label(ZONE))
        {
            *zones.entry(zone.to_owned()).or_default() += 1;
        }
        let mut drain = Drain::of_nodes(&mut simulator, &index, self.old, self.options).into_plan(
            &simulator,
            &index,
            self.options,
        );
        drain.operations.clear();
        drain.findings.append(findings);
        Ok(Outcome {
            needed: all_fit.then_some(fewest_pods_covering),
            count,
            zones,
            waste: self.waste(&simulator, &index, taken),
            drain,
        })
    }

    /// Also returns whether every pod has a node then.
    fn fewest_pods_covering(
        &self,
        simulator: &mut Simulator,
        index: &SnapshotIndex,
        new: &[NodeId],
        enough: u32,
    ) -> (u32, bool) {
        let own: BTreeSet<NodeId> = new.iter().copied().collect();
        let others: Vec<NodeId> =
            simulator.engine.nodes().filter(|node| !own.contains(node)).collect();
        let mut strain = |count: u32| {
            let checkpoint = simulator.engine.checkpoint();
            others.iter().for_each(|node| simulator.engine.set_cordon(*node, true));
            new.iter()
                .skip(count as usize)
                .for_each(|node| drop(simulator.engine.remove_node(*node)));
            let strain = Drain::of_nodes(simulator, index, self.old, self.options).cost();
            simulator.engine.rollback(checkpoint);
            strain
        };
        let least = strain(enough);
        let counts: Vec<u32> = (1..enough).collect();
        let too_few = counts.partition_point(|count| strain(*count) > least);
        (counts.get(too_few).copied().unwrap_or(enough), least.0 == 0)
    }

    fn waste(&self, simulator: &Simulator, index: &SnapshotIndex, taken: &[NodeId]) -> i128 {
        let mut total = Use::default();
        taken.iter().for_each(|node| total += simulator.engine.node_use(*node));
        let mut shares = [total.cpu, total.memory];
        for pod in self
            .old
            .iter()
            .flat_map(|node| index.pods_on(node))
            .filter(|pod| !pod.belongs_to_node())
        {
            for (share, resource) in shares.iter_mut().zip(refit_model::Resource::ALL) {
                share.requested += pod.allocated(resource);
            }
        }
        (100 - shares.map(Share::percent).iter().sum::<i128>() / 2).max(0)
    }
}

/// How many nodes like the live `new` ones the pods of the `old` nodes need.
pub fn nodes_needed(
    mut cluster: Cluster,
    old: &BTreeSet<String>,
    new: &BTreeSet<String>,
    options: &Options,
) -> Result<u32, String> {
    let snapshot = &mut cluster.snapshot;
    let live: Vec<Node> = new.iter().filter_map(|name| snapshot.nodes.remove(name)).collect();
    let Some(first) = live.first() else { return Ok(0) };
    let mut models: Vec<Node> =
        one_per_zone(&live.iter().collect::<Vec<_>>()).into_iter().cloned().collect();
    // The pool may have zones that it has no node in yet.
    let olds: Vec<&Node> = old.iter().filter_map(|name| snapshot.nodes.get(name)).collect();
    for other in one_per_zone(&olds) {
        if models.iter().all(|model| model.metadata.label(ZONE) != other.metadata.label(ZONE)) {
            models.push(
                NodeModel::of_live(first, InstanceType::default()).in_place_of(other, "", "", None),
            );
        }
    }
    // Pods that have landed on them meanwhile count among those that need a place.
    let mut leaving = old.clone();
    leaving.extend(new.iter().cloned());
    snapshot.nodes.extend(live.into_iter().map(|node| (node.metadata.name.clone(), node)));
    Sizing { cluster: &cluster, old: &leaving, models, name: "refit", options }
        .run(|fewest_pods_covering| fewest_pods_covering, 0)
        .map(|outcome| outcome.count)
}
