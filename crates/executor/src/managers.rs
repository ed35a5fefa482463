//! Leaves an object's field managers as if refit had never written to it.
//!
//! A write takes each changed field from its managers. If refit kept it, a server-side apply of
//! another value would conflict. If nobody had it, an apply that drops the field would not remove it.

use std::collections::BTreeSet;

use refit_client::{Api, ApiError, FIELD_MANAGER, Patch, ResourcePath};
use refit_model::objects::Meta;
use serde_json::{Value, json};

use crate::context::{Context, Failure, poll_until};

/// Holds the `managedFields` entries that refit's writes take fields from, until it gives them back.
pub(crate) const OWNERS_ANNOTATION: &str = "refit.dev/field-owners";

/// The fields that a resize writes.
const RESIZE_FIELDS: [&str; 5] =
    ["f:resources", "f:metrics", "f:paused", "f:updateStrategy", "f:kubernetes.io/change-cause"];

/// The keys that lead to each field of an entry's `fieldsV1`.
type Fields<'a> = BTreeSet<Vec<&'a str>>;

/// Adds an annotation to `patch` with the current managers of the fields that a resize writes, so
/// that [`remove_field_manager`] can restore them even after a crash.
pub(crate) async fn record_field_owners(
    api: &Api,
    address: &ResourcePath,
    patch: &mut Value,
) -> Result<(), ApiError> {
    let object: Value = api.get_if_exists(address).await?.unwrap_or_default();
    let owners = owners_of_resize_fields(&object);
    if !owners.is_empty() {
        patch["metadata"]["annotations"][OWNERS_ANNOTATION] = json!(owners).to_string().into();
    }
    Ok(())
}

/// Patches the object if it is still as `seen`, and records who owned the fields.
pub(crate) async fn patch_recording_owners(
    context: &Context<'_>,
    address: &ResourcePath,
    seen: &Meta,
    mut patch: Value,
) -> Result<(), Failure> {
    patch["metadata"]["resourceVersion"] = json!(seen.resource_version);
    record_field_owners(&context.api, address, &mut patch).await?;
    context.patch(address.clone(), Patch::Strategic, patch).await.map(drop)
}

fn owners_of_resize_fields(object: &Value) -> Vec<Value> {
    let mut owners = recorded_owners(object);
    for entry in entries(object).filter(|entry| !is_own(entry) && entry["subresource"].is_null()) {
        let mut fields = fields_of(entry);
        fields.retain(|path| path.iter().any(|key| RESIZE_FIELDS.contains(key)));
        grant(&mut owners, entry, &fields);
    }
    owners
}

pub(crate) async fn remove_field_manager(
    context: &Context<'_>,
    address: &ResourcePath,
) -> Result<(), Failure> {
    replace_field_manager(context, address, &[]).await
}

/// Replaces refit's `managedFields` entry, if it has one, with `replacements`.
pub(crate) async fn replace_field_manager(
    context: &Context<'_>,
    address: &ResourcePath,
    replacements: &[Value],
) -> Result<(), Failure> {
    poll_until(async || {
        let object: Value = context.api.get_if_exists(address).await?.unwrap_or_default();
        if let Some(patch) = remove_field_manager_patch(&object, replacements) {
            context.patch(address.clone(), Patch::Merge, patch).await?;
        }
        Ok(Some(()))
    })
    .await
}

/// The merge patch for [`replace_field_manager`], or `None` if there is nothing to change.
pub(crate) fn remove_field_manager_patch(object: &Value, replacements: &[Value]) -> Option<Value> {
    let (own, others): (Vec<_>, Vec<_>) = entries(object).partition(|entry| is_own(entry));
    let replacements =
        replacements.iter().filter(|_| own.iter().any(|entry| entry["subresource"].is_null()));
    let mut entries: Vec<Value> = replacements.chain(others).cloned().collect();

    // A field that someone else has written since is theirs.
    let (recorded, taken): (_, Fields) =
        (recorded_owners(object), own.iter().flat_map(|entry| fields_of(entry)).collect());
    for owner in &recorded {
        grant(&mut entries, owner, &(&fields_of(owner) & &taken));
    }
    // The server ignores an empty list, and takes one empty entry to mean none.
    let entries = if entries.is_empty() { json!([{}]) } else { json!(entries) };
    let mut metadata =
        json!({"resourceVersion": object["metadata"]["resourceVersion"], "managedFields": entries});
    if !recorded.is_empty() {
        metadata["annotations"][OWNERS_ANNOTATION] = Value::Null;
    }
    (!own.is_empty() || !recorded.is_empty()).then(|| json!({"metadata": metadata}))
}

