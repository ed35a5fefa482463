//! Moves a ReplicaSet's pods with their replacements started first.
//!
//! A pod is detached by taking away the label that its ReplicaSet selects by. The ReplicaSet makes
//! another, while the Service and the disruption budget go on counting the old one. Replicas, template
//! and autoscaler are never touched.

use std::sync::Arc;

use futures::future::try_join_all;
use refit_model::drain::{DETACH_LABEL, Detached, Method, STOP_FIRST_ANNOTATION, Scope, Task};
use refit_model::journal::Saved;
use refit_model::objects::{Pod, Workload};
use refit_model::plan;

use super::detach::{self, DetachSource, ServiceExit};
use super::traffic_shift::TrafficShift;
use super::workload_drainer::WorkloadDrainer;
use crate::context::Failure;

impl WorkloadDrainer<'_> {
    fn key(&self) -> String {
        Detached::key(&self.group.owner.namespace, &self.group.owner.name)
    }

    pub(super) async fn start_first(&mut self, batch: &[Arc<Pod>]) -> Result<(), Failure> {
        let (owner, workload) = (&self.group.owner, self.workload().await?);
        if workload.as_ref().is_some_and(Workload::is_recreate) {
            return Err(Failure::Step(format!(
                "{owner} has been given the Recreate strategy since the plan"
            )));
        }
        let ready = self.active_pods().iter().filter(|pod| pod.is_ready()).count();
        let latest = batch.iter().filter_map(|pod| self.watch.latest(pod));
        // An unready pod has no traffic to shift, unless the workload has lost ready pods since the
        // plan.
        let (idle, busy): (Vec<_>, Vec<_>) =
            latest.partition(|pod| !pod.is_ready() && ready >= self.group.ready);
        if !busy.is_empty() {
            self.save_detached(&busy, ready.max(self.group.ready)).await?;
        }
        self.evict_all(&idle).await?;
        self.finish_detached().await
    }

    /// Must come before any change to the pods' labels.
    pub(super) async fn save_detached(
        &self,
        pods: &[Arc<Pod>],
        serving: usize,
    ) -> Result<(), Failure> {
        let entry = |pod: &Arc<Pod>| {
            let label = self.group.detach_label.as_deref().unwrap_or(DETACH_LABEL);
            let hash = pod.metadata.label(label).unwrap_or_default();
            (pod.name().to_owned(), (pod.metadata.uid.clone(), hash.to_owned()))
        };
        let detached = Detached {
            namespace: self.group.owner.namespace.clone(),
            deployment: self.group.owner.name.clone(),
            label: self.group.detach_label.clone(),
            pods: pods.iter().map(entry).collect(),
            serving,
        };
        self.context.save(&self.key(), Saved::Detached(detached)).await
    }

    /// Finishes moving the pods that the journal lists as detached, even if they are not detached
    /// yet.
    pub(super) async fn finish_detached(&mut self) -> Result<(), Failure> {
        let Some(Saved::Detached(detached)) = self.context.saved(&self.key()) else {
            return Ok(());
        };
        let (context, stay) = (self.context, ServiceExit::default());
        let old = detach::find_all(context, &detached).await?;
        // A pod that must stop first is detached only as it leaves its Services.
        if self.group.method == Method::StartFirst
            && let Some(source) = DetachSource::find(&context.api, self.group).await?
        {
            let serving = old.iter().filter(|pod| !detach::has_left_services(pod));
            let each = serving.map(|pod| detach::detach(context, &pod.metadata, &source, &stay));
            try_join_all(each).await?;
        }
        let (old, may_leave) =
            (old.into_iter().map(Arc::new).collect(), self.group.leaves_services);
        TrafficShift::new(self, old, detached.serving, may_leave).await?.run().await?;
        // Pods that are gone can stay in the journal until its next write.
        context.journal(|journal| journal.saved.remove(&self.key()));
        Ok(())
    }

    /// For a replacement that has started and is not ready, while the old pod runs.
    pub(super) fn stop_first_hint(&self) -> Option<String> {
        let is_stuck = |pod: &Arc<Pod>| pod.status.phase == "Running" && !pod.is_ready();
        let is_overlapping =
            self.group.method == Method::StartFirst && self.context.saved(&self.key()).is_some();
        if !is_overlapping || !self.active_pods().iter().any(is_stuck) {
            return None;
        }
        let (object, namespace) = (self.group.owner.object(), &self.group.owner.namespace);
        // Other operations have no such flag, or are resumed with the flags that they began with.
        let is_plain_drain = self.context.journal(|journal| {
            matches!(journal.tasks[..], [plan::Task::Drain(Task::Move { scope, .. })] if scope != Scope::Room)
        });
        let flag =
            if is_plain_drain { format!("add --stop-first {object}, or ") } else { String::new() };
        if self.group.detach_label.is_some() {
            return Some(format!(
                "; if it needs a lock that the old pod holds, as a leader does, {flag}annotate its pods {STOP_FIRST_ANNOTATION}=true and try again"
            ));
        }
        Some(format!(
            "; if it needs a lock that the old pod holds, as a leader does, {flag}run `kubectl annotate {object} -n {namespace} {STOP_FIRST_ANNOTATION}=true` and try again"
        ))
    }

    /// Something else may have removed the old pods before they were detached.
    pub(super) async fn wait_for_replacements(&mut self) -> Result<(), Failure> {
        let needed = self.group.ready;
        TrafficShift::new(self, Vec::new(), needed, false).await?.run().await
    }
}
