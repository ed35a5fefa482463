//! Restarts pods, one at a time, for a volume that cannot expand while it is in use.
//!
//! A volume that must be detached needs its pod kept down, as a controller would put a new one on it
//! at once. So its StatefulSet is deleted meanwhile, or its Deployment is scaled to zero.

use std::time::Duration;

use refit_model::Kind;
use refit_model::drain::Eviction;
use refit_model::expand::{Progress, RecreateStrategy, Restart, RestartCheck};
use refit_model::journal::Saved;
use refit_model::objects::{Meta, PersistentVolumeClaim, Pod, Workload};
use refit_model::workload::KeepDown;
use serde_json::Value;
use tokio::time::timeout;

use super::backup;
use super::claims::{CLAIM, Growths, planned};
use super::stateful_set::StatefulSetReplacer;
use crate::context::{Context, Failure, poll_until};
use crate::{eviction, managers, scale};

/// The journal's key for the restart. Only one is in progress at a time.
const KEY: &str = "restart";

/// The resizer backs off for up to five minutes before it tries the detached volume.
const MAX_DOWNTIME: Duration = Duration::from_mins(10);

pub(super) enum RestartOutcome {
    Restarted,
    /// The claim made progress without a restart.
    NotNeeded,
    Refused(String),
}

/// Restarts the claim's `pods` until it has grown.
pub(super) async fn restart_pods(
    context: &Context<'_>,
    growths: &Growths,
    name: &str,
    pods: &[&Pod],
    must_stay_down: bool,
) -> Result<RestartOutcome, Failure> {
    let (mut outcome, mut workloads) = (RestartOutcome::NotNeeded, Vec::new());
    for (kind, name) in pods.iter().filter_map(|pod| pod.workload()) {
        workloads.extend(context.get::<Workload>(kind, name).await?);
    }
    for pod in pods.iter().filter(|pod| pod.is_active()) {
        // Check before the wait, to avoid a needless one, and again after it, as it may be long.
        for has_waited in [false, true] {
            let claims: Vec<PersistentVolumeClaim> = context.list(CLAIM).await?;
            let growth = &growths[name];
            let is_needed =
                planned(&claims, growth).is_some_and(|claim| match growth.progress(claim) {
                    Progress::NeedsDetach => must_stay_down,
                    Progress::FileSystemPending | Progress::GrowingFileSystem => !must_stay_down,
                    _ => false,
                });
            let claims: Vec<&PersistentVolumeClaim> = claims.iter().collect();
            match (RestartCheck { pods, must_stay_down, claims: &claims, workloads: &workloads })
                .blocker()
            {
                _ if !is_needed => return Ok(outcome),
                Some(blocker) => return Ok(RestartOutcome::Refused(blocker)),
                None if has_waited => {}
                None => wait_until_disruptable(context, pod).await?,
            }
        }
        let manifest = match pod.metadata.controller() {
            Some(_) => None,
            None => Some(bare_manifest(context, pod).await?),
        };
        let restart = Restart {
            pod: pod.name().to_owned(),
            uid: pod.metadata.uid.clone(),
            claim: name.to_owned(),
            ready: pods.iter().filter(|pod| pod.is_ready()).count(),
            down_for: pod
                .claims()
                .filter(|claim| must_stay_down && growths.contains_key(claim))
                .collect(),
            recreate: match &manifest {
                Some(manifest) => RecreateStrategy::FromSecret(backup::redacted(manifest)),
                None => recreate_strategy(context, pod, must_stay_down).await?,
            },
        };
        context.save(KEY, Saved::Restart(restart.clone())).await?;
        if let Some(manifest) = &manifest {
            backup::store(context, manifest).await?;
        }
        let restarter = PodRestarter::of(context, &restart);
        restarter.stop().await?;
        restarter.finish(growths).await?;
        outcome = RestartOutcome::Restarted;
    }
    Ok(outcome)
}

/// Waits until the workload's other pods are ready and the PodDisruptionBudget allows an eviction.
async fn wait_until_disruptable(context: &Context<'_>, pod: &Pod) -> Result<(), Failure> {
    poll_until(async || {
        if let Some((kind, name)) = pod.workload().filter(|_| pod.is_ready())
            && let Some(workload) = context.get::<Workload>(kind, name).await?
        {
            let mut siblings: Vec<Pod> = context.list(Kind::Pod).await?;
            siblings.retain(|other| other.name() != pod.name() && workload.owns(other, &[]));
            let ready =
                siblings.iter().filter(|other| other.is_active() && other.is_ready()).count();
            if ready + 1 < workload.desired_replicas() {
                context.pod_waits(
                    pod.name(),
                    format!("waiting until the other pods of {name} are ready"),
                );
                return Ok(None);
            }
        }
        Ok(eviction::is_allowed(context, &pod.metadata).await?.then_some(()))
    })
    .await
}

