//! Finds the live objects that manifests describe, whatever their kind.

use std::collections::BTreeMap;

use futures::{StreamExt, TryStreamExt, stream};
use serde_json::Value;

use crate::api::{Address, Api, ApiError};
use crate::gather::AT_ONCE;

/// Fetches the live object of each manifest, in order, and gives `namespace` to those that need
/// one. An entry is `None` if there is no such object, and a refusal if it may not be read.
pub async fn fetch_counterparts(
    api: &Api,
    manifests: &mut [Value],
    namespace: &str,
) -> Result<Vec<Result<Option<Value>, ApiError>>, ApiError> {
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let mut groups = BTreeMap::new();
    let mut addresses = Vec::new();
    for manifest in manifests {
        let api_version = text(&manifest["apiVersion"]);
        if !groups.contains_key(&api_version) {
            let served: Option<Value> = api.get_if_exists(&Address::group(&api_version)).await?;
            groups.insert(api_version.clone(), served.unwrap_or_default());
        }
        let mut served = groups[&api_version]["resources"].as_array().into_iter().flatten();
        let resource = served
            .find(|found| found["kind"] == manifest["kind"] && !text(&found["name"]).contains('/'));
        addresses.push(resource.map(|resource| {
            let metadata = &mut manifest["metadata"];
            let namespace = (resource["namespaced"] == true)
                .then(|| metadata["namespace"].as_str().unwrap_or(namespace).to_owned());
            metadata["namespace"] = namespace.clone().into();
            Address::resource(&api_version, &text(&resource["name"]), namespace.as_deref())
                .join(&text(&metadata["name"]))
        }));
    }
    let fetches = addresses.into_iter().map(|address| async move {
        let Some(address) = address else { return Ok(Ok(None)) };
        match api.get_if_exists(&address).await {
            Err(error) if !error.is_forbidden() => Err(error),
            found => Ok(found),
        }
    });
    stream::iter(fetches).buffered(AT_ONCE).try_collect().await
}
