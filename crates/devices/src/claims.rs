//! ResourceClaims, the devices allocated to them, and the undo of changes to both.
//!
//! Every change goes through [`Claims::set`], which keeps each device's count of holders right.

use std::sync::Arc;

use refit_model::objects::NodeSelector;
use rustc_hash::FxHashMap;

use crate::api::{ClaimSpec, ClaimStatus};
use crate::extended::ExtendedClaim;
use crate::inventory::{DeviceId, Inventory};

/// The most entries that a prioritized list may have, and the score of its first.
const BEST_PREFERENCE: i32 = 8;

pub(crate) fn preference(position: usize) -> i32 {
    i32::try_from(position).map_or(0, |position| (BEST_PREFERENCE - position).max(0))
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct ClaimId(usize);

pub(crate) struct Claim {
    /// `namespace/name`.
    pub name: String,
    pub spec: Arc<ClaimSpec>,
    pub deleting: bool,
    /// The UID of the pod for whose extended resources a scheduler made it.
    pub extended_for: Option<String>,
    pub state: State,
}

impl Claim {
    pub(crate) fn own_name(&self) -> &str {
        self.name.split_once('/').map_or(&self.name, |(_, own)| own)
    }
}

#[derive(Debug, Clone, Default)]
pub(crate) struct State {
    pub allocated: Option<ClaimAllocation>,
    /// The UIDs in `status.reservedFor`.
    pub consumers: Vec<String>,
}

/// The parts of `status.allocation` that scheduling reads.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct ClaimAllocation {
    /// The devices that it keeps from other claims, which leaves out those with admin access.
    pub held: Vec<DeviceId>,
    /// A node must match them all.
    pub node_selectors: Vec<NodeSelector>,
    pub preference: i32,
    pub has_binding_conditions: bool,
}

impl State {
    pub(crate) fn read(status: ClaimStatus, spec: &ClaimSpec, inventory: &mut Inventory) -> Self {
        let allocated = status.allocation.map(|allocation| {
            let results = allocation.devices.results;
            let chosen = spec.devices.requests.iter().filter_map(|request| {
                let mut names = request.first_available.iter().map(|exact| request.name_of(exact));
                names.position(|name| results.iter().any(|result| result.request == name))
            });
            ClaimAllocation {
                held: (results.iter().filter(|result| !result.admin_access))
                    .map(|result| inventory.id(&result.driver, &result.pool, &result.device))
                    .collect(),
                node_selectors: allocation.node_selector.into_iter().collect(),
                preference: chosen.map(preference).sum(),
                has_binding_conditions: results.iter().any(|it| !it.binding_conditions.is_empty()),
            }
        });
        Self { allocated, consumers: status.reserved_for.into_iter().map(|it| it.uid).collect() }
    }
}

/// The devices that a pod would get on one node. Valid until the state next changes.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Allocation {
    /// Each of the pod's claims, with its new allocation unless it already has one.
    pub(crate) claims: Vec<(ClaimId, Option<ClaimAllocation>)>,
    /// A claim that is yet to be made for its extended resources.
    pub(crate) extended: Option<(ExtendedClaim, ClaimAllocation)>,
    pub(crate) preference: i32,
}

impl Allocation {
    /// The raw score for prioritized lists. It is 0 without one, and before 1.35.
    pub fn preference(&self) -> i32 {
        self.preference
    }
}

/// Takes back one reservation or release.
#[derive(Debug, Default)]
pub struct Undo(Vec<(ClaimId, State)>);

#[derive(Default)]
pub(crate) struct Claims {
    all: Vec<Claim>,
    ids: FxHashMap<String, ClaimId>,
    holders: FxHashMap<DeviceId, usize>,
    /// By the UID of a pod, the claims that were ever made for its extended resources.
    extended: FxHashMap<String, Vec<ClaimId>>,
}

impl Claims {
    pub(crate) fn find(&self, name: &str) -> Option<(ClaimId, &Claim)> {
        self.ids.get(name).map(|id| (*id, &self.all[id.0]))
    }

    pub(crate) fn is_held(&self, device: DeviceId) -> bool {
        self.holders.get(&device).is_some_and(|count| *count > 0)
    }

    pub(crate) fn extended_claims_of(
        &self,
        pod_uid: &str,
    ) -> impl Iterator<Item = (ClaimId, &Claim)> + use<'_> {
        self.extended.get(pod_uid).into_iter().flatten().map(|id| (*id, &self.all[id.0]))
    }

    pub(crate) fn allocated_extended_claim(&self, pod_uid: &str) -> Option<(ClaimId, &Claim)> {
        self.extended_claims_of(pod_uid)
            .find(|(_, claim)| claim.state.allocated.is_some() && !claim.deleting)
    }

    pub(crate) fn insert(&mut self, mut claim: Claim) -> ClaimId {
        let state = std::mem::take(&mut claim.state);
        let id = *self.ids.entry(claim.name.clone()).or_insert(ClaimId(self.all.len()));
        if let Some(pod_uid) = claim.extended_for.clone() {
            let own = self.extended.entry(pod_uid).or_default();
            own.extend((!own.contains(&id)).then_some(id));
        }
        match self.all.get_mut(id.0) {
            Some(known) => (known.spec, known.deleting) = (claim.spec, claim.deleting),
            None => self.all.push(claim),
        }
        self.set(id, state);
        id
    }

    pub(crate) fn remove(&mut self, name: &str) {
        if let Some(id) = self.ids.remove(name) {
            self.set(id, State::default());
        }
    }

    pub(crate) fn reserve(&mut self, pod_uid: &str, allocation: Allocation) -> Undo {
        let new = (allocation.extended)
            .map(|(claim, allocated)| (self.insert(claim.to_claim()), Some(allocated)));
        let changes = allocation.claims.into_iter().chain(new).map(|(id, allocated)| {
            let mut state = self.all[id.0].state.clone();
            state.allocated = state.allocated.or(allocated);
            if !state.consumers.iter().any(|uid| uid == pod_uid) {
                state.consumers.push(pod_uid.to_owned());
            }
            (id, self.set(id, state))
        });
        Undo(changes.collect())
    }

    pub(crate) fn release(&mut self, pod_uid: &str, names: impl Iterator<Item = String>) -> Undo {
        let named = names.filter_map(|name| self.find(&name));
        let ids: Vec<ClaimId> =
            named.chain(self.extended_claims_of(pod_uid)).map(|(id, _)| id).collect();
        let changes = ids.into_iter().map(|id| {
            let mut state = self.all[id.0].state.clone();
            state.consumers.retain(|uid| uid != pod_uid);
            if state.consumers.is_empty() {
                state.allocated = None;
            }
            (id, self.set(id, state))
        });
        Undo(changes.collect())
    }

    pub(crate) fn undo(&mut self, undo: Undo) {
        for (id, state) in undo.0.into_iter().rev() {
            self.set(id, state);
        }
    }

    /// Returns the state that it replaces.
    fn set(&mut self, id: ClaimId, state: State) -> State {
        for device in state.allocated.iter().flat_map(|allocated| &allocated.held) {
            *self.holders.entry(*device).or_default() += 1;
        }
        let old = std::mem::replace(&mut self.all[id.0].state, state);
        for device in old.allocated.iter().flat_map(|allocated| &allocated.held) {
            self.holders.entry(*device).and_modify(|count| *count -= 1);
        }
        old
    }
}
