//! `VolumeZone`: matches a PersistentVolume's zone and region labels against the node's.

use refit_model::objects::Labels;

use super::volume_restrictions::not_found;
use super::{Attempt, EventKind, MaybeFilter, PerNode};
use crate::reason::Reason;
use crate::status::CycleStatus;

pub(super) const REQUEUE_ON: &[EventKind] = &[EventKind::NodeLabels, EventKind::Storage];

/// Each label, and the one that a node may have in its place.
const LABELS: [(&str, &str); 4] = [
    ("failure-domain.beta.kubernetes.io/zone", "topology.kubernetes.io/zone"),
    ("failure-domain.beta.kubernetes.io/region", "topology.kubernetes.io/region"),
    ("topology.kubernetes.io/zone", "topology.kubernetes.io/zone"),
    ("topology.kubernetes.io/region", "topology.kubernetes.io/region"),
];

pub(super) fn filter<'a>(attempt: &Attempt<'a>) -> Result<MaybeFilter<'a>, CycleStatus> {
    let mut zoned = Vec::new();
    for (named, claim) in attempt.claims().filter(|(named, _)| !named.is_ephemeral) {
        let claim = claim.ok_or_else(|| not_found(named))?;
        let name = &claim.spec.volume_name;
        match attempt.state.volumes.volume_of(claim) {
            Some(volume) if has_zone(&volume.metadata.labels) => {
                zoned.push((named.name.as_str(), &volume.metadata.labels))
            }
            None if !name.is_empty() => {
                return Err(CycleStatus::Unschedulable(format!(
                    "persistentvolume {name:?} not found"
                )));
            }
            _ => {}
        }
    }
    if zoned.is_empty() {
        return Ok(None);
    }
    let attempt = *attempt;
    Ok(Some(Box::new(PerNode(move |node| {
        let node = Some(&attempt.node(node).metadata.labels).filter(|labels| has_zone(labels))?;
        zoned
            .iter()
            .find(|(_, volume)| !is_within(node, volume))
            .map(|(claim, _)| Reason::VolumeZone(claim))
    }))))
}

fn has_zone(labels: &Labels) -> bool {
    LABELS.iter().any(|(key, _)| labels.contains_key(*key))
}

/// A volume in several zones joins them with two underscores.
fn is_within(node: &Labels, volume: &Labels) -> bool {
    LABELS.iter().all(|(key, current)| {
        let own = node.get(*key).or(node.get(*current));
        volume.get(*key).is_none_or(|zones| {
            own.is_some_and(|own| zones.split("__").any(|zone| zone.trim() == own))
        })
    })
}
