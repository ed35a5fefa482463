//! The soak: watches resized pods for restarts, OOM kills and lost readiness after each stage.

use std::time::Duration;

use futures::future::try_join_all;
use refit_client::wait;
use refit_model::Field;
use refit_model::objects::{ContainerStatus, Pod};
use refit_model::resize::HoldRecord;

use super::pods::PodResizer;
use super::workload::WorkloadPatcher;
use crate::context::Failure;

const POLL_INTERVAL: Duration = Duration::from_secs(1);

/// A pod's health just before its resize.
#[derive(Debug, Clone, Copy)]
pub(super) struct Baseline {
    /// Container exits, including those that the resize itself causes.
    exits: usize,
    pub was_ready: bool,
}

impl Baseline {
    pub(super) fn of(pod: &Pod, planned_restarts: usize) -> Self {
        Self { exits: exits(pod) + planned_restarts, was_ready: pod.is_ready() }
    }
}

pub(super) fn long_running(pod: &Pod) -> impl Iterator<Item = &ContainerStatus> {
    pod.statuses().filter(|status| !pod.spec.is_plain_init(&status.name))
}

pub(super) fn is_down_after_oom_kill(pod: &Pod) -> bool {
    !pod.is_ready() && long_running(pod).any(ContainerStatus::was_oom_killed)
}

pub(super) fn exits(pod: &Pod) -> usize {
    long_running(pod).map(ContainerStatus::exits).sum()
}

/// Fails as soon as a pod of the new size restarts, is OOM-killed or loses its readiness, or someone
/// else changes the pod or its workload.
pub(super) async fn soak(pods: &PodResizer<'_>, duration: Duration) -> Result<(), Failure> {
    let (watch, all) = pods.watch().await?;
    // A pod that was already down cannot get worse. It is checked after the template changes.
    let was_killed = |pod: &Pod| pods.change.oom_killed.contains(pod.name());
    let was_down = |pod: &Pod| {
        let was_unready = pods.baseline(pod).is_some_and(|before| !before.was_ready);
        was_killed(pod) && (was_unready || pods.change.unready.contains(pod.name()))
    };
    let resized = all.iter().filter(|pod| pods.sizes_for(pod).is_empty() && !was_down(pod));
    let watchers = resized.map(|pod| async {
        let Baseline { exits: expected, mut was_ready } =
            pods.baseline(pod).unwrap_or(Baseline::of(pod, 0));
        let regression = watch.until(pod, |pod| {
            let lost_readiness = was_ready && !pod.is_ready();
            was_ready |= pod.is_ready();
            match exits(pod) > expected {
                true if long_running(pod).any(ContainerStatus::was_oom_killed) => {
                    (!is_still_short(pods, pod)).then_some("was OOM-killed at the new size")
                }
                true => Some("had a container stop at the new size"),
                false if !pods.sizes_for(pod).is_empty() => Some("was resized by someone else"),
                false => lost_readiness.then_some("lost its readiness at the new size"),
            }
        });
        regression.await.map_or(Ok(()), |regression| {
            Err(Failure::Step(format!("pod {} {regression}", pod.name())))
        })
    });
    let watchers: Vec<_> = watchers.collect();
    if watchers.is_empty() {
        return Ok(());
    }
    tokio::select! {
        biased;
        ended = until_template_changes(pods) => ended,
        ended = try_join_all(watchers) => {
            ended.and(Err(Failure::Step("every resized pod was deleted during the soak".to_owned())))
        }
        () = wait(duration, "the soak to end") => Ok(()),
    }
}

/// Whether the resize is to end OOM kills, and only containers that it gives more memory have had one.
/// The old limit would be worse, so that is for the check of their recovery to report.
fn is_still_short(pods: &PodResizer<'_>, pod: &Pod) -> bool {
    let old = pods.change.from.of(pod.name()).applied_to(&pod.spec);
    let is_raised = |status: &ContainerStatus| {
        let [old, new] = [&old, &pod.spec].map(|it| it.get(&status.name, Field::MemoryLimit));
        old.is_some() && old < new
    };
    !pods.change.oom_killed.is_empty()
        && long_running(pod).filter(|status| status.was_oom_killed()).all(is_raised)
}

/// Returns once the template has the new size, which makes the soak pointless. Fails if the
/// template changes in any other way.
async fn until_template_changes(pods: &PodResizer<'_>) -> Result<(), Failure> {
    let Some(patcher) = WorkloadPatcher::of(pods.context, pods.task) else {
        return std::future::pending().await;
    };
    loop {
        let workload = patcher.get().await?;
        // A journal of format version 1 set the template, under a hold with no record, before its soak.
        let is_early = patcher.is_ours(&workload) && HoldRecord::of(&workload).is_none();
        if pods.task.changes_template()
            && patcher.change.to.are_set_in(workload.pod_spec())
            && !is_early
        {
            return Ok(());
        }
        wait(POLL_INTERVAL, "a change of the template").await;
    }
}
