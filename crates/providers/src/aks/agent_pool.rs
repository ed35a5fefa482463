//! Converts an agent pool's JSON. Writes start from the raw resource, so that no setting is lost.

use refit_model::pool::{AutoscalingLimits, Mode, NewPool, Pool, Settings, State};
use serde_json::{Value, json};

use super::arm::describe;
use super::names;
use crate::common::CREATOR;
use crate::json::{items, number, strings, text};

/// `nodeImageVersion` can be written, but that rolls the pool back to the image.
const READ_ONLY: [&str; 5] =
    ["eTag", "provisioningState", "currentOrchestratorVersion", "nodeImageVersion", "status"];

pub(super) const ENCRYPTION_AT_HOST: &str = "enableEncryptionAtHost";

/// Settings that only some sizes support.
const SIZE_DEPENDENT: [&str; 8] = [
    "capacityReservationGroupID",
    "creationData",
    ENCRYPTION_AT_HOST,
    "enableUltraSSD",
    "gpuInstanceProfile",
    "gpuProfile",
    "hostGroupID",
    "proximityPlacementGroupID",
];

pub(super) fn read(resource: &Value) -> Pool {
    let properties = &resource["properties"];
    let bounds = number(&properties["minCount"])
        .zip(number(&properties["maxCount"]))
        .map(|(min, max)| AutoscalingLimits { min, max });
    let is_set = |key: &&str| {
        !properties[*key].is_null() && properties[*key] != false && properties[*key] != ""
    };
    let temporary_disk =
        (properties["kubeletDiskType"] == "Temporary").then_some("kubeletDiskType");
    let unsupported_reason = if properties["type"] == "VirtualMachines" {
        Some("it is a VirtualMachines pool, whose sizes AKS changes by itself")
    } else if properties["mode"] == "Gateway" {
        Some("it is a Gateway pool")
    } else {
        (properties["powerState"]["code"] == "Stopped").then_some("it is stopped")
    };
    Pool {
        name: text(&resource["name"]),
        size: text(&properties["vmSize"]),
        count: number(&properties["count"]).unwrap_or(0),
        settings: Settings {
            bounds: bounds.filter(|_| properties["enableAutoScaling"] == true),
            ..Settings::FROZEN
        },
        labels: strings(&properties["nodeLabels"]),
        taints: items(&properties["nodeTaints"])
            .filter_map(|taint| taint.as_str()?.parse().ok())
            .collect(),
        mode: Some(if properties["mode"] == "System" { Mode::System } else { Mode::User }),
        zones: items(&properties["availabilityZones"]).map(text).collect(),
        max_pods: number(&properties["maxPods"]),
        disk_type: properties["osDiskType"].as_str().map(str::to_owned),
        disk_gib: number(&properties["osDiskSizeGB"]).filter(|size| *size > 0),
        is_windows: properties["osType"] == "Windows",
        is_spot: properties["scaleSetPriority"] == "Spot",
        state: state(properties),
        creator: properties["tags"][CREATOR].as_str().map(str::to_owned),
        unsupported_reason: unsupported_reason.map(str::to_owned),
        size_dependent_settings: SIZE_DEPENDENT
            .into_iter()
            .filter(is_set)
            .chain(temporary_disk)
            .map(str::to_owned)
            .collect(),
        ..Pool::default()
    }
}

fn state(properties: &Value) -> State {
    let (state, error) =
        (text(&properties["provisioningState"]), &properties["status"]["provisioningError"]);
    let status = if error.is_null() {
        format!("AKS says {state}")
    } else {
        format!("AKS says {state}, with {}", describe(error))
    };
    match &*state {
        "Succeeded" => State::Settled,
        "Failed" | "Canceled" => State::Failed(status),
        "Deleting" => State::Deleting,
        _ => State::Changing(status),
    }
}

/// The body of a `PUT` that changes nothing. A version with no patch number upgrades nothing when it
/// is sent again, and lets AKS give a copy a patch that it still has.
pub(super) fn writable(resource: &Value) -> Value {
    let mut properties = resource["properties"].as_object().cloned().unwrap_or_default();
    properties.retain(|key, _| !READ_ONLY.contains(&key.as_str()));
    json!({"properties": properties})
}

pub(super) fn set_bounds(body: &mut Value, bounds: Option<AutoscalingLimits>) {
    let Some(properties) = body["properties"].as_object_mut() else { return };
    properties.retain(|key, _| key != "minCount" && key != "maxCount");
    properties.insert("enableAutoScaling".to_owned(), bounds.is_some().into());
    let limits = bounds
        .into_iter()
        .flat_map(|AutoscalingLimits { min, max }| [("minCount", min), ("maxCount", max)]);
    properties.extend(limits.map(|(key, count)| (key.to_owned(), count.into())));
}

pub(super) fn clone(like: &Value, spec: &NewPool, operation: &str) -> Value {
    let mut body = writable(like);
    set_bounds(&mut body, spec.bounds);
    let properties = &mut body["properties"];
    (properties["vmSize"], properties["count"]) = (json!(spec.size), json!(spec.count));
    properties["tags"] = json!(strings(&properties["tags"]));
    properties["tags"][CREATOR] = operation.into();
    // With no version, a new pool would take the control plane's.
    let running = like["properties"]["currentOrchestratorVersion"].as_str();
    if let Some((minor, _)) = running.and_then(|version| version.rsplit_once('.'))
        && properties["orchestratorVersion"].is_null()
    {
        properties["orchestratorVersion"] = minor.into();
    }
    let taints = spec
        .taints
        .as_ref()
        .map(|taints| json!(taints.iter().map(ToString::to_string).collect::<Vec<_>>()));
    let changes = [
        ("nodeLabels", spec.labels.as_ref().map(|labels| json!(labels))),
        ("nodeTaints", taints),
        ("mode", spec.mode.map(|mode| json!(mode))),
        ("osDiskType", spec.disk_type.as_deref().map(|kind| names::os_disk_type(kind).into())),
        ("osDiskSizeGB", spec.disk_gib.map(Value::from)),
    ];
    changes
        .into_iter()
        .filter_map(|(key, value)| Some((key, value?)))
        .for_each(|(key, value)| properties[key] = value);
    // AKS puts these on a Spot pool by itself, and refuses them from anyone else.
    if let Some(labels) = properties.get_mut("nodeLabels").and_then(Value::as_object_mut) {
        labels.retain(|key, _| !key.starts_with("kubernetes.azure.com/"));
    }
    body
}
