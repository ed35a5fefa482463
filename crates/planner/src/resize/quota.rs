//! What a resize adds to each ResourceQuota.

use refit_model::objects::ResourceQuota;
use refit_model::plan::Findings;
use refit_model::resize::Method;
use refit_model::snapshot::Snapshot;
use refit_model::{Field, Quantity};

use super::resize_target::ResizeTarget;
use crate::quota::{COMPUTE_KEYS, QuotaLedger, cost};

pub(super) fn charge(
    ledger: &mut QuotaLedger,
    snapshot: &Snapshot,
    target: &ResizeTarget,
    method: Method,
    findings: &mut Findings,
) {
    for quota in snapshot.quotas_in(&target.object.namespace) {
        for (key, field) in COMPUTE_KEYS {
            let needed = growth(snapshot, quota, field, target, method);
            findings.blockers.extend(ledger.charge(quota, key, needed, &target.object));
        }
    }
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
