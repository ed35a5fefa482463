//! Reads what explains stuck pods and no plan needs: Jobs and Warning Events.

use jiff::Timestamp;
use refit_client::{Api, ApiError, ResourcePath, warnings_about};
use refit_model::Kind;
use refit_model::snapshot::Snapshot;
use refit_planner::diagnosis::Inquiry;

/// Adds to a live cluster's snapshot what bears on the inquiry. A kind that the caller may not list
/// is noted in the inquiry.
pub async fn read_evidence(
    api: &Api,
    snapshot: &mut Snapshot,
    inquiry: &mut Inquiry,
) -> Result<(), ApiError> {
    if inquiry.concerns_jobs() {
        let path = ResourcePath::all(Kind::Job, inquiry.namespace.as_deref());
        let add = |job| snapshot.add(&job).map_err(|error| ApiError::Malformed(error.to_string()));
        match api.for_each(Some(Kind::Job), path, add).await {
            Err(error) if error.is_forbidden() => inquiry.refused.push(Kind::Job),
            listed => listed?,
        }
    }
    match warnings_about(api, &inquiry.event_subjects(snapshot)).await {
        Err(error) if error.is_forbidden() => inquiry.refused.push(Kind::Event),
        listed => snapshot.events = listed?,
    }
    snapshot.info.get_or_insert_default().taken_at = Some(Timestamp::now());
    Ok(())
}
