//! Checks that OOM-killed pods recover once they have more memory.
//!
//! The status of a stopped container only echoes what was asked for, and some kubelets leave such a
//! pod's own cgroup at the old limit. So a pod that stays down is replaced. The larger size is kept
//! whatever happens, as going back could only make it worse.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures::future::{join_all, try_join_all};
use refit_model::objects::{ContainerStatus, Pod, Workload};
use refit_model::{Field, Kind, duration, words};
use tokio::time::{Instant, timeout};

use super::health::{exits, is_down_after_oom_kill, long_running};
use super::pods::PodResizer;
use super::workload::WorkloadPatcher;
use crate::context::{Context, Failure};
use crate::pod_watch::PodWatch;

/// How long its containers must run for a ready pod to count as recovered.
pub(super) const STABLE_FOR: Duration = Duration::from_secs(10);

/// The kubelet's back-off reaches five minutes, and a new pod starts at once.
const RESTART_TIMEOUT: Duration = Duration::from_secs(15);

/// How a problem ends if new pods fail at the new size too.
pub(super) const MAY_NEED_MORE: &str = "it may need more";

/// Whether new pods were found to fail at the new size too.
pub(super) fn needs_more(context: &Context<'_>) -> bool {
    context.journal(|journal| journal.problems.iter().any(|it| it.ends_with(MAY_NEED_MORE)))
}

pub(super) async fn confirm(pods: &PodResizer<'_>, limit: Duration) -> Result<(), Failure> {
    timeout(limit, recover(pods)).await.unwrap_or_else(|_| {
        let (object, waited) = (pods.object(), duration::show(limit));
        pods.context
            .note_problem(format!("{object} has the new size, but is not ready after {waited}"));
        Ok(())
    })
}

async fn recover(pods: &PodResizer<'_>) -> Result<(), Failure> {
    let (context, (mut watch, all)) = (pods.context, pods.watch().await?);
    let planned = &pods.change.oom_killed;
    // An earlier run may have replaced some. A pod that was never resized is such a replacement.
    let has_replaced = planned.iter().any(|name| all.iter().all(|pod| pod.name() != name));
    let is_unadopted =
        |pod: &Pod| pods.task.takeover().is_some_and(|it| it.unadopted.contains(pod.name()));
    let is_candidate = |pod: &&Arc<Pod>| {
        let is_replacement = has_replaced && pod.metadata.generation == 1;
        // A pod that started after the plan may have crashed before it was resized.
        let has_crashed_since = is_down_after_oom_kill(pod);
        planned.contains(pod.name())
            || ((is_replacement || has_crashed_since) && !is_unadopted(pod))
    };
    let candidates: Vec<_> = all.iter().filter(is_candidate).cloned().collect();
    let down = pods_still_down(context, &watch, &candidates, RESTART_TIMEOUT).await;
    let (kept, down): (Vec<_>, Vec<_>) = down.into_iter().partition(|pod| is_unadopted(pod));
    if !kept.is_empty() {
        context.note_problem(format!(
            "{} has the new size but still does not stay up, and only the rollout can replace a pod of \
             an older revision; let the rollout reach it",
            words::list(kept.iter().map(|pod| pod.name()))
        ));
    }
    let names = words::list(down.iter().map(|pod| pod.name()));
    let Some(workload) = owner_with_new_size(pods).await? else {
        if !down.is_empty() {
            context.note_problem(format!(
                "{names} has the new size but still does not stay up. It may need more, or a new pod; that \
                 would have the old size, so put the new one in the manifest and deploy it"
            ));
        }
        return Ok(());
    };

    let deletions = down
        .iter()
        .map(|pod| context.delete(context.one(Kind::Pod, pod.name()), &pod.metadata.uid));
    match try_join_all(deletions).await {
        Err(Failure::Api(error)) if error.is_forbidden() => {
            context.note_problem(format!(
                "{names} still does not stay up, and needs a new pod: {error}"
            ));
            return Ok(());
        }
        Ok(_) if down.is_empty() => {}
        Ok(_) => context.note(format!("{names} did not come up at the new size, and was replaced")),
        Err(failure) => return Err(failure),
    }
    let has_lost_one = !down.is_empty() || candidates.iter().any(|pod| watch.latest(pod).is_none());
    if has_lost_one {
        wait_for_replacements(context, &mut watch, &workload, &all, &down).await;
    }
    Ok(())
}

