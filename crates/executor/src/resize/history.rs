//! Gives a resized Deployment a revision of the old size, for `kubectl rollout history` and `undo`.
//!
//! The live ReplicaSet takes the new template, so one without pods stands for the old. The controller
//! then gives the live one the next revision number.

use refit_client::ApiError;
use refit_model::Kind;
use refit_model::objects::{ReplicaSet, TEMPLATE_HASH_LABEL, Workload};
use refit_model::resize::CHANGE_CAUSE;
use serde_json::{Value, json};

use super::workload::WorkloadPatcher;
use crate::context::Failure;

const REVISION: &str = "deployment.kubernetes.io/revision";

/// The annotations that make another of the `sets` the revision before `live`'s next.
pub(super) fn as_previous(live: &ReplicaSet, sets: &[ReplicaSet]) -> Value {
    let latest = sets.iter().filter_map(ReplicaSet::revision).max().unwrap_or(1);
    json!({REVISION: latest.to_string(), CHANGE_CAUSE: live.metadata.annotation(CHANGE_CAUSE)})
}

/// Copies `live`, which still has the old size, with no replicas. A refusal costs only the revision.
pub(super) async fn add_previous(
    patcher: &WorkloadPatcher<'_>,
    deployment: &Workload,
    live: &ReplicaSet,
) -> Result<(), Failure> {
    let context = patcher.context;
    // Typed objects drop fields, so the copy is made from the raw one.
    let named = format!("metadata.name={}", live.metadata.name);
    let found =
        context.api.list_raw(context.all(Kind::ReplicaSet).with("fieldSelector", named)).await?;
    let Some(raw) = found.first() else { return Ok(()) };

    match context
        .create(context.all(Kind::ReplicaSet), previous(raw, deployment, &context.id))
        .await
    {
        Err(Failure::Api(error @ ApiError::Refused(_))) if !error.may_pass() => {
            context.note(format!(
                "{} gained no revision, so go back with `refit undo` and not `kubectl rollout undo`: {error}",
                deployment.object()
            ));
            Ok(())
        }
        created => created.map(drop),
    }
}

/// The controller matches templates without their hash label, so any unique value will do for it.
fn previous(live: &Value, deployment: &Workload, operation: &str) -> Value {
    let (hash, metadata) = (operation.replace('-', ""), &live["metadata"]);
    let mut set = json!({
        "apiVersion": Kind::ReplicaSet.api_version(),
        "kind": Kind::ReplicaSet.name(),
        "metadata": {
            "name": format!("{}-{hash}", deployment.metadata.name),
            "labels": metadata["labels"],
            "annotations": metadata["annotations"],
            "ownerReferences": [{
                "apiVersion": deployment.kind.api_version(),
                "kind": deployment.kind.name(),
                "name": deployment.metadata.name,
                "uid": deployment.metadata.uid,
                "controller": true,
            }],
        },
        "spec": live["spec"],
    });
    set["metadata"]["labels"][TEMPLATE_HASH_LABEL] = json!(hash);
    set["spec"]["selector"]["matchLabels"][TEMPLATE_HASH_LABEL] = json!(hash);
    set["spec"]["template"]["metadata"]["labels"][TEMPLATE_HASH_LABEL] = json!(hash);
    set["spec"]["replicas"] = 0.into();
    set
}
