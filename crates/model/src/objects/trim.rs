//! Trims objects to the fields that their reader needs, so that a cache of a whole cluster stays small.

use serde_json::{Value, json};

use super::pod_spec_fields::IRRELEVANT;
use crate::Kind;
use crate::redact::LAST_APPLIED;

const POD_ANNOTATION_PREFIXES: [&str; 4] =
    ["kubernetes.io/config.mirror", "cluster-autoscaler.", "karpenter.sh/", "refit.dev/"];
const CONTAINER_FIELDS: [&str; 10] = [
    "name",
    "volumeMounts",
    "image",
    "ports",
    "resources",
    "resizePolicy",
    "restartPolicy",
    "restartPolicyRules",
    "readinessProbe",
    "lifecycle",
];
const POD_STATUS_FIELDS: [&str; 9] = [
    "phase",
    "startTime",
    "nominatedNodeName",
    "resourceClaimStatuses",
    "allocatedResources",
    "resources",
    "conditions",
    "containerStatuses",
    "initContainerStatuses",
];
const CONFIGURATION_VOLUMES: [&str; 4] = ["configMap", "downwardAPI", "projected", "secret"];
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
    if kind == Kind::Pod {
        trim_pod(object);
    } else if kind == Kind::Node {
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

fn trim_pod(pod: &mut Value) {
    remove(pod, "/metadata", &["generateName"]);
    retain_fields(pod, "/metadata/annotations", |key| {
        POD_ANNOTATION_PREFIXES.iter().any(|prefix| key.starts_with(prefix))
    });
    remove(pod, "/spec", IRRELEVANT);
    retain_items(pod, "/spec/volumes", |volume| {
        CONFIGURATION_VOLUMES.iter().all(|source| volume[source].is_null())
    });
    for list in ["/spec/containers", "/spec/initContainers"] {
        for container in items(pod, list) {
            keep(container, "", &CONTAINER_FIELDS);
            items(container, "/volumeMounts").for_each(|it| keep(it, "", &["name", "readOnly"]));
            // Only their presence counts, and they may hold secrets.
            for hook in ["/readinessProbe", "/lifecycle/preStop", "/lifecycle/postStart"] {
                container.pointer_mut(hook).into_iter().for_each(|found| *found = json!({}));
            }
        }
    }
    keep(pod, "/status", &POD_STATUS_FIELDS);
    for list in ["/status/containerStatuses", "/status/initContainerStatuses"] {
        items(pod, list).for_each(|it| keep(it, "", &["name", "allocatedResources", "resources"]));
    }
    retain_items(pod, "/status/conditions", |it| it["type"] == "Ready" || it["reason"].is_string());
    items(pod, "/status/conditions").for_each(|it| keep(it, "", &["type", "status", "reason"]));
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
