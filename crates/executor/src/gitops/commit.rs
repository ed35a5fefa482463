//! Waits until the source has a change that the cluster already has.
//!
//! Argo CD goes on comparing while it may not sync, so it tells when an object equals Git. Flux
//! tells only which revision it has fetched. Any commit changes that, so it takes the user's
//! checkout or the user's word to know that it is the right one.

use std::time::Duration;

use async_trait::async_trait;
use jiff::Timestamp;
use refit_client::gitops::read_reconciler;
use refit_client::{Backoff, Patch, ResourcePath, wait};
use refit_model::gitops::{LiveChange, Reconciler, Suspension, Target};
use refit_model::{Kind, ObjectRef, duration};
use serde_json::{Value, json};
use tokio::time::{Instant, timeout};

use super::WATCH_LAG;
use super::suspension::{self, REFRESH};
use crate::context::{Context, Failure, poll_until};

/// Each look makes the tool ask its Git server.
const MAX_POLL_INTERVAL: Duration = Duration::from_secs(15);

/// How long Flux gets to reconcile once it is resumed, before the result is checked.
const RECONCILE_TIMEOUT: Duration = Duration::from_mins(1);

/// The files that a change was written to.
#[async_trait(?Send)]
pub trait Checkout {
    /// Whether this Git commit is known to have them as they were written.
    async fn is_in(&self, commit: &str) -> bool;
}

/// What an operation does when only the wait for its commit is left.
#[derive(Clone, Copy)]
pub enum CommitWait<'a> {
    /// It stops, so that the caller can write and commit the change first.
    Postponed,
    /// It waits for a revision that can be seen to have the change.
    Watching(Option<&'a dyn Checkout>),
    /// The user has resumed it at this step, and so says that a new revision has the change.
    Confirmed,
}

pub(super) async fn wait_and_lift(context: &Context<'_>, all: &Suspension) -> Result<(), Failure> {
    let changes = context.journal(|journal| journal.live_changes(&context.namespace));
    let objects = context.journal(|journal| journal.objects_to_commit(&context.namespace));
    let expires = Instant::now() + all.length();
    let is_renewed = match suspension::suspend(context, all).await {
        Err(Failure::Superseded(how)) => {
            context.note(how);
            false
        }
        renewed => renewed.map(|()| true)?,
    };
    for target in all.awaited() {
        // It is gone, or someone else's, and each look would write to it.
        if !is_renewed && !suspension::is_marked(context, target).await? {
            continue;
        }
        let name = target.reconciler.object().to_string();
        let mut backoff = Backoff::new(Duration::from_secs(1), 1.5, MAX_POLL_INTERVAL);
        while !has_arrived(context, target, &objects).await? {
            if target.switch.kind.is_argo_cd() && Instant::now() > expires {
                return Err(Failure::Step(format!(
                    "no commit has arrived in {}, so {} syncs again; a resume suspends it anew",
                    duration::show(all.length()),
                    target.reconciler
                )));
            }
            context.pod_waits(&name, "waiting for the change to be committed and merged".into());
            backoff.wait("the commit").await;
        }
        context.pod_finished(&name, "the wait is over");
    }
    suspension::lift(context, all).await?;
    for target in all.awaited().filter(|target| !target.switch.kind.is_argo_cd()) {
        let reconciled = poll_until(async || {
            let found = read_reconciler(&context.api, &target.reconciler).await?;
            let is_done =
                |it: Reconciler| it.is_suspended() || (it.is_observed() && !it.is_syncing());
            Ok(found.is_none_or(is_done).then_some(()))
        });
        timeout(RECONCILE_TIMEOUT, reconciled).await.unwrap_or(Ok(()))?;
    }
    note_reverted(context, &changes).await
}

async fn has_arrived(
    context: &Context<'_>,
    target: &Target,
    objects: &[ObjectRef],
) -> Result<bool, Failure> {
    if !target.switch.kind.is_argo_cd() {
        return has_flux_fetched(context, target).await;
    }
    suspension::request_refresh(context, &target.reconciler).await?;
    poll_until(async || {
        let Some(found) = read_reconciler(&context.api, &target.reconciler).await? else {
            return Ok(Some(true));
        };
        let states: Vec<_> = objects.iter().filter_map(|it| found.sync_status(it)).collect();
        let is_synced = !states.is_empty() && states.iter().all(|state| *state == "Synced");
        Ok(found.metadata.annotation(REFRESH).is_none().then_some(is_synced))
    })
    .await
}

async fn has_flux_fetched(context: &Context<'_>, target: &Target) -> Result<bool, Failure> {
    let read = async || {
        let found = read_reconciler(&context.api, &target.reconciler).await;
        found.map(|found| found.filter(Reconciler::is_suspended))
    };
    // Someone may have deleted it, or run `flux resume`.
    let Some(found) = read().await? else { return Ok(true) };
    let checkout = match context.commit {
        CommitWait::Confirmed if target.revisions.is_empty() => return Ok(true),
        CommitWait::Confirmed => None,
        CommitWait::Watching(Some(checkout)) if !target.revisions.is_empty() => Some(checkout),
        _ => {
            return Err(Failure::Step(format!(
                "the cluster has the change, and {} stays suspended. Flux cannot tell whether a \
                 commit has the change, so resume only once yours is merged",
                target.reconciler
            )));
        }
    };
    fetch(context, found.parent.as_deref().unwrap_or(&found)).await?;
    let Some(found) = read().await? else { return Ok(true) };
    if found.awaits_parent() {
        return Ok(false);
    }
    for revision in found.revisions().iter().filter(|it| !target.revisions.contains(it)) {
        let Some(checkout) = checkout else { return Ok(true) };
        if let Some((_, commit)) = revision.rsplit_once("sha1:")
            && checkout.is_in(commit).await
        {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Has Flux fetch a Kustomization's source now, as `flux reconcile source` does.
async fn fetch(context: &Context<'_>, kustomization: &Reconciler) -> Result<(), Failure> {
    let source = &kustomization.source;
    let is_active = source.is_object() && source["spec"]["suspend"] != true;
    let Some(path) = ResourcePath::source_of(kustomization).filter(|_| is_active) else {
        return Ok(());
    };
    let now = Timestamp::now().to_string();
    let patch = json!({"metadata": {"annotations": {"reconcile.fluxcd.io/requestedAt": now}}});
    match context.patch(path.clone(), Patch::Merge, patch).await {
        // It also fetches at its own interval.
        Err(Failure::Api(error)) if error.is_forbidden() => return Ok(()),
        written => _ = written?,
    }
    poll_until(async || {
        // Someone else may have asked again meanwhile.
        let source: Value = context.api.get(&path).await?;
        let requested = &source["metadata"]["annotations"]["reconcile.fluxcd.io/requestedAt"];
        Ok((source["status"]["lastHandledReconcileAt"] == *requested).then_some(()))
    })
    .await?;
    wait(WATCH_LAG, "Flux to pass the revision on").await;
    Ok(())
}

/// An object also equals its source if a sync has put the old values back.
async fn note_reverted(context: &Context<'_>, changes: &[LiveChange]) -> Result<(), Failure> {
    for change in changes {
        let object @ ObjectRef { kind, name, .. } = change.object();
        let Some(kind) = Kind::from_argument(kind) else { continue };
        if context.get(kind, name).await?.is_some_and(|live: Value| change.is_reverted_in(&live)) {
            context.note_problem(format!(
                "a sync has put the old values back in {object}, as its source lacks the change ({change})"
            ));
        }
    }
    Ok(())
}
