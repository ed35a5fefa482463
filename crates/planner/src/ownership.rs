//! Who else writes an object, and would undo a change made behind its back.

use refit_model::objects::{Deployer, Meta};
use refit_model::plan::Finding;
use refit_model::{Code, Kind, ObjectRef};

/// An operator rewrites its objects at once, so a change to one is pointless.
pub(crate) fn operator(object: &ObjectRef, meta: &Meta) -> Option<Finding> {
    let owner = meta.controller()?;
    let owner = format!("{}/{}", owner.kind.to_lowercase(), owner.name);
    let message =
        format!("it is controlled by {owner}, whose operator would put the old values back");
    Some(
        Finding::new(Code::OperatorOwned, object.clone(), message)
            .fix(format!("make the change in {owner}")),
    )
}

/// Helm, Argo CD and Flux apply what is in Git at their next run, with that `consequence`.
pub(crate) fn deployer(object: &ObjectRef, meta: &Meta, consequence: &str) -> Option<Finding> {
    let deployer = Deployer::of(Kind::from_argument(&object.kind)?, meta)?;
    let event = match deployer {
        Deployer::ArgoCd { .. } | Deployer::PerhapsArgoCd { .. } => "sync",
        Deployer::Kustomization { .. } => "reconciliation",
        Deployer::HelmRelease { .. } | Deployer::Helm { .. } => "upgrade",
    };
    Some(deployed_by(object, deployer, &format!("whose next {event} {consequence}")))
}

/// `clause` follows the deployer's name.
pub(crate) fn deployed_by(object: &ObjectRef, deployer: Deployer, clause: &str) -> Finding {
    let (code, verb, place) = match deployer {
        Deployer::ArgoCd { .. } => (Code::ArgoCd, "belongs", "Git"),
        Deployer::PerhapsArgoCd { .. } => (Code::ArgoCd, "may belong", "Git"),
        Deployer::Kustomization { .. } => (Code::Flux, "belongs", "Git"),
        Deployer::HelmRelease { .. } => (Code::Flux, "belongs", "the HelmRelease's values"),
        Deployer::Helm { release: Some(_) } => (Code::Helm, "belongs", "the release's values"),
        Deployer::Helm { release: None } => (Code::Helm, "belongs", "the chart's values"),
    };
    Finding::new(code, object.clone(), format!("it {verb} to {deployer}, {clause}"))
        .fix(format!("commit the manifest change to {place}"))
}
