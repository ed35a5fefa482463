//! Moves a HorizontalPodAutoscaler's utilization targets.

use refit_client::ResourcePath;
use refit_model::Kind;
use refit_model::objects::HorizontalAutoscaler;
use refit_model::resize::HpaChange;
use serde_json::{Value, json};

use crate::context::{Context, Failure, poll_until};
use crate::managers;

pub(super) fn address(namespace: &str, change: &HpaChange) -> ResourcePath {
    ResourcePath::one(Kind::HorizontalPodAutoscaler, namespace, &change.name)
}

/// The autoscaler, as long as it has the old targets or the new.
pub(super) async fn get(
    context: &Context<'_>,
    change: &HpaChange,
) -> Result<HorizontalAutoscaler, Failure> {
    let superseded = |what| Failure::Superseded(format!("{} {what}", change.object("")));
    let found = context.get(Kind::HorizontalPodAutoscaler, &change.name).await?;
    let found = found.filter(|hpa: &HorizontalAutoscaler| hpa.metadata.uid == change.uid);
    let hpa = found.ok_or_else(|| superseded("was deleted"))?;
    if change.is_set_in(&hpa) || change.reversed().is_set_in(&hpa) {
        Ok(hpa)
    } else {
        Err(superseded("had its targets changed by someone else"))
    }
}

pub(super) fn patch(hpa: &HorizontalAutoscaler, change: &HpaChange) -> Value {
    let metrics = hpa.metrics_with(|target| {
        change.targets.iter().find(|moved| moved.is_about(target)).map(|moved| moved.to)
    });
    json!({"spec": {"metrics": metrics}})
}

pub(super) async fn set_targets(context: &Context<'_>, change: &HpaChange) -> Result<(), Failure> {
    let address = address(&context.namespace, change);
    poll_until(async || {
        let hpa = get(context, change).await?;
        if !change.is_set_in(&hpa) {
            let (seen, patch) = (&hpa.metadata, patch(&hpa, change));
            managers::patch_recording_owners(context, &address, seen, patch).await?;
        }
        Ok(Some(()))
    })
    .await?;
    managers::remove_field_manager(context, &address).await
}
