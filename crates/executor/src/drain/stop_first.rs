//! Moves pods of which there must never be two, one at a time.

use std::sync::Arc;

use refit_client::ResourcePath;
use refit_model::Kind;
use refit_model::drain::{Eviction, HeldAtZero};
use refit_model::journal::Saved;
use refit_model::objects::{Meta, Pod, Workload};
use tokio::time::Instant;

use super::crew::{Crew, has_left};
use super::handover::Handover;
use crate::context::{Context, Failure, poll_until};
use crate::{eviction, scale};

impl Crew<'_> {
    fn hold_key(&self) -> String {
        HeldAtZero::key(&self.group.owner.namespace, &self.group.owner.name)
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
        // The last pod's replacement may be still to come, also that of an earlier run.
        if self.watch.latest(pod).is_some_and(|pod| pod.is_ready()) {
            self.await_whole().await?;
        }
        let (workload, members) = (self.workload().await?, self.members());
        let ready = members.iter().filter(|pod| pod.is_ready()).count();
        let is_single =
            members.len() <= 1 && workload.as_ref().is_some_and(Workload::stops_by_scaling);
        let is_stopping = match self.watch.latest(pod) {
            None => true,
            Some(pod) if pod.is_ready() && ready > 1 => {
                return self.hand_over(pod, ready - 1, workload.as_ref()).await.map(|()| true);
            }
            Some(pod) if pod.is_ready() && !self.group.downtime => {
                return Err(self.down_to_one_pod());
            }
            Some(pod) if is_single => self.try_to_scale_down(&pod).await?,
            Some(pod) => self.site.gate.try_to_evict(&pod).await?,
        };
        if is_stopping {
            self.await_end(std::slice::from_ref(pod), "waiting for it to stop").await?;
        }
        Ok(is_stopping)
    }

    pub(super) fn down_to_one_pod(&self) -> Failure {
        let owner = &self.group.owner;
        Failure::Step(format!("{owner} is down to one ready pod, which needs --allow-downtime"))
    }

    /// Leaves the pod's traffic to that many `others`.
    async fn hand_over(
        &mut self,
        pod: Arc<Pod>,
        others: usize,
        workload: Option<&Workload>,
    ) -> Result<(), Failure> {
        if self.group.leaves_services && !workload.is_some_and(Workload::is_recreate) {
            self.save_detached(&[pod], others).await?;
            return self.finish_detached().await;
        }
        Handover::new(self, vec![pod], others, false).await?.run().await
    }

    /// Returns whether the pod is on its way out.
    async fn try_to_scale_down(&mut self, pod: &Pod) -> Result<bool, Failure> {
        if !self.site.gate.would_allow(pod).await? {
            return Ok(false);
        }
        self.hold(&pod.metadata).await?;
        // Someone may have put the count back before the pod was told to stop.
        Ok(eviction::find(self.context, &pod.metadata).await?.is_none_or(|pod| !pod.is_active()))
    }

    /// A ReplicaSet replaces an evicted pod at once, while it is still stopping.
    async fn hold(&mut self, pod: &Meta) -> Result<(), Failure> {
        let (namespace, deployment) = (pod.namespace.clone(), self.group.owner.name.clone());
        let held =
            HeldAtZero { namespace, deployment, pod: pod.name.clone(), uid: pod.uid.clone() };
        let address = address(&held);
        self.context.save(&self.hold_key(), Saved::HeldAtZero(held)).await?;
        scale::set_replicas(self.context, address, 1, 0).await?;
        self.finish_hold().await
    }

    pub(super) async fn finish_hold(&self) -> Result<(), Failure> {
        let Some(Saved::HeldAtZero(held)) = self.context.saved(&self.hold_key()) else {
            return Ok(());
        };
        await_stop(self.context, &held, self.site.eviction).await?;
        let_go(self.context, &held).await?;
        self.context.forget(&self.hold_key()).await
    }

    /// Waits until the owner has all its pods, and as many of them ready as it has ever had.
    pub(super) async fn await_whole(&mut self) -> Result<(), Failure> {
        let since = Instant::now();
        loop {
            let (workload, members) = (self.workload().await?, self.members());
            let ready = members.iter().filter(|pod| pod.is_ready()).count();
            self.most_ready = self.most_ready.max(ready);
            let available = workload.as_ref().map_or(ready, |workload| available(workload, ready));
            let is_whole = match self.desired_replicas(workload.as_ref()).await? {
                Some(desired) => {
                    members.len() >= desired && available >= self.most_ready.min(desired)
                }
                None => ready >= self.most_ready,
            };
            if is_whole {
                return Ok(());
            }
            self.bear_with(since, workload.as_ref())?;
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

fn address(held: &HeldAtZero) -> ResourcePath {
    ResourcePath::one(Kind::Deployment, &held.namespace, &held.deployment)
}

/// Waits until the pod has stopped, unless its Deployment is not at zero.
pub(super) async fn await_stop(
    context: &Context<'_>,
    held: &HeldAtZero,
    how: Eviction,
) -> Result<(), Failure> {
    if held.pod.is_empty() {
        return Ok(());
    }
    let (name, namespace, uid) = (held.pod.clone(), held.namespace.clone(), held.uid.clone());
    let meta = Meta { name, namespace, uid, ..Meta::default() };
    poll_until(async || {
        let Some(pod) = eviction::find(context, &meta).await?.filter(|pod| !has_left(pod, how)) else {
            return Ok(Some(()));
        };
        context.pod_waits_quietly(&pod.key(), "waiting for it to stop".to_owned());
        let deployment: Option<Workload> = context.api.get_if_exists(&address(held)).await?;
        if deployment.is_some_and(|found| found.desired_replicas() == 0) {
            return Ok(None);
        }
        if pod.metadata.is_terminating() {
            context.note_problem(format!(
                "something scaled deployment/{} back up while pod {} was stopping, so two ran for a moment",
                held.deployment,
                pod.key()
            ));
        }
        Ok(Some(()))
    })
    .await
}

pub(super) async fn let_go(context: &Context<'_>, held: &HeldAtZero) -> Result<(), Failure> {
    scale::set_replicas(context, address(held), 0, 1).await
}
