//! What a resize adds to each ResourceQuota.

use refit_model::objects::{Pod, ResourceQuota};
use refit_model::plan::{Finding, Findings};
use refit_model::resize::Method;
use refit_model::snapshot::Snapshot;
use refit_model::{Code, Field, Quantity};

use super::resize_target::ResizeTarget;
use super::rollout;
use crate::quota::{COMPUTE_KEYS, QuotaLedger, cost, refusal_of_unset_field};

pub(super) fn charge(
    ledger: &mut QuotaLedger,
    snapshot: &Snapshot,
    target: &ResizeTarget,
    method: Method,
    findings: &mut Findings,
) {
    findings.blockers.extend(unset_field_blocker(snapshot, target, method));
    for quota in snapshot.quotas_in(&target.object.namespace) {
        let mut is_refused = false;
        for (key, field) in COMPUTE_KEYS {
            let needed = growth(snapshot, quota, field, target, method);
            let refusal = ledger.charge(quota, key, needed, &target.object);
            is_refused |= refusal.is_some();
            findings.blockers.extend(refusal);
        }
        if method == Method::Rollout && !is_refused && rollout::must_surge(target) {
            findings.blockers.extend(surge_blocker(ledger, snapshot, quota, target));
        }
    }
}

fn unset_field_blocker(
    snapshot: &Snapshot,
    target: &ResizeTarget,
    method: Method,
) -> Option<Finding> {
    snapshot.quotas_in(&target.object.namespace).next()?;
    let Finding { message, fix, .. } = target.pods.iter().find_map(|resize| {
        let spec = match method {
            Method::Rollout => target.admitted(snapshot, resize.pod, target.new_pod.1.clone()),
            _ if resize.is_changing() => resize.after.clone(),
            _ => return None,
        };
        let pod = Pod { metadata: resize.pod.metadata.clone(), spec, ..Pod::default() };
        refusal_of_unset_field(snapshot, &pod)
    })?;
    Some(target.finding(Code::Quota, message).fix(fix))
}

/// The extra pod takes most at the first step of a shrink, and at the last of a growth.
fn surge_blocker(
    ledger: &mut QuotaLedger,
    snapshot: &Snapshot,
    quota: &ResourceQuota,
    target: &ResizeTarget,
) -> Option<Finding> {
    let old = target.pods.last()?.pod;
    let new = target.admitted(snapshot, old, target.new_pod.1.clone());
    let one = Quantity::from_millis(if quota.covers(&new) { 1000 } else { 0 });
    let amounts = COMPUTE_KEYS.map(|(key, field)| {
        let grown = growth(snapshot, quota, field, target, Method::Rollout);
        (key, cost(quota, &old.spec, field).max(cost(quota, &new, field) - grown))
    });
    let mut extra = [("pods", one), ("count/pods", one)].into_iter().chain(amounts);
    let Finding { message, fix, .. } = extra.find_map(|(key, amount)| {
        let refusal = ledger.charge(quota, key, amount, &target.object);
        ledger.charge(quota, key, Quantity::ZERO - amount, &target.object);
        refusal
    })?;
    let message = format!("its rollout starts a new pod before an old one goes: {message}");
    Some(target.finding(Code::Quota, message).fix(format!("{fix}, or set its maxUnavailable to 1")))
}

fn growth(
    snapshot: &Snapshot,
    quota: &ResourceQuota,
    field: Field,
    target: &ResizeTarget,
    method: Method,
) -> Quantity {
    let pods = target.pods.iter().map(|resize| {
        let after = if method == Method::Rollout {
            &target.admitted(snapshot, resize.pod, target.new_pod.1.clone())
        } else {
            &resize.after
        };
        cost(quota, after, field) - cost(quota, &resize.pod.spec, field)
    });
    pods.sum()
}
