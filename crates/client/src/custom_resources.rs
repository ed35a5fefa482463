//! Reads the custom resources that refit has adapters for.

use refit_model::operated::{Adapter, Adapters, CustomResource};
use refit_model::snapshot::Snapshot;
use serde_json::Value;

use crate::api::{Api, ApiError, ResourcePath, absent_as_none, forbidden_as_empty};
use crate::gitops::drift_tolerated;
use crate::snapshot_loader::SnapshotLoader;

/// The adapters whose API group the cluster has. One request saves asking for each kind.
pub async fn served_adapters(api: &Api) -> Result<Vec<&'static Adapter>, ApiError> {
    let discovery: Value = forbidden_as_empty(api.get(&ResourcePath::of("/apis")).await)?;
    let groups = discovery["groups"].as_array().map_or(&[][..], Vec::as_slice);
    let is_served = |adapter: &&Adapter| groups.iter().any(|group| group["name"] == *adapter.group);
    Ok(Adapters::default().all().filter(is_served).collect())
}

/// A kind that is not installed has none. With no namespace, those of all.
pub async fn list_custom_resources(
    api: &Api,
    adapter: &'static Adapter,
    namespace: Option<&str>,
) -> Result<Vec<CustomResource>, ApiError> {
    for version in adapter.api_versions() {
        let path = ResourcePath::resource(&version, &adapter.plural, namespace);
        if let Some(items) = absent_as_none(api.list_raw(path).await)? {
            let read = |json: Value| {
                Ok(CustomResource { adapter, metadata: crate::decode(&json["metadata"])?, json })
            };
            return items.into_iter().map(read).collect();
        }
    }
    Ok(Vec::new())
}

impl SnapshotLoader<'_> {
    /// Adds the resources of this kind, and their parents if the caller may read those.
    pub async fn add_custom_resources(
        &self,
        snapshot: &mut Snapshot,
        adapter: &'static Adapter,
        namespace: Option<&str>,
    ) -> Result<(), ApiError> {
        let mut found = list_custom_resources(self.api, adapter, namespace).await?;
        if let Some(parent) = snapshot.adapters.parent_of(adapter) {
            let parents = list_custom_resources(self.api, parent, namespace).await;
            found.extend(forbidden_as_empty(parents)?);
        }
        snapshot.custom_resources.extend(found);
        Ok(())
    }

    /// Whether a change to the resource would stay until its deployment tool next runs.
    pub async fn tolerates_drift_of(&self, resource: &CustomResource) -> bool {
        let object = (resource.object(), &resource.metadata, resource.deployer());
        !drift_tolerated(self.api, [object]).await.is_empty()
    }
}
