//! kube-scheduler's decisions, explained: filter, score and preempt, with checkpoint and rollback.
//!
//! The engine is pure and deterministic. It scores every node, and breaks ties by node name where
//! kube-scheduler picks at random. What it does not model is [`CycleStatus::Unknown`], never a fit.
//!
//! There are three layers, and each uses only those before it. `state` holds the cluster and its
//! indexes. `plugins` filter and score against a read-only view of it. [`Engine`] runs the cycle,
//! and makes every change.
//!
//! Its speed comes from doing little per pod. Replicas share one interned shape, sets of nodes are
//! bitsets, resource scores are cached by request and patched for the nodes that changed, and the
//! pods that a selector matches are counted as they are placed. Only [`Engine::look_ahead`] uses a
//! second thread.

mod config;
mod cycle;
mod diagnosis;
mod engine;
mod explain;
mod known_faults;
mod labels;
mod live;
mod memo;
mod node_set;
mod outage;
mod packing;
mod plugins;
mod pod_rules;
mod pods;
mod preemption;
mod ranking;
mod reason;
mod requests;
mod state;
mod status;
mod what_if;

pub use config::{Config, ConfigError, PluginSet, ProfileError};
pub use cycle::{Decision, Outcome};
pub use engine::{Engine, InvalidObject};
pub use explain::{Explanation, FilterFailure, NodeReport, SmallestFix};
pub use live::{Assumption, PodUpdate, VolumeBinding};
pub use node_set::NodeId;
pub use plugins::{ClusterEvent, VolumeBindingError};
pub use pods::{PodId, PodTable};
pub use refit_devices::{EXTENDED_CLAIM_ANNOTATION, Reservation};
pub use state::Checkpoint;
pub use status::{CycleStatus, FitError, Preemption};
