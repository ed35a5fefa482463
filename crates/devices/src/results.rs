//! An allocation as the API stores it, for a scheduler to write into a claim's status.

use refit_model::objects::{Node, NodeSelector, NodeTerm};
use serde_json::{Value, json};

use crate::Devices;
use crate::allocate::{claim_allocations, only};
use crate::candidates::NodeContext;
use crate::search::Pick;

/// A claim that must be written to before its pod is bound.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Reservation {
    pub claim: String,
    /// For `status.allocation`. `None` if it has one, and only lacks the pod in `reservedFor`.
    pub allocation: Option<Value>,
    /// The `spec` of a claim for extended resources, which the scheduler creates if it is missing.
    pub spec: Option<Value>,
}

/// The `status.allocation` of each unallocated claim.
pub(crate) fn allocations(
    devices: &Devices,
    context: &NodeContext<'_>,
    picks: &[Pick<'_>],
    node: &Node,
) -> Vec<Value> {
    let claims =
        context.requirements.claims.iter().zip(claim_allocations(context, picks, node)).enumerate();
    let allocation = claims.map(|(position, (claim, allocated))| {
        let own: Vec<Pick<'_>> =
            picks.iter().filter(|pick| pick.claim == position).copied().collect();
        let results: Vec<Value> = own.iter().map(|pick| result(context, pick)).collect();
        let mut config = class_config(devices, &own);
        config.extend(
            claim
                .spec
                .devices
                .config
                .iter()
                .filter(|entry| applies(entry, &own))
                .map(|entry| sourced(entry, "FromClaim")),
        );
        json!({
            "devices": {"results": results, "config": config},
            "nodeSelector": one_selector(allocated.node_selectors, node),
        })
    });
    allocation.collect()
}

/// The eviction controller reads the tolerations here, and not in the claim's spec.
fn result(context: &NodeContext<'_>, Pick { alternative, item, .. }: &Pick<'_>) -> Value {
    let published = context.node_devices.devices[*item].published;
    json!({
        "request": alternative.name,
        "driver": published.slice.driver,
        "pool": published.slice.pool.name,
        "device": published.device.name,
        "adminAccess": alternative.admin_access.then_some(true),
        "tolerations": alternative.exact.tolerations,
    })
}

/// Each class's configuration once, naming the requests that used the class.
fn class_config(devices: &Devices, picks: &[Pick<'_>]) -> Vec<Value> {
    let mut users: Vec<(&str, Vec<&str>)> = Vec::new();
    for Pick { alternative, .. } in
        picks.chunk_by(|a, b| a.request == b.request).map(|picks| picks[0])
    {
        let class = alternative.exact.device_class_name.as_str();
        match users.iter_mut().find(|(known, _)| *known == class) {
            Some((_, requests)) => requests.push(&alternative.name),
            None => users.push((class, vec![&alternative.name])),
        }
    }
    let entries = users.iter().flat_map(|(class, requests)| {
        devices.classes[*class].config.iter().map(move |entry| {
            let mut entry = sourced(entry, "FromClass");
            entry["requests"] = json!(requests);
            entry
        })
    });
    entries.collect()
}

/// Configuration for an entry of a prioritized list counts only if that entry was chosen.
fn applies(entry: &Value, picks: &[Pick<'_>]) -> bool {
    let requests = entry["requests"].as_array().map_or(&[][..], Vec::as_slice);
    let is_named = |name: &str| requests.iter().any(|request| request == name);
    requests.is_empty()
        || picks.iter().any(|Pick { alternative, .. }| {
            is_named(&alternative.name)
                || alternative.name.split_once('/').is_some_and(|(request, _)| is_named(request))
        })
}

fn sourced(entry: &Value, source: &str) -> Value {
    let mut fields = entry.as_object().cloned().unwrap_or_default();
    fields.insert("source".to_owned(), source.into());
    fields.into()
}

/// The API allows a slice or a device only one term, so the terms can be joined into one.
fn one_selector(selectors: Vec<NodeSelector>, node: &Node) -> Option<NodeSelector> {
    let here = only(node);
    if selectors.contains(&here) {
        return Some(here);
    }
    let terms = selectors.into_iter().flat_map(|selector| selector.terms);
    let joined = terms.reduce(|mut all: NodeTerm, term| {
        all.match_expressions.extend(term.match_expressions);
        all.match_fields.extend(term.match_fields);
        all
    });
    joined.map(|term| NodeSelector { terms: vec![term] })
}
