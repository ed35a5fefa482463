//! Karpenter and EKS Auto Mode: changing a NodePool's instance types, listing NodePools, and why
//! Karpenter keeps a node.

mod checks;
mod cron;
mod explain;
mod list;
mod migrate;
mod new_nodes;
mod turns;
mod type_labels;

pub use explain::explain;
pub use list::take_rows;
pub use migrate::{Migration, migrate, source_edit};

use refit_model::Code;
use refit_model::karpenter::{self, node_pool_of};
use refit_model::objects::Node;
use refit_model::plan::Finding;
use refit_model::snapshot::Snapshot;

/// Whether the snapshot has a NodePool of that name, or nodes of one.
pub fn is_node_pool(snapshot: &Snapshot, name: &str) -> bool {
    snapshot.karpenter.node_pools.contains_key(name) || !nodes_of(snapshot, name).is_empty()
}

fn nodes_of<'a>(snapshot: &'a Snapshot, node_pool: &str) -> Vec<&'a Node> {
    snapshot.nodes.values().filter(|node| node_pool_of(node) == Some(node_pool)).collect()
}

fn finding(node_pool: &str, code: Code, message: impl Into<String>) -> Finding {
    Finding::new(code, karpenter::object(node_pool), message)
}

/// For a NodePool that is known only by its nodes' label.
fn not_read(node_pool: &str, consequence: &str) -> Finding {
    let message = format!("{consequence}, as it was not read from karpenter.sh/v1");
    finding(node_pool, Code::NotRead, message).fix(
        "plan with the right to list nodepools and nodeclaims, or from a snapshot that has them",
    )
}
