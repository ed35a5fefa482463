//! Makes the controller count the resized pods as pods of the new template, so that it replaces
//! none.

use std::collections::BTreeSet;
use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use refit_client::{Patch, wait};
use refit_model::Kind;
use refit_model::objects::{ControllerRevision, Pod, REVISION_LABEL, ReplicaSet, Workload};
use refit_model::resize::{CHANGE_CAUSE, Hold, Sizes};
use refit_model::workload::{RevisionLabel, Revisions};
use serde_json::{Value, json};

use super::workload::WorkloadPatcher;
use super::{children, history, takeover};
use crate::context::{Direction, Failure, poll_until};

pub(super) async fn adopt(
    patcher: &WorkloadPatcher<'_>,
    hold: &Hold,
    direction: Direction,
) -> Result<(), Failure> {
    let workload = patcher.get().await?;
    if !patcher.is_ours(&workload) {
        return without_hold(patcher, direction).await;
    }
    match (workload.rollouts.revisions, patcher.change.takeover.as_deref()) {
        (Revisions::ReplicaSets, Some(taken)) => {
            poll_until(async || takeover::align_replica_sets(patcher, taken, direction).await).await
        }
        (Revisions::ReplicaSets, None) => {
            let mut has_added_revision = false;
            poll_until(async || align_replica_sets(patcher, &mut has_added_revision).await).await
        }
        (Revisions::ControllerRevisions(label), _) => {
            poll_until(async || relabel_pods(patcher, label, hold, direction).await).await?;
            match hold.partition() {
                0 => Ok(()),
                below => {
                    poll_until(async || takeover::set_current_revision(patcher, below).await).await
                }
            }
        }
    }
}

/// The hold is gone if an earlier run released it, a rollback has no template to restore, or
/// someone else has written the same size or removed the hold.
async fn without_hold(patcher: &WorkloadPatcher<'_>, direction: Direction) -> Result<(), Failure> {
    if direction != Direction::Forward {
        return Ok(());
    }
    let workload = patcher.observed().await?;
    patcher.expect_new_template(&workload)?;
    match patcher.expect_stable(&workload).await {
        Err(Failure::Superseded(_)) if !patcher.uses_operator_hold() => {
            let object = workload.object();
            patcher.context.note_problem(format!(
                "{object} got the new size from someone else, or lost its hold, so it rolls out as usual"
            ));
            Ok(())
        }
        checked => checked,
    }
}

/// One write at a time, each seen by the controllers before the next.
///
/// A Deployment's current ReplicaSet is the oldest whose template equals its own. So any other that
/// happens to hold the new template gets the old sizes instead, and becomes the previous revision.
async fn align_replica_sets(
    patcher: &WorkloadPatcher<'_>,
    has_added_revision: &mut bool,
) -> Result<Option<()>, Failure> {
    let Some((workload, sets)) = observed_replica_sets(patcher).await? else { return Ok(None) };
    let change = patcher.change;
    let is_resizable = |set: &ReplicaSet| change.foreign_edit(&set.spec.template).is_none();
    let live = match sets.iter().filter(|set| set.wants_pods()).collect::<Vec<_>>()[..] {
        [] => sets.iter().filter(|set| is_resizable(set)).max_by_key(|set| set.revision()),
        [only] if is_resizable(only) => Some(only),
        _ => return Err(patcher.superseded("has come to run pods of another revision")),
    };
    let Some(live) = live else { return Ok(Some(())) };

    let has_new_template = |set: &ReplicaSet| set.spec.template.same_as(&workload.spec.template);
    let others = || sets.iter().filter(|set| set.metadata.name != live.metadata.name);
    // Where `from` equals `to`, no write could make the two differ.
    if let Some(duplicate) = others().find(|set| has_new_template(set) && change.from != change.to)
    {
        set_sizes(patcher, duplicate, &change.from, history::as_previous(live, &sets)).await?;
    } else if !change.to.are_set_in(&live.spec.template.spec) {
        // Only once, as the revision history limit may have the controller delete it again.
        if !*has_added_revision
            && !others().any(|set| set.spec.template.same_as(&live.spec.template))
        {
            history::add_previous(patcher, &workload, live).await?;
            *has_added_revision = true;
            return Ok(None);
        }
        set_sizes(patcher, live, &change.to, json!({CHANGE_CAUSE: patcher.change_cause()})).await?;
    } else if has_new_template(live) {
        return Ok(Some(()));
    } else {
        return Err(Failure::Step(format!(
            "admission gave ReplicaSet {} a different template",
            live.metadata.name
        )));
    }
    Ok(None)
}

/// The Deployment and its ReplicaSets, if their controllers have seen the latest of each.
pub(super) async fn observed_replica_sets(
    patcher: &WorkloadPatcher<'_>,
) -> Result<Option<(Workload, Vec<ReplicaSet>)>, Failure> {
    let workload = patcher.observed().await?;
    patcher.expect_new_template(&workload)?;
    let sets = children::replica_sets(&patcher.context.api, &workload).await?;
    let is_observed = |set: &ReplicaSet| set.status.observed_generation >= set.metadata.generation;
    Ok(sets.iter().all(is_observed).then_some((workload, sets)))
}

