//! Moves pods one at a time, stopping each before its replacement starts.

use std::sync::Arc;

use refit_client::ResourcePath;
use refit_model::Kind;
use refit_model::drain::{Eviction, ScaledToZero};
use refit_model::journal::Saved;
use refit_model::objects::{Meta, Pod, Workload};
use tokio::time::Instant;

use super::traffic_shift::TrafficShift;
use super::workload_drainer::{WorkloadDrainer, has_left};
use crate::context::{Context, Failure, poll_until};
use crate::{eviction, scale};

impl WorkloadDrainer<'_> {
    fn scale_key(&self) -> String {
        ScaledToZero::key(&self.group.owner.namespace, &self.group.owner.name)
    }

    pub(super) async fn stop_first(&mut self, batch: &[Arc<Pod>]) -> Result<(), Failure> {
        for pod in batch {
            while !self.try_to_stop(pod).await? {
                self.watch.tick().await;
            }
        }
        Ok(())
    }

    /// Returns whether the pod is gone.
    async fn try_to_stop(&mut self, pod: &Arc<Pod>) -> Result<bool, Failure> {
        // The previous pod's replacement may not be ready yet, even one from an interrupted run.
        if self.watch.latest(pod).is_some_and(|pod| pod.is_ready()) {
            self.wait_for_replicas().await?;
        }
        let (workload, active_pods) = (self.workload().await?, self.active_pods());
        let ready = active_pods.iter().filter(|pod| pod.is_ready()).count();
        let is_single =
            active_pods.len() <= 1 && workload.as_ref().is_some_and(Workload::stops_by_scaling);
        let is_stopping = match self.watch.latest(pod) {
            None => true,
            Some(pod) if self.awaits_switchover(&pod, ready) => false,
            Some(pod)
                if self.is_moved_by_request()
                    && (ready > 1 || !pod.is_ready() || self.group.downtime) =>
            {
                self.try_to_request_move(&pod).await?
            }
            Some(pod) if pod.is_ready() && ready > 1 => {
                return self.shift_traffic(pod, ready - 1, workload.as_ref()).await.map(|()| true);
            }
            Some(pod) if pod.is_ready() && !self.group.downtime => {
                return Err(self.last_pod_failure());
            }
            Some(pod) if is_single => self.try_to_scale_down(&pod).await?,
            Some(pod) => self.drain.guard.try_to_evict(&pod).await?,
        };
        if is_stopping {
            self.wait_for_termination(std::slice::from_ref(pod), "waiting for it to stop").await?;
        }
        Ok(is_stopping)
    }

    pub(super) fn last_pod_failure(&self) -> Failure {
        let owner = &self.group.owner;
        Failure::Step(format!(
            "{owner} is down to one ready pod, which needs --allow-downtime on `refit drain`"
        ))
    }

    /// Evicts the pod once that many `others` can take its traffic.
    async fn shift_traffic(
        &mut self,
        pod: Arc<Pod>,
        others: usize,
        workload: Option<&Workload>,
    ) -> Result<(), Failure> {
        if self.group.leaves_services && !workload.is_some_and(Workload::is_recreate) {
            self.save_detached(&[pod], others).await?;
            return self.finish_detached().await;
        }
        TrafficShift::new(self, vec![pod], others, false).await?.run().await
    }

    /// Returns whether the pod is now terminating.
    async fn try_to_scale_down(&mut self, pod: &Pod) -> Result<bool, Failure> {
        if !self.drain.guard.would_allow(pod).await? {
            return Ok(false);
        }
        self.scale_to_zero(&pod.metadata).await?;
        // Someone may have put the count back before the pod was told to stop.
        Ok(eviction::find(self.context, &pod.metadata).await?.is_none_or(|pod| !pod.is_active()))
    }

    /// An eviction will not do, because a ReplicaSet replaces a pod while it is still stopping.
    async fn scale_to_zero(&mut self, pod: &Meta) -> Result<(), Failure> {
        let (namespace, deployment) = (pod.namespace.clone(), self.group.owner.name.clone());
        let scaled =
            ScaledToZero { namespace, deployment, pod: pod.name.clone(), uid: pod.uid.clone() };
        self.context.save(&self.scale_key(), Saved::ScaledToZero(scaled)).await?;
        scale::set_replicas(self.context, (&pod.namespace, &self.group.owner.name), 1, 0).await?;
        self.finish_scale_to_zero().await
    }

    pub(super) async fn finish_scale_to_zero(&self) -> Result<(), Failure> {
        let Some(Saved::ScaledToZero(scaled)) = self.context.saved(&self.scale_key()) else {
            return Ok(());
        };
        wait_for_stop(self.context, &scaled, self.drain.eviction).await?;
        scale_back_up(self.context, &scaled).await?;
        self.context.forget(&self.scale_key()).await
    }

    /// Waits until the owner has all its pods, and as many of them ready as it has ever had, but
    /// for those that may stay Pending.
    pub(super) async fn wait_for_replicas(&mut self) -> Result<(), Failure> {
        let since = Instant::now();
        loop {
            let (workload, active_pods) = (self.workload().await?, self.active_pods());
            let ready = active_pods.iter().filter(|pod| pod.is_ready()).count();
            self.max_ready = self.max_ready.max(ready);
            let available = workload.as_ref().map_or(ready, |workload| available(workload, ready));
            let desired = self.desired_replicas(workload.as_ref()).await?;
            let missing = desired.unwrap_or(0).saturating_sub(active_pods.len());
            let pending = match active_pods.iter().filter(|pod| pod.is_unschedulable()).count() {
                0 => 0,
                // A StatefulSet creates no pod while an earlier one is pending.
                unschedulable => self.group.pending.min(unschedulable + missing),
            };
            let needed = desired.map_or(self.max_ready, |desired| self.max_ready.min(desired));
            if missing <= pending && available + pending >= needed {
                return Ok(());
            }
            self.check_progress_deadline(since, workload.as_ref())?;
            self.watch.tick().await;
        }
    }
}

