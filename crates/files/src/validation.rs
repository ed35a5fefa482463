//! The API server's checks of a manifest, for the kinds and fields that refit reads.
//!
//! Each problem starts with its field's path, from which the line is found.

use std::fmt::Display;

use refit_model::objects::{Labels, ResourceList, Selector, parse};
use refit_model::{Kind, Quantity, words};
use serde_json::Value;

/// Fields that a release before 1.37 had.
const RETIRED_FIELDS: [&str; 1] = ["workloadRef"];

const RESOURCE_LISTS: [&str; 10] = [
    "capacity",
    "default",
    "defaultRequest",
    "hard",
    "limits",
    "max",
    "min",
    "overhead",
    "podFixed",
    "requests",
];
const COUNTS: [&str; 3] = ["completions", "parallelism", "replicas"];
/// The keys under these are the user's own.
const FREE_FORM: [&str; 8] = [
    "annotations",
    "labels",
    "matchLabels",
    "nodeSelector",
    "options",
    "parameters",
    "selector",
    "volumeAttributes",
];
const CONTAINER_RESOURCES: [&str; 3] = ["cpu", "memory", "ephemeral-storage"];

/// The end of a path, without list positions, and the values that it may have.
const CHOICES: [(&str, &[&str]); 12] = [
    ("accessModes", &["ReadWriteOnce", "ReadWriteOncePod", "ReadWriteMany", "ReadOnlyMany"]),
    ("initContainers.restartPolicy", &["Always", "OnFailure", "Never"]),
    ("nodeAffinityPolicy", &["Honor", "Ignore"]),
    ("nodeTaintsPolicy", &["Honor", "Ignore"]),
    ("ports.protocol", &["TCP", "UDP", "SCTP"]),
    ("preemptionPolicy", &["PreemptLowerPriority", "Never"]),
    ("resizePolicy.restartPolicy", &["NotRequired", "RestartContainer"]),
    ("spec.restartPolicy", &["Always", "OnFailure", "Never"]),
    ("tolerations.effect", &["NoSchedule", "PreferNoSchedule", "NoExecute"]),
    ("tolerations.operator", &["Equal", "Exists", "Gt", "Lt"]),
    ("volumeBindingMode", &["Immediate", "WaitForFirstConsumer"]),
    ("volumeMode", &["Filesystem", "Block"]),
];

/// Why an object in a file is refused.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Invalid {
    /// It does not deserialize. The message starts with the field's path.
    #[error("{0}")]
    Shape(String),
    #[error("apiVersion: Kubernetes does not serve it; use {}", .0.api_version())]
    ApiVersion(Kind),
    #[error("spec.selector: it does not match the labels in spec.template")]
    SelectorMismatch,
    #[error("{path}: {problem}")]
    Field { path: String, problem: FieldProblem },
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum FieldProblem {
    #[error("Kubernetes has no such field here; check its spelling and indentation")]
    Unknown,
    #[error("it has a key that is no field of Kubernetes; check its indentation")]
    StrayKey,
    #[error("it cannot be negative")]
    NegativeCount,
    #[error("an amount cannot be negative")]
    NegativeAmount,
    #[error("it must be one of {}", .0.join(", "))]
    NotOneOf(&'static [&'static str]),
    #[error("each container needs a name of its own")]
    ContainerName,
    #[error("a container has no such resource{}", words::suggestion(.0, CONTAINER_RESOURCES))]
    UnknownResource(String),
    #[error("it cannot be overcommitted, so give it an equal limit")]
    Overcommitted,
}

impl Invalid {
    pub(crate) fn shape(error: impl Display) -> Self {
        Self::Shape(error.to_string())
    }
}

impl FieldProblem {
    fn at(self, path: impl Into<String>) -> Invalid {
        Invalid::Field { path: path.into(), problem: self }
    }
}

/// The error is for a wrong value. An unknown field is returned, as a newer cluster may know it.
pub(crate) fn validate(manifest: &Value) -> Result<Option<Invalid>, Invalid> {
    let Some((kind, known_fields)) =
        Kind::of(manifest).and_then(|kind| Some((kind, refit_schema::of(kind)?)))
    else {
        return Ok(None);
    };
    if !kind.api_versions().iter().any(|served| manifest["apiVersion"] == *served) {
        return Err(Invalid::ApiVersion(kind));
    }
    if manifest["apiVersion"] != kind.api_version() {
        return Ok(None);
    }
    let mut written = manifest.clone();
    if let Some(fields) = written.as_object_mut() {
        fields.remove("status");
    }
    let known = known_fields(&written).map_err(Invalid::shape)?;
    check_values(&known, "", "")?;
    check_selector(&known["spec"])?;
    Ok(unknown_field(&written, &known, ""))
}

