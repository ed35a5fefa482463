//! The cluster state that planners read, with a record of which kinds could not be read.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::objects::{
    BatchWorkload, ControllerRevision, HorizontalAutoscaler, Interner, Labels, LimitRange,
    NetworkPolicy, Node, ParseError, PersistentVolumeClaim, Pod, PodDisruptionBudget, PodSamples,
    PriorityClass, ReplicaSet, ResourceQuota, RuntimeClass, Shared, Storage, Typed, UnfinishedJob,
    VerticalAutoscaler, WarningEvent, Workload, parse,
};
use crate::operated::{Adapters, CustomResource};
use crate::usage::Usage;
use crate::{Kind, ObjectRef, Version};

const FORMAT_VERSION: u64 = 1;
const INFO_API_VERSION: &str = "refit.dev/v1";
const INFO_KIND: &str = "SnapshotInfo";

/// The kinds that a snapshot holds.
pub const KINDS: [Kind; 29] = [
    Kind::Node,
    Kind::Pod,
    Kind::Deployment,
    Kind::StatefulSet,
    Kind::DaemonSet,
    Kind::ReplicaSet,
    Kind::LimitRange,
    Kind::ResourceQuota,
    Kind::PodDisruptionBudget,
    Kind::HorizontalPodAutoscaler,
    Kind::VerticalPodAutoscaler,
    Kind::Namespace,
    Kind::Service,
    Kind::NetworkPolicy,
    Kind::ReplicationController,
    Kind::PriorityClass,
    Kind::RuntimeClass,
    Kind::PersistentVolumeClaim,
    Kind::PersistentVolume,
    Kind::StorageClass,
    Kind::CSIDriver,
    Kind::CSINode,
    Kind::CSIStorageCapacity,
    Kind::VolumeAttachment,
    Kind::DeviceClass,
    Kind::DeviceTaintRule,
    Kind::ResourceClaim,
    Kind::ResourceClaimTemplate,
    Kind::ResourceSlice,
];

/// Equal parts of its objects are one copy in memory, and a clone shares them too.
#[derive(Debug, Clone, Default)]
pub struct Snapshot {
    /// `None` for a kubectl dump, which does not say how it was made.
    pub info: Option<Info>,
    pub nodes: BTreeMap<String, Node>,
    pub pods: Shared<Vec<Pod>>,
    /// A summary of the pods that were loaded into the engine and are not in `pods`.
    pub pod_samples: PodSamples,
    /// For a dump that is known to leave namespaces out, those that it has.
    pub dumped_namespaces: Option<BTreeSet<String>>,
    pub workloads: Shared<Vec<Workload>>,
    pub replica_sets: Shared<Vec<ReplicaSet>>,
    /// Jobs and Events are read from a live cluster only to explain stuck pods.
    pub unfinished_jobs: Vec<UnfinishedJob>,
    pub events: Vec<WarningEvent>,
    /// These two are not among [`KINDS`], as only a resize reads them.
    pub batch_workloads: Vec<BatchWorkload>,
    pub controller_revisions: Vec<ControllerRevision>,
    /// Those of the kinds that `adapters` describe. A live cluster is asked only for those in question.
    pub custom_resources: Vec<CustomResource>,
    pub adapters: Adapters,
    pub limit_ranges: Vec<LimitRange>,
    pub quotas: Vec<ResourceQuota>,
    pub budgets: Vec<PodDisruptionBudget>,
    pub horizontal_autoscalers: Vec<HorizontalAutoscaler>,
    pub vertical_autoscalers: Vec<VerticalAutoscaler>,
    /// Each namespace's labels, by name.
    pub namespaces: BTreeMap<String, Labels>,
    /// The selectors of Services and of ReplicationControllers, by namespace and name.
    pub services: BTreeMap<(String, String), Labels>,
    pub replication_controllers: BTreeMap<(String, String), Labels>,
    /// The Services with a `Local` traffic policy.
    pub node_local_services: BTreeSet<(String, String)>,
    pub network_policies: Vec<NetworkPolicy>,
    pub priority_classes: Vec<PriorityClass>,
    pub runtime_classes: Vec<RuntimeClass>,
    pub storage: Storage,
    pub karpenter: crate::karpenter::Objects,
    /// Device classes, slices, claims, templates and taint rules, in whichever API version.
    pub device_objects: Vec<Value>,
    /// Workloads whose GitOps tool is known to leave a changed template alone until its next sync.
    pub drift_tolerated: BTreeSet<ObjectRef>,
    kinds_seen: BTreeSet<Kind>,
    interner: Interner,
}

