//! `VolumeRestrictions`: disks and claims that two pods may not share.

use refit_model::objects::{DiskSource, PersistentVolumeClaim};

use super::{Attempt, ClusterEvent, EventKind, MaybeFilter, PerNode};
use crate::pods::{DiskType, VolumeClaim};
use crate::reason::Reason;
use crate::status::CycleStatus;

pub(super) const REQUEUE_ON: &[EventKind] =
    &[EventKind::NodeDelete, EventKind::PodDelete, EventKind::Storage];

impl<'a> Attempt<'a> {
    /// The pod's claims, each with its object if there is one.
    pub(super) fn claims(
        &self,
    ) -> impl Iterator<Item = (&'a VolumeClaim, Option<&'a PersistentVolumeClaim>)> + use<'a> {
        let (volumes, namespace) = (&self.state.volumes, self.namespace());
        let claims =
            self.state.pods.claims(self.pod).into_iter().flat_map(|claims| &claims.volume_claims);
        claims.map(move |claim| (claim, volumes.claim(namespace, &claim.name)))
    }
}

pub(super) fn not_found(claim: &VolumeClaim) -> CycleStatus {
    let name = &claim.name;
    CycleStatus::Unschedulable(if claim.is_ephemeral {
        format!(
            "waiting for ephemeral volume controller to create the persistentvolumeclaim {name:?}"
        )
    } else {
        format!("persistentvolumeclaim {name:?} not found")
    })
}

pub(super) fn filter<'a>(attempt: &Attempt<'a>) -> Result<MaybeFilter<'a>, CycleStatus> {
    let state = attempt.state;
    let Some(claims) = state.pods.claims(attempt.pod) else { return Ok(None) };
    let mut taken = None;
    for (named, claim) in attempt.claims().filter(|(named, _)| !named.is_ephemeral) {
        let claim = claim.ok_or_else(|| not_found(named))?;
        if claim.spec.access_modes.iter().any(|mode| mode == "ReadWriteOncePod")
            && state.volumes.is_in_use(claim)
        {
            taken = Some(named.name.as_str());
        }
    }
    if taken.is_none() && claims.disks.is_empty() {
        return Ok(None);
    }
    Ok(Some(Box::new(PerNode(move |node| {
        let theirs = || {
            state
                .volumes
                .holders(node)
                .iter()
                .filter_map(|pod| state.pods.claims(*pod))
                .flat_map(|other| &other.disks)
        };
        let shared = claims.disks.iter().find(|ours| theirs().any(|theirs| conflict(ours, theirs)));
        shared.map(|(_, disk)| Reason::DiskInUse(&disk.id)).or(taken.map(Reason::ClaimInUse))
    }))))
}

fn conflict(
    (kind, ours): &(DiskType, DiskSource),
    (their_kind, theirs): &(DiskType, DiskSource),
) -> bool {
    let is_written = !(ours.read_only && theirs.read_only);
    kind == their_kind
        && ours.id == theirs.id
        && match kind {
            DiskType::Aws => true,
            DiskType::Azure => false,
            DiskType::Gce | DiskType::Iscsi => is_written,
            DiskType::Rbd => {
                is_written
                    && ours.pool == theirs.pool
                    && ours.monitors.iter().any(|one| theirs.monitors.contains(one))
            }
        }
}

pub(super) fn may_help(event: &ClusterEvent) -> bool {
    event.pod.is_none_or(|other| other.has_claims)
}
