//! Trims objects to the fields that their reader needs, so that a cache of a whole cluster stays small.

use serde_json::Value;

use crate::Kind;
use crate::redact::LAST_APPLIED;

const UNREAD_NODE_STATUS_FIELDS: [&str; 6] = [
    "images",
    "addresses",
    "daemonEndpoints",
    "runtimeHandlers",
    "volumesAttached",
    "volumesInUse",
];
const SCHEDULING_METADATA_FIELDS: [&str; 8] = [
    "namespace",
    "name",
    "uid",
    "labels",
    "annotations",
    "finalizers",
    "ownerReferences",
    "deletionTimestamp",
];

/// For the node autoscaler. It drops what is large, or changes without affecting any plan.
pub fn for_planning(kind: Kind, object: &mut Value) {
    remove(object, "/metadata", &["managedFields", "resourceVersion"]);
    remove(object, "/metadata/annotations", &[LAST_APPLIED]);
    if kind == Kind::Node {
        remove(object, "/status", &UNREAD_NODE_STATUS_FIELDS);
        retain_items(object, "/status/conditions", |condition| condition["type"] == "Ready");
        for condition in items(object, "/status/conditions") {
            remove(condition, "", &["lastHeartbeatTime"]);
        }
    }
}

/// For the scheduler, and any kind but pods and nodes, which it keeps typed.
pub fn for_scheduling(kind: Kind, object: &mut Value) {
    match kind {
        Kind::Service | Kind::ReplicationController | Kind::ReplicaSet | Kind::StatefulSet => {
            keep(object, "", &["metadata", "spec"]);
            keep(object, "/metadata", &["namespace", "name"]);
            keep(object, "/spec", &["selector"]);
        }
        Kind::Namespace => {
            keep(object, "", &["metadata"]);
            keep(object, "/metadata", &["name", "labels"]);
        }
        _ => {
            keep(object, "/metadata", &SCHEDULING_METADATA_FIELDS);
            remove(object, "/metadata/annotations", &[LAST_APPLIED]);
        }
    }
}

fn keep(object: &mut Value, pointer: &str, keys: &[&str]) {
    retain_fields(object, pointer, |key| keys.contains(&key));
}

fn remove(object: &mut Value, pointer: &str, keys: &[&str]) {
    retain_fields(object, pointer, |key| !keys.contains(&key));
}

fn retain_fields(object: &mut Value, pointer: &str, is_kept: impl Fn(&str) -> bool) {
    if let Some(Value::Object(fields)) = object.pointer_mut(pointer) {
        fields.retain(|key, _| is_kept(key));
    }
}

fn retain_items(object: &mut Value, pointer: &str, is_kept: impl Fn(&Value) -> bool) {
    if let Some(Value::Array(items)) = object.pointer_mut(pointer) {
        items.retain(is_kept);
    }
}

fn items<'a>(object: &'a mut Value, pointer: &str) -> impl Iterator<Item = &'a mut Value> {
    object.pointer_mut(pointer).and_then(Value::as_array_mut).into_iter().flatten()
}