/// Facts that no API object holds. A snapshot file stores them as one extra item.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Info {
    pub server_version: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub taken_at: Option<jiff::Timestamp>,
    /// The kinds that were asked for and read, even if there were none of them.
    pub kinds: BTreeSet<String>,
    /// The optional kinds that were not read because their API was down.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub unavailable: BTreeSet<String>,
    /// Whether the pods of every namespace were read, which node room needs.
    pub all_namespaces: bool,
    /// The API server's feature gates, where they could be read.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub feature_gates: BTreeMap<String, bool>,
    /// By node name.
    pub kubelets: BTreeMap<String, KubeletSettings>,
    /// By `namespace/pod`.
    pub memory_use: BTreeMap<String, PodMemoryUse>,
    /// By `namespace/claim`.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub volume_use: BTreeMap<String, VolumeUse>,
    /// What `snapshot --usage` adds.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub usage: Option<Arc<Usage>>,
}

/// A mounted file system's own figures. Its size is somewhat under the volume's.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct VolumeUse {
    pub used_bytes: u64,
    pub capacity_bytes: u64,
    pub inodes_used: u64,
    pub inodes: u64,
}

impl VolumeUse {
    /// Of its bytes and of its inodes. They round down, so that one reaches a threshold only when
    /// the volume has.
    pub fn percentages(self) -> [u64; 2] {
        [(self.used_bytes, self.capacity_bytes), (self.inodes_used, self.inodes)]
            .map(|(used, all)| used.saturating_mul(100).checked_div(all).unwrap_or(0))
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct KubeletSettings {
    pub static_cpu_manager: bool,
    pub static_memory_manager: bool,
    pub pods_may_swap: bool,
}

/// By container name.
pub type PodMemoryUse = BTreeMap<String, MemoryUse>;

/// In bytes.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct MemoryUse {
    pub working_set: u64,
    /// What the kubelet checks a lower limit against. The metrics API does not have it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub with_page_cache: Option<u64>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Coverage {
    Read,
    /// refit was not allowed to read it, or did not.
    Unread,
    /// A kubectl dump has none: there may be none, or they may have been left out.
    Absent,
}

/// What a planner wants to know about nodes, beyond the objects of its namespaces.
#[derive(Debug, Clone, Default)]
pub struct NodeQuestions {
    /// These nodes, and every pod on them.
    pub room: BTreeSet<String>,
    pub kubelet_settings: BTreeSet<String>,
    pub memory_use: BTreeSet<String>,
    pub volume_use: BTreeSet<String>,
}

impl Info {
    pub fn to_object(&self) -> Value {
        let mut object = json!(self);
        object["apiVersion"] = INFO_API_VERSION.into();
        object["kind"] = INFO_KIND.into();
        object["formatVersion"] = FORMAT_VERSION.into();
        object
    }

    pub fn describes(object: &Value) -> bool {
        Self::has_type(object["apiVersion"].as_str(), object["kind"].as_str())
    }

    pub fn has_type(api_version: Option<&str>, kind: Option<&str>) -> bool {
        api_version == Some(INFO_API_VERSION) && kind == Some(INFO_KIND)
    }

    /// Reads it straight from text, as it has an entry for every pod.
    pub fn from_json(text: &str) -> Result<Self, ParseError> {
        #[derive(Deserialize)]
        struct Head {
            #[serde(rename = "formatVersion")]
            version: u64,
        }

        match serde_json::from_str(text)? {
            Head { version: FORMAT_VERSION } => Ok(serde_json::from_str(text)?),
            Head { version } => Self::from_object(&json!({"formatVersion": version})),
        }
    }

    fn from_object(object: &Value) -> Result<Self, ParseError> {
        match &object["formatVersion"] {
            version if *version == FORMAT_VERSION => parse(object),
            version => Err(ParseError::new(format!(
                "the snapshot has format version {version} and this refit reads {FORMAT_VERSION}; upgrade refit"
            ))),
        }
    }
}

impl Snapshot {
    /// Adds one object. Kinds that no planner reads are ignored.
    pub fn add(&mut self, object: &Value) -> Result<(), ParseError> {
        if Info::describes(object) {
            self.info = Some(Info::from_object(object)?);
        }
        Kind::of(object).into_iter().for_each(|kind| self.note_seen(kind));
        self.assume(object)
    }

