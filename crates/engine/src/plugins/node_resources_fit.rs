//! `NodeResourcesFit`: whether a node has room, and how full the pod would leave it.

use std::sync::Arc;

use multiversion::multiversion;

use super::resource_cache::with_entry;
use super::scores::{Scores, byte, bytes};
use super::{Attempt, ClusterEvent, EventKind, Filter, MaybeFilter, WaitingPod};
use crate::config::{Profile, Strategy};
use crate::node_set::{NodeId, NodeSet};
use crate::pods::PodId;
use crate::reason::Reason;
use crate::requests::{EPHEMERAL_STORAGE, PODS, PodRequests, ResourceId};
use crate::state::ClusterState;
use crate::state::resources::{BLOCK, Rows, float, whole};
use crate::status::CycleStatus;

pub(super) const REQUEUE_ON: &[EventKind] = &[
    EventKind::NodeAllocatable,
    EventKind::PodDelete,
    EventKind::PodUpdate,
    EventKind::DeviceClass,
];

/// A pod's requests, as its profile counts them.
#[derive(Clone, Copy)]
pub(super) struct Demand<'a> {
    pub state: &'a ClusterState,
    pub profile: &'a Profile,
    requests: &'a PodRequests,
}

impl<'a> Demand<'a> {
    pub(super) fn new(state: &'a ClusterState, profile: &'a Profile, pod: PodId) -> Self {
        let requests = &state.pods.request_sets[state.pods.shape(pod).requests];
        Self { state, profile, requests }
    }

    /// The requests that must fit.
    fn checked(&self) -> impl Iterator<Item = (ResourceId, i64)> + use<'a> {
        let (names, profile) = (&self.state.pods.resource_names, self.profile);
        self.requests
            .amounts
            .iter()
            .copied()
            .filter(move |(id, _)| *id <= EPHEMERAL_STORAGE || !profile.ignores(names.name(*id)))
    }

    fn may_go_uncounted(&self, resource: ResourceId) -> bool {
        may_go_uncounted(self.state, self.requests, resource)
    }

    /// A resource that a score takes into account, with the pod's `amount` of it. An extended one
    /// counts only if the pod asks for it.
    pub(super) fn scored(
        &self,
        name: &str,
        amount: fn(&PodRequests, ResourceId) -> i64,
    ) -> Option<(ResourceId, f64)> {
        let id = self.state.pods.resource_names.find(name).filter(|id| *id != PODS)?;
        let added = amount(self.requests, id);
        (id <= EPHEMERAL_STORAGE || added > 0).then(|| (id, float(added)))
    }
}

struct ResourceFilter<'a>(Attempt<'a>);

#[expect(clippy::unnecessary_wraps, reason = "every filter has this signature")]
pub(super) fn filter<'a>(attempt: &Attempt<'a>) -> Result<MaybeFilter<'a>, CycleStatus> {
    Ok(Some(Box::new(ResourceFilter(*attempt))))
}

/// Whether some nodes may have the resource as devices, and not in their allocatable.
fn may_go_uncounted(state: &ClusterState, requests: &PodRequests, resource: ResourceId) -> bool {
    let names = &state.pods.resource_names;
    let requested = requests.amounts.iter().map(|(id, _)| names.name(*id));
    resource > EPHEMERAL_STORAGE && state.devices.may_go_uncounted(names.name(resource), requested)
}

/// Whether this plugin leaves the resource to `DynamicResources` on this node.
pub(crate) fn goes_uncounted(
    state: &ClusterState,
    requests: &PodRequests,
    resource: ResourceId,
    node: NodeId,
) -> bool {
    may_go_uncounted(state, requests, resource)
        && state.devices.is_absent(state.pods.resource_names.name(resource), state.nodes.get(node))
}

impl<'a> Filter<'a> for ResourceFilter<'a> {
    fn reasons(&self, node: NodeId, found: &mut Vec<Reason<'a>>) {
        let demand @ Demand { state, .. } = self.0.demand();
        for (resource, asked) in demand.checked() {
            let column = state.resources.column(resource);
            let allocatable = whole(column.allocatable[node.0]);
            let free = allocatable - whole(column.requested[node.0]);
            if asked > free && !goes_uncounted(state, demand.requests, resource, node) {
                found.push(Reason::Insufficient {
                    resource,
                    name: state.pods.resource_names.name(resource),
                    asked,
                    free,
                    allocatable,
                });
            }
        }
    }

    fn retain_feasible(&self, nodes: &mut NodeSet) -> Result<(), CycleStatus> {
        with_entry(&self.0, |entry| nodes.intersect(&entry.fits));
        let demand @ Demand { state, .. } = self.0.demand();
        for (resource, asked) in demand.checked().filter(|(id, _)| demand.may_go_uncounted(*id)) {
            let column = state.resources.column(resource);
            nodes.retain(|node| {
                float(asked) <= column.allocatable[node.0] - column.requested[node.0]
                    || goes_uncounted(state, demand.requests, resource, node)
            });
        }
        Ok(())
    }
}

