//! `NodeVolumeLimits`: whether a node has each CSI driver, and how many of its volumes it can attach.

use std::collections::BTreeSet;

use refit_model::Gate;
use refit_model::objects::{PersistentVolume, PersistentVolumeClaim};

use super::{Attempt, ClusterEvent, EventKind, MaybeFilter, PerNode};
use crate::node_set::NodeId;
use crate::pods::{DiskType, PodId};
use crate::reason::Reason;
use crate::state::ClusterState;
use crate::status::CycleStatus;

pub(super) const REQUEUE_ON: &[EventKind] =
    &[EventKind::PodDelete, EventKind::Storage, EventKind::AttachedVolumes];

/// The in-tree disk types with their old provisioners, and the drivers that have taken them over.
const MIGRATED: [(DiskType, &str, &str); 3] = [
    (DiskType::Gce, "kubernetes.io/gce-pd", "pd.csi.storage.gke.io"),
    (DiskType::Aws, "kubernetes.io/aws-ebs", "ebs.csi.aws.com"),
    (DiskType::Azure, "kubernetes.io/azure-disk", "disk.csi.azure.com"),
];

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Attachment<'a> {
    driver: &'a str,
    /// The volume's handle or, for one that is yet to be made, its claim's namespace and name.
    identity: (&'a str, &'a str),
}

#[expect(clippy::unnecessary_wraps, reason = "every filter has this signature")]
pub(super) fn filter<'a>(attempt: &Attempt<'a>) -> Result<MaybeFilter<'a>, CycleStatus> {
    let state = attempt.state;
    let wanted: BTreeSet<Attachment> = attachments(state, attempt.pod).collect();
    if wanted.is_empty() {
        return Ok(None);
    }
    Ok(Some(Box::new(PerNode(move |node| {
        missing_driver(state, &wanted, node).or_else(|| over_limit(state, &wanted, node))
    }))))
}

/// From 1.37 a driver can ask that its pods wait until it is installed on their node.
fn missing_driver<'a>(
    state: &ClusterState,
    wanted: &BTreeSet<Attachment<'a>>,
    node: NodeId,
) -> Option<Reason<'a>> {
    let storage = &state.volumes.storage;
    if storage.required_drivers.is_empty() || state.features.is_turned_off(Gate::VolumeLimitScaling)
    {
        return None;
    }
    let installed = storage.attach_limits.get(state.nodes.name(node));
    let is_missing = |driver: &&str| {
        storage.required_drivers.iter().any(|required| required == driver)
            && installed.is_none_or(|installed| !installed.contains_key(*driver))
    };
    wanted.iter().map(|attachment| attachment.driver).find(is_missing).map(Reason::DriverMissing)
}

fn over_limit<'a>(
    state: &'a ClusterState,
    wanted: &BTreeSet<Attachment<'a>>,
    node: NodeId,
) -> Option<Reason<'a>> {
    let (storage, name) = (&state.volumes.storage, state.nodes.name(node));
    let limits = storage.attach_limits.get(name)?;
    let (holders, left_over) =
        (state.volumes.holders(node), storage.attachments.get(name).map_or(&[][..], Vec::as_slice));

    // Most nodes are far from any limit, and then nothing needs looking up.
    let held = holders
        .iter()
        .filter_map(|pod| state.pods.claims(*pod))
        .map(|claims| claims.volume_claims.len() + claims.disks.len());
    let at_most = held.sum::<usize>() + left_over.len() + wanted.len();
    if limits.values().all(|limit| at_most <= *limit) {
        return None;
    }
    let in_use: BTreeSet<Attachment> =
        holders.iter().flat_map(|pod| attachments(state, *pod)).collect();
    let left_over: BTreeSet<Attachment> =
        left_over.iter().filter_map(|volume| of_volume(storage.volumes.get(volume)?)).collect();
    limits.iter().find_map(|(driver, limit)| {
        let count = |all: &mut dyn Iterator<Item = &Attachment>| {
            all.filter(|one| one.driver == driver).count()
        };
        let new = count(&mut wanted.difference(&in_use));
        (new > 0 && new + count(&mut in_use.union(&left_over)) > *limit)
            .then_some(Reason::AttachLimit { driver, limit: *limit })
    })
}

fn attachments(state: &ClusterState, pod: PodId) -> impl Iterator<Item = Attachment<'_>> {
    state.pods.claims(pod).into_iter().flat_map(move |claims| {
        let namespace = &state.pods.meta(pod).namespace;
        let volumes = claims
            .volume_claims
            .iter()
            .filter_map(move |named| of_claim(state, state.volumes.claim(namespace, &named.name)?));
        volumes.chain(claims.disks.iter().filter_map(|(kind, disk)| of_disk(*kind, &disk.id)))
    })
}

fn of_claim<'a>(
    state: &'a ClusterState,
    claim: &'a PersistentVolumeClaim,
) -> Option<Attachment<'a>> {
    if let Some(volume) = state.volumes.volume_of(claim) {
        return of_volume(volume);
    }
    let provisioner = &state.volumes.storage.classes.get(claim.class())?.provisioner;
    let driver = MIGRATED
        .iter()
        .find(|(_, old, _)| old == provisioner)
        .map_or(provisioner.as_str(), |(.., driver)| driver);
    Some(Attachment { driver, identity: (&claim.metadata.namespace, &claim.metadata.name) })
}

fn of_volume(volume: &PersistentVolume) -> Option<Attachment<'_>> {
    let spec = &volume.spec;
    let disks = [
        (DiskType::Gce, &spec.gce_persistent_disk),
        (DiskType::Aws, &spec.aws_elastic_block_store),
        (DiskType::Azure, &spec.azure_disk),
    ];
    match &spec.csi {
        Some(csi) => Some(Attachment { driver: &csi.driver, identity: ("", &csi.volume_handle) }),
        None => disks.into_iter().find_map(|(kind, disk)| of_disk(kind, &disk.as_ref()?.id)),
    }
}

fn of_disk(kind: DiskType, id: &str) -> Option<Attachment<'_>> {
    MIGRATED
        .iter()
        .find(|(migrated, ..)| *migrated == kind)
        .map(|(.., driver)| Attachment { driver, identity: ("", id) })
}

pub(super) fn may_help(event: &ClusterEvent) -> bool {
    event.pod.is_none_or(|other| other.has_claims)
}
