//! What to tell a user whose key also sizes containers that the command does not name.

use std::collections::{BTreeMap, BTreeSet};

use refit_model::manifest::FieldPath;
use refit_model::{Kind, ObjectRef, words};
use serde_json::Value;

use crate::json;
use crate::rendered::{Change, Field, Rendered};

/// The workloads and containers with which `refit resize` makes the side effects too, like
/// `deployment/a deployment/b -c app`. `None` if no one command can.
pub(super) fn resize_arguments(
    before: &Rendered,
    after: &Rendered,
    changes: &[Change],
    side_effects: &[Field],
) -> Option<String> {
    let is_same_change = |field: &Field| {
        let (value, end) = (after.value(field), field.resources().map(|(_, end)| end));
        // The rest of a displaced preset is kept, once its container is named.
        value.is_null()
            || changes.iter().any(|change| {
                change.to.matches(value) && change.field.resources().map(|(_, it)| it) == end
            })
    };
    let asked = changes.iter().map(|change| &change.field);
    let named = containers_of(before, asked.clone())?;
    let all = containers_of(before, asked.chain(side_effects))?;
    let namespaces: BTreeSet<_> =
        all.keys().map(|it| it.namespace.as_str()).filter(|it| !it.is_empty()).collect();
    if all == named || namespaces.len() > 1 || !side_effects.iter().all(is_same_change) {
        return None;
    }
    // Each workload must have every container that `-c` names.
    let first = all.values().next()?;
    let containers = if all.values().all(|names| names == first) {
        first.iter().copied().collect::<Vec<_>>().join(",")
    } else if all.iter().all(|(it, names)| *names == main_containers(before.object(it))) {
        "*".to_owned()
    } else {
        return None;
    };
    let workloads: Vec<String> =
        all.keys().map(|it| words::shell_word(&it.to_string()).into_owned()).collect();
    Some(format!("{} -c {}", workloads.join(" "), words::shell_word(&containers)))
}

/// By workload. `None` unless each field is the size of a container that can be resized.
fn containers_of<'a>(
    rendered: &'a Rendered,
    fields: impl Iterator<Item = &'a Field>,
) -> Option<BTreeMap<&'a ObjectRef, BTreeSet<&'a str>>> {
    let mut found = BTreeMap::<_, BTreeSet<_>>::new();
    for field in fields {
        let object = rendered.object(&field.object);
        let kind = Kind::of(object)?;
        let is_resizable = Kind::WORKLOADS.contains(&kind) || kind == Kind::CronJob;
        if !is_resizable || field.resources().is_none() {
            return None;
        }
        let container = json::get(object, &json::path_of(field.path.split_at_last_item().0));
        found.entry(&field.object).or_default().insert(container["name"].as_str()?);
    }
    Some(found)
}

/// What `-c '*'` stands for.
fn main_containers(workload: &Value) -> BTreeSet<&str> {
    let spec = Kind::of(workload).and_then(|kind| kind.pod_spec_path()).unwrap_or_default();
    let containers = json::get(workload, &FieldPath::default().keys(spec).keys(&["containers"]));
    json::list(containers).iter().filter_map(|it| it["name"].as_str()).collect()
}
