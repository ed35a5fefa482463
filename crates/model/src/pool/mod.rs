//! The data of node pools: what a provider says of them, the tasks, and the predictions.

mod ami_type;
mod change;
mod cloud;
mod labels;
mod task;

pub use ami_type::{CUSTOM_AMI_TYPE, DEFAULT_AMI_TYPE, ami_architecture, ami_type_for};
pub use change::{Basis, Candidate, Change, PoolRow};
pub use cloud::{
    AutoscalingLimits, CloudRef, InstanceType, Machine, Mode, NewPool, Pool, Price, Provider,
    ProviderIdSet, Settings, State,
};
pub use labels::{ARCHITECTURE, INSTANCE_TYPE, POOL_LABELS, ZONE, is_in, pool_of};
pub use task::{Action, Nodes, Task};

use crate::ObjectRef;

pub fn object(name: &str) -> ObjectRef {
    ObjectRef { kind: "Pool".to_owned(), namespace: String::new(), name: name.to_owned() }
}
