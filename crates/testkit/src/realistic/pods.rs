//! A pod as its controller, admission, the scheduler and the kubelet leave it.

use fastrand::Rng;
use serde_json::{Value, json};

use super::{RealisticCluster, owner_reference, stored, suffix, timestamp};
use crate::merge::merge;

const CONDITIONS: [&str; 5] =
    ["PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady", "PodScheduled"];

pub(super) fn running(owner: &Value, node: usize, rng: &mut Rng) -> Value {
    let (mut pod, node_name) =
        (owner["spec"]["template"].clone(), RealisticCluster::node_name(node));
    let prefix = format!("{}-", owner["metadata"]["name"].as_str().unwrap_or_default());
    let tolerations = ["not-ready", "unreachable"].map(|key| json!({"effect": "NoExecute", "key": format!("node.kubernetes.io/{key}"), "operator": "Exists", "tolerationSeconds": 300}));
    let conditions = CONDITIONS.map(|name| json!({"lastProbeTime": null, "lastTransitionTime": timestamp(rng), "status": "True", "type": name}));
    let added = json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "generateName": prefix,
            "name": format!("{prefix}{}", suffix(rng, 8)),
            "namespace": owner["metadata"]["namespace"],
            "ownerReferences": [owner_reference(owner)],
        },
        "spec": {"nodeName": node_name, "preemptionPolicy": "PreemptLowerPriority", "priority": 0, "tolerations": tolerations},
        "status": {
            "conditions": conditions,
            "hostIP": format!("10.224.{}.{}", node / 250, node % 250 + 4),
            "phase": "Running",
            "podIP": format!("10.{}.{}.{}", rng.u8(..), rng.u8(..), rng.u8(..)),
            "qosClass": "Burstable",
            "startTime": timestamp(rng),
        },
    });
    merge(&mut pod, added);
    if owner["kind"] == "DaemonSet" {
        let term = json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node_name]}]});
        pod["spec"]["affinity"] = json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}});
    }

    let token = format!("kube-api-access-{}", suffix(rng, 5));
    let sources = json!([{"serviceAccountToken": {"expirationSeconds": 3607, "path": "token"}}, {"configMap": {"name": "kube-root-ca.crt"}}]);
    push(
        &mut pod["spec"]["volumes"],
        json!({"name": token, "projected": {"defaultMode": 420, "sources": sources}}),
    );
    for (list, statuses) in
        [("containers", "containerStatuses"), ("initContainers", "initContainerStatuses")]
    {
        let Some(container) = pod["spec"].get_mut(list).map(|list| &mut list[0]) else { continue };
        let mount = json!({"mountPath": "/var/run/secrets/kubernetes.io/serviceaccount", "name": token, "readOnly": true});
        push(&mut container["volumeMounts"], mount);
        pod["status"][statuses] = json!([status(container, rng)]);
    }
    stored(pod, "kube-controller-manager", rng)
}

fn status(container: &Value, rng: &mut Rng) -> Value {
    json!({
        "allocatedResources": container["resources"]["requests"],
        "containerID": format!("containerd://{:032x}{:032x}", rng.u128(..), rng.u128(..)),
        "image": container["image"],
        "imageID": format!("registry.example.com/platform@sha256:{}", "5e".repeat(32)),
        "lastState": {},
        "name": container["name"],
        "ready": true,
        "resources": container["resources"],
        "restartCount": u8::from(rng.u8(..20) == 0),
        "started": true,
        "state": {"running": {"startedAt": timestamp(rng)}},
    })
}

fn push(list: &mut Value, item: Value) {
    list.as_array_mut().expect("the template has this list").push(item);
}
