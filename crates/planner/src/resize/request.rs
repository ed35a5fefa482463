//! A resize request: the object, its containers and their new sizes.

use refit_model::objects::{Meta, Pod, PodSpec};
use refit_model::resize::{HpaChange, PodSizes, Sizes};
use refit_model::snapshot::Snapshot;
use refit_model::{Field, Kind, ObjectRef, Quantity, words};

use super::index::ResizeIndex;
use super::{Amount, jobs};
use crate::Target;
use crate::admission::with_default_resources;

#[derive(Debug, Clone, Copy, Default)]
#[expect(clippy::struct_excessive_bools, reason = "each is a flag")]
pub struct Options {
    pub allow_restart: bool,
    /// Other pods may be moved off a node that lacks room.
    pub make_room: bool,
    /// Those pods may lose their emptyDir data.
    pub delete_local_data: bool,
    /// Change a template even if a GitOps tool may put it back.
    pub force_template: bool,
    /// Move the utilization targets of autoscalers, so that they scale at the same load as before.
    pub adjust_hpa: bool,
    pub canary: Option<usize>,
    pub soak_seconds: u32,
    /// The objects change side by side, and one that is blocked will be left out.
    pub is_batch: bool,
}

#[derive(Debug, Clone)]
pub struct Request {
    pub target: Target,
    /// For the template, or for the pod if that is the target.
    pub sizes: Sizes,
    /// Sizes for a workload's pods that do not follow from its template.
    pub(crate) pod_sizes: Option<PodSizes>,
    /// The autoscaler targets that an undo puts back.
    pub(crate) hpa_changes: Vec<HpaChange>,
    /// The operator holds the workload, and only its pods are left to change.
    pub(crate) is_held: bool,
}

/// Why the containers and amounts on a command line do not fit the object.
#[derive(Debug, thiserror::Error)]
pub enum RequestError {
    #[error("there is no {0}")]
    NotFound(ObjectRef),
    #[error(
        "container {container} is injected into the pods of {object} and is not in its template; \
         resize the pods themselves, and set the size where it is injected from"
    )]
    InjectedContainer { object: ObjectRef, container: String },
    #[error("{object} has no container {container} (it has {}){}", words::list(known), words::suggestion(container, known.iter().map(String::as_str)))]
    UnknownContainer { object: ObjectRef, container: String, known: Vec<String> },
    #[error(
        "{object} has containers {}; choose with -c NAME, or -c '*' for all",
        words::list(known)
    )]
    AmbiguousContainer { object: ObjectRef, known: Vec<String> },
    #[error("container {container} of {object} {problem}")]
    RelativeAmount { object: ObjectRef, container: String, problem: Box<RelativeAmountError> },
}

#[derive(Debug, thiserror::Error)]
pub enum RelativeAmountError {
    #[error("has no {field} to change by {amount}; give the new one, with no sign")]
    Unset { field: Field, amount: Amount },
    #[error("has a {field} of {present}, and {amount} would leave nothing; take less away")]
    NothingLeft { field: Field, present: Quantity, amount: Amount },
}

impl Request {
    pub fn new(target: Target, sizes: Sizes) -> Self {
        Self { target, sizes, pod_sizes: None, hpa_changes: Vec::new(), is_held: false }
    }

    /// Sets `amounts` in the named containers. `*` stands for all but the init containers, and no
    /// name for the only or default one.
    pub fn for_containers(
        snapshot: &Snapshot,
        target: Target,
        containers: &[String],
        amounts: &[(Field, Amount)],
    ) -> Result<Self, RequestError> {
        Self::for_one(&ResizeIndex::new(snapshot), target, containers, amounts)
    }

    /// [`Self::for_containers`] for each target, in one pass over the snapshot.
    pub fn for_each(
        snapshot: &Snapshot,
        targets: Vec<Target>,
        containers: &[String],
        amounts: &[(Field, Amount)],
    ) -> Result<Vec<Self>, RequestError> {
        let index = ResizeIndex::new(snapshot);
        targets.into_iter().map(|it| Self::for_one(&index, it, containers, amounts)).collect()
    }

