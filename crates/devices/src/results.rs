//! An allocation as the API stores it, for a scheduler to write into a claim's status.

use refit_model::objects::{Node, NodeSelector, NodeTerm};
use serde_json::{Value, json};

use crate::Devices;
use crate::allocate::{grants, only};
use crate::search::Pick;
use crate::shortlist::Screen;

/// A claim that must be written to before its pod is bound.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Reservation {
    pub claim: String,
    /// For `status.allocation`. `None` if it has one, and only lacks the pod in `reservedFor`.
    pub allocation: Option<Value>,
}

/// One for each claim of the demand.
pub(crate) fn allocations(
    devices: &Devices,
    screen: &Screen<'_>,
    picks: &[Pick<'_>],
    node: &Node,
) -> Vec<Value> {
    let claims = screen.demand.claims.iter().zip(grants(screen, picks, node)).enumerate();
    let allocation = claims.map(|(position, (claim, grant))| {
        let own: Vec<Pick<'_>> =
            picks.iter().filter(|pick| pick.claim == position).copied().collect();
        let results: Vec<Value> = own.iter().map(|pick| result(screen, pick)).collect();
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
            "nodeSelector": one_selector(grant.node_selectors, node),
        })
    });
    allocation.collect()
}

/// The eviction controller reads the tolerations here, and not in the claim's spec.
fn result(screen: &Screen<'_>, Pick { choice, item, .. }: &Pick<'_>) -> Value {
    let listing = screen.offer.items[*item].listing;
    json!({
        "request": choice.name,
        "driver": listing.slice.driver,
        "pool": listing.slice.pool.name,
        "device": listing.device.name,
        "adminAccess": choice.admin_access.then_some(true),
        "tolerations": choice.wish.tolerations,
    })
}

/// Each class's configuration once, naming the requests that used the class.
fn class_config(devices: &Devices, picks: &[Pick<'_>]) -> Vec<Value> {
    let mut users: Vec<(&str, Vec<&str>)> = Vec::new();
    for Pick { choice, .. } in picks.chunk_by(|a, b| a.need == b.need).map(|picks| picks[0]) {
        let class = choice.wish.device_class_name.as_str();
        match users.iter_mut().find(|(known, _)| *known == class) {
            Some((_, requests)) => requests.push(&choice.name),
            None => users.push((class, vec![&choice.name])),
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
        || picks.iter().any(|Pick { choice, .. }| {
            is_named(&choice.name)
                || choice.name.split_once('/').is_some_and(|(request, _)| is_named(request))
        })
}

fn sourced(entry: &Value, source: &str) -> Value {
    let mut fields = entry.as_object().cloned().unwrap_or_default();
    fields.insert("source".to_owned(), source.into());
    fields.into()
}

/// The API allows a slice or a device only one term, so joining them asks for all at once.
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
