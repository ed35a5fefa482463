//! A change of a HorizontalPodAutoscaler's utilization targets, to match new requests.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::objects::{HorizontalAutoscaler, UtilizationTarget};
use crate::{Kind, ObjectRef, Resource};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct HpaChange {
    pub name: String,
    pub uid: String,
    pub targets: Vec<TargetChange>,
}

/// One metric's `averageUtilization`, in percent.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct TargetChange {
    pub resource: Resource,
    /// `None` for the whole pod.
    pub container: Option<String>,
    pub from: u64,
    pub to: u64,
}

impl HpaChange {
    pub fn object(&self, namespace: &str) -> ObjectRef {
        ObjectRef::new(Kind::HorizontalPodAutoscaler, namespace, &self.name)
    }

    pub fn reversed(&self) -> Self {
        let reverse = |it: &TargetChange| TargetChange { from: it.to, to: it.from, ..it.clone() };
        Self { targets: self.targets.iter().map(reverse).collect(), ..self.clone() }
    }

    /// Whether the autoscaler has every new target.
    pub fn is_set_in(&self, hpa: &HorizontalAutoscaler) -> bool {
        let present = hpa.utilization_targets();
        self.targets.iter().all(|change| {
            present.iter().any(|target| change.is_about(target) && target.percent == change.to)
        })
    }
}

impl TargetChange {
    pub fn is_about(&self, target: &UtilizationTarget) -> bool {
        self.resource == target.resource && self.container.as_deref() == target.container
    }
}

impl fmt::Display for TargetChange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { resource, container, from, to } = self;
        let of = container.as_ref().map(|name| format!(" of {name}")).unwrap_or_default();
        write!(f, "{resource} target{of} {from}% -> {to}%")
    }
}
