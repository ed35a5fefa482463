//! Builds an [`Engine`], answers questions about its cluster, and changes that cluster.

use refit_devices::Devices;
use refit_model::objects::{Node, ParseError, Pod};
use refit_model::scheduling::{Share, Use};
use refit_model::snapshot::Snapshot;
use refit_model::{Features, ObjectRef};
use rustc_hash::FxHashMap;

use crate::config::Config;
use crate::node_set::NodeId;
use crate::plugins::{Caches, ClusterEvent};
use crate::pods::{PodId, PodTable};
use crate::requests::{self, CPU, Footprint, MEMORY, PODS};
use crate::state::resources::whole;
use crate::state::{Checkpoint, ClusterState};
use crate::status::FitError;

pub struct Engine {
    pub(crate) state: ClusterState,
    pub(crate) config: Config,
    pub(crate) caches: Caches,
    /// By shape, why its pods fit no node. Valid until the state changes.
    pub(crate) failures: FxHashMap<usize, FitError>,
    /// If set, ties between nodes are broken at random, as kube-scheduler breaks them.
    pub(crate) tie_break_rng: Option<fastrand::Rng>,
    /// The events that a live scheduler has yet to take.
    pub(crate) events: Vec<ClusterEvent>,
    /// How many values were interned after the last rebuild.
    pub(crate) interned_at_rebuild: usize,
}

/// An object that the engine cannot read.
#[derive(Debug, thiserror::Error)]
#[error("{object}: {problem}")]
pub struct InvalidObject {
    pub object: ObjectRef,
    pub problem: ParseError,
}

impl Engine {
    /// Bound pods are placed on their nodes. Pending pods are added but not scheduled.
    pub fn new(
        snapshot: &Snapshot,
        features: Features,
        config: &Config,
    ) -> Result<Self, InvalidObject> {
        Self::with_pods(snapshot, PodTable::default(), features, config)
    }

    /// Like [`Self::new`], with `pods` in addition to the snapshot's own.
    pub fn with_pods(
        snapshot: &Snapshot,
        pods: PodTable,
        features: Features,
        config: &Config,
    ) -> Result<Self, InvalidObject> {
        let mut devices = Devices::new(features);
        for object in &snapshot.device_objects {
            devices
                .add(object)
                .map_err(|problem| InvalidObject { object: ObjectRef::of(object), problem })?;
        }
        Ok(Self::build(snapshot, pods, devices, features, config))
    }

    /// An engine with no objects, for a live scheduler to fill from its watches. It repeats no
    /// fault of an old kube-scheduler that would break a pod.
    pub fn empty(features: Features, config: &Config) -> Self {
        let features = features.with_all_fixes();
        Self::build(
            &Snapshot::default(),
            PodTable::default(),
            Devices::new(features),
            features,
            config,
        )
    }

    fn build(
        snapshot: &Snapshot,
        mut pods: PodTable,
        devices: Devices,
        features: Features,
        config: &Config,
    ) -> Self {
        pods.footprint = Footprint::of(features.version);
        for pod in &snapshot.pods {
            pods.insert(pod.clone());
        }
        for profile in &config.profiles {
            for name in profile.scored.iter().map(|(name, _)| name).chain(&profile.balanced) {
                pods.resource_names.id(name);
            }
        }
        Self {
            state: ClusterState::new(snapshot, pods, devices, features),
            config: config.clone(),
            caches: Caches::default(),
            failures: FxHashMap::default(),
            tie_break_rng: None,
            events: Vec::new(),
            interned_at_rebuild: 0,
        }
    }

    /// Adds a pod, and places it if it names a node. Returns `None` if it has finished or its name
    /// is taken. A rollback takes the pod off its node, but does not remove it.
    pub fn add_pod(&mut self, pod: &Pod) -> Option<PodId> {
        let id = self.state.pods.insert(pod.clone());
        self.state.index_new_pods();
        id
    }

    /// For adding the claims of simulated pods and the devices of simulated nodes.
    pub fn devices_mut(&mut self) -> &mut Devices {
        &mut self.state.devices
    }

    pub fn find_pod(&self, namespace: &str, name: &str) -> Option<PodId> {
        self.state.pods.find(namespace, name)
    }

    pub fn find_node(&self, name: &str) -> Option<NodeId> {
        self.state.find_node(name)
    }

    /// `namespace/name`
    pub fn pod_name(&self, pod: PodId) -> &str {
        &self.state.pods.record(pod).key
    }

    pub fn node(&self, node: NodeId) -> &Node {
        self.state.nodes.get(node)
    }

