//! Raises the storage requests of PersistentVolumeClaims.

use std::collections::BTreeMap;

use refit_client::Patch;
use refit_model::expand::Growth;
use refit_model::objects::PersistentVolumeClaim;
use refit_model::{Kind, words};
use serde_json::{Value, json};

use crate::context::{Context, Failure, poll_until};
use crate::managers;

pub(super) const CLAIM: Kind = Kind::PersistentVolumeClaim;

/// By the name of the claim, or of the claim template.
pub(super) type Growths = BTreeMap<String, Growth>;

pub(super) fn request_patch(growth: &Growth) -> Value {
    json!({"metadata": {"uid": growth.uid}, "spec": {"resources": {"requests": {"storage": growth.to}}}})
}

/// The planned claim among `all`, unless it has been deleted or replaced.
pub(super) fn planned<'a>(
    all: &'a [PersistentVolumeClaim],
    growth: &Growth,
) -> Option<&'a PersistentVolumeClaim> {
    all.iter().find(|claim| claim.metadata.uid == growth.uid)
}

pub(super) async fn change_since(
    context: &Context<'_>,
    growths: &Growths,
) -> Result<Option<String>, Failure> {
    let all = context.list(CLAIM).await?;
    Ok(growths.iter().find_map(|(name, growth)| match planned(&all, growth) {
        None => Some(format!("claim {name} was deleted")),
        Some(claim) => (claim.requested() != growth.from)
            .then(|| format!("claim {name} now asks for {}", claim.requested())),
    }))
}

/// Writes the request once. A provider may count each write against its rate limit, and a larger
/// request by someone else must not be lowered.
pub(super) async fn request(
    context: &Context<'_>,
    name: &str,
    growth: &Growth,
) -> Result<(), Failure> {
    let path = context.one(CLAIM, name);
    poll_until(async || {
        let found: Option<PersistentVolumeClaim> = context.get(CLAIM, name).await?;
        let Some(claim) = found.filter(|claim| claim.metadata.uid == growth.uid) else {
            return Ok(Some(()));
        };
        let requested = claim.requested();
        if requested < growth.to || (requested == growth.from && requested != growth.to) {
            let mut patch = request_patch(growth);
            patch["metadata"]["resourceVersion"] = claim.metadata.resource_version.into();
            context.patch(path.clone(), Patch::Merge, patch).await?;
        }
        Ok(Some(()))
    })
    .await?;
    managers::remove_field_manager(context, &path).await
}

pub(super) async fn note_raised_requests(
    context: &Context<'_>,
    growths: &Growths,
) -> Result<(), Failure> {
    let all = context.list(CLAIM).await?;
    let mut raised = Vec::new();
    for (name, growth) in growths {
        managers::remove_field_manager(context, &context.one(CLAIM, name)).await?;
        let stays = planned(&all, growth).filter(|claim| claim.requested() > growth.from);
        raised.extend(stays.map(|claim| format!("{name} ({})", claim.requested())));
    }
    if !raised.is_empty() {
        context.note_problem(format!(
            "a larger request cannot be taken back: {}",
            words::list(raised)
        ));
    }
    Ok(())
}
