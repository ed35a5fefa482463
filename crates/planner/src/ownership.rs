//! Findings about objects whose owner (Helm, Argo CD, Flux or an operator) would undo a change.

use refit_model::objects::{Meta, Ownership};
use refit_model::plan::Finding;
use refit_model::{Code, Kind, ObjectRef};

/// An operator rewrites its objects at once, so a change to one is pointless.
pub(crate) fn operator(object: &ObjectRef, meta: &Meta) -> Option<Finding> {
    Some(reverted(object, Ownership::operator_of(meta)?, "would put the old values back"))
}

/// Helm, Argo CD and Flux apply what is in Git at their next run, with that `consequence`.
pub(crate) fn deployer(object: &ObjectRef, meta: &Meta, consequence: &str) -> Option<Finding> {
    let owner = Ownership::deployer_of(Kind::from_argument(&object.kind)?, meta)?;
    Some(reverted(object, owner, consequence))
}

fn reverted(object: &ObjectRef, owner: Ownership, consequence: &str) -> Finding {
    let cause = match owner {
        Ownership::Operator { .. } => "operator",
        Ownership::ArgoCd { .. } | Ownership::PerhapsArgoCd { .. } => "next sync",
        Ownership::Kustomization { .. } => "next reconciliation",
        Ownership::HelmRelease { .. } | Ownership::Helm { .. } => "next upgrade",
        Ownership::Other { .. } => "next run",
    };
    owned_by(object, owner, &format!("whose {cause} {consequence}"))
}

/// Names the owner and where to make the change. `clause` follows the owner's name.
pub(crate) fn owned_by(object: &ObjectRef, owner: Ownership, clause: &str) -> Finding {
    let commit_to = |source| format!("commit the manifest change to {source}");
    let (code, relation, fix) = match owner {
        Ownership::Operator { .. } => {
            (Code::OperatorOwned, "is controlled by", format!("make the change in {owner}"))
        }
        Ownership::ArgoCd { .. } => (Code::ArgoCd, "belongs to", commit_to("Git")),
        Ownership::PerhapsArgoCd { .. } => (Code::ArgoCd, "may belong to", commit_to("Git")),
        Ownership::Kustomization { .. } => (Code::Flux, "belongs to", commit_to("Git")),
        Ownership::HelmRelease { .. } => {
            (Code::Flux, "belongs to", commit_to("the HelmRelease's values"))
        }
        Ownership::Other { .. } => {
            (Code::Reconciled, "appears to be managed by", commit_to("what that tool deploys"))
        }
        Ownership::Helm { release: Some(_) } => {
            (Code::Helm, "belongs to", commit_to("the release's values"))
        }
        Ownership::Helm { release: None } => {
            (Code::Helm, "belongs to", commit_to("the chart's values"))
        }
    };
    Finding::new(code, object.clone(), format!("it {relation} {owner}, {clause}")).fix(fix)
}
