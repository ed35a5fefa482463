//! `NodeDeclaredFeatures`, from 1.36: a pod runs only where the kubelet declares what it needs.

use refit_model::{Gate, Version};

use super::{Attempt, EventKind, MaybeFilter, PerNode};
use crate::pods::NodeFeature;
use crate::reason::Reason;
use crate::status::CycleStatus;

pub(super) const REQUEUE_ON: &[EventKind] = &[EventKind::NodeDeclaredFeatures];

#[expect(clippy::unnecessary_wraps, reason = "every filter has this signature")]
pub(super) fn filter<'a>(attempt: &Attempt<'a>) -> Result<MaybeFilter<'a>, CycleStatus> {
    let (attempt, features) = (*attempt, attempt.state.features);
    if attempt.shape.node_features.is_empty() || !features.has(Gate::NodeDeclaredFeatures) {
        return Ok(None);
    }
    Ok(Some(Box::new(PerNode(move |node| {
        let declared = &attempt.node(node).status.declared_features;
        let needed = attempt.shape.node_features.iter().map(|feature| name_and_release(*feature));
        needed
            .filter(|(_, since)| features.version >= *since)
            .find(|(name, _)| !declared.iter().any(|known| known == name))
            .map(|(name, _)| Reason::UndeclaredFeature(name))
    }))))
}

/// What a node must declare, and the first release whose scheduler checks for it.
fn name_and_release(feature: NodeFeature) -> (&'static str, Version) {
    match feature {
        NodeFeature::RestartAllContainers => {
            ("RestartAllContainersOnContainerExits", Version::V1_35)
        }
        NodeFeature::HostNetworkInUserNamespace => {
            ("UserNamespacesHostNetworkSupport", Version::V1_36)
        }
        NodeFeature::BindMountOptions => ("VolumeBindMountOptions", Version::V1_37),
    }
}
