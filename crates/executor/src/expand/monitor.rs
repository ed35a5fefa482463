//! Polls claims until each has expanded or failed, and restarts pods where a volume needs that.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use refit_client::{ApiError, Patch};
use refit_model::Kind;
use refit_model::expand::{Growth, Progress, recovery_advice};
use refit_model::objects::{PersistentVolumeClaim, Pod};
use serde_json::json;
use tokio::time::Instant;

use super::claims::{CLAIM, Growths, planned};
use super::restart::{self, RestartOutcome};
use crate::context::{Context, Failure};

/// Set and removed to make the kubelet sync a pod's volumes, which it otherwise does once a minute.
const SYNC_ANNOTATION: &str = "refit.dev/expanding";

/// How long a file system resize may stay pending after a sync was triggered.
const TRIGGERED_SYNC_TIMEOUT: Duration = Duration::from_secs(30);

/// The same where no sync could be triggered, or the kubelet reports that it has begun.
const PERIODIC_SYNC_TIMEOUT: Duration = Duration::from_mins(3);

/// The kubelet retries a failed resize several times within this.
const NODE_ERROR_GRACE: Duration = Duration::from_secs(10);

const POLL_INTERVAL: Duration = Duration::from_millis(500);

/// A claim that has not finished expanding.
struct PendingClaim {
    progress: Progress,
    since: Instant,
    /// `None` until triggering a kubelet sync has been tried.
    sync_triggered: Option<bool>,
}

