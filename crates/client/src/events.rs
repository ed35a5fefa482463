//! Kubernetes Events, which tell whoever runs `kubectl describe` what refit has done to an object.

use std::time::Duration;

use jiff::Timestamp;
use refit_model::Kind;
use refit_model::objects::Meta;
use serde_json::{Value, json};
use tokio::time::timeout;

use crate::api::{Api, ApiError, ResourcePath};

const WRITE_TIMEOUT: Duration = Duration::from_secs(3);
const LONGEST_MESSAGE: usize = 1000;

#[derive(Debug, Clone, Copy)]
pub enum EventType {
    Normal,
    Warning,
}

/// What an Event is about.
#[derive(Clone)]
pub struct InvolvedObject {
    api_version: String,
    pub kind: String,
    pub namespace: String,
    pub name: String,
    uid: String,
}

impl InvolvedObject {
    pub fn new(api_version: &str, kind: &str, meta: &Meta) -> Self {
        Self {
            api_version: api_version.to_owned(),
            kind: kind.to_owned(),
            namespace: meta.namespace.clone(),
            name: meta.name.clone(),
            uid: meta.uid.clone(),
        }
    }

    pub fn of(kind: Kind, meta: &Meta) -> Self {
        Self::new(kind.api_version(), kind.name(), meta)
    }

    fn reference(&self) -> Value {
        let Self { api_version, kind, namespace, name, uid } = self;
        json!({"apiVersion": api_version, "kind": kind, "namespace": namespace, "name": name, "uid": uid})
    }
}

pub struct EventRecorder<'a> {
    pub api: &'a Api,
    pub component: &'static str,
}

impl EventRecorder<'_> {
    /// Gives up after a few seconds, as no Event is worth holding up the work that it describes.
    pub async fn record(
        &self,
        object: &InvolvedObject,
        event_type: EventType,
        reason: &str,
        message: &str,
    ) -> Result<(), ApiError> {
        let now = format!("{:.0}", Timestamp::now());
        let event = json!({
            "metadata": {"name": format!("refit.{:016x}", fastrand::u64(..))},
            "involvedObject": object.reference(),
            "type": format!("{event_type:?}"),
            "reason": reason,
            "message": message.chars().take(LONGEST_MESSAGE).collect::<String>(),
            "source": {"component": self.component},
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        });
        // Events about cluster-scoped objects go in the default namespace.
        let namespace = if object.namespace.is_empty() { "default" } else { &object.namespace };
        let events = ResourcePath::resource("v1", "events", Some(namespace));
        timeout(WRITE_TIMEOUT, self.api.create_if_absent(events, &event))
            .await
            .map_err(|_| ApiError::Unreachable("the Event was not written in time".to_owned()))?
            .map(drop)
    }
}
