//! What a growth writes into its journal before it takes an object away.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::words;

/// All that it takes to make a StatefulSet again as it was.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SetCopy {
    pub uid: String,
    /// With every field, known or not.
    pub manifest: Value,
    /// Whether `manifest` is redacted, and the whole one is in the operation's Secret.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub in_secret: bool,
    pub managed_fields: Vec<Value>,
    /// The part of its status that a new set cannot work out, if there is one.
    pub status: Option<Value>,
    /// By claim, its reference to the set as an owner.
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
    /// These two are as its owner reference has them.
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
    pub comeback: RecreateStrategy,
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
    /// This StatefulSet is away meanwhile, and has a [`SetCopy`].
    WithStatefulSet(String),
    /// This Deployment is at zero meanwhile.
    WithReplicas {
        deployment: String,
        replicas: usize,
    },
}

impl SetCopy {
    pub fn name(&self) -> &str {
        self.manifest["metadata"]["name"].as_str().unwrap_or_default()
    }

    pub fn describe(&self) -> String {
        let (name, powers) = (self.name(), powers(&self.manifest["spec"]["template"]));
        let dependents: Vec<_> = self.dependents.iter().map(Dependent::to_string).collect();
        if dependents.is_empty() {
            format!("statefulset/{name}, {powers}")
        } else {
            format!("statefulset/{name}, {powers}, and owns {}", dependents.join(", "))
        }
    }
}

impl Restart {
    pub fn describe(&self) -> String {
        match &self.comeback {
            RecreateStrategy::FromCopy(manifest) | RecreateStrategy::FromSecret(manifest) => {
                format!("pod/{}, {}", self.pod, powers(manifest))
            }
            RecreateStrategy::WithReplicas { deployment, replicas } => {
                format!("deployment/{deployment} at {}", words::count(*replicas, "replica"))
            }
            _ => format!("the restart of pod/{}", self.pod),
        }
    }
}

/// What whoever creates the pod should know of it. Its commands and environment may be secret.
fn powers(pod: &Value) -> String {
    let spec = &pod["spec"];
    let containers = ["initContainers", "containers"].map(|list| spec[list].as_array());
    let images = containers.into_iter().flatten().flatten().filter_map(|one| one["image"].as_str());
    let account = spec["serviceAccountName"].as_str().unwrap_or("default");
    format!("which runs {} as service account {account}", images.collect::<Vec<_>>().join(", "))
}
