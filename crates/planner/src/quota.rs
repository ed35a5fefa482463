//! Adds up a plan's use of ResourceQuotas. A dry run checks one object at a time, so only this sum
//! shows that a later one would be refused.

use std::collections::BTreeMap;

use refit_model::objects::{PersistentVolumeClaim, Pod, PodSpec, ResourceQuota};
use refit_model::plan::Finding;
use refit_model::snapshot::Snapshot;
use refit_model::{Code, Field, Kind, ObjectRef, Quantity};

use crate::admission::with_default_resources;

/// The keys under which a quota counts a pod's cpu and memory.
pub const COMPUTE_KEYS: [(&str, Field); 6] = [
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

const ONE: Quantity = Quantity::from_millis(1000);

/// A quota, one of its keys, and what an object counts for there.
type Cost<'a> = (&'a ResourceQuota, &'a str, Quantity);

/// Amounts by the quota's namespace, name and key.
type Amounts = BTreeMap<(String, String, String), Quantity>;

/// What a plan has charged so far.
#[derive(Clone, Default)]
pub(crate) struct QuotaLedger {
    charged: Amounts,
    /// What the pods and claims that were refused would have counted for.
    refused: Amounts,
}

fn entry(quota: &ResourceQuota, key: &str) -> (String, String, String) {
    (quota.metadata.namespace.clone(), quota.metadata.name.clone(), key.to_owned())
}

/// `None` for a key that does not count pods.
fn pod_cost(spec: &PodSpec, key: &str) -> Option<Quantity> {
    if let Some((_, field)) = COMPUTE_KEYS.iter().find(|(known, _)| *known == key) {
        return Some(spec.total(*field));
    }
    let requested = |name| spec.peak(|container| container.resources.requests.get(name).copied());
    match key {
        "pods" | "count/pods" => Some(ONE),
        "requests.storage" => None,
        "limits.ephemeral-storage" => Some(
            spec.peak(|container| container.resources.limits.get("ephemeral-storage").copied()),
        ),
        _ if key == "ephemeral-storage" || key.starts_with("hugepages-") => Some(requested(key)),
        _ => key.strip_prefix("requests.").map(requested),
    }
}

/// What a pod counts for in each quota that covers it.
fn pod_costs<'a>(snapshot: &'a Snapshot, pod: &Pod) -> Vec<Cost<'a>> {
    let (namespace, mut costs) = (&pod.metadata.namespace, Vec::new());
    for quota in snapshot.quotas_in(namespace) {
        let spec = with_default_resources(snapshot, namespace, pod.spec.clone());
        let keys = quota.spec.hard.keys().filter(|_| quota.covers(&spec));
        costs.extend(keys.filter_map(|key| Some((quota, &**key, pod_cost(&spec, key)?))));
    }
    costs
}

fn claim_costs<'a>(snapshot: &'a Snapshot, claim: &PersistentVolumeClaim) -> Vec<Cost<'a>> {
    let default = snapshot.storage.classes.values().find(|class| class.is_default());
    let class = match (&claim.spec.storage_class_name, default) {
        (None, Some(default)) => &default.metadata.name,
        _ => claim.class(),
    };
    let of_class = format!("{class}.storageclass.storage.k8s.io/");
    let cost = |key: &str| match key.strip_prefix(&of_class).unwrap_or(key) {
        "persistentvolumeclaims" | "count/persistentvolumeclaims" => Some(ONE),
        "requests.storage" => Some(claim.requested()),
        _ => None,
    };
    let quotas = snapshot.quotas_in(&claim.metadata.namespace).filter(|it| it.covers_claim(claim));
    let keys = quotas.flat_map(|quota| quota.spec.hard.keys().map(move |key| (quota, &**key)));
    keys.filter_map(|(quota, key)| Some((quota, key, cost(key)?))).collect()
}

/// A quota on cpu or memory refuses to create or resize a pod with a container that does not set
/// that field. A pod that is older than the quota can be such a one.
pub fn refusal_of_unset_field(snapshot: &Snapshot, pod: &Pod) -> Option<Finding> {
    unset_field(snapshot, pod, &pod_costs(snapshot, pod))
}

