//! Whose a pod is, as people think of it. It is part of the journal's format.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::Pod;
use crate::workload::{Adapter, DrainStrategy};
use crate::{Kind, ObjectRef};

/// A Deployment rather than its ReplicaSet, and a bare pod itself.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct PodOwner {
    pub namespace: String,
    pub kind: String,
    pub name: String,
}

impl PodOwner {
    pub fn of(pod: &Pod) -> Self {
        let (kind, name) = match (pod.deployment(), pod.metadata.controller()) {
            (Some(name), _) => (Kind::Deployment.name(), name),
            (None, Some(owner)) => (&*owner.kind, &*owner.name),
            (None, None) => (Kind::Pod.name(), pod.name()),
        };
        Self {
            namespace: pod.metadata.namespace.clone(),
            kind: kind.to_owned(),
            name: name.to_owned(),
        }
    }

    pub fn is(&self, kind: Kind) -> bool {
        self.kind == kind.name()
    }

    pub fn adapter(&self) -> Option<&'static Adapter> {
        Adapter::named(&self.kind)
    }

    pub fn drain_strategy(&self) -> DrainStrategy {
        self.adapter().map_or(DrainStrategy::UNKNOWN_KIND, |adapter| adapter.drain)
    }

    pub fn object(&self) -> ObjectRef {
        let Self { namespace, kind, name } = self.clone();
        ObjectRef { kind, namespace, name }
    }
}

impl fmt::Display for PodOwner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} in {}", self.object(), self.namespace)
    }
}
