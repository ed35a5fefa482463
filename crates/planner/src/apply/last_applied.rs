//! Reconstructs the last applied manifest of a live object, from kubectl's annotation, from
//! managedFields or, with neither, from the object itself.
//!
//! A field that a manifest lacks is a difference only if an earlier manifest had it.

use base64::prelude::{BASE64_STANDARD, Engine};
use refit_model::redact::LAST_APPLIED;
use serde_json::{Map, Value, json};

/// Fields that the API server defaults. Their presence does not show that a manifest set them.
const DEFAULTED: &[&str] = &[
    "apiGroup",
    "apiVersion",
    "defaultMode",
    "divisor",
    "dnsPolicy",
    "expirationSeconds",
    "failureThreshold",
    "hostPort",
    "imagePullPolicy",
    "nodePort",
    "path",
    "periodSeconds",
    "protocol",
    "resizePolicy",
    "restartPolicy",
    "schedulerName",
    "scheme",
    "service",
    "serviceAccount",
    "serviceAccountName",
    "successThreshold",
    "targetPort",
    "terminationGracePeriodSeconds",
    "terminationMessagePath",
    "terminationMessagePolicy",
    "timeoutSeconds",
    "type",
    "volumeMode",
];

/// Parts that only manifests set, for objects with neither the annotation nor an Apply manager.
const MANIFEST_ONLY_PARTS: [&str; 6] =
    ["/spec/template/spec", "/spec/ports", "/data", "/binaryData", "/rules", "/subjects"];

/// A manifest reduced to what applying it would set.
pub(super) fn normalised(manifest: &Value) -> Value {
    let mut object = manifest.as_object().cloned().unwrap_or_default();
    for key in ["apiVersion", "kind", "status", "metadata"] {
        object.remove(key);
    }
    let mut metadata = Map::new();
    for key in ["labels", "annotations"] {
        let mut entries = manifest["metadata"][key].as_object().cloned().unwrap_or_default();
        entries.retain(|key, _| !is_bookkeeping(key));
        metadata.insert(key.to_owned(), entries.into());
    }
    object.insert("metadata".to_owned(), metadata.into());

    if manifest["kind"] == "Secret"
        && let Some(Value::Object(plain)) = object.remove("stringData")
    {
        let mut data = manifest["data"].as_object().cloned().unwrap_or_default();
        for (key, text) in plain {
            data.insert(key, BASE64_STANDARD.encode(text.as_str().unwrap_or_default()).into());
        }
        object.insert("data".to_owned(), data.into());
    }
    object.into()
}

fn is_bookkeeping(key: &str) -> bool {
    [LAST_APPLIED, "deployment.kubernetes.io/revision", "deprecated.daemonset.template.generation"]
        .contains(&key)
        || key.starts_with("argocd.argoproj.io/")
}

/// What the last apply set in `live`.
pub(super) fn previous(manifest: &Value, live: &Value) -> Value {
    let metadata = &live["metadata"];
    let last_applied = metadata["annotations"][LAST_APPLIED].as_str();
    if let Some(applied) = last_applied.and_then(|text| serde_json::from_str(text).ok()) {
        return normalised(&applied);
    }
    let managers = metadata["managedFields"].as_array().into_iter().flatten();
    let appliers =
        managers.filter(|entry| entry["operation"] == "Apply" && entry["subresource"].is_null());
    let mut previous = match appliers.max_by_key(|entry| entry["fieldsV1"].to_string().len()) {
        Some(author) => owned(live, &author["fieldsV1"]),
        None => manifest_only_parts(manifest, live),
    };
    // Deployment tools put labels and annotations of their own here.
    previous.get_mut("metadata").map(Value::take);
    remove_defaulted(&mut previous);
    previous
}

fn manifest_only_parts(manifest: &Value, live: &Value) -> Value {
    let wanted = normalised(manifest);
    let mut parts = json!({});
    for pointer in MANIFEST_ONLY_PARTS {
        if let (Some(_), Some(part)) =
            (wanted.pointer(pointer).filter(|part| **part != json!([])), live.pointer(pointer))
        {
            *pointer.split('/').skip(1).fold(&mut parts, |parent, key| &mut parent[key]) =
                part.clone();
        }
    }
    parts
}

/// The part of `live` that a server-side apply's field set names.
fn owned(live: &Value, fields: &Value) -> Value {
    let children = fields.as_object().into_iter().flatten();
    match live {
        Value::Object(map) => {
            let entries = children.filter_map(|(key, fields)| {
                let key = key.strip_prefix("f:")?;
                let is_one_value = matches!(key, "nodeSelector" | "selector");
                Some((
                    key.to_owned(),
                    if is_one_value { map.get(key)?.clone() } else { owned(map.get(key)?, fields) },
                ))
            });
            entries.collect::<Map<_, _>>().into()
        }
        Value::Array(items) if *fields != json!({}) => children
            .filter_map(|(key, fields)| {
                let key: Map<String, Value> = serde_json::from_str(key.strip_prefix("k:")?).ok()?;
                let item = items
                    .iter()
                    .find(|item| key.iter().all(|(name, value)| item[name] == *value))?;
                Some(owned(item, fields))
            })
            .collect(),
        whole => whole.clone(),
    }
}

fn remove_defaulted(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(remove_defaulted),
        Value::Object(map) => {
            map.retain(|key, _| !DEFAULTED.contains(&key.as_str()));
            map.iter_mut()
                .filter(|(key, _)| *key != "data")
                .for_each(|(_, child)| remove_defaulted(child));
        }
        _ => {}
    }
}
