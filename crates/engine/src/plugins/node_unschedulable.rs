//! `NodeUnschedulable`: cordons.

use super::{Attempt, EventKind, Exclusions, MaybeFilter};
use crate::reason::Reason;
use crate::status::CycleStatus;

pub(super) const REQUEUE_ON: &[EventKind] = &[EventKind::NodeCordon];

#[expect(clippy::unnecessary_wraps, reason = "every filter has this signature")]
pub(super) fn filter<'a>(attempt: &Attempt<'a>) -> Result<MaybeFilter<'a>, CycleStatus> {
    let (cordoned, mut exclusions) = (&attempt.state.nodes.cordoned, Exclusions::default());
    if !attempt.cycle.taints.tolerates_cordon && !cordoned.is_empty() {
        exclusions.add(cordoned.clone(), Reason::Cordoned);
    }
    Ok(exclusions.into_filter())
}
