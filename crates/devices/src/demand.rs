//! What a pod's unallocated claims ask for, resolved once and then used for every node.

use refit_model::objects::Taint;
use refit_model::{Gate, Version};

use crate::api::{Constraint, DeviceRequest, RuleSpec, Wish};
use crate::claims::{Claim, preference};
use crate::inventory::Listing;
use crate::selectors::Group;
use crate::{Devices, Refusal, Rejection};

#[derive(Default)]
pub(crate) struct Demand<'a> {
    pub claims: Vec<&'a Claim>,
    /// The requests of all the claims, in order.
    pub needs: Vec<Need<'a>>,
    /// The attribute of each constraint of all the claims.
    pub matched_attributes: Vec<&'a str>,
    rules: Vec<Rule<'a>>,
}

/// One request, which any one of its choices satisfies.
pub(crate) struct Need<'a> {
    /// A position in [`Demand::claims`].
    pub claim: usize,
    pub choices: Vec<Choice<'a>>,
}

pub(crate) struct Choice<'a> {
    pub name: String,
    pub count: Count,
    pub admin_access: bool,
    pub preference: i32,
    /// The class's, then the request's own.
    pub selectors: [Group<'a>; 2],
    /// Positions in [`Demand::matched_attributes`].
    pub constraints: Vec<usize>,
    pub wish: &'a Wish,
}

impl Choice<'_> {
    /// Without the name of the request that it is a choice of.
    pub(crate) fn own_name(&self) -> &str {
        self.name.rsplit_once('/').map_or(&self.name, |(_, own)| own)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Count {
    Exactly(usize),
    All,
}

impl<'a> Demand<'a> {
    pub(crate) fn new(devices: &'a Devices, claims: Vec<&'a Claim>) -> Result<Self, Refusal> {
        let mut demand = Self::default();
        for (position, claim) in claims.iter().enumerate() {
            let spec = &claim.spec.devices;
            for request in &spec.requests {
                let mut choices = demand.choices(devices, claim, request)?;
                if devices.features.version <= Version::V1_36 {
                    confuse_selectors(&mut choices);
                }
                demand.needs.push(Need { claim: position, choices });
            }
            let attributes = spec.constraints.iter().map(|it| it.match_attribute.as_str());
            demand.matched_attributes.extend(attributes);
        }
        // A missing class settles the matter whatever else a claim holds, so this comes second.
        for claim in &claims {
            if let Some(field) = claim.spec.unmodelled_field() {
                return Err(unmodelled(claim, field));
            }
        }
        let features = devices.features;
        if features.version < Version::V1_35 || features.has(Gate::DRADeviceTaintRules) {
            let rules = devices.rules.iter();
            demand.rules =
                rules.filter_map(|(name, rule)| Rule::new(devices, name, rule)).collect();
        }
        Ok(Self { claims, ..demand })
    }

    fn choices(
        &self,
        devices: &'a Devices,
        claim: &'a Claim,
        request: &'a DeviceRequest,
    ) -> Result<Vec<Choice<'a>>, Refusal> {
        let refuse = |why: &str| {
            let text = format!("resource claim {}, request {}: {why}", claim.name, request.name);
            Err(Refusal::Unschedulable(text))
        };
        let prioritized = !request.first_available.is_empty();
        if prioritized && !devices.features.has(Gate::DRAPrioritizedList) {
            return refuse("has subrequests, but the DRAPrioritizedList feature is disabled");
        }
        if !prioritized && request.exactly.is_none() {
            return Err(unmodelled(claim, "a request with neither exactly nor firstAvailable"));
        }
        let choices = request.wishes().enumerate().map(|(position, wish)| {
            let name = request.name_of(wish);
            let class = class(devices, &wish.device_class_name).ok_or_else(|| {
                let class = &wish.device_class_name;
                Refusal::Unschedulable(format!(
                    "request {name}: device class {class} does not exist"
                ))
            })?;
            let own = devices.selectors.group(format!("claim {}", claim.name), &wish.selectors);
            let covers = |constraint: &Constraint| {
                let listed = &constraint.requests;
                listed.is_empty() || listed.contains(&request.name) || listed.contains(&name)
            };
            let constraints = (self.matched_attributes.len()..)
                .zip(&claim.spec.devices.constraints)
                .filter_map(|(index, constraint)| covers(constraint).then_some(index))
                .collect();
            Ok(Choice {
                count: count(wish).ok_or_else(|| {
                    unmodelled(claim, &format!("allocationMode {}", wish.allocation_mode))
                })?,
                admin_access: wish.admin_access == Some(true),
                preference: if prioritized { preference(position) } else { 0 },
                selectors: [class, own],
                constraints,
                wish,
                name,
            })
        });
        choices.collect()
    }

    /// Whether the device has a taint, of its own or by a rule, that keeps this choice off it.
    pub(crate) fn is_repelled(
        &self,
        choice: &Choice<'_>,
        listing: Listing<'_>,
        version: Version,
    ) -> Result<bool, Rejection> {
        let repels = |taint: &Taint| {
            (version < Version::V1_35 || taint.forbids())
                && !taint.is_tolerated_by(&choice.wish.tolerations)
        };
        for rule in self.rules.iter().filter(|rule| repels(rule.taint)) {
            if rule.covers(listing)? {
                return Ok(true);
            }
        }
        Ok(listing.device.taints.iter().any(repels))
    }
}

/// kube-scheduler files what the first two choices match under one key. If both are for all
/// devices, the second reads the answers of the first.
fn confuse_selectors(choices: &mut [Choice<'_>]) {
    if let [first, second, ..] = choices
        && [first.count, second.count] == [Count::All; 2]
    {
        second.selectors.clone_from(&first.selectors);
    }
}

fn unmodelled(claim: &Claim, what: &str) -> Refusal {
    Refusal::Unknown(format!("claim {} uses {what}, which refit does not model", claim.name))
}

fn count(wish: &Wish) -> Option<Count> {
    match wish.allocation_mode.as_str() {
        "" | "ExactCount" => Some(Count::Exactly(wish.count.max(1) as usize)),
        "All" => Some(Count::All),
        _ => None,
    }
}

fn class<'a>(devices: &'a Devices, name: &str) -> Option<Group<'a>> {
    Some(devices.selectors.group(format!("class {name}"), &devices.classes.get(name)?.selectors))
}

/// A taint rule that can match something.
struct Rule<'a> {
    taint: &'a Taint,
    /// The driver, pool and device.
    names: [Option<&'a String>; 3],
    selectors: Vec<Group<'a>>,
}

impl<'a> Rule<'a> {
    fn new(devices: &'a Devices, name: &str, spec: &'a RuleSpec) -> Option<Self> {
        let wanted = spec.device_selector.as_ref()?;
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
        Listing { slice, device, profile, .. }: Listing<'_>,
    ) -> Result<bool, Rejection> {
        let mut names = self.names.iter().zip([&slice.driver, &slice.pool.name, &device.name]);
        if !names.all(|(wanted, name)| wanted.is_none_or(|wanted| wanted == name)) {
            return Ok(false);
        }
        match Group::all_accept(&self.selectors, profile) {
            // A rule that fails on a device leaves it untainted.
            Err(Rejection::Error(_)) => Ok(false),
            verdict => verdict,
        }
    }
}
