//! Assumed pods and nominations: decisions that count before the API server confirms them.

use refit_devices::Reservation;
use serde_json::Value;

use crate::config::Plugin;
use crate::engine::Engine;
use crate::node_set::NodeId;
use crate::plugins::{self, VolumeBindingError};
use crate::pods::PodId;
use crate::state::volumes::Binding;
use crate::status::Preemption;

/// What must be written before a pod is bound.
#[derive(Debug, Default)]
pub struct Assumption {
    pub volumes: Vec<VolumeBinding>,
    pub devices: Vec<Reservation>,
    /// For the pod's `status.extendedResourceClaimStatus`, once its claims are written.
    pub extended_status: Option<Value>,
}

#[derive(Debug)]
pub struct VolumeBinding {
    pub claim: String,
    /// `None` if one is to be provisioned.
    pub volume: Option<String>,
}

impl Engine {
    /// Places a pod on the node just chosen for it. The claims and volumes in the result count as
    /// bound until they are next updated.
    pub fn assume(&mut self, pod: PodId, node: NodeId) -> Assumption {
        let mut assumption = Assumption::default();
        if self.runs_for(pod, Plugin::VolumeBinding) {
            let bindings = plugins::volume_bindings(&self.state, pod, node).into_iter();
            assumption.volumes.extend(bindings.map(|(claim, binding)| VolumeBinding {
                claim: claim.metadata.name,
                volume: if let Binding::To(volume) = binding { Some(volume) } else { None },
            }));
            self.bind_volumes(pod, node);
        }
        if self.runs_for(pod, Plugin::DynamicResources)
            && let Ok(Some(request)) = plugins::device_request(&self.state, pod)
        {
            assumption.devices =
                request.reservations(self.state.nodes.get(node)).unwrap_or_default();
            assumption.extended_status = request.extended_status(self.state.nodes.get(node));
            self.reserve_devices(pod, node);
        }
        // Taking its nominated node frees no room, so that must emit no event.
        if self.state.nominations.of(pod) == Some(node) {
            self.state.nominate(pod, None);
        }
        self.set_nomination(pod, None);
        self.state.assign(pod, node);
        self.emit_pod_add(pod, node);
        assumption
    }

    /// Takes a pod off its node, and leaves its volumes and devices as they are.
    pub fn forget(&mut self, pod: PodId) {
        if let Some(node) = self.state.node_of(pod) {
            self.state.unassign(pod);
            self.emit_pod_delete(pod, node);
        }
    }

    /// Whether all of an assumed pod's claims are bound by now.
    pub fn are_volumes_bound(&self, pod: PodId) -> Result<bool, VolumeBindingError> {
        let node = self.state.node_of(pod).ok_or(VolumeBindingError::NodeDeleted)?;
        if self.runs_for(pod, Plugin::VolumeBinding) {
            plugins::are_volumes_bound(&self.state, pod, node)
        } else {
            Ok(true)
        }
    }

    /// The names of the pod's PersistentVolumeClaims, and of its ResourceClaims.
    pub fn claims_of(
        &self,
        pod: PodId,
    ) -> (impl Iterator<Item = &str>, impl Iterator<Item = &str>) {
        let claims = || self.state.pods.claims(pod).into_iter();
        (
            claims().flat_map(|claims| &claims.volume_claims).map(|claim| claim.name.as_str()),
            claims()
                .flat_map(|claims| claims.device_claims.iter().flatten())
                .map(String::as_str)
                .chain(self.state.extended_claim_of(pod)),
        )
    }

    /// Nominates the pod, and clears the nominations of lower-priority pods on that node. Returns
    /// those pods.
    pub fn begin_preemption(
        &mut self,
        pod: PodId,
        Preemption { node, .. }: &Preemption,
    ) -> Vec<PodId> {
        let priority = self.priority_of(pod);
        let outranked: Vec<PodId> = self
            .state
            .nominations
            .on(*node)
            .filter(|other| self.priority_of(*other) < priority)
            .collect();
        outranked.iter().for_each(|other| self.set_nomination(*other, None));
        self.set_nomination(pod, Some(*node));
        outranked
    }

    /// Marks a pod as preempted or not, and returns the previous mark.
    pub fn set_victim(&mut self, pod: PodId, is_victim: bool) -> bool {
        self.forget_failures();
        std::mem::replace(&mut self.state.pods.records[pod.0].is_victim, is_victim)
    }

    /// The pods that are nominated for the node that this one is on.
    pub fn nominees_on_node_of(&self, pod: PodId) -> Vec<PodId> {
        self.state
            .node_of(pod)
            .into_iter()
            .flat_map(|node| self.state.nominations.on(node))
            .collect()
    }

    /// The name of the pod's nominated node, or an empty string.
    pub fn nomination_of(&self, pod: PodId) -> &str {
        &self.state.pods.record(pod).nominated_node_name
    }

    pub fn set_nomination(&mut self, pod: PodId, node: Option<NodeId>) {
        let name = node.map(|node| self.state.nodes.name(node).to_owned());
        self.state.pods.records[pod.0].nominated_node_name = name.unwrap_or_default();
        self.move_nomination(pod, node);
    }

    pub(super) fn move_nomination(&mut self, pod: PodId, node: Option<NodeId>) {
        let previous = self.state.nominations.of(pod);
        self.state.nominate(pod, node);
        if let Some(previous) = previous.filter(|previous| Some(*previous) != node) {
            self.emit_pod_delete(pod, previous);
        }
    }

    fn runs_for(&self, pod: PodId, plugin: Plugin) -> bool {
        (self.state.pods.claims(pod).is_some() || self.uses_devices(pod))
            && self
                .profile_of(pod)
                .is_some_and(|profile| self.config.profiles[profile].runs(plugin))
    }
}
