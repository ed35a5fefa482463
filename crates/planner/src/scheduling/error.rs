//! Bad input to `refit explain` or `refit simulate`.

use refit_model::{ObjectRef, words};

use crate::node_template::TemplateError;
use crate::simulator::SimulatorError;

/// Kubernetes supports 150,000, so a larger count is a typo that would only exhaust memory.
pub(super) const MAX_PODS: u64 = 200_000;

/// Each `hint` is empty, or a "did you mean" clause.
#[derive(Debug, thiserror::Error)]
pub enum InputError {
    #[error(transparent)]
    Cluster(#[from] SimulatorError),
    #[error("{object}: {problem}")]
    InvalidManifest { object: ObjectRef, problem: String },
    #[error("there is no unfinished pod/{name} in namespace {namespace}{hint}")]
    PodNotFound { namespace: String, name: String, hint: String },
    #[error("there is no {object} in namespace {namespace}{hint}", namespace = .object.namespace)]
    WorkloadNotFound { object: ObjectRef, hint: String },
    #[error("no namespace has {0}")]
    NotInAnyNamespace(ObjectRef),
    #[error("there is no namespace {name}{hint}")]
    NamespaceNotFound { name: String, hint: String },
    #[error("{0} has no pod; give its manifest with -f")]
    WorkloadHasNoPod(ObjectRef),
    #[error("{0} has another pod for each node; use `refit simulate -f`")]
    PodPerNode(ObjectRef),
    #[error(
        "the workloads ask for more than {MAX_PODS} pods, which is the limit; check their replicas"
    )]
    TooManyPods,
    #[error("{0} makes no pod")]
    MakesNoPod(ObjectRef),
    #[error("the manifests hold no pod or workload")]
    NoWorkload,
    #[error("the manifests hold {list}; give one, or use `refit simulate`", list = words::list(.0))]
    SeveralWorkloads(Vec<ObjectRef>),
    #[error("{0}")]
    InvalidSelector(refit_model::objects::SelectorError),
    #[error("there is no {object} in namespace {namespace} to scale{hint}", namespace = .object.namespace)]
    NothingToScale { object: ObjectRef, hint: String },
    #[error("no node has the label topology.kubernetes.io/zone; name a zone's nodes with --lose")]
    NoZones,
    #[error("no node is named or labelled {text}{hint}")]
    NodeNotFound { text: String, hint: String },
    #[error(
        "there is no node of pool {pool} to model its others on, so describe it with --new-pool {pool}=SIZE{hint}"
    )]
    EmptyPool { pool: String, hint: String },
    #[error(transparent)]
    NodeTemplate(#[from] TemplateError),
}
