//! One group's pods under a watch: which are due to leave, and whether enough others stand by.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures::future::try_join_all;
use jiff::Timestamp;
use refit_client::ListWatch;
use refit_client::ResourcePath;
use refit_model::Kind;
use refit_model::drain::{Eviction, Group, Method, Pace, PodOwner, Scope};
use refit_model::objects::{Pod, ReplicaSet, Workload};
use refit_model::workload::ReplicaSource;
use tokio::time::Instant;

use super::Site;
use crate::context::{Context, Event, Failure, poll_until};
use crate::eviction;
use crate::pod_watch::PodWatch;

/// A replacement that tolerates the cordon may land where its predecessor was.
const MOST_ROUNDS: usize = 3;

/// A Deployment's default `progressDeadlineSeconds`, for owners that have none.
const PROGRESS_DEADLINE: Duration = Duration::from_mins(10);

pub(super) struct Crew<'a> {
    pub site: &'a Site<'a>,
    pub context: &'a Context<'a>,
    pub group: &'a Group,
    pub watch: PodWatch,
    /// The most of its pods that have been ready at once, from the plan on.
    pub most_ready: usize,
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

/// Of a pod that still exists: it has run to its end, or overstayed its deletion by as long as the
/// user allows.
pub(crate) fn has_left(pod: &Pod, how: Eviction) -> bool {
    if !pod.metadata.is_terminating() {
        return pod.is_finished();
    }
    let due =
        pod.metadata.deletion_timestamp.as_ref().and_then(|due| due.parse::<Timestamp>().ok());
    let limit = due.zip(how.stuck_after_seconds);
    limit.is_some_and(|(due, seconds)| {
        Timestamp::now().duration_since(due).as_secs() >= seconds.into()
    })
}

impl<'a> Crew<'a> {
    pub(super) async fn muster(site: &'a Site<'a>, group: &'a Group) -> Result<Self, Failure> {
        let context = site.context;
        let all = ListWatch::of(Kind::Pod).in_namespace(&group.owner.namespace);
        let pods = if group.owner.is(Kind::Pod) {
            all.fields(&format!("metadata.name={}", group.owner.name))
        } else {
            all.labels(&group.selector)
        };
        context
            .report(Event::Step { object: group.owner.object(), description: group.description() });
        let watch = PodWatch::start(context, pods).await?;
        let ready = watch.all().into_iter().filter(|pod| pod.is_ready());
        Ok(Self {
            site,
            context,
            group,
            most_ready: group.ready,
            seen_serving: ready.map(|pod| pod.metadata.uid.clone()).collect(),
            last_new_endpoint: None,
            last_eviction: None,
            watch,
        })
    }

    pub(super) async fn leave(mut self) -> Result<(), Failure> {
        // What an earlier run left half done comes first.
        self.finish_detached().await?;
        self.finish_hold().await?;
        let costs_downtime = self.group.method == Method::StopFirst && self.group.ready == 1;
        for _ in 0..if costs_downtime { 1 } else { MOST_ROUNDS } {
            let due = self.due();
            let at_once = if self.group.pace == Pace::Together { due.len().max(1) } else { 1 };
            for batch in due.chunks(at_once) {
                match self.group.method {
                    Method::StartFirst => self.start_first(batch).await?,
                    Method::StopFirst => self.stop_first(batch).await?,
                    Method::Wait => self.await_end(batch, "waiting for it to finish").await?,
                    Method::Evict | Method::Remove => self.evict_all(batch).await?,
                    Method::Blocked | Method::Stay => {}
                }
            }
            if self.group.method == Method::StopFirst {
                self.await_whole().await?;
            }
        }
        if self.group.method == Method::StartFirst {
            self.await_replacements().await?;
        }
        let state = if self.due().is_empty() { "done" } else { "came back despite the cordon" };
        self.context.pod_finished(&self.group.owner.to_string(), state);
        Ok(())
    }

    /// The owner's pods that are not on their way out.
    pub(super) fn members(&self) -> Vec<Arc<Pod>> {
        let mut pods = self.watch.all();
        pods.retain(|pod| pod.is_active() && self.group.owner.owns(pod));
        pods
    }

    /// Those that are not ready come first.
    fn due(&self) -> Vec<Arc<Pod>> {
        let mut pods = self.members();
        pods.retain(|pod| {
            let is_planned = self.group.pods.get(pod.name()) == Some(&pod.metadata.uid);
            let is_successor =
                self.site.scope == Scope::Everything && !self.group.owner.is(Kind::Pod);
            self.site.nodes.contains_key(&pod.spec.node_name) && (is_planned || is_successor)
        });
        pods.sort_by(|a, b| (a.is_ready(), a.name()).cmp(&(b.is_ready(), b.name())));
        pods
    }

    /// `None` if it is gone, or of another kind.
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

    /// How many pods the owner wants now, if it is of a kind that says. One that is gone wants none.
    pub(super) async fn desired_replicas(
        &self,
        workload: Option<&Workload>,
    ) -> Result<Option<usize>, Failure> {
        let owner = &self.group.owner;
        match owner.drain_strategy().replica_source() {
            ReplicaSource::Workload => Ok(Some(workload.map_or(0, Workload::desired_replicas))),
            ReplicaSource::ReplicaSet => {
                let named = ResourcePath::all(Kind::ReplicaSet, Some(&owner.namespace))
                    .with("fieldSelector", format!("metadata.name={}", owner.name));
                let sets: Vec<ReplicaSet> = self.context.api.list(Kind::ReplicaSet, named).await?;
                Ok(Some(sets.first().map_or(0, |set| set.spec.replicas.unwrap_or(1))))
            }
            ReplicaSource::Unknown => Ok(None),
        }
    }

    pub(super) async fn evict_all(&mut self, pods: &[Arc<Pod>]) -> Result<(), Failure> {
        let gate = &self.site.gate;
        let evict = |pod| poll_until(async move || Ok(gate.try_to_evict(pod).await?.then_some(())));
        try_join_all(pods.iter().map(Arc::as_ref).map(evict)).await?;
        self.await_end(pods, "waiting for it to stop").await
    }

    pub(super) async fn await_end(
        &mut self,
        pods: &[Arc<Pod>],
        state: &str,
    ) -> Result<(), Failure> {
        let (context, how) = (self.context, self.site.eviction);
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

    /// Says what the replacements are waiting for, and fails if that has gone on too long.
    pub(super) fn bear_with(
        &self,
        since: Instant,
        workload: Option<&Workload>,
    ) -> Result<(), Failure> {
        let mut conditions = workload.iter().flat_map(|workload| &workload.status.conditions);
        let refusal =
            conditions.find(|found| found.name == "ReplicaFailure" && found.status == "True");
        let trouble = refusal
            .map(|found| found.message.clone())
            .or_else(|| self.members().iter().find_map(|pod| trouble(pod)));
        let state = match trouble {
            Some(trouble) => format!("waiting for a replacement: {trouble}"),
            None => "waiting for a replacement to be ready".to_owned(),
        };
        let seconds = workload.and_then(|workload| workload.spec.progress_deadline_seconds);
        let deadline =
            seconds.map_or(PROGRESS_DEADLINE, |seconds| Duration::from_secs(seconds.into()));
        let owner = self.group.owner.to_string();
        if since.elapsed() > deadline {
            let waited = refit_model::duration::show(deadline);
            return Err(Failure::Step(format!("{owner} made no progress in {waited} of {state}")));
        }
        self.context.pod_waits(&owner, state);
        Ok(())
    }
}

fn trouble(pod: &Pod) -> Option<String> {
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
