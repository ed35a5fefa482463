//! The parts of Kubernetes objects that refit reads.
//!
//! These types drop every field they do not name, so they are never written back: writes are
//! patches.

mod admission;
mod autoscaler;
mod budget;
mod limit_range;
mod meta;
mod network_policy;
mod node;
mod owner;
mod ownership;
mod packed;
mod placement;
mod pod;
mod pod_samples;
mod pod_spec;
mod pod_spec_fields;
mod quota;
mod selector;
mod storage;
mod taint;
mod template;
mod workload;

pub use admission::{PriorityClass, RuntimeClass};
pub use autoscaler::{HorizontalAutoscaler, UtilizationTarget, VerticalAutoscaler};
pub use budget::PodDisruptionBudget;
pub use limit_range::LimitRange;
pub use meta::{Labels, Meta, Owner};
pub use network_policy::NetworkPolicy;
pub use node::Node;
pub use owner::PodOwner;
pub use ownership::{AppliedBy, INSTANCE_LABEL, Ownership};
pub use packed::PackedPod;
pub use placement::{
    Affinity, NodeAffinity, NodeOperator, NodePreference, NodeRequirement, NodeSelector, NodeTerm,
    PodTerm, SpreadConstraint,
};
pub use pod::{Condition, ContainerStatus, Pod, PodStatus};
pub use pod_samples::PodSamples;
pub use pod_spec::{Container, DeviceClaim, EnvVar, PodSpec, Qos, ResourceList, Resources};
pub use quota::ResourceQuota;
pub use selector::Selector;
pub use storage::{
    ClaimSource, DiskSource, PersistentVolume, PersistentVolumeClaim, Storage, StorageCapacity,
    StorageClass, Volume,
};
pub use taint::{Taint, Toleration};
pub use template::Template;
pub(crate) use template::prune;
pub use workload::{ControllerRevision, REVISION_LABEL, ReplicaSet, TEMPLATE_HASH_LABEL, Workload};

use serde::de::DeserializeOwned;
use serde_json::Value;

/// Reads a typed object. The error names the field at fault.
pub fn parse<T: DeserializeOwned>(object: &Value) -> Result<T, String> {
    // The server writes some empty lists as null. That is rare, so only a second try pays for it.
    T::deserialize(object)
        .or_else(|_| serde_path_to_error::deserialize(&without_nulls(object)))
        .map_err(|error| {
            let message = without_value(&error.to_string());
            match message.rsplit_once("expected ") {
                Some((start, "usize" | "u8" | "u16" | "u32" | "u64" | "i32" | "i64")) => {
                    format!("{start}expected a whole number")
                }
                _ => message,
            }
        })
}

/// serde quotes the value that has the wrong type, and that may be a password.
fn without_value(message: &str) -> String {
    let cut = ["invalid type: ", "invalid value: "].iter().find_map(|complaint| {
        let (path, rest) = message.split_once(complaint)?;
        let (found, expected) = rest.rsplit_once(", expected ")?;
        let found = found.split(['"', '`']).next()?.trim_end();
        Some(format!("{path}{complaint}{found}, expected {expected}"))
    });
    cut.unwrap_or_else(|| message.to_owned())
}

fn without_nulls(value: &Value) -> Value {
    match value {
        Value::Array(items) => items.iter().map(without_nulls).collect(),
        Value::Object(fields) => {
            let present = fields.iter().filter(|(_, field)| !field.is_null());
            present.map(|(name, field)| (name.clone(), without_nulls(field))).collect()
        }
        other => other.clone(),
    }
}
