//! Pods, reduced to what scheduling needs and interned, so that replicas share almost everything.
//!
//! The table needs no cluster, so pods can be put into it as they are read and dropped at once.

use std::collections::HashMap;
use std::hash::{BuildHasher, Hash};
use std::mem::take;
use std::sync::Arc;

use indexmap::IndexSet;
use refit_devices::{ExtendedPod, ExtendedRequest};
use refit_model::Kind;
use refit_model::objects::{
    Container, DiskSource, Labels, NodeAffinity, Pod, PodSpec, Toleration, Volume,
};
use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::labels::{Symbol, Symbols};
use crate::pod_rules::{PodMeta, Spread, Term};
use crate::requests::{Footprint, PodRequests, ResourceNames};

const ANY_ADDRESS: &str = "0.0.0.0";

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PodId(pub(crate) usize);

#[derive(Clone, Default)]
pub struct PodTable {
    pub(crate) records: Vec<PodInfo>,
    pub(crate) shapes: IndexSet<Shape, FxBuildHasher>,
    pub(crate) metas: IndexSet<PodMeta, FxBuildHasher>,
    pub(crate) request_sets: IndexSet<PodRequests>,
    pub(crate) tolerations: IndexSet<Vec<Toleration>>,
    pub(crate) node_constraints: IndexSet<NodeConstraints>,
    pub(crate) symbols: Symbols,
    pub(crate) resource_names: ResourceNames,
    /// It is set once the release is known, which may be after the pods were read.
    pub(crate) footprint: Footprint,
    by_name: HashMap<Arc<str>, PodId>,
    /// The slots of removed pods. Their key is empty until they are reused.
    vacant: Vec<PodId>,
}

/// The part of a pod that it does not share with its replicas.
#[derive(Clone)]
pub(crate) struct PodInfo {
    /// `namespace/name`
    pub key: Arc<str>,
    pub shape: usize,
    /// By [`Footprint`], an index into `request_sets`: what the pod takes once it is placed.
    pub effective_requests: [usize; 2],
    /// From the pod's spec. The cluster state has its current node.
    pub node_name: String,
    pub nominated_node_name: String,
    /// The start time, or the creation time of a pending pod. Timestamps sort as text.
    pub since: String,
    /// The scheduler has preempted the pod, and it is terminating.
    pub is_victim: bool,
    pub claims: Option<Box<PodClaims>>,
    /// The UID of a pod that requests extended resources, which may come to own a claim for them.
    pub extended_uid: Option<Box<str>>,
}

/// The volumes and devices of a pod that has any.
#[derive(Clone, Default, PartialEq, Eq)]
pub(crate) struct PodClaims {
    pub uid: String,
    pub volume_claims: Vec<VolumeClaim>,
    pub disks: Vec<(DiskType, DiskSource)>,
    /// ResourceClaim names. `None` stands for one not yet created from its template.
    pub device_claims: Vec<Option<String>>,
}

