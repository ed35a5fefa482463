//! `NodePorts`: host ports.

use refit_model::{Features, Version};
use rustc_hash::FxHashMap;

use super::{Attempt, Bans, Boxed};
use crate::cycle::CycleStatus;
use crate::node_set::{NodeId, NodeSet};
use crate::pods::{HostPort, Shape};
use crate::reason::Reason;

const ANY_ADDRESS: &str = "0.0.0.0";

/// By port number.
#[derive(Default)]
pub(crate) struct PortsInUse(FxHashMap<u16, Vec<(NodeId, HostPort)>>);

impl PortsInUse {
    /// `change` is 1 for a pod that arrives and -1 for one that leaves.
    pub(crate) fn count(&mut self, shape: &Shape, features: Features, node: NodeId, change: i32) {
        for port in counted(shape, features) {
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

/// The scheduler overlooked sidecars' ports until 1.33.5.
fn counted(shape: &Shape, features: Features) -> impl Iterator<Item = &HostPort> {
    shape
        .ports
        .iter()
        .filter(move |port| !port.is_sidecars || features.is_at_least(Version::V1_33, 5))
}

#[expect(clippy::unnecessary_wraps, reason = "every filter has this signature")]
pub(super) fn filter<'a>(attempt: &Attempt<'a>) -> Result<Boxed<'a>, CycleStatus> {
    let (engine, mut bans) = (attempt.engine, Bans::default());
    for wanted in counted(attempt.shape, engine.features) {
        let clashes =
            engine.caches.ports.0.get(&wanted.port).into_iter().flatten().filter(|(_, used)| {
                used.protocol == wanted.protocol
                    && (used.address == wanted.address
                        || used.address == ANY_ADDRESS
                        || wanted.address == ANY_ADDRESS)
            });
        bans.add(
            NodeSet::of(engine.nodes.len(), clashes.map(|(node, _)| *node)),
            Reason::PortTaken(wanted),
        );
    }
    Ok(bans.boxed())
}
