//! Pure functions from a snapshot and a wish to a plan.
//!
//! Every decision is made here, with no network, clock or randomness. What a snapshot does not
//! show is reported as unknown and never taken to be fine.

pub mod apply;
pub mod autoscale;
pub mod diagnosis;
pub mod doctor;
pub mod drain;
pub mod expand;
pub mod gitops;
pub mod karpenter;
pub mod operated;
pub mod pool;
pub mod resize;
pub mod scheduling;

mod admission;
mod coverage;
mod fixes;
mod injection;
mod node_template;
mod ownership;
mod quota;
mod simulator;
mod source_edits;
mod target;

pub use admission::with_default_resources;
pub use node_template::{Capacity, HypotheticalPool, NewNode, NodeTemplate, TemplateError};
pub use quota::{COMPUTE_KEYS, refusal_of_unset_field};
pub use simulator::PodMaker;
pub use simulator::cluster_ref;
pub use target::{SelectError, Selection, Target, select, select_nodes};

const GPU: &str = "nvidia.com/gpu";