    /// Records that a kind was read, for objects that are stored outside the snapshot.
    pub fn note_seen(&mut self, kind: Kind) {
        self.kinds_seen.insert(kind);
    }

    /// As [`Self::assume`], for a pod that is typed already.
    pub fn assume_pod(&mut self, mut pod: Pod) {
        self.interner.pod(&mut pod);
        self.pods.push(pod);
    }

    /// As [`Self::assume`]. Files give these kinds here, with no `Value` to take more from.
    pub fn assume_typed(&mut self, object: Typed) {
        match object {
            Typed::Node(mut node) => {
                self.interner.node(&mut node);
                self.nodes.insert(node.metadata.name.clone(), *node);
            }
            Typed::Pod(pod) => self.assume_pod(*pod),
            Typed::Workload(mut workload) => {
                self.interner.workload(&mut workload.metadata, &mut workload.spec);
                self.workloads.push(*workload);
            }
            Typed::ReplicaSet(mut set) => {
                self.interner.workload(&mut set.metadata, &mut set.spec);
                self.replica_sets.push(*set);
            }
        }
    }

    /// Adds a hypothetical object, without marking its kind as read.
    pub fn assume(&mut self, object: &Value) -> Result<(), ParseError> {
        let Some(kind) = Kind::of(object) else {
            self.custom_resources.extend(CustomResource::read(self.adapters, object)?);
            return Ok(());
        };
        let key = || {
            let ObjectRef { namespace, name, .. } = ObjectRef::of(object);
            (namespace, name)
        };
        match kind {
            Kind::Node => self.assume_typed(Typed::Node(parse(object)?)),
            Kind::Pod => self.assume_pod(parse(object)?),
            Kind::Deployment | Kind::StatefulSet | Kind::DaemonSet => {
                self.assume_typed(Typed::Workload(parse(object)?))
            }
            Kind::ReplicaSet => self.assume_typed(Typed::ReplicaSet(parse(object)?)),
            Kind::Job => {
                self.unfinished_jobs.extend(UnfinishedJob::of(object)?);
                self.batch_workloads.push(parse(object)?);
            }
            Kind::Event => self.events.extend(WarningEvent::of(object)),
            Kind::LimitRange => self.limit_ranges.push(parse(object)?),
            Kind::ResourceQuota => self.quotas.push(parse(object)?),
            Kind::PodDisruptionBudget => self.budgets.push(parse(object)?),
            Kind::HorizontalPodAutoscaler => self.horizontal_autoscalers.push(parse(object)?),
            Kind::VerticalPodAutoscaler => self.vertical_autoscalers.push(parse(object)?),
            Kind::Namespace => {
                drop(self.namespaces.insert(key().1, labels_at(object, "/metadata/labels")?))
            }
            Kind::Service => {
                let mut selector = labels_at(object, "/spec/selector")?;
                self.interner.labels(&mut selector);
                self.services.insert(key(), selector);
                let policies = ["externalTrafficPolicy", "internalTrafficPolicy"];
                if policies.iter().any(|policy| object["spec"][policy] == "Local") {
                    self.node_local_services.insert(key());
                }
            }
            Kind::ReplicationController => drop(
                self.replication_controllers.insert(key(), labels_at(object, "/spec/selector")?),
            ),
            Kind::NodePool => drop(self.karpenter.node_pools.insert(key().1, parse(object)?)),
            Kind::NodeClaim => self.karpenter.node_claims.push(parse(object)?),
            Kind::NetworkPolicy => self.network_policies.push(parse(object)?),
            Kind::PriorityClass => self.priority_classes.push(parse(object)?),
            Kind::RuntimeClass => self.runtime_classes.push(parse(object)?),
            Kind::PersistentVolumeClaim
            | Kind::PersistentVolume
            | Kind::StorageClass
            | Kind::CSIStorageCapacity
            | Kind::CSIDriver
            | Kind::CSINode
            | Kind::VolumeAttachment => self.storage.add(kind, object)?,
            Kind::DeviceClass
            | Kind::DeviceTaintRule
            | Kind::ResourceClaim
            | Kind::ResourceClaimTemplate
            | Kind::ResourceSlice => {
                self.device_objects.push(object.clone());
            }
            Kind::CronJob => self.batch_workloads.push(parse(object)?),
            Kind::ControllerRevision => self.controller_revisions.push(parse(object)?),
            Kind::EndpointSlice | Kind::ConfigMap | Kind::Secret | Kind::Lease => {}
        }
        Ok(())
    }

