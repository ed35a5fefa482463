//! The changes that a checkpoint can take back.
//!
//! While a checkpoint is open, each change is logged with what undoes it. So a trial costs only
//! what it touches, and the state is never copied.

use refit_devices::Allocation;
use refit_model::objects::PersistentVolumeClaim;

use super::ClusterState;
use super::volumes::{Binding, BindingUndo};
use crate::node_set::NodeId;
use crate::pods::PodId;

pub(super) enum Change {
    Assigned(PodId, NodeId),
    Unassigned(PodId, NodeId),
    /// With the previous nomination.
    Nominated(PodId, Option<NodeId>),
    /// With whether it was cordoned before.
    Cordoned(NodeId, bool),
    /// With whether it was present before.
    Presence(NodeId, bool),
    VolumeBound(Box<BindingUndo>),
    Devices(refit_devices::Undo),
}

#[must_use = "a checkpoint is closed by a rollback or a commit"]
pub struct Checkpoint(usize);

impl ClusterState {
    /// Puts a pod on a node, without binding its volumes or devices.
    pub(crate) fn assign(&mut self, pod: PodId, node: NodeId) {
        self.unassign(pod);
        self.move_pod(pod, Some(node));
        self.log(Change::Assigned(pod, node));
    }

    /// Assigns or nominates a pod as its object says, if that node is known.
    pub(crate) fn assign_as_read(&mut self, pod: PodId) {
        let record = self.pods.record(pod);
        if let Some(node) = self.find_node(&record.node_name) {
            self.assign(pod, node);
        } else if record.node_name.is_empty() {
            self.nominate(pod, self.find_node(&record.nominated_node_name));
        }
    }

    /// Takes a pod off its node, without freeing its devices.
    pub(crate) fn unassign(&mut self, pod: PodId) {
        if let Some(node) = self.node_of(pod) {
            self.move_pod(pod, None);
            self.log(Change::Unassigned(pod, node));
        }
    }

    pub(crate) fn nominate(&mut self, pod: PodId, node: Option<NodeId>) {
        let previous = self.nominations.set(pod, node);
        if previous != node {
            self.log(Change::Nominated(pod, previous));
        }
    }

    pub(crate) fn set_cordon(&mut self, node: NodeId, is_cordoned: bool) {
        self.log(Change::Cordoned(node, self.nodes.cordoned.contains(node)));
        self.nodes.cordoned.set(node, is_cordoned);
    }

    pub(crate) fn set_present(&mut self, node: NodeId, is_present: bool) {
        if self.nodes.present.contains(node) != is_present {
            self.update_presence(node, is_present);
            self.log(Change::Presence(node, !is_present));
        }
    }

    /// Returns a warning if the node's storage is now overcommitted.
    pub(crate) fn bind_volume(
        &mut self,
        claim: PersistentVolumeClaim,
        binding: Binding,
        node: NodeId,
    ) -> Option<String> {
        let undo = self.volumes.bind(claim, binding, self.nodes.name(node));
        let warning = self.volumes.overcommitted_by(&undo);
        self.log(Change::VolumeBound(Box::new(undo)));
        warning
    }

    pub(crate) fn reserve_devices(&mut self, pod: PodId, allocation: Allocation) {
        if let Some(uid) = self.pods.device_uid(pod) {
            let undo = self.devices.reserve(uid, allocation);
            self.log(Change::Devices(undo));
        }
    }

    pub(crate) fn release_devices(&mut self, pod: PodId) {
        if let Some(uid) = self.pods.device_uid(pod) {
            let claims = self.pods.claims(pod).into_iter().flat_map(|claims| &claims.device_claims);
            let names: Vec<String> = claims.flatten().cloned().collect();
            let undo = self.devices.release(&self.pods.meta(pod).namespace, uid, &names);
            self.log(Change::Devices(undo));
        }
    }

    pub(crate) fn checkpoint(&mut self) -> Checkpoint {
        self.open_checkpoints += 1;
        Checkpoint(self.undo_log.len())
    }

    #[expect(clippy::needless_pass_by_value, reason = "a checkpoint can be used only once")]
    pub(crate) fn rollback(&mut self, checkpoint: Checkpoint) {
        for change in self.undo_log.split_off(checkpoint.0).into_iter().rev() {
            match change {
                Change::Assigned(pod, _) => self.move_pod(pod, None),
                Change::Unassigned(pod, node) => self.move_pod(pod, Some(node)),
                Change::Nominated(pod, node) => drop(self.nominations.set(pod, node)),
                Change::Cordoned(node, was) => self.nodes.cordoned.set(node, was),
                Change::Presence(node, was) => self.update_presence(node, was),
                Change::VolumeBound(undo) => self.volumes.unbind(*undo),
                Change::Devices(undo) => self.devices.undo(undo),
            }
        }
        self.open_checkpoints -= 1;
        self.has_changed = true;
    }

    #[expect(clippy::needless_pass_by_value, reason = "a checkpoint can be used only once")]
    pub(crate) fn commit(&mut self, checkpoint: Checkpoint) {
        self.open_checkpoints -= 1;
        if self.open_checkpoints == 0 {
            self.undo_log.truncate(checkpoint.0);
        }
    }

    /// The end of the undo log, for [`Self::moves_since`].
    pub(crate) fn log_position(&self) -> usize {
        self.undo_log.len()
    }

    /// The pods that were put on a node (1) or taken off one (-1) under open checkpoints.
    pub(crate) fn moves_since(
        &self,
        position: usize,
    ) -> impl Iterator<Item = (PodId, NodeId, i32)> {
        self.undo_log[position..].iter().filter_map(|change| match *change {
            Change::Assigned(pod, node) => Some((pod, node, 1)),
            Change::Unassigned(pod, node) => Some((pod, node, -1)),
            _ => None,
        })
    }

    fn log(&mut self, change: Change) {
        self.has_changed = true;
        if self.open_checkpoints > 0 {
            self.undo_log.push(change);
        }
    }

    /// Cached results may leave out an absent node, so its return counts as a change.
    fn update_presence(&mut self, node: NodeId, is_present: bool) {
        self.nodes.present.set(node, is_present);
        if is_present {
            self.resources.log_change(node);
        }
    }

    /// Updates every index for a pod that gains a node or loses its node.
    fn move_pod(&mut self, pod: PodId, to: Option<NodeId>) {
        let Some(node) = to.or(self.node_of(pod)) else { return };
        let change = if to.is_some() { 1 } else { -1 };
        self.assignments[pod.0] = to;
        match to {
            Some(_) => self.pods_by_node[node.0].push(pod),
            None => self.pods_by_node[node.0].retain(|other| *other != pod),
        }
        let shape = self.pods.shape(pod);
        *self.priorities.entry(shape.priority).or_default() += change;
        self.resources.add_requests(node, self.pods.effective_requests(pod), change);
        self.selectors.count(shape, &self.nodes, node, change);
        self.volumes.count(pod, &self.pods, node, change);
        self.ports.count(shape, self.features, node, change);
    }
}
