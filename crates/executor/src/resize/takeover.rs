//! Adopts pods in the middle of a rollout, and follows a rollout that the new size has set going.

use std::time::Duration;

use refit_client::Patch;
use refit_model::objects::{ContainerStatus, Pod, ReplicaSet, Workload};
use refit_model::resize::{CHANGE_CAUSE, Sizes, Takeover};
use refit_model::{Kind, duration};
use serde_json::json;
use tokio::time::Instant;

use super::health::{is_down_after_oom_kill, long_running};
use super::pods::PodResizer;
use super::recovery::{MAY_NEED_MORE, STABLE_FOR, needs_more};
use super::workload::WorkloadPatcher;
use super::{adopt, children, rollout};
use crate::context::{Direction, Failure, poll_until};
use crate::pod_watch::PodWatch;

/// A rollout that gains no pod for this long is stuck on something else.
const STALL_TIMEOUT: Duration = Duration::from_mins(5);

/// One write at a time, as in an ordinary adoption. A rollback gives each ReplicaSet its own sizes
/// back.
pub(super) async fn align_replica_sets(
    patcher: &WorkloadPatcher<'_>,
    takeover: &Takeover,
    direction: Direction,
) -> Result<Option<()>, Failure> {
    let Some((workload, mut sets)) = adopt::observed_replica_sets(patcher).await? else {
        return Ok(None);
    };
    let to = &patcher.change.to;
    sets.retain(|set| patcher.change.is_same_release(&set.spec.template));
    let original = |set: &ReplicaSet| takeover.replica_sets.get(&set.metadata.name);

    let mut wanted: Vec<(&ReplicaSet, &Sizes)> = Vec::new();
    if direction != Direction::Forward {
        wanted.extend(sets.iter().filter_map(|set| Some((set, original(set)?))));
    } else if let Some(adopter) = takeover.adopter(&sets) {
        // Any other that has the new template could be taken for the current one.
        let is_rival = |set: &&ReplicaSet| {
            set.metadata.name != adopter.metadata.name
                && set.spec.template.same_as(&workload.spec.template)
        };
        wanted.extend(sets.iter().filter(is_rival).filter_map(|rival| {
            Some((rival, [adopter, rival].into_iter().filter_map(original).find(|old| *old != to)?))
        }));
        wanted.push((adopter, to));
    }
    let is_due = |(set, sizes): &(&ReplicaSet, &Sizes)| !sizes.are_set_in(&set.spec.template.spec);
    let Some((set, sizes)) = wanted.into_iter().find(is_due) else { return Ok(Some(())) };
    let annotations =
        if sizes == to { json!({CHANGE_CAUSE: patcher.change_cause()}) } else { json!({}) };
    adopt::set_sizes(patcher, set, sizes, annotations).await.map(|()| None)
}

/// A pod below the partition is recreated from `status.currentRevision`, which the controller moves
/// only once every pod is updated and ready. It is set to the revision that those pods now have.
pub(super) async fn set_current_revision(
    patcher: &WorkloadPatcher<'_>,
    partition: u64,
) -> Result<Option<()>, Failure> {
    let (context, workload) = (patcher.context, patcher.observed().await?);
    let mut pods: Vec<Pod> = children::list(&context.api, &workload, Kind::Pod).await?;
    pods.retain(|pod| workload.controls(&pod.metadata) && pod.ordinal() < Some(partition));
    let Some(revision) = pods.first().map(Pod::revision) else { return Ok(Some(())) };
    if revision == workload.status.current_revision
        || pods.iter().any(|it| it.revision() != revision)
    {
        return Ok(Some(()));
    }
    let patch = json!({
        "metadata": {"resourceVersion": workload.metadata.resource_version},
        "status": {"currentRevision": revision},
    });
    let address = context.one(workload.kind, &workload.metadata.name).join("status");
    context.patch(address, Patch::Merge, patch).await.map(|_| None)
}

