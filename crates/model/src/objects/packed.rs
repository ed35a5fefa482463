//! A pod kept as text, with only what scheduling and draining read. It takes a fifth of the memory.

use serde_json::{Value, json};

use super::pod_spec_fields::IRRELEVANT;
use super::{Pod, PodOwner, parse};

const ANNOTATIONS: [&str; 4] =
    ["kubernetes.io/config.mirror", "cluster-autoscaler.", "karpenter.sh/", "refit.dev/"];
const CONTAINER: [&str; 10] = [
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
const STATUS: [&str; 9] = [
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
const VOLUMES_OF_SETTINGS: [&str; 4] = ["configMap", "downwardAPI", "projected", "secret"];

#[derive(Debug, PartialEq, Eq)]
pub struct PackedPod {
    /// Empty until it is scheduled.
    pub node: String,
    pub owner: PodOwner,

    pub is_unschedulable: bool,

    pub is_deferred: bool,
    text: Box<str>,
}

impl PackedPod {
    pub fn new(mut object: Value) -> Result<Self, String> {
        strip(&mut object);
        let pod: Pod = parse(&object)?;
        Ok(Self {
            owner: PodOwner::of(&pod),
            is_unschedulable: pod.is_active() && pod.is_unschedulable(),
            is_deferred: pod.is_active() && pod.is_deferred(),
            node: pod.spec.node_name,
            text: object.to_string().as_str().into(),
        })
    }

    pub fn unpack(&self) -> Pod {
        // The same text was read when it was packed.
        serde_json::from_str(&self.text).unwrap_or_default()
    }
}

fn strip(pod: &mut Value) {
    let among = |keys: &'static [&str]| move |key: &str| keys.contains(&key);
    keep(pod, "/metadata", |key| {
        !["managedFields", "resourceVersion", "generateName"].contains(&key)
    });
    keep(pod, "/metadata/annotations", |key| {
        ANNOTATIONS.iter().any(|start| key.starts_with(start))
    });
    keep(pod, "/spec", |key| !IRRELEVANT.contains(&key));
    keep(pod, "/status", among(&STATUS));
    for list in ["/spec/containers", "/spec/initContainers"] {
        for container in items(pod, list) {
            keep(container, "", among(&CONTAINER));
            items(container, "/volumeMounts")
                .for_each(|mount| keep(mount, "", among(&["name", "readOnly"])));
            // Only their presence counts, and they may hold secrets.
            for hook in ["/readinessProbe", "/lifecycle/preStop", "/lifecycle/postStart"] {
                container.pointer_mut(hook).into_iter().for_each(|found| *found = json!({}));
            }
        }
    }
    for list in ["/status/containerStatuses", "/status/initContainerStatuses"] {
        items(pod, list).for_each(|status| {
            keep(status, "", among(&["name", "allocatedResources", "resources"]))
        });
    }
    if let Some(Value::Array(conditions)) = pod.pointer_mut("/status/conditions") {
        conditions.retain(|found| found["type"] == "Ready" || found["reason"].is_string());
        conditions
            .iter_mut()
            .for_each(|found| keep(found, "", among(&["type", "status", "reason"])));
    }
    if let Some(Value::Array(volumes)) = pod.pointer_mut("/spec/volumes") {
        volumes.retain(|volume| VOLUMES_OF_SETTINGS.iter().all(|kind| volume[kind].is_null()));
    }
}

fn keep(object: &mut Value, pointer: &str, is_kept: impl Fn(&str) -> bool) {
    if let Some(Value::Object(fields)) = object.pointer_mut(pointer) {
        fields.retain(|key, _| is_kept(key));
    }
}

fn items<'a>(object: &'a mut Value, pointer: &str) -> impl Iterator<Item = &'a mut Value> {
    object.pointer_mut(pointer).and_then(Value::as_array_mut).into_iter().flatten()
}
