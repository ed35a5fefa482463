//! What `doctor` finds, and the facts of EKS Auto Mode that it judges.

use serde::Serialize;
use serde_json::Value;

use crate::CheckCode;
use crate::objects::Labels;

#[derive(Debug, Clone, Serialize)]
pub struct Check {
    /// A stable name for scripts, such as `TagSession`.
    pub code: CheckCode,
    pub status: Status,
    pub message: String,
    pub fix: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Status {
    Ok,
    Hint,
    Unknown,
    Error,
}

impl Check {
    pub fn new(code: CheckCode, status: Status, message: impl Into<String>) -> Self {
        Self { code, status, message: message.into(), fix: String::new() }
    }

    pub fn fix(self, fix: impl Into<String>) -> Self {
        Self { fix: fix.into(), ..self }
    }
}

/// The error says why it could not be read.
pub type Read<T> = Result<T, String>;

#[derive(Debug, Clone)]
pub struct AutoMode {
    pub cluster: String,
    pub cluster_role: Read<Role>,
    /// `None` if the cluster has no built-in pools.
    pub node_role: Option<Read<Role>>,
    pub node_classes: Read<Vec<NodeClass>>,
    /// The message of a `NodeClaim` whose launch was refused for want of a right.
    pub denial: Option<String>,
}

#[derive(Debug, Clone, Default)]
pub struct Role {
    pub name: String,
    pub trust: Value,
    pub tags: Labels,
    /// The names of the attached policies that AWS manages.
    pub managed_policies: Vec<String>,
    /// It has inline or customer policies, which may grant the same.
    pub has_own_policies: bool,
}

#[derive(Debug, Clone)]
pub struct NodeClass {
    pub name: String,
    pub role: String,
    /// The message of its `InstanceProfileReady` condition, if that is false.
    pub profile_problem: Option<String>,
    /// `None` if it names none yet.
    pub profile: Option<Read<InstanceProfile>>,
}

#[derive(Debug, Clone, Default)]
pub struct InstanceProfile {
    pub name: String,
    pub roles: Vec<String>,
    pub tags: Labels,
}
