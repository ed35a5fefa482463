//! A pod's total resource requests, as kube-scheduler computes them.

use indexmap::IndexSet;
use refit_model::Quantity;
use refit_model::objects::{Container, Pod, ResourceList};

pub(crate) type ResourceId = usize;

pub(crate) const CPU: ResourceId = 0;
pub(crate) const MEMORY: ResourceId = 1;
pub(crate) const PODS: ResourceId = 2;
pub(crate) const EPHEMERAL_STORAGE: ResourceId = 3;
const BUILT_IN: [&str; 4] = ["cpu", "memory", "pods", "ephemeral-storage"];

/// What `NodeResourcesFit` scores for a container with no cpu or no memory request.
const DEFAULT_REQUESTS: [Quantity; 2] =
    [Quantity::from_millis(100), Quantity::from_bytes(200 << 20)];

/// Amounts are held in floats, which are exact up to here and divide far faster than integers.
const LARGEST_EXACT: i64 = 1 << 53;

#[derive(Debug, Clone)]
pub(crate) struct ResourceNames(IndexSet<String>);

impl Default for ResourceNames {
    fn default() -> Self {
        Self(BUILT_IN.map(String::from).into())
    }
}

impl ResourceNames {
    pub(crate) fn id(&mut self, name: &str) -> ResourceId {
        self.find(name).unwrap_or_else(|| self.0.insert_full(name.to_owned()).0)
    }

    pub(crate) fn find(&self, name: &str) -> Option<ResourceId> {
        BUILT_IN.iter().position(|known| *known == name).or_else(|| self.0.get_index_of(name))
    }

    pub(crate) fn name(&self, id: ResourceId) -> &str {
        &self.0[id]
    }

    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }
}

/// Millicores for cpu, and whole units for all else.
pub(crate) fn amount(resource: ResourceId, quantity: Quantity) -> i64 {
    let amount = if resource == CPU { quantity.millis() } else { quantity.units() };
    i64::try_from(amount).unwrap_or(i64::MAX).clamp(0, LARGEST_EXACT)
}

pub(crate) fn quantity(resource: ResourceId, amount: i64) -> Quantity {
    if resource == CPU {
        Quantity::from_millis(amount)
    } else {
        Quantity::from_bytes(amount.try_into().unwrap_or(0))
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct PodRequests {
    /// Every request above zero, including 1 of `pods`.
    pub amounts: Vec<(ResourceId, i64)>,
    /// For scoring: cpu and memory with [`DEFAULT_REQUESTS`] filled in.
    pub non_zero: [i64; 2],
    /// For scoring: the other resources, where they differ from `amounts`.
    rescored: Vec<(ResourceId, i64)>,
}

impl PodRequests {
    /// The requests of a pod that is being scheduled, from its spec alone.
    pub(crate) fn of_spec(pod: &Pod, names: &mut ResourceNames) -> Self {
        Calculator { pod, is_placed: false }.requests(names)
    }

    /// The requests of a placed pod. During a resize, each is the largest of the desired, allocated
    /// and applied amounts.
    pub(crate) fn effective(pod: &Pod, names: &mut ResourceNames) -> Self {
        Calculator { pod, is_placed: true }.requests(names)
    }

    pub(crate) fn of(&self, resource: ResourceId) -> i64 {
        find(&self.amounts, resource).unwrap_or(0)
    }

    /// The amount that `NodeResourcesFit` scores.
    pub(crate) fn scored(&self, resource: ResourceId) -> i64 {
        let special =
            self.non_zero.get(resource).copied().or_else(|| find(&self.rescored, resource));
        special.unwrap_or_else(|| self.of(resource))
    }
}

fn find(amounts: &[(ResourceId, i64)], resource: ResourceId) -> Option<i64> {
    amounts.iter().find(|(id, _)| *id == resource).map(|(_, amount)| *amount)
}

struct Calculator<'a> {
    pod: &'a Pod,
    is_placed: bool,
}

impl Calculator<'_> {
    fn requests(&self, names: &mut ResourceNames) -> PodRequests {
        let spec = &self.pod.spec;
        let lists = spec.all_containers().map(|container| &container.resources.requests);
        let keys =
            lists.chain([&spec.resources.requests, &spec.overhead]).flat_map(ResourceList::keys);
        let mut ids: Vec<ResourceId> =
            keys.map(|name| names.id(name)).chain([CPU, MEMORY]).collect();
        ids.sort_unstable();
        ids.dedup();

        let totals = ids
            .into_iter()
            .filter(|id| *id != PODS)
            .map(|id| (id, amount(id, self.total(names.name(id)))));
        let amounts = [(PODS, 1)].into_iter().chain(totals.filter(|(_, amount)| *amount > 0));
        let non_zero = [CPU, MEMORY]
            .map(|id| amount(id, self.scored(BUILT_IN[id], Some(DEFAULT_REQUESTS[id]))));
        let pod_level = spec.resources.requests.keys().filter_map(|name| names.find(name));
        let rescored = pod_level
            .filter(|id| *id > MEMORY)
            .map(|id| (id, amount(id, self.scored(names.name(id), None))));
        PodRequests { amounts: amounts.collect(), non_zero, rescored: rescored.collect() }
    }

    fn total(&self, name: &str) -> Quantity {
        self.pod_level(name).unwrap_or_else(|| self.by_containers(name, None)) + self.overhead(name)
    }

    /// `NodeResourcesFit` ignores the pod-level requests of the pod being scored. A placed pod that
    /// has any gets a default only for a resource that it names nowhere.
    fn scored(&self, name: &str, non_zero: Option<Quantity>) -> Quantity {
        let spec = &self.pod.spec;
        let is_named = || {
            spec.resources.requests.contains_key(name)
                || spec.overhead.contains_key(name)
                || spec.all_containers().any(|container| self.request(container, name).is_some())
        };
        if self.is_placed && !spec.resources.requests.is_empty() && is_named() {
            self.total(name)
        } else {
            self.by_containers(name, non_zero) + self.overhead(name)
        }
    }

    fn pod_level(&self, name: &str) -> Option<Quantity> {
        let (desired, status) = (*self.pod.spec.resources.requests.get(name)?, &self.pod.status);
        let applied = status.resources.as_ref();
        let reported = applied.map(|applied| [&applied.requests, &status.allocated_resources]);
        self.resizing(name, Some(desired), reported)
    }

    fn by_containers(&self, name: &str, non_zero: Option<Quantity>) -> Quantity {
        self.pod.spec.peak(|container| self.request(container, name).or(non_zero))
    }

    fn overhead(&self, name: &str) -> Quantity {
        self.pod.spec.overhead.get(name).copied().unwrap_or_default()
    }

    fn request(&self, container: &Container, name: &str) -> Option<Quantity> {
        let status = self
            .pod
            .status_of(&container.name)
            .filter(|_| !self.pod.spec.is_plain_init(&container.name));
        let reported = status.and_then(|status| {
            Some([&status.resources.as_ref()?.requests, &status.allocated_resources])
        });
        self.resizing(name, container.resources.requests.get(name).copied(), reported)
    }

    fn resizing(
        &self,
        name: &str,
        desired: Option<Quantity>,
        reported: Option<[&ResourceList; 2]>,
    ) -> Option<Quantity> {
        let Some(reported) = reported.filter(|_| self.is_placed) else { return desired };
        let is_infeasible = self
            .pod
            .condition("PodResizePending")
            .is_some_and(|pending| pending.reason == "Infeasible");
        reported
            .into_iter()
            .filter_map(|list| list.get(name).copied())
            .chain(desired.filter(|_| !is_infeasible))
            .max()
    }
}
