//! Restarts pods, one at a time, for a volume that cannot grow under them.
//!
//! A volume that must be detached needs its pod kept down, as a controller would put a new one on it
//! at once. So its StatefulSet is away meanwhile, or its Deployment is at zero.

use std::time::Duration;

use refit_model::Kind;
use refit_model::drain::Eviction;
use refit_model::expand::{Progress, RecreateStrategy, Restart, RestartCase};
use refit_model::journal::Saved;
use refit_model::objects::{Meta, PersistentVolumeClaim, Pod, Workload};
use refit_model::workload::KeepDown;
use serde_json::Value;
use tokio::time::timeout;

use super::claims::{CLAIM, Growths, planned};
use super::copies;
use super::stateful_set::Set;
use crate::context::{Context, Failure, poll_until};
use crate::{eviction, managers, scale};

/// There is only ever one.
const KEY: &str = "restart";

/// The resizer backs off for up to five minutes before it tries the detached volume.
const LONGEST_DOWNTIME: Duration = Duration::from_mins(10);

pub(super) enum Ending {
    Restarted,
    /// The claim moved on by itself.
    NotNeeded,
    Refused(String),
}

/// Restarts the claim's `pods` until it has grown.
pub(super) async fn each(
    context: &Context<'_>,
    growths: &Growths,
    name: &str,
    pods: &[&Pod],
    must_stay_down: bool,
) -> Result<Ending, Failure> {
    let (mut ending, mut workloads) = (Ending::NotNeeded, Vec::new());
    for (kind, name) in pods.iter().filter_map(|pod| pod.workload()) {
        workloads.extend(context.get::<Workload>(kind, name).await?);
    }
    for pod in pods.iter().filter(|pod| pod.is_active()) {
        // Judged before the wait, which may be in vain, and after it, as it may be long.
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
            match (RestartCase { pods, must_stay_down, claims: &claims, workloads: &workloads })
                .objection()
            {
                _ if !is_needed => return Ok(ending),
                Some(objection) => return Ok(Ending::Refused(objection)),
                None if has_waited => {}
                None => await_turn(context, pod).await?,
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
            comeback: match &manifest {
                Some(manifest) => RecreateStrategy::FromSecret(copies::redacted(manifest)),
                None => comeback(context, pod, must_stay_down).await?,
            },
        };
        context.save(KEY, Saved::Restart(restart.clone())).await?;
        if let Some(manifest) = &manifest {
            copies::store(context, manifest).await?;
        }
        let run = Run::of(context, &restart);
        run.stop().await?;
        run.finish(growths).await?;
        ending = Ending::Restarted;
    }
    Ok(ending)
}

/// A ready pod goes only when all its siblings are there and ready, and its budget allows it.
async fn await_turn(context: &Context<'_>, pod: &Pod) -> Result<(), Failure> {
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

/// Sees through the restart that an earlier run began, so that no two pods are down at once.
pub(super) async fn finish_earlier(
    context: &Context<'_>,
    growths: &Growths,
) -> Result<(), Failure> {
    let Some(Saved::Restart(restart)) = context.saved(KEY) else { return Ok(()) };
    let run = Run::of(context, &restart);
    if run.is_untouched().await? { abandon(context).await } else { run.finish(growths).await }
}

/// The UID of the pod that is down on purpose.
pub(super) fn stopped_pod(context: &Context<'_>) -> Option<String> {
    let Saved::Restart(restart) = context.saved(KEY)? else { return None };
    Some(restart.uid)
}

/// Brings the pod back without waiting for its volume.
pub(super) async fn abandon(context: &Context<'_>) -> Result<(), Failure> {
    let Some(Saved::Restart(restart)) = context.saved(KEY) else { return Ok(()) };
    let run = Run::of(context, &restart);
    let is_bare =
        matches!(restart.comeback, RecreateStrategy::FromCopy(_) | RecreateStrategy::FromSecret(_));
    if is_bare && !run.is_untouched().await? {
        eviction::await_gone(context, &run.pod).await?;
    }
    run.bring_back().await?;
    context.forget(KEY).await
}

async fn comeback(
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
    let manifest = copies::pod_manifest_of(&live.ok_or_else(|| gone(pod.name()))?);
    copies::rehearse(&context.api, Kind::Pod, &manifest).await?;
    Ok(manifest)
}

fn gone(name: &str) -> Failure {
    Failure::Step(format!("{name} was deleted meanwhile"))
}

struct Run<'a> {
    context: &'a Context<'a>,
    restart: &'a Restart,
    pod: Meta,
}

impl<'a> Run<'a> {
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
        match &self.restart.comeback {
            RecreateStrategy::ByItsController => {
                eviction::evict(context, &self.pod, Eviction::default()).await
            }
            RecreateStrategy::FromCopy(_) | RecreateStrategy::FromSecret(_) => {
                self.announce(Kind::Pod, &self.pod).await;
                eviction::evict(context, &self.pod, Eviction::default()).await
            }
            // The rehearsal has spoken for the budget, which cannot count without the set.
            RecreateStrategy::WithStatefulSet(name) => {
                Set { context, name }.take_away(&Growths::new()).await?;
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
                    self.announce(Kind::Deployment, &found.metadata).await;
                }
                self.scale(deployment, *replicas, 0).await
            }
        }
    }

    async fn announce(&self, kind: Kind, object: &Meta) {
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
            timeout(LONGEST_DOWNTIME, self.await_detached_growth(growths))
                .await
                .unwrap_or(Ok(()))?;
        }
        self.bring_back().await?;
        context.pod_waits(name, "waiting until it is back and ready".to_owned());
        self.await_ready().await?;
        context.pod_finished(name, "restarted");
        context.forget(KEY).await
    }

    async fn await_detached_growth(&self, growths: &Growths) -> Result<(), Failure> {
        poll_until(async || {
            let (claims, pods): (_, Vec<Pod>) =
                (self.context.list(CLAIM).await?, self.context.list(Kind::Pod).await?);
            // A driver fails for a while as the disk detaches. A new pod on it ends all hope.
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

    async fn bring_back(&self) -> Result<(), Failure> {
        let context = self.context;
        match &self.restart.comeback {
            RecreateStrategy::ByItsController => Ok(()),
            RecreateStrategy::FromCopy(manifest) => self.create(manifest.clone()).await,
            RecreateStrategy::FromSecret(redacted) => {
                if context.get::<Pod>(Kind::Pod, &self.pod.name).await?.is_none() {
                    self.create(copies::load(context, redacted).await?).await?;
                } else {
                    managers::remove_field_manager(context, &eviction::address(&self.pod)).await?;
                }
                copies::discard(context).await
            }
            RecreateStrategy::WithStatefulSet(name) => {
                Set { context, name }.put_back(&Growths::new()).await
            }
            RecreateStrategy::WithReplicas { deployment, replicas } => {
                self.scale(deployment, 0, *replicas).await
            }
        }
    }

    async fn create(&self, manifest: Value) -> Result<(), Failure> {
        copies::create(self.context, Kind::Pod, &self.pod.name, manifest).await?;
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
        scale::set_replicas(self.context, self.context.one(Kind::Deployment, name), from, to).await
    }
}
