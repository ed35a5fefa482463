//! Binds a pod, provided that it is still the very version for which the node was chosen.

use std::time::Instant;

use refit_client::{Api, ApiError};
use serde_json::json;

use super::{AttemptId, PodRef, read_back};

#[derive(Debug)]
pub(crate) struct Bind {
    pub attempt: AttemptId,
    pub pod: PodRef,
    pub version: String,
    pub node: String,
    /// For metrics. They are copied here because the watch may report the bound pod before the
    /// reply comes.
    pub attempts: u32,
    pub first_attempt: Instant,
    pub last_attempt: Instant,
}

#[derive(Debug)]
pub(crate) enum BindResult {
    Bound,
    /// The pod has changed or gone, and a watch event will follow.
    Conflict,
    Failed(ApiError),
}

impl Bind {
    pub(super) async fn send(&self, api: &Api) -> BindResult {
        let metadata =
            json!({"name": self.pod.name, "uid": self.pod.uid, "resourceVersion": self.version});
        let binding = json!({"apiVersion": "v1", "kind": "Binding", "metadata": metadata, "target": {"kind": "Node", "name": self.node}});
        let Err(error) = api.create(self.pod.address().join("binding"), &binding).await else {
            return BindResult::Bound;
        };
        match read_back(api, &self.pod.address()).await {
            Ok(Some(pod))
                if pod["metadata"]["uid"] == *self.pod.uid
                    && pod["spec"]["nodeName"] == *self.node =>
            {
                BindResult::Bound
            }
            Ok(Some(pod)) if pod["metadata"]["resourceVersion"] == *self.version => {
                BindResult::Failed(error)
            }
            Ok(_) => BindResult::Conflict,
            Err(_) => BindResult::Failed(error),
        }
    }
}