/// Of that many ready pods, those that have been so for `minReadySeconds`.
pub(super) fn available(workload: &Workload, ready: usize) -> usize {
    if workload.spec.min_ready_seconds > 0 {
        ready.min(workload.status.available_replicas)
    } else {
        ready
    }
}

fn address(scaled: &ScaledToZero) -> ResourcePath {
    ResourcePath::one(Kind::Deployment, &scaled.namespace, &scaled.deployment)
}

/// Waits until the pod has stopped, unless its Deployment is not at zero.
pub(super) async fn wait_for_stop(
    context: &Context<'_>,
    scaled: &ScaledToZero,
    how: Eviction,
) -> Result<(), Failure> {
    if scaled.pod.is_empty() {
        return Ok(());
    }
    let (name, namespace, uid) = (scaled.pod.clone(), scaled.namespace.clone(), scaled.uid.clone());
    let meta = Meta { name, namespace, uid, ..Meta::default() };
    poll_until(async || {
        let Some(pod) = eviction::find(context, &meta).await?.filter(|pod| !has_left(pod, how)) else {
            return Ok(Some(()));
        };
        context.pod_waits_quietly(&pod.key(), "waiting for it to stop".to_owned());
        let deployment: Option<Workload> = context.api.get_if_exists(&address(scaled)).await?;
        if deployment.is_some_and(|found| found.desired_replicas() == 0) {
            return Ok(None);
        }
        if pod.metadata.is_terminating() {
            context.note_problem(format!(
                "something scaled deployment/{} back up while pod {} was stopping, so two ran for a moment",
                scaled.deployment,
                pod.key()
            ));
        }
        Ok(Some(()))
    })
    .await
}

pub(super) async fn scale_back_up(
    context: &Context<'_>,
    scaled: &ScaledToZero,
) -> Result<(), Failure> {
    scale::set_replicas(context, (&scaled.namespace, &scaled.deployment), 0, 1).await
}