/// The pods' workload, if it would make their replacements with the new memory limits.
async fn owner_with_new_size(pods: &PodResizer<'_>) -> Result<Option<Workload>, Failure> {
    let Some(patcher) = WorkloadPatcher::of(pods.context, pods.task) else { return Ok(None) };
    let (workload, change) = (patcher.get().await?, pods.change);
    let mut sizes = change.oom_killed.iter().flat_map(|name| change.to.of(name).iter());
    let has_new_size = sizes.all(|(container, field, amount)| {
        field != Field::MemoryLimit || workload.pod_spec().get(container, field) == amount
    });
    Ok(has_new_size.then_some(workload))
}

/// Checks each new pod until the workload has all of its own. A StatefulSet may make each only once
/// the one before is ready.
async fn wait_for_replacements(
    context: &Context<'_>,
    watch: &mut PodWatch,
    workload: &Workload,
    earlier: &[Arc<Pod>],
    deleted: &[Arc<Pod>],
) {
    let uids = |pods: &[Arc<Pod>]| -> BTreeSet<String> {
        pods.iter().map(|pod| pod.metadata.uid.clone()).collect()
    };
    let (mut checked, deleted) = (uids(earlier), uids(deleted));
    // A paused rollout keeps its surge.
    let expected =
        workload.desired_replicas().max(if workload.spec.paused { earlier.len() } else { 0 });
    loop {
        let mut pods = watch.all();
        pods.retain(|pod| {
            pod.is_active() && workload.owns(pod, &[]) && !deleted.contains(&pod.metadata.uid)
        });
        let is_complete = pods.len() >= expected;
        pods.retain(|pod| checked.insert(pod.metadata.uid.clone()));
        if pods.is_empty() && is_complete {
            return;
        }
        let down = pods_still_down(context, watch, &pods, Duration::MAX).await;
        if !down.is_empty() {
            let names = words::list(down.iter().map(|pod| pod.name()));
            return context.note_problem(format!(
                "{names} is new and has the new size, but still does not stay up; {MAY_NEED_MORE}"
            ));
        }
        watch.tick().await;
    }
}

/// Watches each pod until it is ready and stable, stops again, or fails to start in time.
async fn pods_still_down(
    context: &Context<'_>,
    watch: &PodWatch,
    pods: &[Arc<Pod>],
    start_timeout: Duration,
) -> Vec<Arc<Pod>> {
    let checks = pods.iter().map(async |pod| {
        context.pod_waits(pod.name(), "waiting for its containers to stay up".to_owned());
        let (began, exits_before, mut running_since) = (Instant::now(), exits(pod), None);
        let stays_up = watch.until(pod, |pod| {
            let is_running = long_running(pod).next().is_some()
                && long_running(pod).all(ContainerStatus::is_running);
            if exits(pod) > exits_before || (!is_running && began.elapsed() > start_timeout) {
                return Some(false);
            }
            let is_stable = is_running
                && running_since.get_or_insert_with(Instant::now).elapsed() >= STABLE_FOR;
            (is_stable && pod.is_ready()).then_some(true)
        });
        let stays_up = stays_up.await;
        let state =
            stays_up.map_or("gone", |is_up| if is_up { "stays up" } else { "is still down" });
        context.pod_finished(pod.name(), state);
        (stays_up == Some(false)).then(|| Arc::clone(pod))
    });
    join_all(checks).await.into_iter().flatten().collect()
}
