//! Splits a migration into turns where the NodePool's limits have no room for all nodes at once.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use refit_model::karpenter::NodePool;
use refit_model::objects::{Labels, Node, ResourceList};
use refit_model::plan::Finding;
use refit_model::snapshot::Snapshot;
use refit_model::{Code, Quantity, Resource, words};
use serde_json::json;

use super::new_nodes::{capacity_of, kept_labels};
use super::{finding, nodes_of};
use crate::drain::SnapshotIndex;

pub(super) struct Turn {
    /// Which of the new nodes it launches.
    pub launched: Range<usize>,
    /// The old nodes that it then removes. `None` for all that are left.
    pub removed: Option<BTreeSet<String>>,
}

/// Each turn launches all that the limits allow, and removes the same share of the old nodes of
/// each kind, the emptiest first. `capacity` is a new node's. The error is a blocker.
pub(super) fn turns(
    snapshot: &Snapshot,
    node_pool: &NodePool,
    old: &[&Node],
    new: &[Labels],
    capacity: &ResourceList,
) -> Result<Vec<Turn>, Box<Finding>> {
    let present = nodes_of(snapshot, node_pool.name());
    let sum = |nodes: &[&Node], resource: &str| -> Quantity {
        nodes.iter().map(|node| NodePool::share_of(capacity_of(node), resource)).sum()
    };
    let total = |launched: usize, removed: &[&Node], resource: &str| {
        // The status also counts the nodes that are being launched.
        let reported = node_pool.status.resources.get(resource).copied().unwrap_or_default();
        let added = std::iter::repeat_n(NodePool::share_of(capacity, resource), launched).sum();
        reported.max(sum(&present, resource)) - sum(removed, resource) + added
    };
    let kinds = emptiest_first(snapshot, node_pool, old);
    let (mut turns, mut launched, mut removed) = (Vec::new(), 0, Vec::<&Node>::new());
    loop {
        let first = launched;
        let exceeded = |count| node_pool.exceeded_limit(|it| total(count, &removed, it));
        while launched < new.len() && exceeded(launched + 1).is_none() {
            launched += 1;
        }
        let Some((resource, limit)) = exceeded(launched + 1).filter(|_| launched < new.len())
        else {
            turns.push(Turn { launched: first..launched, removed: None });
            return Ok(turns);
        };
        let going = kinds.iter().flat_map(|(labels, nodes)| {
            let of_kind = |some: &[Labels]| some.iter().filter(|it| *it == labels).count();
            let share = (nodes.len() * of_kind(&new[..launched])).checked_div(of_kind(new));
            &nodes[..share.unwrap_or(0)]
        });
        let going: Vec<&Node> = going.copied().collect();
        if going.len() == removed.len() {
            return Err(no_room(node_pool, resource, limit, |it| total(new.len(), &[], it)).into());
        }
        let names = |nodes: &[&Node]| -> BTreeSet<String> {
            nodes.iter().map(|node| node.metadata.name.clone()).collect()
        };
        let now_removed = &names(&going) - &names(&removed);
        turns.push(Turn { launched: first..launched, removed: Some(now_removed) });
        removed = going;
    }
}

fn emptiest_first<'a>(
    snapshot: &Snapshot,
    node_pool: &NodePool,
    old: &[&'a Node],
) -> BTreeMap<Labels, Vec<&'a Node>> {
    let (index, mut old) = (SnapshotIndex::new(snapshot), old.to_vec());
    old.sort_by_cached_key(|node| -> Quantity {
        index.pods_on(&node.metadata.name).iter().map(|pod| pod.allocated(Resource::Cpu)).sum()
    });
    let mut kinds = BTreeMap::<Labels, Vec<&Node>>::new();
    for node in old {
        kinds.entry(kept_labels(node_pool, node)).or_default().push(node);
    }
    kinds
}

/// `needed` is what the old and the new nodes take together.
fn no_room(
    node_pool: &NodePool,
    resource: &str,
    limit: Quantity,
    needed: impl Fn(&str) -> Quantity,
) -> Finding {
    let short = node_pool.spec.limits.iter().filter(|(key, limit)| needed(key) > **limit);
    let raised: BTreeMap<_, _> = short.map(|(key, _)| (key, needed(key).to_string())).collect();
    let patch = json!({"spec": {"limits": raised}}).to_string();
    let message = format!(
        "its limit of {limit} {resource} leaves no room for the new nodes, even a few at a time"
    );
    finding(node_pool.name(), Code::NodePoolLimit, message).fix(format!(
        "raise it: kubectl patch nodepools.karpenter.sh {} --type merge -p {}",
        words::shell_word(node_pool.name()),
        words::shell_word(&patch)
    ))
}
