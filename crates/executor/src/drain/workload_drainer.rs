//! Moves one workload's pods off the nodes, and waits for their replacements.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures::future::try_join_all;
use jiff::Timestamp;
use refit_client::ListWatch;
use refit_client::ResourcePath;
use refit_model::Kind;
use refit_model::drain::{Concurrency, Eviction, Group, Method, PodOwner, Scope};
use refit_model::objects::{Pod, Workload};
use refit_model::operated::Adapter;
use refit_model::workload::ReplicaSource;
use tokio::time::Instant;

use super::{DrainContext, detach, operators};
use crate::context::{Context, Event, Failure, poll_until};
use crate::eviction;
use crate::pod_watch::PodWatch;

/// A replacement that tolerates the cordon may land on a drained node and have to move again.
const MAX_ROUNDS: usize = 3;

/// A replacement that is unready for less than this is most likely just starting.
const HINT_DELAY: Duration = Duration::from_mins(1);

/// A Deployment's default `progressDeadlineSeconds`, for owners that have none.
const PROGRESS_DEADLINE: Duration = Duration::from_mins(10);

pub(super) struct WorkloadDrainer<'a> {
    pub drain: &'a DrainContext<'a>,
    pub context: &'a Context<'a>,
    pub group: &'a Group,
    /// Set if its operator has its own way to move pods.
    pub operator: Option<&'static Adapter>,
    pub watch: PodWatch,
    /// The highest number of ready pods seen since the plan.
    pub max_ready: usize,
    /// The UIDs of the pods that have been seen to serve, and when the latest of them began to.
    pub seen_serving: BTreeSet<String>,
    pub last_new_endpoint: Option<Instant>,
    pub last_eviction: Option<Instant>,
}

/// The owner's kind, if the drain reads its replica count from the workload itself.
pub(super) fn workload_kind(owner: &PodOwner) -> Option<Kind> {
    match owner.drain_strategy().replica_source() {
        ReplicaSource::Workload => owner.adapter().map(|adapter| adapter.kind),
        ReplicaSource::ReplicaSet | ReplicaSource::Unknown => None,
    }
}

/// Whether a pod that still exists counts as gone: it has completed, or has been terminating for
/// longer than `--skip-wait-for-delete-timeout`.
pub(crate) fn has_left(pod: &Pod, how: Eviction) -> bool {
    if !pod.metadata.is_terminating() {
        return pod.is_finished();
    }
    let deadline =
        pod.metadata.deletion_timestamp.as_ref().and_then(|at| at.parse::<Timestamp>().ok());
    let limit = deadline.zip(how.stuck_after_seconds);
    limit.is_some_and(|(deadline, seconds)| {
        Timestamp::now().duration_since(deadline).as_secs() >= seconds.into()
    })
}

impl<'a> WorkloadDrainer<'a> {
    pub(super) async fn new(
        drain: &'a DrainContext<'a>,
        group: &'a Group,
    ) -> Result<Self, Failure> {
        let context = drain.context;
        let all = ListWatch::of(Kind::Pod).in_namespace(&group.owner.namespace);
        let pods = if group.owner.is(Kind::Pod) {
            all.fields(&format!("metadata.name={}", group.owner.name))
        } else {
            all.labels(&group.selector)
        };
        let watch = PodWatch::start(context, pods).await?;
        let ready = watch.all().into_iter().filter(|pod| pod.is_ready());
        Ok(Self {
            drain,
            context,
            group,
            operator: operators::adapter(group)?,
            max_ready: group.ready,
            seen_serving: ready.map(|pod| pod.metadata.uid.clone()).collect(),
            last_new_endpoint: None,
            last_eviction: None,
            watch,
        })
    }

    pub(super) async fn run(mut self) -> Result<(), Failure> {
        let (object, description) = (self.group.owner.object(), self.group.description());
        self.context.report(Event::Step { object, description });
        // First finish whatever an interrupted run began.
        self.finish_detached().await?;
        self.finish_scale_to_zero().await?;
        let costs_downtime = self.group.method == Method::StopFirst && self.group.ready == 1;
        for _ in 0..if costs_downtime { 1 } else { MAX_ROUNDS } {
            let pods = self.pods_to_move();
            let batch_size =
                if self.group.concurrency == Concurrency::Together { pods.len().max(1) } else { 1 };
            for batch in pods.chunks(batch_size) {
                match self.group.method {
                    Method::StartFirst => self.start_first(batch).await?,
                    Method::StopFirst => self.stop_first(batch).await?,
                    Method::Wait => {
                        self.wait_for_termination(batch, "waiting for it to finish").await?
                    }
                    Method::Evict | Method::Remove => self.evict_all(batch).await?,
                    Method::Blocked | Method::Stay => {}
                }
            }
            if self.group.method == Method::StopFirst {
                self.wait_for_replicas().await?;
            }
        }
        if self.group.method == Method::StartFirst {
            self.wait_for_replacements().await?;
        }
        let state =
            if self.pods_to_move().is_empty() { "done" } else { "came back despite the cordon" };
        self.context.pod_finished(&self.group.owner.to_string(), state);
        Ok(())
    }

    pub(super) async fn wait_for_recovery(mut self) -> Result<(), Failure> {
        match self.group.method {
            Method::StartFirst => self.wait_for_replacements().await,
            _ => self.wait_for_replicas().await,
        }
    }

