//! The summary while it is being filled.

use refit_model::snapshot::Coverage;
use refit_model::usage::{
    ContainerUsage, Doubt, DoubtKind, Series, Usage, Window, WorkloadUsage, mebibytes,
};
use refit_model::{Kind, Quantity};

use super::attribution::{Attribution, WorkloadId};
use super::fetch::{Fetcher, steps_of};
use super::{Subject, queries};
use crate::prometheus::Error;

pub(super) struct Summary<'a> {
    pub usage: &'a mut Usage,
    pub attribution: &'a Attribution,
}

impl<'a> Summary<'a> {
    pub(super) fn new(usage: &'a mut Usage, attribution: &'a Attribution) -> Self {
        Self { usage, attribution }
    }

    /// A pod that several workloads may have had counts for none, and leaves each in doubt.
    pub(super) fn workload_of(&mut self, namespace: &str, pod: &str) -> Option<WorkloadId> {
        let candidates = self.attribution.candidates(namespace, pod);
        if candidates.len() <= 1 {
            return candidates.first().copied();
        }
        let message = "its past pods cannot be told from another workload's by their names";
        let doubt = Doubt::new(DoubtKind::Partial, message)
            .with_fix("have Prometheus scrape kube-state-metrics");
        for id in candidates {
            let doubts = &mut self.workload(id).doubts;
            if !doubts.contains(&doubt) {
                doubts.push(doubt.clone());
            }
        }
        None
    }

    pub(super) fn workload(&mut self, id: WorkloadId) -> &mut WorkloadUsage {
        self.usage.workloads.entry(self.attribution.object(id).clone()).or_default()
    }

    pub(super) fn container(&mut self, id: WorkloadId, name: &str) -> &mut ContainerUsage {
        self.usage.container_mut(self.attribution.object(id).clone(), name)
    }

    /// The container that a series with these labels counts for.
    pub(super) fn container_of(&mut self, labels: &[String; 3]) -> Option<&mut ContainerUsage> {
        let [namespace, pod, name] = labels;
        let id = self.workload_of(namespace, pod)?;
        Some(self.container(id, name))
    }

    pub(super) fn raise_replicas(&mut self, id: WorkloadId, replicas: u32) {
        let peak = &mut self.workload(id).peak_replicas;
        *peak = (*peak).max(Some(replicas));
    }

    fn containers(&self) -> impl Iterator<Item = &ContainerUsage> {
        self.usage.workloads.values().flat_map(|workload| workload.containers.values())
    }

    pub(super) fn has_containers(&self) -> bool {
        self.containers().next().is_some()
    }

    pub(super) fn has_cpu(&self) -> bool {
        self.containers().any(|container| !container.cpu_millicores.is_empty())
    }

    /// No process runs in no memory. cAdvisor reports zero where it cannot measure.
    pub(super) fn forget_memory_of_zero(&mut self) {
        let all = self.usage.workloads.values_mut().flat_map(|it| it.containers.values_mut());
        for container in all.filter(|it| it.memory_peak() == Some(Quantity::ZERO)) {
            container.memory_mebibytes = Series::default();
            for day in &mut container.days {
                day.memory_peak = None;
            }
            if let Some(startup) = &mut container.startup {
                startup.memory = None;
            }
        }
    }

    pub(super) async fn add_claims(
        &mut self,
        fetcher: &Fetcher<'_>,
        subject: Subject<'_>,
    ) -> Result<(), Error> {
        let (window, snapshot) = (self.usage.window, subject.snapshot);
        let step = i64::from(window.step_seconds);
        let knows_claims = snapshot.coverage(Kind::PersistentVolumeClaim) == Coverage::Read;
        for (metric, is_used) in [
            ("kubelet_volume_stats_used_bytes", true),
            ("kubelet_volume_stats_capacity_bytes", false),
        ] {
            let rows =
                fetcher.over(&queries::volume_bytes(metric, step), steps_of(&window, step)).await?;
            for ([namespace, name], samples) in rows {
                if knows_claims && snapshot.storage.claim(&namespace, &name).is_none() {
                    continue;
                }
                let claim = self.usage.claims.entry(format!("{namespace}/{name}")).or_default();
                let series =
                    if is_used { &mut claim.used_mebibytes } else { &mut claim.capacity_mebibytes };
                for sample in samples {
                    let ago = seconds_ago(&window, sample.time) / window.step_seconds;
                    series.raise(ago as usize, mebibytes(sample.value));
                }
            }
        }
        Ok(())
    }
}

pub(super) fn seconds_ago(window: &Window, time: i64) -> u32 {
    u32::try_from(window.end.as_second() - time).unwrap_or_default()
}

/// To the nearest whole number that fits.
#[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "it saturates")]
pub(super) fn whole(value: f64) -> u32 {
    value.round() as u32
}
