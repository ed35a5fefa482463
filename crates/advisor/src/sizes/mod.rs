//! The requests and limits that each container should have.

mod advice;
mod reason;
mod settings;

pub use advice::{
    Advice, Amounts, ContainerAdvice, Evidence, Explanation, Role, Size, WorkloadAdvice,
};
pub use reason::{Reason, Risk};
pub use settings::{ADVISE_ANNOTATION, SKIP_CONTAINERS_ANNOTATION, Settings};

use refit_model::objects::Selector;
use refit_model::snapshot::{NodeQuestions, Snapshot};
use refit_model::usage::Usage;
use refit_planner::Target;

/// What to advise on.
#[derive(Debug, Clone, Copy)]
pub enum Scope<'a> {
    /// These workloads, pods and claims, and the claims that their pods mount.
    Targets(&'a [Target]),
    /// Everything that runs pods and every claim, in one namespace or in all. It includes the
    /// resources of operators, which no [`Target`] can name.
    Matching { namespace: Option<&'a str>, selector: &'a Selector },
}

/// What to read about nodes before [`advise`]: the kubelets that may give out whole cpus.
pub fn node_questions(_snapshot: &Snapshot, _scope: Scope) -> NodeQuestions {
    todo!()
}

pub fn advise(_snapshot: &Snapshot, _usage: &Usage, _scope: Scope, _settings: &Settings) -> Advice {
    todo!()
}

impl Advice {
    /// The cluster with the advised sizes in its pods and templates. Every pod stays on its node.
    pub fn applied_to(&self, _snapshot: &Snapshot) -> Snapshot {
        todo!()
    }
}
