//! Allocates a pod's unallocated claims on one node, or says why that cannot be done.

use refit_model::Version;
use refit_model::objects::{Node, NodeOperator, NodeRequirement, NodeSelector, NodeTerm};
use refit_model::words::list;

use crate::claims::Grant;
use crate::demand::Demand;
use crate::offer::{Flaw, Offer};
use crate::search::{MAX_DEVICES_PER_CLAIM, Pick, first_assignment, has_traps};
use crate::shortlist::{Screen, Shortlist};
use crate::{Devices, Rejection};

/// A row for each need, and in it an entry for each choice.
type Shortlists<'a> = Vec<Vec<Shortlist<'a>>>;

/// One grant for each claim of the demand.
pub(crate) fn allocate(
    devices: &Devices,
    demand: &Demand<'_>,
    node: &Node,
) -> Result<Vec<Grant>, Rejection> {
    assign(devices, demand, node, |screen, picks| grants(screen, picks, node))
}

/// Finds the devices, and has `describe` make an item of them for each claim of the demand.
pub(crate) fn assign<T>(
    devices: &Devices,
    demand: &Demand<'_>,
    node: &Node,
    describe: impl FnOnce(&Screen<'_>, &[Pick<'_>]) -> Vec<T>,
) -> Result<Vec<T>, Rejection> {
    if demand.claims.is_empty() {
        return Ok(Vec::new());
    }
    let offer = Offer::new(devices, node);
    let screen = Screen { features: devices.features, demand, offer: &offer };
    let mut shortlists = shortlists(&screen)?;
    let found = if offer.is_unordered && has_traps(&shortlists) {
        search_in_any_order(&screen, &mut shortlists)
    } else {
        first_assignment(&screen, &shortlists)
    };
    match found? {
        Some(picks) => Ok(describe(&screen, &picks)),
        None => Err(unfit(&screen, &shortlists)),
    }
}

fn shortlists<'a>(screen: &Screen<'a>) -> Result<Shortlists<'a>, Rejection> {
    let Demand { claims, needs, .. } = screen.demand;
    let mut rows = Vec::with_capacity(needs.len());
    for needs in needs.chunk_by(|a, b| a.claim == b.claim) {
        let claim = &claims[needs[0].claim].name;
        let mut fewest = 0;
        for need in needs {
            let row = need.choices.iter().map(|choice| screen.shortlist(claim, choice));
            let row = row.collect::<Result<Vec<_>, _>>()?;
            fewest += row.iter().map(|list| list.wanted).min().unwrap_or(0);
            rows.push(row);
        }
        if fewest > MAX_DEVICES_PER_CLAIM {
            return Err(Rejection::Error(format!(
                "claim {claim}: number of requested devices {fewest} exceeds the claim limit of \
                 {MAX_DEVICES_PER_CLAIM}"
            )));
        }
    }
    Ok(rows)
}

/// There is an answer only if it is the same with the failing devices first as with them last.
fn search_in_any_order<'a>(
    screen: &Screen<'a>,
    shortlists: &mut Shortlists<'a>,
) -> Result<Option<Vec<Pick<'a>>>, Rejection> {
    let [worst, best] = [false, true].map(|traps_last| {
        for list in shortlists.iter_mut().flatten() {
            list.entries.sort_by_key(|entry| entry.trap.is_some() == traps_last);
        }
        first_assignment(screen, shortlists)
    });
    match (worst, best) {
        (Err(Rejection::Error(error)), Ok(_)) => Err(Rejection::Unknown(format!(
            "depending on the order in which kube-scheduler tries devices, it fails with: {error}"
        ))),
        (_, best) => best,
    }
}

pub(crate) fn grants(screen: &Screen<'_>, picks: &[Pick<'_>], node: &Node) -> Vec<Grant> {
    let mut grants = vec![Grant::default(); screen.demand.claims.len()];
    for picks in picks.chunk_by(|a, b| a.need == b.need) {
        let Pick { claim, choice, .. } = picks[0];
        let grant = &mut grants[claim];
        grant.preference += choice.preference;
        for listing in picks.iter().map(|pick| screen.offer.items[pick.item].listing) {
            if !choice.admin_access {
                grant.held.push(listing.id);
            }
            let reach = listing.reach();
            let selector = if listing.device.binds_to_node || !reach.node_name.is_empty() {
                Some(only(node))
            } else {
                reach.node_selector.clone()
            };
            let unseen = selector.filter(|selector| !grant.node_selectors.contains(selector));
            grant.node_selectors.extend(unseen);
        }
    }
    grants
}

pub(crate) fn only(node: &Node) -> NodeSelector {
    let name = NodeRequirement {
        key: "metadata.name".to_owned(),
        operator: NodeOperator::In,
        values: vec![node.metadata.name.clone()],
    };
    NodeSelector { terms: vec![NodeTerm { match_fields: vec![name], ..NodeTerm::default() }] }
}

fn unfit(screen: &Screen<'_>, shortlists: &Shortlists<'_>) -> Rejection {
    let invalid = screen.offer.flawed_pools.iter().find_map(|pool| match &pool.flaw {
        Flaw::Invalid(why) => Some(format!("pool {} is invalid: {why}", pool.name)),
        Flaw::Incomplete => None,
    });
    match invalid.filter(|_| screen.features.version >= Version::V1_35) {
        Some(detail) => {
            Rejection::Unfit { message: "invalid resource pools were encountered", detail }
        }
        None => Rejection::Unfit {
            message: "cannot allocate all claims",
            detail: shortage(screen, shortlists),
        },
    }
}

/// Names the first request that is short by itself, or else all of them.
fn shortage(screen: &Screen<'_>, shortlists: &Shortlists<'_>) -> String {
    let Screen { demand, offer, .. } = screen;
    let describe = |need: usize| {
        let choices: Vec<_> = shortlists[need].iter().map(ToString::to_string).collect();
        format!("claim {}: {}", demand.claims[demand.needs[need].claim].name, choices.join("; "))
    };
    if let Some(need) = shortlists.iter().position(|row| row.iter().all(Shortlist::is_short)) {
        return describe(need);
    }
    let mut limits: Vec<_> =
        demand.matched_attributes.iter().map(|name| format!("the same {name}")).collect();
    if !offer.counters.is_empty() {
        limits.push("enough shared counters".to_owned());
    }
    let needs = (0..shortlists.len()).map(describe).collect::<Vec<_>>().join("; ");
    if limits.is_empty() {
        format!("{needs}; there are too few for all requests at once")
    } else {
        format!("{needs}; no set of them has {}", list(limits))
    }
}
