//! `NodePorts`: host ports.

use super::{Attempt, ClusterEvent, EventKind, Exclusions, MaybeFilter};
use crate::node_set::NodeSet;
use crate::reason::Reason;
use crate::state::ports::host_ports;
use crate::status::CycleStatus;

pub(super) const REQUEUE_ON: &[EventKind] = &[EventKind::PodDelete, EventKind::PodPorts];

#[expect(clippy::unnecessary_wraps, reason = "every filter has this signature")]
pub(super) fn filter<'a>(attempt: &Attempt<'a>) -> Result<MaybeFilter<'a>, CycleStatus> {
    let (state, mut exclusions) = (attempt.state, Exclusions::default());
    for wanted in host_ports(attempt.shape, state.features) {
        exclusions.add(
            NodeSet::of(state.nodes.len(), state.ports.conflicts(wanted)),
            Reason::PortTaken(wanted),
        );
    }
    Ok(exclusions.into_filter())
}

pub(super) fn may_help(event: &ClusterEvent) -> bool {
    event.pod.is_none_or(|other| other.has_ports)
}
