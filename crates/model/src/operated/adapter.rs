//! What refit knows about one kind of custom resource, in the form that an adapter file has.

use std::collections::BTreeMap;
use std::fmt;

use serde::Deserialize;
use serde_json::{Value, json};

use super::Path;
use crate::objects::{Labels, Meta, Owner};

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Adapter {
    /// The operator's name, as it reads in a sentence.
    pub operator: String,
    pub group: String,
    /// The API versions that have these fields. The first that the server has is used.
    pub versions: Vec<String>,
    pub kind: String,
    pub plural: String,
    #[serde(default)]
    pub short_names: Vec<String>,
    pub pause: Option<Setting>,
    /// A resource of the same group whose pause and settings apply to this one.
    pub parent: Option<Parent>,
    /// Where an autoscaler names the workload that it scales.
    pub scales: Option<Path>,
    /// What to do when the resource has no field for the size that was asked for.
    pub advice: Option<String>,
    #[serde(default)]
    pub components: Vec<ComponentSpec>,
    #[serde(default)]
    pub resize: ResizeRules,
    #[serde(default)]
    pub growth: GrowthMethod,
    /// When the operator replaces a pod, it deletes the pod's claims too.
    #[serde(default)]
    pub deletes_claims_with_pods: bool,
    #[serde(default, rename = "move")]
    pub moving: MoveRules,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Parent {
    pub kind: String,
    /// The label that holds the parent's name.
    pub label: String,
}

/// Pods of one resource that share their sizes.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct ComponentSpec {
    pub name: String,
    /// A list with one component for each of its named items.
    pub each: Option<Path>,
    /// Without these, its pods are those that the resource controls, directly or through a workload.
    pub pod_labels: BTreeMap<String, String>,
    /// By the name of a container, and of a pod's volume. A name may have one `*`.
    pub containers: BTreeMap<String, Vec<Path>>,
    pub volumes: BTreeMap<String, Vec<Path>>,
}

/// What the operator does when a container's resources change. By default it replaces the pods.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct ResizeRules {
    pub in_place_when: Option<Setting>,
    /// Only pods that start later get the new size.
    pub keeps_pods_when: Option<Setting>,
    /// False if the operator may take any time, so that refit must not wait for the pods.
    pub follow: Option<bool>,
    /// Shown when pods are replaced.
    pub caution: Option<String>,
    pub in_place_caution: Option<String>,
}

/// How existing claims get a larger size.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum GrowthMethod {
    #[default]
    Operator,
    OperatorWithRestart,
    /// refit grows them. The size in the resource is for claims yet to be made.
    Claims,
    /// As [`Self::Claims`], but the operator would restart every pod to replace a StatefulSet. So
    /// refit pauses it, and deletes the StatefulSet alone.
    RecreateStatefulSets,
}

/// How a drain moves a pod. By default it evicts one at a time.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct MoveRules {
    /// Marks the pod that the operator switches away from when its node is cordoned.
    pub primary: Option<Setting>,
    /// Set on a pod, this has the operator replace it.
    pub request: Option<Setting>,
    /// The operator decides when that is safe, and its budget is there to stop evictions.
    pub ignores_budgets: bool,
    /// The pod's preStop hook waits until the others can spare it.
    pub needs_grace_period: bool,
    /// What to do when the operator's budget never lets a pod go.
    pub budget_fix: Option<String>,
}

/// A field, annotation or label, and a value of it.
#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(try_from = "WrittenSetting")]
pub struct Setting {
    keys: Vec<String>,
    pub value: Value,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WrittenSetting {
    field: Option<String>,
    annotation: Option<String>,
    label: Option<String>,
    value: Value,
}

impl TryFrom<WrittenSetting> for Setting {
    type Error = &'static str;

