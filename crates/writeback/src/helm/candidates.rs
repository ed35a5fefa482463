//! Values keys that may decide a field, though they do not hold its value now.

use std::collections::BTreeSet;

use refit_model::manifest::{FieldPath, Segment};
use serde_json::Value;

use crate::json;
use crate::probe::Candidates;
use crate::rendered::Change;

/// A map with one of these keys probably describes a container.
const COMPONENT_KEYS: [&str; 9] = [
    "image",
    "enabled",
    "name",
    "replicas",
    "replicaCount",
    "resourcesPreset",
    "securityContext",
    "env",
    "args",
];

/// Keys that the values have, even if empty, or that a template names.
pub(super) fn declared(
    values: &Value,
    references: &BTreeSet<Vec<String>>,
    changes: &[&Change],
) -> Candidates {
    let (mut keys, mut charts) = (BTreeSet::new(), vec![(FieldPath::default(), values)]);
    json::walk(values, &mut |path, value| {
        // Helm gives each subchart's values a copy of `global`.
        if !path.is_empty() && value.get("global").is_some() {
            charts.push((json::path_of(path), value));
        }
        keys.insert(json::path_of(path));
    });
    for (prefix, values) in &charts {
        let own =
            references.iter().filter(|keys| keys.len() == 1 || values.get(&keys[0]).is_some());
        for reference in own {
            let segments: Vec<_> = reference.iter().cloned().map(Segment::Key).collect();
            keys.extend((1..=segments.len()).map(|end| prefix.join(&segments[..end])));
        }
    }
    let blocks: Vec<_> = keys.iter().filter(|key| is_resources(values, key)).cloned().collect();
    let mut candidates = within(&blocks, changes);
    for (name, like) in forms(changes, |change| Some(json::last_key(change.field.path.segments())))
    {
        let names = if name == "storage" { vec![name, "size"] } else { vec![name] };
        let is_named = |key: &&FieldPath| {
            let (last, value) =
                (json::last_key(key.segments()).to_lowercase(), json::get(values, key));
            names.iter().any(|name| last.contains(&name.to_lowercase()))
                && (value.is_null() || value == "")
                && !keys
                    .iter()
                    .any(|other| other != *key && other.segments().starts_with(key.segments()))
        };
        candidates.extend(keys.iter().filter(is_named).map(|key| (key.clone(), like.clone())));
    }
    candidates
}

/// Keys that a template may reach through a variable or a helper, where no default shows them.
pub(super) fn guessed(values: &Value, changes: &[&Change]) -> Candidates {
    let (mut blocks, mut volumes) = (Vec::new(), Vec::new());
    json::walk(values, &mut |path, value| {
        let Some(map) = value.as_object() else { return };
        let is_component =
            map.is_empty() || COMPONENT_KEYS.iter().any(|key| map.contains_key(*key));
        if path.is_empty() || (is_component && !is_kubernetes_map(json::last_key(path))) {
            blocks.push(json::path_of(path).keys(&["resources"]));
        }
        let names = path.iter().rev().take(2).filter_map(Segment::key).map(str::to_lowercase);
        if names
            .into_iter()
            .any(|it| ["persist", "storage", "volume", "pvc"].iter().any(|word| it.contains(word)))
        {
            volumes.push(json::path_of(path).keys(&["size"]));
        }
    });
    blocks.retain(|key| is_resources(values, key));
    let mut candidates = within(&blocks, changes);
    let is_storage = |change: &&&Change| json::last_key(change.field.path.segments()) == "storage";
    if let Some(change) = changes.iter().find(is_storage) {
        candidates.extend(volumes.into_iter().map(|key| (key, change.to.to_json())));
    }
    candidates
}

/// A map of strings, in which a map would break the render.
fn is_kubernetes_map(key: &str) -> bool {
    let key = key.to_lowercase();
    ["labels", "annotations", "selector", "env", "resources"].iter().any(|end| key.ends_with(end))
}

/// Whether the key holds a container's `resources`, or could.
fn is_resources(values: &Value, key: &FieldPath) -> bool {
    let value = json::get(values, key);
    let is_named =
        |segment: &Segment| segment.key().is_some_and(|it| it.to_lowercase().contains("resource"));
    let is_empty = value.is_null() || value.as_object().is_some_and(|map| map.is_empty());
    let is_bound = matches!(json::last_key(key.segments()), "requests" | "limits");
    // Some charts have one map of all their containers' resources.
    ["requests", "limits"].iter().any(|bound| value.get(bound).is_some())
        || (is_empty && !is_bound && key.segments().iter().rev().take(2).any(is_named))
}

/// Each request or limit that changes, in each of these blocks.
fn within(blocks: &[FieldPath], changes: &[&Change]) -> Candidates {
    let ends = forms(changes, |change| Some(change.field.resources()?.1));
    let keys = blocks
        .iter()
        .flat_map(|block| ends.iter().map(|(end, like)| (block.join(end), like.clone())));
    keys.collect()
}

/// One new value for each distinct part of the changes' paths.
fn forms<'a, T: Ord>(
    changes: &[&'a Change],
    part: impl Fn(&'a Change) -> Option<T>,
) -> std::collections::BTreeMap<T, Value> {
    changes.iter().filter_map(|change| Some((part(change)?, change.to.to_json()))).collect()
}
