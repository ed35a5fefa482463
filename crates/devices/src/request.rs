//! One pod's claims, checked once and then tried on node after node.

use refit_model::objects::Node;
use refit_model::{Gate, Version};

use crate::allocate::{allocate, assign};
use crate::claims::{Claim, ClaimId, Grant};
use crate::demand::Demand;
use crate::results::allocations;
use crate::{Allocation, Devices, Refusal, Rejection, Reservation};

const MAX_CONSUMERS: usize = 256;

pub struct Request<'a> {
    devices: &'a Devices,
    pod_uid: String,
    claims: Vec<(ClaimId, &'a Claim)>,
    demand: Demand<'a>,
}

impl<'a> Request<'a> {
    pub(crate) fn new(
        devices: &'a Devices,
        pod_uid: &str,
        claims: Vec<(ClaimId, &'a Claim)>,
    ) -> Result<Self, Refusal> {
        let pending = claims.iter().map(|(_, claim)| *claim).filter(|it| it.state.grant.is_none());
        let demand = Demand::new(devices, pending.collect())?;
        for (position, (id, Claim { name, state, .. })) in claims.iter().enumerate() {
            let unknown = |what: &str| {
                Err(Refusal::Unknown(format!("claim {name} {what}, which refit does not model")))
            };
            match &state.grant {
                None if claims[..position].iter().any(|(earlier, _)| earlier == id) => {
                    return unknown("is listed twice by one pod");
                }
                Some(Grant { has_binding_conditions: true, .. })
                    if devices.features.has(Gate::DRADeviceBindingConditions) =>
                {
                    return unknown("has binding conditions");
                }
                _ => {}
            }
            // kube-scheduler does not count consumers: it picks a node, and its write is refused.
            let consumers = &state.consumers;
            if consumers.len() >= MAX_CONSUMERS && !consumers.iter().any(|uid| uid == pod_uid) {
                return Err(Refusal::Error(format!(
                    "claim {name}: status.reservedFor: must have at most {MAX_CONSUMERS} items"
                )));
            }
        }
        Ok(Self { devices, pod_uid: pod_uid.to_owned(), claims, demand })
    }

    pub fn on_node(&self, node: &Node) -> Result<Allocation, Rejection> {
        let grants = allocate(self.devices, &self.demand, node)?;
        if let Some(claim) = self.unavailable_on(node).next() {
            return Err(Rejection::Unfit {
                message: "resourceclaim not available on the node",
                detail: format!("claim {} holds devices that the node cannot reach", claim.name),
            });
        }
        // A pod with nothing to allocate is not scored.
        let preference = if self.devices.features.version >= Version::V1_35 && !grants.is_empty() {
            let earlier = self.claims.iter().filter_map(|(_, claim)| claim.state.grant.as_ref());
            earlier.chain(&grants).map(|grant| grant.preference).sum()
        } else {
            0
        };
        let mut grants = grants.into_iter();
        let claims = (self.claims.iter()).map(|(id, claim)| {
            (*id, if claim.state.grant.is_none() { grants.next() } else { None })
        });
        Ok(Allocation { claims: claims.collect(), preference })
    }

    /// What must be written for the pod to have the devices that [`Self::on_node`] finds.
    pub fn reservations(&self, node: &Node) -> Result<Vec<Reservation>, Rejection> {
        let mut allocations = assign(self.devices, &self.demand, node, |screen, picks| {
            allocations(self.devices, screen, picks, node)
        })?
        .into_iter();
        let mut reservations: Vec<Reservation> = Vec::new();
        for (_, claim) in &self.claims {
            let allocation = claim.state.grant.is_none().then(|| allocations.next()).flatten();
            let is_reserved = claim.state.consumers.contains(&self.pod_uid)
                || reservations.iter().any(|earlier| earlier.claim == claim.own_name());
            if allocation.is_some() || !is_reserved {
                reservations.push(Reservation { claim: claim.own_name().to_owned(), allocation });
            }
        }
        Ok(reservations)
    }

    /// The claim to deallocate after this plugin has rejected all of `tried`: one whose devices are out
    /// of reach, and which is reserved only for pods that still wait for a node. Those are given by UID.
    pub fn claim_to_deallocate<'n>(
        &self,
        mut tried: impl Iterator<Item = &'n Node>,
        is_waiting: impl Fn(&str) -> bool,
    ) -> Option<&str> {
        let is_unused = |claim: &&Claim| {
            claim.state.consumers.iter().all(|uid| *uid == self.pod_uid || is_waiting(uid))
        };
        // A node on which the other claims fail never gets as far as blaming an allocated one.
        tried.find_map(|node| {
            let claim = self.unavailable_on(node).find(is_unused)?;
            allocate(self.devices, &self.demand, node).is_ok().then(|| claim.own_name())
        })
    }

    fn unavailable_on(&self, node: &Node) -> impl Iterator<Item = &'a Claim> {
        self.claims.iter().map(|(_, claim)| *claim).filter(|claim| {
            let mut selectors = claim.state.grant.iter().flat_map(|grant| &grant.node_selectors);
            !selectors.all(|selector| selector.matches(node))
        })
    }
}
