//! Follows claims through their states until each has grown, or can get no further.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use refit_client::{ApiError, Patch};
use refit_model::Kind;
use refit_model::expand::{Growth, Progress, recovery};
use refit_model::objects::{PersistentVolumeClaim, Pod};
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::claims::{CLAIM, Growths, planned};
use super::restart::{self, Ending};
use crate::context::{Context, Failure};

/// A kubelet looks at a pod's volumes when the pod changes, and otherwise only about once a minute.
const NUDGE_ANNOTATION: &str = "refit.dev/expanding";

/// How long a file system may wait before it counts as resting: for a kubelet that was nudged, and
/// for one that was not or that says it has begun.
const PROMPT_KUBELET: Duration = Duration::from_secs(30);
const SLOW_KUBELET: Duration = Duration::from_mins(3);

/// A kubelet tries again several times within this.
const NODE_ERROR_GRACE: Duration = Duration::from_secs(10);

const POLL: Duration = Duration::from_millis(500);

/// A claim that is still open.
struct Watch {
    progress: Progress,
    since: Instant,
    /// `None` until it has been tried.
    was_nudged: Option<bool>,
}

enum Verdict {
    Wait,
    /// With its last state.
    Ended(String),
    Failed(String),
    /// With the reason, and whether the pod must stay down meanwhile.
    NeedsRestart(&'static str, bool),
}

pub(super) async fn to_the_end(
    context: &Context<'_>,
    growths: &Growths,
    allow_restart: bool,
) -> Result<(), Failure> {
    let fresh = || Watch { progress: Progress::Requested, since: Instant::now(), was_nudged: None };
    let mut open: BTreeMap<&String, Watch> = growths.keys().map(|name| (name, fresh())).collect();
    let (mut failures, mut restarted) = (Vec::new(), BTreeSet::new());
    loop {
        let (claims, pods): (Vec<PersistentVolumeClaim>, Vec<Pod>) =
            (context.list(CLAIM).await?, context.list(Kind::Pod).await?);
        for (name, growth) in growths {
            let Some(watch) = open.get_mut(name) else { continue };
            let Some(claim) = planned(&claims, growth) else {
                context.note(format!("claim {name} was deleted meanwhile"));
                open.remove(name);
                continue;
            };
            let users: Vec<&Pod> = pods.iter().filter(|pod| pod.mounts(claim)).collect();
            let ending = match watch.judge(context, claim, growth, &users).await? {
                Verdict::Wait => continue,
                Verdict::Ended(state) => state,
                Verdict::Failed(why) => {
                    failures.push(format!("claim {name}: {why}"));
                    "failed".to_owned()
                }
                Verdict::NeedsRestart(why, stays_down) => {
                    let problem = |more: &str| format!("claim {name} has not grown: {why}; {more}");
                    if restarted.contains(name) {
                        return Err(Failure::Step(problem(
                            "a restart did not help, so no other is made",
                        )));
                    }
                    let ending =
                        match doubt(context, claim, growth, &users, stays_down, allow_restart) {
                            Some(doubt) => Ending::Refused(doubt),
                            None => {
                                restart::each(context, growths, name, &users, stays_down).await?
                            }
                        };
                    let Ending::Refused(objection) = ending else {
                        restarted.extend(matches!(ending, Ending::Restarted).then_some(name));
                        *watch = fresh();
                        // What was listed is now old.
                        break;
                    };
                    let problem = problem(&objection);
                    context.note_problem(problem);
                    why.to_owned()
                }
            };
            context.pod_finished(name, &ending);
            open.remove(name);
        }
        if open.is_empty() {
            remove_nudges(context).await?;
            return if failures.is_empty() {
                Ok(())
            } else {
                Err(Failure::Step(failures.join("; ")))
            };
        }
        sleep(POLL).await;
    }
}

/// Why the claim's state is not enough to restart its pods on.
fn doubt(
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

impl Watch {
    async fn judge(
        &mut self,
        context: &Context<'_>,
        claim: &PersistentVolumeClaim,
        growth: &Growth,
        users: &[&Pod],
    ) -> Result<Verdict, Failure> {
        let (name, progress) = (&claim.metadata.name, growth.progress(claim));
        let is_running = users.iter().any(|pod| pod.status.phase == "Running" && pod.is_active());
        let waits_for_mount = progress == Progress::FileSystemPending && !is_running;
        if std::mem::discriminant(&progress) != std::mem::discriminant(&self.progress)
            || waits_for_mount
        {
            (self.since, self.was_nudged) = (Instant::now(), None);
        }
        self.progress = progress;
        let waited = self.since.elapsed();
        let rests =
            Verdict::NeedsRestart("it rests at FileSystemResizePending under a running pod", false);
        let verdict = match &self.progress {
            Progress::Done => Verdict::Ended(format!("has {}", claim.capacity())),
            Progress::Infeasible(_) => {
                Verdict::Failed(format!("{}; {}", self.progress, recovery(claim)))
            }
            Progress::NodeError(_) if waited > NODE_ERROR_GRACE => Verdict::Failed(format!(
                "{}; do not restart its pod, which might not mount it again",
                self.progress
            )),
            Progress::NeedsDetach if users.iter().any(|pod| pod.is_active()) => {
                Verdict::NeedsRestart("the driver grows only detached volumes", true)
            }
            Progress::FileSystemPending if users.is_empty() => {
                context.note(format!("claim {name} is not mounted, so it finishes at next mount"));
                Verdict::Ended("finishes at next mount".to_owned())
            }
            Progress::FileSystemPending if is_running => match self.was_nudged {
                None => {
                    self.was_nudged = Some(nudge(context, users).await?);
                    Verdict::Wait
                }
                Some(true) if waited > PROMPT_KUBELET => rests,
                Some(_) if waited > SLOW_KUBELET => rests,
                Some(_) => Verdict::Wait,
            },
            // A kubelet says this before its driver refuses to grow a mounted file system.
            Progress::GrowingFileSystem if is_running && waited > SLOW_KUBELET => rests,
            _ => Verdict::Wait,
        };
        if matches!(verdict, Verdict::Wait) {
            context.pod_waits(name, self.progress.to_string());
        }
        Ok(verdict)
    }
}

/// Returns whether it was allowed. Without it the growth only takes longer.
async fn nudge(context: &Context<'_>, pods: &[&Pod]) -> Result<bool, Failure> {
    let mut was_allowed = true;
    for pod in pods {
        was_allowed &= annotate(context, pod, Some(&context.id)).await?;
        annotate(context, pod, None).await?;
    }
    Ok(was_allowed)
}

/// Those that a run left when it was cut off.
pub(super) async fn remove_nudges(context: &Context<'_>) -> Result<(), Failure> {
    let pods: Vec<Pod> = context.list(Kind::Pod).await?;
    for pod in
        pods.iter().filter(|pod| pod.metadata.annotation(NUDGE_ANNOTATION) == Some(&context.id))
    {
        annotate(context, pod, None).await?;
    }
    Ok(())
}

async fn annotate(context: &Context<'_>, pod: &Pod, value: Option<&str>) -> Result<bool, Failure> {
    let patch = json!({"metadata": {"annotations": {NUDGE_ANNOTATION: value}}});
    match context.patch(context.one(Kind::Pod, pod.name()), Patch::Merge, patch).await {
        Err(Failure::Api(ApiError::Refused(_))) => Ok(false),
        written => written.map(|_| true),
    }
}
