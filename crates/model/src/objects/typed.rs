//! The kinds that make up nearly all of a large cluster, which are worth reading straight from text.

use super::{Meta, Node, Pod, ReplicaSet, Workload};
use crate::Kind;

#[derive(Debug)]
pub enum Typed {
    Node(Box<Node>),
    Pod(Box<Pod>),
    Workload(Box<Workload>),
    ReplicaSet(Box<ReplicaSet>),
}

impl Typed {
    pub fn kind(&self) -> Kind {
        match self {
            Self::Node(_) => Kind::Node,
            Self::Pod(_) => Kind::Pod,
            Self::Workload(workload) => workload.kind,
            Self::ReplicaSet(_) => Kind::ReplicaSet,
        }
    }

    pub fn metadata(&self) -> &Meta {
        match self {
            Self::Node(node) => &node.metadata,
            Self::Pod(pod) => &pod.metadata,
            Self::Workload(workload) => &workload.metadata,
            Self::ReplicaSet(set) => &set.metadata,
        }
    }
}
