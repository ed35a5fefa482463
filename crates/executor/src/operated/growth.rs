//! Gives a custom resource a larger volume size, without a restart of its pods.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use refit_client::{Patch, wait};
use refit_model::objects::{PersistentVolumeClaim, Workload};
use refit_model::operated::{Task, VolumeSizes};
use refit_model::{Kind, ObjectRef, words};
use serde_json::json;

use super::pause::WATCH_LAG;
use super::writer::ResourceWriter;
use super::{wait_going, write_sizes};
use crate::context::{Direction, Failure, poll_until};
use crate::expand::OrphanedObjects;
use crate::managers;

/// After this long refit asks for the size in the claims itself.
const OPERATOR_TIMEOUT: Duration = Duration::from_mins(1);
const RETENTION: &str = "persistentVolumeClaimRetentionPolicy";
/// On a StatefulSet whose `whenDeleted` was `Delete`, until it has been deleted.
const RETAINED_MARK: &str = "refit.dev/claims-retained-by";

pub(super) async fn leave_to_operator(
    writer: &ResourceWriter<'_>,
    task: &Task,
    claims: &VolumeSizes,
) -> Result<(), Failure> {
    let context = writer.context;
    writer.update(|found, json| write_sizes(task, found, json)).await?;
    let requested = poll_until(async || {
        let all: Vec<PersistentVolumeClaim> = context.list(Kind::PersistentVolumeClaim).await?;
        let lags = |claim: &PersistentVolumeClaim| {
            claims.get(&claim.metadata.name).is_some_and(|size| claim.requested() < *size)
        };
        Ok((!all.iter().any(lags)).then_some(()))
    });
    tokio::time::timeout(OPERATOR_TIMEOUT, requested).await.unwrap_or_else(|_| {
        let operator = &writer.adapter.operator;
        context.note(format!("{operator} did not grow the claims within a minute, so refit did"));
        Ok(())
    })
}

/// An operator that finds a StatefulSet with the old claim template, and the new size in its
/// resource, deletes the set with its pods. So the size is written only once the sets are gone.
pub(super) async fn recreate(
    writer: &ResourceWriter<'_>,
    task: &Task,
    sizes: &VolumeSizes,
    names: &BTreeSet<String>,
) -> Result<(), Failure> {
    let (context, mut uids) = (writer.context, BTreeMap::new());
    let is_stale = |set: &Workload| {
        set.spec.volume_claim_templates.iter().any(|template| {
            sizes.get(&template.metadata.name).is_some_and(|size| template.requested() < *size)
        })
    };
    let lost_pause =
        || Failure::Step(format!("something else has paused or unpaused {}", writer.object()));

    if !writer.pause(names).await? {
        return Err(lost_pause());
    }
    // A reconciliation that began before the pause may make a set again, so look twice.
    let mut has_settled = false;
    poll_until(async || {
        let mut stale = find_sets(writer, names).await?;
        stale.retain(is_stale);
        for set in stale.iter().filter(|set| !set.metadata.is_terminating()) {
            context.begin_step(set.object(), "delete it, leaving its pods and claims".to_owned());
            uids.extend(delete_orphaning(writer, set).await?);
        }
        let is_gone = std::mem::replace(&mut has_settled, stale.is_empty()) && stale.is_empty();
        if stale.is_empty() && !is_gone {
            wait(WATCH_LAG, "the operator to settle").await;
        }
        Ok(is_gone.then_some(()))
    })
    .await?;

    context.begin_step(writer.object(), "set the size, and lift the pause".to_owned());
    let finish = writer.update(|found, json| {
        if !found.is_paused() {
            return Err(lost_pause());
        }
        found.remove_pause(json);
        write_sizes(task, found, json)
    });
    finish.await?;

    let sets = await_sets(writer, names, Direction::Forward).await?;
    for set in &sets {
        let now = OrphanedObjects::list(context, set, &[]).await?.uids();
        uids.retain(|name, uid| now.get(name) != Some(uid));
    }
    if !uids.is_empty() {
        let lost = words::list(uids.keys());
        context.note_problem(format!("something deleted {lost} while its StatefulSet was away"));
    }
    for set in sets.iter().filter(|set| is_stale(set)) {
        context.note_problem(format!("{} is back with the old claim template", set.object()));
    }
    Ok(())
}

