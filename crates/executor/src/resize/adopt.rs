//! Makes the controller take the resized pods for pods of the new template.

use std::collections::BTreeSet;
use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use refit_client::Patch;
use refit_model::Kind;
use refit_model::objects::{ControllerRevision, Pod, REVISION_LABEL, ReplicaSet, Workload};
use refit_model::resize::{CHANGE_CAUSE, Hold, Sizes};
use refit_model::workload::{RevisionLabel, Revisions};
use serde_json::{Value, json};

use super::workload::Target;
use super::{children, history};
use crate::context::{Direction, Failure, poll_until};

pub(super) async fn adopt(
    target: &Target<'_>,
    hold: &Hold,
    direction: Direction,
) -> Result<(), Failure> {
    let workload = target.get().await?;
    if !target.is_ours(&workload) {
        return without_hold(target, direction).await;
    }
    match workload.rollouts.revisions {
        Revisions::ReplicaSets => {
            let mut has_added_revision = false;
            poll_until(async || align_replica_sets(target, &mut has_added_revision).await).await
        }
        Revisions::ControllerRevisions(label) => {
            poll_until(async || relabel_pods(target, label, hold.original_revision()).await).await
        }
    }
}

/// An earlier run got past the release, a rollback has no template to put back, or someone else has
/// written the same size or removed the hold.
async fn without_hold(target: &Target<'_>, direction: Direction) -> Result<(), Failure> {
    if direction != Direction::Forward {
        return Ok(());
    }
    let workload = target.observed().await?;
    target.expect_new_template(&workload)?;
    match target.expect_settled(&workload).await {
        Err(Failure::Superseded(_)) if !target.is_operators() => {
            let object = workload.object();
            target.context.note_problem(format!(
                "{object} got the new size from someone else, or lost its hold, so it rolls out as usual"
            ));
            Ok(())
        }
        settled => settled,
    }
}