#[derive(Clone, PartialEq, Eq)]
pub(crate) struct VolumeClaim {
    pub name: String,
    pub is_ephemeral: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum DiskType {
    Gce,
    Aws,
    Azure,
    Iscsi,
    Rbd,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct NodeConstraints {
    pub selector: Labels,
    pub affinity: NodeAffinity,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct HostPort {
    pub port: u16,
    pub protocol: String,
    pub address: String,
    pub is_sidecar: bool,
}

impl HostPort {
    pub(crate) fn clashes_with(&self, other: &Self) -> bool {
        (self.port, &self.protocol) == (other.port, &other.protocol)
            && (self.address == other.address
                || self.address == ANY_ADDRESS
                || other.address == ANY_ADDRESS)
    }
}

/// Something in a pod's spec that not every kubelet can do.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum NodeFeature {
    RestartAllContainers,
    HostNetworkInUserNamespace,
    BindMountOptions,
}

/// The part of a pod that its replicas share. Pods of one shape schedule alike, apart from their
/// claims. The numbers index the table's other sets.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Shape {
    pub meta: usize,
    pub requests: usize,
    pub tolerations: usize,
    pub node_constraints: usize,
    pub terms: Box<[Term]>,
    pub spread: Box<[Spread]>,
    pub ports: Box<[HostPort]>,
    pub images: Box<[Symbol]>,
    pub volume_images: Box<[Symbol]>,
    /// `None` also for a kind that refit does not know.
    pub controller: Option<(Kind, Symbol)>,
    pub is_controlled: bool,
    pub scheduler: Symbol,
    pub gates: Box<[String]>,
    pub priority: i32,
    pub may_preempt: bool,
    pub has_pod_level_resources: bool,
    pub node_features: Box<[NodeFeature]>,
    pub extended_requests: Box<[ExtendedRequest]>,
    pub gang_field: Option<&'static str>,
    pub unknown_fields: Box<[String]>,
}

impl PodTable {
    /// Returns `None` for a pod that has finished, which the scheduler does not see, and for a
    /// second pod of the same name.
    pub fn insert(&mut self, pod: Pod) -> Option<PodId> {
        let key = key(&pod.metadata.namespace, pod.name());
        if pod.is_finished() || self.by_name.contains_key(&*key) {
            return None;
        }
        let record = self.intern(key, pod);
        Some(self.add(record))
    }

    pub(crate) fn add(&mut self, record: PodInfo) -> PodId {
        let id = self.vacant.pop().unwrap_or(PodId(self.records.len()));
        self.by_name.insert(Arc::clone(&record.key), id);
        match self.records.get_mut(id.0) {
            Some(vacant) => *vacant = record,
            None => self.records.push(record),
        }
        id
    }

    pub(crate) fn remove(&mut self, pod: PodId) {
        let record = &mut self.records[pod.0];
        record.claims = None;
        self.by_name.remove(&take(&mut record.key));
        self.vacant.push(pod);
    }

    pub(crate) fn ids(&self) -> impl Iterator<Item = PodId> {
        (0..self.records.len()).map(PodId).filter(|pod| !self.record(*pod).key.is_empty())
    }

    /// Drops the interned values that only removed pods used. Pod IDs stay valid, and all other
    /// indexes change.
    pub(crate) fn compact(&mut self) {
        let Self { shapes, metas, request_sets, tolerations, node_constraints, .. } = self;
        let old = (
            take(shapes),
            take(metas),
            take(request_sets),
            take(tolerations),
            take(node_constraints),
        );
        let mut moved = FxHashMap::default();
        for record in self.records.iter_mut().filter(|record| !record.key.is_empty()) {
            record.effective_requests =
                record.effective_requests.map(|index| reintern(&old.2, request_sets, index));
            record.shape = *moved.entry(record.shape).or_insert_with(|| {
                let mut shape = old.0[record.shape].clone();
                shape.meta = reintern(&old.1, metas, shape.meta);
                shape.requests = reintern(&old.2, request_sets, shape.requests);
                shape.tolerations = reintern(&old.3, tolerations, shape.tolerations);
                shape.node_constraints = reintern(&old.4, node_constraints, shape.node_constraints);
                shapes.insert_full(shape).0
            });
        }
        drop(old);
        self.symbols.compact();
    }

    /// Interns what the pod has in common with others, and returns the rest.
    pub(crate) fn intern(&mut self, key: String, mut pod: Pod) -> PodInfo {
        let requests = PodRequests::of_spec(&pod, &mut self.resource_names);
        let requests = self.request_sets.insert_full(requests).0;
        let effective_requests = Footprint::ALL.map(|footprint| {
            let differing = PodRequests::effective(&pod, footprint, &mut self.resource_names);
            differing.map_or(requests, |differing| self.request_sets.insert_full(differing).0)
        });
        let extended_requests = ExtendedRequest::all_in(&pod.spec);
        // A pod in a file may have no UID.
        let uid = if pod.metadata.uid.is_empty() { &key } else { &pod.metadata.uid };
        let extended_uid = (!extended_requests.is_empty()).then(|| uid.as_str().into());

        let is_preempted = pod
            .condition("DisruptionTarget")
            .is_some_and(|condition| condition.reason == "PreemptionByScheduler");
        PodInfo {
            key: key.into(),
            effective_requests,
            extended_uid,
            is_victim: is_preempted && pod.metadata.is_terminating(),
            claims: take_claims(&mut pod),
            since: if pod.is_scheduled() {
                take(&mut pod.status.start_time)
            } else {
                pod.metadata.creation_timestamp.take().unwrap_or_default()
            },
            node_name: take(&mut pod.spec.node_name),
            nominated_node_name: take(&mut pod.status.nominated_node_name),
            shape: self.intern_shape(pod, requests, extended_requests),
        }
    }

