//! The host ports that placed pods use.

use refit_model::{Features, Version};
use rustc_hash::FxHashMap;

use crate::node_set::NodeId;
use crate::pods::{HostPort, Shape};

/// By port number.
#[derive(Default)]
pub(crate) struct PortsInUse(FxHashMap<u16, Vec<(NodeId, HostPort)>>);

impl PortsInUse {
    /// The nodes on which a pod already uses the port.
    pub(crate) fn conflicts(&self, wanted: &HostPort) -> impl Iterator<Item = NodeId> {
        let users = self.0.get(&wanted.port).into_iter().flatten();
        users.filter(|(_, used)| used.clashes_with(wanted)).map(|(node, _)| *node)
    }

    /// `change` is 1 for a pod that arrives and -1 for one that leaves.
    pub(crate) fn count(&mut self, shape: &Shape, features: Features, node: NodeId, change: i32) {
        for port in host_ports(shape, features) {
            let users = self.0.entry(port.port).or_default();
            if change > 0 {
                users.push((node, port.clone()));
            } else if let Some(index) =
                users.iter().rposition(|(at, used)| *at == node && used == port)
            {
                users.swap_remove(index);
            }
        }
    }
}

/// The host ports that count. kube-scheduler ignored those of sidecars until 1.33.5.
pub(crate) fn host_ports(shape: &Shape, features: Features) -> impl Iterator<Item = &HostPort> {
    shape
        .ports
        .iter()
        .filter(move |port| !port.is_sidecar || !features.lacks_fix(Version::V1_33, 5))
}
