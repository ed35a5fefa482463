//! Reads and patches one custom resource.

use refit_client::{Event, EventType, InvolvedObject, Patch, ResourcePath, decode};
use refit_model::ObjectRef;
use refit_model::operated::{Adapter, CustomResource, ResourceRef};
use serde_json::{Map, Value, json};

use crate::context::{Context, Failure, poll_until};
use crate::managers;

pub(super) struct ResourceWriter<'a> {
    pub context: &'a Context<'a>,
    pub adapter: &'static Adapter,
    pub resource: &'a ResourceRef,
    namespace: &'a str,
}

pub(super) fn path(resource: &ResourceRef, namespace: &str) -> ResourcePath {
    let ResourceRef { api_version, plural, name, .. } = resource;
    ResourcePath::resource(api_version, plural, Some(namespace)).join(name)
}

/// The JSON merge patch from one value to another. A list that differs is sent whole.
pub(super) fn merge_patch(before: &Value, after: &Value) -> Value {
    let (Some(old), Some(new)) = (before.as_object(), after.as_object()) else {
        return after.clone();
    };
    let removed = old.keys().filter(|key| !new.contains_key(*key));
    let changed = new.iter().filter(|(key, value)| before[*key] != **value);
    let entries = removed
        .map(|key| (key.clone(), Value::Null))
        .chain(changed.map(|(key, value)| (key.clone(), merge_patch(&before[key], value))));
    entries.collect::<Map<_, _>>().into()
}

impl<'a> ResourceWriter<'a> {
    /// Fails for a kind that the caller has no adapter for, whatever the journal says.
    pub(super) fn new(
        context: &'a Context<'a>,
        resource: &'a ResourceRef,
        namespace: &'a str,
    ) -> Result<Self, Failure> {
        let adapter = super::adapter(&format!("{}.{}", resource.plural, resource.group()))?;
        if adapter.kind != resource.kind {
            return Err(Failure::Step(format!(
                "{} are not of kind {}",
                adapter.id(),
                resource.kind
            )));
        }
        Ok(Self { context, adapter, resource, namespace })
    }

    pub(super) fn object(&self) -> ObjectRef {
        self.resource.object(self.namespace)
    }

    /// `None` if it was deleted, or another has its name.
    pub(super) async fn find(&self) -> Result<Option<CustomResource>, Failure> {
        let path = path(self.resource, self.namespace);
        let Some(json) = self.context.api.get_if_exists::<Value>(&path).await? else {
            return Ok(None);
        };
        let found =
            CustomResource { adapter: self.adapter, metadata: decode(&json["metadata"])?, json };
        Ok((found.metadata.uid == self.resource.uid).then_some(found))
    }

    pub(super) async fn get(&self) -> Result<CustomResource, Failure> {
        let deleted = || Failure::Superseded(format!("{} was deleted", self.object()));
        self.find().await?.ok_or_else(deleted)
    }

    /// A caller who may not create Events goes on without.
    pub(super) async fn record_event(&self, reason: &str, message: &str) {
        let ResourceRef { api_version, kind, name, uid, .. } = self.resource.clone();
        let namespace = self.namespace.to_owned();
        let object = InvolvedObject { api_version, kind, namespace, name, uid };
        let event = Event::new("refit", object, EventType::Normal, reason, message);
        let _ = event.record(&self.context.api).await;
    }

    /// Applies `edit` to a copy of the latest JSON, and writes what differs. The fields then go back
    /// to their managers, so that a later server-side apply does not conflict.
    pub(super) async fn update(
        &self,
        edit: impl Fn(&CustomResource, &mut Value) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        let (context, path) = (self.context, path(self.resource, self.namespace));
        let managers_before = poll_until(async || {
            let mut found = self.get().await?;
            let mut json = found.json.clone();
            edit(&found, &mut json)?;
            let mut patch = merge_patch(&found.json, &json);
            if patch != json!({}) {
                patch["metadata"]["resourceVersion"] = json!(found.metadata.resource_version);
                context.patch(path.clone(), Patch::Merge, patch).await?;
            }
            Ok(Some(found.json["metadata"]["managedFields"].take()))
        })
        .await?;

        // Operators copy annotations to what they own, so the managers are not recorded in one.
        let owners = managers_before.as_array().into_iter().flatten();
        let owners = json!(owners.filter(|it| !managers::is_own(it)).collect::<Vec<_>>());
        poll_until(async || {
            let Some(CustomResource { mut json, .. }) = self.find().await? else {
                return Ok(Some(()));
            };
            let entries = json["metadata"]["managedFields"].as_array();
            if entries.is_some_and(|entries| entries.iter().any(managers::is_own)) {
                json["metadata"]["annotations"][managers::OWNERS_ANNOTATION] =
                    owners.to_string().into();
                if let Some(patch) = managers::remove_field_manager_patch(&json, &[]) {
                    context.patch(path.clone(), Patch::Merge, patch).await?;
                }
            }
            Ok(Some(()))
        })
        .await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_patch_holds_only_what_differs() {
        let before =
            json!({"spec": {"same": 1, "gone": 2, "map": {"a": 1, "b": 2}, "list": [1, 2]}});
        let after = json!({"spec": {"same": 1, "map": {"a": 1, "b": 3}, "list": [1, 3]}});
        let patch = json!({"spec": {"gone": null, "map": {"b": 3}, "list": [1, 3]}});
        assert_eq!(merge_patch(&before, &after), patch);
    }
}