fn unset_field(snapshot: &Snapshot, pod: &Pod, costs: &[Cost]) -> Option<Finding> {
    costs.first().filter(|_| pod.spec.resources.is_empty())?;
    let spec = with_default_resources(snapshot, &pod.metadata.namespace, pod.spec.clone());
    costs.iter().find_map(|(quota, key, _)| {
        let (_, field) = COMPUTE_KEYS.iter().find(|(known, _)| known == key)?;
        let container = &spec.all_containers().find(|it| it.resources.get(*field).is_none())?.name;
        let quota = &quota.metadata.name;
        let message =
            format!("ResourceQuota {quota} counts {key}, which container {container} does not set");
        let fix = "set it, or give it a default in a LimitRange";
        Some(Finding::new(Code::Quota, pod.object(), message).fix(fix))
    })
}

/// Works out the usage that the quota controller has yet to report, for a quota or a key that is new.
pub(crate) fn fill_in_usage(snapshot: &mut Snapshot, namespace: &str) {
    let pods = snapshot.pods.iter().filter(|pod| pod.metadata.namespace == namespace);
    let claims = snapshot.storage.claims.values().filter(|it| it.metadata.namespace == namespace);
    let costs = (pods.filter(|pod| !pod.is_finished()).flat_map(|pod| pod_costs(snapshot, pod)))
        .chain(claims.flat_map(|claim| claim_costs(snapshot, claim)));
    let mut usage = Amounts::new();
    for (quota, key, amount) in
        costs.filter(|(quota, key, _)| !quota.status.used.contains_key(*key))
    {
        *usage.entry(entry(quota, key)).or_default() += amount;
    }
    for ((namespace, name, key), used) in usage {
        let quota = snapshot.quotas.iter_mut().find(|it| it.metadata.is(&namespace, &name));
        quota.map(|quota| quota.status.used.insert(key, used));
    }
}

impl QuotaLedger {
    /// Charges for a new pod, or charges nothing and returns why it would be refused.
    pub(crate) fn charge_pod(&mut self, snapshot: &Snapshot, pod: &Pod) -> Option<Finding> {
        self.charge_pod_with(snapshot, pod, &[])
    }

    /// As [`Self::charge_pod`], with those of its `claims` that do not exist yet.
    pub(crate) fn charge_pod_with(
        &mut self,
        snapshot: &Snapshot,
        pod: &Pod,
        claims: &[PersistentVolumeClaim],
    ) -> Option<Finding> {
        let mut costs = pod_costs(snapshot, pod);
        let is_new = |claim: &&PersistentVolumeClaim| {
            snapshot.storage.claim(&claim.metadata.namespace, &claim.metadata.name).is_none()
        };
        costs.extend(claims.iter().filter(is_new).flat_map(|claim| claim_costs(snapshot, claim)));
        unset_field(snapshot, pod, &costs).or_else(|| self.charge_all(&costs, &pod.object()))
    }

    /// Charges for a claim that does not exist yet, or returns why it would be refused.
    pub(crate) fn charge_claim(
        &mut self,
        snapshot: &Snapshot,
        claim: &PersistentVolumeClaim,
    ) -> Option<Finding> {
        self.charge_all(&claim_costs(snapshot, claim), &claim.object())
    }

    fn charge_all(&mut self, costs: &[Cost], object: &ObjectRef) -> Option<Finding> {
        let refusals: Vec<_> = (costs.iter())
            .filter_map(|(quota, key, needed)| self.charge(quota, key, *needed, object))
            .collect();
        let refusal = refusals.into_iter().next()?;
        for (quota, key, needed) in costs {
            *self.charged.entry(entry(quota, key)).or_default() += Quantity::ZERO - *needed;
            *self.refused.entry(entry(quota, key)).or_default() += *needed;
        }
        Some(refusal)
    }

    /// For each limit that is too low for all that was refused, what it would have to be.
    pub(crate) fn shortfalls(&self, snapshot: &Snapshot) -> Vec<Finding> {
        let shortfall = |(entry, refused): (&(String, String, String), &Quantity)| {
            let (namespace, name, key) = entry;
            let quota = snapshot.quotas.iter().find(|it| it.metadata.is(namespace, name))?;
            let used = quota.status.used.get(key).copied().unwrap_or_default();
            let (hard, needed) =
                (*quota.spec.hard.get(key)?, used + self.charged[entry] + *refused);
            (refused.is_positive() && needed > hard).then(|| {
                let message = format!("it allows {hard} {key}, and {needed} is needed");
                Finding::new(Code::Quota, quota.metadata.object(Kind::ResourceQuota), message)
                    .fix(format!("raise {key} in resourcequota/{name} to {needed}"))
            })
        };
        self.refused.iter().filter_map(shortfall).collect()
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
        let charged = self.charged.entry(entry(quota, key)).or_default();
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
