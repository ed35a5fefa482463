//! Evicts a pod that a drain detached and then abandoned, once its ReplicaSet has been retired.
//!
//! No rollout sees such a pod, so it would serve the old release beside the new. Garbage collection
//! cannot do this safely: the only objects that a rollout deletes are old pods, and it deletes those
//! that are not ready before any new pod is available.

use std::time::Duration;

use refit_client::{Api, ApiError, ResourcePath};
use refit_model::Kind;
use refit_model::drain::{DETACH_LABEL, Detachment};
use refit_model::objects::{Pod, REVISION_LABEL, ReplicaSet, Workload};
use serde_json::json;
use tokio::time::sleep;
use tracing::warn;

use crate::events::Subject;
use crate::leader::Leader;

const CHECK_EVERY: Duration = Duration::from_secs(15);

pub(crate) async fn run(leader: &Leader<'_>) {
    // It leaves out the pods of all the usual controllers, so the list is short.
    let selector = format!("!{DETACH_LABEL},!{REVISION_LABEL},!batch.kubernetes.io/job-name");
    let address = ResourcePath::all(Kind::Pod, None).with("labelSelector", selector);
    loop {
        match leader.api.list::<Pod>(Kind::Pod, address.clone()).await {
            Ok(pods) => {
                for pod in pods.iter().filter(|pod| pod.is_active()) {
                    if let Err(error) = evict_if_superseded(leader, pod).await {
                        warn!(pod = pod.key(), %error, "cannot evict a detached pod");
                    }
                }
            }
            Err(error) => warn!(%error, "cannot look for detached pods"),
        }
        sleep(CHECK_EVERY).await;
    }
}

async fn evict_if_superseded(leader: &Leader<'_>, pod: &Pod) -> Result<(), ApiError> {
    let Some(how) = Detachment::of(pod) else { return Ok(()) };
    if !is_superseded(leader.api, &pod.metadata.namespace, &how).await? {
        return Ok(());
    }
    let eviction = json!({
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"name": pod.name()},
        "deleteOptions": {"preconditions": {"uid": pod.metadata.uid}},
    });
    leader
        .api
        .create(ResourcePath::at(Kind::Pod, &pod.metadata).join("eviction"), &eviction)
        .await?;
    let message = format!(
        "Evicted: a drain left it detached, and {} no longer runs its revision",
        how.source()
    );
    leader
        .normal_event(&Subject::of(Kind::Pod, &pod.metadata), "DetachedPodEvicted", &message)
        .await;
    Ok(())
}

/// The pod's ReplicaSet would have removed it by now, and the Deployment does not need it.
async fn is_superseded(api: &Api, namespace: &str, how: &Detachment) -> Result<bool, ApiError> {
    if how.label.is_some() {
        // Another owner's readiness cannot be read, but it scales a ReplicaSet down only when it can.
        let named = ResourcePath::all(Kind::ReplicaSet, Some(namespace))
            .with("fieldSelector", format!("metadata.name={}", how.deployment));
        let sets: Vec<ReplicaSet> = api.list(Kind::ReplicaSet, named).await?;
        return Ok(!sets.iter().any(ReplicaSet::wants_pods));
    }
    let address = ResourcePath::one(Kind::Deployment, namespace, &how.deployment);
    let Some(deployment) = api.get_if_exists::<Workload>(&address).await? else { return Ok(false) };
    let address = ResourcePath::all(Kind::ReplicaSet, Some(namespace))
        .with("labelSelector", format!("{DETACH_LABEL}={}", how.hash));
    let sets: Vec<ReplicaSet> = api.list(Kind::ReplicaSet, address).await?;
    Ok(deployment.is_observed()
        && deployment.status.available_replicas >= deployment.desired_replicas()
        && !sets.iter().any(|set| deployment.controls(&set.metadata) && set.wants_pods()))
}
