//! Removes pods through the Eviction API, which enforces PodDisruptionBudgets.

use refit_client::{ApiError, ResourcePath};
use refit_model::Kind;
use refit_model::drain::Eviction;
use refit_model::objects::{Meta, Pod};
use serde_json::{Value, json};

use crate::context::{Context, Failure, poll_until};

pub(crate) fn address(pod: &Meta) -> ResourcePath {
    ResourcePath::one(Kind::Pod, &pod.namespace, &pod.name)
}

/// The pod with that UID, if it still exists.
pub(crate) async fn find(context: &Context<'_>, pod: &Meta) -> Result<Option<Pod>, Failure> {
    let found: Option<Pod> = context.api.get_if_exists(&address(pod)).await?;
    Ok(found.filter(|found| found.metadata.uid == pod.uid))
}

/// Returns once the pod is evicted, or is terminating anyway.
pub(crate) async fn evict(context: &Context<'_>, pod: &Meta, how: Eviction) -> Result<(), Failure> {
    poll_until(async || Ok(try_to_evict(context, pod, how).await?.then_some(()))).await
}

/// One try, for a caller whose own conditions must still hold when the budget opens.
pub(crate) async fn try_to_evict(
    context: &Context<'_>,
    pod: &Meta,
    how: Eviction,
) -> Result<bool, Failure> {
    let options =
        json!({"preconditions": {"uid": pod.uid}, "gracePeriodSeconds": how.grace_seconds});
    if !how.bypasses_budgets {
        return post_eviction(context, pod, options).await;
    }
    match context.delete_with(address(pod), options).await {
        // Another pod has that name now.
        Err(failure) if failure.is_conflict() => Ok(true),
        deleted => deleted.map(|()| true),
    }
}

/// Whether an eviction would be allowed. As a dry run, it uses up no budget.
pub(crate) async fn is_allowed(context: &Context<'_>, pod: &Meta) -> Result<bool, Failure> {
    post_eviction(context, pod, json!({"preconditions": {"uid": pod.uid}, "dryRun": ["All"]})).await
}

async fn post_eviction(context: &Context<'_>, pod: &Meta, options: Value) -> Result<bool, Failure> {
    // An eviction with a stale UID is refused, but spends the budget for two minutes.
    if find(context, pod).await?.is_none_or(|found| found.metadata.is_terminating()) {
        return Ok(true);
    }
    let eviction = json!({
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"name": pod.name},
        "deleteOptions": options,
    });
    let state = match context.create(address(pod).join("eviction"), eviction).await {
        Err(Failure::Api(error @ ApiError::Refused(_))) => match error {
            _ if error.is_not_found() || error.is_conflict() => return Ok(false),
            _ if error.is_over_budget() => "waiting for its disruption budget".to_owned(),
            // Some operators' webhooks answer 429 while they move the pod's work elsewhere.
            _ if error.is_transient() || error.has_cause("NamespaceTerminating") => {
                format!("waiting: {error}")
            }
            _ => return Err(Failure::Step(format!("pod {} cannot be evicted: {error}", pod.name))),
        },
        reply => return reply.map(|_| true),
    };
    context.pod_waits(&display_name(context, pod), state);
    Ok(false)
}

/// The pod's name in progress reports.
fn display_name(context: &Context<'_>, pod: &Meta) -> String {
    if pod.namespace == context.namespace {
        pod.name.clone()
    } else {
        format!("{}/{}", pod.namespace, pod.name)
    }
}

pub(crate) async fn await_gone(context: &Context<'_>, pod: &Meta) -> Result<(), Failure> {
    context.pod_waits_quietly(&display_name(context, pod), "waiting for it to stop".to_owned());
    poll_until(async || Ok(find(context, pod).await?.is_none().then_some(()))).await
}