    pub fn nodes(&self) -> impl Iterator<Item = NodeId> {
        self.state.nodes.present.iter()
    }

    pub fn node_of(&self, pod: PodId) -> Option<NodeId> {
        self.state.node_of(pod)
    }

    pub fn pods_on(&self, node: NodeId) -> &[PodId] {
        self.state.pods_on(node)
    }

    /// The kind and name of the pod's controller, if it is of a kind that refit knows.
    pub fn controller_of(&self, pod: PodId) -> Option<(refit_model::Kind, &str)> {
        self.state.pods.shape(pod).controller.as_ref().map(|(kind, name)| (*kind, &**name))
    }

    /// Whether a controller would recreate the pod.
    pub fn is_replaceable(&self, pod: PodId) -> bool {
        self.state.pods.shape(pod).is_controlled && !self.state.pods.meta(pod).is_terminating
    }

    /// The pods that are still waiting for a node, in the order of the scheduling queue.
    pub fn pending(&self) -> Vec<PodId> {
        let is_pending = |pod: &PodId| {
            self.node_of(*pod).is_none()
                && self.state.pods.record(*pod).node_name.is_empty()
                && !self.state.pods.meta(*pod).is_terminating
        };
        let mut pending: Vec<PodId> = self.state.pods.ids().filter(is_pending).collect();
        self.sort_as_queued(&mut pending);
        pending
    }

    /// Sorts by priority and then by age. A pod that does not exist yet is the youngest.
    pub fn sort_as_queued(&self, pods: &mut [PodId]) {
        pods.sort_by_cached_key(|pod| {
            let since = &self.state.pods.record(*pod).since;
            (
                std::cmp::Reverse(self.state.pods.shape(*pod).priority),
                since.is_empty(),
                (!since.is_empty()).then_some(since),
            )
        });
    }

    /// The node's requested and allocatable resources.
    pub fn node_use(&self, node: NodeId) -> Use {
        let amounts = |resource| {
            let column = self.state.resources.column(resource);
            (whole(column.requested[node.0]), whole(column.allocatable[node.0]))
        };
        let share = |resource| {
            let [requested, allocatable] = <[i64; 2]>::from(amounts(resource))
                .map(|amount| requests::quantity(resource, amount));
            Share { requested, allocatable }
        };
        let (cpu, memory) = (share(CPU), share(MEMORY));
        Use { nodes: 1, pods: amounts(PODS).0, cpu, memory, ..Use::default() }
    }

    /// Takes a pod off its node and frees its devices. Its volumes stay bound.
    pub fn evict(&mut self, pod: PodId) {
        self.state.unassign(pod);
        self.state.release_devices(pod);
    }

    pub fn set_cordon(&mut self, node: NodeId, is_cordoned: bool) {
        self.state.set_cordon(node, is_cordoned);
    }

    /// Evicts the node's pods, and returns them.
    pub fn remove_node(&mut self, node: NodeId) -> Vec<PodId> {
        let mut pods = self.pods_on(node).to_vec();
        pods.sort_unstable();
        for pod in &pods {
            self.evict(*pod);
        }
        self.state.set_present(node, false);
        pods
    }

    /// Brings a removed node back, empty.
    pub fn restore_node(&mut self, node: NodeId) {
        self.state.set_present(node, true);
    }

    /// Starts logging changes, so that they can be taken back. Close checkpoints newest first.
    pub fn checkpoint(&mut self) -> Checkpoint {
        self.state.checkpoint()
    }

    /// Closes the checkpoint and takes back every change since.
    pub fn rollback(&mut self, checkpoint: Checkpoint) {
        self.state.rollback(checkpoint);
    }

    /// Closes the checkpoint and keeps the changes. An older checkpoint can still take them back.
    pub fn commit(&mut self, checkpoint: Checkpoint) {
        self.state.commit(checkpoint);
    }

    /// Runs `trial` and takes back whatever it changed, so cached failures stay valid.
    pub(crate) fn with_rollback<T>(&mut self, trial: impl FnOnce(&mut Self) -> T) -> T {
        let saved = (std::mem::take(&mut self.failures), self.state.has_changed);
        let checkpoint = self.checkpoint();
        let result = trial(self);
        self.rollback(checkpoint);
        (self.failures, self.state.has_changed) = saved;
        result
    }

    pub(crate) fn forget_failures(&mut self) {
        self.state.has_changed = true;
    }

    pub(crate) fn profile_of(&self, pod: PodId) -> Option<usize> {
        self.config.profile_of(&self.state.pods.shape(pod).scheduler)
    }
}
