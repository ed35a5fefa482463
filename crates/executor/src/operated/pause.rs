//! Pauses an operator's work on one resource. Each pause is announced by an Event and marked on the
//! resource, so that `refit status` shows it and `refit abort` lifts it, even with no journal.

use std::collections::BTreeSet;
use std::time::Duration;

use refit_client::{Api, ApiError, list_custom_resources, served_adapters, wait};
use refit_model::objects::Meta;
use refit_model::operated::{Adapters, CustomResource};

use super::writer::ResourceWriter;
use crate::context::{Context, Failure};

/// Few operators report that they have seen a pause, so they get this long.
pub(super) const WATCH_LAG: Duration = Duration::from_secs(2);

/// The resources that refit has paused, in one namespace or in all. Skips what cannot be listed.
pub async fn paused_resources(
    api: &Api,
    namespace: Option<&str>,
) -> Result<Vec<CustomResource>, ApiError> {
    let (api, mut paused) = (&api.retrying_unavailable_for(Duration::ZERO), Vec::new());
    for adapter in served_adapters(api).await?.into_iter().filter(|it| it.pause.is_some()) {
        match list_custom_resources(api, adapter, namespace).await {
            Ok(all) => paused.extend(all.into_iter().filter(|it| it.paused_by().is_some())),
            Err(ApiError::Refused(_)) => {}
            Err(error) => return Err(error),
        }
    }
    Ok(paused)
}

impl ResourceWriter<'_> {
    /// Returns whether this operation has it paused. Another's pause is left alone.
    pub(super) async fn pause(&self, stateful_sets: &BTreeSet<String>) -> Result<bool, Failure> {
        let (context, found) = (self.context, self.get().await?);
        if !found.is_paused() {
            let message = format!(
                "refit is pausing this resource for a moment. If it stays paused, {}.",
                context.how_to_end()
            );
            self.record_event("Paused", &message).await;
        }
        self.update(|found, json| {
            if !found.is_paused() {
                found.add_pause(json, &context.id, stateful_sets.clone());
            }
            Ok(())
        })
        .await?;
        wait(WATCH_LAG, "the operator to see the pause").await;
        let found = self.get().await?;
        Ok(found.is_paused() && found.paused_by() == Some(&context.id))
    }

    pub(super) async fn unpause(&self, holder: &str) -> Result<(), Failure> {
        let lifted = self.update(|found, json| {
            if found.paused_by() == Some(holder) {
                found.remove_pause(json);
            }
            Ok(())
        });
        match lifted.await {
            Err(Failure::Superseded(_)) => Ok(()),
            lifted => lifted,
        }
    }
}

/// The autoscalers and the operator that set the Deployment's replica count.
async fn scalers(context: &Context<'_>, deployment: &Meta) -> Result<Vec<CustomResource>, Failure> {
    let mut scalers = Vec::new();
    for adapter in Adapters::default().all().filter(|adapter| adapter.pause.is_some()) {
        let is_owner = deployment.controller().is_some_and(|owner| adapter.describes(owner));
        if adapter.scales.is_some() || is_owner {
            let all = list_custom_resources(&context.api, adapter, Some(&deployment.namespace));
            let all = refit_client::forbidden_as_empty(all.await)?.into_iter();
            scalers.extend(all.filter(|it| it.scales(&deployment.name) || it.controls(deployment)));
        }
    }
    Ok(scalers)
}

pub(crate) async fn pause_scalers(context: &Context<'_>, deployment: &Meta) -> Result<(), Failure> {
    for scaler in scalers(context, deployment).await? {
        let resource = scaler.reference();
        let writer = ResourceWriter::new(context, &resource, &deployment.namespace)?;
        match writer.pause(&BTreeSet::new()).await {
            // The drain can go on. If the Deployment is scaled back up early, that is reported.
            Err(Failure::Api(error)) if error.is_forbidden() => {
                context.note(format!("{} was not paused: {error}", writer.object()));
            }
            paused => drop(paused?),
        }
    }
    Ok(())
}

pub(crate) async fn unpause_scalers(
    context: &Context<'_>,
    deployment: &Meta,
) -> Result<(), Failure> {
    let all = scalers(context, deployment).await?;
    for scaler in all.iter().filter(|scaler| scaler.paused_by() == Some(&context.id)) {
        let resource = scaler.reference();
        ResourceWriter::new(context, &resource, &deployment.namespace)?
            .unpause(&context.id)
            .await?;
    }
    Ok(())
}
