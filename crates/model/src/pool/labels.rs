//! Which pool a node belongs to, by what is written on it.

use super::ProviderIdSet;
use crate::objects::Node;

pub const ARCHITECTURE: &str = "kubernetes.io/arch";
pub const INSTANCE_TYPE: &str = "node.kubernetes.io/instance-type";
pub const ZONE: &str = "topology.kubernetes.io/zone";

/// Those of AKS, EKS, GKE and Karpenter.
pub const POOL_LABELS: [&str; 6] = [
    "kubernetes.azure.com/agentpool",
    "agentpool",
    "eks.amazonaws.com/nodegroup",
    "alpha.eksctl.io/nodegroup-name",
    "cloud.google.com/gke-nodepool",
    KARPENTER,
];
const KARPENTER: &str = "karpenter.sh/nodepool";

/// The name of the pool of nodes that have none of the labels.
const NO_POOL: &str = "default";

/// `label` is one that the user has named, which then decides alone.
pub fn pool_of<'a>(node: &'a Node, label: Option<&str>) -> &'a str {
    label.map_or_else(|| written_on(node), |label| node.metadata.label(label)).unwrap_or(NO_POOL)
}

/// With the `machines` that a provider has for the pool, a node of Karpenter's or of no pool is not
/// in it, whatever the names.
pub fn is_in(
    node: &Node,
    pool: &str,
    label: Option<&str>,
    machines: Option<&ProviderIdSet>,
) -> bool {
    let Some(machines) = machines else { return pool_of(node, label) == pool };
    let is_labelled = node.metadata.label(KARPENTER).is_none() && written_on(node) == Some(pool);
    is_labelled || machines.has(node)
}

fn written_on(node: &Node) -> Option<&str> {
    // Cluster API names a MachineSet after its MachineDeployment.
    let of_machine_set =
        || Some(node.metadata.annotation("cluster.x-k8s.io/owner-name")?.rsplit_once('-')?.0);
    POOL_LABELS.iter().find_map(|label| node.metadata.label(label)).or_else(of_machine_set)
}
