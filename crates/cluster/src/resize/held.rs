//! The two ends of the operator's hold on a workload. Neither needs a journal: the hold is its own.

use std::time::Duration;

use jiff::Timestamp;
use refit_model::Kind;
use refit_model::objects::{Pod, Workload};
use refit_model::resize::{HOLD_ANNOTATION, Held};
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use super::children;
use crate::api::{Address, Api, ApiError, Patch, absent_as_none, decode};
use crate::managers;

/// As `kubectl rollout restart` sets it.
const RESTARTED_AT: &str = "kubectl.kubernetes.io/restartedAt";

const POLL: Duration = Duration::from_millis(50);

/// A stalled controller holds nothing up for longer.
pub(super) const CONTROLLER_PATIENCE: Duration = Duration::from_secs(15);

fn address(workload: &Workload) -> Address {
    Address::at(workload.kind, &workload.metadata)
}

/// Once its controller has acted on the latest spec. The caller supplies the deadline.
async fn observed(api: &Api, workload: &Workload) -> Result<Workload, ApiError> {
    let mut latest = workload.clone();
    while !latest.is_observed() {
        sleep(POLL).await;
        latest = api.get(&address(workload)).await?;
    }
    Ok(latest)
}

/// It only reads. The caller supplies the deadline.
pub async fn rollout_under_way(api: &Api, workload: &Workload) -> Result<bool, ApiError> {
    Ok(children::unfinished_rollout(api, &observed(api, workload).await?).await?.is_some())
}

/// Whether its template is back as it was, so that nothing would roll, while some pod is not.
async fn has_strays(api: &Api, workload: &Workload) -> Result<bool, ApiError> {
    let Some(Held { from, .. }) =
        Held::on(workload).filter(|held| held.from.hold_in(workload.pod_spec()))
    else {
        return Ok(false);
    };
    let pods: Vec<Pod> = children::list(api, workload, Kind::Pod).await?;
    Ok(pods
        .iter()
        .any(|pod| pod.is_active() && workload.owns(pod, &[]) && !from.hold_in(&pod.spec)))
}

/// Gives the workload its own rollout settings back. A conflict says that it is no longer as `seen`.
pub async fn release_hold(api: &Api, seen: &Workload, is_resized: bool) -> Result<(), ApiError> {
    let restarts = !is_resized && has_strays(api, seen).await?;
    let mut object = match lift(api, seen, restarts).await {
        // If its reply was lost, the write conflicts with itself.
        Err(conflict) if conflict.is_conflict() => {
            let object = api.get(&address(seen)).await?;
            let now: Workload = decode(&object)?;
            if Held::marks(&now) || !(restarts || now.spec.template.same_as(&seen.spec.template)) {
                return Err(conflict);
            }
            object
        }
        lifted => lifted?,
    };
    while let Some(patch) = managers::abdication(&object, &[]) {
        object = match api.patch(address(seen), Patch::Merge, &patch).await {
            Err(error) if error.is_conflict() => api.get(&address(seen)).await?,
            written => written?,
        };
    }
    if seen.kind != Kind::Deployment {
        return Ok(());
    }
    let _ = timeout(CONTROLLER_PATIENCE, observed(api, &decode(&object)?)).await;
    let patch = json!({"metadata": {"annotations": unmarked()}});
    for set in children::marked_sets(api, seen, Held::ANNOTATION).await? {
        absent_as_none(api.patch_regardless(set, Patch::Merge, &patch).await)?;
    }
    Ok(())
}

fn unmarked() -> Value {
    json!({HOLD_ANNOTATION: null, Held::ANNOTATION: null})
}

async fn lift(api: &Api, seen: &Workload, restarts: bool) -> Result<Value, ApiError> {
    let metadata =
        json!({"resourceVersion": seen.metadata.resource_version, "annotations": unmarked()});
    let mut spec = Held::on(seen).map_or(json!({}), |held| held.hold.release(seen));
    if restarts {
        spec["template"]["metadata"]["annotations"][RESTARTED_AT] =
            format!("{:.0}", Timestamp::now()).into();
    }
    let write = async |spec: &Value| {
        api.patch(address(seen), Patch::Merge, &json!({"metadata": metadata, "spec": spec})).await
    };
    match write(&spec).await {
        // The hold has kept the server from seeing that the user's strategy is invalid.
        Err(error) if error.is_invalid() && seen.is_on_delete() => {
            spec["updateStrategy"] = json!({"type": "RollingUpdate", "rollingUpdate": null});
            write(&spec).await
        }
        written => written,
    }
}
