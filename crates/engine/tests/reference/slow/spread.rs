//! Topology spread, with the system's default constraints.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::World;
use super::json::{entries, items, label, name, namespace, number, text};
use super::node_rules::{passes_affinity, passes_taints};
use super::selectors::{has_labels, selects};

const HOSTNAME: &str = "kubernetes.io/hostname";
const ZONE: &str = "topology.kubernetes.io/zone";

pub(super) fn fits(world: &World, pod: &Value, node: &Value) -> bool {
    let constraints = own_constraints(pod, "DoNotSchedule");
    constraints.iter().all(|constraint| {
        let Some(domain) = label(node, key(constraint)) else { return false };
        let counts = domain_counts(world, pod, constraint, &constraints);
        let has_enough_domains =
            counts.len() as u64 >= constraint["minDomains"].as_u64().unwrap_or(1);
        let smallest = if has_enough_domains { *counts.values().min().unwrap() } else { 0 };
        let itself = i64::from(selects(&constraint["labelSelector"], pod));
        counts.get(domain).unwrap_or(&0) + itself - smallest <= number(&constraint["maxSkew"])
    })
}

pub(super) fn scores(world: &World, pod: &Value, nodes: &[&Value]) -> Option<Vec<i64>> {
    let is_default = items(&pod["spec"]["topologySpreadConstraints"]).is_empty();
    let constraints = if is_default {
        default_constraints(world, pod)
    } else {
        own_constraints(pod, "ScheduleAnyway")
    };
    if constraints.is_empty() {
        return None;
    }
    // The default constraints do not pass over a node that lacks a key.
    let needed: &[Value] = if is_default { &[] } else { &constraints };
    let scored: Vec<_> = nodes.iter().copied().filter(|node| has_keys(node, needed)).collect();

    let term = |node: &Value, constraint: &Value| {
        let domain = label(node, key(constraint))?;
        let (count, domains) = if key(constraint) == HOSTNAME {
            (matching_pods(world, pod, constraint, node), scored.len())
        } else {
            let domains: BTreeSet<_> =
                scored.iter().map(|node| label(node, key(constraint))).collect();
            let counts = domain_counts(world, pod, constraint, needed);
            (counts.get(domain).copied().unwrap_or(0), domains.len())
        };
        Some(
            count as f64 * ((domains + 2) as f64).ln()
                + (number(&constraint["maxSkew"]) - 1) as f64,
        )
    };
    let raw_score = |node| {
        constraints.iter().filter_map(|constraint| term(node, constraint)).sum::<f64>().round()
            as i64
    };
    let raw: BTreeMap<_, _> = scored.iter().map(|node| (name(node), raw_score(node))).collect();
    let lowest = raw.values().min().unwrap_or(&0);
    let highest = *raw.values().max().unwrap_or(&0);
    let normalised =
        |raw: i64| (100 * (highest + lowest - raw)).checked_div(highest).unwrap_or(100);
    Some(nodes.iter().map(|node| raw.get(name(node)).copied().map_or(0, normalised)).collect())
}

/// Their selectors include the pod's own values of `matchLabelKeys`.
fn own_constraints(pod: &Value, when_unsatisfiable: &str) -> Vec<Value> {
    let mut constraints = items(&pod["spec"]["topologySpreadConstraints"]).to_vec();
    constraints.retain(|constraint| constraint["whenUnsatisfiable"] == when_unsatisfiable);
    for constraint in &mut constraints {
        for key in items(&constraint["matchLabelKeys"].clone()).iter().map(text) {
            if let Some(value) = label(pod, key) {
                constraint["labelSelector"]["matchLabels"][key] = json!(value);
            }
        }
    }
    constraints
}

fn default_constraints(world: &World, pod: &Value) -> Vec<Value> {
    let is_near = |object: &&Value| namespace(object) == namespace(pod);
    let services = world.all("Service").filter(is_near).map(|service| &service["spec"]["selector"]);
    let owners = items(&pod["metadata"]["ownerReferences"])
        .iter()
        .filter(|owner| owner["controller"] == true && owner["kind"] != "DaemonSet");
    let controllers = owners.filter_map(|owner| {
        world.all(text(&owner["kind"])).filter(is_near).find(|found| owner["name"] == name(found))
    });
    let controllers = controllers.map(|controller| {
        let selector = &controller["spec"]["selector"];
        selector.get("matchLabels").unwrap_or(selector)
    });
    let selectors = services.filter(|selector| has_labels(pod, selector)).chain(controllers);
    let labels: BTreeMap<_, _> = selectors.flat_map(entries).collect();
    let constraint = |(key, max_skew)| json!({"topologyKey": key, "maxSkew": max_skew, "labelSelector": {"matchLabels": labels}});
    if labels.is_empty() { Vec::new() } else { [(HOSTNAME, 3), (ZONE, 5)].map(constraint).into() }
}

/// Only nodes with the keys of all the `needed` constraints count.
fn domain_counts<'a>(
    world: &'a World,
    pod: &Value,
    constraint: &Value,
    needed: &[Value],
) -> BTreeMap<&'a str, i64> {
    let mut counts = BTreeMap::new();
    for node in &world.nodes {
        let is_included = has_keys(node, needed)
            && (constraint["nodeAffinityPolicy"] == "Ignore" || passes_affinity(pod, node))
            && (constraint["nodeTaintsPolicy"] != "Honor" || passes_taints(pod, node));
        if let Some(domain) = label(node, key(constraint)).filter(|_| is_included) {
            *counts.entry(domain).or_default() += matching_pods(world, pod, constraint, node);
        }
    }
    counts
}

fn matching_pods(world: &World, pod: &Value, constraint: &Value, node: &Value) -> i64 {
    let selector = &constraint["labelSelector"];
    let counts = |other: &Value| {
        entries(selector).next().is_some()
            && namespace(other) == namespace(pod)
            && other["metadata"]["deletionTimestamp"].is_null()
            && selects(selector, other)
    };
    world.pods_on(node).map(|other| i64::from(counts(other))).sum()
}

fn has_keys(node: &Value, constraints: &[Value]) -> bool {
    constraints.iter().all(|constraint| label(node, key(constraint)).is_some())
}

fn key(constraint: &Value) -> &str {
    text(&constraint["topologyKey"])
}
