//! Resizes one pod and follows it until the kubelet has applied the change.

use std::time::Duration;

use refit_client::{ApiError, Patch, ResourcePath, decode};
use refit_model::objects::{Pod, PodDisruptionBudget};
use refit_model::resize::{Progress, Sizes};
use refit_model::{Kind, Version, duration};
use serde_json::{Value, json};
use tokio::time::{Instant, timeout};

use super::health::Baseline;
use super::pods::PodResizer;
use crate::context::{Direction, Failure, poll_until};
use crate::pod_watch::PodWatch;

/// The kubelet retries a failed resize about every 10 s.
const ERROR_GRACE: Duration = Duration::from_secs(15);

/// The kubelet lowers no memory limit until it has measured the container, which can take over a
/// minute after a start on a busy node.
const UNMEASURED_GRACE: Duration = Duration::from_mins(2);

/// What a shrink frees is counted only once the quota controller has seen it.
const QUOTA_GRACE: Duration = Duration::from_secs(15);

/// 1.33 does not say which spec a condition is about, and clears a stale one within a second.
const STALE_CONDITION_GRACE: Duration = Duration::from_secs(5);

/// How long to wait for a pod that no scheduler picks up.
const PLACEMENT_GRACE: Duration = Duration::from_secs(10);

pub(super) struct PodResize<'a> {
    pub pods: &'a PodResizer<'a>,
    pub watch: &'a PodWatch,
    pub pod: &'a Pod,
}

pub(super) fn resize_patch(pod: &Pod, sizes: &Sizes) -> Value {
    json!({"metadata": {"uid": pod.metadata.uid}, "spec": sizes.to_patch(&pod.spec)})
}

