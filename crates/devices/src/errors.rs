//! The ways in which a pod can fail to get its devices.

/// Why a pod is rejected before any node is tried.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum PreFilterError {
    /// The pod is kept out of the queue.
    Gated(String),
    /// In kube-scheduler's words.
    Unschedulable(String),
    /// The attempt is aborted.
    Error(String),
    /// The answer depends on something that is not modelled.
    Unknown(String),
}

/// Why one node yields no allocation.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Rejection {
    Unfit {
        /// In kube-scheduler's words.
        message: &'static str,
        /// Which request lacks what.
        detail: String,
    },
    /// The whole attempt is aborted, whatever other nodes offer.
    Error(String),
    /// The answer depends on something that is not modelled.
    Unknown(String),
}