    fn for_one(
        index: &ResizeIndex,
        target: Target,
        containers: &[String],
        amounts: &[(Field, Amount)],
    ) -> Result<Self, RequestError> {
        let object = target.object();
        let (meta, spec) = match target.kind {
            Kind::Pod => index.pod(&target).map(|pod| (&pod.metadata, &pod.spec)),
            kind @ (Kind::Job | Kind::CronJob) => index
                .snapshot
                .batch_workload(kind, &target.namespace, &target.name)
                .map(|job| (&job.template.metadata, &job.template.spec)),
            _ => index
                .workload(&target)
                .map(|workload| (&workload.spec.template.metadata, workload.pod_spec())),
        }
        .ok_or_else(|| RequestError::NotFound(target.object()))?;

        let known = || spec.all_containers().map(|container| container.name.clone()).collect();
        let mut names = Vec::new();
        for name in containers {
            match name.as_str() {
                "*" => {
                    names.extend(spec.containers.iter().map(|container| container.name.as_str()))
                }
                name if spec.container(name).is_some() => names.push(name),
                name if is_injected(index, &target, name) => {
                    return Err(RequestError::InjectedContainer {
                        object,
                        container: name.to_owned(),
                    });
                }
                name => {
                    let (container, known) = (name.to_owned(), known());
                    return Err(RequestError::UnknownContainer { object, container, known });
                }
            }
        }
        if containers.is_empty() {
            names.push(default_container(meta, spec).ok_or_else(|| {
                RequestError::AmbiguousContainer { object: target.object(), known: known() }
            })?);
        }
        let mut entries = Vec::new();
        for name in names {
            for &(field, amount) in amounts {
                let present = || present_amount(index, &target, spec, name, field);
                let amount = resolve(field, amount, present).map_err(|problem| {
                    RequestError::RelativeAmount {
                        object: target.object(),
                        container: name.to_owned(),
                        problem: Box::new(problem),
                    }
                })?;
                entries.push((name, field, Some(amount)));
            }
        }
        Ok(Self::new(target, entries.into_iter().collect()))
    }
}

pub(crate) fn resolve(
    field: Field,
    amount: Amount,
    present: impl FnOnce() -> Option<Quantity>,
) -> Result<Quantity, RelativeAmountError> {
    if let Amount::To(amount) = amount {
        return Ok(amount);
    }
    let present = present()
        .filter(|present| present.is_positive())
        .ok_or(RelativeAmountError::Unset { field, amount })?;
    amount.applied_to(field.resource(), present).ok_or(RelativeAmountError::NothingLeft {
        field,
        present,
        amount,
    })
}

/// The largest among the template and its pods, which may have been resized alone. Counted from a
/// smaller one, an increase would shrink them.
fn present_amount(
    index: &ResizeIndex,
    target: &Target,
    spec: &PodSpec,
    container: &str,
    field: Field,
) -> Option<Quantity> {
    if target.kind == Kind::Pod {
        return spec.get(container, field);
    }
    let of_new_pod = with_default_resources(index.snapshot, &target.namespace, spec.clone())
        .get(container, field);
    let of_pods =
        pods_of(index, target).into_iter().filter_map(|pod| pod.spec.get(container, field));
    of_pods.chain(of_new_pod).max()
}

fn default_container<'a>(meta: &'a Meta, spec: &'a PodSpec) -> Option<&'a str> {
    match spec.containers.as_slice() {
        [only] => Some(&only.name),
        _ => meta
            .annotation("kubectl.kubernetes.io/default-container")
            .filter(|name| spec.container(name).is_some()),
    }
}

fn is_injected(index: &ResizeIndex, target: &Target, container: &str) -> bool {
    pods_of(index, target).iter().any(|pod| pod.spec.container(container).is_some())
}

/// The pods that are resized with a workload or a Job.
fn pods_of<'a>(index: &ResizeIndex<'a>, target: &Target) -> Vec<&'a Pod> {
    let (snapshot, Target { kind, namespace, name }) = (index.snapshot, target);
    let of_job = || {
        snapshot.batch_workload(*kind, namespace, name).map(|job| jobs::running_pods(snapshot, job))
    };
    let of_workload = index.workload(target).map(|it| index.pods_of(it));
    of_workload.or_else(of_job).unwrap_or_default()
}
