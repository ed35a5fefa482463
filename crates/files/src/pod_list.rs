//! Reads the pods of a JSON `List` straight into their slim type.
//!
//! A large snapshot is nearly all pods, and building a `Value` for each would take most of the time.

use refit_model::objects::{Meta, Pod, PodSpec, PodStatus};
use serde::Deserialize;
use serde_json::value::RawValue;

#[derive(Deserialize)]
struct List<'a> {
    kind: &'a str,
    #[serde(borrow)]
    items: Vec<&'a RawValue>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct PodItem<'a> {
    api_version: &'a str,
    kind: PodKind,
    metadata: Meta,
    spec: PodSpec,
    #[serde(default)]
    status: PodStatus,
}

/// Ends the parse of any other object as soon as its `kind` is read.
#[derive(Deserialize)]
enum PodKind {
    Pod,
}

/// The text of each item, if the whole is one `List`.
pub(crate) fn items(text: &str) -> Option<Vec<&str>> {
    let list: List = serde_json::from_str(text).ok()?;
    (list.kind == "List").then(|| list.items.into_iter().map(RawValue::get).collect())
}

/// `None` for anything but a well-formed pod with a name and a namespace.
pub(crate) fn as_pod(item: &str) -> Option<Pod> {
    let PodItem { api_version, kind: PodKind::Pod, metadata, spec, status } =
        serde_json::from_str(item).ok()?;
    let is_named = !metadata.name.is_empty() && !metadata.namespace.is_empty();
    (api_version == "v1" && is_named).then_some(Pod { metadata, spec, status })
}