/// Finishes the restart that an earlier run began, so that no two pods are down at once.
pub(super) async fn finish_interrupted(
    context: &Context<'_>,
    growths: &Growths,
) -> Result<(), Failure> {
    let Some(Saved::Restart(restart)) = context.saved(KEY) else { return Ok(()) };
    let restarter = PodRestarter::of(context, &restart);
    if restarter.is_untouched().await? {
        abandon(context).await
    } else {
        restarter.finish(growths).await
    }
}

/// The UID of the pod that is down on purpose.
pub(super) fn stopped_pod(context: &Context<'_>) -> Option<String> {
    let Saved::Restart(restart) = context.saved(KEY)? else { return None };
    Some(restart.uid)
}

/// Brings the pod back without waiting for its volume.
pub(super) async fn abandon(context: &Context<'_>) -> Result<(), Failure> {
    let Some(Saved::Restart(restart)) = context.saved(KEY) else { return Ok(()) };
    let restarter = PodRestarter::of(context, &restart);
    let is_bare =
        matches!(restart.recreate, RecreateStrategy::FromCopy(_) | RecreateStrategy::FromSecret(_));
    if is_bare && !restarter.is_untouched().await? {
        eviction::await_gone(context, &restarter.pod).await?;
    }
    restarter.start_again().await?;
    context.forget(KEY).await
}

async fn recreate_strategy(
    context: &Context<'_>,
    pod: &Pod,
    stays_down: bool,
) -> Result<RecreateStrategy, Failure> {
    let workload = pod.workload().filter(|_| stays_down);
    match workload.and_then(|(kind, name)| Some((kind.adapter()?.keep_down, name))) {
        Some((KeepDown::RecreateStatefulSet, name)) => {
            Ok(RecreateStrategy::WithStatefulSet(name.to_owned()))
        }
        Some((KeepDown::ScaleDeployment, name)) => {
            let found: Option<Workload> = context.get(Kind::Deployment, name).await?;
            let replicas = found.ok_or_else(|| gone(name))?.desired_replicas();
            Ok(RecreateStrategy::WithReplicas { deployment: name.to_owned(), replicas })
        }
        Some((KeepDown::Impossible, _)) | None => Ok(RecreateStrategy::ByItsController),
    }
}

async fn bare_manifest(context: &Context<'_>, pod: &Pod) -> Result<Value, Failure> {
    let live: Option<Value> = context.get(Kind::Pod, pod.name()).await?;
    let manifest = backup::pod_manifest_of(&live.ok_or_else(|| gone(pod.name()))?);
    backup::dry_run_create(&context.api, Kind::Pod, &manifest).await?;
    Ok(manifest)
}

fn gone(name: &str) -> Failure {
    Failure::Step(format!("{name} was deleted meanwhile"))
}

struct PodRestarter<'a> {
    context: &'a Context<'a>,
    restart: &'a Restart,
    pod: Meta,
}

impl<'a> PodRestarter<'a> {
    fn of(context: &'a Context<'a>, restart: &'a Restart) -> Self {
        let (name, uid) = (restart.pod.clone(), restart.uid.clone());
        let pod = Meta { name, uid, namespace: context.namespace.clone(), ..Meta::default() };
        Self { context, restart, pod }
    }

    async fn is_untouched(&self) -> Result<bool, Failure> {
        let found = eviction::find(self.context, &self.pod).await?;
        Ok(found.is_some_and(|pod| !pod.metadata.is_terminating()))
    }

    async fn stop(&self) -> Result<(), Failure> {
        let context = self.context;
        context.pod_waits(&self.pod.name, "stopping".to_owned());
        match &self.restart.recreate {
            RecreateStrategy::ByItsController => {
                eviction::evict(context, &self.pod, Eviction::default()).await
            }
            RecreateStrategy::FromCopy(_) | RecreateStrategy::FromSecret(_) => {
                self.record_stop_event(Kind::Pod, &self.pod).await;
                eviction::evict(context, &self.pod, Eviction::default()).await
            }
            // A PodDisruptionBudget cannot count pods without their StatefulSet. So the eviction was
            // dry-run beforehand, and the pod is deleted here.
            RecreateStrategy::WithStatefulSet(name) => {
                StatefulSetReplacer { context, name }.delete_orphaning(&Growths::new()).await?;
                let is_away = poll_until(async || {
                    Ok(match context.get::<Workload>(Kind::StatefulSet, name).await? {
                        Some(set) => (!set.metadata.is_terminating()).then_some(false),
                        None => Some(true),
                    })
                });
                if !is_away.await? {
                    let problem = format!("something else has created statefulset/{name} again");
                    return Err(Failure::Step(format!(
                        "{problem}, so its pod cannot be kept down"
                    )));
                }
                context.delete(eviction::address(&self.pod), &self.pod.uid).await
            }
            RecreateStrategy::WithReplicas { deployment, replicas } => {
                if let Some(found) = context.get::<Workload>(Kind::Deployment, deployment).await? {
                    self.record_stop_event(Kind::Deployment, &found.metadata).await;
                }
                self.scale(deployment, *replicas, 0).await
            }
        }
    }

