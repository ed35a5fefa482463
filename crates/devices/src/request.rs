//! One pod's claims, checked once and then tried on node after node.

use refit_model::objects::Node;
use refit_model::{Gate, Version};

use crate::allocate::{allocate, assign};
use crate::claims::{Claim, ClaimAllocation, ClaimId};
use crate::requirements::Requirements;
use crate::results::allocations;
use crate::{Allocation, Devices, PreFilterError, Rejection, Reservation};

const MAX_CONSUMERS: usize = 256;

pub struct Request<'a> {
    devices: &'a Devices,
    pod_uid: String,
    claims: Vec<(ClaimId, &'a Claim)>,
    requirements: Requirements<'a>,
}

impl<'a> Request<'a> {
    pub(crate) fn new(
        devices: &'a Devices,
        pod_uid: &str,
        claims: Vec<(ClaimId, &'a Claim)>,
    ) -> Result<Self, PreFilterError> {
        let pending =
            claims.iter().map(|(_, claim)| *claim).filter(|it| it.state.allocated.is_none());
        let requirements = Requirements::new(devices, pending.collect())?;
        for (position, (id, Claim { name, state, .. })) in claims.iter().enumerate() {
            let unknown = |what: &str| {
                Err(PreFilterError::Unknown(format!(
                    "claim {name} {what}, which refit does not model"
                )))
            };
            match &state.allocated {
                None if claims[..position].iter().any(|(earlier, _)| earlier == id) => {
                    return unknown("is listed twice by one pod");
                }
                Some(ClaimAllocation { has_binding_conditions: true, .. })
                    if devices.features.has(Gate::DRADeviceBindingConditions) =>
                {
                    return unknown("has binding conditions");
                }
                _ => {}
            }
            // kube-scheduler does not count consumers: it picks a node, and its write is refused.
            let consumers = &state.consumers;
            if consumers.len() >= MAX_CONSUMERS && !consumers.iter().any(|uid| uid == pod_uid) {
                return Err(PreFilterError::Error(format!(
                    "claim {name}: status.reservedFor: must have at most {MAX_CONSUMERS} items"
                )));
            }
        }
        Ok(Self { devices, pod_uid: pod_uid.to_owned(), claims, requirements })
    }

    pub fn on_node(&self, node: &Node) -> Result<Allocation, Rejection> {
        let allocations = allocate(self.devices, &self.requirements, node)?;
        if let Some(claim) = self.unavailable_on(node).next() {
            return Err(Rejection::Unfit {
                message: "resourceclaim not available on the node",
                detail: format!("claim {} holds devices that the node cannot reach", claim.name),
            });
        }
        // A pod with nothing to allocate is not scored.
        let preference =
            if self.devices.features.version >= Version::V1_35 && !allocations.is_empty() {
                let earlier =
                    self.claims.iter().filter_map(|(_, claim)| claim.state.allocated.as_ref());
                earlier.chain(&allocations).map(|allocated| allocated.preference).sum()
            } else {
                0
            };
        let mut allocations = allocations.into_iter();
        let claims = (self.claims.iter()).map(|(id, claim)| {
            (*id, if claim.state.allocated.is_none() { allocations.next() } else { None })
        });
        Ok(Allocation { claims: claims.collect(), preference })
    }

    /// What must be written for the pod to have the devices that [`Self::on_node`] finds.
    pub fn reservations(&self, node: &Node) -> Result<Vec<Reservation>, Rejection> {
        let mut allocations = assign(self.devices, &self.requirements, node, |context, picks| {
            allocations(self.devices, context, picks, node)
        })?
        .into_iter();
        let mut reservations: Vec<Reservation> = Vec::new();
        for (_, claim) in &self.claims {
            let allocation = claim.state.allocated.is_none().then(|| allocations.next()).flatten();
            let is_reserved = claim.state.consumers.contains(&self.pod_uid)
                || reservations.iter().any(|earlier| earlier.claim == claim.own_name());
            if allocation.is_some() || !is_reserved {
                reservations.push(Reservation { claim: claim.own_name().to_owned(), allocation });
            }
        }
        Ok(reservations)
    }

    /// The claim to deallocate after the plugin has rejected all of `tried`. Its devices are out of
    /// their reach, and it is reserved only for pods that `is_waiting` accepts by UID.
    pub fn claim_to_deallocate<'n>(
        &self,
        mut tried: impl Iterator<Item = &'n Node>,
        is_waiting: impl Fn(&str) -> bool,
    ) -> Option<&str> {
        let is_unused = |claim: &&Claim| {
            claim.state.consumers.iter().all(|uid| *uid == self.pod_uid || is_waiting(uid))
        };
        // kube-scheduler blames an allocated claim only on a node where the others can be
        // allocated.
        tried.find_map(|node| {
            let claim = self.unavailable_on(node).find(is_unused)?;
            allocate(self.devices, &self.requirements, node).is_ok().then(|| claim.own_name())
        })
    }

    fn unavailable_on(&self, node: &Node) -> impl Iterator<Item = &'a Claim> {
        self.claims.iter().map(|(_, claim)| *claim).filter(|claim| {
            let mut selectors =
                claim.state.allocated.iter().flat_map(|allocated| &allocated.node_selectors);
            !selectors.all(|selector| selector.matches(node))
        })
    }
}
