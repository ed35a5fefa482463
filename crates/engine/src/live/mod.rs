//! Keeps an engine in step with a running cluster, one object at a time.
//!
//! After any sequence of changes the engine decides as a newly built one would. Nothing here may be
//! called while a checkpoint is open. A [`PodId`](crate::PodId) is valid until its pod is dropped.
//! A [`NodeId`](crate::NodeId) is valid only until nodes or objects change, or the engine is
//! compacted.

mod assume;
mod events;
mod nodes;
mod objects;
mod pods;
mod rebuild;

pub use assume::{Assumption, VolumeBinding};

pub use pods::PodUpdate;
