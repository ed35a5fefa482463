//! An ordinary rollout, for a size that cannot be reached in place.

use refit_model::Kind;
use refit_model::objects::{Pod, Workload};

use super::children;
use super::workload::WorkloadPatcher;
use crate::context::{Direction, Failure, poll_until};

pub(super) async fn set_template(patcher: &WorkloadPatcher<'_>) -> Result<(), Failure> {
    poll_until(async || {
        let (workload, to) = (patcher.get().await?, &patcher.change.to);
        if !to.are_set_in(workload.pod_spec()) {
            patcher.patch(&workload, workload.template_patch(to)).await?;
        }
        Ok(Some(()))
    })
    .await?;
    patcher.clean_up().await
}

pub(super) async fn wait_for_rollout(
    patcher: &WorkloadPatcher<'_>,
    direction: Direction,
) -> Result<(), Failure> {
    let name = patcher.change.object("").to_string();
    let mut was_on_time = false;
    poll_until(async || {
        let workload = patcher.observed().await?;
        patcher.expect_new_template(&workload)?;
        let (status, desired) = (&workload.status, workload.desired_replicas());

        // Pods may have been unavailable at the old size, which is no reason to wait for ever.
        if workload.has_replaced_all_pods()
            && (status.available_replicas >= desired || direction != Direction::Forward)
        {
            return Ok(Some(()));
        }
        // The condition may be left over from before this rollout, until it has once been seen clear.
        let is_overdue =
            status.conditions.iter().any(|found| found.reason == "ProgressDeadlineExceeded");
        was_on_time |= !is_overdue;
        if direction == Direction::Forward && is_overdue && was_on_time {
            return Err(Failure::Step(format!(
                "the rollout of {name} passed its progress deadline"
            )));
        }
        delete_stuck_pods(patcher, &workload).await?;
        // It was unfinished before the resize, and may have been stuck.
        if direction != Direction::Forward && patcher.change.takeover.is_some() {
            return Ok(Some(()));
        }
        patcher.context.pod_waits(&name, progress(&workload));
        Ok(None)
    })
    .await?;
    patcher.context.pod_finished(&name, direction.word("rolled out", "rolled back"));
    Ok(())
}

pub(super) fn progress(workload: &Workload) -> String {
    let (status, desired) = (&workload.status, workload.desired_replicas());
    format!(
        "{} of {desired} replaced, {} available",
        status.updated_replicas, status.available_replicas
    )
}

/// A StatefulSet waits for ever for a pod of the outgoing revision that is not ready.
pub(super) async fn delete_stuck_pods(
    patcher: &WorkloadPatcher<'_>,
    workload: &Workload,
) -> Result<(), Failure> {
    if !workload.rollouts.strategy.stalls_on_unready_pods() {
        return Ok(());
    }
    for pod in children::list::<Pod>(&patcher.context.api, workload, Kind::Pod).await? {
        let is_outgoing =
            workload.controls(&pod.metadata) && pod.revision() != workload.status.update_revision;
        if is_outgoing && workload.rolls_out_to(&pod) && pod.is_active() && !pod.is_ready() {
            patcher
                .context
                .delete(patcher.context.one(Kind::Pod, pod.name()), &pod.metadata.uid)
                .await?;
        }
    }
    Ok(())
}
