//! Reads what a workload owns.

use refit_model::Kind;
use refit_model::objects::{Pod, ReplicaSet, Workload};
use serde::de::DeserializeOwned;

use crate::api::{Address, Api, ApiError};

/// The objects that its selector matches, whoever owns them.
pub(super) async fn list<T: DeserializeOwned>(
    api: &Api,
    workload: &Workload,
    kind: Kind,
) -> Result<Vec<T>, ApiError> {
    let all = Address::all(kind, Some(&workload.metadata.namespace));
    api.list(kind, all.with("labelSelector", &workload.spec.selector)).await
}

pub(super) async fn replica_sets(
    api: &Api,
    workload: &Workload,
) -> Result<Vec<ReplicaSet>, ApiError> {
    if workload.kind != Kind::Deployment {
        return Ok(Vec::new());
    }
    let mut sets: Vec<ReplicaSet> = list(api, workload, Kind::ReplicaSet).await?;
    sets.retain(|set| workload.controls(&set.metadata));
    Ok(sets)
}

/// A Deployment copies its annotations to its ReplicaSet, and `rollout undo` copies them back.
pub(super) async fn marked_sets(
    api: &Api,
    workload: &Workload,
    mark: &str,
) -> Result<Vec<Address>, ApiError> {
    let sets = replica_sets(api, workload).await?;
    let marked = sets.iter().filter(|set| set.metadata.annotation(mark).is_some());
    Ok(marked.map(|set| Address::at(Kind::ReplicaSet, &set.metadata)).collect())
}

pub(super) async fn unfinished_rollout(
    api: &Api,
    workload: &Workload,
) -> Result<Option<String>, ApiError> {
    let sets = replica_sets(api, workload).await?;
    let pods: Vec<Pod> = if workload.kind == Kind::StatefulSet {
        list(api, workload, Kind::Pod).await?
    } else {
        Vec::new()
    };
    let pods: Vec<&Pod> =
        pods.iter().filter(|pod| pod.is_active() && workload.owns(pod, &sets)).collect();
    Ok(workload.unfinished_rollout(&sets, &pods))
}
