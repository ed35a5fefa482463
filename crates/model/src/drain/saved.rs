//! What a drain saves in its journal before it detaches a pod or scales a Deployment to zero.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::words;

/// Pods of one Deployment that no ReplicaSet controls.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Detached {
    pub namespace: String,
    /// These two are as in [`super::Detachment`].
    pub deployment: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub label: Option<String>,
    /// By name: the pod's UID, and the value of the label that was taken from it.
    pub pods: BTreeMap<String, (String, String)>,
    /// How many other pods must serve before these may go.
    pub serving: usize,
}

/// A Deployment of one replica that is at zero while its pod stops.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ScaledToZero {
    pub namespace: String,
    pub deployment: String,
    /// Empty if it is known to have stopped.
    pub pod: String,
    pub uid: String,
}

impl Detached {
    /// Its key in the journal.
    pub fn key(namespace: &str, deployment: &str) -> String {
        format!("detached/{namespace}/{deployment}")
    }

    pub fn describe(&self) -> String {
        let Self { namespace, deployment, label, pods, .. } = self;
        let source = super::marks::detached_from(deployment, label.as_deref());
        format!("{}, detached from {source} in {namespace}", words::list(pods.keys()))
    }
}

impl ScaledToZero {
    /// Its key in the journal.
    pub fn key(namespace: &str, deployment: &str) -> String {
        format!("held/{namespace}/{deployment}")
    }

    pub fn describe(&self) -> String {
        format!("deployment/{} in {} at 1 replica", self.deployment, self.namespace)
    }
}
