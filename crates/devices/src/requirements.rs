//! The requests of a pod's unallocated claims, resolved once and then used for every node.

use refit_model::objects::Taint;
use refit_model::{Gate, Version};

use crate::api::{Constraint, DeviceRequest, ExactRequest, RuleSpec};
use crate::claims::{Claim, preference};
use crate::inventory::SliceDevice;
use crate::selectors::Group;
use crate::{Devices, PreFilterError, Rejection};

#[derive(Default)]
pub(crate) struct Requirements<'a> {
    pub claims: Vec<&'a Claim>,
    /// The requests of all the claims, in order.
    pub requests: Vec<ResolvedRequest<'a>>,
    /// The attribute of each constraint of all the claims.
    pub matched_attributes: Vec<&'a str>,
    rules: Vec<Rule<'a>>,
}

/// One device request. Any one of its alternatives satisfies it.
pub(crate) struct ResolvedRequest<'a> {
    /// A position in [`Requirements::claims`].
    pub claim: usize,
    pub alternatives: Vec<Alternative<'a>>,
}

pub(crate) struct Alternative<'a> {
    pub name: String,
    pub count: Count,
    pub admin_access: bool,
    pub preference: i32,
    /// The class's, then the request's own.
    pub selectors: [Group<'a>; 2],
    /// Positions in [`Requirements::matched_attributes`].
    pub constraints: Vec<usize>,
    pub exact: &'a ExactRequest,
}

impl Alternative<'_> {
    /// The subrequest's name without its parent's.
    pub(crate) fn own_name(&self) -> &str {
        self.name.rsplit_once('/').map_or(&self.name, |(_, own)| own)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Count {
    Exactly(usize),
    All,
}

impl<'a> Requirements<'a> {
    pub(crate) fn new(
        devices: &'a Devices,
        claims: Vec<&'a Claim>,
    ) -> Result<Self, PreFilterError> {
        let mut requirements = Self::default();
        for (position, claim) in claims.iter().enumerate() {
            let spec = &claim.spec.devices;
            for request in &spec.requests {
                let mut alternatives = requirements.alternatives(devices, claim, request)?;
                if devices.features.version <= Version::V1_36 {
                    share_first_selectors(&mut alternatives);
                }
                requirements.requests.push(ResolvedRequest { claim: position, alternatives });
            }
            let attributes = spec.constraints.iter().map(|it| it.match_attribute.as_str());
            requirements.matched_attributes.extend(attributes);
        }
        // A missing DeviceClass is a firm rejection, so it is checked before unmodelled fields.
        for claim in &claims {
            if let Some(field) = claim.spec.unmodelled_field() {
                return Err(unmodelled(claim, field));
            }
        }
        let features = devices.features;
        if features.version < Version::V1_35 || features.has(Gate::DRADeviceTaintRules) {
            let rules = devices.rules.iter();
            requirements.rules =
                rules.filter_map(|(name, rule)| Rule::new(devices, name, rule)).collect();
        }
        Ok(Self { claims, ..requirements })
    }

    fn alternatives(
        &self,
        devices: &'a Devices,
        claim: &'a Claim,
        request: &'a DeviceRequest,
    ) -> Result<Vec<Alternative<'a>>, PreFilterError> {
        let refuse = |why: &str| {
            let text = format!("resource claim {}, request {}: {why}", claim.name, request.name);
            Err(PreFilterError::Unschedulable(text))
        };
        let prioritized = !request.first_available.is_empty();
        if prioritized && !devices.features.has(Gate::DRAPrioritizedList) {
            return refuse("has subrequests, but the DRAPrioritizedList feature is disabled");
        }
        if !prioritized && request.exactly.is_none() {
            return Err(unmodelled(claim, "a request with neither exactly nor firstAvailable"));
        }
        let alternatives = request.exact_requests().enumerate().map(|(position, exact)| {
            let name = request.name_of(exact);
            let class = class(devices, &exact.device_class_name).ok_or_else(|| {
                let class = &exact.device_class_name;
                PreFilterError::Unschedulable(format!(
                    "request {name}: device class {class} does not exist"
                ))
            })?;
            let own = devices.selectors.group(format!("claim {}", claim.name), &exact.selectors);
            let covers = |constraint: &Constraint| {
                let listed = &constraint.requests;
                listed.is_empty() || listed.contains(&request.name) || listed.contains(&name)
            };
            let constraints = (self.matched_attributes.len()..)
                .zip(&claim.spec.devices.constraints)
                .filter_map(|(index, constraint)| covers(constraint).then_some(index))
                .collect();
            Ok(Alternative {
                count: count(exact).ok_or_else(|| {
                    unmodelled(claim, &format!("allocationMode {}", exact.allocation_mode))
                })?,
                admin_access: exact.admin_access == Some(true),
                preference: if prioritized { preference(position) } else { 0 },
                selectors: [class, own],
                constraints,
                exact,
                name,
            })
        });
        alternatives.collect()
    }

    /// Whether the device has an untolerated taint, of its own or from a `DeviceTaintRule`.
    pub(crate) fn has_untolerated_taint(
        &self,
        alternative: &Alternative<'_>,
        published: SliceDevice<'_>,
        version: Version,
    ) -> Result<bool, Rejection> {
        let is_untolerated = |taint: &Taint| {
            (version < Version::V1_35 || taint.forbids())
                && !taint.is_tolerated_by(&alternative.exact.tolerations)
        };
        for rule in self.rules.iter().filter(|rule| is_untolerated(rule.taint)) {
            if rule.covers(published)? {
                return Ok(true);
            }
        }
        Ok(published.device.taints.iter().any(is_untolerated))
    }
}

