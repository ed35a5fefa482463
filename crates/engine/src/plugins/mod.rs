//! The scheduler's plugins, one module each, under kube-scheduler's names.
//!
//! A plugin reads the [`ClusterState`] and never changes it. For each pod it returns a [`Filter`]
//! and [`Scores`], or `None` where it does not apply. What it can compute once per pod goes in
//! [`CycleState`].
//!
//! To add one, list it in `Plugin` and in `FILTERS` or `SCORES`. The compiler then asks for its
//! queueing hints.

mod balanced_allocation;
mod dynamic_resources;
mod image_locality;
mod inter_pod_affinity;
mod look_ahead;
mod node_affinity;
mod node_declared_features;
mod node_ports;
pub(crate) mod node_resources_fit;
mod node_unschedulable;
mod node_volume_limits;
mod pod_topology_spread;
mod queueing_hints;
mod resource_cache;
mod scores;
mod taint_toleration;
mod volume_binding;
mod volume_restrictions;
mod volume_zone;

pub(crate) use dynamic_resources::{
    allocation as device_allocation, blocks_preemption, request as device_request,
};
pub use queueing_hints::ClusterEvent;
pub(crate) use queueing_hints::{ChangedPod, EventKind, WaitingPod, may_help, registered_for};
pub(crate) use scores::Scores;
pub use volume_binding::VolumeBindingError;
pub(crate) use volume_binding::{are_bound as are_volumes_bound, bindings as volume_bindings};

use std::sync::Arc;

use refit_model::objects::{Labels, Node};

use self::node_affinity::AffinityMatch;
use self::node_resources_fit::Demand;
use self::resource_cache::ResourceCache;
use self::taint_toleration::TaintMatch;
use crate::config::{Config, Plugin, Profile};
use crate::memo::Memo;
use crate::node_set::{NodeId, NodeSet};
use crate::pods::{PodId, Shape};
use crate::reason::Reason;
use crate::state::{ClusterState, PeerRules};
use crate::status::CycleStatus;

pub(crate) trait Filter<'a> {
    /// Adds the reasons that kube-scheduler would report for the node, or none if it passes.
    fn reasons(&self, node: NodeId, found: &mut Vec<Reason<'a>>);

    /// Adds every reason, where kube-scheduler stops at the first.
    fn all_reasons(&self, node: NodeId, found: &mut Vec<Reason<'a>>) {
        self.reasons(node, found);
    }

    /// Removes the rejected nodes. Plugins that most pods need override this with bitset
    /// operations.
    fn retain_feasible(&self, nodes: &mut NodeSet) -> Result<(), CycleStatus> {
        let mut found = Vec::new();
        nodes.retain(|node| {
            found.clear();
            self.reasons(node, &mut found);
            found.is_empty()
        });
        Ok(())
    }
}

type MaybeFilter<'a> = Option<Box<dyn Filter<'a> + 'a>>;
pub(crate) type Filters<'a> = Vec<(Plugin, Box<dyn Filter<'a> + 'a>)>;
type MakeFilter = for<'a> fn(&Attempt<'a>) -> Result<MaybeFilter<'a>, CycleStatus>;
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

/// The filters that may pass a node once other pods have been placed.
pub(crate) const COUNTS_PODS: [Plugin; 2] = [Plugin::PodTopologySpread, Plugin::InterPodAffinity];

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
    // A pod that `PreEnqueue` gates never reaches the other plugins.
    dynamic_resources::check_claims_exist(attempt)?;
    let running = FILTERS.iter().filter(|(plugin, _)| attempt.runs_filter(*plugin));
    running
        .filter_map(|(plugin, make)| {
            make(attempt).map(|made| made.map(|filter| (*plugin, filter))).transpose()
        })
        .collect()
}

