//! Whether quotas have room for replacements beside the pods that they replace.

use refit_model::drain::{Method, Pace};
use refit_model::objects::{Pod, ResourceQuota};
use refit_model::plan::Finding;
use refit_model::{Code, Quantity};

use super::index::SnapshotIndex;
use super::mover::Mover;
use super::replacement;
use crate::quota::{COMPUTE_KEYS, QuotaLedger, cost};

/// Groups surge together while the quota lasts, then alone, and if not even so they stop first.
pub(super) fn pace(index: &SnapshotIndex, movers: &mut [Mover]) {
    let mut together = QuotaLedger::default();
    for mover in movers.iter_mut().filter(|mover| mover.method == Method::StartFirst) {
        let quotas: Vec<&ResourceQuota> =
            index.snapshot.quotas_in(&mover.owner.namespace).collect();
        if quotas.is_empty() {
            continue;
        }
        let made: Vec<Pod> =
            mover.pods().map(|pod| replacement::of(index, mover.workload, pod)).collect();
        let alone =
            made.iter().find_map(|pod| charge(&mut QuotaLedger::default(), index, &quotas, pod));
        if let Some(Finding { message, fix, .. }) = alone {
            (mover.method, mover.pace) = (Method::StopFirst, Pace::OneByOne);
            mover.why_stop_first =
                Some((Code::Quota, format!("{message} for a second pod ({fix})")));
        } else if made.iter().any(|pod| charge(&mut together, index, &quotas, pod).is_some()) {
            mover.pace = Pace::Alone;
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