pub(crate) fn is_own(entry: &Value) -> bool {
    entry["manager"] == FIELD_MANAGER
}

fn entries(object: &Value) -> impl Iterator<Item = &Value> {
    object["metadata"]["managedFields"].as_array().into_iter().flatten()
}

fn recorded_owners(object: &Value) -> Vec<Value> {
    let recorded = object["metadata"]["annotations"][OWNERS_ANNOTATION].as_str();
    let mut owners: Vec<Value> =
        recorded.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default();
    owners.retain(Value::is_object);
    owners
}

fn fields_of(entry: &Value) -> Fields<'_> {
    fn collect<'a>(node: &'a Value, path: &[&'a str], fields: &mut Fields<'a>) {
        let Some(children) = node.as_object() else { return };
        // A field with children says by the key "." that it is owned itself.
        if !path.is_empty() && (children.is_empty() || children.contains_key(".")) {
            fields.insert(path.to_vec());
        }
        for (key, child) in children.iter().filter(|(key, _)| *key != ".") {
            collect(child, &[path, &[key.as_str()]].concat(), fields);
        }
    }
    let mut fields = Fields::new();
    collect(&entry["fieldsV1"], &[], &mut fields);
    fields
}

/// Adds the `fields` to the entry of `owner`'s manager.
fn grant(entries: &mut Vec<Value>, owner: &Value, fields: &Fields) {
    if fields.is_empty() {
        return;
    }
    let is_same = |entry: &Value| {
        ["manager", "operation", "subresource"].iter().all(|key| entry[key] == owner[key])
    };
    let found = entries.iter().position(is_same);
    let mut tree = json!({});
    for path in found.iter().flat_map(|index| fields_of(&entries[*index])).chain(fields.clone()) {
        path.iter().fold(&mut tree, |node, key| &mut node[key])["."] = json!({});
    }
    let index = found.unwrap_or_else(|| {
        entries.push(owner.clone());
        entries.len() - 1
    });
    entries[index]["fieldsV1"] = tree;
}

#[cfg(test)]
mod tests {
    use super::*;

    fn entry(manager: &str, limits: &[&str]) -> Value {
        let limits: serde_json::Map<_, _> =
            limits.iter().map(|key| ((*key).into(), json!({}))).collect();
        json!({"manager": manager, "operation": "Apply", "fieldsV1": {"f:resources": limits}})
    }

    #[test]
    fn fields_go_back_to_their_owner_unless_another_has_taken_them() {
        let before =
            json!({"metadata": {"managedFields": [entry("helm", &["f:a", "f:b", "f:c"])]}});
        let recorded = json!(owners_of_resize_fields(&before)).to_string();
        let now =
            [entry("helm", &["f:a"]), entry("refit", &["f:b", "f:new"]), entry("other", &["f:c"])];
        let object = json!({"metadata": {"annotations": {OWNERS_ANNOTATION: recorded}, "managedFields": now}});

        let patch = remove_field_manager_patch(&object, &[]).unwrap();
        let owned: Vec<_> =
            entries(&patch).map(|entry| (&entry["manager"], fields_of(entry))).collect();
        let expected = [entry("helm", &["f:a", "f:b"]), entry("other", &["f:c"])];
        assert_eq!(
            owned,
            expected.iter().map(|entry| (&entry["manager"], fields_of(entry))).collect::<Vec<_>>()
        );
        assert_eq!(patch["metadata"]["annotations"], json!({OWNERS_ANNOTATION: null}));
    }
}