/// Whether the node passes every filter. None is made once one has refused, and those that count
/// pods go first, as the planner's searches have checked most of the rest already.
pub(crate) fn passes(attempt: &Attempt, node: NodeId) -> bool {
    let in_turn = [true, false].into_iter().flat_map(|counts_pods| {
        FILTERS.iter().filter(move |(plugin, _)| COUNTS_PODS.contains(plugin) == counts_pods)
    });
    let mut reasons = Vec::new();
    dynamic_resources::check_claims_exist(attempt).is_ok()
        && in_turn.filter(|(plugin, _)| attempt.runs_filter(*plugin)).all(|(_, make)| {
            make(attempt).is_ok_and(|made| {
                made.into_iter().for_each(|filter| filter.reasons(node, &mut reasons));
                reasons.is_empty()
            })
        })
}

/// The plugin whose `PreFilter` ends the attempt.
pub(crate) fn failed_pre_filter(attempt: &Attempt) -> Option<Plugin> {
    let mut running = FILTERS.iter().filter(|(plugin, _)| attempt.profile.runs(*plugin));
    running.find(|(_, make)| make(attempt).is_err()).map(|(plugin, _)| *plugin)
}

/// The scores that apply to a pod, not yet weighted. `feasible` is not empty.
pub(crate) fn scores(
    attempt: &Attempt,
    feasible: &NodeSet,
) -> impl Iterator<Item = (Plugin, Scores)> {
    let weighted = SCORES.iter().filter(|(plugin, _)| attempt.profile.weight(*plugin) > 0);
    weighted.filter_map(|(plugin, score)| Some((*plugin, score(attempt, feasible)?)))
}

/// A plugin's read-only view of one scheduling attempt.
#[derive(Clone, Copy)]
pub(crate) struct Attempt<'a> {
    state: &'a ClusterState,
    caches: &'a Caches,
    pod: PodId,
    shape: &'a Shape,
    cycle: &'a CycleState,
    pub profile: &'a Profile,
}

impl<'a> Attempt<'a> {
    pub(crate) fn new(
        state: &'a ClusterState,
        caches: &'a Caches,
        config: &'a Config,
        pod: PodId,
        cycle: &'a CycleState,
    ) -> Self {
        let (shape, profile) = (state.pods.shape(pod), &config.profiles[cycle.profile]);
        Self { state, caches, pod, shape, cycle, profile }
    }

    fn runs_filter(&self, plugin: Plugin) -> bool {
        self.profile.runs(plugin) && !self.cycle.skipped.contains(&plugin)
    }

    fn demand(&self) -> Demand<'a> {
        Demand::new(self.state, self.profile, self.pod)
    }

    fn namespace(&self) -> &'a str {
        &self.state.pods.meta(self.pod).namespace
    }

    fn node(&self, node: NodeId) -> &'a Node {
        self.state.nodes.get(node)
    }
}

/// The filters that `PreFilter` skips but that a nominated pod would make apply. kube-scheduler
/// does not run a skipped filter again after it adds a node's nominated pods.
fn skipped_despite_nominees(attempt: &Attempt) -> Vec<Plugin> {
    let wakeable: [(Plugin, MakeFilter); 2] = [
        (Plugin::VolumeRestrictions, volume_restrictions::filter),
        (Plugin::InterPodAffinity, inter_pod_affinity::filter),
    ];
    let silent = wakeable.into_iter().filter(|(_, make)| matches!(make(attempt), Ok(None)));
    silent.map(|(plugin, _)| plugin).collect()
}

/// What is computed once per attempt. Most of it is shared by all pods of one shape.
pub(crate) struct CycleState {
    pub profile: usize,
    taints: Arc<TaintMatch>,
    matched: Arc<AffinityMatch>,
    /// The profile's `addedAffinity`.
    enforced: Arc<AffinityMatch>,
    peers: Arc<PeerRules>,
    skipped: Vec<Plugin>,
    /// The position of the undo log when the attempt began.
    start: usize,
}

