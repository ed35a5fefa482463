//! Takes out of an object whatever could hold a secret, before it is written to a snapshot.

mod message;

use serde_json::{Map, Value};

pub use self::message::{message, message_about, without_free_text};
use crate::runtime;

pub(crate) const REDACTED: &str = "(redacted)";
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
            // The managers' names tell Argo CD from Helm. A resize's time dates an OOM kill's limit.
            ("managedFields", Value::Array(entries)) => {
                for entry in entries.iter_mut().filter_map(Value::as_object_mut) {
                    let is_resize = entry.get("subresource").is_some_and(|it| it == "resize");
                    entry.retain(|key, _| {
                        key == "manager" || (is_resize && (key == "subresource" || key == "time"))
                    });
                }
            }
            ("labels" | "matchLabels" | "nodeSelector", _) => {}
            ("annotations", Value::Object(annotations)) => {
                annotations.remove(LAST_APPLIED);
                annotations
                    .iter_mut()
                    .filter(|(key, _)| !is_known(key))
                    .for_each(|(_, text)| hide(text));
            }
            ("command" | "args", Value::Array(words)) => hide_command_line(words),
            ("mountOptions", Value::Array(words)) => words.iter_mut().for_each(hide),
            ("env", Value::Array(variables)) => variables.iter_mut().for_each(hide_variable),
            ("httpHeaders", Value::Array(entries)) => {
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

fn hide_command_line(words: &mut [Value]) {
    for index in 0..words.len() {
        let text = |index: usize| words.get(index).and_then(Value::as_str).unwrap_or_default();
        let settings = runtime::heap_settings_in(text(index), text(index + 1));
        hide_all_but(&mut words[index], &settings);
    }
}

fn hide_variable(variable: &mut Value) {
    let text = |key: &str| variable[key].as_str().unwrap_or_default();
    let settings = runtime::heap_settings_in(&format!("{}={}", text("name"), text("value")), "");
    if let Some(value) = variable.get_mut("value") {
        hide_all_but(value, &settings);
    }
}

/// Keeps the numbers of heap settings, as no size may go under them.
fn hide_all_but(value: &mut Value, heap_settings: &[String]) {
    hide(value);
    if let Value::String(text) = value {
        text.extend(heap_settings.iter().flat_map(|setting| [" ", setting.as_str()]));
    }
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
