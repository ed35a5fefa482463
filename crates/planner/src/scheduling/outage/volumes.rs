//! What ties a pod's PersistentVolumes to a lost node.

use std::collections::HashSet;

use refit_model::Kind;
use refit_model::objects::{Node, PersistentVolume, Pod, Storage};
use refit_model::snapshot::{Coverage, Snapshot};

pub(super) struct Volumes<'a> {
    storage: &'a Storage,
    /// The volumes that VolumeAttachments name, if those were read.
    attached: Option<HashSet<&'a str>>,
}

impl<'a> Volumes<'a> {
    pub(super) fn new(snapshot: &'a Snapshot) -> Self {
        let storage = &snapshot.storage;
        let attached = storage.attachments.values().flatten().map(String::as_str);
        let is_read = snapshot.coverage(Kind::VolumeAttachment) == Coverage::Read;
        Self { storage, attached: is_read.then(|| attached.collect()) }
    }

    /// Leaves out ephemeral volumes, as a replacement gets new ones.
    fn of(&self, pod: &'a Pod) -> impl Iterator<Item = &'a PersistentVolume> + use<'a> {
        let storage = self.storage;
        pod.spec.volumes.iter().filter_map(move |volume| {
            let name = &volume.persistent_volume_claim.as_ref()?.claim_name;
            storage.volumes.get(&storage.claim(&pod.metadata.namespace, name)?.spec.volume_name)
        })
    }

    /// A volume that only one node can attach. It is not detached while the old pod terminates.
    pub(super) fn exclusively_attached(&self, pod: &'a Pod) -> Option<&'a str> {
        let is_exclusive = |volume: &&PersistentVolume| {
            let spec = &volume.spec;
            let is_disk = spec.csi.is_some()
                || spec.gce_persistent_disk.is_some()
                || spec.aws_elastic_block_store.is_some()
                || spec.azure_disk.is_some();
            let attached = self.attached.as_ref();
            attached.map_or(is_disk, |all| all.contains(&*volume.metadata.name))
                && spec.access_modes.iter().all(|mode| mode.starts_with("ReadWriteOnce"))
        };
        self.of(pod).find(is_exclusive).map(|volume| &*volume.metadata.name)
    }

    /// A zonal or local volume that none of the nodes that are `left` can use.
    pub(super) fn out_of_reach<'n, Nodes: Iterator<Item = &'n Node>>(
        &self,
        pod: &'a Pod,
        left: impl Fn() -> Nodes,
    ) -> Option<&'a str> {
        let is_lost = |volume: &&PersistentVolume| {
            !left().any(|node| volume.is_reachable_from(&node.metadata.labels))
        };
        self.of(pod).find(is_lost).map(|volume| &*volume.metadata.name)
    }

    /// A volume whose data stays behind, although a pod on another node can mount it.
    pub(super) fn left_behind(&self, pod: &'a Pod) -> Option<&'a str> {
        self.of(pod).find(|volume| volume.is_node_local()).map(|volume| &*volume.metadata.name)
    }
}
