//! The scheduler's rules, one module each, under the names of upstream's plugins.
//!
//! A rule gives a [`Filter`], or `None` where it has nothing to say about a pod, and likewise
//! [`Scores`]. What it can work out once for a shape of pod goes into [`Prepared`].

mod balanced_allocation;
mod dynamic_resources;
mod image_locality;
mod inter_pod_affinity;
mod node_affinity;
mod node_declared_features;
mod node_ports;
mod node_resources_fit;
mod node_unschedulable;
mod node_volume_limits;
mod pod_topology_spread;
mod resource_cache;
mod scores;
mod spread_constraints;
mod taint_toleration;
mod volume_binding;
mod volume_restrictions;
mod volume_zone;

pub(crate) use dynamic_resources::{
    forestalls_preemption, request as device_request, reserve as reserve_devices,
};
pub(crate) use inter_pod_affinity::Terms;
pub(crate) use scores::Scores;
pub(crate) use volume_binding::{
    are_bound as are_volumes_bound, bind as bind_volumes, bindings as volume_bindings,
};

use std::mem::take;
use std::sync::Arc;

use refit_model::objects::Node;

use rustc_hash::FxHashMap;

use self::node_affinity::Matched;
use self::spread_constraints::Constraints;
use self::taint_toleration::Tolerated;
use crate::config::{Plugin, Profile};
use crate::cycle::CycleStatus;
use crate::engine::Engine;
use crate::node_set::{NodeId, NodeSet};
use crate::pods::{PodId, Shape};
use crate::reason::Reason;

pub(crate) trait Filter<'a> {
    /// What the scheduler reports for the node: nothing if it passes.
    fn reasons(&self, node: NodeId, found: &mut Vec<Reason<'a>>);

    /// Also those that the scheduler stops short of.
    fn all_reasons(&self, node: NodeId, found: &mut Vec<Reason<'a>>) {
        self.reasons(node, found);
    }

    /// Removes the nodes that have reasons. Rules on the usual path do it with bitsets.
    fn narrow(&self, nodes: &mut NodeSet) -> Result<(), CycleStatus> {
        let mut found = Vec::new();
        nodes.retain(|node| {
            found.clear();
            self.reasons(node, &mut found);
            found.is_empty()
        });
        Ok(())
    }
}

type Boxed<'a> = Option<Box<dyn Filter<'a> + 'a>>;
pub(crate) type Filters<'a> = Vec<(Plugin, Box<dyn Filter<'a> + 'a>)>;
type MakeFilter = for<'a> fn(&Attempt<'a>) -> Result<Boxed<'a>, CycleStatus>;
type Score = fn(&Attempt, &NodeSet) -> Option<Scores>;

const FILTERS: [(Plugin, MakeFilter); 14] = [
    (Plugin::NodeAffinity, node_affinity::named_nodes),
    (Plugin::NodeUnschedulable, node_unschedulable::filter),
    (Plugin::TaintToleration, taint_toleration::filter),
    (Plugin::NodeAffinity, node_affinity::filter),
    (Plugin::NodePorts, node_ports::filter),
    (Plugin::NodeResourcesFit, node_resources_fit::filter),
    (Plugin::VolumeRestrictions, volume_restrictions::filter),
    (Plugin::NodeVolumeLimits, node_volume_limits::filter),
    (Plugin::VolumeBinding, volume_binding::filter),
    (Plugin::VolumeZone, volume_zone::filter),
    (Plugin::PodTopologySpread, pod_topology_spread::filter),
    (Plugin::InterPodAffinity, inter_pod_affinity::filter),
    (Plugin::DynamicResources, dynamic_resources::filter),
    (Plugin::NodeDeclaredFeatures, node_declared_features::filter),
];

