//! Pods, reduced to what scheduling needs and interned, so that replicas share almost everything.
//!
//! The table needs no cluster, so pods can be put into it as they are read and dropped at once.

use std::collections::HashMap;
use std::hash::Hash;
use std::mem::take;

use indexmap::IndexSet;
use refit_model::Kind;
use refit_model::objects::{
    Affinity, DiskSource, Labels, NodeAffinity, Pod, PodSpec, SpreadConstraint, Toleration, Volume,
};

use rustc_hash::FxHashMap;

use crate::footprint::{Footprint, ResourceNames};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PodId(pub(crate) usize);

#[derive(Default)]
pub struct PodTable {
    pub(crate) records: Vec<Record>,
    pub(crate) shapes: IndexSet<Shape>,
    pub(crate) classes: IndexSet<Class>,
    pub(crate) footprints: IndexSet<Footprint>,
    pub(crate) tolerations: IndexSet<Vec<Toleration>>,
    pub(crate) node_rules: IndexSet<NodeRules>,
    pub(crate) resources: ResourceNames,
    by_name: HashMap<String, PodId>,
    /// The records of pods that were removed, which have an empty key until they are used again.
    vacant: Vec<PodId>,
}

/// What is one pod's alone.
pub(crate) struct Record {
    /// `namespace/name`
    pub key: String,
    pub shape: usize,
    /// The footprint that it holds once placed.
    pub held: usize,
    /// As it was read. The engine keeps where it is now.
    pub node_name: String,
    pub nominated_node_name: String,
    /// When it started or, if it is pending, when it was made. Timestamps sort as text.
    pub since: String,
    /// The scheduler has preempted it, and it is on its way out.
    pub is_victim: bool,
    pub belongings: Option<Box<Belongings>>,
}

/// The volumes and devices of a pod that has any.
#[derive(Default, PartialEq, Eq)]
pub(crate) struct Belongings {
    pub uid: String,
    pub claims: Vec<VolumeClaim>,
    pub disks: Vec<(DiskType, DiskSource)>,
    /// A claim that is yet to be made from its template is an `Err` with the entry's name.
    pub device_claims: Vec<Result<String, String>>,
}

#[derive(PartialEq, Eq)]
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