pub(super) async fn set_sizes(
    patcher: &WorkloadPatcher<'_>,
    set: &ReplicaSet,
    sizes: &Sizes,
    annotations: Value,
) -> Result<(), Failure> {
    let mut patch = set.template_patch(sizes);
    patch["metadata"] =
        json!({"resourceVersion": set.metadata.resource_version, "annotations": annotations});
    let address = patcher.context.one(Kind::ReplicaSet, &set.metadata.name);
    patcher.context.patch(address, Patch::Strategic, patch).await.map(drop)
}

/// Done once the controller itself counts every pod as updated: only then has its cache seen the
/// labels.
async fn relabel_pods(
    patcher: &WorkloadPatcher<'_>,
    label: RevisionLabel,
    hold: &Hold,
    direction: Direction,
) -> Result<Option<()>, Failure> {
    let workload = patcher.observed().await?;
    patcher.expect_new_template(&workload)?;
    let Some((current, mut resizable)) = revisions(patcher, &workload, label).await? else {
        return Ok(None);
    };
    let takeover = patcher.change.takeover.as_deref();
    resizable.extend(hold.original_revision().filter(|_| takeover.is_none()).map(str::to_owned));

    let mut pods: Vec<Pod> = children::list(&patcher.context.api, &workload, Kind::Pod).await?;
    pods.retain(|pod| workload.controls(&pod.metadata));
    // Relabelling a pod of any other revision would hide a change, such as a new image.
    let is_foreign = |pod: &Pod| pod.revision() != current && !resizable.contains(pod.revision());
    if takeover.is_none() && pods.iter().any(|pod| pod.is_active() && is_foreign(pod)) {
        return Err(patcher.superseded("has come to run pods of another revision"));
    }
    let wanted = |pod: &Pod| {
        let Some(takeover) = takeover else { return Some(&current) };
        if is_foreign(pod) || takeover.unadopted.contains(pod.name()) {
            return None;
        }
        let earlier = takeover.pod_revisions.get(&pod.metadata.uid);
        earlier
            .filter(|it| direction != Direction::Forward && resizable.contains(*it))
            .or(Some(&current))
    };
    let outdated: Vec<(&Pod, &String)> = pods
        .iter()
        .filter_map(|pod| Some((pod, wanted(pod).filter(|label| *label != pod.revision())?)))
        .collect();
    if !outdated.is_empty() {
        let patches = stream::iter(outdated).map(|(pod, label)| relabel(patcher, pod, label));
        return patches.buffer_unordered(32).try_collect::<()>().await.map(|()| None);
    }

    let (updated, others): (Vec<&Pod>, Vec<&Pod>) =
        pods.iter().partition(|pod| pod.revision() == current);
    let all_counted = |workload: &Workload, leaving| {
        workload.status.updated_replicas + others.len() + leaving >= workload.status.replicas
    };
    if all_counted(&workload, 0) {
        return Ok(Some(()));
    }
    // A StatefulSet never counts a terminating pod as updated, and one may linger for long. The
    // pause gives its cache the time that the count would otherwise prove.
    let leaving = match label {
        RevisionLabel::Name => updated.iter().filter(|pod| pod.metadata.is_terminating()).count(),
        RevisionLabel::Hash => 0,
    };
    if all_counted(&workload, leaving) {
        wait(Duration::from_secs(3), "the controller to see the new labels").await;
        return Ok(all_counted(&patcher.observed().await?, leaving).then_some(()));
    }
    Ok(None)
}

/// The label of the current revision, and the labels of all revisions that differ from it only in
/// size. They are read and never computed, because the hash is internal to the controller.
async fn revisions(
    patcher: &WorkloadPatcher<'_>,
    workload: &Workload,
    label: RevisionLabel,
) -> Result<Option<(String, BTreeSet<String>)>, Failure> {
    let mut revisions: Vec<ControllerRevision> =
        children::list(&patcher.context.api, workload, Kind::ControllerRevision).await?;
    revisions.retain(|revision| workload.controls(&revision.metadata));
    let label_of = |revision: &ControllerRevision| revision.pod_label(label).to_owned();
    let current = match label {
        RevisionLabel::Name => Some(workload.status.update_revision.clone()),
        RevisionLabel::Hash => {
            revisions.iter().max_by_key(|revision| revision.revision).map(label_of)
        }
    };
    revisions.retain(|it| it.template().is_some_and(|it| patcher.change.is_same_release(&it)));
    Ok(current.map(|current| (current, revisions.iter().map(label_of).collect())))
}

async fn relabel(patcher: &WorkloadPatcher<'_>, pod: &Pod, revision: &str) -> Result<(), Failure> {
    let patch =
        json!({"metadata": {"uid": pod.metadata.uid, "labels": {REVISION_LABEL: revision}}});
    patcher
        .context
        .patch_existing(patcher.context.one(Kind::Pod, pod.name()), Patch::Merge, patch)
        .await
}
