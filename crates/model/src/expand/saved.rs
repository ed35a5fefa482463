//! What an expansion saves in its journal before it deletes a StatefulSet or stops a pod.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::words;

/// Everything needed to recreate a StatefulSet as it was.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct StatefulSetBackup {
    pub uid: String,
    /// Raw JSON, so that fields unknown to refit survive.
    pub manifest: Value,
    /// Whether `manifest` is redacted, and the whole one is in the operation's Secret.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub in_secret: bool,
    pub managed_fields: Vec<Value>,
    /// `currentRevision` and `collisionCount`, where a new StatefulSet could not derive them.
    pub status: Option<Value>,
    /// Each claim's owner reference to the StatefulSet, by claim name.
    pub owned_claims: BTreeMap<String, Value>,
    /// The UIDs of its pods and claims, by `kind/name`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub uids: BTreeMap<String, String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub dependents: Vec<Dependent>,
}

/// An object that names the set as an owner, and that the set's controller would not adopt again.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Dependent {
    pub api_version: String,
    /// The plural, as in its URL.
    pub resource: String,
    pub name: String,
    pub uid: String,
    /// This and the next field are copied from its owner reference.
    pub controller: bool,
    pub block_owner_deletion: bool,
}

impl fmt::Display for Dependent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.resource, self.name)
    }
}

/// A restart that has begun.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Restart {
    pub pod: String,
    pub uid: String,
    pub claim: String,
    /// How many ready pods mounted the claim before.
    pub ready: usize,
    /// The pod stays down until the volumes of these claims have grown.
    pub down_for: Vec<String>,
    #[serde(rename = "comeback")]
    pub recreate: RecreateStrategy,
}

/// How the restarted pod comes back.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum RecreateStrategy {
    ByItsController,
    /// A bare pod, from this manifest. Only journals of format version 1 have it.
    FromCopy(Value),
    /// A bare pod, from the operation's Secret. This is its manifest, redacted.
    FromSecret(Value),
    /// This StatefulSet is deleted meanwhile, and recreated from its [`StatefulSetBackup`].
    WithStatefulSet(String),
    /// This Deployment is scaled to zero meanwhile.
    WithReplicas {
        deployment: String,
        replicas: usize,
    },
}

impl StatefulSetBackup {
    pub fn name(&self) -> &str {
        self.manifest["metadata"]["name"].as_str().unwrap_or_default()
    }

    pub fn describe(&self) -> String {
        let (name, images_and_account) =
            (self.name(), images_and_account(&self.manifest["spec"]["template"]));
        let dependents: Vec<_> = self.dependents.iter().map(Dependent::to_string).collect();
        if dependents.is_empty() {
            format!("statefulset/{name}, {images_and_account}")
        } else {
            format!("statefulset/{name}, {images_and_account}, and owns {}", dependents.join(", "))
        }
    }
}

impl Restart {
    pub fn describe(&self) -> String {
        match &self.recreate {
            RecreateStrategy::FromCopy(manifest) | RecreateStrategy::FromSecret(manifest) => {
                format!("pod/{}, {}", self.pod, images_and_account(manifest))
            }
            RecreateStrategy::WithReplicas { deployment, replicas } => {
                format!("deployment/{deployment} at {}", words::count(*replicas, "replica"))
            }
            _ => format!("the restart of pod/{}", self.pod),
        }
    }
}

/// Tells the user what a resume would run. Commands and environment are left out: they may be secret.
fn images_and_account(pod: &Value) -> String {
    let spec = &pod["spec"];
    let containers = ["initContainers", "containers"].map(|list| spec[list].as_array());
    let images = containers.into_iter().flatten().flatten().filter_map(|one| one["image"].as_str());
    let account = spec["serviceAccountName"].as_str().unwrap_or("default");
    format!("which runs {} as service account {account}", images.collect::<Vec<_>>().join(", "))
}