/// All that a selector can see of a pod.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Class {
    pub namespace: String,
    pub labels: Labels,
    pub is_terminating: bool,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct NodeRules {
    pub selector: Labels,
    pub affinity: NodeAffinity,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct HostPort {
    pub port: u16,
    pub protocol: String,
    pub address: String,
    pub is_sidecars: bool,
}

/// Everything about a pod that its replicas have too. The numbers index the table's other sets.
#[derive(Clone, PartialEq, Eq, Hash)]
#[expect(clippy::struct_excessive_bools, reason = "they are independent facts")]
pub(crate) struct Shape {
    pub class: usize,
    pub asked: usize,
    pub tolerations: usize,
    pub node_rules: usize,
    /// Of pods only: the nodes' part is in `node_rules`.
    pub affinity: Affinity,
    pub spread: Vec<SpreadConstraint>,
    pub ports: Vec<HostPort>,
    pub images: Vec<String>,
    pub volume_images: Vec<String>,
    /// If it is of a kind that refit knows.
    pub controller: Option<(Kind, String)>,
    pub is_controlled: bool,
    pub scheduler: String,
    pub gates: Vec<String>,
    pub priority: i32,
    pub may_preempt: bool,
    pub has_pod_level_resources: bool,
    pub may_need_node_feature: bool,
    pub unknown_fields: Vec<String>,
}

impl PodTable {
    /// Returns `None` for a pod that has finished, which the scheduler does not see, and for a
    /// second pod of the same name.
    pub fn insert(&mut self, pod: Pod) -> Option<PodId> {
        let key = key(&pod.metadata.namespace, pod.name());
        if pod.is_finished() || self.by_name.contains_key(&key) {
            return None;
        }
        let record = self.digest(key, pod);
        Some(self.add(record))
    }

    pub(crate) fn add(&mut self, record: Record) -> PodId {
        let id = self.vacant.pop().unwrap_or(PodId(self.records.len()));
        self.by_name.insert(record.key.clone(), id);
        match self.records.get_mut(id.0) {
            Some(vacant) => *vacant = record,
            None => self.records.push(record),
        }
        id
    }

    pub(crate) fn remove(&mut self, pod: PodId) {
        let record = &mut self.records[pod.0];
        record.belongings = None;
        self.by_name.remove(&take(&mut record.key));
        self.vacant.push(pod);
    }

    pub(crate) fn ids(&self) -> impl Iterator<Item = PodId> {
        (0..self.records.len()).map(PodId).filter(|pod| !self.record(*pod).key.is_empty())
    }

    /// Drops all that only removed pods had. IDs of pods hold, and all other indexes change.
    pub(crate) fn compact(&mut self) {
        let Self { shapes, classes, footprints, tolerations, node_rules, .. } = self;
        let old =
            (take(shapes), take(classes), take(footprints), take(tolerations), take(node_rules));
        let mut moved = FxHashMap::default();
        for record in self.records.iter_mut().filter(|record| !record.key.is_empty()) {
            record.held = carry(&old.2, footprints, record.held);
            record.shape = *moved.entry(record.shape).or_insert_with(|| {
                let mut shape = old.0[record.shape].clone();
                shape.class = carry(&old.1, classes, shape.class);
                shape.asked = carry(&old.2, footprints, shape.asked);
                shape.tolerations = carry(&old.3, tolerations, shape.tolerations);
                shape.node_rules = carry(&old.4, node_rules, shape.node_rules);
                shapes.insert_full(shape).0
            });
        }
    }

    /// Interns what the pod has in common with others, and returns the rest.
    pub(crate) fn digest(&mut self, key: String, mut pod: Pod) -> Record {
        let asked = Footprint::asked(&pod, &mut self.resources);
        let asked = self.footprints.insert_full(asked).0;
        let holds_what_it_asks = pod.statuses().next().is_none() && pod.spec.resources.is_empty();
        let held = if holds_what_it_asks {
            asked
        } else {
            self.footprints.insert_full(Footprint::held(&pod, &mut self.resources)).0
        };

        let is_preempted = pod
            .condition("DisruptionTarget")
            .is_some_and(|found| found.reason == "PreemptionByScheduler");
        Record {
            key,
            held,
            is_victim: is_preempted && pod.metadata.is_terminating(),
            belongings: belongings(&mut pod),
            since: if pod.is_scheduled() {
                take(&mut pod.status.start_time)
            } else {
                pod.metadata.creation_timestamp.take().unwrap_or_default()
            },
            node_name: take(&mut pod.spec.node_name),
            nominated_node_name: take(&mut pod.status.nominated_node_name),
            shape: self.intern_shape(pod, asked),
        }
    }

    fn intern_shape(&mut self, Pod { metadata, mut spec, .. }: Pod, asked: usize) -> usize {
        let controller =
            metadata.controller().and_then(|owner| Some((owner.known_kind()?, owner.name.clone())));
        let is_controlled = metadata.controller().is_some();
        let class = Class {
            is_terminating: metadata.is_terminating(),
            namespace: metadata.namespace,
            labels: metadata.labels,
        };
        let rules = NodeRules {
            selector: take(&mut spec.node_selector),
            affinity: take(&mut spec.affinity.node_affinity),
        };
        let shape = Shape {
            class: self.classes.insert_full(class).0,
            asked,
            ports: host_ports(&spec),
            may_need_node_feature: (spec.host_network && spec.host_users == Some(false))
                || spec
                    .all_containers()
                    .any(|container| !container.restart_policy_rules.is_empty()),
            images: spec.all_containers_mut().map(|container| take(&mut container.image)).collect(),
            tolerations: self.tolerations.insert_full(spec.tolerations).0,
            node_rules: self.node_rules.insert_full(rules).0,
            affinity: spec.affinity,
            spread: spec.topology_spread_constraints,
            volume_images: spec
                .volumes
                .into_iter()
                .filter_map(|volume| Some(volume.image?.reference))
                .collect(),
            controller,
            is_controlled,
            scheduler: spec.scheduler_name,
            gates: spec.scheduling_gates.into_iter().map(|gate| gate.name).collect(),
            priority: spec.priority.unwrap_or(0),
            may_preempt: spec.preemption_policy != "Never",
            has_pod_level_resources: !spec.resources.is_empty(),
            unknown_fields: spec.unknown_fields,
        };
        self.shapes.insert_full(shape).0
    }

    pub(crate) fn find(&self, namespace: &str, name: &str) -> Option<PodId> {
        self.by_name.get(&key(namespace, name)).copied()
    }

    pub(crate) fn record(&self, pod: PodId) -> &Record {
        &self.records[pod.0]
    }

    pub(crate) fn shape(&self, pod: PodId) -> &Shape {
        &self.shapes[self.record(pod).shape]
    }

    pub(crate) fn class(&self, pod: PodId) -> &Class {
        &self.classes[self.shape(pod).class]
    }

    pub(crate) fn belongings(&self, pod: PodId) -> Option<&Belongings> {
        self.record(pod).belongings.as_deref()
    }
}

pub(crate) fn key(namespace: &str, name: &str) -> String {
    [namespace, "/", name].concat()
}

fn carry<T: Clone + Eq + Hash>(from: &IndexSet<T>, to: &mut IndexSet<T>, index: usize) -> usize {
    to.get_index_of(&from[index]).unwrap_or_else(|| to.insert_full(from[index].clone()).0)
}

/// A plain init container has ended by the time another pod could want its port.
fn host_ports(spec: &PodSpec) -> Vec<HostPort> {
    let sidecars = spec.init_containers.iter().filter(|init| init.is_sidecar());
    let containers = spec
        .containers
        .iter()
        .map(|container| (container, false))
        .chain(sidecars.map(|sidecar| (sidecar, true)));
    let or = |text: &str, default: &str| if text.is_empty() { default } else { text }.to_owned();
    let ports = containers.flat_map(|(container, is_sidecars)| {
        container.ports.iter().filter(|port| port.host_port > 0).map(move |port| HostPort {
            port: port.host_port,
            protocol: or(&port.protocol, "TCP"),
            address: or(&port.host_ip, "0.0.0.0"),
            is_sidecars,
        })
    });
    ports.collect()
}

fn belongings(pod: &mut Pod) -> Option<Box<Belongings>> {
    let mut found = Belongings::default();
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
            found.claims.push(VolumeClaim { name: source.claim_name, is_ephemeral: false });
        } else if ephemeral.is_some() {
            found.claims.push(VolumeClaim {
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
        found
            .disks
            .extend(disks.into_iter().filter_map(|(kind, disk)| Some((kind, *disk.take()?))));
    }
    for entry in &pod.spec.resource_claims {
        let made =
            pod.status.resource_claim_statuses.iter().find(|status| status.name == entry.name);
        match (&entry.resource_claim_name, made) {
            (Some(name), _) => found.device_claims.push(Ok(name.clone())),
            // A status without a name says that no claim was needed.
            (None, Some(made)) => {
                found.device_claims.extend(made.resource_claim_name.clone().map(Ok))
            }
            (None, None) => found.device_claims.push(Err(entry.name.clone())),
        }
    }
    let has_any =
        !(found.claims.is_empty() && found.disks.is_empty() && found.device_claims.is_empty());
    has_any.then(|| Box::new(Belongings { uid: take(&mut pod.metadata.uid), ..found }))
}
