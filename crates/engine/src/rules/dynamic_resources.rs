//! `DynamicResources`: device claims. The allocation itself is the `refit-devices` crate's.

use refit_devices::{Refusal, Rejection, Request};
use refit_model::{Gate, Version};

use super::scores::Scores;
use super::{Attempt, Boxed, Filter};
use crate::cycle::CycleStatus;
use crate::engine::{Change, Engine};
use crate::node_set::{NodeId, NodeSet};
use crate::pods::PodId;
use crate::reason::Reason;

pub(crate) fn request(engine: &Engine, pod: PodId) -> Result<Option<Request<'_>>, CycleStatus> {
    let Some(belongings) =
        engine.pods.belongings(pod).filter(|found| !found.device_claims.is_empty())
    else {
        return Ok(None);
    };
    if !engine.features.has(Gate::DynamicResourceAllocation) {
        return Err(CycleStatus::Unknown(
            "it has resource claims, whose feature gate is taken to be off".to_owned(),
        ));
    }
    let claims: Result<Vec<String>, String> = belongings.device_claims.iter().cloned().collect();
    let claims = claims.map_err(|_| {
        CycleStatus::Gated(format!("pod {:?}: ResourceClaim not created yet", engine.pod_name(pod)))
    })?;
    engine
        .devices
        .request(&engine.pods.class(pod).namespace, &belongings.uid, &claims)
        .map(Some)
        .map_err(|refusal| match refusal {
            Refusal::Held(text) => CycleStatus::Gated(text),
            Refusal::Unschedulable(text) => CycleStatus::Unschedulable(text),
            Refusal::Error(text) => CycleStatus::Error(text),
            Refusal::Unknown(text) => CycleStatus::Unknown(text),
        })
}

pub(super) fn check_claims_exist(attempt: &Attempt) -> Result<(), CycleStatus> {
    match request(attempt.engine, attempt.pod) {
        Err(held @ CycleStatus::Gated(_)) => Err(held),
        _ => Ok(()),
    }
}

/// Whether this plugin, having been skipped because an earlier one refused the pod, fails and so
/// keeps preemption from being tried.
pub(crate) fn forestalls_preemption(engine: &Engine, pod: PodId, refusal: &CycleStatus) -> bool {
    engine.features.has(Gate::DynamicResourceAllocation)
        && match request(engine, pod) {
            // In 1.33 it does not even look for its state if the pod has no claims.
            Ok(None) => engine.features.version >= Version::V1_34,
            Ok(Some(_)) => true,
            Err(own) => own != *refusal,
        }
}

struct Claims<'a> {
    engine: &'a Engine,
    request: Request<'a>,
}

pub(super) fn filter<'a>(attempt: &Attempt<'a>) -> Result<Boxed<'a>, CycleStatus> {
    let engine = attempt.engine;
    Ok(request(engine, attempt.pod)?.map(|request| Box::new(Claims { engine, request }) as _))
}

impl<'a> Filter<'a> for Claims<'a> {
    fn reasons(&self, node: NodeId, found: &mut Vec<Reason<'a>>) {
        found.extend(self.request.on_node(self.engine.nodes.get(node)).err().map(|rejection| {
            match rejection {
                Rejection::Unfit { message, detail } => Reason::Devices { message, detail },
                Rejection::Error(text) => Reason::DeviceError(filter_error(&text)),
                // Reached only on a node that another rule has already rejected.
                Rejection::Unknown(detail) => {
                    Reason::Devices { message: "cannot allocate all claims", detail }
                }
            }
        }));
    }

    fn narrow(&self, nodes: &mut NodeSet) -> Result<(), CycleStatus> {
        for node in nodes.clone().iter() {
            match self.request.on_node(self.engine.nodes.get(node)) {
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
    let engine = attempt.engine;
    if engine.features.version < Version::V1_35 {
        return None;
    }
    let Ok(Some(request)) = request(engine, attempt.pod) else { return Some(Scores::Same(0)) };
    let mut preferences = vec![0; engine.nodes.len()];
    for node in feasible.iter() {
        preferences[node.0] =
            request.on_node(attempt.node(node)).map_or(0, |allocation| allocation.preference());
    }
    Some(Scores::relative_to_best(&preferences, feasible))
}

pub(crate) fn reserve(engine: &mut Engine, pod: PodId, node: NodeId) {
    let allocation = request(engine, pod)
        .ok()
        .flatten()
        .and_then(|request| request.on_node(engine.nodes.get(node)).ok());
    if let (Some(allocation), Some(belongings)) = (allocation, engine.pods.belongings(pod)) {
        let undo = engine.devices.reserve(&belongings.uid, allocation);
        engine.record(Change::Devices(undo));
    }
}
