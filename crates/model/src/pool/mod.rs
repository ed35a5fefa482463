//! Node pools: what providers report of them, the providers' rules, the tasks and the predictions.

mod ami_type;
mod change;
mod cloud_limit;
mod generated_name;
mod instance_type;
mod labels;
mod node_pool;
mod provider;
mod repoint;
mod rules;
mod task;

pub use ami_type::{CUSTOM_AMI_TYPE, DEFAULT_AMI_TYPE, ami_architecture, ami_type_for};
pub use change::{Basis, Candidate, Change, NodePoolRow, PoolRow};
pub use cloud_limit::CloudLimit;
pub use generated_name::{generated_name_prefix, next_generated_names};
pub use instance_type::{EPHEMERAL_OS_DISK, InstanceType, Price, instance_types};
pub use labels::{
    ARCHITECTURE, FALLBACK_POOL_LABEL, INSTANCE_TYPE, OS, REGION, ZONE, delete_command, is_in,
    is_platform_label, pool_labels, pool_of,
};
pub use node_pool::{
    AutoscalingLimits, LocationPolicy, Machine, Mode, NewPool, Pool, ProviderIdSet, Settings,
    State, ZonalScaling,
};
pub use provider::{CloudRef, Provider};
pub use repoint::{NodeSelection, PoolRename, Repoint};
pub use rules::{CreateRequest, DiskDriver, NameRule, Overhead, ProviderRules, Registry};
pub use task::{Action, Nodes, Task};

use crate::plan::Finding;
use crate::{Code, ObjectRef};

pub fn object(name: &str) -> ObjectRef {
    ObjectRef { kind: "Pool".to_owned(), namespace: String::new(), name: name.to_owned() }
}

pub fn finding(pool: &str, code: Code, message: impl Into<String>) -> Finding {
    Finding::new(code, object(pool), message)
}