/// Mirrors a kube-scheduler bug. It caches the matches of the first two subrequests under one key,
/// so if both ask for all devices the second uses the first one's selectors.
fn share_first_selectors(alternatives: &mut [Alternative<'_>]) {
    if let [first, second, ..] = alternatives
        && [first.count, second.count] == [Count::All; 2]
    {
        second.selectors.clone_from(&first.selectors);
    }
}

fn unmodelled(claim: &Claim, what: &str) -> PreFilterError {
    PreFilterError::Unknown(format!("claim {} uses {what}, which refit does not model", claim.name))
}

fn count(exact: &ExactRequest) -> Option<Count> {
    match exact.allocation_mode.as_str() {
        "" | "ExactCount" => Some(Count::Exactly(exact.count.max(1) as usize)),
        "All" => Some(Count::All),
        _ => None,
    }
}

fn class<'a>(devices: &'a Devices, name: &str) -> Option<Group<'a>> {
    Some(devices.selectors.group(format!("class {name}"), &devices.classes.get(name)?.selectors))
}

/// A `DeviceTaintRule` that can match a device.
struct Rule<'a> {
    taint: &'a Taint,
    /// The driver, pool and device.
    names: [Option<&'a String>; 3],
    selectors: Vec<Group<'a>>,
}

impl<'a> Rule<'a> {
    fn new(devices: &'a Devices, name: &str, spec: &'a RuleSpec) -> Option<Self> {
        let Some(wanted) = &spec.device_selector else {
            // 1.37.0 takes no selector for one that matches every device.
            let features = devices.features;
            let is_faulty =
                features.version == Version::V1_37 && features.lacks_fix(Version::V1_37, 1);
            return is_faulty.then(|| Self {
                taint: &spec.taint,
                names: [None; 3],
                selectors: Vec::new(),
            });
        };
        let mut selectors = Vec::new();
        if devices.features.version < Version::V1_35 {
            if let Some(name) = &wanted.device_class_name {
                selectors.push(class(devices, name)?);
            }
            selectors.push(devices.selectors.group(format!("rule {name}"), &wanted.selectors));
        }
        let names = [&wanted.driver, &wanted.pool, &wanted.device].map(Option::as_ref);
        Some(Self { taint: &spec.taint, names, selectors })
    }

    fn covers(
        &self,
        SliceDevice { slice, device, attributes, .. }: SliceDevice<'_>,
    ) -> Result<bool, Rejection> {
        let mut names = self.names.iter().zip([&slice.driver, &slice.pool.name, &device.name]);
        if !names.all(|(wanted, name)| wanted.is_none_or(|wanted| wanted == name)) {
            return Ok(false);
        }
        match Group::all_accept(&self.selectors, attributes) {
            // A rule that fails on a device leaves it untainted.
            Err(Rejection::Error(_)) => Ok(false),
            verdict => verdict,
        }
    }
}
