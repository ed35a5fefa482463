//! Finds the first assignment of devices, in the order of requests, then alternatives, then
//! devices.
//!
//! The devices of one request are tried as sets, not as sequences, and hopeless branches are
//! pruned. Neither changes which assignment comes first. Pruning could skip a device on which a
//! selector returns an error, so it is done only where there is none.
//!
//! From 1.34 to 1.36 kube-scheduler consumes a device's shared counters before it checks taints and
//! constraints, and does not give them back if that check fails. Where counters can leak like this,
//! every dead end changes what follows, so none is skipped.

use refit_model::Version;

use crate::Rejection;
use crate::candidates::{Availability, Candidates, NodeContext};
use crate::cel::Value;
use crate::requirements::{Alternative, Count};

pub(crate) const MAX_DEVICES_PER_CLAIM: usize = 32;

/// It stands in for kube-scheduler's timeout.
const MAX_STEPS: usize = 200_000;
/// Bounds the recursion.
const MAX_PICKS: usize = 256;

/// One device for one request.
#[derive(Clone, Copy)]
pub(crate) struct Pick<'a> {
    pub request: usize,
    pub claim: usize,
    pub alternative: &'a Alternative<'a>,
    pub item: usize,
}

/// `candidates` has a row for each request, with an entry for each of its alternatives.
pub(crate) fn first_assignment<'a>(
    context: &NodeContext<'a>,
    candidates: &[Vec<Candidates<'a>>],
) -> Result<Option<Vec<Pick<'a>>>, Rejection> {
    let may_leak = may_leak(context, candidates);
    let mut search = Search {
        context,
        candidates,
        may_prune: !may_leak && !has_errors(candidates),
        may_leak,
        picks: Vec::new(),
        counters: context.node_devices.counters.clone(),
        steps: 0,
    };
    if search.may_prune && search.is_hopeless() {
        return Ok(None);
    }
    Ok(search.satisfy(0)?.then_some(search.picks))
}

pub(crate) fn has_errors(candidates: &[Vec<Candidates<'_>>]) -> bool {
    candidates.iter().flatten().flat_map(|list| &list.entries).any(|entry| entry.error.is_some())
}

fn may_leak(context: &NodeContext<'_>, candidates: &[Vec<Candidates<'_>>]) -> bool {
    candidates.iter().flatten().any(|list| {
        let mut drawing = list
            .entries
            .iter()
            .filter(|entry| context.leaks_counters_of(&context.node_devices.devices[entry.item]));
        drawing.any(|entry| {
            entry.availability == Availability::Tainted || !list.alternative.constraints.is_empty()
        })
    })
}

struct Search<'s, 'a> {
    context: &'s NodeContext<'a>,
    candidates: &'s [Vec<Candidates<'a>>],
    may_prune: bool,
    may_leak: bool,
    picks: Vec<Pick<'a>>,
    counters: Vec<i128>,
    steps: usize,
}

