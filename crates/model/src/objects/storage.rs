//! Volumes, claims, and what says where they can be made and attached.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

use super::{
    Condition, Labels, Meta, NodeSelector, ParseError, ResourceList, Resources, Selector, parse,
};
use crate::{Kind, ObjectRef, Quantity};

/// One entry of a pod's `volumes`.
#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Volume {
    pub name: String,
    pub persistent_volume_claim: Option<ClaimSource>,
    pub ephemeral: Option<Value>,
    pub empty_dir: Option<EmptyDir>,
    pub host_path: Option<Box<HostPath>>,
    pub image: Option<ImageSource>,
    pub gce_persistent_disk: Option<Box<DiskSource>>,
    pub aws_elastic_block_store: Option<Box<DiskSource>>,
    pub azure_disk: Option<Box<DiskSource>>,
    pub iscsi: Option<Box<DiskSource>>,
    pub rbd: Option<Box<DiskSource>>,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ClaimSource {
    pub claim_name: String,
    pub read_only: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct HostPath {
    path: String,
    #[serde(rename = "type")]
    kind: String,
}

impl HostPath {
    /// False for sockets, devices and paths that a node recreates at each boot.
    pub fn can_hold_data(&self) -> bool {
        const VOLATILE: [&str; 5] = ["/run", "/var/run", "/proc", "/sys", "/etc/localtime"];
        !["Socket", "CharDevice"].contains(&&*self.kind)
            && !VOLATILE.iter().any(|folder| Path::new(&self.path).starts_with(folder))
    }
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct LocalSource {
    path: String,
    fs_type: String,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct EmptyDir {
    pub medium: String,
    pub size_limit: Option<Quantity>,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct ImageSource {
    pub reference: String,
}

/// The in-tree disk types, which each spell their disk's name differently.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct DiskSource {
    #[serde(
        alias = "pdName",
        alias = "volumeID",
        alias = "diskURI",
        alias = "iqn",
        alias = "image"
    )]
    pub id: String,
    pub read_only: bool,
    pub pool: String,
    pub monitors: Vec<String>,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct PersistentVolumeClaim {
    pub metadata: Meta,
    pub spec: ClaimSpec,
    pub status: ClaimStatus,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ClaimSpec {
    pub access_modes: Vec<String>,
    pub resources: Resources,
    pub selector: Option<Selector>,
    pub storage_class_name: Option<String>,
    pub volume_name: String,
    pub volume_mode: Option<String>,
    pub volume_attributes_class_name: String,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ClaimStatus {
    pub phase: String,
    capacity: ResourceList,
    allocated_resources: ResourceList,
    allocated_resource_statuses: Labels,
    conditions: Vec<Condition>,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct VolumeStatus {
    pub phase: String,
}

const BETA_CLASS_ANNOTATION: &str = "volume.beta.kubernetes.io/storage-class";

impl PersistentVolumeClaim {
    pub const BOUND_ANNOTATION: &str = "pv.kubernetes.io/bind-completed";
    pub const SELECTED_NODE_ANNOTATION: &str = "volume.kubernetes.io/selected-node";

    pub fn class(&self) -> &str {
        self.metadata
            .annotation(BETA_CLASS_ANNOTATION)
            .or(self.spec.storage_class_name.as_deref())
            .unwrap_or_default()
    }

    pub fn requested(&self) -> Quantity {
        self.spec.resources.requests.get("storage").copied().unwrap_or_default()
    }

    /// What the pod can use, which a driver may have rounded up from the request.
    pub fn capacity(&self) -> Quantity {
        self.status.capacity.get("storage").copied().unwrap_or_default()
    }

    /// The size that the resizer is working towards.
    pub fn allocated(&self) -> Quantity {
        self.status.allocated_resources.get("storage").copied().unwrap_or(self.requested())
    }

    /// Like `NodeResizePending`, or empty.
    pub fn resize_stage(&self) -> &str {
        self.status.allocated_resource_statuses.get("storage").map_or("", String::as_str)
    }

    /// The condition of that type, if it is true.
    pub fn condition(&self, name: &str) -> Option<&Condition> {
        self.status.conditions.iter().find(|found| found.name == name && found.status == "True")
    }

    pub fn object(&self) -> ObjectRef {
        self.metadata.object(Kind::PersistentVolumeClaim)
    }

    pub fn is_bound(&self) -> bool {
        !self.spec.volume_name.is_empty()
            && self.metadata.annotation(Self::BOUND_ANNOTATION).is_some()
    }
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct PersistentVolume {
    pub metadata: Meta,
    pub spec: PersistentVolumeSpec,
    pub status: VolumeStatus,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PersistentVolumeSpec {
    pub access_modes: Vec<String>,
    capacity: ResourceList,
    pub claim_ref: Option<Meta>,
    storage_class_name: String,
    pub volume_mode: Option<String>,
    pub volume_attributes_class_name: String,
    node_affinity: VolumeAffinity,
    pub csi: Option<CsiSource>,
    pub gce_persistent_disk: Option<DiskSource>,
    pub aws_elastic_block_store: Option<DiskSource>,
    pub azure_disk: Option<DiskSource>,
    host_path: Option<IgnoredAny>,
    local: Option<Box<LocalSource>>,
    nfs: Option<IgnoredAny>,
    iscsi: Option<IgnoredAny>,
    fc: Option<IgnoredAny>,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
struct VolumeAffinity {
    required: Option<NodeSelector>,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct CsiSource {
    pub driver: String,
    pub volume_handle: String,
}

impl PersistentVolume {
    pub fn class(&self) -> &str {
        self.metadata.annotation(BETA_CLASS_ANNOTATION).unwrap_or(&self.spec.storage_class_name)
    }

    pub fn capacity(&self) -> Quantity {
        self.spec.capacity.get("storage").copied().unwrap_or_default()
    }

    /// Whether its data is on the node that mounts it, so that each node sees different data.
    pub fn is_node_local(&self) -> bool {
        self.spec.host_path.is_some() || self.spec.local.is_some()
    }

    /// Its type, if that is one which neither Kubernetes nor a driver can grow.
    pub fn fixed_size_type(&self) -> Option<&'static str> {
        let spec = &self.spec;
        let is_directory = |local: &LocalSource| {
            !Path::new(&local.path).starts_with("/dev")
                && local.fs_type.is_empty()
                && spec.volume_mode.as_deref() != Some("Block")
        };
        let types = [
            ("a hostPath", spec.host_path.is_some()),
            ("a local directory", spec.local.as_deref().is_some_and(is_directory)),
            ("an NFS share", spec.nfs.is_some()),
            ("an iSCSI disk with no CSI driver", spec.iscsi.is_some()),
            ("a Fibre Channel disk with no CSI driver", spec.fc.is_some()),
            (
                "an EFS file system",
                spec.csi.as_ref().is_some_and(|csi| csi.driver == "efs.csi.aws.com"),
            ),
        ];
        types.into_iter().find_map(|(name, is_it)| is_it.then_some(name))
    }

    pub fn is_reachable_from(&self, node_labels: &Labels) -> bool {
        self.spec
            .node_affinity
            .required
            .as_ref()
            .is_none_or(|selector| selector.matches_labels(node_labels))
    }
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct StorageClass {
    pub metadata: Meta,
    pub provisioner: String,
    pub allow_volume_expansion: bool,
    pub parameters: Labels,
    volume_binding_mode: String,
    allowed_topologies: Vec<TopologyTerm>,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct TopologyTerm {
    match_label_expressions: Vec<TopologyRequirement>,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
struct TopologyRequirement {
    key: String,
    values: Vec<String>,
}

impl StorageClass {
    pub fn waits_for_consumer(&self) -> bool {
        self.volume_binding_mode == "WaitForFirstConsumer"
    }

    pub fn is_default(&self) -> bool {
        [
            "storageclass.kubernetes.io/is-default-class",
            "storageclass.beta.kubernetes.io/is-default-class",
        ]
        .iter()
        .any(|key| self.metadata.annotation(key) == Some("true"))
    }

    pub fn can_provision_for(&self, node_labels: &Labels) -> bool {
        let allows = |term: &TopologyTerm| {
            let mut wanted = term.match_label_expressions.iter();
            wanted.len() > 0
                && wanted.all(|one| {
                    node_labels.get(&one.key).is_some_and(|value| one.values.contains(value))
                })
        };
        !["", "kubernetes.io/no-provisioner"].contains(&self.provisioner.as_str())
            && (self.allowed_topologies.is_empty() || self.allowed_topologies.iter().any(allows))
    }
}

/// A `CSIStorageCapacity`.
#[derive(Debug, Clone, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct StorageCapacity {
    pub storage_class_name: String,
    /// `None` covers no node.
    pub node_topology: Option<Selector>,
    pub capacity: Option<Quantity>,
    pub maximum_volume_size: Option<Quantity>,
}

/// The storage objects of a snapshot. Claims are by namespace and name, and the rest by name.
#[derive(Debug, Clone, Default)]
pub struct Storage {
    pub claims: BTreeMap<(String, String), PersistentVolumeClaim>,
    pub volumes: BTreeMap<String, PersistentVolume>,
    pub classes: BTreeMap<String, StorageClass>,
    pub capacities: Vec<StorageCapacity>,
    /// The CSI drivers that publish their capacity.
    pub reporting_drivers: Vec<String>,
    /// The CSI drivers that keep their pods off nodes where they are not installed.
    pub required_drivers: Vec<String>,
    /// By node and installed driver. One with no limit has `usize::MAX`.
    pub attach_limits: BTreeMap<String, BTreeMap<String, usize>>,
    /// By node, the volumes that VolumeAttachments name.
    pub attachments: BTreeMap<String, Vec<String>>,
}

impl Storage {
    pub fn claim(&self, namespace: &str, name: &str) -> Option<&PersistentVolumeClaim> {
        self.claims.get(&(namespace.to_owned(), name.to_owned()))
    }

    /// Kinds that have nothing to do with storage are passed over.
    pub fn add(&mut self, kind: Kind, object: &Value) -> Result<(), ParseError> {
        let ObjectRef { namespace, name, .. } = ObjectRef::of(object);
        match kind {
            Kind::PersistentVolumeClaim => {
                drop(self.claims.insert((namespace, name), parse(object)?))
            }
            Kind::PersistentVolume => drop(self.volumes.insert(name, parse(object)?)),
            Kind::StorageClass => drop(self.classes.insert(name, parse(object)?)),
            Kind::CSIStorageCapacity => self.capacities.push(parse(object)?),
            Kind::CSIDriver => {
                let if_set = |field: &str| (object["spec"][field] == true).then(|| name.clone());
                self.reporting_drivers.extend(if_set("storageCapacity"));
                self.required_drivers.extend(if_set("preventPodSchedulingIfMissing"));
            }
            Kind::CSINode => drop(self.attach_limits.insert(name, attach_limits(object))),
            Kind::VolumeAttachment => {
                if let Some((node, volume)) = attachment(object) {
                    self.attachments.entry(node.to_owned()).or_default().push(volume.to_owned());
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// Undoes an [`Self::add`] of the same object.
    pub fn remove(&mut self, kind: Kind, object: &Value) {
        let ObjectRef { namespace, name, .. } = ObjectRef::of(object);
        match kind {
            Kind::PersistentVolumeClaim => drop(self.claims.remove(&(namespace, name))),
            Kind::PersistentVolume => drop(self.volumes.remove(&name)),
            Kind::StorageClass => drop(self.classes.remove(&name)),
            Kind::CSIStorageCapacity => {
                if let Ok(capacity) = parse::<StorageCapacity>(object) {
                    remove_one(&mut self.capacities, &capacity);
                }
            }
            Kind::CSIDriver => {
                remove_one(&mut self.reporting_drivers, &name);
                remove_one(&mut self.required_drivers, &name);
            }
            Kind::CSINode => drop(self.attach_limits.remove(&name)),
            Kind::VolumeAttachment => {
                if let Some((node, volume)) = attachment(object)
                    && let Some(on_node) = self.attachments.get_mut(node)
                {
                    remove_one(on_node, &volume.to_owned());
                    if on_node.is_empty() {
                        self.attachments.remove(node);
                    }
                }
            }
            _ => {}
        }
    }
}

fn attach_limits(csi_node: &Value) -> BTreeMap<String, usize> {
    let drivers = csi_node["spec"]["drivers"].as_array().into_iter().flatten();
    let limit = |driver: &Value| {
        let count = driver["allocatable"]["count"].as_u64().and_then(|it| it.try_into().ok());
        Some((driver["name"].as_str()?.to_owned(), count.unwrap_or(usize::MAX)))
    };
    drivers.filter_map(limit).collect()
}

/// The attachment's node and PersistentVolume.
fn attachment(object: &Value) -> Option<(&str, &str)> {
    let spec = &object["spec"];
    spec["nodeName"].as_str().zip(spec["source"]["persistentVolumeName"].as_str())
}

fn remove_one<T: PartialEq>(items: &mut Vec<T>, unwanted: &T) {
    if let Some(index) = items.iter().position(|item| item == unwanted) {
        items.remove(index);
    }
}
