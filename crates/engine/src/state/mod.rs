//! The cluster as the plugins read it, with indexes that follow each pod as it is placed or removed.
//!
//! Nothing here knows of plugins or of the scheduling cycle.

pub(crate) mod affinity_terms;
mod changes;
pub(crate) mod nodes;
mod nominations;
mod owners;
pub(crate) mod ports;
pub(crate) mod resources;
pub(crate) mod selectors;
pub(crate) mod spread_constraints;
pub(crate) mod topology;
pub(crate) mod volumes;

pub use changes::Checkpoint;

use std::collections::BTreeMap;
use std::mem::take;
use std::sync::Arc;

use refit_devices::Devices;
use refit_model::Features;
use refit_model::objects::{Node, PodDisruptionBudget};
use refit_model::snapshot::Snapshot;
use rustc_hash::FxHashMap;

use self::affinity_terms::AffinityTerms;
use self::changes::Change;
use self::nodes::Nodes;
use self::nominations::Nominations;
use self::owners::Owners;
use self::ports::PortsInUse;
use self::resources::NodeResources;
use self::selectors::SelectorIndex;
use self::spread_constraints::SpreadConstraints;
use self::volumes::Volumes;
use crate::config::Profile;
use crate::node_set::NodeId;
use crate::pods::{PodId, PodTable};

/// The most shapes, and queries, for which pods are counted at once. Each count takes memory, and
/// time whenever a pod that it selects is placed.
const MAX_COUNTED: usize = 8192;

/// What a pod asks of the other pods' places.
pub(crate) struct PeerRules {
    pub spread: SpreadConstraints,
    pub terms: AffinityTerms,
}

pub(crate) struct ClusterState {
    pub features: Features,
    pub nodes: Nodes,
    pub pods: PodTable,
    pub nominations: Nominations,
    pub budgets: Vec<PodDisruptionBudget>,
    pub resources: NodeResources,
    pub selectors: SelectorIndex,
    pub owners: Owners,
    pub volumes: Volumes,
    pub devices: Devices,
    pub ports: PortsInUse,
    /// Set by every logged change and by a rollback. Whoever caches results resets it.
    pub has_changed: bool,
    /// The node of each pod.
    assignments: Vec<Option<NodeId>>,
    pods_by_node: Vec<Vec<PodId>>,
    /// How many placed pods have each priority.
    priorities: BTreeMap<i32, i32>,
    /// By shape.
    peer_rules: FxHashMap<usize, Arc<PeerRules>>,
    undo_log: Vec<Change>,
    open_checkpoints: usize,
}

impl ClusterState {
    /// Takes the pods from `pods`, not from the snapshot.
    pub(crate) fn new(
        snapshot: &Snapshot,
        pods: PodTable,
        devices: Devices,
        features: Features,
    ) -> Self {
        let count = snapshot.nodes.len();
        let mut state = Self {
            features,
            nodes: Nodes::new(snapshot.nodes.values().cloned().collect()),
            pods,
            nominations: Nominations::default(),
            budgets: snapshot.budgets.clone(),
            resources: NodeResources::new(count),
            selectors: SelectorIndex::new(snapshot.namespaces.clone()),
            owners: Owners::new(snapshot),
            volumes: Volumes::new(snapshot.storage.clone(), count),
            devices,
            ports: PortsInUse::default(),
            has_changed: false,
            assignments: Vec::new(),
            pods_by_node: vec![Vec::new(); count],
            priorities: BTreeMap::new(),
            peer_rules: FxHashMap::default(),
            undo_log: Vec::new(),
            open_checkpoints: 0,
        };
        state.index_new_pods();
        state
    }

    /// Indexes the pods that were appended to the table since the last call.
    pub(crate) fn index_new_pods(&mut self) {
        let first = self.assignments.len();
        self.grow_columns();
        for pod in (first..self.pods.records.len()).map(PodId) {
            self.selectors.add_pod(pod, &self.pods);
            self.assign_as_read(pod);
        }
    }

    /// Makes room for the pods and resource names that the table has gained.
    pub(crate) fn grow_columns(&mut self) {
        self.resources.add_columns(&self.pods.resource_names, &self.nodes);
        self.assignments.resize(self.pods.records.len(), None);
    }

