//! Allocates a pod's unallocated claims on one node, or says why that cannot be done.

use refit_model::Version;
use refit_model::objects::{Node, NodeOperator, NodeRequirement, NodeSelector, NodeTerm};
use refit_model::words::list;

use crate::candidates::{Candidates, NodeContext};
use crate::claims::ClaimAllocation;
use crate::node_devices::{NodeDevices, PoolProblem};
use crate::requirements::Requirements;
use crate::search::{MAX_DEVICES_PER_CLAIM, Pick, first_assignment, has_errors};
use crate::{Devices, Rejection};

/// A row for each request, with an entry for each of its alternatives.
type CandidateTable<'a> = Vec<Vec<Candidates<'a>>>;

/// Returns an allocation for each unallocated claim.
pub(crate) fn allocate(
    devices: &Devices,
    requirements: &Requirements<'_>,
    node: &Node,
) -> Result<Vec<ClaimAllocation>, Rejection> {
    assign(devices, requirements, node, |context, picks| claim_allocations(context, picks, node))
}

/// Finds the devices, and has `describe` turn them into one item for each unallocated claim.
pub(crate) fn assign<T>(
    devices: &Devices,
    requirements: &Requirements<'_>,
    node: &Node,
    describe: impl FnOnce(&NodeContext<'_>, &[Pick<'_>]) -> Vec<T>,
) -> Result<Vec<T>, Rejection> {
    if requirements.claims.is_empty() {
        return Ok(Vec::new());
    }
    let node_devices = NodeDevices::new(devices, node);
    let context =
        NodeContext { features: devices.features, requirements, node_devices: &node_devices };
    let mut candidates = find_candidates(&context)?;
    let found = if node_devices.is_unordered && has_errors(&candidates) {
        search_in_any_order(&context, &mut candidates)
    } else {
        first_assignment(&context, &candidates)
    };
    match found? {
        Some(picks) => Ok(describe(&context, &picks)),
        None => Err(unfit(&context, &candidates)),
    }
}

fn find_candidates<'a>(context: &NodeContext<'a>) -> Result<CandidateTable<'a>, Rejection> {
    let Requirements { claims, requests, .. } = context.requirements;
    let mut rows = Vec::with_capacity(requests.len());
    for requests in requests.chunk_by(|a, b| a.claim == b.claim) {
        let claim = &claims[requests[0].claim].name;
        let mut fewest = 0;
        for request in requests {
            let row = request
                .alternatives
                .iter()
                .map(|alternative| context.candidates_for(claim, alternative));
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

/// kube-scheduler's order is unknown, so search with the erroring devices first and then last.
/// There is an answer only if both agree.
fn search_in_any_order<'a>(
    context: &NodeContext<'a>,
    candidates: &mut CandidateTable<'a>,
) -> Result<Option<Vec<Pick<'a>>>, Rejection> {
    let [worst, best] = [false, true].map(|errors_last| {
        for list in candidates.iter_mut().flatten() {
            list.entries.sort_by_key(|entry| entry.error.is_some() == errors_last);
        }
        first_assignment(context, candidates)
    });
    match (worst, best) {
        (Err(Rejection::Error(error)), Ok(_)) => Err(Rejection::Unknown(format!(
            "depending on the order in which kube-scheduler tries devices, it fails with: {error}"
        ))),
        (_, best) => best,
    }
}

pub(crate) fn claim_allocations(
    context: &NodeContext<'_>,
    picks: &[Pick<'_>],
    node: &Node,
) -> Vec<ClaimAllocation> {
    let mut allocations = vec![ClaimAllocation::default(); context.requirements.claims.len()];
    for picks in picks.chunk_by(|a, b| a.request == b.request) {
        let Pick { claim, alternative, .. } = picks[0];
        let allocated = &mut allocations[claim];
        allocated.preference += alternative.preference;
        for published in picks.iter().map(|pick| context.node_devices.devices[pick.item].published)
        {
            if !alternative.admin_access {
                allocated.held.push(published.id);
            }
            let node_selection = published.node_selection();
            let selector = if published.device.binds_to_node || !node_selection.node_name.is_empty()
            {
                Some(only(node))
            } else {
                node_selection.node_selector.clone()
            };
            let unseen = selector.filter(|selector| !allocated.node_selectors.contains(selector));
            allocated.node_selectors.extend(unseen);
        }
    }
    allocations
}

pub(crate) fn only(node: &Node) -> NodeSelector {
    let name = NodeRequirement {
        key: "metadata.name".to_owned(),
        operator: NodeOperator::In,
        values: vec![node.metadata.name.clone()],
    };
    NodeSelector { terms: vec![NodeTerm { match_fields: vec![name], ..NodeTerm::default() }] }
}

fn unfit(context: &NodeContext<'_>, candidates: &CandidateTable<'_>) -> Rejection {
    let invalid = context.node_devices.unusable_pools.iter().find_map(|pool| match &pool.problem {
        PoolProblem::Invalid(why) => Some(format!("pool {} is invalid: {why}", pool.name)),
        PoolProblem::Incomplete => None,
    });
    match invalid.filter(|_| context.features.version >= Version::V1_35) {
        Some(detail) => {
            Rejection::Unfit { message: "invalid resource pools were encountered", detail }
        }
        None => Rejection::Unfit {
            message: "cannot allocate all claims",
            detail: shortage(context, candidates),
        },
    }
}

/// Describes the first request that lacks devices even alone, or else all the requests.
fn shortage(context: &NodeContext<'_>, candidates: &CandidateTable<'_>) -> String {
    let NodeContext { requirements, node_devices, .. } = context;
    let describe = |request: usize| {
        let alternatives: Vec<_> = candidates[request].iter().map(ToString::to_string).collect();
        format!(
            "claim {}: {}",
            requirements.claims[requirements.requests[request].claim].name,
            alternatives.join("; ")
        )
    };
    if let Some(request) = candidates.iter().position(|row| row.iter().all(Candidates::is_short)) {
        return describe(request);
    }
    let mut limits: Vec<_> =
        requirements.matched_attributes.iter().map(|name| format!("the same {name}")).collect();
    if !node_devices.counters.is_empty() {
        limits.push("enough shared counters".to_owned());
    }
    let requests = (0..candidates.len()).map(describe).collect::<Vec<_>>().join("; ");
    if limits.is_empty() {
        format!("{requests}; there are too few for all requests at once")
    } else {
        format!("{requests}; no set of them has {}", list(limits))
    }
}
