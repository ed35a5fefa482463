//! Deletes a preemption's victims. Like kube-scheduler it does not use the Eviction API, as
//! preemption may override a PodDisruptionBudget.

use jiff::Timestamp;
use refit_client::{Api, ApiError, Patch};
use refit_engine::PodId;
use serde_json::{Value, json};

use super::PodRef;

#[derive(Debug)]
pub(crate) struct Eviction {
    pub scheduler: String,
    /// For each victim's Event.
    pub note: String,
    pub victims: Vec<Victim>,
}

#[derive(Debug)]
pub(crate) struct Victim {
    pub id: PodId,
    pub pod: PodRef,
    pub generation: Option<i64>,
}

impl Eviction {
    pub(super) async fn evict(
        &self,
        api: &Api,
        Victim { pod, generation, .. }: &Victim,
    ) -> Result<(), ApiError> {
        let condition = json!({
            "type": "DisruptionTarget",
            "status": "True",
            "reason": "PreemptionByScheduler",
            "message": format!("{}: preempting to accommodate a higher priority pod", self.scheduler),
            "lastTransitionTime": format!("{:.0}", Timestamp::now()),
            "observedGeneration": generation,
        });
        let patch = json!({"metadata": {"uid": pod.uid}, "status": {"conditions": [condition]}});
        // Each of these is how a write fails if the pod has gone, or another has its name.
        match api.patch(pod.address().join("status"), Patch::Strategic, &patch).await {
            Err(error) if !(error.is_not_found() || error.is_conflict() || error.is_invalid()) => {
                return Err(error);
            }
            _ => {}
        }
        match api.delete(pod.address(), &pod.uid).await {
            // The preemptor would wait in vain for a victim that is still there.
            Err(conflict) if conflict.is_conflict() => {
                let now: Option<Value> = api.get_if_exists(&pod.address()).await?;
                let stays = now.is_some_and(|now| now["metadata"]["uid"] == *pod.uid);
                if stays { Err(conflict) } else { Ok(()) }
            }
            deleted => deleted,
        }
    }
}
