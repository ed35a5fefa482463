//! NodePools, as `pool list` shows them.

use std::collections::BTreeSet;

use refit_model::karpenter::{Hold, NodePool, node_pool_of};
use refit_model::pool::{INSTANCE_TYPE, NodePoolRow, PoolRow, ZONE};
use refit_model::snapshot::Snapshot;

use super::nodes_of;
use crate::pool::usage_of;

/// A row for each NodePool. Their nodes are taken out of the snapshot, so that they are not listed
/// again by their labels, or under a provider's pool of the same name.
pub fn take_rows(snapshot: &mut Snapshot) -> Vec<PoolRow> {
    let node_pools = &snapshot.karpenter.node_pools;
    let rows = node_pools.values().map(|node_pool| row(snapshot, node_pool)).collect();
    snapshot
        .nodes
        .retain(|_, node| node_pool_of(node).is_none_or(|it| !node_pools.contains_key(it)));
    rows
}

fn row(snapshot: &Snapshot, node_pool: &NodePool) -> PoolRow {
    let (name, template) = (node_pool.name(), &node_pool.spec.template);
    let nodes = nodes_of(snapshot, name);
    let values = |key| -> Vec<String> {
        let values = nodes.iter().filter_map(|node| node.metadata.label(key));
        values.collect::<BTreeSet<_>>().into_iter().map(str::to_owned).collect()
    };
    let claims = || snapshot.karpenter.node_claims.iter().filter(|claim| claim.is_in(name));
    let drifted = claims().filter(|claim| claim.condition("Drifted").is_some()).count();
    let states = [
        node_pool.metadata.is_terminating().then(|| "deleting".to_owned()),
        node_pool.unreadiness().map(|why| format!("not ready: {why}")),
        (drifted > 0).then(|| format!("{drifted} drifted")),
        Hold::of(node_pool).map(|hold| format!("held by operation {}", hold.operation)),
    ];
    let states: Vec<String> = states.into_iter().flatten().collect();
    PoolRow {
        name: name.to_owned(),
        size: node_pool.instance_types().unwrap_or(&values(INSTANCE_TYPE)).join(","),
        count: u32::try_from(nodes.len().max(claims().count())).unwrap_or(u32::MAX),
        ready: nodes.iter().filter(|node| node.takes_pods()).count(),
        bounds: None,
        mode: None,
        zones: values(ZONE),
        labels: template.metadata.labels.clone(),
        taints: template.spec.taints.iter().map(ToString::to_string).collect(),
        usage: usage_of(snapshot, &nodes),
        state: (!states.is_empty()).then(|| states.join("; ")),
        node_pool: Some(NodePoolRow {
            manager: if node_pool.is_auto_mode() { "Auto Mode" } else { "Karpenter" },
            limits: node_pool.spec.limits.clone(),
        }),
    }
}