const SCORES: [(Plugin, Score); 9] = [
    (Plugin::TaintToleration, taint_toleration::score),
    (Plugin::NodeAffinity, node_affinity::score),
    (Plugin::NodeResourcesFit, node_resources_fit::score),
    (Plugin::VolumeBinding, volume_binding::score),
    (Plugin::PodTopologySpread, pod_topology_spread::score),
    (Plugin::InterPodAffinity, inter_pod_affinity::score),
    (Plugin::DynamicResources, dynamic_resources::score),
    (Plugin::NodeResourcesBalancedAllocation, balanced_allocation::score),
    (Plugin::ImageLocality, image_locality::score),
];

/// The filters that apply to a pod, in order. An error is what a plugin's `PreFilter` would say.
pub(crate) fn filters<'a>(attempt: &Attempt<'a>) -> Result<Filters<'a>, CycleStatus> {
    // A pod that is held never reaches the others.
    dynamic_resources::check_claims_exist(attempt)?;
    let running = FILTERS.iter().filter(|(plugin, _)| {
        attempt.profile.runs(*plugin) && !attempt.prepared.skipped.contains(plugin)
    });
    running
        .filter_map(|(plugin, make)| {
            make(attempt).map(|made| made.map(|filter| (*plugin, filter))).transpose()
        })
        .collect()
}

/// The plugin whose `PreFilter` ends the attempt.
pub(crate) fn halting(attempt: &Attempt) -> Option<Plugin> {
    let mut running = FILTERS.iter().filter(|(plugin, _)| attempt.profile.runs(*plugin));
    running.find(|(_, make)| make(attempt).is_err()).map(|(plugin, _)| *plugin)
}

/// Whether a hard spread constraint of the pod counts pods of that class.
pub(crate) fn spreads_among(engine: &mut Engine, pod: PodId, profile: usize, class: usize) -> bool {
    let constraints = Constraints::of(engine, pod, profile);
    constraints.hard.iter().any(|constraint| engine.census.is_match(class, constraint.peers))
}

/// The scores that apply to a pod, not yet weighted. `feasible` is not empty.
pub(crate) fn scores(
    attempt: &Attempt,
    feasible: &NodeSet,
) -> impl Iterator<Item = (Plugin, Scores)> {
    let weighted = SCORES.iter().filter(|(plugin, _)| attempt.profile.weight(*plugin) > 0);
    weighted.filter_map(|(plugin, score)| Some((*plugin, score(attempt, feasible)?)))
}

/// All that a rule is given.
#[derive(Clone, Copy)]
pub(crate) struct Attempt<'a> {
    engine: &'a Engine,
    pod: PodId,
    shape: &'a Shape,
    prepared: &'a Prepared,
    pub profile: &'a Profile,
}

impl<'a> Attempt<'a> {
    pub(crate) fn new(engine: &'a Engine, pod: PodId, prepared: &'a Prepared) -> Self {
        Self {
            engine,
            pod,
            shape: engine.pods.shape(pod),
            prepared,
            profile: &engine.config.profiles[prepared.profile],
        }
    }

    fn namespace(&self) -> &'a str {
        &self.engine.pods.class(self.pod).namespace
    }

    fn node(&self, node: NodeId) -> &'a Node {
        self.engine.nodes.get(node)
    }
}

/// The filters that only a nominee could give something to say. The scheduler drops a filter that
/// is silent at the start of the attempt, and does not ask again once nominees are added.
fn skipped_despite_nominees(attempt: &Attempt) -> Vec<Plugin> {
    let wakeable: [(Plugin, MakeFilter); 2] = [
        (Plugin::VolumeRestrictions, volume_restrictions::filter),
        (Plugin::InterPodAffinity, inter_pod_affinity::filter),
    ];
    let silent = wakeable.into_iter().filter(|(_, make)| matches!(make(attempt), Ok(None)));
    silent.map(|(plugin, _)| plugin).collect()
}

/// What holds for the whole of one attempt. Most of it is shared by all pods of one shape.
pub(crate) struct Prepared {
    pub profile: usize,
    tolerated: Arc<Tolerated>,
    matched: Arc<Matched>,
    /// The profile's own node affinity.
    enforced: Arc<Matched>,
    spread: Arc<Constraints>,
    terms: Arc<Terms>,
    skipped: Vec<Plugin>,
    /// Where the engine's log stood when the attempt began.
    start: usize,
}

