//! The engine's state, and every way in which it changes.
//!
//! While a checkpoint is open each change is logged with what undoes it, so trying something costs
//! only what it touches.

use std::collections::BTreeMap;
use std::sync::Arc;

use refit_devices::Devices;
use refit_model::objects::{Node, Pod, PodDisruptionBudget};
use refit_model::scheduling::{Share, Use};
use refit_model::snapshot::Snapshot;
use refit_model::{Features, ObjectRef};

use rustc_hash::FxHashMap;

use crate::config::Config;
use crate::diagnosis::FitError;
use crate::footprint::{self, CPU, MEMORY, PODS};
use crate::live::Live;
use crate::node_set::NodeId;
use crate::pods::{PodId, PodTable};
use crate::rules::{Caches, Terms};
use crate::state::census::Census;
use crate::state::ledger::{Ledger, whole};
use crate::state::nodes::Nodes;
use crate::state::nominations::Nominations;
use crate::state::owners::Owners;
use crate::state::volumes::{Unbound, Volumes};

pub struct Engine {
    pub(crate) features: Features,
    pub(crate) config: Arc<Config>,
    pub(crate) nodes: Nodes,
    pub(crate) pods: PodTable,
    /// By pod.
    pub(crate) places: Vec<Option<NodeId>>,
    /// By node.
    pub(crate) residents: Vec<Vec<PodId>>,
    pub(crate) nominations: Nominations,
    /// How many placed pods have each priority.
    pub(crate) priorities: BTreeMap<i32, i32>,
    pub(crate) budgets: Vec<PodDisruptionBudget>,
    pub(crate) ledger: Ledger,
    pub(crate) census: Census,
    pub(crate) owners: Owners,
    pub(crate) volumes: Volumes,
    pub(crate) devices: Devices,
    pub(crate) caches: Caches,
    /// By shape, for pods that have found no node since anything last changed.
    pub(crate) failures: FxHashMap<usize, FitError>,
    pub(crate) live: Live,
    /// Set to draw lots among equal nodes, as kube-scheduler does.
    pub(crate) tie_break_rng: Option<fastrand::Rng>,
    log: Vec<Change>,
    open_checkpoints: usize,
}

pub(crate) enum Change {
    Placed(PodId, NodeId),
    Lifted(PodId, NodeId),
    Nominated(PodId, Option<NodeId>),
    Cordoned(NodeId, bool),
    Removed(NodeId),
    Restored(NodeId),
    Bound(Box<Unbound>),
    Devices(refit_devices::Undo),
}

/// An object that the engine cannot read.
#[derive(Debug, thiserror::Error)]
#[error("{object}: {problem}")]
pub struct InvalidObject {
    pub object: ObjectRef,
    /// Names the field.
    pub problem: String,
}

#[must_use = "a checkpoint is closed by a rollback or a commit"]
pub struct Checkpoint(usize);

impl Engine {
    /// Bound pods are placed, and pending ones only made known.
    pub fn new(
        snapshot: &Snapshot,
        features: Features,
        config: &Config,
    ) -> Result<Self, InvalidObject> {
        Self::with_pods(snapshot, PodTable::default(), features, config)
    }

    /// As [`Self::new`], with more pods than the snapshot's own.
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

    /// An engine for a live scheduler, which is then told of every object.
    pub fn empty(features: Features, config: &Config) -> Self {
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
        for pod in &snapshot.pods {
            pods.insert(pod.clone());
        }
        for profile in &config.profiles {
            for name in profile.scored.iter().map(|(name, _)| name).chain(&profile.balanced) {
                pods.resources.id(name);
            }
        }
        let count = snapshot.nodes.len();
        let mut engine = Self {
            features,
            config: Arc::new(config.clone()),
            nodes: Nodes::new(snapshot.nodes.values().cloned().collect()),
            pods,
            places: Vec::new(),
            residents: vec![Vec::new(); count],
            nominations: Nominations::default(),
            priorities: BTreeMap::new(),
            budgets: snapshot.budgets.clone(),
            ledger: Ledger::new(count),
            census: Census::new(snapshot.namespaces.clone()),
            volumes: Volumes::new(snapshot.storage.clone(), count),
            devices,
            owners: Owners::new(snapshot),
            caches: Caches::default(),
            live: Live::default(),
            failures: FxHashMap::default(),
            tie_break_rng: None,
            log: Vec::new(),
            open_checkpoints: 0,
        };
        engine.admit_new_pods();
        engine
    }

    /// A pod that names a node is placed there. `None` if it has finished or its name is taken.
    /// A rollback unplaces the pod, but it stays known.
    pub fn add_pod(&mut self, pod: &Pod) -> Option<PodId> {
        let id = self.pods.insert(pod.clone());
        self.admit_new_pods();
        id
    }

