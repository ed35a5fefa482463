//! Karpenter's NodePools and NodeClaims, which EKS Auto Mode has too, and the tasks that change them.

mod hold;
mod objects;
mod task;

pub use hold::Hold;
pub use objects::{Budget, NodeClaim, NodePool, Objects, Requirement};
pub use task::{Action, Launch, Task};

use crate::drain::{DO_NOT_DISRUPT, ScaleDownProtection};
use crate::objects::Node;
use crate::{Kind, ObjectRef};

/// These are not among [`crate::snapshot::KINDS`], as few commands read them.
pub const KINDS: [Kind; 2] = [Kind::NodePool, Kind::NodeClaim];

pub const NODE_POOL_LABEL: &str = "karpenter.sh/nodepool";
pub const CAPACITY_TYPE_LABEL: &str = "karpenter.sh/capacity-type";

pub fn object(node_pool: &str) -> ObjectRef {
    ObjectRef::new(Kind::NodePool, "", node_pool)
}

pub fn node_pool_of(node: &Node) -> Option<&str> {
    node.metadata.label(NODE_POOL_LABEL)
}

/// Whether the node's owners have annotated it `do-not-disrupt`. A drain's own annotation does not
/// count.
pub fn is_kept_by_owners(node: &Node) -> bool {
    let protection = ScaleDownProtection::of(node);
    let before = protection.before.get(DO_NOT_DISRUPT).map(Option::as_deref);
    before.unwrap_or(node.metadata.annotation(DO_NOT_DISRUPT)) == Some("true")
}
