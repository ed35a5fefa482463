//! The ways in which a scheduling cycle can end without a node.

use crate::config::PluginSet;
use crate::node_set::NodeId;
use crate::pods::PodId;

/// Why a cycle ended before the nodes were filtered.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum CycleStatus {
    /// A `PreEnqueue` check keeps the pod out of the queue.
    Gated(String),
    /// A `PreFilter` check rejects the pod on every node.
    Unschedulable(String),
    /// kube-scheduler's attempt would end in an error.
    Error(String),
    /// The pod uses something that the engine does not model.
    Unknown(String),
}

/// Why a pod fits no node, and what could be done about it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct FitError {
    /// In kube-scheduler's words.
    pub message: String,
    pub preemption: Option<Preemption>,
    /// The plugins that rejected the pod. Only an event that one of them registers can help it.
    pub plugins: PluginSet,
    /// An allocated ResourceClaim that keeps the pod off nodes that it would otherwise fit.
    pub claim_to_deallocate: Option<String>,
}

impl FitError {
    pub(crate) fn new(message: String, plugins: PluginSet) -> Self {
        Self { message, preemption: None, plugins, claim_to_deallocate: None }
    }
}

/// A node that the pod fits once the victims are deleted.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Preemption {
    pub node: NodeId,
    /// Highest priority first.
    pub victims: Vec<PodId>,
}
