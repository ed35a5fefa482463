//! Corrects a PodDisruptionBudget's status after a pod loses the labels that it selects by.
//!
//! The disruption controller looks only at a changed pod's new labels. A budget that the pod has
//! left goes on counting it, and allows one eviction too many, until another of its pods changes.

use refit_client::{ApiError, Patch, ResourcePath};
use refit_model::Kind;
use refit_model::objects::{Pod, PodDisruptionBudget};
use serde_json::json;

use crate::context::{Context, Failure, poll_until};
use crate::eviction;

/// Set on a pod and removed at once, to make the disruption controller count again.
const RECOUNT_MARK: &str = "refit.dev/recount-budget";

pub(super) async fn covering(
    context: &Context<'_>,
    pod: &Pod,
) -> Result<Vec<PodDisruptionBudget>, ApiError> {
    let mut budgets = in_namespace(context, &pod.metadata.namespace).await?;
    budgets.retain(|budget| budget.covers(pod));
    Ok(budgets)
}

async fn in_namespace(
    context: &Context<'_>,
    namespace: &str,
) -> Result<Vec<PodDisruptionBudget>, ApiError> {
    let address = ResourcePath::all(Kind::PodDisruptionBudget, Some(namespace));
    context.api.list(Kind::PodDisruptionBudget, address).await
}

/// Waits until the budget's status no longer counts pods that it has stopped selecting.
pub(super) async fn recount(
    context: &Context<'_>,
    budget: &PodDisruptionBudget,
) -> Result<(), Failure> {
    let namespace = &budget.metadata.namespace;
    let selector = budget.spec.selector.clone().unwrap_or_default();
    let address = ResourcePath::all(Kind::Pod, Some(namespace)).with("labelSelector", selector);
    let mut has_asked = false;
    poll_until(async || {
        let budgets = in_namespace(context, namespace).await?;
        let latest = budgets.iter().find(|found| found.metadata.uid == budget.metadata.uid);
        let mut pods: Vec<Pod> = context.api.list(Kind::Pod, address.clone()).await?;
        pods.retain(Pod::is_active);
        if let Some(pod) = pods.iter().find(|pod| pod.metadata.annotation(RECOUNT_MARK).is_some()) {
            return annotate(context, pod, None).await.map(|()| None);
        }
        let Some((latest, pod)) = latest.zip(pods.first()) else { return Ok(Some(())) };
        let healthy = pods.iter().filter(|pod| pod.is_ready()).count();
        let is_stale = usize::try_from(latest.status.current_healthy).is_ok_and(|it| it > healthy);
        if is_stale && !has_asked {
            annotate(context, pod, Some(&context.id)).await?;
            has_asked = true;
            return Ok(None);
        }
        // A budget that its controller cannot count stays stale, but allows nothing.
        Ok((!is_stale || latest.status.disruptions_allowed == 0).then_some(()))
    })
    .await
}

async fn annotate(context: &Context<'_>, pod: &Pod, value: Option<&str>) -> Result<(), Failure> {
    let patch = json!({"metadata": {"annotations": {RECOUNT_MARK: value}}});
    context.patch_existing(eviction::address(&pod.metadata), Patch::Merge, patch).await
}
