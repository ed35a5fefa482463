//! What a plan predicts for the pods of one node.

use serde::{Deserialize, Serialize};

use crate::ObjectRef;
use crate::plan::Prediction;

#[derive(Debug, Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Change {
    pub object: ObjectRef,
    /// Only a few pods move, to make room for a resize.
    pub makes_room: bool,
    pub pods: Vec<PodMove>,
}

#[derive(Debug, Clone, Serialize)]
pub struct PodMove {
    /// `namespace/name`
    pub pod: String,
    pub method: Method,
    /// Where its replacement would go. The scheduler may choose another node that fits.
    pub node: Option<String>,
    /// It is its owner's last ready pod, and stops before its replacement starts.
    pub downtime: bool,
    /// Its replacement stays Pending until this node is uncordoned.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub pending: bool,
}

impl PodMove {
    /// Whether a replacement starts on another node.
    pub fn moves(&self) -> bool {
        matches!(self.method, Method::StartFirst | Method::StopFirst | Method::Evict)
            && !self.pending
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Method {
    Blocked,
    /// It is evicted, and nothing replaces it.
    Remove,
    /// It stops, and then its replacement is waited for.
    StopFirst,
    /// It is evicted, and its replacement is not waited for.
    Evict,
    /// The drain waits for it to complete.
    Wait,
    /// It is evicted once its replacement serves.
    StartFirst,
    /// It is a DaemonSet pod or a static pod.
    Stay,
}

impl Prediction for Change {
    fn object(&self) -> &ObjectRef {
        &self.object
    }

    fn is_empty(&self) -> bool {
        false
    }
}
