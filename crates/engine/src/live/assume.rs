//! What a scheduler takes for done before the API server says so.

use refit_devices::Reservation;

use crate::config::Plugin;
use crate::engine::Engine;
use crate::node_set::NodeId;
use crate::pods::PodId;
use crate::preemption::Preemption;
use crate::rules;
use crate::state::volumes::Binding;

/// What must be written before a pod is bound.
#[derive(Debug, Default)]
pub struct Assumption {
    pub volumes: Vec<VolumeBinding>,
    pub devices: Vec<Reservation>,
}

#[derive(Debug)]
pub struct VolumeBinding {
    pub claim: String,
    /// `None` if one is to be provisioned.
    pub volume: Option<String>,
}

impl Engine {
    /// Places a pod on the node that has just been found for it. The objects that the result names
    /// count as written until they are next set.
    pub fn assume(&mut self, pod: PodId, node: NodeId) -> Assumption {
        let mut assumption = Assumption::default();
        if self.runs_for(pod, Plugin::VolumeBinding) {
            let bindings = rules::volume_bindings(self, pod, node).into_iter();
            assumption.volumes.extend(bindings.map(|(claim, binding)| VolumeBinding {
                claim: claim.metadata.name,
                volume: if let Binding::To(volume) = binding { Some(volume) } else { None },
            }));
            rules::bind_volumes(self, pod, node);
        }
        if self.runs_for(pod, Plugin::DynamicResources)
            && let Ok(Some(request)) = rules::device_request(self, pod)
        {
            assumption.devices = request.reservations(self.nodes.get(node)).unwrap_or_default();
            rules::reserve_devices(self, pod, node);
        }
        // On its nominated node it frees nothing, as it now takes what was kept for it.
        if self.nominations.of(pod) == Some(node) {
            self.nominate(pod, None);
        }
        self.set_nomination(pod, None);
        self.put(pod, node);
        self.note_arrival(pod, node);
        assumption
    }

    /// Takes a pod off its node, and leaves its volumes and devices as they are.
    pub fn forget(&mut self, pod: PodId) {
        if let Some(node) = self.places[pod.0] {
            self.lift(pod);
            self.note_departure(pod, node);
        }
    }

    /// For an assumed pod: whether its claims have their volumes by now. The error says why they never will.
    pub fn are_volumes_bound(&self, pod: PodId) -> Result<bool, String> {
        let node = self.places[pod.0].ok_or("its node was deleted")?;
        if self.runs_for(pod, Plugin::VolumeBinding) {
            rules::are_volumes_bound(self, pod, node)
        } else {
            Ok(true)
        }
    }

    /// The names of its volume claims, and of its device claims.
    pub fn claims_of(
        &self,
        pod: PodId,
    ) -> (impl Iterator<Item = &str>, impl Iterator<Item = &str>) {
        let belongings = || self.pods.belongings(pod).into_iter();
        (
            belongings().flat_map(|found| &found.claims).map(|claim| claim.name.as_str()),
            belongings().flat_map(|found| found.device_claims.iter().flatten()).map(String::as_str),
        )
    }

    /// Nominates the pod. Returns the less important pods that were nominated there, and are no longer.
    pub fn begin_preemption(
        &mut self,
        pod: PodId,
        Preemption { node, .. }: &Preemption,
    ) -> Vec<PodId> {
        let priority = self.priority_of(pod);
        let outranked: Vec<PodId> = self
            .nominations
            .on(*node)
            .filter(|other| self.priority_of(*other) < priority)
            .collect();
        outranked.iter().for_each(|other| self.set_nomination(*other, None));
        self.set_nomination(pod, Some(*node));
        outranked
    }

    /// Returns what it was.
    pub fn set_victim(&mut self, pod: PodId, is_victim: bool) -> bool {
        self.forget_failures();
        std::mem::replace(&mut self.pods.records[pod.0].is_victim, is_victim)
    }

    /// The pods that are nominated for the node that this one is on.
    pub fn nominees_on_node_of(&self, pod: PodId) -> Vec<PodId> {
        self.places[pod.0].into_iter().flat_map(|node| self.nominations.on(node)).collect()
    }

    /// The name of its nominated node, or an empty one.
    pub fn nomination_of(&self, pod: PodId) -> &str {
        &self.pods.record(pod).nominated_node_name
    }

    pub fn set_nomination(&mut self, pod: PodId, node: Option<NodeId>) {
        let name = node.map(|node| self.nodes.name(node).to_owned());
        self.pods.records[pod.0].nominated_node_name = name.unwrap_or_default();
        self.move_nomination(pod, node);
    }

    pub(super) fn move_nomination(&mut self, pod: PodId, node: Option<NodeId>) {
        let previous = self.nominations.of(pod);
        self.nominate(pod, node);
        if let Some(previous) = previous.filter(|previous| Some(*previous) != node) {
            self.note_departure(pod, previous);
        }
    }

    fn runs_for(&self, pod: PodId, plugin: Plugin) -> bool {
        self.pods.belongings(pod).is_some()
            && self
                .profile_of(pod)
                .is_some_and(|profile| self.config.profiles[profile].runs(plugin))
    }

    pub(crate) fn profile_of(&self, pod: PodId) -> Option<usize> {
        self.config.profile_of(&self.pods.shape(pod).scheduler)
    }
}
