//! The totals of a plan: how much it changes, what that gains or frees, and what it disturbs.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::AddAssign;

use serde::Serialize;

use crate::drain::Method;
use crate::expand::ClaimOutcome;
use crate::objects::PodSpec;
use crate::plan::{Plan, Step};
use crate::pool::{Basis, Candidate};
use crate::resize::PodOutcome;
use crate::{Change, Field, Quantity, Resource, dispatch, drain, expand, pool, resize};

/// Every amount is a difference, and is negative for what is freed.
#[derive(Debug, Clone, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Summary {
    /// Those that are not already as requested.
    pub objects: usize,
    pub pods: PodCounts,
    #[serde(flatten)]
    pub resources: ResourceDifference,
    pub storage: Quantity,
    pub nodes: i64,
    /// Of the nodes that come and go. `None` if the size of one is unknown.
    pub allocatable: Option<Amounts>,
    /// Whether any step cannot be undone.
    pub irreversible: bool,
}

#[derive(Debug, Clone, Copy, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PodCounts {
    /// Resized, or given a larger volume, while they run.
    pub keep_running: usize,
    pub restarted: usize,
    pub replaced: usize,
    pub moved: usize,
    pub left_pending: usize,
    /// Of the moved and the pending pods, those that leave their workload with no ready pod for a while.
    pub with_downtime: usize,
    pub removed: usize,
    pub waited_for: usize,
    pub blocked: usize,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
pub struct Amounts {
    pub cpu: Quantity,
    pub memory: Quantity,
}

/// How much more some pods request, and may use, after a resize.
#[derive(Debug, Clone, Copy, Default, Serialize)]
pub struct ResourceDifference {
    pub requests: Amounts,
    pub limits: Amounts,
}

impl Amounts {
    fn from_fn(amount: impl Fn(Resource) -> Quantity) -> Self {
        Self { cpu: amount(Resource::Cpu), memory: amount(Resource::Memory) }
    }

    pub fn of(self, resource: Resource) -> Quantity {
        match resource {
            Resource::Cpu => self.cpu,
            Resource::Memory => self.memory,
        }
    }
}

impl AddAssign for Amounts {
    fn add_assign(&mut self, other: Self) {
        self.cpu += other.cpu;
        self.memory += other.memory;
    }
}

impl ResourceDifference {
    /// Requests count as the scheduler counts them. A limit that is added or removed is left out,
    /// as no limit is not a limit of zero.
    pub fn between(before: &PodSpec, after: &PodSpec) -> Self {
        let limit = |field| {
            let difference = |name: &str| Some(after.get(name, field)? - before.get(name, field)?);
            before.all_containers().filter_map(|container| difference(&container.name)).sum()
        };
        let request = |field| after.total(field) - before.total(field);
        Self {
            requests: Amounts::from_fn(|resource| request(Field::request(resource))),
            limits: Amounts::from_fn(|resource| limit(Field::limit(resource))),
        }
    }
}

impl Summary {
    pub fn of(plan: &Plan) -> Self {
        let changes = || plan.changes.iter().filter(|change| !change.is_empty());
        let mut summary = Self {
            objects: changes().flat_map(Change::objects).collect::<BTreeSet<_>>().len(),
            allocatable: Some(Amounts::default()),
            irreversible: plan.steps().iter().any(Step::is_irreversible),
            ..Self::default()
        };
        let mut pods = Pods::default();
        for change in changes() {
            dispatch!(Change, change, it => it.add_to(&mut summary, &mut pods));
        }
        for outcome in pods.0.into_values() {
            match outcome {
                PodOutcome::Blocked => summary.pods.blocked += 1,
                PodOutcome::Replaced => summary.pods.replaced += 1,
                PodOutcome::ContainerRestarts => summary.pods.restarted += 1,
                PodOutcome::InPlace => summary.pods.keep_running += 1,
                PodOutcome::Unchanged => {}
            }
        }
        summary
    }
}