#[expect(clippy::unnecessary_wraps, reason = "every score has this signature")]
pub(super) fn score(attempt: &Attempt, _: &NodeSet) -> Option<Scores> {
    Some(Scores::Each(with_entry(attempt, |entry| Arc::clone(&entry.fit_scores))))
}

/// The requests that count in the same way on every node.
pub(super) struct Fit(Vec<(ResourceId, f64)>);

impl Fit {
    pub(super) fn new(demand: Demand) -> Self {
        let counted = demand.checked().filter(|(resource, _)| !demand.may_go_uncounted(*resource));
        Self(counted.map(|(resource, asked)| (resource, float(asked))).collect())
    }
}

/// A bit for each row.
#[multiversion(targets("x86_64+avx2"))]
pub(super) fn fits(fit: &Fit, rows: Rows) -> u64 {
    let mut lacking = 0;
    for &(resource, asked) in &fit.0 {
        let (allocatable, requested) = (rows.allocatable(resource), rows.requested(resource));
        for i in 0..BLOCK {
            lacking |= u64::from(asked > allocatable[i] - requested[i]) << i;
        }
    }
    !lacking
}

/// Each scored resource with what the pod adds to it, and its weight.
pub(super) struct FitScore {
    scored: Vec<(ResourceId, f64, f64)>,
    strategy: Strategy,
}

impl FitScore {
    pub(super) fn new(demand: Demand) -> Self {
        let scored = demand.profile.scored.iter().filter_map(|(name, weight)| {
            let (resource, added) = demand.scored(name, PodRequests::scored)?;
            Some((resource, added, f64::from(*weight)))
        });
        Self { scored: scored.collect(), strategy: demand.profile.strategy.clone() }
    }

    /// The scheduler divides integers here. Floats give the same results: a quotient of whole
    /// numbers of this size is never rounded across a whole number.
    pub(super) fn scores(&self, rows: Rows) -> [u8; BLOCK] {
        let percent = |part: f64, allocatable: f64| (part * 100.0 / allocatable).floor();
        match &self.strategy {
            Strategy::LeastAllocated => {
                mean::<false>(self, rows, |used, all| percent(all - used, all))
            }
            Strategy::MostAllocated => mean::<false>(self, rows, percent),
            Strategy::RequestedToCapacityRatio(curve) => mean::<true>(self, rows, |used, all| {
                curve.at(byte(percent(used, all)).into()).into()
            }),
        }
    }
}

/// The weighted mean of `score(used, allocatable)`. The ratio strategy leaves out resources that
/// score 0, and rounds to the nearest.
#[multiversion(targets("x86_64+avx2"))]
fn mean<const IS_RATIO: bool>(
    of: &FitScore,
    rows: Rows,
    score: impl Fn(f64, f64) -> f64,
) -> [u8; BLOCK] {
    let (mut sums, mut weights) = ([0.0; BLOCK], [0.0; BLOCK]);
    for &(resource, added, weight) in &of.scored {
        let (allocatable, in_use) = (rows.allocatable(resource), rows.non_zero(resource));
        for i in 0..BLOCK {
            let score =
                score(at_most(in_use[i] + added, allocatable[i]), at_least_one(allocatable[i]));
            let weight =
                if allocatable[i] > 0.0 && !(IS_RATIO && score == 0.0) { weight } else { 0.0 };
            sums[i] += score * weight;
            weights[i] += weight;
        }
    }
    let half = if IS_RATIO { 0.5 } else { 0.0 };
    bytes(|i| sums[i] / at_least_one(weights[i]) + half)
}

/// Makes a whole number safe to divide by, where the quotient will count for nothing.
#[inline]
fn at_least_one(figure: f64) -> f64 {
    if figure > 1.0 { figure } else { 1.0 }
}

/// `f64::min` also looks out for NaN, which costs more than the comparison.
#[inline]
pub(super) fn at_most(figure: f64, ceiling: f64) -> f64 {
    if figure < ceiling { figure } else { ceiling }
}

/// Whether the event's node could now have room. Pods that the waiting pod could preempt count as gone.
pub(super) fn may_help(waiting: &WaitingPod, event: &ClusterEvent) -> bool {
    let Some(node) = event.node else { return true };
    let WaitingPod { state, pod, profile, .. } = *waiting;
    let shape = state.pods.shape(pod);
    let requests = &state.pods.request_sets[shape.requests];
    requests.amounts.iter().all(|&(resource, asked)| {
        let held = |other| state.pods.effective_requests(other).of(resource);
        let may_preempt = || {
            shape.may_preempt && state.has_lower_priority_pods(pod) && !state.awaits_victims(pod)
        };
        let column = state.resources.column(resource);
        let nominated: i64 = state.nominees_ahead_of(pod, node).map(held).sum();
        let shortfall =
            asked + nominated - whole(column.allocatable[node.0] - column.requested[node.0]);
        shortfall <= 0
            || goes_uncounted(state, requests, resource, node)
            || (may_preempt() && shortfall <= state.lower_priority_pods(pod, node).map(held).sum())
            || profile.ignores(state.pods.resource_names.name(resource))
    })
}
