//! The parts of Kubernetes objects that refit reads.
//!
//! These types drop every field they do not name, so they are never written back: writes are
//! patches.

mod admission;
mod autoscaler;
mod batch;
mod budget;
mod event;
mod interner;
mod limit_range;
mod meta;
mod network_policy;
mod node;
mod owner;
mod ownership;
mod packed;
mod parse;
mod placement;
mod pod;
mod pod_samples;
mod pod_spec;
mod pod_spec_fields;
mod quota;
mod selector;
mod shared;
mod storage;
mod taint;
mod template;
pub mod trim;
mod typed;
mod unfinished_job;
mod workload;

pub use admission::{PriorityClass, RuntimeClass};
pub use autoscaler::{HorizontalAutoscaler, Metric, UtilizationTarget, VerticalAutoscaler};
pub use batch::{BatchWorkload, JobStatus};
pub use budget::PodDisruptionBudget;
pub use event::WarningEvent;
pub use interner::Interner;
pub use limit_range::LimitRange;
pub use meta::{Labels, Meta, Owner};
pub use network_policy::NetworkPolicy;
pub use node::Node;
pub use owner::PodOwner;
pub use ownership::{AppliedBy, INSTANCE_LABEL, ManagedFields, Ownership};
pub use packed::PackedPod;
pub use parse::{ParseError, parse};
pub use placement::{
    Affinity, NodeAffinity, NodeOperator, NodePreference, NodeRequirement, NodeSelector, NodeTerm,
    PodTerm, SpreadConstraint,
};
pub use pod::{Condition, ContainerStatus, Pod, PodStatus, Termination};
pub use pod_samples::PodSamples;
pub use pod_spec::{Container, DeviceClaim, EnvVar, PodSpec, Qos, ResourceList, Resources};
pub use quota::ResourceQuota;
pub use selector::{Operator as SelectorOperator, Selector, SelectorError};
pub use shared::{Shareable, Shared};
pub use storage::{
    ClaimSource, DiskSource, PersistentVolume, PersistentVolumeClaim, Storage, StorageCapacity,
    StorageClass, Volume,
};
pub use taint::{Taint, TaintError, Toleration};
pub use template::Template;
pub(crate) use template::prune;
pub use typed::Typed;
pub use unfinished_job::UnfinishedJob;
pub use workload::{ControllerRevision, REVISION_LABEL, ReplicaSet, TEMPLATE_HASH_LABEL, Workload};