/// The new size stays however the rollout ends, as the old one is known not to work.
pub(super) async fn follow_rollout(
    pods: &PodResizer<'_>,
    patcher: &WorkloadPatcher<'_>,
    limit: Duration,
) -> Result<(), Failure> {
    let (context, object) = (pods.context, pods.object());
    // The pods that it was stuck on are still down.
    if needs_more(context) {
        return Ok(());
    }
    match until_finished(pods, patcher, limit).await {
        Ok(()) => context.pod_finished(&object.to_string(), "rolled out"),
        Err(Failure::Step(why)) => context.note_problem(format!(
            "{object} has the new size, but its rollout is not finished: {why}"
        )),
        Err(Failure::Superseded(how)) => {
            context.note(format!("{how}, so refit stopped waiting for it"))
        }
        Err(Failure::Api(error)) if error.is_forbidden() => context
            .note_problem(format!("{object} has the new size, but its rollout is stuck: {error}")),
        Err(failure) => return Err(failure),
    }
    Ok(())
}

async fn until_finished(
    pods: &PodResizer<'_>,
    patcher: &WorkloadPatcher<'_>,
    limit: Duration,
) -> Result<(), Failure> {
    let ((watch, _), name) = (pods.watch().await?, pods.object().to_string());
    let (started, mut best, mut last_gain) = (Instant::now(), (0, 0), Instant::now());
    let mut finished_at = None;
    poll_until(async || {
        let workload = patcher.observed().await?;
        replace_oom_killed(pods, &watch).await?;
        // A pod with no readiness probe counts as available until it runs out of memory.
        if is_finished(&workload) {
            return Ok((finished_at.get_or_insert_with(Instant::now).elapsed() >= STABLE_FOR)
                .then_some(()));
        }
        finished_at = None;
        let progress = (workload.status.updated_replicas, workload.status.available_replicas);
        if progress > best {
            (best, last_gain) = (progress, Instant::now());
        }
        let state = rollout::progress(&workload);
        if last_gain.elapsed() > STALL_TIMEOUT || started.elapsed() > limit {
            return Err(Failure::Step(format!(
                "{state} after {}",
                duration::show(started.elapsed())
            )));
        }
        rollout::delete_stuck_pods(patcher, &workload).await?;
        pods.context.pod_waits(&name, state);
        Ok(None)
    })
    .await
}

/// The rollout may have made pods at the old size while the others were resized, and such a pod can
/// stay down although it has been resized too. It fails if one that began at the new size is killed.
async fn replace_oom_killed(pods: &PodResizer<'_>, watch: &PodWatch) -> Result<(), Failure> {
    let (context, size) = (pods.context, &pods.change.to.usual);
    let is_outgoing =
        |pod: &Pod| pods.task.takeover().is_some_and(|it| it.unadopted.contains(pod.name()));
    for pod in watch.all() {
        if !pod.is_active() || !is_down_after_oom_kill(&pod) || !size.are_set_in(&pod.spec) {
            continue;
        }
        let name = pod.name();
        if pod.metadata.generation == 1 {
            return Err(Failure::Step(format!("{name} was OOM-killed too; {MAY_NEED_MORE}")));
        }
        if !is_outgoing(&pod) && !long_running(&pod).all(ContainerStatus::is_running) {
            context.delete(context.one(Kind::Pod, name), &pod.metadata.uid).await?;
            context.note(format!("{name} did not come up at the new size, and was replaced"));
        }
    }
    Ok(())
}

/// As far as its partition lets it go.
fn is_finished(workload: &Workload) -> bool {
    let (status, desired) = (&workload.status, workload.desired_replicas());
    let held_back = usize::try_from(workload.partition()).unwrap_or(usize::MAX);
    let is_updated = match held_back {
        0 => workload.has_replaced_all_pods(),
        _ => status.updated_replicas >= desired.saturating_sub(held_back),
    };
    is_updated && status.available_replicas >= desired
}
