//! A pool that exists only in a simulation, as `simulate --new-pool` describes it.

use refit_model::objects::{Labels, Taint};
use refit_model::plan::Findings;
use refit_model::pool::{
    ARCHITECTURE, Basis, FALLBACK_POOL_LABEL, OS, REGION, Registry, ZONE, finding, pool_labels,
};
use refit_model::snapshot::Snapshot;
use refit_model::{Code, Resource};

use super::{Capacity, EPHEMERAL_STORAGE, NodeTemplate, TemplateError, suggest_instance_type};
use crate::pool::Inventory;

/// The labels that its nodes take from an existing node.
const INHERITED_LABELS: [&str; 4] = [OS, ARCHITECTURE, REGION, ZONE];

#[derive(Debug, Clone)]
pub struct HypotheticalPool {
    pub name: String,
    pub size: String,
    pub labels: Labels,
    pub taints: Vec<Taint>,
    pub registry: Registry,
}

impl HypotheticalPool {
    pub(crate) fn template(
        &self,
        snapshot: &Snapshot,
        label: Option<&str>,
        findings: &mut Findings,
    ) -> Result<NodeTemplate, TemplateError> {
        let Self { name, size, registry, .. } = self;
        let inventory = Inventory::from_nodes(*registry, snapshot, label);
        if inventory.pool(name).is_ok() {
            return Err(TemplateError::PoolExists(name.clone()));
        }
        let linux = inventory.pools.iter().find(|pool| !pool.is_windows);
        let pool = linux.ok_or(TemplateError::NoLinuxNode)?;
        let example = inventory.nodes_of(snapshot, &pool.name)[0];
        let capacity = Capacity::new(snapshot, &inventory, pool, Some(example), size);
        match capacity.basis {
            Basis::Unknown => {
                let hint = suggest_instance_type(*registry, size);
                return Err(TemplateError::UnknownSize { size: size.clone(), hint });
            }
            Basis::Estimate => {
                let [cpu, memory] = Resource::ALL.map(|resource| capacity.allocatable(resource));
                let message = format!(
                    "no node has size {size} yet, so {cpu} cpu and {memory} of memory for pods is an estimate from its name"
                );
                findings.warnings.push(finding(name, Code::Estimate, message));
            }
            Basis::Live => {}
        }

        let (mut labels, mut allocatable) =
            (example.metadata.labels.clone(), example.status.allocatable.clone());
        labels.retain(|key, _| INHERITED_LABELS.contains(&&**key));
        allocatable.retain(|resource, _| resource == EPHEMERAL_STORAGE);
        let in_use = pool_labels().filter(|key| example.metadata.label(key).is_some());
        let keys =
            [label.unwrap_or(FALLBACK_POOL_LABEL)].into_iter().chain(in_use.map(|key| key as &str));
        labels.extend(keys.map(|key| (key.to_owned(), name.clone())));

        let mut template = NodeTemplate::new(labels, self.taints.clone(), allocatable);
        template.merge(&NodeTemplate::of_capacity(&capacity, size));
        template.labels.extend(self.labels.clone());
        Ok(template)
    }
}
