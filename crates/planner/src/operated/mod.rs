//! Plans resizes and expansions of workloads that operators own, as changes to their custom
//! resources.
//!
//! What the change does to pods and claims is checked by the ordinary planners, on those objects.

mod expand;
mod request;
mod resize;
mod select;

pub use expand::expand;
pub use request::{ExpandRequest, RequestError, ResizeRequest};
pub use resize::{node_questions, resize, undo};
pub use select::{ResourceSelection, ResourceTarget, SelectError, adapters_of, select};

use refit_model::Code;
use refit_model::objects::Ownership;
use refit_model::operated::CustomResource;
use refit_model::plan::{Finding, Findings};
use refit_model::snapshot::Snapshot;

/// The resource and then its parent, whose settings apply to it too.
fn with_parent<'a>(
    snapshot: &'a Snapshot,
    resource: &'a CustomResource,
) -> impl Iterator<Item = &'a CustomResource> {
    let parent = resource.adapter.parent.as_ref().and_then(|parent| {
        let (namespace, name) =
            (&resource.metadata.namespace, resource.metadata.label(&parent.label)?);
        snapshot.custom_resources.iter().find(|other| {
            other.adapter.kind == parent.kind
                && other.adapter.group == resource.adapter.group
                && other.metadata.is(namespace, name)
        })
    });
    [resource].into_iter().chain(parent)
}

/// The states in which nothing about the resource can be changed.
fn check_state(resource: &CustomResource, findings: &mut Findings) {
    let object = resource.object();
    if resource.metadata.is_terminating() {
        let deleted = Finding::new(Code::Terminating, object.clone(), "it is being deleted");
        findings.blockers.push(deleted.fix("leave it out"));
    }
    if let Some(id) = resource.paused_by() {
        let message = format!("operation {id} has paused it, and is not finished");
        let fix = format!("wait for it, or `refit abort {id} -n {}`", object.namespace);
        findings.blockers.push(Finding::new(Code::Busy, object, message).fix(fix));
    }
}

/// Set if someone other than refit has paused the resource.
fn paused(snapshot: &Snapshot, resource: &CustomResource, consequence: &str) -> Option<Finding> {
    let paused =
        with_parent(snapshot, resource).find(|it| it.is_paused() && it.paused_by().is_none())?;
    let message = format!("it is paused by {}, so {consequence}", paused.adapter.pause.as_ref()?);
    let fix = format!("remove that from {} first", paused.object());
    Some(Finding::new(Code::OperatorPaused, resource.object(), message).fix(fix))
}

/// The operator or GitOps tool that would put a changed resource back by itself.
fn reverted_by<'a>(snapshot: &Snapshot, resource: &'a CustomResource) -> Option<Ownership<'a>> {
    let deployer = resource.deployer().filter(|deployer| {
        deployer.is_gitops() && !snapshot.drift_tolerated.contains(&resource.object())
    });
    deployer.or_else(|| Ownership::operator_of(&resource.metadata))
}

/// The warning for a resource that is changed in the cluster, while its source has the old value.
fn deployed_by(resource: &CustomResource, consequence: &str) -> Option<Finding> {
    let clause = format!("whose next run {consequence}");
    Some(crate::ownership::owned_by(&resource.object(), resource.deployer()?, &clause))
}
