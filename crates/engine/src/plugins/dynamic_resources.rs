//! `DynamicResources`: device claims. The allocation itself is the `refit-devices` crate's.

use refit_devices::{Allocation, PreFilterError, Rejection, Request};
use refit_model::{Gate, Version};

use super::scores::Scores;
use super::{Attempt, EventKind, Filter, MaybeFilter};
use crate::node_set::{NodeId, NodeSet};
use crate::pods::PodId;
use crate::reason::Reason;
use crate::state::ClusterState;
use crate::status::CycleStatus;

pub(super) const REQUEUE_ON: &[EventKind] =
    &[EventKind::NodeLabels, EventKind::NodeAllocatable, EventKind::NodeDelete, EventKind::Devices];

pub(crate) fn request(
    state: &ClusterState,
    pod: PodId,
) -> Result<Option<Request<'_>>, CycleStatus> {
    let Some(uid) = state.pods.device_uid(pod).filter(|_| state.uses_devices(pod)) else {
        return Ok(None);
    };
    if !state.features.has(Gate::DynamicResourceAllocation) {
        return Err(CycleStatus::Unknown(
            "it has resource claims, whose feature gate is taken to be off".to_owned(),
        ));
    }
    let claims = state.pods.claims(pod).into_iter().flat_map(|claims| &claims.device_claims);
    let names: Option<Vec<String>> = claims.cloned().collect();
    let names = names.ok_or_else(|| {
        CycleStatus::Gated(format!(
            "pod {:?}: ResourceClaim not created yet",
            state.pods.record(pod).key
        ))
    })?;
    let request =
        state.devices.request(&state.pods.meta(pod).namespace, uid, &names).map_err(|refusal| {
            match refusal {
                PreFilterError::Gated(text) => CycleStatus::Gated(text),
                PreFilterError::Unschedulable(text) => CycleStatus::Unschedulable(text),
                PreFilterError::Error(text) => CycleStatus::Error(text),
                PreFilterError::Unknown(text) => CycleStatus::Unknown(text),
            }
        })?;
    Ok(Some(match state.pods.extended(pod).filter(|pod| state.devices.serves(*pod)) {
        Some(pod) => request.with_extended_resources(pod),
        None => request,
    }))
}

pub(super) fn check_claims_exist(attempt: &Attempt) -> Result<(), CycleStatus> {
    match request(attempt.state, attempt.pod) {
        Err(held @ CycleStatus::Gated(_)) => Err(held),
        _ => Ok(()),
    }
}

/// Whether this plugin's `PostFilter` returns an error, which stops preemption. It does when an
/// earlier plugin rejected the pod in `PreFilter`, so that this one has no cycle state.
pub(crate) fn blocks_preemption(state: &ClusterState, pod: PodId, refusal: &CycleStatus) -> bool {
    state.features.has(Gate::DynamicResourceAllocation)
        && match request(state, pod) {
            // In 1.33 it does not even look for its state if the pod has no claims.
            Ok(None) => state.features.version >= Version::V1_34,
            Ok(Some(_)) => true,
            Err(own) => own != *refusal,
        }
}

struct Claims<'a> {
    state: &'a ClusterState,
    request: Request<'a>,
}

pub(super) fn filter<'a>(attempt: &Attempt<'a>) -> Result<MaybeFilter<'a>, CycleStatus> {
    let state = attempt.state;
    Ok(request(state, attempt.pod)?.map(|request| Box::new(Claims { state, request }) as _))
}

impl<'a> Filter<'a> for Claims<'a> {
    fn reasons(&self, node: NodeId, found: &mut Vec<Reason<'a>>) {
        found.extend(self.request.on_node(self.state.nodes.get(node)).err().map(|rejection| {
            match rejection {
                Rejection::Unfit { message, detail } => Reason::Devices { message, detail },
                Rejection::Error(text) => Reason::DeviceError(filter_error(&text)),
                // Reached only on a node that another plugin has already rejected.
                Rejection::Unknown(detail) => {
                    Reason::Devices { message: "cannot allocate all claims", detail }
                }
            }
        }));
    }

    fn retain_feasible(&self, nodes: &mut NodeSet) -> Result<(), CycleStatus> {
        for node in nodes.clone().iter() {
            match self.request.on_node(self.state.nodes.get(node)) {
                Ok(_) => {}
                Err(Rejection::Unfit { .. }) => nodes.set(node, false),
                Err(Rejection::Error(text)) => return Err(CycleStatus::Error(filter_error(&text))),
                Err(Rejection::Unknown(text)) => return Err(CycleStatus::Unknown(text)),
            }
        }
        Ok(())
    }
}

fn filter_error(text: &str) -> String {
    format!("running \"DynamicResources\" filter plugin: {text}")
}

/// From 1.35, nodes that offer an earlier choice of a prioritized list score higher.
pub(super) fn score(attempt: &Attempt, feasible: &NodeSet) -> Option<Scores> {
    let state = attempt.state;
    if state.features.version < Version::V1_35 {
        return None;
    }
    let Ok(Some(request)) = request(state, attempt.pod) else { return Some(Scores::Same(0)) };
    let mut preferences = vec![0; state.nodes.len()];
    for node in feasible.iter() {
        preferences[node.0] =
            request.on_node(attempt.node(node)).map_or(0, |allocation| allocation.preference());
    }
    Some(Scores::relative_to_best(&preferences, feasible))
}

/// The devices that the pod would get on that node.
pub(crate) fn allocation(state: &ClusterState, pod: PodId, node: NodeId) -> Option<Allocation> {
    request(state, pod).ok()??.on_node(state.nodes.get(node)).ok()
}
