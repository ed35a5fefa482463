//! kube-scheduler's decisions, explained: filter, score and preempt, with checkpoint and rollback.
//!
//! The engine is pure and deterministic. It scores every node, and of equal nodes takes the first
//! by name where kube-scheduler draws lots. What it does not model is [`CycleStatus::Unknown`], never a fit.
//!
//! Its speed comes from doing little per pod. Pods that are alike share one interned shape, sets of
//! nodes are bitsets, resource scores are cached by request and patched for the nodes that changed,
//! and the pods that a selector matches are counted as they are placed.

mod config;
mod cycle;
mod diagnosis;
mod engine;
mod explain;
mod footprint;
mod live;
mod node_set;
mod pods;
mod preemption;
mod ranking;
mod reason;
mod rules;
mod state;
mod what_if;

pub use config::{Config, ConfigError, PluginSet, ProfileError};
pub use cycle::{CycleStatus, Decision, Outcome};
pub use diagnosis::FitError;
pub use engine::{Checkpoint, Engine, InvalidObject};
pub use explain::{Explanation, FilterFailure, NodeReport, SmallestFix};
pub use live::{Assumption, ClusterEvent, PodUpdate, VolumeBinding};
pub use node_set::NodeId;
pub use pods::{PodId, PodTable};
pub use preemption::Preemption;
pub use refit_devices::Reservation;
