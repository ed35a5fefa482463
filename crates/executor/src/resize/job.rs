//! Sets the template of a CronJob or a suspended Job. Neither rolls out, so nothing is held.

use refit_model::objects::BatchWorkload;
use refit_model::resize::TemplateChange;

use crate::context::{Context, Failure, poll_until};
use crate::managers;

fn superseded(change: &TemplateChange, what_happened: &str) -> Failure {
    Failure::Superseded(format!("{} {what_happened}", change.object("")))
}

/// The object, as long as its template is the planned one at the old size or the new.
pub(super) async fn get(
    context: &Context<'_>,
    change: &TemplateChange,
) -> Result<BatchWorkload, Failure> {
    let found: Option<BatchWorkload> = context.get(change.kind, &change.name).await?;
    let job = found.filter(|job| job.metadata.uid == change.uid);
    let job = job.ok_or_else(|| superseded(change, "was deleted"))?;
    match change.foreign_edit(&job.template) {
        Some(edit) => Err(superseded(change, edit)),
        None => Ok(job),
    }
}

pub(super) async fn set_template(
    context: &Context<'_>,
    change: &TemplateChange,
) -> Result<(), Failure> {
    let address = context.one(change.kind, &change.name);
    poll_until(async || {
        let job = get(context, change).await?;
        if change.to.are_set_in(&job.template.spec) {
            return Ok(Some(()));
        }
        if !job.is_cron_job() && !job.is_suspended {
            return Err(superseded(change, "was resumed, which fixes its template"));
        }
        let patch = job.template_patch(&change.to);
        managers::patch_recording_owners(context, &address, &job.metadata, patch).await.map(Some)
    })
    .await?;
    managers::remove_field_manager(context, &address).await
}
