//! Deletes a preemption's victims. Like kube-scheduler it does not use the Eviction API, as
//! preemption may override a PodDisruptionBudget.

use jiff::Timestamp;
use refit_client::{Api, ApiError, Patch};
use refit_engine::PodId;
use serde_json::{Value, json};

use super::{PodRef, read_back};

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
        let Err(error) = api.delete(pod.address(), &pod.uid).await else { return Ok(()) };
        // If a deletion that landed counted as failed, the preemptor would take a second victim.
        let is_leaving = |now: Value| {
            now["metadata"]["uid"] != *pod.uid || now["metadata"]["deletionTimestamp"].is_string()
        };
        match read_back(api, &pod.address()).await.map(|now| now.is_none_or(is_leaving)) {
            Ok(true) => Ok(()),
            _ => Err(error),
        }
    }
}
