//! How many nodes of one instance type the pods of a pool need.
//!
//! The simulation starts with more nodes than can be needed, and bisects for the fewest on which the
//! drain goes as well. Other pools do not count, as their room may be taken by then.

use std::collections::{BTreeMap, BTreeSet};

use refit_engine::NodeId;
use refit_model::drain::Options;
use refit_model::objects::Node;
use refit_model::plan::{Findings, Plan};
use refit_model::pool::{InstanceType, ZONE};
use refit_model::scheduling::{Share, Use};

use super::PoolError;
use super::node_count::fewest_nodes;
use crate::drain::{self, Drain, DrainTrial, SnapshotIndex};
use crate::node_template::{Capacity, NewNode, NodeTemplate};
use crate::simulator::{Cluster, Simulator};

/// No provider's pool is larger.
pub(super) const MAX_NODES: u32 = 1000;

pub(crate) struct Sizing<'a> {
    pub cluster: &'a Cluster,
    pub old: &'a BTreeSet<String>,
    /// One for each zone. They are used in turn, as providers balance their zones.
    pub templates: Vec<NodeTemplate>,
    pub name: &'a str,
    pub options: &'a Options,
}

pub(crate) struct Outcome {
    /// `None` if some pods fit on no number of them.
    pub needed: Option<u32>,
    pub count: u32,
    pub zones: BTreeMap<String, u32>,
    pub waste: i128,
    /// The drain onto `count` nodes, beside all the other pools.
    pub drain: Plan,
}

impl Sizing<'_> {
    /// `choose` is given the fewest nodes that do as well as any number, and returns the count to plan for.
    pub(crate) fn run(
        &self,
        choose: impl FnOnce(u32) -> u32,
        min_count: u32,
    ) -> Result<Outcome, PoolError> {
        let (mut cluster, mut findings) = (self.cluster.duplicate(), Findings::default());
        let features = cluster.resolve_features(&drain::KINDS, &mut findings)?;
        let moving = cluster.snapshot.pods.iter().filter(|pod| {
            pod.is_active() && !pod.belongs_to_node() && self.old.contains(&pod.spec.node_name)
        });
        let enough = u32::try_from(moving.count().max(1) * self.templates.len())
            .unwrap_or(MAX_NODES)
            .min(MAX_NODES);
        let names = (1..=enough.max(min_count)).map(|number| format!("{}-new-{number}", self.name));
        let new: Vec<NewNode> = names
            .zip(self.templates.iter().cycle())
            .map(|(name, template)| template.add_node(&mut cluster.snapshot, name))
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
        let trial = DrainTrial::new(&mut simulator, &index, self.old, self.options);
        let (fewest, all_fit) = fewest_nodes(&mut simulator, &trial, &ids, enough);
        // It takes as much memory as the drain below.
        drop(trial);

        let count = choose(fewest).min(enough.max(min_count));
        let (taken, surplus) = ids.split_at(ids.len().min(count as usize));
        surplus.iter().for_each(|node| drop(simulator.engine.remove_node(*node)));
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
        drain.findings.append(findings);
        Ok(Outcome {
            needed: all_fit.then_some(fewest),
            count,
            zones,
            waste: self.waste(&simulator, &index, taken),
            drain: super::as_forecast(drain),
        })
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
) -> Result<u32, PoolError> {
    let snapshot = &mut cluster.snapshot;
    let live: Vec<Node> = new.iter().filter_map(|name| snapshot.nodes.remove(name)).collect();
    let Some(first) = live.first() else { return Ok(0) };
    let mut templates: Vec<_> =
        NodeTemplate::by_zone(&live).into_values().map(|(_, template)| template).collect();
    // The new pool may have zones with no node yet.
    let capacity = Capacity::of_live(first, InstanceType::default());
    let old_nodes = old.iter().filter_map(|name| snapshot.nodes.get(name));
    for (zone, (_, template)) in NodeTemplate::by_zone(old_nodes) {
        if templates.iter().all(|template| template.labels.get(ZONE) != zone.as_ref()) {
            templates.push(template.resized(&capacity, |_, _| None));
        }
    }
    // Pods that have landed on them meanwhile count among those that need a place.
    let mut leaving = old.clone();
    leaving.extend(new.iter().cloned());
    snapshot.nodes.extend(live.into_iter().map(|node| (node.metadata.name.clone(), node)));
    Sizing { cluster: &cluster, old: &leaving, templates, name: "refit", options }
        .run(|fewest| fewest, 0)
        .map(|outcome| outcome.count)
}
