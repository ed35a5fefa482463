//! The requests and limits that each container should have.
//!
//! `rule` sizes each container from what was observed of it. Autoscalers, LimitRanges, quotas and
//! the QoS class then take back as much of each change as they must.

mod advice;
mod applied;
mod draft;
mod group;
mod heap;
mod hpa;
mod limit_range;
mod node_size;
mod observed;
mod quota;
mod reason;
mod round;
mod rule;
mod settings;
mod warnings;

pub use advice::{
    Advice, Amounts, ContainerAdvice, Evidence, Explanation, Role, Size, WorkloadAdvice,
};
pub use reason::{Reason, Risk};
pub use settings::{ADVISE_ANNOTATION, SKIP_CONTAINERS_ANNOTATION, Settings};

use refit_model::Field;
use refit_model::objects::{Qos, Selector};
use refit_model::plan::Findings;
use refit_model::snapshot::{NodeQuestions, Snapshot};
use refit_model::usage::Usage;
use refit_planner::Target;

use self::draft::{Draft, Inputs};
use self::node_size::NodeOverheads;
use crate::volumes;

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
pub fn node_questions(snapshot: &Snapshot, scope: Scope) -> NodeQuestions {
    let groups = group::select(snapshot, scope);
    let pods = groups.iter().flat_map(|group| &group.pods);
    let guaranteed = pods.filter(|pod| pod.is_scheduled() && pod.spec.qos() == Qos::Guaranteed);
    let with_whole_cpus = guaranteed.filter(|pod| {
        let mut requests =
            pod.spec.all_containers().filter_map(|it| it.resources.get(Field::CpuRequest));
        requests.any(|cpu| cpu == round::up_to_whole_cpus(cpu))
    });
    let kubelet_settings = with_whole_cpus.map(|pod| pod.spec.node_name.clone()).collect();
    NodeQuestions { kubelet_settings, ..NodeQuestions::default() }
}

pub fn advise(snapshot: &Snapshot, usage: &Usage, scope: Scope, settings: &Settings) -> Advice {
    let inputs = Inputs { snapshot, usage, settings, version: snapshot.version() };
    let (groups, mut findings) = (group::select(snapshot, scope), Findings::default());
    warnings::of_inputs(snapshot, usage, &mut findings);

    let mut drafts: Vec<_> = groups.iter().map(|group| Draft::new(inputs, group)).collect();
    for draft in &mut drafts {
        limit_range::bound(draft);
        hpa::bound(draft);
        draft.drop_small_changes();
    }
    for namespace in
        drafts.chunk_by_mut(|a, b| a.group.object.namespace == b.group.object.namespace)
    {
        quota::bound(namespace, &mut findings);
    }
    let overheads = NodeOverheads::new(snapshot);
    for draft in &mut drafts {
        draft.keep_qos();
        limit_range::verify(draft);
        warnings::of_workload(draft, &mut findings);
        if draft.is_changed() {
            findings.warnings.extend(overheads.check(draft));
        }
    }

    let claims = groups
        .iter()
        .flat_map(|group| &group.pods)
        .flat_map(|pod| pod.claims().map(|name| (pod.metadata.namespace.clone(), name)));
    let volumes =
        volumes::advise(snapshot, usage, scope, &claims.collect(), settings, &mut findings);
    let workloads = drafts.into_iter().map(Draft::finish).collect();
    Advice { settings: *settings, workloads, volumes, findings, at: usage.window.end }
}
