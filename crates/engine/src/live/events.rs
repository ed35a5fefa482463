//! Collects the events that changes cause, and asks the plugins' queueing hints about them.

use crate::config::{Plugin, PluginSet};
use crate::engine::Engine;
use crate::node_set::NodeId;
use crate::plugins::{self, ChangedPod, ClusterEvent, EventKind, WaitingPod};
use crate::pod_rules::Effect;
use crate::pods::PodId;
use crate::state::PeerRules;

impl Engine {
    /// The events since the last call. They are valid until the engine next changes.
    pub fn take_events(&mut self) -> Vec<ClusterEvent> {
        std::mem::take(&mut self.events)
    }

    /// The plugins that keep a pod out of the queue: for its scheduling gates, or else for a claim.
    pub fn gating_plugins(&self, pod: PodId) -> PluginSet {
        if self.state.pods.shape(pod).gates.is_empty() {
            PluginSet::of(&[Plugin::VolumeBinding, Plugin::DynamicResources])
        } else {
            PluginSet::of(&[Plugin::SchedulingGates])
        }
    }

    /// Whether the event may make a pod that these plugins rejected schedulable.
    pub fn may_help(&mut self, event: &ClusterEvent, pod: PodId, rejected_by: PluginSet) -> bool {
        if let Some((namespace, name)) = &event.claim {
            let (volumes, devices) = self.claims_of(pod);
            return *self.state.pods.meta(pod).namespace == *namespace
                && volumes.chain(devices).any(|own| own == name);
        }
        let Some(profile) = self.profile_of(pod) else { return false };
        let profile = &self.config.profiles[profile];
        let PeerRules { spread, terms } = &*self.state.peer_rules(pod, profile);
        let waiting = WaitingPod { state: &self.state, pod, profile, spread, terms };
        let concerned = event.plugins.intersection(rejected_by);
        concerned.iter().any(|plugin| plugins::may_help(plugin, &waiting, event))
    }

    /// The pods nominated for the event's node that need another attempt, whichever plugin rejected
    /// them: their last victim has gone, or their room may have been taken.
    pub fn nominees_affected(&self, event: &ClusterEvent) -> Vec<PodId> {
        let is_affected = |pod: &PodId| match event.pod {
            Some(ChangedPod { is_removed: true, .. }) => !self.awaits_victims(*pod),
            Some(ChangedPod { priority, .. }) => priority > self.priority_of(*pod),
            None => true,
        };
        let nominees = event.node.into_iter().flat_map(|node| self.state.nominations.on(node));
        nominees.filter(is_affected).collect()
    }

    pub(super) fn emit(&mut self, event: ClusterEvent) {
        if !event.plugins.is_empty() {
            self.events.push(event);
        }
    }

    pub(super) fn emit_pod_add(&mut self, pod: PodId, node: NodeId) {
        let event = ClusterEvent::new("AssignedPodAdd", [EventKind::PodAdd]).on_node(node);
        self.emit(ClusterEvent { pod: Some(self.changed_pod(pod, false)), ..event });
    }

    /// The end of a nomination counts as a deletion too, as it frees the same room.
    pub(super) fn emit_pod_delete(&mut self, pod: PodId, node: NodeId) {
        let event = ClusterEvent::new("AssignedPodDelete", [EventKind::PodDelete]).on_node(node);
        self.emit(ClusterEvent { pod: Some(self.changed_pod(pod, true)), ..event });
    }

    fn changed_pod(&self, pod: PodId, is_removed: bool) -> ChangedPod {
        let shape = self.state.pods.shape(pod);
        ChangedPod {
            meta: shape.meta,
            priority: shape.priority,
            is_removed,
            has_ports: !shape.ports.is_empty(),
            has_claims: self.state.pods.claims(pod).is_some(),
            has_anti_affinity: shape.terms.iter().any(|term| term.effect == Effect::Forbids),
        }
    }
}
