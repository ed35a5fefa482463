//! For an engine that follows a running cluster for months, and not one snapshot.
//!
//! Whatever the changes, it then decides as an engine made afresh would. None of this may be called
//! while a checkpoint is open. A [`PodId`](crate::PodId) holds for as long as its pod is known, and a
//! [`NodeId`](crate::NodeId) only until nodes or objects next change or the engine is tidied.

mod assume;
mod events;
mod nodes;
mod objects;
mod pods;
mod rebuild;

pub use assume::{Assumption, VolumeBinding};
pub use events::ClusterEvent;
pub use pods::PodUpdate;

#[derive(Default)]
pub(crate) struct Live {
    events: Vec<ClusterEvent>,
    /// How much was interned after the last rebuild.
    interned: usize,
}
