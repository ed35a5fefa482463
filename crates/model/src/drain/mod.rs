//! The data of moving pods off nodes: the task, the prediction, and why a node cannot be removed.

mod change;
mod options;
mod removal;
mod saved;
mod task;

pub use change::{Change, Method, PodMove};
pub use options::Options;
pub use removal::{Hindrance, NodeRemoval, Removals};
pub use saved::{Detached, HeldAtZero};
pub use task::{Eviction, Group, Pace, Scope, Task};

pub use crate::objects::PodOwner;

/// A Deployment's ReplicaSet selects by this label, and a Service as a rule does not. A pod without
/// it is replaced, and goes on serving.
pub const DETACH_LABEL: &str = crate::objects::TEMPLATE_HASH_LABEL;

/// On a detached pod. The value is the operation's ID.
pub const DETACH_MARK: &str = "refit.dev/detached-by";

/// On a node. The value is the ID of the operation that cordoned it.
pub const CORDON_MARK: &str = "refit.dev/cordoned-by";

pub const AUTOSCALER_SHIELD: &str = "cluster-autoscaler.kubernetes.io/scale-down-disabled";
pub const KARPENTER_SHIELD: &str = "karpenter.sh/do-not-disrupt";
