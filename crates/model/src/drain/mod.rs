//! The data of moving pods off nodes: the task, the prediction, and why a node cannot be removed.

mod change;
mod left_behind;
mod marks;
mod options;
mod removal;
mod rolling;
mod saved;
mod services;
mod task;

pub use change::{Change, Method, PodMove};
pub(crate) use left_behind::is_operation_id;
pub use left_behind::{LeftBehind, add_held_node_pools, left_behind};
pub use marks::{
    CORDON_MARK, DETACH_LABEL, DETACH_MARK, DO_NOT_DISRUPT, Detachment, SCALE_DOWN_DISABLED,
    SCALED_TO_ZERO_MARK, STOP_FIRST_ANNOTATION, ScaleDownProtection, awaiting_drain_taint,
};
pub use options::{Options, PendingPods};
pub use removal::{KarpenterNode, NodeRemoval, Removals, UnremovableReason};
pub use rolling::{
    Maintenance, NodeBaseline, NodeProgress, NodeStage, RollingChange, RollingProgress, RollingTask,
};
pub use saved::{Detached, ScaledToZero};
pub use services::{
    LOAD_BALANCER_DELAY, LabelInUse, PROXY_DELAY, affected_policy, labels_to_remove,
};
pub use task::{Concurrency, Eviction, Group, Scope, Step, Task};

pub use crate::objects::PodOwner;
