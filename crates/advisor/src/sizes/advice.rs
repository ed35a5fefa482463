//! The advice on sizes, as data. Its JSON is part of the stable surface.

use jiff::Timestamp;
use refit_model::objects::Resources;
use refit_model::plan::Findings;
use refit_model::resize::{HpaChange, Sizes};
use refit_model::{Bound, Field, Kind, ObjectRef, Quantity, Resource};
use refit_planner::Target;
use serde::Serialize;

use super::{Reason, Risk, Settings};
use crate::volumes::VolumeAdvice;

#[derive(Debug, Clone, Default, Serialize)]
pub struct Advice {
    pub settings: Settings,
    /// Every selected workload, changed or not, by namespace and name.
    pub workloads: Vec<WorkloadAdvice>,
    /// The claims whose use is known, from the one that fills first.
    pub volumes: Vec<VolumeAdvice>,
    /// It has no blockers. Each doubt about the usage is an unknown.
    #[serde(flatten)]
    pub findings: Findings,
    /// The end of the usage that it rests on.
    #[serde(skip)]
    pub at: Timestamp,
}

#[derive(Debug, Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct WorkloadAdvice {
    pub namespace: String,
    /// Also its key in the usage.
    pub object: ObjectRef,
    /// The operator's resource that decides its sizes, which may be `object` itself.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub managed_by: Option<ObjectRef>,
    pub replicas: u32,
    pub peak_replicas: u32,
    pub containers: Vec<ContainerAdvice>,
    /// One pod's requests as a node counts them, now and after `changes`.
    pub pod_requests: Amounts,
    pub advised_pod_requests: Amounts,
    /// The targets that scale at the same load under the new requests.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub autoscalers: Vec<HpaChange>,
    /// The fields to set. Injected containers have none, as no template holds them.
    pub changes: Sizes,
}

#[derive(Debug, Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ContainerAdvice {
    pub name: String,
    pub role: Role,
    /// A webhook adds it, so its size must be set where it is injected from.
    pub injected: bool,
    /// In full, also where it equals `present`.
    #[serde(flatten)]
    pub advised: Size,
    pub present: Size,
    pub evidence: Evidence,
    /// Why a size is not simply what the use suggests.
    pub reasons: Vec<Explanation>,
    /// What is wrong at the present size, the worst first.
    pub risks: Vec<Risk>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Role {
    Container,
    /// An init container that keeps running.
    Sidecar,
    Init,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
pub struct Explanation {
    pub resource: Resource,
    pub reason: Reason,
}

/// What is absent is unknown.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Evidence {
    /// Days of history, to a tenth. For a CronJob, the days on which it ran.
    pub days: f64,
    /// The percentile that the request covers, or with no history the one reading.
    pub cpu: Option<Quantity>,
    pub cpu_peak: Option<Quantity>,
    pub memory_peak: Option<Quantity>,
    /// The share of its periods in which it was throttled, on the worst day.
    pub throttled_percent: Option<u8>,
    pub oom_kills: u32,
    /// From the history and from the pods' statuses. Kills that are close together have one time.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub oom_killed_at: Vec<Timestamp>,
    /// What its heap settings let it fill, with the runtime's overhead.
    pub heap: Option<Quantity>,
    /// The requests that its use alone suggests.
    pub needs: Amounts,
}

/// A container's requests and limits of cpu and memory.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
pub struct Size {
    pub requests: Amounts,
    pub limits: Amounts,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
pub struct Amounts {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpu: Option<Quantity>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory: Option<Quantity>,
}

impl WorkloadAdvice {
    pub fn is_changed(&self) -> bool {
        !self.changes.is_empty()
    }

    /// What to give the resize planner with `changes`. `None` if an operator decides its sizes.
    pub fn target(&self) -> Option<Target> {
        let ObjectRef { kind, namespace, name } = self.object.clone();
        let kind = Kind::from_argument(&kind).filter(|_| self.managed_by.is_none())?;
        Some(Target { kind, namespace, name })
    }

    /// The requests that its present replicas give up. It is negative if they grow.
    pub fn saving(&self, resource: Resource) -> Quantity {
        let of = |pod: &Amounts| pod.get(resource).unwrap_or_default();
        (of(&self.pod_requests) - of(&self.advised_pod_requests)).scaled(self.replicas, 1)
    }

    /// Its worst risk. Risks sort with the worst first.
    pub fn risk(&self) -> Option<&Risk> {
        self.containers.iter().flat_map(|container| &container.risks).min()
    }
}

impl ContainerAdvice {
    pub fn is_changed(&self) -> bool {
        self.advised != self.present
    }

    pub fn has_reason(&self, resource: Resource, reason: Reason) -> bool {
        self.reasons.contains(&Explanation { resource, reason })
    }

    pub(super) fn explain(&mut self, resource: Resource, reason: Reason) {
        if !self.has_reason(resource, reason) {
            self.reasons.push(Explanation { resource, reason });
        }
    }
}

impl Size {
    pub fn of(resources: &Resources) -> Self {
        let mut size = Self::default();
        Field::ALL.into_iter().for_each(|field| size.set(field, resources.get(field)));
        size
    }

    pub fn get(&self, field: Field) -> Option<Quantity> {
        match field.bound() {
            Bound::Requests => self.requests.get(field.resource()),
            Bound::Limits => self.limits.get(field.resource()),
        }
    }

    pub fn set(&mut self, field: Field, amount: Option<Quantity>) {
        match field {
            Field::CpuRequest => self.requests.cpu = amount,
            Field::MemoryRequest => self.requests.memory = amount,
            Field::CpuLimit => self.limits.cpu = amount,
            Field::MemoryLimit => self.limits.memory = amount,
        }
    }
}

impl Amounts {
    pub fn get(&self, resource: Resource) -> Option<Quantity> {
        match resource {
            Resource::Cpu => self.cpu,
            Resource::Memory => self.memory,
        }
    }
}
