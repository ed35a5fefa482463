//! Checks that ResourceQuotas have room for a replacement, beside the pod that it replaces or after it.

use std::collections::BTreeMap;

use refit_model::drain::{Concurrency, Method};
use refit_model::objects::{Pod, ResourceQuota};
use refit_model::plan::Finding;
use refit_model::{Code, Quantity};

use super::index::SnapshotIndex;
use super::replacement;
use super::workload_move::WorkloadMove;
use crate::quota::{COMPUTE_KEYS, QuotaLedger, cost};

/// Groups surge together while the quota allows, and after that one at a time. A group that does
/// not fit even alone stops first, and one that does not fit even then is blocked.
pub(super) fn limit_surge(index: &SnapshotIndex, groups: &mut [WorkloadMove]) {
    let mut together = QuotaLedger::default();
    // By namespace. A replacement has its template's size, so it may take more than the old pod frees.
    let mut replaced = BTreeMap::<String, QuotaLedger>::new();
    for group in groups.iter_mut().filter(|it| !matches!(it.method, Method::Remove | Method::Wait))
    {
        let quotas: Vec<&ResourceQuota> =
            index.snapshot.quotas_in(&group.owner.namespace).collect();
        if quotas.is_empty() {
            continue;
        }
        let made: Vec<Pod> =
            group.pods().map(|pod| replacement::of(index, group.workload, pod)).collect();
        let ledger = replaced.entry(group.owner.namespace.clone()).or_default();
        let pairs: Vec<(&Pod, &Pod)> = group.pods().zip(&made).collect();
        let in_turn = |ledger: &mut QuotaLedger, starts_first: bool| {
            pairs.iter().find_map(|(old, new)| {
                ledger.release_pods(index.snapshot, old, usize::from(!starts_first));
                let refusal = charge(ledger, index, &quotas, new);
                ledger.release_pods(index.snapshot, old, usize::from(starts_first));
                refusal
            })
        };
        if group.method == Method::StartFirst {
            if let Some(Finding { message, fix, .. }) = in_turn(&mut ledger.clone(), true) {
                (group.method, group.concurrency) = (Method::StopFirst, Concurrency::OneByOne);
                group.why_stop_first =
                    Some((Code::Quota, format!("{message} for a second pod ({fix})")));
            } else if made.iter().any(|pod| charge(&mut together, index, &quotas, pod).is_some()) {
                group.concurrency = Concurrency::Alone;
            }
        }
        if let Some(Finding { message, fix, .. }) = in_turn(ledger, false) {
            let message =
                format!("a replacement would be refused after its pod has gone: {message}");
            group.block(group.finding(Code::Quota, message).fix(fix));
        }
    }
}

fn charge(
    ledger: &mut QuotaLedger,
    index: &SnapshotIndex,
    quotas: &[&ResourceQuota],
    pod: &Pod,
) -> Option<Finding> {
    let spec = crate::admission::with_default_resources(
        index.snapshot,
        &pod.metadata.namespace,
        pod.spec.clone(),
    );
    quotas.iter().filter(|quota| quota.covers(&spec)).find_map(|quota| {
        let amounts = COMPUTE_KEYS.map(|(key, field)| (key, cost(quota, &spec, field)));
        let counts = ["pods", "count/pods"].map(|key| (key, Quantity::from_millis(1000)));
        counts
            .into_iter()
            .chain(amounts)
            .find_map(|(key, needed)| ledger.charge(quota, key, needed, &pod.object()))
    })
}
