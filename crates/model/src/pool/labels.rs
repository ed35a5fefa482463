//! Well-known node labels, and which pool a node belongs to by them.
//!
//! This covers more platforms than refit has providers for, as draining and simulating need none.

use super::ProviderIdSet;
use crate::objects::Node;

pub const ARCHITECTURE: &str = "kubernetes.io/arch";
pub const INSTANCE_TYPE: &str = "node.kubernetes.io/instance-type";
pub const OS: &str = "kubernetes.io/os";
pub const REGION: &str = "topology.kubernetes.io/region";
pub const ZONE: &str = "topology.kubernetes.io/zone";

/// Names the pool of a simulated node when the user has chosen no label.
pub const FALLBACK_POOL_LABEL: &str = "agentpool";

const KARPENTER: &str = crate::karpenter::NODE_POOL_LABEL;

/// The labels that hold a pool's name, each with the command that deletes pool `{}`.
const POOL_LABELS: [(&str, &str); 6] = [
    ("kubernetes.azure.com/agentpool", AKS_DELETE),
    ("agentpool", AKS_DELETE),
    (
        "eks.amazonaws.com/nodegroup",
        "aws eks delete-nodegroup --cluster-name CLUSTER --nodegroup-name {}",
    ),
    ("alpha.eksctl.io/nodegroup-name", "eksctl delete nodegroup --cluster CLUSTER --name {}"),
    ("cloud.google.com/gke-nodepool", "gcloud container node-pools delete {} --cluster CLUSTER"),
    (KARPENTER, "kubectl delete nodepool {}"),
];
const AKS_DELETE: &str =
    "az aks nodepool delete --resource-group GROUP --cluster-name CLUSTER --name {}";

const PLATFORM_DOMAINS: [&str; 7] =
    ["kubernetes.io", "k8s.io", "azure.com", "amazonaws.com", "k8s.aws", "google.com", "gke.io"];

/// The pool of nodes that have none of the labels.
const NO_POOL: &str = "default";

/// The labels that hold a pool's name, in order of precedence.
pub fn pool_labels() -> impl Iterator<Item = &'static str> {
    POOL_LABELS.into_iter().map(|(key, _)| key)
}

/// Whether Kubernetes or a provider sets this label, rather than the pool's owner.
pub fn is_platform_label(key: &str) -> bool {
    let domain = key.split_once('/').map_or("", |(domain, _)| domain);
    pool_labels().any(|known| known == key)
        || PLATFORM_DOMAINS.iter().any(|known| domain.ends_with(known))
}

/// If the user has named a `label`, only that one counts.
pub fn pool_of<'a>(node: &'a Node, label: Option<&str>) -> &'a str {
    label.map_or_else(|| labelled_pool(node), |label| node.metadata.label(label)).unwrap_or(NO_POOL)
}

/// `machines` are the pool's, if its provider was asked. A Karpenter `NodePool` of the same name, or
/// the nodes of no pool, are then not mistaken for it.
pub fn is_in(
    node: &Node,
    pool: &str,
    label: Option<&str>,
    machines: Option<&ProviderIdSet>,
) -> bool {
    let Some(machines) = machines else { return pool_of(node, label) == pool };
    let is_labelled = node.metadata.label(KARPENTER).is_none() && labelled_pool(node) == Some(pool);
    is_labelled || machines.has(node)
}

/// The command with which a user can delete the pool that has these nodes.
pub fn delete_command(pool: &str, nodes: &[Node]) -> Option<String> {
    let machine = ("cluster.x-k8s.io/machine", "kubectl delete machinedeployment {}");
    let (_, command) = [machine].into_iter().chain(POOL_LABELS).find(|(key, _)| {
        nodes
            .iter()
            .any(|node| node.metadata.label(key).or(node.metadata.annotation(key)).is_some())
    })?;
    Some(command.replace("{}", pool))
}

fn labelled_pool(node: &Node) -> Option<&str> {
    // Cluster API names a MachineSet after its MachineDeployment.
    let of_machine_set =
        || Some(node.metadata.annotation("cluster.x-k8s.io/owner-name")?.rsplit_once('-')?.0);
    pool_labels().find_map(|label| node.metadata.label(label)).or_else(of_machine_set)
}
