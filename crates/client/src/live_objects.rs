//! Finds the live objects that manifests describe, whatever their kind.

use std::collections::BTreeMap;

use futures::{StreamExt, TryStreamExt, stream};
use refit_model::Kind;
use serde_json::Value;

use crate::api::{Api, ApiError, ResourcePath};
use crate::snapshot_loader::AT_ONCE;

/// Fetches the live object of each manifest, in order, and gives `namespace` to those that need
/// one. An entry is `None` if there is no such object, and a refusal if it may not be read
/// or its API is down.
pub async fn fetch_live_objects(
    api: &Api,
    manifests: &mut [Value],
    namespace: &str,
) -> Result<Vec<Result<Option<Value>, ApiError>>, ApiError> {
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let mut groups = BTreeMap::new();
    let mut paths = Vec::new();
    for manifest in &mut *manifests {
        let api_version = text(&manifest["apiVersion"]);
        if !groups.contains_key(&api_version) {
            let served = match api.get_if_exists::<Value>(&ResourcePath::group(&api_version)).await
            {
                Err(error) if !is_optional_and_down(manifest, &error) => return Err(error),
                served => served.map(Option::unwrap_or_default),
            };
            groups.insert(api_version.clone(), served);
        }
        let served = match &groups[&api_version] {
            Ok(served) => served["resources"].as_array(),
            Err(error) => {
                paths.push(Err(error.clone()));
                continue;
            }
        };
        let resource = (served.into_iter().flatten())
            .find(|found| found["kind"] == manifest["kind"] && !text(&found["name"]).contains('/'));
        paths.push(Ok(resource.map(|resource| {
            let metadata = &mut manifest["metadata"];
            let namespace = (resource["namespaced"] == true)
                .then(|| metadata["namespace"].as_str().unwrap_or(namespace).to_owned());
            metadata["namespace"] = namespace.clone().into();
            ResourcePath::resource(&api_version, &text(&resource["name"]), namespace.as_deref())
                .join(&text(&metadata["name"]))
        })));
    }
    let fetches = paths.into_iter().zip(&*manifests).map(|(path, manifest)| async move {
        let Ok(Some(path)) = path else { return Ok(path.map(|_| None)) };
        match api.get_if_exists(&path).await {
            Err(error) if !error.is_forbidden() && !is_optional_and_down(manifest, &error) => {
                Err(error)
            }
            found => Ok(found),
        }
    });
    stream::iter(fetches).buffered(AT_ONCE).try_collect().await
}

fn is_optional_and_down(manifest: &Value, error: &ApiError) -> bool {
    error.is_unavailable() && Kind::of(manifest).is_none_or(Kind::is_optional)
}
