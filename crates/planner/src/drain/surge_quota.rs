//! Checks that ResourceQuotas have room for a replacement, beside the pod that it replaces or after it.

use std::collections::BTreeMap;

use refit_model::Code;
use refit_model::drain::{Concurrency, Method};
use refit_model::objects::Pod;
use refit_model::plan::Finding;

use super::index::SnapshotIndex;
use super::replacement;
use super::workload_move::WorkloadMove;
use crate::quota::{QuotaLedger, refusal_of_unset_field};

/// Groups surge together while the quota allows, and after that one at a time. A group that does
/// not fit even alone stops first, and one that does not fit even then is blocked.
pub(super) fn limit_surge(index: &SnapshotIndex, groups: &mut [WorkloadMove]) {
    let mut together = QuotaLedger::default();
    // By namespace. A replacement has its template's size, so it may take more than the old pod frees.
    let mut replaced = BTreeMap::<String, QuotaLedger>::new();
    for group in groups.iter_mut().filter(|it| !matches!(it.method, Method::Remove | Method::Wait))
    {
        if index.snapshot.quotas_in(&group.owner.namespace).next().is_none() {
            continue;
        }
        let made: Vec<Pod> =
            group.pods().map(|pod| replacement::of(index, group.workload, pod)).collect();
        if let Some(Finding { message, fix, .. }) =
            made.iter().find_map(|pod| refusal_of_unset_field(index.snapshot, pod))
        {
            let message = format!("a replacement would be refused: {message}");
            group.block(group.finding(Code::Quota, message).fix(fix));
            continue;
        }
        let ledger = replaced.entry(group.owner.namespace.clone()).or_default();
        let pairs: Vec<(&Pod, &Pod)> = group.pods().zip(&made).collect();
        let in_turn = |ledger: &mut QuotaLedger, starts_first: bool| {
            pairs.iter().find_map(|(old, new)| {
                ledger.release_pods(index.snapshot, old, usize::from(!starts_first));
                let refusal = ledger.charge_pod(index.snapshot, new);
                ledger.release_pods(index.snapshot, old, usize::from(starts_first));
                refusal
            })
        };
        if group.method == Method::StartFirst {
            if let Some(Finding { message, fix, .. }) = in_turn(&mut ledger.clone(), true) {
                (group.method, group.concurrency) = (Method::StopFirst, Concurrency::OneByOne);
                group.why_stop_first =
                    Some((Code::Quota, format!("{message} for a second pod ({fix})")));
            } else if made.iter().any(|pod| together.charge_pod(index.snapshot, pod).is_some()) {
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
