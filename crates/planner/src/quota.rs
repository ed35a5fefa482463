//! Adds up a plan's use of ResourceQuotas. A dry run checks one object at a time, so only this sum
//! shows that a later one would be refused.

use std::collections::BTreeMap;

use refit_model::objects::{Pod, PodSpec, ResourceQuota};
use refit_model::plan::Finding;
use refit_model::snapshot::Snapshot;
use refit_model::{Code, Field, ObjectRef, Quantity};

use crate::admission::with_default_resources;

/// The keys under which a quota counts a pod's cpu and memory.
pub(crate) const COMPUTE_KEYS: [(&str, Field); 6] = [
    ("cpu", Field::CpuRequest),
    ("memory", Field::MemoryRequest),
    ("requests.cpu", Field::CpuRequest),
    ("requests.memory", Field::MemoryRequest),
    ("limits.cpu", Field::CpuLimit),
    ("limits.memory", Field::MemoryLimit),
];

pub(crate) fn cost(quota: &ResourceQuota, pod: &PodSpec, field: Field) -> Quantity {
    if quota.covers(pod) { pod.total(field) } else { Quantity::ZERO }
}

/// What a plan has charged so far, by the quota's namespace, name and key.
#[derive(Default)]
pub(crate) struct QuotaLedger(BTreeMap<(String, String, String), Quantity>);

/// What a pod counts for in each quota that covers it, by key.
fn pod_costs<'a>(
    snapshot: &'a Snapshot,
    pod: &Pod,
) -> Vec<(&'a ResourceQuota, &'static str, Quantity)> {
    let namespace = &pod.metadata.namespace;
    let costs = snapshot.quotas_in(namespace).flat_map(|quota| {
        let spec = with_default_resources(snapshot, namespace, pod.spec.clone());
        let counts = ["pods", "count/pods"].map(|key| (key, Quantity::from_millis(1000)));
        let amounts = COMPUTE_KEYS.map(|(key, field)| (key, spec.total(field)));
        let all = quota.covers(&spec).then(|| counts.into_iter().chain(amounts));
        all.into_iter().flatten().map(move |(key, amount)| (quota, key, amount))
    });
    costs.collect()
}

impl QuotaLedger {
    /// Charges for a new pod, or charges nothing and returns why it would be refused.
    pub(crate) fn charge_pod(&mut self, snapshot: &Snapshot, pod: &Pod) -> Option<Finding> {
        let (costs, mut after) = (pod_costs(snapshot, pod), Self(self.0.clone()));
        let refusal = (costs.into_iter())
            .find_map(|(quota, key, needed)| after.charge(quota, key, needed, &pod.object()));
        if refusal.is_none() {
            *self = after;
        }
        refusal
    }

    /// Takes off what that many pods like this one count for.
    pub(crate) fn release_pods(&mut self, snapshot: &Snapshot, pod: &Pod, count: usize) {
        for (quota, key, each) in pod_costs(snapshot, pod) {
            let freed = each.scaled(count.try_into().unwrap_or(u32::MAX), 1);
            self.charge(quota, key, Quantity::ZERO - freed, &pod.object());
        }
    }

    /// Returns the blocker for `object` if that is more than the quota has left.
    pub(crate) fn charge(
        &mut self,
        quota: &ResourceQuota,
        key: &str,
        needed: Quantity,
        object: &ObjectRef,
    ) -> Option<Finding> {
        let (hard, name) = (*quota.spec.hard.get(key)?, &quota.metadata.name);
        let entry = (quota.metadata.namespace.clone(), name.clone(), key.to_owned());
        let charged = self.0.entry(entry).or_default();
        let used = quota.status.used.get(key).copied().unwrap_or_default() + *charged;
        *charged += needed;
        (needed.is_positive() && used + needed > hard).then(|| {
            let left = (hard - used).max(Quantity::ZERO);
            let message =
                format!("ResourceQuota {name} has {left} {key} left, and {needed} more is needed");
            let fix = format!("raise {key} in resourcequota/{name} to {}", used + needed);
            Finding::new(Code::Quota, object.clone(), message).fix(fix)
        })
    }
}
