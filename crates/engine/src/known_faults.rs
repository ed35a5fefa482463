//! Placements that an old kube-scheduler makes although the pod cannot work there.
//!
//! The engine predicts such a placement, as it will happen, and this says what follows from it.

use refit_model::Version;

use crate::engine::Engine;
use crate::node_set::NodeId;
use crate::plugins::node_resources_fit::goes_uncounted;
use crate::pods::{HostPort, PodId};

impl Engine {
    /// What will go wrong for a pod that is put on this node.
    pub fn known_faults(&self, pod: PodId, node: NodeId) -> Vec<String> {
        // Each of them is fixed by now.
        if !self.state.features.lacks_fix(Version::V1_35, 0) {
            return Vec::new();
        }
        self.port_clash(pod, node).into_iter().chain(self.absent_resource(pod, node)).collect()
    }

    fn port_clash(&self, pod: PodId, node: NodeId) -> Option<String> {
        let (state, wanted) = (&self.state, &self.state.pods.shape(pod).ports);
        if wanted.is_empty() || !state.features.lacks_fix(Version::V1_33, 5) {
            return None;
        }
        let (other, HostPort { port, protocol, .. }) =
            state.pods_on(node).iter().filter(|other| **other != pod).find_map(|other| {
                let used = &state.pods.shape(*other).ports;
                let is_taken = |port: &&HostPort| {
                    used.iter()
                        .any(|used| (used.is_sidecar || port.is_sidecar) && used.clashes_with(port))
                };
                Some((self.pod_name(*other), wanted.iter().find(is_taken)?))
            })?;
        Some(format!(
            "pod {other} has host port {port}/{protocol} on {}, so only one of the two can get its \
             traffic; kube-scheduler overlooks a sidecar's host ports until 1.33.5",
            state.nodes.name(node)
        ))
    }

    fn absent_resource(&self, pod: PodId, node: NodeId) -> Option<String> {
        let (state, object) = (&self.state, self.state.nodes.get(node));
        let requests = &state.pods.request_sets[state.pods.shape(pod).requests];
        let resource = (requests.amounts.iter())
            .filter(|(id, _)| goes_uncounted(state, requests, *id, node))
            .map(|(id, _)| state.pods.resource_names.name(*id))
            .find(|name| !state.devices.backs_extended_resource(name))?;
        Some(format!(
            "node {} has no {resource}, so the pod gets none; kube-scheduler 1.34 overlooks that \
             with DRAExtendedResource on",
            object.metadata.name
        ))
    }
}
