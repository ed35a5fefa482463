//! `PreBind`: patches to claims and volumes, each conditional on the version that the decision
//! read.

use refit_client::{Api, Patch, ResourcePath};
use refit_engine::EXTENDED_CLAIM_ANNOTATION;
use refit_model::Kind;
use refit_model::objects::PersistentVolumeClaim;
use serde_json::{Value, json};

use super::{PodRef, read_back};
use crate::object_cache::Key;

const FINALIZER: &str = "resource.kubernetes.io/delete-protection";

/// It lets the volume controller undo the binding if the claim ends up with another volume.
const BOUND_BY_CONTROLLER: &str = "pv.kubernetes.io/bound-by-controller";

#[derive(Debug)]
pub(crate) struct PreBindPatch {
    key: Key,
    address: ResourcePath,
    version: Value,
    /// The object, if it must first be created.
    new_object: Option<Value>,
    /// Merge patches, of the object and then of its status.
    patches: [Option<Value>; 2],
}

#[derive(Debug, Default)]
pub(crate) struct PreBindResult {
    /// Each object that was written to, or may have been, as it is now.
    pub latest: Vec<(Key, Value)>,
    pub error: Option<String>,
}

/// The claim for a pod's extended resources. It is deleted with the pod.
pub(crate) fn extended_claim(key: &Key, pod: &PodRef, spec: &Value) -> Value {
    let owner = json!({"apiVersion": "v1", "kind": "Pod", "name": pod.name, "uid": pod.uid, "controller": true});
    let metadata = json!({
        "namespace": key.namespace,
        "name": key.name,
        "annotations": {EXTENDED_CLAIM_ANNOTATION: "true"},
        "ownerReferences": [owner],
        "finalizers": [FINALIZER],
    });
    json!({"apiVersion": key.kind.api_version(), "kind": key.kind.name(), "metadata": metadata, "spec": spec})
}

impl PreBindPatch {
    fn new(key: Key, object: &Value, patches: [Option<Value>; 2]) -> Self {
        let api_version = object["apiVersion"].as_str().unwrap_or(key.kind.api_version());
        let namespace = key.kind.is_namespaced().then_some(key.namespace.as_str());
        let address =
            ResourcePath::resource(api_version, key.kind.plural(), namespace).join(&key.name);
        let version = object["metadata"]["resourceVersion"].clone();
        Self { key, address, version, new_object: None, patches }
    }

    pub(crate) fn after_creating(self, object: Value) -> Self {
        Self { new_object: Some(object), ..self }
    }

    /// The bind that follows names the pod's version, so this needs only its UID.
    pub(crate) fn name_extended_claim(pod: &PodRef, status: &Value) -> Self {
        let patch = json!({"metadata": {"uid": pod.uid}, "status": {"extendedResourceClaimStatus": status}});
        Self::new(Key::new(Kind::Pod, &pod.namespace, &pod.name), &Value::Null, [None, Some(patch)])
    }

    pub(crate) fn provision(key: Key, claim: &Value, node: &str) -> Self {
        let patch = json!({"metadata": {"annotations": {PersistentVolumeClaim::SELECTED_NODE_ANNOTATION: node}}});
        Self::new(key, claim, [Some(patch), None])
    }

    pub(crate) fn bind_volume(key: Key, volume: &Value, claim: &Value) -> Self {
        let [namespace, name, uid] =
            ["namespace", "name", "uid"].map(|field| &claim["metadata"][field]);
        let owner = json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "namespace": namespace, "name": name, "uid": uid});
        let mut patch = json!({"spec": {"claimRef": owner}});
        if volume["spec"]["claimRef"].is_null() {
            patch["metadata"] = json!({"annotations": {BOUND_BY_CONTROLLER: "yes"}});
        }
        Self::new(key, volume, [Some(patch), None])
    }

    pub(crate) fn reserve(
        key: Key,
        claim: &Value,
        pod: &PodRef,
        allocation: Option<Value>,
    ) -> Self {
        let with = |list: &Value, item| {
            list.as_array().into_iter().flatten().cloned().chain([item]).collect::<Value>()
        };
        let finalizers = &claim["metadata"]["finalizers"];
        let is_protected = finalizers.as_array().is_some_and(|all| all.contains(&FINALIZER.into()));
        let protect = (allocation.is_some() && !is_protected)
            .then(|| json!({"metadata": {"finalizers": with(finalizers, FINALIZER.into())}}));
        let consumer = json!({"resource": "pods", "name": pod.name, "uid": pod.uid});
        let mut status = json!({"reservedFor": with(&claim["status"]["reservedFor"], consumer)});
        if let Some(allocation) = allocation {
            status["allocation"] = allocation;
        }
        Self::new(key, claim, [protect, Some(json!({"status": status}))])
    }

    pub(crate) fn deallocate(key: Key, claim: &Value) -> Self {
        let patch = json!({"status": {"allocation": null, "reservedFor": null, "devices": null}});
        Self::new(key, claim, [None, Some(patch)])
    }

    pub(super) fn requests(&self) -> usize {
        self.patches.iter().chain([&self.new_object]).flatten().count()
    }

    async fn send(&self, api: &Api) -> Result<Value, refit_client::ApiError> {
        let mut latest = json!({"metadata": {"resourceVersion": self.version}});
        if let Some(object) = &self.new_object {
            latest = api
                .create(ResourcePath::all(self.key.kind, Some(&self.key.namespace)), object)
                .await?;
        }
        let addresses = [self.address.clone(), self.address.clone().join("status")];
        for (address, patch) in addresses.into_iter().zip(self.patches.clone()) {
            let Some(mut patch) = patch else { continue };
            if let version @ Value::String(_) = latest["metadata"]["resourceVersion"].take() {
                patch["metadata"]["resourceVersion"] = version;
            }
            latest = api.patch(address, Patch::Merge, &patch).await?;
        }
        Ok(latest)
    }
}

/// Stops at the first that fails.
pub(super) async fn patch_all(api: &Api, patches: Vec<PreBindPatch>) -> PreBindResult {
    let mut result = PreBindResult::default();
    for patch in patches {
        match patch.send(api).await {
            Ok(latest) => result.latest.push((patch.key, latest)),
            Err(error) => {
                let plugin = if matches!(patch.key.kind, Kind::ResourceClaim | Kind::Pod) {
                    "DynamicResources"
                } else {
                    "VolumeBinding"
                };
                result.error = Some(format!("running PreBind plugin {plugin:?}: {error}"));
                let latest = read_back(api, &patch.address).await.ok().flatten();
                result.latest.extend(latest.map(|latest| (patch.key, latest)));
                break;
            }
        }
    }
    result
}