fn join(path: &str, key: &str) -> String {
    if path.is_empty() { key.to_owned() } else { format!("{path}.{key}") }
}

fn unknown_field(written: &Value, known: &Value, path: &str) -> Option<Invalid> {
    match written {
        Value::Array(items) => items.iter().enumerate().find_map(|(index, item)| {
            unknown_field(item, &known[index], &format!("{path}[{index}]"))
        }),
        Value::Object(fields) => fields.iter().find_map(|(key, field)| match known.get(key) {
            Some(known) => unknown_field(field, known, &join(path, key)),
            None if RETIRED_FIELDS.contains(&&**key) => None,
            // A stray line such as `PASSWORD=x:` reads as a key, so such a key is not quoted.
            None if !key
                .bytes()
                .all(|byte| byte.is_ascii_alphanumeric() || b"_-$".contains(&byte)) =>
            {
                Some(FieldProblem::StrayKey.at(path))
            }
            None => Some(FieldProblem::Unknown.at(join(path, key))),
        }),
        _ => None,
    }
}

/// `shape` is the `path` without list positions.
fn check_values(value: &Value, path: &str, shape: &str) -> Result<(), Invalid> {
    let is_at = |end: &str| {
        shape.strip_suffix(end).is_some_and(|start| start.is_empty() || start.ends_with('.'))
    };
    let is_one_of = |ends: &[&str]| ends.iter().any(|end| is_at(end));
    match value {
        _ if is_one_of(&FREE_FORM) => Ok(()),
        // Devices have tolerations and capacities of their own kind.
        _ if is_at("devices") => Ok(()),
        Value::Array(items) => {
            if is_one_of(&["containers", "initContainers"]) {
                check_containers(items, path)?;
            }
            let mut numbered = items.iter().enumerate();
            numbered.try_for_each(|(index, item)| {
                check_values(item, &format!("{path}[{index}]"), shape)
            })
        }
        Value::Object(fields) => fields.iter().try_for_each(|(key, field)| {
            if is_one_of(&RESOURCE_LISTS) && field.is_string() {
                check_amount(field, &join(path, key))
            } else {
                check_values(field, &join(path, key), &join(shape, key))
            }
        }),
        Value::Number(count) if is_one_of(&COUNTS) && !count.is_u64() => {
            Err(FieldProblem::NegativeCount.at(path))
        }
        Value::String(text) => match CHOICES.iter().find(|(end, _)| is_at(end)) {
            Some((_, choices)) if !text.is_empty() && !choices.contains(&&**text) => {
                Err(FieldProblem::NotOneOf(choices).at(path))
            }
            _ => Ok(()),
        },
        _ => Ok(()),
    }
}

fn check_amount(amount: &Value, path: &str) -> Result<(), Invalid> {
    match parse::<Quantity>(amount) {
        Ok(amount) if amount < Quantity::ZERO => Err(FieldProblem::NegativeAmount.at(path)),
        Ok(_) => Ok(()),
        Err(problem) => Err(Invalid::Shape(format!("{path}: {problem}"))),
    }
}

fn check_containers(containers: &[Value], path: &str) -> Result<(), Invalid> {
    for (index, container) in containers.iter().enumerate() {
        let (name, path) = (&container["name"], format!("{path}[{index}]"));
        if *name == "" || containers[..index].iter().any(|earlier| earlier["name"] == *name) {
            return Err(FieldProblem::ContainerName.at(join(&path, "name")));
        }
        let [requests, limits] = ["requests", "limits"]
            .map(|bound| parse::<ResourceList>(&container["resources"][bound]).unwrap_or_default());
        for (bound, list) in [("requests", &requests), ("limits", &limits)] {
            for (resource, amount) in
                list.iter().filter(|(name, _)| !CONTAINER_RESOURCES.contains(&name.as_str()))
            {
                let path = format!("{path}.resources.{bound}.{resource}");
                if !resource.contains('/') && !resource.starts_with("hugepages-") {
                    return Err(FieldProblem::UnknownResource(resource.to_lowercase()).at(path));
                }
                if !resource.contains("kubernetes.io/") && limits.get(resource) != Some(amount) {
                    return Err(FieldProblem::Overcommitted.at(path));
                }
            }
        }
    }
    Ok(())
}

fn check_selector(spec: &Value) -> Result<(), Invalid> {
    let (selector, labels) = (&spec["selector"], &spec["template"]["metadata"]["labels"]);
    match (parse::<Selector>(selector), parse::<Labels>(labels)) {
        (Ok(selector), Ok(labels)) if !selector.matches(&labels) => Err(Invalid::SelectorMismatch),
        _ => Ok(()),
    }
}