/// One write at a time, each seen by the controllers before the next.
///
/// A Deployment's current ReplicaSet is the oldest whose template equals its own. So any other that
/// happens to hold the new template gets the old sizes instead, and becomes the previous revision.
async fn align_replica_sets(
    target: &Target<'_>,
    has_added_revision: &mut bool,
) -> Result<Option<()>, Failure> {
    let (workload, change) = (target.observed().await?, target.change);
    target.expect_new_template(&workload)?;
    let sets = children::replica_sets(&target.context.api, &workload).await?;
    if sets.iter().any(|set| set.status.observed_generation < set.metadata.generation) {
        return Ok(None);
    }
    let is_resizable = |set: &ReplicaSet| {
        let template = &set.spec.template;
        template.fingerprint(&change.to) == change.fingerprint
            && (change.from.hold_in(&template.spec) || change.to.hold_in(&template.spec))
    };
    let live = match sets.iter().filter(|set| set.wants_pods()).collect::<Vec<_>>()[..] {
        [] => sets.iter().filter(|set| is_resizable(set)).max_by_key(|set| set.revision()),
        [only] if is_resizable(only) => Some(only),
        _ => return Err(target.superseded("has come to run pods of another revision")),
    };
    let Some(live) = live else { return Ok(Some(())) };

    let has_new_template = |set: &ReplicaSet| set.spec.template.same_as(&workload.spec.template);
    let others = || sets.iter().filter(|set| set.metadata.name != live.metadata.name);
    // Where `from` equals `to`, no write could make the two differ.
    if let Some(twin) = others().find(|set| has_new_template(set) && change.from != change.to) {
        set_sizes(target, twin, &change.from, history::as_previous(live, &sets)).await?;
    } else if !change.to.hold_in(&live.spec.template.spec) {
        // Only once, as the revision history limit may have the controller delete it again.
        if !*has_added_revision
            && !others().any(|set| set.spec.template.same_as(&live.spec.template))
        {
            history::add_previous(target, &workload, live).await?;
            *has_added_revision = true;
            return Ok(None);
        }
        set_sizes(target, live, &change.to, json!({CHANGE_CAUSE: target.change_cause()})).await?;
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

async fn set_sizes(
    target: &Target<'_>,
    set: &ReplicaSet,
    sizes: &Sizes,
    annotations: Value,
) -> Result<(), Failure> {
    let mut patch = set.template_patch(sizes);
    patch["metadata"] =
        json!({"resourceVersion": set.metadata.resource_version, "annotations": annotations});
    let address = target.context.one(Kind::ReplicaSet, &set.metadata.name);
    target.context.patch(address, Patch::Strategic, patch).await.map(drop)
}

/// Done once the controller itself counts every pod as updated: only then has its cache seen the
/// labels.
async fn relabel_pods(
    target: &Target<'_>,
    label: RevisionLabel,
    original_revision: Option<&str>,
) -> Result<Option<()>, Failure> {
    let workload = target.observed().await?;
    target.expect_new_template(&workload)?;
    let Some((current, mut resizable)) = revisions(target, &workload, label).await? else {
        return Ok(None);
    };
    resizable.extend(original_revision.map(str::to_owned));

    let mut pods: Vec<Pod> = children::list(&target.context.api, &workload, Kind::Pod).await?;
    pods.retain(|pod| workload.controls(&pod.metadata));
    let outdated: Vec<&Pod> = pods.iter().filter(|pod| pod.revision() != current).collect();
    // Relabelling a pod of any other revision would hide a change, such as a new image.
    if outdated.iter().any(|pod| pod.is_active() && !resizable.contains(pod.revision())) {
        return Err(target.superseded("has come to run pods of another revision"));
    }
    if !outdated.is_empty() {
        let patches = stream::iter(outdated).map(|pod| relabel(target, pod, &current));
        return patches.buffer_unordered(32).try_collect::<()>().await.map(|()| None);
    }

    let all_counted = |workload: &Workload, leaving| {
        workload.status.updated_replicas + leaving >= workload.status.replicas
    };
    if all_counted(&workload, 0) {
        return Ok(Some(()));
    }
    // A StatefulSet never counts a terminating pod as updated, and one may linger for long. The
    // pause gives its cache the time that the count would otherwise prove.
    let leaving = match label {
        RevisionLabel::Name => pods.iter().filter(|pod| pod.metadata.is_terminating()).count(),
        RevisionLabel::Hash => 0,
    };
    if all_counted(&workload, leaving) {
        tokio::time::sleep(Duration::from_secs(3)).await;
        return Ok(all_counted(&target.observed().await?, leaving).then_some(()));
    }
    Ok(None)
}

/// The label of the current revision, and those of all that differ from it in size alone. They are
/// read, never computed: the hash is the controller's business.
async fn revisions(
    target: &Target<'_>,
    workload: &Workload,
    label: RevisionLabel,
) -> Result<Option<(String, BTreeSet<String>)>, Failure> {
    let mut revisions: Vec<ControllerRevision> =
        children::list(&target.context.api, workload, Kind::ControllerRevision).await?;
    revisions.retain(|revision| workload.controls(&revision.metadata));
    let label_of = |revision: &ControllerRevision| revision.pod_label(label).to_owned();
    let current = match label {
        RevisionLabel::Name => Some(workload.status.update_revision.clone()),
        RevisionLabel::Hash => {
            revisions.iter().max_by_key(|revision| revision.revision).map(label_of)
        }
    };
    let change = target.change;
    revisions.retain(|revision| {
        revision
            .template()
            .is_some_and(|template| template.fingerprint(&change.to) == change.fingerprint)
    });
    Ok(current.map(|current| (current, revisions.iter().map(label_of).collect())))
}

async fn relabel(target: &Target<'_>, pod: &Pod, revision: &str) -> Result<(), Failure> {
    let patch =
        json!({"metadata": {"uid": pod.metadata.uid, "labels": {REVISION_LABEL: revision}}});
    target
        .context
        .patch_existing(target.context.one(Kind::Pod, pod.name()), Patch::Merge, patch)
        .await
}