    fn intern_shape(
        &mut self,
        Pod { metadata, mut spec, .. }: Pod,
        requests: usize,
        extended_requests: Vec<ExtendedRequest>,
    ) -> usize {
        let symbols = &mut self.symbols;
        let controller = metadata.controller();
        let meta = PodMeta {
            is_terminating: metadata.is_terminating(),
            namespace: symbols.intern(&metadata.namespace),
            labels: symbols.labels(&metadata.labels),
        };
        let constraints = NodeConstraints {
            selector: take(&mut spec.node_selector),
            affinity: spec.affinity.node_affinity.clone(),
        };
        let volume_images = spec.volumes.iter().filter_map(|volume| volume.image.as_ref());
        let shape = Shape {
            terms: Term::all_of(&spec.affinity, &meta.namespace, symbols),
            meta: self.metas.insert_full(meta).0,
            requests,
            ports: host_ports(&spec),
            node_features: node_features(&spec),
            extended_requests: extended_requests.into(),
            gang_field: spec.gang_field,
            images: spec.all_containers().map(|it| symbols.intern(&it.image)).collect(),
            volume_images: volume_images.map(|image| symbols.intern(&image.reference)).collect(),
            tolerations: self.tolerations.insert_full(spec.tolerations.into_inner()).0,
            node_constraints: self.node_constraints.insert_full(constraints).0,
            spread: (spec.topology_spread_constraints.iter())
                .map(|constraint| Spread::new(constraint, symbols))
                .collect(),
            controller: controller
                .and_then(|owner| Some((owner.known_kind()?, symbols.intern(&owner.name)))),
            is_controlled: controller.is_some(),
            scheduler: symbols.intern(&spec.scheduler_name),
            gates: spec.scheduling_gates.into_iter().map(|gate| gate.name).collect(),
            priority: spec.priority.unwrap_or(0),
            may_preempt: spec.preemption_policy != "Never",
            has_pod_level_resources: !spec.resources.is_empty(),
            unknown_fields: spec.unknown_fields.into(),
        };
        self.shapes.insert_full(shape).0
    }

    pub(crate) fn find(&self, namespace: &str, name: &str) -> Option<PodId> {
        self.by_name.get(&*key(namespace, name)).copied()
    }

    pub(crate) fn record(&self, pod: PodId) -> &PodInfo {
        &self.records[pod.0]
    }

    pub(crate) fn shape(&self, pod: PodId) -> &Shape {
        &self.shapes[self.record(pod).shape]
    }

    pub(crate) fn priority(&self, pod: PodId) -> i32 {
        self.shape(pod).priority
    }

    /// What the pod takes from its node once it is placed.
    pub(crate) fn effective_requests(&self, pod: PodId) -> &PodRequests {
        &self.request_sets[self.record(pod).effective_requests[self.footprint as usize]]
    }

    pub(crate) fn meta(&self, pod: PodId) -> &PodMeta {
        &self.metas[self.shape(pod).meta]
    }

    pub(crate) fn claims(&self, pod: PodId) -> Option<&PodClaims> {
        self.record(pod).claims.as_deref()
    }

    /// `None` if the pod requests no extended resource.
    pub(crate) fn extended(&self, pod: PodId) -> Option<ExtendedPod<'_>> {
        let record = self.record(pod);
        let uid = record.extended_uid.as_deref()?;
        let (namespace, name) = record.key.split_once('/')?;
        Some(ExtendedPod { namespace, name, uid, requests: &self.shape(pod).extended_requests })
    }

