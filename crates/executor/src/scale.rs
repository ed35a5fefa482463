//! Scales a Deployment to zero and back, which is the only way to keep it from replacing a pod that
//! is still stopping.

use refit_client::{Patch, ResourcePath};
use refit_model::Kind;
use refit_model::drain::SCALED_TO_ZERO_MARK;
use refit_model::objects::{Meta, Workload};
use serde_json::json;

use crate::context::{Context, Failure, poll_until};
use crate::{managers, operated};

/// The Deployment is marked while it is at zero. A count that someone else has set meanwhile stays.
/// Whatever would scale it back up, such as KEDA, is paused meanwhile.
pub(crate) async fn set_replicas(
    context: &Context<'_>,
    (namespace, name): (&str, &str),
    from: usize,
    to: usize,
) -> Result<(), Failure> {
    let deployment = ResourcePath::one(Kind::Deployment, namespace, name);
    let found: Option<Workload> = context.api.get_if_exists(&deployment).await?;
    if let Some(found) = found.as_ref().filter(|it| to == 0 && it.desired_replicas() == from) {
        operated::pause_scalers(context, &found.metadata).await?;
    }
    let (id, mut has_recorded_event) = (context.id.as_str(), false);
    poll_until(async || {
        let Some(found) = context.api.get_if_exists::<Workload>(&deployment).await? else {
            return Ok(Some(()));
        };
        let labels = json!({SCALED_TO_ZERO_MARK: (to == 0).then_some(id)});
        let version = &found.metadata.resource_version;
        let mut patch = json!({"metadata": {"resourceVersion": version, "labels": labels}});
        if found.desired_replicas() == from {
            patch["spec"]["replicas"] = to.into();
        } else if to == 0 || found.metadata.label(SCALED_TO_ZERO_MARK) != Some(id) {
            return Ok(Some(()));
        }
        // The Event comes first, so that no crash leaves an outage unexplained.
        if to == 0 && !std::mem::replace(&mut has_recorded_event, true) {
            let message = format!(
                "refit is scaling this Deployment to 0 while its pod stops. If it stays at 0, {}.",
                context.how_to_end()
            );
            context.record_event(Kind::Deployment, &found.metadata, "ScaledToZero", &message).await;
        }
        context.patch(deployment.clone(), Patch::Merge, patch).await.map(|_| Some(()))
    })
    .await?;
    if to > 0 {
        // A ScaledObject outlives a deleted Deployment.
        let gone = Meta { namespace: namespace.into(), name: name.into(), ..Meta::default() };
        operated::unpause_scalers(context, &found.map_or(gone, |found| found.metadata)).await?;
    }
    managers::remove_field_manager(context, &deployment).await
}
