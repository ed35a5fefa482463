//! Writes a suspension, and lifts it.

use jiff::Timestamp;
use refit_client::gitops::{read_reconciler, suspension_targets, unless_hidden};
use refit_client::{Event, EventType, InvolvedObject, Patch, ResourcePath, wait};
use refit_model::gitops::{Mark, ResourceRef, Suspension, Target};
use refit_model::objects::{Meta, parse};
use serde_json::{Value, json};

use super::WATCH_LAG;
use crate::context::{Context, Failure, poll_until};
use crate::managers;

/// Argo CD removes it once it has compared the cluster with the latest commit.
pub(super) const REFRESH: &str = "argocd.argoproj.io/refresh";

/// A sync under way has the old manifests. Argo CD would go on with it once the window is gone.
pub(super) async fn await_idle(context: &Context<'_>, all: &Suspension) -> Result<(), Failure> {
    for Target { reconciler, switch, .. } in &all.targets {
        poll_until(async || {
            let found = read_reconciler(&context.api, reconciler).await?;
            let is_busy = found.is_some_and(|found| found.is_syncing())
                && own_mark(context, &read(context, switch).await?).is_none();
            if is_busy {
                let state = "waiting for the sync that is under way".to_owned();
                context.pod_waits(&reconciler.object().to_string(), state);
            }
            Ok((!is_busy).then_some(()))
        })
        .await?;
    }
    Ok(())
}

/// Repeating it makes it last its whole length again.
pub(super) async fn suspend(context: &Context<'_>, all: &Suspension) -> Result<(), Failure> {
    check_targets(context, all).await?;
    for switch in all.switches() {
        let targets = || all.targets.iter().filter(|target| target.switch == *switch);
        let mark = if switch.kind.is_argo_cd() {
            let names = targets().map(|target| target.reconciler.name.clone()).collect();
            Mark::for_argo_cd(&context.namespace, names, Timestamp::now(), all.length())
        } else {
            Mark::for_flux(&context.namespace, Timestamp::now(), all.length())
        };
        let until = mark.window.as_ref().map(|window| format!(" until {}", window.until));
        let state = format!("suspended{}", until.unwrap_or_default());
        if own_mark(context, &read(context, switch).await?).is_none() {
            let message =
                format!("Sync is {state}, for a change to be committed: {}", context.how_to_end());
            for Target { reconciler, .. } in targets() {
                record_event(context, reconciler, "SyncSuspended", &message).await?;
            }
        }
        patch(context, switch, |resource| mark.suspend(resource, &context.id)).await?;
        targets().for_each(|it| context.pod_finished(&it.reconciler.object().to_string(), &state));
        wait(WATCH_LAG, "a GitOps tool to see its suspension").await;
    }
    Ok(())
}

/// Whether this operation has the target suspended.
pub(super) async fn is_marked(context: &Context<'_>, target: &Target) -> Result<bool, Failure> {
    let Target { reconciler, switch, .. } = target;
    let mark = own_mark(context, &read(context, switch).await?);
    Ok(mark.is_some_and(|mark| mark.covers(reconciler))
        && (switch.kind.is_argo_cd() || switch == reconciler))
}

/// A journal is a tenant's to write, so each target is derived again from the cluster.
async fn check_targets(context: &Context<'_>, all: &Suspension) -> Result<(), Failure> {
    let mut unconfirmed = Vec::new();
    for target in &all.targets {
        if !is_marked(context, target).await? {
            unconfirmed.push(target);
        }
    }
    for Target { reconciler, .. } in all.awaited() {
        if unconfirmed.is_empty() {
            break;
        }
        let Some(found) = read_reconciler(&context.api, reconciler).await? else { continue };
        let derived = suspension_targets(&context.api, &found, &context.namespace).await;
        for own in derived.map_err(|obstacle| Failure::Superseded(obstacle.to_string()))? {
            unconfirmed.retain(|it| (&it.reconciler, &it.switch) != (&own.reconciler, &own.switch));
        }
    }
    unconfirmed.first().map_or(Ok(()), |Target { reconciler, .. }| {
        let namespace = &context.namespace;
        Err(Failure::Superseded(format!("{reconciler} does not deploy to namespace {namespace}")))
    })
}

/// Ends this operation's suspension wherever it has one.
pub(crate) async fn lift(context: &Context<'_>, all: &Suspension) -> Result<(), Failure> {
    for switch in all.switches().into_iter().rev() {
        let lift = |it: &Value| Some(own_mark(context, it)?.lift(it, &context.id));
        if !patch(context, switch, lift).await? {
            continue;
        }
        managers::remove_field_manager(context, &ResourcePath::gitops(switch)).await?;
        if switch.kind.is_argo_cd() {
            wait(WATCH_LAG, "Argo CD to see that the window is gone").await;
        }
        for Target { reconciler, .. } in all.targets.iter().filter(|it| it.switch == *switch) {
            record_event(context, reconciler, "SyncResumed", "refit no longer suspends it").await?;
            // Otherwise what was held back would wait for Argo CD's next poll.
            if switch.kind.is_argo_cd() {
                request_refresh(context, reconciler).await?;
            }
        }
    }
    Ok(())
}

pub(super) async fn request_refresh(
    context: &Context<'_>,
    application: &ResourceRef,
) -> Result<(), Failure> {
    let patch = json!({"metadata": {"annotations": {REFRESH: "normal"}}});
    context.patch_existing(ResourcePath::gitops(application), Patch::Merge, patch).await
}

fn own_mark(context: &Context<'_>, resource: &Value) -> Option<Mark> {
    Mark::of(resource, &context.id, &context.namespace)
}

/// Null if it is gone.
async fn read(context: &Context<'_>, resource: &ResourceRef) -> Result<Value, Failure> {
    Ok(context.api.get_if_exists(&ResourcePath::gitops(resource)).await?.unwrap_or_default())
}

/// Returns whether there was anything to write.
async fn patch(
    context: &Context<'_>,
    resource: &ResourceRef,
    patch_for: impl Fn(&Value) -> Option<Value>,
) -> Result<bool, Failure> {
    poll_until(async || {
        let Some(patch) = patch_for(&read(context, resource).await?) else {
            return Ok(Some(false));
        };
        context.patch_existing(ResourcePath::gitops(resource), Patch::Merge, patch).await?;
        Ok(Some(true))
    })
    .await
}

async fn record_event(
    context: &Context<'_>,
    on: &ResourceRef,
    reason: &str,
    message: &str,
) -> Result<(), Failure> {
    let found: Value = unless_hidden(context.api.get(&ResourcePath::gitops(on)).await)?;
    if let Ok(meta) = parse::<Meta>(&found["metadata"]) {
        let object = InvolvedObject::new(on.kind.api_version(), &on.object().kind, &meta);
        let event = Event::new("refit", object, EventType::Normal, reason, message);
        // A caller who may not create Events there goes on without.
        let _ = event.record(&context.api).await;
    }
    Ok(())
}
