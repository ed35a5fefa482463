//! Says which fields Kubernetes' own types have.
//!
//! It is a crate so that release builds can leave it unoptimised: optimising the readers of these
//! types takes minutes, and saves 0.1 ms for each manifest.

use k8s_openapi::api::{apps, batch, core, node, policy, resource, scheduling, storage};
use refit_model::Kind;
use refit_model::objects::{ParseError, parse};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

/// Reads an object as the API's own type, which drops the fields that it does not know.
pub type Schema = fn(&Value) -> Result<Value, ParseError>;

/// `None` for a kind whose manifests refit does not check.
pub fn of(kind: Kind) -> Option<Schema> {
    fn through<T: DeserializeOwned + Serialize>(object: &Value) -> Result<Value, ParseError> {
        serde_json::to_value(parse::<T>(object)?).map_err(ParseError::from)
    }
    Some(match kind {
        Kind::CronJob => through::<batch::v1::CronJob>,
        Kind::DaemonSet => through::<apps::v1::DaemonSet>,
        Kind::Deployment => through::<apps::v1::Deployment>,
        Kind::Job => through::<batch::v1::Job>,
        Kind::LimitRange => through::<core::v1::LimitRange>,
        Kind::PersistentVolume => through::<core::v1::PersistentVolume>,
        Kind::PersistentVolumeClaim => through::<core::v1::PersistentVolumeClaim>,
        Kind::Pod => through::<core::v1::Pod>,
        Kind::PodDisruptionBudget => through::<policy::v1::PodDisruptionBudget>,
        Kind::PriorityClass => through::<scheduling::v1::PriorityClass>,
        Kind::ReplicaSet => through::<apps::v1::ReplicaSet>,
        Kind::ReplicationController => through::<core::v1::ReplicationController>,
        Kind::ResourceClaim => through::<resource::v1::ResourceClaim>,
        Kind::ResourceClaimTemplate => through::<resource::v1::ResourceClaimTemplate>,
        Kind::ResourceQuota => through::<core::v1::ResourceQuota>,
        Kind::RuntimeClass => through::<node::v1::RuntimeClass>,
        Kind::Service => through::<core::v1::Service>,
        Kind::StatefulSet => through::<apps::v1::StatefulSet>,
        Kind::StorageClass => through::<storage::v1::StorageClass>,
        _ => return None,
    })
}