    async fn record_stop_event(&self, kind: Kind, object: &Meta) {
        let (Restart { pod, claim, .. }, context) = (self.restart, self.context);
        let message = format!(
            "refit stops pod {pod} so that claim {claim} can grow. If it does not come back, {}",
            context.how_to_end()
        );
        context.record_event(kind, object, "StoppedForExpansion", &message).await;
    }

    async fn finish(&self, growths: &Growths) -> Result<(), Failure> {
        let (context, name) = (self.context, &self.pod.name);
        eviction::await_gone(context, &self.pod).await?;
        if !self.restart.down_for.is_empty() {
            context.pod_waits(name, "down until its volume has grown".to_owned());
            timeout(MAX_DOWNTIME, self.await_detached_growth(growths)).await.unwrap_or(Ok(()))?;
        }
        self.start_again().await?;
        context.pod_waits(name, "waiting until it is back and ready".to_owned());
        self.await_ready().await?;
        context.pod_finished(name, "restarted");
        context.forget(KEY).await
    }

    async fn await_detached_growth(&self, growths: &Growths) -> Result<(), Failure> {
        poll_until(async || {
            let (claims, pods): (_, Vec<Pod>) =
                (self.context.list(CLAIM).await?, self.context.list(Kind::Pod).await?);
            // Driver errors are normal while the disk detaches. Give up once a new pod mounts it.
            let is_worth_waiting = self.restart.down_for.iter().any(|name| {
                let Some(growth) = growths.get(name) else { return false };
                planned(&claims, growth).is_some_and(|claim| {
                    let progress = growth.progress(claim);
                    !(progress.has_volume_grown()
                        || matches!(progress, Progress::Infeasible(_) | Progress::RateLimited(_))
                        || pods.iter().any(|pod| pod.mounts(claim)))
                })
            });
            Ok((!is_worth_waiting).then_some(()))
        })
        .await
    }

    async fn start_again(&self) -> Result<(), Failure> {
        let context = self.context;
        match &self.restart.recreate {
            RecreateStrategy::ByItsController => Ok(()),
            RecreateStrategy::FromCopy(manifest) => self.create(manifest.clone()).await,
            RecreateStrategy::FromSecret(redacted) => {
                if context.get::<Pod>(Kind::Pod, &self.pod.name).await?.is_none() {
                    self.create(backup::load(context, redacted).await?).await?;
                } else {
                    managers::remove_field_manager(context, &eviction::address(&self.pod)).await?;
                }
                backup::discard(context).await
            }
            RecreateStrategy::WithStatefulSet(name) => {
                StatefulSetReplacer { context, name }.recreate(&Growths::new()).await
            }
            RecreateStrategy::WithReplicas { deployment, replicas } => {
                self.scale(deployment, 0, *replicas).await
            }
        }
    }

    async fn create(&self, manifest: Value) -> Result<(), Failure> {
        backup::create(self.context, Kind::Pod, &self.pod.name, manifest).await?;
        managers::remove_field_manager(self.context, &eviction::address(&self.pod)).await
    }

    async fn await_ready(&self) -> Result<(), Failure> {
        poll_until(async || {
            let (claims, pods): (Vec<PersistentVolumeClaim>, Vec<Pod>) =
                (self.context.list(CLAIM).await?, self.context.list(Kind::Pod).await?);
            let Some(claim) = claims.iter().find(|claim| claim.metadata.name == self.restart.claim)
            else {
                return Ok(Some(()));
            };
            let users = || pods.iter().filter(|pod| pod.is_active() && pod.mounts(claim));
            match Progress::of(claim, claim.requested()) {
                _ if users().filter(|pod| pod.is_ready()).count() >= self.restart.ready => {
                    Ok(users().next().map(drop))
                }
                failed @ Progress::NodeError(_) => {
                    Err(Failure::Step(format!("pod {} cannot start: {failed}", self.pod.name)))
                }
                _ => Ok(None),
            }
        })
        .await
    }

    async fn scale(&self, name: &str, from: usize, to: usize) -> Result<(), Failure> {
        scale::set_replicas(self.context, (&self.context.namespace, name), from, to).await
    }
}