    /// The UID under which the pod reserves devices, if it can have any.
    pub(crate) fn device_uid(&self, pod: PodId) -> Option<&str> {
        let PodInfo { claims, extended_uid, .. } = self.record(pod);
        let with_claims = claims.as_ref().filter(|claims| !claims.device_claims.is_empty());
        extended_uid.as_deref().or(with_claims.map(|claims| claims.uid.as_str()))
    }
}

pub(crate) fn key(namespace: &str, name: &str) -> String {
    [namespace, "/", name].concat()
}

fn reintern<T: Clone + Eq + Hash, S: BuildHasher>(
    from: &IndexSet<T, S>,
    to: &mut IndexSet<T, S>,
    index: usize,
) -> usize {
    to.get_index_of(&from[index]).unwrap_or_else(|| to.insert_full(from[index].clone()).0)
}

fn node_features(spec: &PodSpec) -> Box<[NodeFeature]> {
    let needs = [
        (NodeFeature::RestartAllContainers, spec.all_containers().any(Container::may_restart_all)),
        (
            NodeFeature::HostNetworkInUserNamespace,
            spec.host_network && spec.host_users == Some(false),
        ),
        (
            NodeFeature::BindMountOptions,
            spec.all_containers().any(Container::has_bind_mount_options),
        ),
    ];
    needs.into_iter().filter_map(|(feature, is_needed)| is_needed.then_some(feature)).collect()
}

/// Leaves out regular init containers, as kube-scheduler does.
fn host_ports(spec: &PodSpec) -> Box<[HostPort]> {
    let sidecars = spec.init_containers.iter().filter(|init| init.is_sidecar());
    let containers = spec
        .containers
        .iter()
        .map(|container| (container, false))
        .chain(sidecars.map(|sidecar| (sidecar, true)));
    let or = |text: &str, default: &str| if text.is_empty() { default } else { text }.to_owned();
    let ports = containers.flat_map(|(container, is_sidecar)| {
        container.ports.iter().filter(|port| port.host_port > 0).map(move |port| HostPort {
            port: port.host_port,
            protocol: or(&port.protocol, "TCP"),
            address: or(&port.host_ip, ANY_ADDRESS),
            is_sidecar,
        })
    });
    ports.collect()
}

fn take_claims(pod: &mut Pod) -> Option<Box<PodClaims>> {
    let mut claims = PodClaims::default();
    for volume in &mut pod.spec.volumes {
        let Volume {
            name,
            persistent_volume_claim,
            ephemeral,
            gce_persistent_disk,
            aws_elastic_block_store,
            azure_disk,
            iscsi,
            rbd,
            ..
        } = volume;
        if let Some(source) = persistent_volume_claim.take() {
            claims.volume_claims.push(VolumeClaim { name: source.claim_name, is_ephemeral: false });
        } else if ephemeral.is_some() {
            claims.volume_claims.push(VolumeClaim {
                name: format!("{}-{name}", pod.metadata.name),
                is_ephemeral: true,
            });
        }
        let disks = [
            (DiskType::Gce, gce_persistent_disk),
            (DiskType::Aws, aws_elastic_block_store),
            (DiskType::Azure, azure_disk),
            (DiskType::Iscsi, iscsi),
            (DiskType::Rbd, rbd),
        ];
        claims
            .disks
            .extend(disks.into_iter().filter_map(|(kind, disk)| Some((kind, *disk.take()?))));
    }
    for entry in &pod.spec.resource_claims {
        let made =
            pod.status.resource_claim_statuses.iter().find(|status| status.name == entry.name);
        match (&entry.resource_claim_name, made) {
            (Some(name), _) => claims.device_claims.push(Some(name.clone())),
            // A status without a name says that no claim was needed.
            (None, Some(made)) => {
                claims.device_claims.extend(made.resource_claim_name.clone().map(Some))
            }
            (None, None) => claims.device_claims.push(None),
        }
    }
    let has_any = !(claims.volume_claims.is_empty()
        && claims.disks.is_empty()
        && claims.device_claims.is_empty());
    has_any.then(|| Box::new(PodClaims { uid: take(&mut pod.metadata.uid), ..claims }))
}