    /// Compacts the pod table and starts every index again on these nodes, with no pod placed.
    pub(crate) fn reindex(&mut self, nodes: Vec<Node>) {
        let count = nodes.len();
        self.pods.compact();
        self.nodes = Nodes::new(nodes);
        self.nominations = Nominations::default();
        self.resources = NodeResources::new(count);
        self.selectors = SelectorIndex::new(take(&mut self.selectors.namespaces));
        self.volumes = Volumes::new(take(&mut self.volumes.storage), count);
        self.ports = PortsInUse::default();
        self.assignments.fill(None);
        self.pods_by_node = vec![Vec::new(); count];
        self.priorities.clear();
        self.peer_rules.clear();
        self.grow_columns();
        self.pods.ids().for_each(|pod| self.selectors.add_pod(pod, &self.pods));
    }

    /// Call this after nodes were added, deleted or relabelled.
    pub(crate) fn refresh_topologies(&mut self) {
        self.selectors.refresh_topologies(&self.nodes);
        self.forget_peer_rules();
    }

    /// The first call for a shape starts counting the pods that it selects. That may end the
    /// counting for other shapes, so the result is valid only until a call for another.
    pub(crate) fn peer_rules(&mut self, pod: PodId, profile: &Profile) -> Arc<PeerRules> {
        let shape = self.pods.record(pod).shape;
        if let Some(known) = self.peer_rules.get(&shape) {
            return Arc::clone(known);
        }
        if self.peer_rules.len() >= MAX_COUNTED || self.selectors.query_count() >= MAX_COUNTED {
            self.forget_peer_rules();
            self.selectors.forget_queries();
        }
        let (spread, terms) = (self.spread_constraints(pod, profile), self.affinity_terms(pod));
        Arc::clone(self.peer_rules.entry(shape).or_insert(Arc::new(PeerRules { spread, terms })))
    }

    /// Call this after a Service or a controller has changed, as they give pods their default spread.
    pub(crate) fn forget_peer_rules(&mut self) {
        self.peer_rules.clear();
    }

    pub(crate) fn find_node(&self, name: &str) -> Option<NodeId> {
        self.nodes.find(name).filter(|node| self.nodes.present.contains(*node))
    }

    pub(crate) fn node_of(&self, pod: PodId) -> Option<NodeId> {
        self.assignments[pod.0]
    }

    pub(crate) fn pods_on(&self, node: NodeId) -> &[PodId] {
        &self.pods_by_node[node.0]
    }

    /// The other pods nominated for the node that `pod` must leave room for: those of equal or higher priority.
    pub(crate) fn nominees_ahead_of(
        &self,
        pod: PodId,
        node: NodeId,
    ) -> impl Iterator<Item = PodId> {
        let priority = self.pods.priority(pod);
        let nominees = self.nominations.on(node);
        nominees.filter(move |other| *other != pod && self.pods.priority(*other) >= priority)
    }

    pub(crate) fn uses_devices(&self, pod: PodId) -> bool {
        self.pods.claims(pod).is_some_and(|claims| !claims.device_claims.is_empty())
            || self.pods.extended(pod).is_some_and(|pod| self.devices.serves(pod))
    }

    /// The name of the allocated claim that the pod has for its extended resources.
    pub(crate) fn extended_claim_of(&self, pod: PodId) -> Option<&str> {
        self.devices.extended_claim_of(self.pods.record(pod).extended_uid.as_deref()?)
    }

    /// Whether any placed pod has a lower priority than this one.
    pub(crate) fn has_lower_priority_pods(&self, pod: PodId) -> bool {
        self.has_pods_below(self.pods.priority(pod))
    }

    pub(crate) fn has_pods_below(&self, priority: i32) -> bool {
        self.priorities.range(..priority).any(|(_, pods)| *pods > 0)
    }

    pub(crate) fn lower_priority_pods(
        &self,
        pod: PodId,
        node: NodeId,
    ) -> impl Iterator<Item = PodId> {
        let priority = self.pods.priority(pod);
        self.pods_on(node)
            .iter()
            .copied()
            .filter(move |other| self.pods.priority(*other) < priority)
    }

    /// Whether preempted pods are still terminating on the pod's nominated node.
    pub(crate) fn awaits_victims(&self, pod: PodId) -> bool {
        self.nominations.of(pod).is_some_and(|node| {
            self.lower_priority_pods(pod, node).any(|other| self.pods.record(other).is_victim)
        })
    }
}
