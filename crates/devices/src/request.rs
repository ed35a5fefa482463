//! One pod's claims, checked once and then tried on node after node.

use refit_model::objects::Node;
use refit_model::{Gate, Version};
use serde_json::Value;

use crate::allocate::{allocate, assign};
use crate::claims::{Claim, ClaimAllocation, ClaimId};
use crate::extended::{ExtendedClaim, ExtendedPod};
use crate::requirements::Requirements;
use crate::results::allocations;
use crate::{Allocation, Devices, PreFilterError, Rejection, Reservation};

const MAX_CONSUMERS: usize = 256;

pub struct Request<'a> {
    devices: &'a Devices,
    pod_uid: String,
    claims: Vec<(ClaimId, &'a Claim)>,
    requirements: Requirements<'a>,
    extended: Option<ExtendedPod<'a>>,
    /// The one of `claims` that an earlier attempt allocated for the pod's extended resources.
    earlier_extended: Option<(ClaimId, &'a Claim)>,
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
        let pod_uid = pod_uid.to_owned();
        Ok(Self { devices, pod_uid, claims, requirements, extended: None, earlier_extended: None })
    }

    /// Also asks for the pod's extended resources, on nodes that have no device plugin for them.
    #[must_use]
    pub fn with_extended_resources(mut self, pod: ExtendedPod<'a>) -> Self {
        self.extended = Some(pod);
        self.earlier_extended = self.devices.claims.allocated_extended_claim(pod.uid);
        self.claims.extend(self.earlier_extended);
        self
    }

    pub fn on_node(&self, node: &Node) -> Result<Allocation, Rejection> {
        let new = self.new_claim_on(node)?;
        let mut allocations = self.with_requirements(new.as_ref(), |requirements| {
            allocate(self.devices, requirements, node)
        })?;
        let extended = new.and_then(|claim| Some((claim, allocations.pop()?)));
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
        Ok(Allocation { claims: claims.collect(), extended, preference })
    }

    /// What must be written for the pod to have the devices that [`Self::on_node`] finds.
    pub fn reservations(&self, node: &Node) -> Result<Vec<Reservation>, Rejection> {
        let new = self.new_claim_on(node)?;
        let mut allocations = self
            .with_requirements(new.as_ref(), |requirements| {
                assign(self.devices, requirements, node, |context, picks| {
                    allocations(self.devices, context, picks, node)
                })
            })?
            .into_iter();
        let mut reservations: Vec<Reservation> = Vec::new();
        for (_, claim) in &self.claims {
            let allocation = claim.state.allocated.is_none().then(|| allocations.next()).flatten();
            let is_reserved = claim.state.consumers.contains(&self.pod_uid)
                || reservations.iter().any(|earlier| earlier.claim == claim.own_name());
            if allocation.is_some() || !is_reserved {
                reservations.push(Reservation {
                    claim: claim.own_name().to_owned(),
                    allocation,
                    spec: None,
                });
            }
        }
        reservations.extend(new.map(|new| Reservation {
            spec: Some(new.spec()),
            claim: new.name,
            allocation: allocations.next(),
        }));
        Ok(reservations)
    }

    /// What must be written to the pod's `status.extendedResourceClaimStatus` before it is bound to
    /// the node. A null takes back what an earlier attempt may have written.
    pub fn extended_status(&self, node: &Node) -> Option<Value> {
        let pod = self.extended?;
        let Some(claim) = self.extended_claim_on(pod, node).ok()? else {
            return self.devices.claims.extended_claims_of(pod.uid).next().map(|_| Value::Null);
        };
        Some(claim.pod_status(self.earlier_extended.map_or(&claim.name, |(_, it)| it.own_name())))
    }

    fn extended_claim_on(
        &self,
        pod: ExtendedPod,
        node: &Node,
    ) -> Result<Option<ExtendedClaim>, Rejection> {
        let has_own_claims = self.claims.len() > usize::from(self.earlier_extended.is_some());
        ExtendedClaim::on_node(self.devices, pod, has_own_claims, node)
    }

    /// The claim that would have to be made for the pod's extended resources.
    fn new_claim_on(&self, node: &Node) -> Result<Option<ExtendedClaim>, Rejection> {
        let pod = self.extended.filter(|_| self.earlier_extended.is_none());
        pod.map_or(Ok(None), |pod| self.extended_claim_on(pod, node))
    }

    /// Calls `search` with the requests of the unallocated claims, and last those of `new`.
    fn with_requirements<T>(
        &self,
        new: Option<&ExtendedClaim>,
        search: impl FnOnce(&Requirements<'_>) -> Result<T, Rejection>,
    ) -> Result<T, Rejection> {
        let Some(new) = new.map(ExtendedClaim::to_claim) else { return search(&self.requirements) };
        let claims = self.requirements.claims.iter().copied().chain([&new]).collect();
        match Requirements::new(self.devices, claims) {
            Ok(requirements) => search(&requirements),
            Err(PreFilterError::Unknown(text)) => Err(Rejection::Unknown(text)),
            Err(
                PreFilterError::Gated(text)
                | PreFilterError::Unschedulable(text)
                | PreFilterError::Error(text),
            ) => Err(Rejection::Error(text)),
        }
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
        let is_unreachable = |claim: &Claim| {
            let mut selectors =
                claim.state.allocated.iter().flat_map(|allocated| &allocated.node_selectors);
            !selectors.all(|selector| selector.matches(node))
        };
        // It was made for another node, whose device plugins may have provided other resources.
        let misfit = self.extended.zip(self.earlier_extended).and_then(|(pod, (id, earlier))| {
            let needed = self.extended_claim_on(pod, node).ok().flatten();
            needed.is_none_or(|needed| !needed.is_met_by(earlier)).then_some(id)
        });
        let claims = self.claims.iter();
        claims
            .filter(move |(id, claim)| Some(*id) == misfit || is_unreachable(claim))
            .map(|(_, claim)| *claim)
    }
}
