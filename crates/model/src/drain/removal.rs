//! Whether cluster-autoscaler could remove a node, and if not exactly why.

use std::fmt;

use serde::Serialize;

use crate::UnremovableCode;
use crate::plan::{Findings, Verdict};

#[derive(Debug, Clone, Serialize)]
pub struct Removals {
    pub nodes: Vec<NodeRemoval>,
    #[serde(flatten)]
    pub findings: Findings,
}

#[derive(Debug, Clone, Serialize)]
pub struct NodeRemoval {
    pub name: String,
    pub pool: String,
    /// `None` where it cannot be told.
    pub removable: Option<bool>,
    /// In percent: the share of its GPUs that is requested, or the larger of cpu and memory.
    pub utilization: i128,
    pub pods: usize,
    pub reasons: Vec<UnremovableReason>,
    /// What `refit drain` would make of it, where only this node was asked about.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub drain: Option<Verdict>,
    /// For a node of Karpenter's, whose rules then apply in place of cluster-autoscaler's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub karpenter: Option<KarpenterNode>,
}

#[derive(Debug, Clone, Serialize)]
pub struct KarpenterNode {
    /// The reason under which it would go: `Drifted`, `Empty` or `Underutilized`.
    pub disruption: &'static str,
    /// When Karpenter replaces it whatever the budgets say.
    pub expires: Option<jiff::Timestamp>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct UnremovableReason {
    /// cluster-autoscaler's own name for it, such as `NotEnoughPdb`.
    pub code: UnremovableCode,
    /// `namespace/name`
    pub pod: Option<String>,
    pub message: String,
    /// The command that gets past it, if there is one.
    pub refit: Option<&'static str>,
}

impl UnremovableReason {
    /// A reason that concerns the node and not one of its pods.
    pub fn of_node(code: UnremovableCode, message: impl Into<String>) -> Self {
        Self { code, pod: None, message: message.into(), refit: None }
    }
}

impl fmt::Display for UnremovableReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.pod {
            Some(pod) => write!(f, "pod {pod}: {}", self.message),
            None => f.write_str(&self.message),
        }
    }
}