    /// The owner's pods that are neither finished nor terminating.
    pub(super) fn active_pods(&self) -> Vec<Arc<Pod>> {
        let mut pods = self.watch.all();
        pods.retain(|pod| pod.is_active() && self.group.owner.owns(pod));
        pods
    }

    /// The pods still on the drained nodes, unready ones first and a primary last.
    fn pods_to_move(&self) -> Vec<Arc<Pod>> {
        let mut pods = self.active_pods();
        pods.retain(|pod| {
            let is_planned = self.group.pods.get(pod.name()) == Some(&pod.metadata.uid);
            let is_new_arrival =
                self.drain.scope == Scope::Everything && !self.group.owner.is(Kind::Pod);
            self.drain.nodes.contains_key(&pod.spec.node_name) && (is_planned || is_new_arrival)
        });
        pods.sort_by_cached_key(|pod| {
            (self.is_primary(pod), pod.is_ready(), pod.name().to_owned())
        });
        pods
    }

    /// `None` if the owner is gone, or is of a kind that the drain does not read.
    pub(super) async fn workload(&self) -> Result<Option<Workload>, Failure> {
        let Some(kind) = workload_kind(&self.group.owner) else { return Ok(None) };
        let found: Option<Workload> = self
            .context
            .api
            .get_if_exists(&ResourcePath::one(
                kind,
                &self.group.owner.namespace,
                &self.group.owner.name,
            ))
            .await?;
        Ok(found.filter(|workload| !workload.metadata.is_terminating()))
    }

    /// The owner's current replica count, or `None` if its kind has none. A deleted owner has 0.
    pub(super) async fn desired_replicas(
        &self,
        workload: Option<&Workload>,
    ) -> Result<Option<usize>, Failure> {
        let owner = &self.group.owner;
        match owner.drain_strategy().replica_source() {
            ReplicaSource::Workload => Ok(Some(workload.map_or(0, Workload::desired_replicas))),
            ReplicaSource::ReplicaSet => {
                let set = detach::replica_set(&self.context.api, &owner.namespace, &owner.name);
                Ok(Some(set.await?.map_or(0, |set| set.spec.replicas.unwrap_or(1))))
            }
            ReplicaSource::Unknown => Ok(None),
        }
    }

    pub(super) async fn evict_all(&mut self, pods: &[Arc<Pod>]) -> Result<(), Failure> {
        let guard = &self.drain.guard;
        let evict =
            |pod| poll_until(async move || Ok(guard.try_to_evict(pod).await?.then_some(())));
        try_join_all(pods.iter().map(Arc::as_ref).map(evict)).await?;
        self.wait_for_termination(pods, "waiting for it to stop").await
    }

    pub(super) async fn wait_for_termination(
        &mut self,
        pods: &[Arc<Pod>],
        state: &str,
    ) -> Result<(), Failure> {
        let (context, how) = (self.context, self.drain.eviction);
        for pod in pods {
            let is_there =
                |found: &Pod| found.metadata.uid == pod.metadata.uid && !has_left(found, how);
            context.pod_waits_quietly(&pod.key(), state.to_owned());
            while self.watch.all().iter().any(|found| is_there(found)) {
                self.watch.tick().await;
            }
            // A pod that has lost labels drops out of the watch while it still runs.
            poll_until(async || {
                let found = eviction::find(context, &pod.metadata).await?;
                Ok((!found.is_some_and(|found| is_there(&found))).then_some(()))
            })
            .await?;
            context.pod_finished(&pod.key(), &format!("has left {}", pod.spec.node_name));
        }
        Ok(())
    }

    /// Reports what the replacements are waiting for, and fails once the progress deadline has
    /// passed.
    pub(super) fn check_progress_deadline(
        &self,
        since: Instant,
        workload: Option<&Workload>,
    ) -> Result<(), Failure> {
        let mut conditions = workload.iter().flat_map(|workload| &workload.status.conditions);
        let refusal =
            conditions.find(|found| found.name == "ReplicaFailure" && found.status == "True");
        let reason = refusal
            .map(|found| found.message.clone())
            .or_else(|| self.active_pods().iter().find_map(|pod| pending_reason(pod)));
        let state = match reason {
            Some(reason) => format!("waiting for a replacement: {reason}"),
            None => "waiting for a replacement to be ready".to_owned(),
        };
        let seconds = workload.and_then(|workload| workload.spec.progress_deadline_seconds);
        let deadline =
            seconds.map_or(PROGRESS_DEADLINE, |seconds| Duration::from_secs(seconds.into()));
        let owner = self.group.owner.to_string();
        let hint = (since.elapsed() > HINT_DELAY.min(deadline)).then(|| self.stop_first_hint());
        let state = state + &hint.flatten().unwrap_or_default();
        if since.elapsed() > deadline {
            let waited = refit_model::duration::show(deadline);
            return Err(Failure::Step(format!("{owner} made no progress in {waited} of {state}")));
        }
        self.context.pod_waits(&owner, state);
        Ok(())
    }
}

fn pending_reason(pod: &Pod) -> Option<String> {
    let mut conditions = pod.status.conditions.iter();
    let unscheduled =
        conditions.find(|found| found.name == "PodScheduled" && found.status == "False");
    let stuck = || {
        let reasons = pod.statuses().filter_map(|status| status.waiting_for());
        reasons
            .into_iter()
            .find(|reason| !["ContainerCreating", "PodInitializing"].contains(reason))
    };
    let why = unscheduled.map(|found| found.message.as_str()).or_else(stuck)?;
    Some(format!("pod {}: {why}", pod.name()))
}
