//! Workloads that operators own.
//!
//! An [`Adapter`] is data that describes one kind of custom resource. `adapters.yaml` has those
//! that ship with refit, and users add their own in the same format.

mod adapter;
mod path;
mod pause;
mod registry;
mod resource;
mod size_change;
mod task;

pub use adapter::{Adapter, ComponentSpec, GrowthMethod, MoveRules, ResizeRules, Setting};
pub use path::Path;
pub use pause::{PAUSE_MARK, PauseRecord};
pub use registry::Adapters;
pub use resource::{Component, CustomResource};
pub use size_change::SizeChange;
pub use task::{PodWait, ResourceRef, Task, VolumeSizes};
