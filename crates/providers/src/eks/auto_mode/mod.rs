//! Diagnoses why EKS Auto Mode launches no nodes, for `refit doctor`.

mod checks;
mod read;

pub(super) use checks::check;

use refit_executor::ProviderError;
use refit_model::objects::Labels;
use serde_json::Value;

/// Each part may be unreadable by itself, as each needs its own permission.
type Read<T> = Result<T, ProviderError>;

#[derive(Debug, Clone)]
pub(super) struct AutoMode {
    cluster: String,
    cluster_role: Read<Role>,
    /// `None` if the cluster has no built-in pools.
    node_role: Option<Read<Role>>,
    node_classes: Read<Vec<NodeClass>>,
    /// The message of a `NodeClaim` whose launch was refused for a missing permission.
    denial: Option<String>,
}

#[derive(Debug, Clone, Default)]
struct Role {
    name: String,
    trust: Value,
    tags: Labels,
    /// The names of the attached policies that AWS manages.
    managed_policies: Vec<String>,
    /// It has inline or customer policies, which may grant the same.
    has_own_policies: bool,
}

#[derive(Debug, Clone)]
struct NodeClass {
    name: String,
    role: String,
    /// The message of its `InstanceProfileReady` condition, if that is false.
    profile_problem: Option<String>,
    /// `None` if it names none yet.
    profile: Option<Read<InstanceProfile>>,
}

#[derive(Debug, Clone, Default)]
struct InstanceProfile {
    name: String,
    roles: Vec<String>,
    tags: Labels,
}
