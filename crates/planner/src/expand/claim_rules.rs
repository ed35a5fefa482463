//! Checks a claim: whether Kubernetes accepts the new request, and whether its state lets it grow.

use refit_model::expand::{Progress, recovery_advice};
use refit_model::objects::{Owner, Ownership};
use refit_model::plan::{Finding, Findings};
use refit_model::snapshot::{Coverage, Snapshot};
use refit_model::{Code, Kind, ObjectRef, Quantity};

use super::Options;
use super::expansion::{ClaimGrowth, Expansion};
use crate::ownership;

/// Growth by more than this factor is probably a typo.
const MAX_GROWTH_FACTOR: u32 = 10;

pub(super) fn check_direction(
    expansion: &Expansion,
    growth: &ClaimGrowth,
    findings: &mut Findings,
) {
    let (size, requested, capacity) =
        (growth.size, growth.claim.requested(), growth.claim.capacity());
    if size >= requested {
        return;
    }
    let is_growing = requested > capacity;
    if size > capacity {
        if !matches!(growth.progress(), Progress::Infeasible(_)) {
            let message = format!(
                "it already asks for {requested}; if the driver has begun on that, it ends there"
            );
            findings.warnings.push(growth.finding(Code::GrowthUnderWay, message));
        }
    } else if expansion.set.is_some() {
        let message = format!("it asks for {requested}, and stays so: a volume cannot shrink");
        findings.warnings.push(growth.finding(Code::AlreadyLarger, message));
    } else if is_growing {
        let message = format!(
            "it has {capacity} and asks for {requested}, which Kubernetes does not let you take back"
        );
        findings
            .blockers
            .push(growth.finding(Code::Shrink, message).fix(recovery_advice(growth.claim)));
    } else {
        findings.blockers.push(shrink(growth.claim.object(), "it has", capacity, size));
    }
}

pub(super) fn shrink(object: ObjectRef, holder: &str, from: Quantity, to: Quantity) -> Finding {
    let message = format!("{holder} {from}, and Kubernetes cannot shrink a volume to {to}");
    Finding::new(Code::Shrink, object, message).fix("copy the data to a new, smaller claim")
}

pub(super) fn check_state(growth: &ClaimGrowth, findings: &mut Findings) {
    let claim = growth.claim;
    let blocker = match growth.progress() {
        _ if claim.metadata.is_terminating() => {
            growth.finding(Code::Terminating, "it is being deleted").fix("leave it out")
        }
        _ if claim.status.phase != "Bound" => growth
            .finding(Code::NotBound, "it is not bound to a volume, and only a bound claim can grow")
            .fix("wait until it is bound; if it never was, delete it and make it at the new size"),
        progress @ Progress::Infeasible(_) if !growth.changes_request() => {
            growth.finding(Code::Infeasible, progress.to_string()).fix(recovery_advice(claim))
        }
        progress @ Progress::NodeError(_) => growth
            .finding(Code::NodeResizeError, format!("its last growth is stuck: {progress}"))
            .fix("cure that on the node; do not restart its pod, which might not mount it again"),
        progress @ (Progress::RateLimited(_) | Progress::DriverError(_)) => {
            let message = format!("its growth to {} is held up: {progress}", claim.allocated());
            return findings.warnings.push(growth.finding(Code::GrowthUnderWay, message));
        }
        _ => return,
    };
    findings.blockers.push(blocker);
}

pub(super) fn check_request(
    snapshot: &Snapshot,
    expansion: &Expansion,
    growth: &ClaimGrowth,
    options: Options,
    findings: &mut Findings,
) {
    let claim = growth.claim;
    // A StatefulSet or a pod owns a claim only for garbage collection, and never rewrites it.
    let owner = claim.metadata.controller().and_then(Owner::known_kind);
    if !matches!(owner, Some(Kind::StatefulSet | Kind::Pod)) {
        let clause = "which cannot shrink it again, but gives new claims the old size";
        let operator = Ownership::operator_of(&claim.metadata);
        let owned = operator.map(|operator| ownership::owned_by(&claim.object(), operator, clause));
        findings.warnings.extend(owned);
    }
    if growth.size > claim.requested() {
        findings.blockers.extend(jump(&expansion.object, claim.capacity(), growth.size, options));
    }

    let name = claim.class();
    match snapshot.storage.classes.get(name) {
        Some(class) if class.allow_volume_expansion => {}
        Some(_) => findings.blockers.push(
            expansion.finding(Code::NotExpandable, format!("StorageClass {name} does not allow growth")).fix(
                format!("if its driver can grow volumes, set allowVolumeExpansion in storageclass/{name}"),
            ),
        ),
        None if name.is_empty() => findings.blockers.push(
            growth
                .finding(Code::NotExpandable, "it has no StorageClass, so Kubernetes will not grow it")
                .fix("copy the data to a new, larger claim"),
        ),
        None if snapshot.coverage(Kind::StorageClass) == Coverage::Read => findings.blockers.push(
            expansion
                .finding(Code::NotExpandable, format!("StorageClass {name} does not exist"))
                .fix("create it again, with allowVolumeExpansion"),
        ),
        None => findings.unknowns.push(
            expansion
                .finding(Code::NotRead, format!("whether StorageClass {name} allows growth"))
                .fix("get the right to list storageclasses, or put them in the snapshot"),
        ),
    }
}

pub(super) fn jump(
    object: &ObjectRef,
    from: Quantity,
    to: Quantity,
    options: Options,
) -> Option<Finding> {
    (from.is_positive() && to > from.scaled(MAX_GROWTH_FACTOR, 1) && !options.allow_jump).then(
        || {
            let message = format!(
                "{to} is more than {MAX_GROWTH_FACTOR} times {from}, and growth cannot be undone"
            );
            Finding::new(Code::LargeJump, object.clone(), message)
                .fix("if it is meant, add --allow-jump")
        },
    )
}
