//! The custom resources, and how controllers watch them and write their status.
//!
//! These are stored formats: a field may be added, but none changed or removed.

pub(crate) mod fields;
pub(crate) mod node_autoscaler;
pub(crate) mod volume_autoscaler;

use std::rc::Rc;
use std::time::Duration;

use kube::CustomResourceExt;
use refit_client::{Api, ApiError, ListWatch, Patch, ResourcePath, Store};
use refit_model::objects::{Meta, parse};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::sync::Notify;
use tokio::time::sleep;
use tracing::warn;

use crate::events::Subject;

const API_VERSION: &str = "refit.dev/v1";

/// The spec of a custom resource.
pub(crate) trait Spec: DeserializeOwned {
    const KIND: &str;
    const PLURAL: &str;
    type Status: Default + Clone + PartialEq + Serialize + DeserializeOwned;
}

/// A custom resource as it was read. One with an invalid spec is kept, so that its status can say so.
pub(crate) struct Resource<S: Spec> {
    pub metadata: Meta,
    pub spec: Result<S, String>,
    pub status: S::Status,
}

pub(crate) type Resources<S> = Store<Rc<Resource<S>>>;

pub fn definitions() -> [Value; 2] {
    [node_autoscaler::NodeAutoscaler::crd(), volume_autoscaler::VolumeAutoscaler::crd()]
        .map(|definition| json!(definition))
}

/// Applies the CustomResourceDefinitions, and waits until they are served.
pub(crate) async fn install(api: &Api) -> Result<(), ApiError> {
    for definition in definitions() {
        let name = definition["metadata"]["name"].as_str().unwrap_or_default();
        let address =
            ResourcePath::resource("apiextensions.k8s.io/v1", "customresourcedefinitions", None)
                .join(name);
        api.patch_regardless(address, Patch::Apply, &definition).await?;
        let objects =
            ResourcePath::resource(API_VERSION, name.split('.').next().unwrap_or_default(), None)
                .with("limit", 1);
        while api.get_if_exists::<Value>(&objects).await?.is_none() {
            sleep(Duration::from_millis(100)).await;
        }
    }
    Ok(())
}

pub(crate) fn store<S: Spec>() -> Resources<S> {
    Store::new(ListWatch::custom(API_VERSION, S::KIND, S::PLURAL))
}

/// Watches for ever, and notifies `wake` of every change except to a status.
pub(crate) async fn follow<S: Spec>(resources: &Resources<S>, api: &Api, wake: &Notify) {
    let read = |object: Value| {
        let (spec, status) = (
            parse(&object["spec"]).map_err(|error| error.in_field("spec").to_string()),
            parse(&object["status"]).unwrap_or_default(),
        );
        Ok(Some(Rc::new(Resource { metadata: parse(&object["metadata"])?, spec, status })))
    };
    let version = |found: Option<&Rc<Resource<S>>>| {
        found.map(|found| (found.metadata.uid.clone(), found.metadata.generation))
    };
    resources
        .run(api, read, |old, new| {
            if version(old) != version(new) {
                wake.notify_one()
            }
        })
        .await;
}

impl<S: Spec> Resource<S> {
    pub(crate) fn subject(&self) -> Subject {
        Subject::new(API_VERSION, S::KIND, &self.metadata)
    }

    /// Writes the status unless it is the one last `written`. Returns whether it is now stored.
    pub(crate) async fn report(
        &self,
        api: &Api,
        written: &mut S::Status,
        status: S::Status,
    ) -> bool {
        if status != *written {
            let Meta { namespace, name, uid, .. } = &self.metadata;
            let all = ResourcePath::resource(
                API_VERSION,
                S::PLURAL,
                Some(namespace.as_str()).filter(|name| !name.is_empty()),
            );
            let object = json!({"apiVersion": API_VERSION, "kind": S::KIND, "metadata": {"name": name, "uid": uid}, "status": status});
            if let Err(error) =
                api.patch(all.join(name).join("status"), Patch::Apply, &object).await
            {
                warn!(kind = S::KIND, namespace, name, %error, "cannot write a status");
                return false;
            }
            *written = status;
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The fixtures never change.
    #[test]
    fn version_1_of_each_resource_opens_whole() {
        fn reopen<T: Serialize + DeserializeOwned>(stored: &str) {
            let stored: Value = serde_json::from_str(stored).unwrap();
            assert_eq!(json!(parse::<T>(&stored).unwrap()), stored);
        }
        reopen::<node_autoscaler::NodeAutoscaler>(include_str!("fixtures/node-autoscaler-v1.json"));
        reopen::<volume_autoscaler::VolumeAutoscaler>(include_str!(
            "fixtures/volume-autoscaler-v1.json"
        ));
    }
}
