//! A release as Helm stores it in the cluster, and which of its values holds a size.
//!
//! Helm does not store subcharts, so the release cannot be rendered again. A key is found by its
//! value and its name instead, which is enough for advice but not for an edit.

use serde_json::Value;

use super::live_change::{pod_spec, storage};
use crate::objects::{Resources, parse};
use crate::{Field, ObjectRef, Quantity};

/// More candidates than this are no help.
const MAX_KEYS: usize = 3;

/// It has no `Debug`, as values and manifests hold passwords.
pub struct Release {
    /// The chart's defaults, and over them the user's values.
    values: Value,
    manifests: Vec<Value>,
}

impl Release {
    pub fn new(mut defaults: Value, user_values: Value, manifests: Vec<Value>) -> Self {
        if user_values.is_object() {
            overlay(&mut defaults, user_values);
        }
        Self { values: defaults, manifests }
    }

    pub(super) fn manifest_of(&self, object: &ObjectRef) -> Option<&Value> {
        self.manifests.iter().find(|manifest| {
            let ObjectRef { kind, namespace, name } = ObjectRef::of(manifest);
            (kind == object.kind && name == object.name)
                && (namespace.is_empty() || namespace == object.namespace)
        })
    }

    /// The keys that may hold a container's requests and limits, like `server.resources`.
    pub(super) fn keys_of_container(&self, object: &ObjectRef, container: &str) -> Vec<String> {
        let Some(spec) = self.manifest_of(object).and_then(pod_spec) else { return Vec::new() };
        self.keys(&[&object.name, container], |key, value| {
            key.to_lowercase().ends_with("resources")
                && value.is_object()
                && parse::<Resources>(value).is_ok_and(|found| {
                    Field::ALL.into_iter().all(|it| found.get(it) == spec.get(container, it))
                })
        })
    }

    /// The keys that may hold the size of a claim, or of a StatefulSet's claim `template`.
    pub(super) fn keys_of_claim(&self, object: &ObjectRef, template: Option<&str>) -> Vec<String> {
        let size = self.manifest_of(object).and_then(|manifest| storage(manifest, template));
        self.keys(&[&object.name, template.unwrap_or_default()], |key, value| {
            let key = key.to_lowercase();
            (key.ends_with("size") || key.ends_with("storage"))
                && parse::<Quantity>(value).is_ok_and(|found| Some(found) == size)
        })
    }

    /// Of the keys that match, those whose parents have most in common with the `names`.
    fn keys(&self, names: &[&str], matches: impl Fn(&str, &Value) -> bool) -> Vec<String> {
        let simple = |name: &str| name.to_lowercase().replace(['-', '_'], "");
        let names = simple(&names.join(" "));
        let (mut found, mut queue) = (Vec::new(), vec![(String::new(), 0, &self.values)]);
        while let Some((parent, score, node)) = queue.pop() {
            for (key, value) in node.as_object().into_iter().flatten() {
                if matches(key, value) {
                    found.push((score, format!("{parent}{key}")));
                } else {
                    let likeness = if names.contains(&simple(key)) { 2 } else { -1 };
                    queue.push((format!("{parent}{key}."), score + likeness, value));
                }
            }
        }
        let best: Option<i32> = found.iter().map(|(score, _)| *score).max();
        found.retain(|(score, _)| Some(*score) == best);
        found.sort();
        let keys = found.iter().map(|(_, key)| key.clone());
        keys.filter(|_| found.len() <= MAX_KEYS).collect()
    }
}

fn overlay(base: &mut Value, top: Value) {
    match (base, top) {
        (Value::Object(base), Value::Object(top)) => {
            for (key, value) in top {
                if value.is_null() {
                    base.remove(&key);
                } else {
                    overlay(base.entry(key).or_insert(Value::Null), value);
                }
            }
        }
        (base, top) => *base = top,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::Kind;

    #[test]
    fn a_key_is_found_by_its_value_and_among_equals_by_its_name() {
        let small = json!({"limits": {"cpu": "1000m"}});
        let defaults = json!({
            "server": {"resources": {}, "persistence": {"size": "8Gi"}},
            "worker": {"resources": small},
            "configReloader": {"resources": {}},
            "cache": {"resources": {}, "persistence": {"size": "2Gi"}},
        });
        let containers = json!([
            {"name": "app", "resources": {"limits": {"cpu": "1"}}},
            {"name": "config-reloader"},
            {"name": "fixed", "resources": {"limits": {"cpu": "3"}}},
        ]);
        let claim = json!({"metadata": {"name": "data"}, "spec": {"resources": {"requests": {"storage": "8Gi"}}}});
        let spec = json!({"template": {"spec": {"containers": containers}}, "volumeClaimTemplates": [claim]});
        let set = json!({"apiVersion": "apps/v1", "kind": "StatefulSet", "metadata": {"name": "shop-server"}, "spec": spec});
        let release = Release::new(defaults, json!({"server": {"resources": small}}), vec![set]);

        let object = ObjectRef::new(Kind::StatefulSet, "shop", "shop-server");
        assert_eq!(release.keys_of_container(&object, "app"), ["server.resources"]);
        assert_eq!(
            release.keys_of_container(&object, "config-reloader"),
            ["configReloader.resources"]
        );
        assert!(release.keys_of_container(&object, "fixed").is_empty());
        assert_eq!(release.keys_of_claim(&object, Some("data")), ["server.persistence.size"]);
    }
}
