//! A pod's total resource requests, as kube-scheduler computes them.

use indexmap::IndexSet;
use refit_model::objects::{Container, ContainerStatus, Pod, ResourceList};
use refit_model::{Quantity, Version};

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

/// How a pod counts while its desired, allocated and applied requests differ.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Footprint {
    /// Up to 1.36: the total of each container's largest.
    #[default]
    ByContainer,
    /// The largest of the three totals, so cpu that moves between containers counts once.
    ByPod,
}

impl Footprint {
    pub(crate) const ALL: [Self; 2] = [Self::ByContainer, Self::ByPod];

    pub(crate) fn of(version: Version) -> Self {
        if version >= Version::V1_37 { Self::ByPod } else { Self::ByContainer }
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
        Calculator { pod, footprint: None }.requests(names)
    }

    /// The requests of a placed pod, or `None` if they are plainly those of its spec.
    pub(crate) fn effective(
        pod: &Pod,
        footprint: Footprint,
        names: &mut ResourceNames,
    ) -> Option<Self> {
        let is_within_spec = |status: &ContainerStatus| {
            let desired = pod.spec.container(&status.name).map(|it| &it.resources.requests);
            let applied = status.resources.iter().flat_map(|applied| &applied.requests);
            let mut reported = applied.chain(&status.allocated_resources);
            reported.all(|(name, amount)| desired.and_then(|it| it.get(name)) >= Some(amount))
        };
        let is_settled = pod.spec.resources.is_empty()
            && (footprint == Footprint::ByContainer || own_totals(pod).is_none())
            && !is_infeasible(pod)
            && pod.statuses().all(is_within_spec);
        (!is_settled).then(|| Calculator { pod, footprint: Some(footprint) }.requests(names))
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

fn is_infeasible(pod: &Pod) -> bool {
    pod.condition("PodResizePending").is_some_and(|pending| pending.reason == "Infeasible")
}

/// The pod's allocated and applied requests, if its own status has both.
fn own_totals(pod: &Pod) -> Option<[&ResourceList; 2]> {
    let totals = [&pod.status.allocated_resources, &pod.status.resources.as_ref()?.requests];
    totals.iter().all(|total| !total.is_empty()).then_some(totals)
}

fn allocated_in(status: &ContainerStatus) -> Option<&ResourceList> {
    Some(&status.allocated_resources).filter(|list| !list.is_empty())
}

fn applied_in(status: &ContainerStatus) -> Option<&ResourceList> {
    let applied = status.resources.as_ref().map(|applied| &applied.requests);
    applied.filter(|list| !list.is_empty()).or_else(|| allocated_in(status))
}

struct Calculator<'a> {
    pod: &'a Pod,
    /// `None` for a pod that is being scheduled.
    footprint: Option<Footprint>,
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
        if self.footprint.is_some() && !spec.resources.requests.is_empty() && is_named() {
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
        if self.footprint == Some(Footprint::ByPod) {
            return self.largest_total(name, non_zero);
        }
        self.pod.spec.peak(|container| self.request(container, name).or(non_zero))
    }

    /// A container with no status yet counts as desired, or in an infeasible resize as nothing.
    fn largest_total(&self, name: &str, non_zero: Option<Quantity>) -> Quantity {
        let (pod, is_infeasible) = (self.pod, is_infeasible(self.pod));
        let total = |reported: fn(&ContainerStatus) -> Option<&ResourceList>| {
            pod.spec.peak(|container| {
                let desired = (!is_infeasible).then_some(&container.resources.requests);
                let list = pod.status_of(&container.name).and_then(reported).or(desired);
                list.and_then(|list| list.get(name).copied()).or(non_zero)
            })
        };
        let [allocated, applied] = match own_totals(pod) {
            Some(totals) => totals.map(|total| total.get(name).copied().unwrap_or_default()),
            None => [total(allocated_in), total(applied_in)],
        };
        total(|_| None).max(allocated).max(applied)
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
        let Some(reported) = reported.filter(|_| self.footprint.is_some()) else { return desired };
        let is_infeasible = is_infeasible(self.pod);
        reported
            .into_iter()
            .filter_map(|list| list.get(name).copied())
            .chain(desired.filter(|_| !is_infeasible))
            .max()
    }
}
