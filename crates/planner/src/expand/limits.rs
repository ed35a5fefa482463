//! A namespace's limits on storage: LimitRanges and ResourceQuotas.

use std::collections::BTreeMap;

use refit_model::plan::{Finding, Findings};
use refit_model::snapshot::Snapshot;
use refit_model::{Code, ObjectRef, Quantity};

use super::expansion::Expansion;
use crate::admission::limit_ranges;
use crate::quota::QuotaLedger;

pub(super) fn check_range(
    snapshot: &Snapshot,
    object: &ObjectRef,
    size: Quantity,
    findings: &mut Findings,
) {
    for range in limit_ranges(snapshot, &object.namespace) {
        for item in range.items("PersistentVolumeClaim") {
            let breach = match (item.min.get("storage"), item.max.get("storage")) {
                (Some(min), _) if size < *min => format!("below the minimum {min}"),
                (_, Some(max)) if size > *max => format!("above the maximum {max}"),
                _ => continue,
            };
            let name = &range.metadata.name;
            let message = format!("{size} is {breach} of LimitRange {name}");
            let fix = format!("choose a size within it, or change limitrange/{name}");
            findings
                .blockers
                .push(Finding::new(Code::LimitRange, object.clone(), message).fix(fix));
        }
    }
}

pub(super) fn charge_quotas(
    ledger: &mut QuotaLedger,
    snapshot: &Snapshot,
    expansion: &Expansion,
    findings: &mut Findings,
) {
    for quota in snapshot.quotas_in(&expansion.object.namespace) {
        let mut needed = BTreeMap::<String, Quantity>::new();
        for growth in
            expansion.undersized_claims().filter(|growth| quota.covers_claim(growth.claim))
        {
            // A quota charges the larger of the request and what the resizer has taken up.
            let (claim, class) = (growth.claim, growth.claim.class());
            let more = (growth.size - claim.requested().max(claim.allocated())).max(Quantity::ZERO);
            let of_class = format!("{class}.storageclass.storage.k8s.io/requests.storage");
            for key in ["requests.storage".to_owned(), of_class] {
                let sum = needed.entry(key).or_default();
                *sum = more + *sum;
            }
        }
        for (key, needed) in needed {
            findings.blockers.extend(ledger.charge(quota, &key, needed, &expansion.object));
        }
    }
}