impl PodResize<'_> {
    /// Returns what a later soak compares the pod with.
    pub(super) async fn run(&self) -> Result<Baseline, Failure> {
        self.wait_for_placement().await;
        let latest = self.watch.latest(self.pod);
        let pod = latest.as_deref().unwrap_or(self.pod);
        let sizes = self.pods.sizes_for(pod);
        match self.pods.direction {
            Direction::Forward => self.apply(pod, &sizes).await?,
            Direction::Back { timeout: limit, .. } => self.roll_back(pod, &sizes, limit).await?,
        }
        let mut baseline = Baseline::of(pod, sizes.restarts_due(pod).len());
        // An earlier run resized it, so it may already have lost its readiness to the resize.
        if sizes.is_empty() && pod.metadata.generation > 1 {
            baseline.was_ready |= !self.pods.change.unready.contains(pod.name());
        }
        Ok(baseline)
    }

    /// A pod that grows between the choice of its node and its arrival there may be refused by the
    /// kubelet. One whose containers restart to resize is not waited for, as they then would.
    async fn wait_for_placement(&self) {
        let (sizes, spec) = (self.pods.sizes_for(self.pod), &self.pod.spec);
        if self.pods.direction != Direction::Forward
            || !sizes.grow(spec)
            || !sizes.restarted_in(spec).is_empty()
        {
            return;
        }
        let is_decided = |pod: &Pod| {
            if pod.status.start_time.is_empty() && !pod.is_left_unscheduled() {
                self.pods.context.pod_waits(pod.name(), "waiting until it is on a node".to_owned());
                return None;
            }
            Some(())
        };
        let _ = timeout(PLACEMENT_GRACE, self.watch.until(self.pod, is_decided)).await;
    }

    fn failure(&self, what: impl std::fmt::Display) -> Failure {
        Failure::Step(format!("pod {}: {what}", self.pod.name()))
    }

    fn wanted(&self) -> &Sizes {
        self.pods.change.to.of(self.pod.name())
    }

    async fn apply(&self, pod: &Pod, sizes: &Sizes) -> Result<(), Failure> {
        let (context, name) = (self.pods.context, pod.name());
        let restarts_now = !sizes.restarts_due(pod).is_empty();
        if restarts_now && !self.pods.change.pacing.restarts {
            return Err(self.failure("a container would restart, which the plan did not foresee"));
        }
        // Going forward, an unready pod at the new size is one whose restart an earlier run began.
        let restarts = restarts_now
            || (self.pods.direction == Direction::Forward
                && self.pods.restarts(pod)
                && !pod.is_ready());
        if sizes.is_empty() && !restarts && Progress::of(pod, self.wanted()) == Progress::Done {
            return Ok(());
        }
        if restarts_now {
            self.wait_for_budgets().await?;
        }
        let written =
            if sizes.is_empty() { Some(pod.clone()) } else { self.write(pod, sizes).await? };
        let outcome = match &written {
            Some(written) => self.wait_for_kubelet(pod, written).await?,
            None => None,
        };
        if outcome.is_some() && restarts && !self.pods.change.unready.contains(name) {
            context.pod_waits(name, "restarted; waiting until it is ready".to_owned());
            self.watch.until(pod, |pod| (pod.is_ready() || pod.is_finished()).then_some(())).await;
        }
        context.pod_finished(name, outcome.unwrap_or("gone; skipped"));
        Ok(())
    }

    /// A pod that cannot be rolled back is reported, and does not stop the rest of the rollback.
    async fn roll_back(&self, pod: &Pod, sizes: &Sizes, limit: Duration) -> Result<(), Failure> {
        let context = self.pods.context;
        let reachable = sizes.reachable_from(&pod.spec, self.server_version(pod, sizes).await?);
        let kept: Sizes = sizes
            .iter()
            .filter(|(name, field, amount)| {
                // An added request goes back to zero, which is as good as none.
                !reachable.has(name, *field)
                    || (amount.is_none() && field.bound() == refit_model::Bound::Limits)
            })
            .collect();
        if !kept.is_empty() {
            let kept = kept.current_in(&reachable.applied_to(&pod.spec)).describe();
            context.note_problem(format!(
                "pod {} keeps what cannot be undone in place until it is replaced ({kept})",
                pod.name()
            ));
        }
        let problem = match timeout(limit, self.apply(pod, &reachable)).await {
            Ok(Err(Failure::Step(problem))) => problem,
            Ok(result) => return result,
            Err(_) => {
                format!("pod {}: not confirmed within {}", pod.name(), duration::show(limit))
            }
        };
        let state = if self.set_spec_to_applied().await? {
            "it stays at the size that it runs with"
        } else {
            "check it by hand"
        };
        context.note_problem(format!("could not take back {problem}; {state}"));
        Ok(())
    }

    /// Asks the API server only if a memory limit is lowered, the one case where the version
    /// matters.
    async fn server_version(&self, pod: &Pod, sizes: &Sizes) -> Result<Version, Failure> {
        if sizes.tightened_in(&pod.spec).next().is_none() {
            return Ok(Version::V1_34);
        }
        let reply: Value = self.pods.context.api.get(&ResourcePath::of("/version")).await?;
        Ok(reply["gitVersion"].as_str().and_then(Version::parse).unwrap_or(Version::V1_34))
    }

    /// If the rollback is stuck too, sets the spec to the applied size, so that no resize stays
    /// pending.
    async fn set_spec_to_applied(&self) -> Result<bool, Failure> {
        let Some(pod) = self.watch.latest(self.pod) else { return Ok(false) };
        let applied = self.wanted().iter().filter_map(|(name, field, _)| {
            Some((name, field, Some(pod.status_of(name)?.resources.as_ref()?.get(field)?)))
        });
        let applied = applied.collect::<Sizes>().changes_to(&pod.spec);
        if applied.is_empty() {
            return Ok(false);
        }
        match self.write(&pod, &applied).await {
            Err(Failure::Step(_)) => Ok(false),
            written => written.map(|_| true),
        }
    }

    /// A container restart is no eviction, so nothing else consults the budgets.
    async fn wait_for_budgets(&self) -> Result<(), Failure> {
        let context = self.pods.context;
        poll_until(async || {
            let Some(pod) = self.watch.latest(self.pod).filter(|pod| pod.is_ready()) else {
                return Ok(Some(()));
            };
            let budgets: Vec<PodDisruptionBudget> = context.list(Kind::PodDisruptionBudget).await?;
            let Some(spent) =
                budgets.iter().find(|budget| budget.covers(&pod) && !budget.allows_disruption())
            else {
                return Ok(Some(()));
            };
            context.pod_waits(
                pod.name(),
                format!("waiting for PodDisruptionBudget {}", spent.metadata.name),
            );
            Ok(None)
        })
        .await
    }

    /// The pod as written, or `None` if it is gone.
    async fn write(&self, pod: &Pod, sizes: &Sizes) -> Result<Option<Pod>, Failure> {
        let (context, started) = (self.pods.context, Instant::now());
        let address = context.one(Kind::Pod, pod.name());
        poll_until(async || {
            match context
                .patch(address.clone().join("resize"), Patch::Strategic, resize_patch(pod, sizes))
                .await
            {
                Ok(written) => Ok(Some(Some(decode(&written)?))),
                Err(Failure::Api(error @ ApiError::Refused(_))) if !error.is_transient() => {
                    let now: Option<Pod> = context.api.get_if_exists(&address).await?;
                    if now
                        .is_none_or(|now| now.metadata.uid != pod.metadata.uid || !now.is_active())
                    {
                        Ok(Some(None))
                    } else if error.is_conflict()
                        || (error.is_over_quota() && started.elapsed() < QUOTA_GRACE)
                    {
                        Ok(None)
                    } else if error.has_cause("NodeCapacity") {
                        Err(self.failure(Progress::Infeasible(error.to_string())))
                    } else {
                        Err(self.failure(error))
                    }
                }
                Err(failure) => Err(failure),
            }
        })
        .await
    }

    /// Returns how it ended, or `None` if the pod went away.
    async fn wait_for_kubelet(
        &self,
        before: &Pod,
        written: &Pod,
    ) -> Result<Option<&'static str>, Failure> {
        let (sizes, started) = (self.wanted().current_in(&written.spec), Instant::now());
        let inherited = Progress::of(written, &sizes);
        let restarted = sizes.restarts_due(before);
        let mut failing_since = None;

        let check = |pod: &Pod| {
            if pod.metadata.generation < written.metadata.generation {
                return None;
            }
            if let Some(pod_failure) = pod_failure(before, pod, &sizes) {
                return Some(Err(self.failure(pod_failure)));
            }
            let progress = Progress::of(pod, &sizes);
            let may_be_stale = progress == inherited && started.elapsed() < STALE_CONDITION_GRACE;
            match &progress {
                _ if pod.is_finished() => return Some(Ok("finished meanwhile")),
                Progress::Done if !pod.is_scheduled() => {
                    return Some(Ok(self
                        .pods
                        .direction
                        .word("resized; not scheduled yet", "back at the old size")));
                }
                Progress::Done if restarted.iter().all(|name| has_restarted(before, pod, name)) => {
                    return Some(Ok(self.pods.direction.word("resized", "back at the old size")));
                }
                Progress::Infeasible(_) if !may_be_stale => {
                    return Some(Err(self.failure(progress)));
                }
                Progress::Error(why)
                    if failing_since.get_or_insert_with(Instant::now).elapsed()
                        > grace_for(why) =>
                {
                    return Some(Err(self.failure(progress)));
                }
                Progress::Deferred(_) | Progress::Error(_) if !may_be_stale => {
                    self.pods.context.pod_waits(pod.name(), progress.to_string());
                }
                _ => self.pods.context.pod_waits_quietly(pod.name(), progress.to_string()),
            }
            None
        };
        self.watch.until(self.pod, check).await.transpose()
    }
}