    fn try_from(written: WrittenSetting) -> Result<Self, Self::Error> {
        let WrittenSetting { field, annotation, label, value } = written;
        let keys = match (&field, &annotation, &label) {
            (Some(field), None, None) if field.starts_with("spec.") => field.split('.').collect(),
            (None, Some(key), None) => vec!["metadata", "annotations", key],
            (None, None, Some(key)) => vec!["metadata", "labels", key],
            _ => return Err("give an annotation, a label, or a field that starts with `spec.`"),
        };
        if field.is_none() && !value.is_string() {
            return Err("the value of an annotation or a label must be in quotes");
        }
        Ok(Self { keys: keys.into_iter().map(str::to_owned).collect(), value })
    }
}

impl Setting {
    /// The value that `object` has in this place.
    pub fn value_in<'a>(&self, object: &'a Value) -> &'a Value {
        self.keys.iter().fold(object, |parent, key| &parent[key])
    }

    pub fn is_set_in(&self, object: &Value) -> bool {
        *self.value_in(object) == self.value
    }

    /// Always false for a field.
    pub fn is_set_on(&self, metadata: &Meta) -> bool {
        let found = match &self.keys[..] {
            [_, map, key] if map == "labels" => metadata.label(key),
            [_, map, key] if map == "annotations" => metadata.annotation(key),
            _ => None,
        };
        found.is_some_and(|found| self.value == found)
    }

    pub(super) fn is_field(&self) -> bool {
        self.keys[0] == "spec"
    }

    /// Puts `value` in this place of an object or a merge patch.
    pub fn write(&self, object: &mut Value, value: Value) {
        let place = self.keys.iter().fold(object, |parent, key| {
            if !parent.is_object() {
                *parent = json!({});
            }
            &mut parent[key]
        });
        *place = value;
    }
}

impl fmt::Display for Setting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = if self.is_field() { self.keys.join(".") } else { self.keys[2].clone() };
        match self.value.as_str() {
            Some(text) => write!(f, "{name}={text}"),
            None => write!(f, "{name}={}", self.value),
        }
    }
}

impl Adapter {
    /// Like `prometheuses.monitoring.coreos.com`, the name of its definition.
    pub fn id(&self) -> String {
        format!("{}.{}", self.plural, self.group)
    }

    pub fn api_versions(&self) -> impl Iterator<Item = String> {
        self.versions.iter().map(|version| format!("{}/{version}", self.group))
    }

    pub fn describes(&self, owner: &Owner) -> bool {
        owner.kind == self.kind && owner.group() == self.group
    }

    /// Reads a kind as kubectl does: `prom`, `Prometheus`, `prometheuses.monitoring.coreos.com`.
    pub(super) fn is_called(&self, word: &str) -> bool {
        let (name, group) = word.split_once('.').unwrap_or((word, ""));
        let mut names = [&self.kind, &self.plural].into_iter().chain(&self.short_names);
        let has_version = |version: &String| group == format!("{version}.{}", self.group);
        names.any(|known| known.eq_ignore_ascii_case(name))
            && (group.is_empty() || group == self.group || self.versions.iter().any(has_version))
    }

    /// What the format's types cannot express.
    pub(super) fn problem(&self) -> Option<&'static str> {
        let places =
            || self.components.iter().flat_map(|it| it.containers.iter().chain(&it.volumes));
        let is_named = |it: &ComponentSpec| !it.name.is_empty() || it.each.is_some();
        let on_pods = [&self.moving.primary, &self.moving.request];
        if !self.group.contains('.') || self.versions.is_empty() {
            Some("it needs the API group of a custom resource, and at least one version")
        } else if places().any(|(name, paths)| paths.is_empty() || name.matches('*').count() > 1) {
            Some("each container and volume needs a path, and a name with at most one `*`")
        } else if self.components.len() > 1 && !self.components.iter().all(is_named) {
            Some("each of several components needs `name` or `each`")
        } else if self.components.iter().any(|it| is_named(it) && it.pod_labels.is_empty()) {
            Some("a component with `name` or `each` needs `podLabels`")
        } else if on_pods.into_iter().flatten().any(Setting::is_field) {
            Some("`move` takes only labels and annotations")
        } else if self.pause.is_none()
            && (self.growth == GrowthMethod::RecreateStatefulSets || self.scales.is_some())
        {
            Some("`scales` and `growth: recreateStatefulSets` need `pause`")
        } else {
            None
        }
    }
}

impl ComponentSpec {
    /// Whether a pod with these labels could be of this component, in a resource of any name.
    pub(super) fn may_select(&self, labels: &Labels) -> bool {
        let matches = |(key, pattern): (&String, &String)| {
            let pattern = match self.each {
                None => pattern.replace("{component}", &self.name),
                Some(_) => pattern.clone(),
            };
            labels.get(key).is_some_and(|value| pattern.contains('{') || *value == pattern)
        };
        !self.pod_labels.is_empty() && self.pod_labels.iter().all(matches)
    }
}
