//! Checks that ResourceQuotas have room for a replacement beside the pod that it replaces.

use refit_model::drain::{Concurrency, Method};
use refit_model::objects::{Pod, ResourceQuota};
use refit_model::plan::Finding;
use refit_model::{Code, Quantity};

use super::index::SnapshotIndex;
use super::replacement;
use super::workload_move::WorkloadMove;
use crate::quota::{COMPUTE_KEYS, QuotaLedger, cost};

/// Groups surge together while the quota allows, and after that one at a time. A group that does
/// not fit even alone stops first.
pub(super) fn limit_surge(index: &SnapshotIndex, groups: &mut [WorkloadMove]) {
    let mut together = QuotaLedger::default();
    for group in groups.iter_mut().filter(|group| group.method == Method::StartFirst) {
        let quotas: Vec<&ResourceQuota> =
            index.snapshot.quotas_in(&group.owner.namespace).collect();
        if quotas.is_empty() {
            continue;
        }
        let made: Vec<Pod> =
            group.pods().map(|pod| replacement::of(index, group.workload, pod)).collect();
        let alone =
            made.iter().find_map(|pod| charge(&mut QuotaLedger::default(), index, &quotas, pod));
        if let Some(Finding { message, fix, .. }) = alone {
            (group.method, group.concurrency) = (Method::StopFirst, Concurrency::OneByOne);
            group.why_stop_first =
                Some((Code::Quota, format!("{message} for a second pod ({fix})")));
        } else if made.iter().any(|pod| charge(&mut together, index, &quotas, pod).is_some()) {
            group.concurrency = Concurrency::Alone;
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
