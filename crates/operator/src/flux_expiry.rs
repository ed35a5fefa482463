//! Resumes a Kustomization or HelmRelease whose `--suspend-sync` has run out, as Argo CD's window
//! closes by itself.
//!
//! It reads no journal. Whoever can forge the mark can also resume the resource.

use std::time::Duration;

use jiff::Timestamp;
use refit_client::{ApiError, Patch, ResourcePath};
use refit_model::gitops::{Mark, ResourceKind, ResourceRef, SUSPENDED_LABEL};
use refit_model::objects::{Meta, parse};
use serde_json::Value;
use tokio::time::sleep;
use tracing::warn;

use crate::events::Subject;
use crate::leader::Leader;

const CHECK_EVERY: Duration = Duration::from_secs(30);

/// It never returns.
pub(crate) async fn run(leader: &Leader<'_>) {
    loop {
        for kind in [ResourceKind::Kustomization, ResourceKind::HelmRelease] {
            let path = ResourcePath::all_gitops(kind, None).with("labelSelector", SUSPENDED_LABEL);
            match leader.api.list_raw(path).await {
                Ok(marked) => {
                    for resource in &marked {
                        let which = ResourceRef::of(kind, resource);
                        if let Err(error) = lift_overdue(leader, &which, resource).await {
                            warn!(object = %which, %error, "cannot end its suspension yet");
                        }
                    }
                }
                // That controller of Flux's is not installed.
                Err(error) if error.is_not_found() => {}
                Err(error) => warn!(%error, "cannot look for suspensions"),
            }
        }
        sleep(CHECK_EVERY).await;
    }
}

/// One mark at a time, as the patch holds for this version of the resource only.
async fn lift_overdue(
    leader: &Leader<'_>,
    which: &ResourceRef,
    resource: &Value,
) -> Result<(), ApiError> {
    let now = Timestamp::now();
    let overdue = Mark::all_on(resource).into_iter().find(|(_, mark)| mark.is_overdue(now));
    let Some((id, mark)) = overdue else { return Ok(()) };
    leader.api.patch(ResourcePath::gitops(which), Patch::Merge, &mark.lift(resource, id)).await?;
    if let Ok(meta) = parse::<Meta>(&resource["metadata"]) {
        let subject = Subject::new(which.kind.api_version(), &which.object().kind, &meta);
        let message = format!(
            "The suspension has run out, so it is lifted. See `refit status {id} -n {}`",
            mark.namespace
        );
        leader.warning_event(&subject, "SuspensionExpired", &message).await;
    }
    Ok(())
}