enum ClaimVerdict {
    Wait,
    /// With the final state to show.
    Finished(String),
    Failed(String),
    /// With the reason, and whether the pod must stay down meanwhile.
    NeedsRestart(&'static str, bool),
}

pub(super) async fn wait_for_expansion(
    context: &Context<'_>,
    growths: &Growths,
    allow_restart: bool,
) -> Result<(), Failure> {
    let fresh = || PendingClaim {
        progress: Progress::Requested,
        since: Instant::now(),
        sync_triggered: None,
    };
    let mut open: BTreeMap<&String, PendingClaim> =
        growths.keys().map(|name| (name, fresh())).collect();
    let (mut failures, mut restarted) = (Vec::new(), BTreeSet::new());
    loop {
        let (claims, pods): (Vec<PersistentVolumeClaim>, Vec<Pod>) =
            (context.list(CLAIM).await?, context.list(Kind::Pod).await?);
        for (name, growth) in growths {
            let Some(pending) = open.get_mut(name) else { continue };
            let Some(claim) = planned(&claims, growth) else {
                context.note(format!("claim {name} was deleted meanwhile"));
                open.remove(name);
                continue;
            };
            let users: Vec<&Pod> = pods.iter().filter(|pod| pod.mounts(claim)).collect();
            let outcome = match pending.evaluate(context, claim, growth, &users).await? {
                ClaimVerdict::Wait => continue,
                ClaimVerdict::Finished(state) => state,
                ClaimVerdict::Failed(why) => {
                    failures.push(format!("claim {name}: {why}"));
                    "failed".to_owned()
                }
                ClaimVerdict::NeedsRestart(why, stays_down) => {
                    let problem = |more: &str| format!("claim {name} has not grown: {why}; {more}");
                    if restarted.contains(name) {
                        return Err(Failure::Step(problem(
                            "a restart did not help, so no other is made",
                        )));
                    }
                    let outcome = match restart_blocker(
                        context,
                        claim,
                        growth,
                        &users,
                        stays_down,
                        allow_restart,
                    ) {
                        Some(reason) => RestartOutcome::Refused(reason),
                        None => {
                            restart::restart_pods(context, growths, name, &users, stays_down)
                                .await?
                        }
                    };
                    let RestartOutcome::Refused(blocker) = outcome else {
                        restarted
                            .extend(matches!(outcome, RestartOutcome::Restarted).then_some(name));
                        *pending = fresh();
                        // The listed claims and pods are stale now.
                        break;
                    };
                    let problem = problem(&blocker);
                    context.note_problem(problem);
                    why.to_owned()
                }
            };
            context.pod_finished(name, &outcome);
            open.remove(name);
        }
        if open.is_empty() {
            remove_sync_annotations(context).await?;
            return if failures.is_empty() {
                Ok(())
            } else {
                Err(Failure::Step(failures.join("; ")))
            };
        }
        refit_client::wait(POLL_INTERVAL, "volumes to grow").await;
    }
}

/// Why the claim's pods must not be restarted: it is not allowed, or the evidence is too weak.
fn restart_blocker(
    context: &Context<'_>,
    claim: &PersistentVolumeClaim,
    growth: &Growth,
    users: &[&Pod],
    stays_down: bool,
    allow_restart: bool,
) -> Option<String> {
    if !allow_restart {
        let (name, namespace, size) = (&claim.metadata.name, &context.namespace, growth.to);
        Some(format!("run `refit expand pvc/{name} -n {namespace} --to {size} --allow-restart`"))
    } else if stays_down {
        None
    } else if claim.resize_stage().is_empty() {
        Some(
            "its resizer reports no stages, so look at its events for a failure before any restart"
                .to_owned(),
        )
    } else {
        let unready = users.iter().find(|pod| !pod.is_ready())?.name();
        Some(format!("pod {unready} is not ready, so its kubelet may be down"))
    }
}

impl PendingClaim {
    async fn evaluate(
        &mut self,
        context: &Context<'_>,
        claim: &PersistentVolumeClaim,
        growth: &Growth,
        users: &[&Pod],
    ) -> Result<ClaimVerdict, Failure> {
        let (name, progress) = (&claim.metadata.name, growth.progress(claim));
        let is_running = users.iter().any(|pod| pod.status.phase == "Running" && pod.is_active());
        let waits_for_mount = progress == Progress::FileSystemPending && !is_running;
        if std::mem::discriminant(&progress) != std::mem::discriminant(&self.progress)
            || waits_for_mount
        {
            (self.since, self.sync_triggered) = (Instant::now(), None);
        }
        self.progress = progress;
        let waited = self.since.elapsed();
        let stalled = ClaimVerdict::NeedsRestart(
            "it rests at FileSystemResizePending under a running pod",
            false,
        );
        let verdict = match &self.progress {
            Progress::Done => ClaimVerdict::Finished(format!("has {}", claim.capacity())),
            Progress::Infeasible(_) => {
                ClaimVerdict::Failed(format!("{}; {}", self.progress, recovery_advice(claim)))
            }
            Progress::NodeError(_) if waited > NODE_ERROR_GRACE => ClaimVerdict::Failed(format!(
                "{}; do not restart its pod, which might not mount it again",
                self.progress
            )),
            Progress::NeedsDetach if users.iter().any(|pod| pod.is_active()) => {
                ClaimVerdict::NeedsRestart("the driver grows only detached volumes", true)
            }
            Progress::FileSystemPending if users.is_empty() => {
                context.note(format!("claim {name} is not mounted, so it finishes at next mount"));
                ClaimVerdict::Finished("finishes at next mount".to_owned())
            }
            Progress::FileSystemPending if is_running => match self.sync_triggered {
                None => {
                    self.sync_triggered = Some(trigger_kubelet_sync(context, users).await?);
                    ClaimVerdict::Wait
                }
                Some(true) if waited > TRIGGERED_SYNC_TIMEOUT => stalled,
                Some(_) if waited > PERIODIC_SYNC_TIMEOUT => stalled,
                Some(_) => ClaimVerdict::Wait,
            },
            // The kubelet reports this state even if its driver cannot grow a mounted file system.
            Progress::GrowingFileSystem if is_running && waited > PERIODIC_SYNC_TIMEOUT => stalled,
            _ => ClaimVerdict::Wait,
        };
        if matches!(verdict, ClaimVerdict::Wait) {
            context.pod_waits(name, self.progress.to_string());
        }
        Ok(verdict)
    }
}

/// Returns whether the pods could be patched. If not, the expansion only takes longer.
async fn trigger_kubelet_sync(context: &Context<'_>, pods: &[&Pod]) -> Result<bool, Failure> {
    let mut was_allowed = true;
    for pod in pods {
        was_allowed &= annotate(context, pod, Some(&context.id)).await?;
        annotate(context, pod, None).await?;
    }
    Ok(was_allowed)
}

/// Removes the annotations that an interrupted run left behind.
pub(super) async fn remove_sync_annotations(context: &Context<'_>) -> Result<(), Failure> {
    let pods: Vec<Pod> = context.list(Kind::Pod).await?;
    for pod in
        pods.iter().filter(|pod| pod.metadata.annotation(SYNC_ANNOTATION) == Some(&context.id))
    {
        annotate(context, pod, None).await?;
    }
    Ok(())
}

async fn annotate(context: &Context<'_>, pod: &Pod, value: Option<&str>) -> Result<bool, Failure> {
    let patch = json!({"metadata": {"annotations": {SYNC_ANNOTATION: value}}});
    match context.patch(context.one(Kind::Pod, pod.name()), Patch::Merge, patch).await {
        Err(Failure::Api(ApiError::Refused(_))) => Ok(false),
        written => written.map(|_| true),
    }
}
