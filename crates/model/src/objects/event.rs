//! Warning Events, which alone say why a mount, a probe or the creation of a pod fails.

use jiff::Timestamp;
use serde_json::{Value, json};

use super::Meta;
use crate::{Kind, ObjectRef};

#[derive(Debug, Clone)]
pub struct WarningEvent {
    pub object: ObjectRef,
    uid: String,
    /// Empty unless it is about one container of a pod.
    pub container: String,
    pub reason: String,
    /// As written, so it may hold a secret.
    pub message: String,
    pub count: u64,
    pub last_seen: Option<Timestamp>,
}

impl WarningEvent {
    /// `None` for a normal Event, or one about something other than a pod, its controller or a claim.
    pub fn of(event: &Value) -> Option<Self> {
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let (about, series) = (&event["involvedObject"], &event["series"]);
        let kind = Kind::from_argument(about["kind"].as_str()?)?;
        let is_relevant =
            matches!(kind, Kind::Pod | Kind::PersistentVolumeClaim) || kind.adapter().is_some();
        let times = [&series["lastObservedTime"], &event["lastTimestamp"], &event["eventTime"]];
        let container = about["fieldPath"].as_str().and_then(|path| path.split(['{', '}']).nth(1));
        let namespace = about["namespace"].as_str().or(event["metadata"]["namespace"].as_str())?;
        (is_relevant && event["type"] == "Warning").then(|| Self {
            object: ObjectRef::new(kind, namespace, &text(&about["name"])),
            uid: text(&about["uid"]),
            container: container.unwrap_or_default().to_owned(),
            reason: text(&event["reason"]),
            message: text(&event["message"]),
            count: series["count"].as_u64().or(event["count"].as_u64()).unwrap_or(1),
            last_seen: times.iter().find_map(|time| time.as_str()?.parse().ok()),
        })
    }

    /// False for an Event about an earlier object of the same name, such as a StatefulSet's pod.
    pub fn is_about(&self, meta: &Meta) -> bool {
        self.uid == meta.uid || self.uid.is_empty() || meta.uid.is_empty()
    }

    /// An Event with no more than [`Self::of`] reads.
    pub fn to_object(&self, event_name: &str) -> Value {
        let ObjectRef { kind, namespace, name } = &self.object;
        let mut about =
            json!({"kind": kind, "namespace": namespace, "name": name, "uid": self.uid});
        if !self.container.is_empty() {
            about["fieldPath"] = format!("spec.containers{{{}}}", self.container).into();
        }
        json!({
            "apiVersion": Kind::Event.api_version(),
            "kind": Kind::Event.name(),
            "metadata": {"namespace": namespace, "name": event_name},
            "involvedObject": about,
            "type": "Warning",
            "reason": self.reason,
            "message": self.message,
            "count": self.count,
            "lastTimestamp": self.last_seen,
        })
    }
}
