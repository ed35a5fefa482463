//! Kubernetes Events, which tell whoever runs `kubectl describe` what refit has done to an object.

use std::time::Duration;

use jiff::Timestamp;
use refit_model::Kind;
use refit_model::objects::Meta;
use serde::Serialize;
use serde_json::{Value, json};
use tokio::time::timeout;

use crate::api::{Api, ApiError, ResourcePath};

const WRITE_TIMEOUT: Duration = Duration::from_secs(3);
const MAX_MESSAGE_BYTES: usize = 1024;
const ELLIPSIS: &str = " ...";

#[derive(Debug, Clone, Copy, Serialize)]
pub enum EventType {
    Normal,
    Warning,
}

/// What an Event is about.
#[derive(Debug, Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct InvolvedObject {
    pub api_version: String,
    pub kind: String,
    pub namespace: String,
    pub name: String,
    pub uid: String,
}

/// Who reports an Event. It decides the API group, and so the RBAC permission that is needed.
#[derive(Debug)]
pub enum EventSource {
    /// Writes to the core group.
    Component(&'static str),
    /// Writes to `events.k8s.io`, as kube-scheduler does. `instance` tells replicas apart.
    Controller { name: String, instance: &'static str, action: &'static str },
}

#[derive(Debug)]
pub struct Event {
    pub source: EventSource,
    pub object: InvolvedObject,
    pub event_type: EventType,
    pub reason: String,
    pub message: String,
    pub time: Timestamp,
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
}

impl Event {
    pub fn new(
        component: &'static str,
        object: InvolvedObject,
        event_type: EventType,
        reason: &str,
        message: &str,
    ) -> Self {
        let (reason, message) = (reason.to_owned(), message.to_owned());
        let source = EventSource::Component(component);
        Self { source, object, event_type, reason, message, time: Timestamp::now() }
    }

    /// Gives up after a few seconds, as no Event is worth holding up the work that it describes.
    pub async fn record(&self, api: &Api) -> Result<(), ApiError> {
        let late = |_| ApiError::Unreachable("the Event was not written in time".to_owned());
        timeout(WRITE_TIMEOUT, self.create(api)).await.map_err(late)?
    }

    /// As [`Self::record`] with no timeout, for a caller that writes in the background.
    pub async fn create(&self, api: &Api) -> Result<(), ApiError> {
        // Events about cluster-scoped objects go in the default namespace.
        let namespace = Some(&*self.object.namespace).filter(|name| !name.is_empty());
        let (api_version, body) = self.encode();
        let events = ResourcePath::resource(api_version, "events", namespace.or(Some("default")));
        api.create_if_absent(events, &body).await.map(drop)
    }

    /// The API version, and the body in its fields and within its limits on length.
    fn encode(&self) -> (&'static str, Value) {
        let Self { source, object, event_type, reason, message, time } = self;
        let name = format!("{}.{:x}", name_prefix(&object.name, 200), time.as_nanosecond());
        let message = match message.len() {
            ..=MAX_MESSAGE_BYTES => message.clone(),
            _ => [prefix(message, MAX_MESSAGE_BYTES - ELLIPSIS.len()), ELLIPSIS].concat(),
        };
        match source {
            EventSource::Component(component) => {
                let body = json!({
                    "metadata": {"name": name},
                    "involvedObject": object,
                    "type": event_type,
                    "reason": reason,
                    "message": message,
                    "source": {"component": component},
                    "firstTimestamp": format!("{time:.0}"),
                    "lastTimestamp": format!("{time:.0}"),
                    "count": 1,
                });
                ("v1", body)
            }
            EventSource::Controller { name: controller, instance, action } => {
                let body = json!({
                    "metadata": {"name": name},
                    "regarding": object,
                    "type": event_type,
                    "reason": reason,
                    "note": message,
                    "action": action,
                    "reportingController": name_prefix(controller, 63),
                    "reportingInstance": prefix(&format!("{controller}-{instance}"), 128),
                    "eventTime": format!("{time:.6}"),
                });
                ("events.k8s.io/v1", body)
            }
        }
    }
}

fn prefix(text: &str, bytes: usize) -> &str {
    &text[..text.floor_char_boundary(bytes)]
}

/// A name must end in a letter or a digit.
fn name_prefix(name: &str, bytes: usize) -> &str {
    prefix(name, bytes).trim_end_matches(['-', '.'])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_name_and_message_are_cut_to_what_the_api_accepts() {
        let meta =
            Meta { name: format!("{}-{}", "a".repeat(199), "b".repeat(53)), ..Meta::default() };
        let object = InvolvedObject::of(Kind::Pod, &meta);
        let event = Event::new("refit", object, EventType::Normal, "Moved", &"é".repeat(600));
        let (_, body) = event.encode();
        assert!(body["metadata"]["name"].as_str().unwrap().starts_with(&("a".repeat(199) + ".")));
        assert_eq!(body["message"], "é".repeat(510) + ELLIPSIS);
    }
}
