//! Decides which cluster events can make an unschedulable pod schedulable.
//!
//! Each plugin lists its events in `REQUEUE_ON`, and may narrow them with a `may_help` function.
//! The two matches here have no wildcard arm, so a new plugin does not compile until it is in both.
//!
//! A hint errs towards yes: a needless retry costs one attempt, and a missed one leaves a pod pending.

use super::{
    dynamic_resources, inter_pod_affinity, node_affinity, node_declared_features, node_ports,
    node_resources_fit, node_unschedulable, node_volume_limits, pod_topology_spread,
    taint_toleration, volume_binding, volume_restrictions, volume_zone,
};
use crate::config::{Plugin, PluginSet, Profile};
use crate::node_set::NodeId;
use crate::pods::PodId;
use crate::state::ClusterState;
use crate::state::affinity_terms::AffinityTerms;
use crate::state::spread_constraints::SpreadConstraints;

/// What changed. The pods meant here are placed or nominated ones.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum EventKind {
    /// A new node can help any pod, so plugins need not list this.
    NodeAdd,
    NodeDelete,
    NodeLabels,
    NodeTaints,
    NodeCordon,
    NodeAllocatable,
    NodeDeclaredFeatures,
    PodAdd,
    PodDelete,
    /// Any change to a pod that stays on its node, such as a resize or the start of its termination.
    PodUpdate,
    PodLabelsOrAffinity,
    PodPorts,
    NamespaceLabels,
    /// The selector of a Service or a controller.
    OwnerSelector,
    /// A PersistentVolumeClaim, PersistentVolume, StorageClass, `CSIDriver` or `CSIStorageCapacity`.
    Storage,
    /// A `CSINode`, a `VolumeAttachment`, or which volume a claim attaches.
    AttachedVolumes,
    /// A ResourceClaim, `ResourceSlice`, `DeviceClass` or `DeviceTaintRule`.
    Devices,
    /// A `DeviceClass`, which may provide an extended resource.
    DeviceClass,
}

/// A change in the cluster that may help pods that fit no node.
#[derive(Debug, Clone)]
pub struct ClusterEvent {
    /// Its name in metrics.
    pub label: &'static str,
    /// The plugins that registered for it.
    pub(crate) plugins: PluginSet,
    pub(crate) node: Option<NodeId>,
    pub(crate) pod: Option<ChangedPod>,
    /// A namespace and name. If it is set, the event helps only the pods that use that claim.
    pub(crate) claim: Option<(String, String)>,
}

/// What hints need to know of an event's pod, which may have left the pod table since.
#[derive(Debug, Clone, Copy)]
#[expect(clippy::struct_excessive_bools, reason = "they are independent facts")]
pub(crate) struct ChangedPod {
    pub meta: usize,
    pub priority: i32,
    pub is_removed: bool,
    pub has_ports: bool,
    pub has_claims: bool,
    pub has_anti_affinity: bool,
}

/// The unschedulable pod that a hint is asked about.
pub(crate) struct WaitingPod<'a> {
    pub state: &'a ClusterState,
    pub pod: PodId,
    pub profile: &'a Profile,
    pub spread: &'a SpreadConstraints,
    pub terms: &'a AffinityTerms,
}

impl ClusterEvent {
    pub(crate) fn new(label: &'static str, kinds: impl IntoIterator<Item = EventKind>) -> Self {
        Self { label, plugins: registered_for(kinds), node: None, pod: None, claim: None }
    }

    pub(crate) fn on_node(self, node: NodeId) -> Self {
        Self { node: Some(node), ..self }
    }

    pub(crate) fn for_claim(self, claim: (String, String)) -> Self {
        Self { claim: Some(claim), ..self }
    }

    /// Whether any of the plugins registered for this event. If none did, it helps no pod that they rejected.
    pub fn concerns(&self, rejected_by: PluginSet) -> bool {
        !self.plugins.intersection(rejected_by).is_empty()
    }
}

/// The plugins that registered for any of these kinds of event.
pub(crate) fn registered_for(kinds: impl IntoIterator<Item = EventKind>) -> PluginSet {
    let mut plugins = PluginSet::default();
    for kind in kinds {
        for plugin in Plugin::ALL {
            if kind == EventKind::NodeAdd || requeue_on(plugin).contains(&kind) {
                plugins.insert(plugin);
            }
        }
    }
    plugins
}

fn requeue_on(plugin: Plugin) -> &'static [EventKind] {
    match plugin {
        Plugin::NodeUnschedulable => node_unschedulable::REQUEUE_ON,
        Plugin::TaintToleration => taint_toleration::REQUEUE_ON,
        Plugin::NodeAffinity => node_affinity::REQUEUE_ON,
        Plugin::NodePorts => node_ports::REQUEUE_ON,
        Plugin::NodeResourcesFit => node_resources_fit::REQUEUE_ON,
        Plugin::VolumeRestrictions => volume_restrictions::REQUEUE_ON,
        Plugin::NodeVolumeLimits => node_volume_limits::REQUEUE_ON,
        Plugin::VolumeBinding => volume_binding::REQUEUE_ON,
        Plugin::VolumeZone => volume_zone::REQUEUE_ON,
        Plugin::PodTopologySpread => pod_topology_spread::REQUEUE_ON,
        Plugin::InterPodAffinity => inter_pod_affinity::REQUEUE_ON,
        Plugin::DynamicResources => dynamic_resources::REQUEUE_ON,
        Plugin::NodeDeclaredFeatures => node_declared_features::REQUEUE_ON,
        // `NodeName` stands for a cluster with no nodes, and a gate goes only by an update to the
        // pod itself. The rest reject no pod.
        Plugin::NodeName
        | Plugin::SchedulingGates
        | Plugin::PrioritySort
        | Plugin::DefaultPreemption
        | Plugin::NodeResourcesBalancedAllocation
        | Plugin::ImageLocality
        | Plugin::DefaultBinder => &[],
    }
}

/// Whether an event that the plugin registered for may help a pod that it rejected.
pub(crate) fn may_help(plugin: Plugin, waiting: &WaitingPod, event: &ClusterEvent) -> bool {
    match plugin {
        Plugin::NodePorts => node_ports::may_help(event),
        Plugin::NodeResourcesFit => node_resources_fit::may_help(waiting, event),
        Plugin::VolumeRestrictions => volume_restrictions::may_help(event),
        Plugin::NodeVolumeLimits => node_volume_limits::may_help(event),
        Plugin::PodTopologySpread => pod_topology_spread::may_help(waiting, event),
        Plugin::InterPodAffinity => inter_pod_affinity::may_help(waiting, event),
        Plugin::NodeName
        | Plugin::NodeUnschedulable
        | Plugin::TaintToleration
        | Plugin::NodeAffinity
        | Plugin::VolumeBinding
        | Plugin::VolumeZone
        | Plugin::DynamicResources
        | Plugin::NodeDeclaredFeatures => true,
        Plugin::SchedulingGates
        | Plugin::PrioritySort
        | Plugin::DefaultPreemption
        | Plugin::NodeResourcesBalancedAllocation
        | Plugin::ImageLocality
        | Plugin::DefaultBinder => false,
    }
}
