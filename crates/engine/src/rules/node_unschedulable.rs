//! `NodeUnschedulable`: cordons.

use super::{Attempt, Bans, Boxed};
use crate::cycle::CycleStatus;
use crate::reason::Reason;

#[expect(clippy::unnecessary_wraps, reason = "every filter has this signature")]
pub(super) fn filter<'a>(attempt: &Attempt<'a>) -> Result<Boxed<'a>, CycleStatus> {
    let (cordoned, mut bans) = (&attempt.engine.nodes.cordoned, Bans::default());
    if !attempt.prepared.tolerated.cordons && !cordoned.is_empty() {
        bans.add(cordoned.clone(), Reason::Cordoned);
    }
    Ok(bans.boxed())
}
