//! The devices on one node that one alternative of a request could use, ignoring the pod's other
//! requests.

use std::fmt;

use refit_model::words::count;
use refit_model::{Features, Gate, Version};

use crate::Rejection;
use crate::node_devices::{NodeDevice, NodeDevices, PoolProblem, UnusablePool};
use crate::requirements::{Alternative, Count, Requirements};
use crate::selectors::Group;

pub(crate) struct Candidates<'a> {
    pub alternative: &'a Alternative<'a>,
    pub wanted: usize,
    pub entries: Vec<Candidate>,
    counts: MatchCounts,
}

pub(crate) struct Candidate {
    /// A position in [`NodeDevices::devices`].
    pub item: usize,
    /// The error that aborts the attempt if the search gets as far as this device.
    pub error: Option<String>,
    pub availability: Availability,
}

/// Whether a device that the selectors accept can be picked.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Availability {
    Available,
    Tainted,
    Unavailable,
}

/// How many devices the selectors accept, and why some of those cannot be used.
#[derive(Default)]
struct MatchCounts {
    matching: usize,
    held: usize,
    tainted: usize,
    out_of_counters: usize,
    in_unusable_pool: usize,
}

/// The inputs for finding candidates on one node.
pub(crate) struct NodeContext<'a> {
    pub features: Features,
    pub requirements: &'a Requirements<'a>,
    pub node_devices: &'a NodeDevices<'a>,
}

impl<'a> NodeContext<'a> {
    pub(crate) fn candidates_for(
        &self,
        claim: &str,
        alternative: &'a Alternative<'a>,
    ) -> Result<Candidates<'a>, Rejection> {
        let fail = |why: &str| {
            Err(Rejection::Error(format!("claim {claim}, request {}: {why}", alternative.name)))
        };
        if alternative.admin_access && !self.features.has(Gate::DRAAdminAccess) {
            return fail("admin access is requested, but the feature is disabled");
        }
        if alternative.count == Count::All
            && let Some(UnusablePool { driver, name, problem }) =
                self.node_devices.unusable_pools.first()
        {
            let state = if matches!(problem, PoolProblem::Incomplete) {
                "being updated"
            } else {
                "invalid"
            };
            return fail(&format!(
                "asks for all devices, but resource pool {driver}/{name} is currently {state}"
            ));
        }
        let (mut entries, mut counts) = (Vec::new(), MatchCounts::default());
        for (position, item) in self.node_devices.devices.iter().enumerate() {
            let (availability, error) = match self.availability(alternative, item, &mut counts) {
                Ok(None) => continue,
                Ok(Some(availability)) => (availability, None),
                // A request for all devices examines every one before the search begins.
                Err(Rejection::Error(error)) if alternative.count != Count::All => {
                    (Availability::Available, Some(error))
                }
                Err(rejection) => return Err(rejection),
            };
            // A device that cannot be picked is listed only if trying it has a side effect.
            let matters = match availability {
                Availability::Available => true,
                Availability::Tainted => self.leaks_counters_of(item),
                Availability::Unavailable => false,
            };
            if matters || alternative.count == Count::All {
                entries.push(Candidate { item: position, error, availability });
            }
        }
        let wanted = match alternative.count {
            Count::Exactly(wanted) => wanted,
            Count::All => counts.matching.max(1),
        };
        Ok(Candidates { alternative, wanted, entries, counts })
    }

    /// `None` if the device does not match the alternative at all.
    fn availability(
        &self,
        alternative: &Alternative<'_>,
        item: &NodeDevice<'_>,
        counts: &mut MatchCounts,
    ) -> Result<Option<Availability>, Rejection> {
        let NodeDevice { published, is_held, .. } = *item;
        let (features, device) = (self.features, published.device);
        if !device.binding_conditions.is_empty() && !features.has(Gate::DRADeviceBindingConditions)
        {
            return Ok(None);
        }
        let pool = item.unusable_pool.map(|position| &self.node_devices.unusable_pools[position]);
        let pool_is_skipped = pool.is_some() && features.version >= Version::V1_35;
        let shareable =
            device.allow_multiple_allocations && features.has(Gate::DRAConsumableCapacity);
        let taken = is_held && !alternative.admin_access && !shareable;
        match Group::all_accept(&alternative.selectors, published.attributes) {
            Ok(true) => counts.matching += 1,
            // kube-scheduler would not have evaluated the selector.
            Err(_) if alternative.count != Count::All && (taken || pool_is_skipped) => {
                return Ok(None);
            }
            verdict => return verdict.map(|_| None),
        }
        let unmodelled = (shareable.then_some("allowMultipleAllocations"))
            .or((!device.binding_conditions.is_empty()).then_some("bindingConditions"))
            .or_else(|| device.unmodelled_field());

        let obstacle = if pool_is_skipped {
            &mut counts.in_unusable_pool
        } else if taken {
            &mut counts.held
        } else if let Some(field) = unmodelled {
            let device = published.full_name();
            let why = format!("device {device} uses {field}, which refit does not model");
            return Err(Rejection::Unknown(why));
        } else if let Some(UnusablePool { name, problem: PoolProblem::Invalid(why), .. }) = pool {
            return Err(Rejection::Error(format!("pool {name} is invalid: {why}")));
        } else if !self.has_counters_for(item) {
            &mut counts.out_of_counters
        } else if features.has(Gate::DRADeviceTaints)
            && self.requirements.has_untolerated_taint(alternative, published, features.version)?
        {
            counts.tainted += 1;
            return Ok(Some(Availability::Tainted));
        } else {
            return Ok(Some(Availability::Available));
        };
        *obstacle += 1;
        Ok(Some(Availability::Unavailable))
    }

    /// Whether the device's counters stay consumed after a taint or a constraint has ruled it out.
    pub(crate) fn leaks_counters_of(&self, item: &NodeDevice<'_>) -> bool {
        (Version::V1_34..=Version::V1_36).contains(&self.features.version)
            && item.consumption.as_ref().is_some_and(|consumption| !consumption.is_empty())
    }

    fn has_counters_for(&self, item: &NodeDevice<'_>) -> bool {
        let suffices =
            |(counter, amount): &(usize, i128)| self.node_devices.counters[*counter] >= *amount;
        item.published.device.consumes_counters.is_empty()
            || (self.features.has(Gate::DRAPartitionableDevices)
                && item
                    .consumption
                    .as_ref()
                    .is_some_and(|consumption| consumption.iter().all(suffices)))
    }
}

impl Candidates<'_> {
    /// Whether there are too few devices even with no other request.
    pub(crate) fn is_short(&self) -> bool {
        self.entries.iter().filter(|entry| entry.availability == Availability::Available).count()
            < self.wanted
    }
}

/// `request gpu requests 2 devices, and the node has 4 matching: 3 in use`.
impl fmt::Display for Candidates<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let MatchCounts { matching, held, tainted, out_of_counters, in_unusable_pool } =
            self.counts;
        let (name, wanted) = (&self.alternative.name, count(self.wanted, "device"));
        write!(f, "request {name} needs {wanted}, and the node has {matching} matching")?;
        let obstacles = [
            (held, "in use"),
            (tainted, "tainted"),
            (out_of_counters, "short of shared counters"),
            (in_unusable_pool, "in an incomplete or invalid pool"),
        ];
        let mut separator = ':';
        for (number, obstacle) in obstacles.into_iter().filter(|(number, _)| *number > 0) {
            write!(f, "{separator} {number} {obstacle}")?;
            separator = ',';
        }
        Ok(())
    }
}