    /// Empties it of all but what a plan reads beside [`KINDS`], so that those can be read again.
    pub fn keep_only_extras(&mut self) {
        let Self {
            batch_workloads, controller_revisions, custom_resources, drift_tolerated, ..
        } = std::mem::take(self);
        *self = Self {
            batch_workloads,
            controller_revisions,
            custom_resources,
            drift_tolerated,
            ..Self::default()
        };
    }

    pub fn coverage(&self, kind: Kind) -> Coverage {
        match &self.info {
            Some(info) if info.kinds.contains(kind.name()) => Coverage::Read,
            Some(_) => Coverage::Unread,
            None if self.kinds_seen.contains(&kind) => Coverage::Read,
            None => Coverage::Absent,
        }
    }

    /// The API server's release. For a kubectl dump it is the newest kubelet's, which is never newer.
    pub fn release(&self) -> Option<String> {
        let server = self.info.iter().map(|info| info.server_version.as_str());
        let newest_kubelet = || {
            self.nodes.values().max_by_key(|node| node.kubelet_version()).map(Node::kubelet_release)
        };
        server
            .chain(std::iter::once_with(newest_kubelet).flatten())
            .find(|release| Version::parse(release).is_some())
            .map(str::to_owned)
    }

    pub fn version(&self) -> Option<Version> {
        Version::parse(&self.release()?)
    }

    pub fn pod(&self, namespace: &str, name: &str) -> Option<&Pod> {
        self.pods.iter().find(|pod| pod.metadata.is(namespace, name))
    }

    pub fn workload(&self, kind: Kind, namespace: &str, name: &str) -> Option<&Workload> {
        self.workloads.iter().find(|found| found.kind == kind && found.metadata.is(namespace, name))
    }

    pub fn batch_workload(
        &self,
        kind: Kind,
        namespace: &str,
        name: &str,
    ) -> Option<&BatchWorkload> {
        let mut all = self.batch_workloads.iter();
        all.find(|found| found.kind == kind && found.metadata.is(namespace, name))
    }

    /// The workload's active pods, by name.
    pub fn pods_of(&self, workload: &Workload) -> Vec<&Pod> {
        let owned = |pod: &&Pod| pod.is_active() && workload.owns(pod, &self.replica_sets);
        let mut pods: Vec<&Pod> = self.pods.iter().filter(owned).collect();
        pods.sort_by_key(|pod| pod.name());
        pods
    }

    pub fn quotas_in<'a>(&'a self, namespace: &str) -> impl Iterator<Item = &'a ResourceQuota> {
        self.quotas.iter().filter(move |quota| quota.metadata.namespace == namespace)
    }

    pub fn kubelet_settings(&self, node: &str) -> Option<KubeletSettings> {
        self.info.as_ref()?.kubelets.get(node).copied()
    }

    /// The summary of usage that its file carried.
    pub fn usage(&self) -> Option<&Usage> {
        self.info.as_ref()?.usage.as_deref()
    }

    pub fn volume_use(&self, claim: &PersistentVolumeClaim) -> Option<VolumeUse> {
        let key = format!("{}/{}", claim.metadata.namespace, claim.metadata.name);
        self.info.as_ref()?.volume_use.get(&key).copied()
    }

    pub fn memory_use(&self, pod: &Pod, container: &str) -> Option<MemoryUse> {
        self.info.as_ref()?.memory_use.get(&pod.key())?.get(container).copied()
    }
}

fn labels_at(object: &Value, pointer: &str) -> Result<Labels, ParseError> {
    let labels = object.pointer(pointer).filter(|labels| !labels.is_null());
    let path = || pointer[1..].replace('/', ".");
    labels
        .map_or(Ok(Labels::new()), |labels| parse(labels).map_err(|error| error.in_field(&path())))
}
