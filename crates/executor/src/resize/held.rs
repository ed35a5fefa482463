//! Checks that a workload can be held, releases a hold, and cleans up after it. None of this needs
//! a journal, because the hold is recorded on the workload.

use std::time::Duration;

use jiff::Timestamp;
use refit_client::{
    Api, ApiError, Backoff, Patch, ResourcePath, absent_as_none, retry_on_conflict,
};
use refit_model::Kind;
use refit_model::objects::{Pod, Workload};
use refit_model::resize::{CHANGE_CAUSE, HOLD_ANNOTATION, Hold, HoldRecord};
use serde_json::{Value, json};
use tokio::time::timeout;

use super::children;
use crate::managers;

/// As `kubectl rollout restart` sets it.
const RESTARTED_AT: &str = "kubectl.kubernetes.io/restartedAt";

/// How long a release waits for a stalled controller.
pub(super) const CONTROLLER_TIMEOUT: Duration = Duration::from_secs(15);

fn address(workload: &Workload) -> ResourcePath {
    ResourcePath::at(workload.kind, &workload.metadata)
}

/// Waits until its controller has acted on the latest spec. The caller supplies the deadline.
async fn observed(api: &Api, workload: &Workload) -> Result<Workload, ApiError> {
    let mut latest = workload.clone();
    let mut backoff = Backoff::new(Duration::from_millis(10), 1.5, Duration::from_secs(1));
    while !latest.is_observed() {
        backoff.wait("the controller to see the latest spec").await;
        latest = api.get(&address(workload)).await?;
    }
    Ok(latest)
}

/// Whether some pods are on an older revision. It only reads. The caller supplies the deadline.
pub async fn rollout_under_way(api: &Api, workload: &Workload) -> Result<bool, ApiError> {
    Ok(children::unfinished_rollout(api, &observed(api, workload).await?).await?.is_some())
}

/// Whether the template is back at the old size while some pod is not. No rollout would fix that
/// pod.
async fn has_resized_pods(api: &Api, workload: &Workload) -> Result<bool, ApiError> {
    let Some(HoldRecord { from, .. }) =
        HoldRecord::of_operator(workload).filter(|held| held.from.are_set_in(workload.pod_spec()))
    else {
        return Ok(false);
    };
    let pods: Vec<Pod> = children::list(api, workload, Kind::Pod).await?;
    Ok(pods
        .iter()
        .any(|pod| pod.is_active() && workload.owns(pod, &[]) && !from.are_set_in(&pod.spec)))
}

/// Restores the workload's rollout settings. Fails with a conflict if it has changed since `seen`.
pub async fn release_hold(api: &Api, seen: &Workload, is_resized: bool) -> Result<(), ApiError> {
    let restarts = !is_resized && has_resized_pods(api, seen).await?;
    match remove_hold(api, seen, restarts).await {
        // If its reply was lost, the write conflicts with itself.
        Err(conflict) if conflict.is_conflict() => {
            let now: Workload = api.get(&address(seen)).await?;
            if HoldRecord::is_held_by_operator(&now)
                || !(restarts || now.spec.template.same_as(&seen.spec.template))
            {
                return Err(conflict);
            }
        }
        removed => drop(removed?),
    }
    let merge =
        async |path, patch| absent_as_none(api.patch(path, Patch::Merge, &patch).await).map(drop);
    let (path, uid) = (address(seen), &seen.metadata.uid);
    retry_on_conflict(|| clean_up(api, &path, uid, Some(CONTROLLER_TIMEOUT), merge)).await
}

/// Removes refit from a workload's field managers, and refit's annotations from its ReplicaSets.
/// `merge` sends a merge patch. It is safe to repeat, which the caller does after a conflict.
/// With a `controller_timeout`, it goes on even if the wait for the controller fails.
pub(super) async fn clean_up<E: From<ApiError>>(
    api: &Api,
    path: &ResourcePath,
    uid: &str,
    controller_timeout: Option<Duration>,
    merge: impl AsyncFn(ResourcePath, Value) -> Result<(), E>,
) -> Result<(), E> {
    let object: Value = api.get_if_exists(path).await?.unwrap_or_default();
    if let Some(patch) = managers::remove_field_manager_patch(&object, &[]) {
        merge(path.clone(), patch).await?;
    }
    let Some(workload) = api.get_if_exists(path).await?.filter(|found: &Workload| {
        found.rollouts.revisions.are_replica_sets()
            && found.metadata.uid == uid
            && !found.metadata.is_terminating()
    }) else {
        return Ok(());
    };
    // A controller that has not seen the release would copy the annotations again.
    match controller_timeout {
        Some(limit) => drop(timeout(limit, observed(api, &workload)).await),
        None => drop(absent_as_none(observed(api, &workload).await)?),
    }
    for (set, patch) in children::unmark_patches(api, &workload).await? {
        merge(set, patch).await?;
    }
    Ok(())
}

/// The patch that ends a hold, whoever took it. `unrecorded` is used if the workload has no record.
pub(super) fn release_patch(workload: &Workload, unrecorded: &Hold) -> Value {
    let held = HoldRecord::of(workload);
    let mut annotations = json!({HOLD_ANNOTATION: null, HoldRecord::ANNOTATION: null});
    let cause = workload.metadata.annotation(CHANGE_CAUSE).unwrap_or_default();
    // Left there, it would label every later revision too.
    if held.as_ref().is_some_and(|held| held.added_change_cause) && cause.starts_with("refit ") {
        annotations[CHANGE_CAUSE] = Value::Null;
    }
    let spec = held.as_ref().map_or(unrecorded, |held| &held.hold).release(workload);
    json!({"metadata": {"annotations": annotations}, "spec": spec})
}

async fn remove_hold(api: &Api, seen: &Workload, restarts: bool) -> Result<Value, ApiError> {
    // A hold that cannot be read may be forged, so the rollout settings stay as they are.
    let mut patch = release_patch(seen, &Hold::of(seen));
    patch["metadata"]["resourceVersion"] = json!(seen.metadata.resource_version);
    if restarts {
        patch["spec"]["template"]["metadata"]["annotations"][RESTARTED_AT] =
            format!("{:.0}", Timestamp::now()).into();
    }
    managers::record_field_owners(api, &address(seen), &mut patch).await?;
    let write = async |patch: &Value| api.patch(address(seen), Patch::Merge, patch).await;
    match write(&patch).await {
        // The hold has kept the server from seeing that the user's strategy is invalid.
        Err(error) if error.is_invalid() && seen.is_on_delete() => {
            patch["spec"]["updateStrategy"] =
                json!({"type": "RollingUpdate", "rollingUpdate": null});
            write(&patch).await
        }
        written => written,
    }
}