    fn admit_new_pods(&mut self) {
        self.ledger.cover(&self.pods.resources, &self.nodes);
        for pod in (self.places.len()..self.pods.records.len()).map(PodId) {
            self.places.push(None);
            self.census.enrol(pod, &self.pods);
            self.seat(pod);
        }
    }

    /// Places or nominates a pod as its record says, if that node is known.
    pub(crate) fn seat(&mut self, pod: PodId) {
        let record = self.pods.record(pod);
        if let Some(node) = self.find_node(&record.node_name) {
            self.put(pod, node);
        } else if record.node_name.is_empty() {
            self.nominate(pod, self.find_node(&record.nominated_node_name));
        }
    }

    /// For the claims of pods, and the devices of nodes, that do not exist yet.
    pub fn devices_mut(&mut self) -> &mut Devices {
        &mut self.devices
    }

    pub fn find_pod(&self, namespace: &str, name: &str) -> Option<PodId> {
        self.pods.find(namespace, name)
    }

    pub fn find_node(&self, name: &str) -> Option<NodeId> {
        self.nodes.find(name).filter(|node| self.nodes.present.contains(*node))
    }

    /// `namespace/name`
    pub fn pod_name(&self, pod: PodId) -> &str {
        &self.pods.record(pod).key
    }

    pub fn node(&self, node: NodeId) -> &Node {
        self.nodes.get(node)
    }

    pub fn nodes(&self) -> impl Iterator<Item = NodeId> {
        self.nodes.present.iter()
    }

    pub fn node_of(&self, pod: PodId) -> Option<NodeId> {
        self.places[pod.0]
    }

    pub fn pods_on(&self, node: NodeId) -> &[PodId] {
        &self.residents[node.0]
    }

    /// The kind and name of the pod's controller, if it is of a kind that refit knows.
    pub fn controller_of(&self, pod: PodId) -> Option<(refit_model::Kind, &str)> {
        self.pods.shape(pod).controller.as_ref().map(|(kind, name)| (*kind, name.as_str()))
    }

    /// Whether anything would make the pod again.
    pub fn is_replaceable(&self, pod: PodId) -> bool {
        self.pods.shape(pod).is_controlled && !self.pods.class(pod).is_terminating
    }

    /// The pods that were read without a node and still have none, in the order of the scheduler's
    /// queue.
    pub fn pending(&self) -> Vec<PodId> {
        let is_pending = |pod: &PodId| {
            self.places[pod.0].is_none()
                && self.pods.record(*pod).node_name.is_empty()
                && !self.pods.class(*pod).is_terminating
        };
        let mut pending: Vec<PodId> = self.pods.ids().filter(is_pending).collect();
        self.sort_as_queued(&mut pending);
        pending
    }

    /// By priority and then by age. A pod that does not exist yet is the youngest.
    pub fn sort_as_queued(&self, pods: &mut [PodId]) {
        pods.sort_by_cached_key(|pod| {
            let since = &self.pods.record(*pod).since;
            (
                std::cmp::Reverse(self.pods.shape(*pod).priority),
                since.is_empty(),
                (!since.is_empty()).then_some(since),
            )
        });
    }

    /// What its pods request, beside what it has.
    pub fn node_use(&self, node: NodeId) -> Use {
        let amounts = |resource| {
            let column = self.ledger.column(resource);
            (whole(column.requested[node.0]), whole(column.allocatable[node.0]))
        };
        let share = |resource| {
            let [requested, allocatable] = <[i64; 2]>::from(amounts(resource))
                .map(|amount| footprint::quantity(resource, amount));
            Share { requested, allocatable }
        };
        Use { nodes: 1, pods: amounts(PODS).0, cpu: share(CPU), memory: share(MEMORY) }
    }

    /// Takes a pod off its node and frees its devices. Its volumes stay bound.
    pub fn evict(&mut self, pod: PodId) {
        self.lift(pod);
        if let Some(belongings) =
            self.pods.belongings(pod).filter(|found| !found.device_claims.is_empty())
        {
            let claims: Vec<String> = belongings.device_claims.iter().flatten().cloned().collect();
            let undo =
                self.devices.release(&self.pods.class(pod).namespace, &belongings.uid, &claims);
            self.record(Change::Devices(undo));
        }
    }

    pub fn set_cordon(&mut self, node: NodeId, is_cordoned: bool) {
        self.record(Change::Cordoned(node, self.nodes.cordoned.contains(node)));
        self.nodes.cordoned.set(node, is_cordoned);
    }

    /// Returns the pods that were on it, which are now evicted.
    pub fn remove_node(&mut self, node: NodeId) -> Vec<PodId> {
        let mut pods = self.residents[node.0].clone();
        pods.sort_unstable();
        for pod in &pods {
            self.evict(*pod);
        }
        if self.nodes.present.contains(node) {
            self.nodes.present.set(node, false);
            self.record(Change::Removed(node));
        }
        pods
    }