impl CycleState {
    /// The state is mutable only so that it can start counting the pods that this one selects.
    pub(crate) fn new(
        state: &mut ClusterState,
        caches: &mut Caches,
        config: &Config,
        pod: PodId,
        profile: usize,
    ) -> Self {
        let peers = state.peer_rules(pod, &config.profiles[profile]);
        let (ClusterState { nodes, pods, .. }, shape) = (&*state, state.pods.shape(pod));
        let mut cycle = Self {
            profile,
            taints: caches.taints.get_or_insert_with(shape.tolerations, || {
                TaintMatch::new(nodes, &pods.tolerations[shape.tolerations], state.features)
            }),
            matched: caches.matched.get_or_insert_with(shape.node_constraints, || {
                let constraints = &pods.node_constraints[shape.node_constraints];
                AffinityMatch::new(nodes, &constraints.selector, &constraints.affinity)
            }),
            enforced: caches.enforced.get_or_insert_with(profile, || {
                AffinityMatch::new(nodes, &Labels::new(), &config.profiles[profile].added_affinity)
            }),
            peers,
            skipped: Vec::new(),
            start: state.log_position(),
        };
        if !state.nominations.is_empty() {
            cycle.skipped =
                skipped_despite_nominees(&Attempt::new(state, caches, config, pod, &cycle));
        }
        cycle
    }
}

/// What the plugins keep from one pod to the next.
#[derive(Default)]
pub(crate) struct Caches {
    resources: ResourceCache,
    taints: Memo<TaintMatch>,
    matched: Memo<AffinityMatch>,
    enforced: Memo<AffinityMatch>,
}

impl Caches {
    /// See [`crate::Engine::look_ahead`].
    pub(crate) fn look_ahead(
        &mut self,
        state: &ClusterState,
        config: &Config,
        queue: impl Iterator<Item = PodId>,
    ) {
        self.resources.look_ahead(state, config, queue);
    }

    /// Call this after a device class has changed, as it decides how extended resources count.
    pub(crate) fn forget_resources(&mut self) {
        self.resources = ResourceCache::default();
    }

    /// Call this after nodes were added or deleted, or their labels or taints changed.
    pub(crate) fn forget_nodes(&mut self) {
        self.taints.clear();
        self.matched.clear();
        self.enforced.clear();
    }
}

/// A filter made of fixed sets of nodes, each rejected for its own reason. A node in several sets
/// gets the first one's reason.
#[derive(Default)]
struct Exclusions<'a>(Vec<(NodeSet, Reason<'a>)>);

impl<'a> Exclusions<'a> {
    fn add(&mut self, nodes: NodeSet, reason: Reason<'a>) {
        self.0.push((nodes, reason));
    }

    fn into_filter(self) -> MaybeFilter<'a> {
        if self.0.is_empty() { None } else { Some(Box::new(self)) }
    }

    fn on(&self, node: NodeId) -> impl Iterator<Item = Reason<'a>> {
        self.0
            .iter()
            .filter(move |(excluded, _)| excluded.contains(node))
            .map(|(_, reason)| reason.clone())
    }
}

impl<'a> Filter<'a> for Exclusions<'a> {
    fn reasons(&self, node: NodeId, found: &mut Vec<Reason<'a>>) {
        found.extend(self.on(node).next());
    }

    fn all_reasons(&self, node: NodeId, found: &mut Vec<Reason<'a>>) {
        found.extend(self.on(node));
    }

    fn retain_feasible(&self, nodes: &mut NodeSet) -> Result<(), CycleStatus> {
        self.0.iter().for_each(|(excluded, _)| nodes.subtract(excluded));
        Ok(())
    }
}

/// A filter that checks one node at a time, for plugins that few pods need.
struct PerNode<F>(F);

impl<'a, F: Fn(NodeId) -> Option<Reason<'a>>> Filter<'a> for PerNode<F> {
    fn reasons(&self, node: NodeId, found: &mut Vec<Reason<'a>>) {
        found.extend(self.0(node));
    }
}