impl<'a> Search<'_, 'a> {
    /// Whether counting alone shows that a request, or all together, must go short.
    fn is_hopeless(&self) -> bool {
        let mut listed = vec![false; self.context.node_devices.devices.len()];
        let mut total = 0;
        for row in self.candidates {
            // A request for all devices can fail with an error, which must come first.
            if row.iter().any(|list| list.alternative.count == Count::All) {
                break;
            }
            if row.iter().any(|list| list.alternative.admin_access) {
                continue;
            }
            let viable = row.iter().filter(|list| !list.is_short());
            let Some(fewest) = viable.clone().map(|list| list.wanted).min() else { return true };
            viable.flat_map(|list| &list.entries).for_each(|entry| listed[entry.item] = true);
            total += fewest;
        }
        listed.into_iter().filter(|listed| *listed).count() < total
    }

    /// Satisfies this request and all later ones.
    fn satisfy(&mut self, request: usize) -> Result<bool, Rejection> {
        let Some(row) = self.candidates.get(request) else { return Ok(true) };
        let claim = self.context.requirements.requests[request].claim;
        let room = MAX_DEVICES_PER_CLAIM - self.picks.iter().filter(|it| it.claim == claim).count();
        for list in row.iter().filter(|list| list.wanted <= room) {
            if self.fill(request, list, 0, list.wanted)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Picks the missing devices from the entries at `start` and after, then goes on.
    fn fill(
        &mut self,
        request: usize,
        list: &Candidates<'a>,
        start: usize,
        missing: usize,
    ) -> Result<bool, Rejection> {
        if missing == 0 {
            return self.satisfy(request + 1);
        }
        let (claim, alternative) =
            (self.context.requirements.requests[request].claim, list.alternative);
        let wants_all = alternative.count == Count::All;
        let may_repeat = alternative.admin_access && self.admin_access_is_unchecked() && !wants_all;
        let may_prune = self.may_prune && !may_repeat && !wants_all;
        let limit = if wants_all { 1 } else { usize::MAX };
        for (position, entry) in list.entries.iter().enumerate().skip(start).take(limit) {
            if may_prune && list.entries.len() - position < missing {
                break;
            }
            self.step()?;
            let pick = Pick { request, claim, alternative, item: entry.item };
            if entry.availability == Availability::Unavailable || self.is_taken(pick) {
                continue;
            }
            if let Some(error) = &entry.error {
                return Err(Rejection::Error(error.clone()));
            }
            if self
                .consumption(pick)
                .iter()
                .any(|(counter, amount)| self.counters[*counter] < *amount)
            {
                continue;
            }
            let is_tainted = entry.availability == Availability::Tainted;
            if is_tainted || !self.meets_constraints(pick) {
                if wants_all && !is_tainted {
                    return Err(self.constraint_error(pick));
                }
                if self.may_leak {
                    self.consume_counters(pick);
                }
                continue;
            }
            self.consume_counters(pick);
            let depth = self.picks.len();
            self.picks.push(pick);
            let is_done = if wants_all {
                self.continue_with_all(request, list, position + 1)?
            } else {
                let next = if self.may_leak { 0 } else { position + usize::from(!may_repeat) };
                self.fill(request, list, next, missing - 1)?
            };
            if is_done {
                return Ok(true);
            }
            // 1.33 never gives back what it picked for `allocationMode: All`.
            if !wants_all || self.context.features.version >= Version::V1_34 {
                self.put_back(depth);
            }
        }
        Ok(false)
    }

    /// Continues an alternative that asks for all devices, of which `picked` are taken. Up to 1.36
    /// kube-scheduler forgets here which alternative it was on, and continues with the first.
    fn continue_with_all(
        &mut self,
        request: usize,
        list: &Candidates<'a>,
        picked: usize,
    ) -> Result<bool, Rejection> {
        let forgets = self.context.features.version <= Version::V1_36;
        let list = if forgets { &self.candidates[request][0] } else { list };
        match list.alternative.count {
            Count::All if list.entries.is_empty() => Ok(false),
            Count::All => self.fill(request, list, picked, list.wanted - picked),
            Count::Exactly(wanted) => self.fill(request, list, 0, wanted - picked),
        }
    }

    fn step(&mut self) -> Result<(), Rejection> {
        self.steps += 1;
        if self.steps > MAX_STEPS || self.picks.len() >= MAX_PICKS {
            return Err(Rejection::Unknown("the search for devices is too long".to_owned()));
        }
        Ok(())
    }

    /// In 1.33 a pick with admin access conflicts with no other pick, not even one for the same
    /// request.
    fn admin_access_is_unchecked(&self) -> bool {
        self.context.features.version < Version::V1_34
    }

    fn is_taken(&self, pick: Pick<'_>) -> bool {
        let mut rivals = self.picks.iter().filter(|other| other.item == pick.item);
        if self.admin_access_is_unchecked() {
            !pick.alternative.admin_access && rivals.any(|other| !other.alternative.admin_access)
        } else {
            rivals.any(|other| !pick.alternative.admin_access || other.claim == pick.claim)
        }
    }

    fn meets_constraints(&self, pick: Pick<'_>) -> bool {
        pick.alternative.constraints.iter().all(|constraint| {
            let first =
                self.picks.iter().find(|it| it.alternative.constraints.contains(constraint));
            let value = self.attribute(pick, *constraint);
            value.is_some()
                && first.is_none_or(|first| self.attribute(*first, *constraint) == value)
        })
    }

    fn attribute(&self, pick: Pick<'_>, constraint: usize) -> Option<&'a Value> {
        let NodeContext { requirements, node_devices, .. } = *self.context;
        node_devices.devices[pick.item]
            .published
            .attributes
            .attribute(requirements.matched_attributes[constraint])
    }

    fn constraint_error(&self, pick: Pick<'_>) -> Rejection {
        Rejection::Error(format!(
            "claim {}, request {}: cannot add device {} because a claim constraint would not be \
             satisfied",
            self.context.requirements.claims[pick.claim].name,
            pick.alternative.own_name(),
            self.context.node_devices.devices[pick.item].published.full_name(),
        ))
    }

    fn consumption(&self, pick: Pick<'_>) -> &'a [(usize, i128)] {
        self.context.node_devices.devices[pick.item].consumption.as_deref().unwrap_or_default()
    }

    fn consume_counters(&mut self, pick: Pick<'_>) {
        for (counter, amount) in self.consumption(pick) {
            self.counters[*counter] -= amount;
        }
    }

    fn put_back(&mut self, depth: usize) {
        let pick = self.picks.remove(depth);
        for (counter, amount) in self.consumption(pick) {
            self.counters[*counter] += amount;
        }
    }
}
