//! Walks, compares and merges JSON values.

use std::collections::BTreeSet;

use refit_model::manifest::{FieldPath, Segment};
use serde_json::Value;

/// Calls `visit` for the value and all that is within it.
pub(crate) fn walk<'a>(value: &'a Value, visit: &mut dyn FnMut(&[Segment], &'a Value)) {
    fn descend<'a>(
        value: &'a Value,
        path: &mut Vec<Segment>,
        visit: &mut dyn FnMut(&[Segment], &'a Value),
    ) {
        visit(path, value);
        let entries = value.as_object().into_iter().flatten();
        let entries = entries.map(|(key, child)| (Segment::Key(key.clone()), child));
        let items = list(value).iter().enumerate().map(|(at, item)| (Segment::Index(at), item));
        for (segment, child) in entries.chain(items) {
            path.push(segment);
            descend(child, path, visit);
            path.pop();
        }
    }
    descend(value, &mut Vec::new(), visit);
}

/// The paths of the smallest values that differ. As in Kubernetes, null is the same as absent.
pub(crate) fn differences(old: &Value, new: &Value) -> Vec<FieldPath> {
    fn compare(old: &Value, new: &Value, path: &FieldPath, found: &mut Vec<FieldPath>) {
        match (old, new) {
            _ if old == new => {}
            (Value::Object(_) | Value::Null, Value::Object(_) | Value::Null) => {
                let keys = [old, new].into_iter().filter_map(Value::as_object);
                for key in keys.flat_map(|map| map.keys()).collect::<BTreeSet<_>>() {
                    compare(&old[key], &new[key], &path.clone().keys(&[key]), found);
                }
            }
            (Value::Array(old), Value::Array(new)) if old.len() == new.len() => {
                for (index, (old, new)) in old.iter().zip(new).enumerate() {
                    compare(old, new, &path.clone().item(Segment::Index(index)), found);
                }
            }
            _ => found.push(path.clone()),
        }
    }
    let mut found = Vec::new();
    compare(old, new, &FieldPath::default(), &mut found);
    found
}

/// As Helm merges values files: maps key by key, and anything else whole.
pub(crate) fn merge(base: &mut Value, over: &Value) {
    match (base, over) {
        (Value::Object(base), Value::Object(over)) => {
            for (key, value) in over {
                merge(base.entry(key).or_insert(Value::Null), value);
            }
        }
        (base, _) => base.clone_from(over),
    }
}

/// Adds missing keys. If a list item is missing, it changes nothing and returns false.
pub(crate) fn set(root: &mut Value, path: &FieldPath, value: Value) -> bool {
    path.indexed_in(root).and_then(|path| path.slot(root)).map(|slot| *slot = value).is_some()
}

/// Null if it is absent.
pub(crate) fn get<'a>(root: &'a Value, path: &FieldPath) -> &'a Value {
    path.find(root).unwrap_or(&Value::Null)
}

pub(crate) fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

pub(crate) fn path_of(segments: &[Segment]) -> FieldPath {
    segments.iter().cloned().collect()
}

/// Empty if the path ends in a list item.
pub(crate) fn last_key(path: &[Segment]) -> &str {
    path.last().and_then(Segment::key).unwrap_or_default()
}