    /// Brings a removed node back, empty.
    pub fn restore_node(&mut self, node: NodeId) {
        if !self.nodes.present.contains(node) {
            self.nodes.present.set(node, true);
            self.record(Change::Restored(node));
        }
    }

    pub fn checkpoint(&mut self) -> Checkpoint {
        self.open_checkpoints += 1;
        Checkpoint(self.log.len())
    }

    /// Checkpoints are closed newest first.
    #[expect(clippy::needless_pass_by_value, reason = "a checkpoint can be used only once")]
    pub fn rollback(&mut self, checkpoint: Checkpoint) {
        for change in self.log.split_off(checkpoint.0).into_iter().rev() {
            match change {
                Change::Placed(pod, _) => self.move_pod(pod, None),
                Change::Lifted(pod, node) => self.move_pod(pod, Some(node)),
                Change::Nominated(pod, node) => drop(self.nominations.set(pod, node)),
                Change::Cordoned(node, was) => self.nodes.cordoned.set(node, was),
                Change::Removed(node) => self.nodes.present.set(node, true),
                Change::Restored(node) => self.nodes.present.set(node, false),
                Change::Bound(undo) => self.volumes.unbind(*undo),
                Change::Devices(undo) => self.devices.undo(undo),
            }
        }
        self.open_checkpoints -= 1;
        self.forget_failures();
    }

    /// Closes the checkpoint and keeps what has changed, which an older one can still take back.
    #[expect(clippy::needless_pass_by_value, reason = "a checkpoint can be used only once")]
    pub fn commit(&mut self, checkpoint: Checkpoint) {
        self.open_checkpoints -= 1;
        if self.open_checkpoints == 0 {
            self.log.truncate(checkpoint.0);
        }
    }

    /// Runs `attempt` and takes back whatever it changed.
    pub(crate) fn trying<T>(&mut self, attempt: impl FnOnce(&mut Self) -> T) -> T {
        let (checkpoint, failures) = (self.checkpoint(), std::mem::take(&mut self.failures));
        let result = attempt(self);
        self.rollback(checkpoint);
        self.failures = failures;
        result
    }

    pub(crate) fn forget_failures(&mut self) {
        if !self.failures.is_empty() {
            self.failures.clear();
        }
    }

    /// A point in the log, for [`Self::moves_since`].
    pub(crate) fn mark(&self) -> usize {
        self.log.len()
    }

    /// The pods that open trials have put on a node, with 1, or taken off one, with -1.
    pub(crate) fn moves_since(&self, mark: usize) -> impl Iterator<Item = (PodId, NodeId, i32)> {
        self.log[mark..].iter().filter_map(|change| match *change {
            Change::Placed(pod, node) => Some((pod, node, 1)),
            Change::Lifted(pod, node) => Some((pod, node, -1)),
            _ => None,
        })
    }

    pub(crate) fn record(&mut self, change: Change) {
        self.forget_failures();
        if self.open_checkpoints > 0 {
            self.log.push(change);
        }
    }

    /// Places a pod without binding anything.
    pub(crate) fn put(&mut self, pod: PodId, node: NodeId) {
        self.lift(pod);
        self.move_pod(pod, Some(node));
        self.record(Change::Placed(pod, node));
    }

    /// Takes a pod off its node without freeing its devices.
    pub(crate) fn lift(&mut self, pod: PodId) {
        if let Some(node) = self.places[pod.0] {
            self.move_pod(pod, None);
            self.record(Change::Lifted(pod, node));
        }
    }

    pub(crate) fn nominate(&mut self, pod: PodId, node: Option<NodeId>) {
        let previous = self.nominations.set(pod, node);
        if previous != node {
            self.record(Change::Nominated(pod, previous));
        }
    }

    /// Either onto a node from none, or off its node.
    fn move_pod(&mut self, pod: PodId, to: Option<NodeId>) {
        // Registering a term counts the pods that are placed, so it comes before this one moves.
        let terms = Terms::of(self, pod);
        let Some(node) = to.or(self.places[pod.0]) else { return };
        let change = if to.is_some() { 1 } else { -1 };
        self.places[pod.0] = to;
        match to {
            Some(_) => self.residents[node.0].push(pod),
            None => self.residents[node.0].retain(|resident| *resident != pod),
        }
        let shape = self.pods.shape(pod);
        *self.priorities.entry(shape.priority).or_default() += change;
        self.ledger.book(node, &self.pods.footprints[self.pods.record(pod).held], change);
        self.census.count(shape.class, &terms.borne, node, change);
        self.volumes.count(pod, &self.pods, node, change);
        self.caches.ports.count(shape, self.features, node, change);
    }
}
