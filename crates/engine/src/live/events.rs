//! Which waiting pods a change could help, asked of the rules that rejected them.
//!
//! An answer errs towards yes: a pod that is woken in vain costs one attempt, and one that is left
//! asleep stays pending.

use crate::config::{Plugin, PluginSet};
use crate::engine::Engine;
use crate::footprint::ResourceId;
use crate::node_set::NodeId;
use crate::pods::PodId;
use crate::rules::{self, Terms};
use crate::state::ledger::whole;

const ON_ARRIVAL: PluginSet = PluginSet::of(&[Plugin::PodTopologySpread, Plugin::InterPodAffinity]);
const ON_DEPARTURE: PluginSet = PluginSet::of(&[
    Plugin::NodePorts,
    Plugin::NodeResourcesFit,
    Plugin::VolumeRestrictions,
    Plugin::NodeVolumeLimits,
    Plugin::PodTopologySpread,
    Plugin::InterPodAffinity,
]);

/// A change in the cluster, as far as it could help a pod that fits nowhere.
#[derive(Debug, Clone)]
pub struct ClusterEvent {
    /// A name for metrics.
    pub label: &'static str,
    rules: PluginSet,
    node: Option<NodeId>,
    mover: Option<Mover>,
    /// By namespace and name: only pods that use it can gain.
    claim: Option<(String, String)>,
}

/// What is needed of a pod that came or went, which may be unknown by now.
#[derive(Debug, Clone, Copy)]
#[expect(clippy::struct_excessive_bools, reason = "they are independent facts")]
struct Mover {
    class: usize,
    priority: i32,
    has_left: bool,
    has_ports: bool,
    has_volumes: bool,
    repels: bool,
}

impl ClusterEvent {
    pub(super) fn of_all(event: &'static str, rules: PluginSet) -> Self {
        Self { label: event, rules, node: None, mover: None, claim: None }
    }

    pub(super) fn of_node(event: &'static str, rules: PluginSet, node: NodeId) -> Self {
        Self { node: Some(node), ..Self::of_all(event, rules) }
    }

    pub(super) fn of_claim(event: &'static str, rules: PluginSet, claim: (String, String)) -> Self {
        Self { claim: Some(claim), ..Self::of_all(event, rules) }
    }

    pub(super) fn narrow(&mut self, rules: PluginSet) {
        self.rules = self.rules.shared_with(rules);
    }

    /// If not, it helps no pod that those rules rejected.
    pub fn concerns(&self, rejected_by: PluginSet) -> bool {
        !self.rules.shared_with(rejected_by).is_empty()
    }
}

impl Engine {
    /// Those since the last call. They hold until the engine next changes.
    pub fn take_events(&mut self) -> Vec<ClusterEvent> {
        std::mem::take(&mut self.live.events)
    }

    /// For a pod that is kept out of the queue: by its gates, or else for the sake of a claim.
    pub fn gating_plugins(&self, pod: PodId) -> PluginSet {
        if self.pods.shape(pod).gates.is_empty() {
            PluginSet::of(&[Plugin::VolumeBinding, Plugin::DynamicResources])
        } else {
            PluginSet::of(&[Plugin::SchedulingGates])
        }
    }

    pub fn may_help(&mut self, event: &ClusterEvent, pod: PodId, rejected_by: PluginSet) -> bool {
        if let Some((namespace, name)) = &event.claim {
            let (volumes, devices) = self.claims_of(pod);
            return self.pods.class(pod).namespace == *namespace
                && volumes.chain(devices).any(|own| own == name);
        }
        event.rules.shared_with(rejected_by).iter().any(|plugin| match (plugin, event.mover) {
            (Plugin::SchedulingGates, _) => false,
            (Plugin::NodeResourcesFit, _) => {
                event.node.is_none_or(|node| self.could_have_room(pod, node))
            }
            (Plugin::NodePorts, Some(mover)) => mover.has_ports,
            (Plugin::VolumeRestrictions | Plugin::NodeVolumeLimits, Some(mover)) => {
                mover.has_volumes
            }
            (Plugin::PodTopologySpread, Some(mover)) => self
                .profile_of(pod)
                .is_some_and(|profile| rules::spreads_among(self, pod, profile, mover.class)),
            (Plugin::InterPodAffinity, Some(mover)) => {
                (mover.has_left && mover.repels)
                    || Terms::of(self, pod).bind_it_to(mover.class, &self.census)
            }
            _ => true,
        })
    }

    /// The nominees that must be looked at again, whatever rejected them: their last victim has
    /// gone, or their room may have.
    pub fn nominees_affected(&self, event: &ClusterEvent) -> Vec<PodId> {
        let is_affected = |pod: &PodId| match event.mover {
            Some(Mover { has_left: true, .. }) => !self.awaits_victims(*pod),
            Some(Mover { priority, .. }) => priority > self.priority_of(*pod),
            None => true,
        };
        event
            .node
            .into_iter()
            .flat_map(|node| self.nominations.on(node))
            .filter(is_affected)
            .collect()
    }

    /// Pods that it could preempt count as gone.
    fn could_have_room(&self, pod: PodId, node: NodeId) -> bool {
        let (shape, Some(profile)) = (self.pods.shape(pod), self.profile_of(pod)) else {
            return false;
        };
        let held = |other: PodId, resource| {
            self.pods.footprints[self.pods.record(other).held].of(resource)
        };
        let preemptable = |resource: ResourceId| -> i64 {
            let may_preempt =
                shape.may_preempt && self.has_lesser_pods(pod) && !self.awaits_victims(pod);
            let residents = if may_preempt { &self.residents[node.0][..] } else { &[] };
            let lesser =
                residents.iter().filter(|other| self.priority_of(**other) < shape.priority);
            lesser.map(|other| held(*other, resource)).sum()
        };
        self.pods.footprints[shape.asked].amounts.iter().all(|&(resource, asked)| {
            let column = self.ledger.column(resource);
            let kept: i64 = self.rival_nominees(pod, node).map(|rival| held(rival, resource)).sum();
            let lack = asked + kept - whole(column.allocatable[node.0] - column.requested[node.0]);
            lack <= 0
                || lack <= preemptable(resource)
                || self.config.profiles[profile].ignores(self.pods.resources.name(resource))
        })
    }

    pub(super) fn note(&mut self, event: ClusterEvent) {
        if !event.rules.is_empty() {
            self.live.events.push(event);
        }
    }

    pub(super) fn note_arrival(&mut self, pod: PodId, node: NodeId) {
        let mover = Some(self.mover(pod, false));
        self.note(ClusterEvent {
            mover,
            ..ClusterEvent::of_node("AssignedPodAdd", ON_ARRIVAL, node)
        });
    }

    /// Also for a nomination that ends.
    pub(super) fn note_departure(&mut self, pod: PodId, node: NodeId) {
        let mover = Some(self.mover(pod, true));
        self.note(ClusterEvent {
            mover,
            ..ClusterEvent::of_node("AssignedPodDelete", ON_DEPARTURE, node)
        });
    }

    fn mover(&self, pod: PodId, has_left: bool) -> Mover {
        let shape = self.pods.shape(pod);
        Mover {
            class: shape.class,
            priority: shape.priority,
            has_left,
            has_ports: !shape.ports.is_empty(),
            has_volumes: self.pods.belongings(pod).is_some(),
            repels: !shape.affinity.pod_anti_affinity.required.is_empty(),
        }
    }
}
