//! Finds unknown keys inside the parts of a manifest's pod spec that scheduling reads.
//!
//! Each is a typo or a newer constraint, and either way the engine would silently ignore it.

use serde_json::Value;

const PARTS: [&str; 4] = ["affinity", "resources", "tolerations", "topologySpreadConstraints"];

/// The keys under these are user-defined, or checked elsewhere.
const FREE_FORM: [&str; 4] = ["claims", "limits", "matchLabels", "requests"];

const KNOWN: &[&str] = &[
    "effect",
    "key",
    "labelSelector",
    "matchExpressions",
    "matchFields",
    "matchLabelKeys",
    "maxSkew",
    "minDomains",
    "mismatchLabelKeys",
    "namespaceSelector",
    "namespaces",
    "nodeAffinity",
    "nodeAffinityPolicy",
    "nodeSelectorTerms",
    "nodeTaintsPolicy",
    "operator",
    "podAffinity",
    "podAffinityTerm",
    "podAntiAffinity",
    "preference",
    "preferredDuringSchedulingIgnoredDuringExecution",
    "requiredDuringSchedulingIgnoredDuringExecution",
    "tolerationSeconds",
    "topologyKey",
    "value",
    "values",
    "weight",
    "whenUnsatisfiable",
];

/// Returns the path of each unknown key below the spec, without list indexes.
pub(super) fn find(spec: &Value) -> Vec<String> {
    let mut found = Vec::new();
    for part in PARTS {
        walk(&spec[part], part, &mut found);
    }
    for list in ["containers", "initContainers"] {
        for container in spec[list].as_array().into_iter().flatten() {
            walk(&container["resources"], &format!("{list}.resources"), &mut found);
        }
    }
    found
}

fn walk(value: &Value, path: &str, found: &mut Vec<String>) {
    match value {
        Value::Array(items) => items.iter().for_each(|item| walk(item, path, found)),
        Value::Object(map) => {
            for (key, child) in map.iter().filter(|(key, _)| !FREE_FORM.contains(&key.as_str())) {
                let path = format!("{path}.{key}");
                if KNOWN.contains(&key.as_str()) {
                    walk(child, &path, found)
                } else {
                    found.push(path)
                }
            }
        }
        _ => {}
    }
}