/// Implemented for each variant of [`Change`]: what it adds to the totals.
pub(crate) trait Summarize {
    fn add_to<'a>(&'a self, summary: &mut Summary, pods: &mut Pods<'a>);
}

impl Summarize for resize::Change {
    fn add_to<'a>(&'a self, summary: &mut Summary, pods: &mut Pods<'a>) {
        for pod in &self.pods {
            pods.add(&self.object.namespace, &pod.name, pod.outcome);
            summary.resources.requests += pod.difference.requests;
            summary.resources.limits += pod.difference.limits;
        }
    }
}

impl Summarize for expand::Change {
    fn add_to<'a>(&'a self, summary: &mut Summary, pods: &mut Pods<'a>) {
        for claim in &self.claims {
            let outcome = match claim.outcome {
                ClaimOutcome::Blocked => PodOutcome::Blocked,
                ClaimOutcome::PodRestarts => PodOutcome::ContainerRestarts,
                ClaimOutcome::AtNextMount | ClaimOutcome::Online => PodOutcome::InPlace,
                ClaimOutcome::Unchanged => continue,
            };
            summary.storage += (claim.to - claim.capacity).max(Quantity::ZERO);
            claim.pods.iter().for_each(|pod| pods.add(&self.object.namespace, pod, outcome));
        }
    }
}

impl Summarize for drain::Change {
    fn add_to(&self, summary: &mut Summary, _: &mut Pods) {
        for pod in &self.pods {
            match pod.method {
                Method::Blocked => summary.pods.blocked += 1,
                Method::Remove => summary.pods.removed += 1,
                Method::Wait => summary.pods.waited_for += 1,
                Method::StopFirst | Method::Evict | Method::StartFirst => {
                    summary.pods.moved += usize::from(pod.moves());
                    summary.pods.left_pending += usize::from(pod.pending);
                    summary.pods.with_downtime += usize::from(pod.downtime);
                }
                Method::Stay => {}
            }
        }
    }
}

impl Summarize for drain::RollingChange {
    fn add_to<'a>(&'a self, summary: &mut Summary, pods: &mut Pods<'a>) {
        self.turns.iter().flatten().for_each(|drain| drain.add_to(summary, pods));
        // A pod that moves in several turns counts once.
        summary.pods.moved = self.pods_moved;
    }
}

impl Summarize for pool::Change {
    fn add_to(&self, summary: &mut Summary, _: &mut Pods) {
        let Self { from, to, candidates, .. } = self;
        if to.is_none() && !candidates.is_empty() {
            // Sizes are only compared.
            return;
        }
        let count = |pool: &Option<Candidate>| pool.as_ref().map_or(0, |pool| pool.count);
        summary.nodes += i64::from(count(to)) - i64::from(count(from));
        let difference = allocatable(from.as_ref()).zip(allocatable(to.as_ref()));
        summary.allocatable = summary.allocatable.zip(difference).map(|(sum, (from, to))| {
            Amounts::from_fn(|resource| sum.of(resource) + to.of(resource) - from.of(resource))
        });
    }
}

/// Of all its nodes.
fn allocatable(pool: Option<&Candidate>) -> Option<Amounts> {
    let Some(pool) = pool.filter(|pool| pool.count > 0) else { return Some(Amounts::default()) };
    (pool.basis != Basis::Unknown).then(|| Amounts {
        cpu: pool.allocatable_cpu.scaled(pool.count, 1),
        memory: pool.allocatable_memory.scaled(pool.count, 1),
    })
}

/// The worst outcome of each pod, which one plan may both resize and give larger volumes.
#[derive(Default)]
pub(crate) struct Pods<'a>(BTreeMap<(&'a str, &'a str), PodOutcome>);

impl<'a> Pods<'a> {
    pub(crate) fn add(&mut self, namespace: &'a str, name: &'a str, outcome: PodOutcome) {
        let worst = self.0.entry((namespace, name)).or_insert(outcome);
        *worst = outcome.min(*worst);
    }
}
