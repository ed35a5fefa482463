//! Takes out of an object whatever could hold a secret, before it is written to a snapshot.

mod message;

use serde_json::{Map, Value};

pub use self::message::{message, message_about, without_free_text};
use crate::runtime;

const REDACTED: &str = "(redacted)";
pub const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// Annotations under these domains have known, harmless meanings. Tools keep whole manifests and
/// credentials in others.
const KNOWN_DOMAINS: [&str; 7] = [
    "kubernetes.io",
    "k8s.io",
    "refit.dev",
    "helm.sh",
    "argocd.argoproj.io",
    "fluxcd.io",
    "karpenter.sh",
];

pub fn redact(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(redact),
        Value::Object(map) => redact_fields(map),
        _ => {}
    }
}

pub fn is_redacted(value: &Value) -> bool {
    match value {
        Value::String(text) => text.contains(REDACTED),
        Value::Array(items) => items.iter().any(is_redacted),
        _ => false,
    }
}

fn redact_fields(map: &mut Map<String, Value>) {
    let is_free_text = map.contains_key("message") && message::is_free_text(map);
    for (key, value) in map {
        match (key.as_str(), value) {
            // Only the managers' names are kept, as they tell Argo CD from Helm.
            ("managedFields", Value::Array(entries)) => {
                let entries = entries.iter_mut().filter_map(Value::as_object_mut);
                entries.for_each(|entry| entry.retain(|key, _| key == "manager"));
            }
            ("labels" | "matchLabels" | "nodeSelector", _) => {}
            ("annotations", Value::Object(annotations)) => {
                annotations.remove(LAST_APPLIED);
                annotations
                    .iter_mut()
                    .filter(|(key, _)| !is_known(key))
                    .for_each(|(_, text)| hide(text));
            }
            ("command" | "args" | "mountOptions", Value::Array(words)) => {
                words.iter_mut().for_each(hide)
            }
            ("env" | "httpHeaders", Value::Array(entries)) => {
                entries.iter_mut().filter_map(|entry| entry.get_mut("value")).for_each(hide);
            }
            (
                "volumeAttributes" | "options" | "parameters" | "attachmentMetadata",
                Value::Object(options),
            ) => options.values_mut().for_each(hide),
            ("message", Value::String(text)) => {
                *text = if is_free_text { REDACTED.to_owned() } else { message(text) };
            }
            ("repository", text) => hide(text),
            ("terminated", exit) => exit.get_mut("message").into_iter().for_each(hide),
            ("httpGet", probe) => {
                let has_query =
                    |path: &&mut Value| path.as_str().is_some_and(|path| path.contains('?'));
                probe.get_mut("path").filter(has_query).into_iter().for_each(hide);
                redact(probe);
            }
            (_, other) => redact(other),
        }
    }
}

fn is_known(annotation: &str) -> bool {
    let domain = annotation.split_once('/').map_or("", |(domain, _)| domain);
    // A change cause is a recorded command line.
    annotation != "kubernetes.io/change-cause"
        && KNOWN_DOMAINS.iter().any(|known| {
            domain.strip_suffix(known).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
        })
}

fn hide(value: &mut Value) {
    let text = value.as_str().unwrap_or_default();
    *value = match (runtime::sign_in(text), runtime::known_program(text)) {
        (Some(sign), _) => format!("{REDACTED} {sign}"),
        (None, Some(program)) => format!("{REDACTED}/{program}"),
        (None, None) => REDACTED.to_owned(),
    }
    .into();
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::objects::{Pod, parse};

    #[test]
    fn secrets_go_and_runtime_signs_stay() {
        let mut pod = json!({
            "metadata": {"annotations": {
                LAST_APPLIED: "hunter2",
                "notkubernetes.io/original": "hunter2",
                "kubernetes.io/change-cause": "kubectl set env A=hunter2",
                "meta.helm.sh/release-name": "shop",
            }},
            "spec": {"containers": [{
                "command": ["/opt/hunter2/java"],
                "args": ["--maxmemory 1gb --requirepass hunter2"],
                "env": [{"name": "PASSWORD", "value": "hunter2"}],
                "livenessProbe": {"httpGet": {"path": "/?key=hunter2", "httpHeaders": [{"value": "hunter2"}]}},
                "readinessProbe": {"exec": {"command": ["ping", "hunter2"]}},
            }]},
            "status": {"containerStatuses": [{"lastState": {"terminated": {"message": "hunter2"}}}]},
        });
        redact(&mut pod);
        assert!(!pod.to_string().contains("hunter2"), "{pod}");

        let pod: Pod = parse(&pod).unwrap();
        assert_eq!(pod.metadata.annotation("meta.helm.sh/release-name"), Some("shop"));
        let runtimes: Vec<_> =
            runtime::detect(&pod.spec.containers[0]).map(|found| found.name).collect();
        assert_eq!(runtimes, ["the JVM", "Redis"]);
    }
}
