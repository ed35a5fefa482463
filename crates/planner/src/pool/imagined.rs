//! A pool that does not exist yet, for a simulation.

use refit_model::objects::{Labels, Node, Taint};
use refit_model::plan::{Finding, Findings};
use refit_model::pool::{ARCHITECTURE, Basis, INSTANCE_TYPE, POOL_LABELS, ZONE};
use refit_model::snapshot::Snapshot;
use refit_model::{Code, Resource};

use super::{Inventory, NodeModel, catalog, rules::finding};

/// What a new node would share with any other of the cluster.
const COMMON_LABELS: [&str; 4] =
    ["kubernetes.io/os", ARCHITECTURE, "topology.kubernetes.io/region", ZONE];

#[derive(Debug, Clone, Default)]
pub struct HypotheticalPool {
    pub name: String,
    pub size: String,
    pub labels: Labels,
    pub taints: Vec<Taint>,
}

impl HypotheticalPool {
    /// One of its nodes, as yet with no name. The error is for bad input.
    pub(crate) fn node(
        &self,
        snapshot: &Snapshot,
        label: Option<&str>,
        findings: &mut Findings,
    ) -> Result<Node, String> {
        let (Self { name, size, .. }, inventory) = (self, Inventory::from_nodes(snapshot, label));
        if inventory.pool(name).is_ok() {
            return Err(format!(
                "pool {name} exists; give it more nodes with --add-nodes {name}=N"
            ));
        }
        let pool = inventory
            .pools
            .iter()
            .find(|pool| !pool.is_windows)
            .ok_or("there is no Linux node to model a new one on")?;
        let like = inventory.nodes_of(snapshot, &pool.name)[0];
        let model = NodeModel::new(snapshot, &inventory, pool, Some(like), size);
        match model.basis {
            Basis::Unknown => {
                return Err(format!(
                    "no node has size {size}, and its name does not say how large it is{}",
                    catalog::suggestion(size)
                ));
            }
            Basis::Estimate => findings.warnings.push(estimate(name, &model)),
            Basis::Live => {}
        }
        let mut node = Node::default();
        node.status.allocatable.extend(
            like.status
                .allocatable
                .get_key_value("ephemeral-storage")
                .map(|(key, amount)| (key.clone(), *amount)),
        );
        node.status.allocatable.extend(model.allocatable);
        node.spec.taints.clone_from(&self.taints);

        let labels = &mut node.metadata.labels;
        labels.extend(
            like.metadata
                .labels
                .clone()
                .into_iter()
                .filter(|(key, _)| COMMON_LABELS.contains(&&**key)),
        );
        let naming = POOL_LABELS
            .into_iter()
            .filter(|key| like.metadata.label(key).is_some())
            .chain([label.unwrap_or("agentpool")]);
        labels.extend(naming.map(|key| (key.to_owned(), name.clone())));
        labels.insert(INSTANCE_TYPE.to_owned(), size.clone());
        labels.extend(
            model.size.architecture.map(|architecture| (ARCHITECTURE.to_owned(), architecture)),
        );
        labels.extend(self.labels.clone());
        Ok(node)
    }
}

fn estimate(pool: &str, model: &NodeModel) -> Finding {
    let [cpu, memory] = Resource::ALL.map(|resource| model.allocatable(resource));
    finding(
        pool,
        Code::Estimate,
        format!(
            "no node has size {} yet, so {cpu} cpu and {memory} of memory for pods is an estimate from its name",
            model.size.name
        ),
    )
}
