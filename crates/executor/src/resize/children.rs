//! Lists a workload's ReplicaSets, ControllerRevisions and pods.

use refit_client::{Api, ApiError, ResourcePath};
use refit_model::Kind;
use refit_model::objects::{Pod, ReplicaSet, Workload};
use refit_model::resize::{HOLD_ANNOTATION, HoldRecord};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::managers::OWNERS_ANNOTATION;

/// The objects that its selector matches, whoever owns them.
pub(super) async fn list<T: DeserializeOwned>(
    api: &Api,
    workload: &Workload,
    kind: Kind,
) -> Result<Vec<T>, ApiError> {
    let all = ResourcePath::all(kind, Some(&workload.metadata.namespace));
    api.list(kind, all.with("labelSelector", &workload.spec.selector)).await
}

pub(super) async fn replica_sets(
    api: &Api,
    workload: &Workload,
) -> Result<Vec<ReplicaSet>, ApiError> {
    if !workload.rollouts.revisions.are_replica_sets() {
        return Ok(Vec::new());
    }
    let mut sets: Vec<ReplicaSet> = list(api, workload, Kind::ReplicaSet).await?;
    sets.retain(|set| workload.controls(&set.metadata));
    Ok(sets)
}

/// The merge patches that take refit's annotations off a Deployment's ReplicaSets. The Deployment
/// copies its own to them, and `kubectl rollout undo` would copy them back.
pub(super) async fn unmark_patches(
    api: &Api,
    workload: &Workload,
) -> Result<Vec<(ResourcePath, Value)>, ApiError> {
    let marks = [HOLD_ANNOTATION, HoldRecord::ANNOTATION, OWNERS_ANNOTATION];
    let removals: Value = marks.into_iter().map(|mark| (mark, Value::Null)).collect();
    let patch = json!({"metadata": {"annotations": removals}});
    let mut sets = replica_sets(api, workload).await?;
    sets.retain(|set| marks.iter().any(|mark| set.metadata.annotation(mark).is_some()));
    Ok(sets
        .iter()
        .map(|set| (ResourcePath::at(Kind::ReplicaSet, &set.metadata), patch.clone()))
        .collect())
}

pub(super) async fn unfinished_rollout(
    api: &Api,
    workload: &Workload,
) -> Result<Option<String>, ApiError> {
    let sets = replica_sets(api, workload).await?;
    let pods: Vec<Pod> = if workload.rollouts.revisions.are_named_in_status() {
        list(api, workload, Kind::Pod).await?
    } else {
        Vec::new()
    };
    let pods: Vec<&Pod> =
        pods.iter().filter(|pod| pod.is_active() && workload.owns(pod, &sets)).collect();
    Ok(workload.unfinished_rollout(&sets, &pods))
}
