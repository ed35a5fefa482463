//! A new entry for a kustomization's `patches`.

use refit_files::yaml_text;
use refit_model::Kind;
use refit_model::manifest::{FieldPath, Segment};
use serde_json::{Value, json};

use crate::json;
use crate::rendered::Change;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Style {
    /// A strategic merge patch, which reads better and outlives changes to the base. It would replace
    /// claim templates and any list of a custom kind whole, so those get operations.
    MergeIfSafe,
    /// A JSON patch, which fails if the base reorders its list.
    Operations,
}

pub(super) fn entry(
    kustomization: &Value,
    object: &Value,
    changes: &[&Change],
    style: Style,
) -> Value {
    // Patches are applied before the overlay's own prefix, suffix and namespace.
    let affix = |key: &str| kustomization[key].as_str().unwrap_or_default();
    let name = object["metadata"]["name"].as_str().unwrap_or_default();
    let name = name.strip_prefix(affix("namePrefix")).unwrap_or(name);
    let name = name.strip_suffix(affix("nameSuffix")).unwrap_or(name);
    let mut target = json!({"kind": object["kind"], "name": name});
    if let Some(namespace) = object["metadata"].get("namespace")
        && kustomization["namespace"].is_null()
    {
        target["namespace"] = namespace.clone();
    }
    let can_merge = changes.iter().all(|change| is_mergeable(object, &change.field.path));
    let patch = if style == Style::MergeIfSafe && can_merge {
        merge_patch(object, name, changes)
    } else {
        operations(object, changes)
    };
    json!({"target": target, "patch": yaml_text::rewrite("", &[patch])})
}

fn is_mergeable(object: &Value, path: &FieldPath) -> bool {
    path.segments().windows(2).filter(|pair| pair[1].key().is_none()).all(|pair| {
        Kind::of(object).is_some() && matches!(pair[0].key(), Some("containers" | "initContainers"))
    })
}

/// Kustomize moves the containers that a patch names to the front, so those before are named too.
fn merge_patch(object: &Value, name: &str, changes: &[&Change]) -> Value {
    let mut patch = json!({"apiVersion": object["apiVersion"], "kind": object["kind"], "metadata": {"name": name}});
    for change in changes {
        let path = &change.field.path;
        if let [list @ .., Segment::Index(last)] = path.split_at_last_item().0 {
            let list = json::path_of(list);
            let mut items = json::list(json::get(&patch, &list)).to_vec();
            let unnamed =
                json::list(json::get(object, &list)).iter().take(last + 1).skip(items.len());
            items.extend(unnamed.map(|container| json!({"name": container["name"]})));
            json::set(&mut patch, &list, items.into());
        }
        json::set(&mut patch, path, change.manifest_value());
    }
    patch
}

fn operations(object: &Value, changes: &[&Change]) -> Value {
    let (mut object, mut operations) = (object.clone(), Vec::new());
    for change in changes {
        let path = &change.field.path;
        let (item, _) = path.split_at_last_item();
        let names =
            [&["name"][..], &["metadata", "name"]].map(|keys| json::path_of(item).keys(keys));
        let guard = names.iter().filter(|_| !item.is_empty()).find_map(|name| {
            Some(json!({"op": "test", "path": pointer(name.segments()), "value": name.find(&object)?}))
        });
        operations.extend(guard.filter(|guard| !operations.contains(guard)));

        // An operation adds no parents, so it sets the first value that is missing.
        let mut parents =
            (1..=path.segments().len()).map(|end| json::path_of(&path.segments()[..end]));
        let first = parents.find(|it| json::get(&object, it).is_null()).unwrap_or(path.clone());
        let op = if first.find(&object).is_some() { "replace" } else { "add" };
        json::set(&mut object, path, change.manifest_value());
        let (path, value) = (pointer(first.segments()), json::get(&object, &first));
        operations.push(json!({"op": op, "path": path, "value": value}));
    }
    operations.into()
}

fn pointer(path: &[Segment]) -> String {
    let token = |segment: &Segment| match segment {
        Segment::Index(index) => format!("/{index}"),
        key => format!("/{}", key.key().unwrap_or_default().replace('~', "~0").replace('/', "~1")),
    };
    path.iter().map(token).collect()
}
