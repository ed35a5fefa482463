//! A summary of how much cpu, memory and disk the workloads have used.
//!
//! It is the same value whether it comes from Prometheus, from the cluster or from a snapshot.
//! Snapshots store it, so no name may change.

mod container;
mod day;
mod doubt;
mod histogram;
mod owner;
mod series;
mod stored;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

pub use container::{ContainerUsage, OomKill, PastSize, Reading, Sample, Startup};
pub use day::Day;
pub use doubt::{Doubt, DoubtKind};
pub use histogram::Histogram;
pub use owner::Owners;
pub use series::{DAY_SECONDS, Series, Window, mebibytes};

use crate::ObjectRef;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Usage {
    pub source: Source,
    /// Which one, for a sentence: a Service, or an address without its credentials.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub origin: String,
    pub window: Window,
    /// The reasons to doubt all of it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub doubts: Vec<Doubt>,
    /// What a reader should know, and is no reason for doubt.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
    /// By the object that [`Owners::of`] gives for their pods.
    #[serde(default, with = "stored::by_object")]
    pub workloads: BTreeMap<ObjectRef, WorkloadUsage>,
    /// By `namespace/claim`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub claims: BTreeMap<String, ClaimUsage>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Source {
    /// Prometheus, or a store that speaks its API. Only this source has history.
    Prometheus,
    /// The statuses of VerticalPodAutoscalers, and the metrics API.
    Cluster,
}

/// The use of all of a workload's pods, including those that are gone.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct WorkloadUsage {
    /// The most pods at one time, without the overlap of a rollout.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub peak_replicas: Option<u32>,
    /// The reasons to doubt this workload's history alone.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub doubts: Vec<Doubt>,
    /// By name. Sidecars and init containers are among them.
    pub containers: BTreeMap<String, ContainerUsage>,
}

/// A mounted file system's own figures. Its size is somewhat under the volume's.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ClaimUsage {
    /// The most in each step.
    pub used_mebibytes: Series,
    pub capacity_mebibytes: Series,
}

impl Usage {
    pub fn new(source: Source, window: Window) -> Self {
        Self {
            source,
            origin: String::new(),
            window,
            doubts: Vec::new(),
            notes: Vec::new(),
            workloads: BTreeMap::new(),
            claims: BTreeMap::new(),
        }
    }

    pub fn with(mut self, workload: ObjectRef, container: &str, usage: ContainerUsage) -> Self {
        *self.container_mut(workload, container) = usage;
        self
    }

    pub fn container(&self, workload: &ObjectRef, name: &str) -> Option<&ContainerUsage> {
        self.workloads.get(workload)?.containers.get(name)
    }

    /// Adds it if it is missing.
    pub fn container_mut(&mut self, workload: ObjectRef, name: &str) -> &mut ContainerUsage {
        self.workloads.entry(workload).or_default().containers.entry(name.to_owned()).or_default()
    }

    pub fn claim(&self, namespace: &str, name: &str) -> Option<&ClaimUsage> {
        self.claims.get(&format!("{namespace}/{name}"))
    }

    /// Every reason to doubt a workload's history. Nothing may shrink while there is one.
    pub fn doubts_of<'a>(
        &'a self,
        workload: &ObjectRef,
    ) -> impl Iterator<Item = &'a Doubt> + use<'a> {
        let own = self.workloads.get(workload).map(|usage| &usage.doubts);
        self.doubts.iter().chain(own.into_iter().flatten())
    }

    /// Whether this is the kind of evidence on which a workload may shrink, if there is enough.
    pub fn may_shrink(&self, workload: &ObjectRef) -> bool {
        self.source == Source::Prometheus && self.doubts_of(workload).next().is_none()
    }

    /// The use of several workloads as one, such as those of an operator's component.
    pub fn pooled<'a>(&self, workloads: impl IntoIterator<Item = &'a ObjectRef>) -> WorkloadUsage {
        let mut pooled = WorkloadUsage::default();
        for usage in workloads.into_iter().filter_map(|object| self.workloads.get(object)) {
            if let Some(replicas) = usage.peak_replicas {
                pooled.peak_replicas =
                    Some(replicas.saturating_add(pooled.peak_replicas.unwrap_or(0)));
            }
            pooled.doubts.extend(usage.doubts.iter().cloned());
            for (name, container) in &usage.containers {
                pooled.containers.entry(name.clone()).or_default().merge(container);
            }
        }
        pooled
    }
}