/// Those that exist. A journal may name any, so one that is not the resource's is an error.
async fn find_sets(
    writer: &ResourceWriter<'_>,
    names: &BTreeSet<String>,
) -> Result<Vec<Workload>, Failure> {
    let (found, mut sets) = (writer.get().await?, Vec::new());
    for name in names {
        let Some(set) = writer.context.get::<Workload>(Kind::StatefulSet, name).await? else {
            continue;
        };
        if !found.components().iter().any(|component| component.owns(&set)) {
            let (set, resource) = (set.object(), writer.object());
            return Err(Failure::Superseded(format!("{set} does not belong to {resource}")));
        }
        sets.push(set);
    }
    Ok(sets)
}

/// Takes one step towards the set's deletion. Returns the UIDs of its pods and claims.
async fn delete_orphaning(
    writer: &ResourceWriter<'_>,
    set: &Workload,
) -> Result<BTreeMap<String, String>, Failure> {
    let (context, meta) = (writer.context, &set.metadata);
    let orphans = OrphanedObjects::list(context, set, &[]).await?;
    let path = context.one(Kind::StatefulSet, &meta.name);
    if orphans.protect().await? || !set.is_observed() {
        return Ok(orphans.uids());
    }
    if set.spec.persistent_volume_claim_retention_policy["whenDeleted"] == "Delete" {
        // Its controller could make it a claim's owner again after the claim was orphaned.
        let annotations = json!({RETAINED_MARK: context.id});
        let metadata =
            json!({"resourceVersion": meta.resource_version, "annotations": annotations});
        let patch = json!({"metadata": metadata, "spec": {RETENTION: {"whenDeleted": "Retain"}}});
        context.patch(path, Patch::Merge, patch).await?;
    } else {
        let preconditions = json!({"uid": meta.uid, "resourceVersion": meta.resource_version});
        let options = json!({"propagationPolicy": "Orphan", "preconditions": preconditions});
        context.delete_with(path, options).await?;
    }
    Ok(orphans.uids())
}

/// Waits until the sets exist and own their pods, and then removes every trace of their deletion.
pub(super) async fn await_sets(
    writer: &ResourceWriter<'_>,
    names: &BTreeSet<String>,
    direction: Direction,
) -> Result<Vec<Workload>, Failure> {
    let context = writer.context;
    if names.is_empty() {
        return Ok(Vec::new());
    }
    let object = ObjectRef::new(Kind::StatefulSet, &context.namespace, &words::list(names));
    context.begin_step(object, format!("wait for {} to create it", writer.adapter.operator));
    let are_back = poll_until(async || {
        let sets = find_sets(writer, names).await?;
        let is_back = |set: &Workload| !set.metadata.is_terminating() && set.is_observed();
        Ok((sets.len() == names.len() && sets.iter().all(is_back)).then_some(sets))
    });
    let sets = wait_going(context, direction, are_back).await?;
    for set in &sets {
        let path = context.one(Kind::StatefulSet, &set.metadata.name);
        if set.metadata.annotation(RETAINED_MARK).is_some() {
            let metadata = json!({"uid": set.metadata.uid, "annotations": {RETAINED_MARK: null}});
            let patch =
                json!({"metadata": metadata, "spec": {RETENTION: {"whenDeleted": "Delete"}}});
            context.patch(path.clone(), Patch::Merge, patch).await?;
        }
        managers::remove_field_manager(context, &path).await?;
        OrphanedObjects::list(context, set, &[]).await?.unprotect().await?;
    }
    Ok(sets)
}