impl Prepared {
    pub(crate) fn of(engine: &mut Engine, pod: PodId, profile: usize) -> Self {
        let mut prepared = Self {
            profile,
            tolerated: Tolerated::of(engine, pod),
            matched: Matched::of(engine, pod),
            enforced: Matched::of_profile(engine, profile),
            spread: Constraints::of(engine, pod, profile),
            terms: Terms::of(engine, pod),
            skipped: Vec::new(),
            start: engine.mark(),
        };
        if !engine.nominations.is_empty() {
            prepared.skipped = skipped_despite_nominees(&Attempt::new(engine, pod, &prepared));
        }
        prepared
    }
}

/// Results by the index of what they were worked out from.
struct Memo<T>(FxHashMap<usize, Arc<T>>);

impl<T> Default for Memo<T> {
    fn default() -> Self {
        Self(FxHashMap::default())
    }
}

/// Looks `key` up in one of the engine's memos, and has `work_out` fill it in the first time.
fn memoised<T>(
    engine: &mut Engine,
    memo: impl Fn(&mut Caches) -> &mut Memo<T>,
    key: usize,
    work_out: impl FnOnce(&mut Engine) -> T,
) -> Arc<T> {
    if let Some(known) = memo(&mut engine.caches).0.get(&key) {
        return Arc::clone(known);
    }
    let result = Arc::new(work_out(engine));
    memo(&mut engine.caches).0.insert(key, Arc::clone(&result));
    result
}

/// What the rules keep between pods.
#[derive(Default)]
pub(crate) struct Caches {
    pub ports: node_ports::PortsInUse,
    resources: resource_cache::ResourceCache,

    tolerated: Memo<Tolerated>,
    matched: Memo<Matched>,
    enforced: Memo<Matched>,
    spread: Memo<Constraints>,
    terms: Memo<Terms>,
}

impl Caches {
    /// For when nodes have come or gone, or their labels or taints have changed.
    pub(crate) fn forget_nodes(&mut self) {
        let (ports, resources) = (take(&mut self.ports), take(&mut self.resources));
        *self = Self { ports, resources, ..Self::default() };
    }

    /// For when Services or controllers have changed.
    pub(crate) fn forget_owners(&mut self) {
        self.spread = Memo::default();
    }
}

/// A filter made of fixed sets of nodes, each rejected for its own reason. The first set that has a
/// node speaks for it.
#[derive(Default)]
struct Bans<'a>(Vec<(NodeSet, Reason<'a>)>);

impl<'a> Bans<'a> {
    fn add(&mut self, nodes: NodeSet, reason: Reason<'a>) {
        self.0.push((nodes, reason));
    }

    fn boxed(self) -> Boxed<'a> {
        if self.0.is_empty() { None } else { Some(Box::new(self)) }
    }

    fn on(&self, node: NodeId) -> impl Iterator<Item = Reason<'a>> {
        self.0
            .iter()
            .filter(move |(banned, _)| banned.contains(node))
            .map(|(_, reason)| reason.clone())
    }
}

impl<'a> Filter<'a> for Bans<'a> {
    fn reasons(&self, node: NodeId, found: &mut Vec<Reason<'a>>) {
        found.extend(self.on(node).next());
    }

    fn all_reasons(&self, node: NodeId, found: &mut Vec<Reason<'a>>) {
        found.extend(self.on(node));
    }

    fn narrow(&self, nodes: &mut NodeSet) -> Result<(), CycleStatus> {
        self.0.iter().for_each(|(banned, _)| nodes.subtract(banned));
        Ok(())
    }
}

/// A filter that judges each node by itself, for the rules that few pods need.
struct EachNode<F>(F);

impl<'a, F: Fn(NodeId) -> Option<Reason<'a>>> Filter<'a> for EachNode<F> {
    fn reasons(&self, node: NodeId, found: &mut Vec<Reason<'a>>) {
        found.extend(self.0(node));
    }
}