fn grace_for(error: &str) -> Duration {
    let is_unmeasured = error.contains("missing") && error.contains("memory usage");
    if is_unmeasured { UNMEASURED_GRACE } else { ERROR_GRACE }
}

/// What has gone wrong with a pod since its resize began, beside the resize itself.
fn pod_failure(before: &Pod, pod: &Pod, sizes: &Sizes) -> Option<String> {
    if !sizes.are_set_in(&pod.spec) {
        return Some("someone else changed its size meanwhile".to_owned());
    }
    if pod.status.phase == "Failed" && pod.status.reason.starts_with("OutOf") {
        return Some(format!("its kubelet refused it ({})", pod.status.reason));
    }
    let (name, _) = sizes.tightened_in(&before.spec).find(|(name, _)| {
        let (was, is) = (before.status_of(name), pod.status_of(name));
        was.zip(is).is_some_and(|(was, is)| {
            was.is_running() && is.was_oom_killed() && is.exits() > was.exits()
        })
    })?;
    Some(format!("container {name} was OOM-killed by its lower limit"))
}

fn has_restarted(before: &Pod, after: &Pod, name: &str) -> bool {
    let statuses = before.status_of(name).zip(after.status_of(name));
    statuses.is_none_or(|(was, is)| is.restart_count > was.restart_count)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pod_that_its_kubelet_refuses_fails_the_resize() {
        let refused: Pod =
            decode(&json!({"status": {"phase": "Failed", "reason": "OutOfcpu"}})).unwrap();
        assert_eq!(
            pod_failure(&Pod::default(), &refused, &Sizes::default()).as_deref(),
            Some("its kubelet refused it (OutOfcpu)")
        );
    }
}
