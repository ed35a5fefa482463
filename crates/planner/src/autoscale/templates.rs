//! The templates of an autoscaled pool's next nodes, also when it scales up from zero.

use std::collections::BTreeSet;

use refit_model::pool::{ARCHITECTURE, Basis, INSTANCE_TYPE, OS, Pool, REGION};

use super::node_group::NodeGroup;
use super::{Autoscaler, Policy};
use crate::GPU;
use crate::node_template::{Capacity, EPHEMERAL_STORAGE, NodeTemplate, whole};

/// The extended resources that a node of the pool has once its device plugins run.
pub(super) fn expected_devices(
    autoscaler: &Autoscaler,
    pool: &Pool,
    policy: &Policy,
) -> BTreeSet<String> {
    let templates = policy.observed_template.iter().chain([&policy.declared_template]);
    let mut devices: BTreeSet<String> = (templates.flat_map(|template| &template.allocatable))
        .filter(|(name, count)| name.contains('/') && count.is_positive())
        .map(|(name, _)| name.clone())
        .collect();
    let has_gpus = autoscaler.inventory.size(&pool.size).is_some_and(|size| size.gpus > 0);
    if devices.is_empty() && has_gpus && policy.observed_template.is_none() {
        devices.insert(GPU.to_owned());
    }
    devices
}

impl NodeGroup<'_> {
    /// What its ready nodes have in common, to be stored for when it has none.
    pub(super) fn observed_template(&self) -> Option<NodeTemplate> {
        let mut template = NodeTemplate::of_node(self.ready.first()?);
        template.retain_shared(&self.ready);
        Some(template.detached())
    }

    /// One for each zone, the emptiest zone first. Empty if the size of its nodes is unknown.
    pub(super) fn templates(&self, autoscaler: &Autoscaler) -> Vec<NodeTemplate> {
        // The newest node is the most like the next.
        let mut zones = NodeTemplate::by_zone(self.ready.iter().rev().copied());
        zones.values_mut().for_each(|(_, template)| template.retain_shared(&self.ready));
        let any = (zones.values().next())
            .map_or_else(|| self.template_from_zero(autoscaler), |(_, template)| template.clone());
        for zone in &self.pool.zones {
            let zone = autoscaler.inventory.rules().zone_label(zone, region(autoscaler));
            let moved = || (0, any.clone().in_zone(&zone, &autoscaler.snapshot));
            zones.entry(Some(zone.clone())).or_insert_with(moved);
        }
        let mut zones: Vec<_> =
            if zones.is_empty() { vec![(0, any)] } else { zones.into_values().collect() };
        zones.sort_by_key(|(count, _)| *count);
        let templates = zones.into_iter().map(|(_, template)| template);
        templates.filter(|template| template.allocatable.contains_key("cpu")).collect()
    }

    /// Starts from the pool's last node or its instance type. The provider's labels and taints go over
    /// that, and the user's template over all.
    fn template_from_zero(&self, autoscaler: &Autoscaler) -> NodeTemplate {
        let Self { pool, policy, .. } = self;
        let has_same_size = |template: &NodeTemplate| {
            template
                .labels
                .get(INSTANCE_TYPE)
                .is_none_or(|size| size.eq_ignore_ascii_case(&pool.size))
        };
        let observed = policy.observed_template.clone().filter(has_same_size);
        let mut template = observed.unwrap_or_else(|| estimate(autoscaler, pool));
        if autoscaler.inventory.rules().reports_all_taints() {
            template.taints.clear();
        }
        template.allocatable.entry("pods".to_owned()).or_insert(whole(Capacity::DEFAULT_MAX_PODS));
        template.merge(&NodeTemplate::new(
            pool.labels.clone(),
            pool.taints.clone(),
            <_>::default(),
        ));
        template.merge(&policy.declared_template);
        template
    }
}

fn estimate(autoscaler: &Autoscaler, pool: &Pool) -> NodeTemplate {
    let Autoscaler { snapshot, inventory, .. } = autoscaler;
    let capacity = Capacity::new(snapshot, inventory, pool, None, &pool.size);
    let mut template = NodeTemplate::of_capacity(&capacity, &pool.size);
    template.labels.entry(ARCHITECTURE.to_owned()).or_insert("amd64".to_owned());
    let labels = [(OS, if pool.is_windows { "windows" } else { "linux" })]
        .into_iter()
        .chain(inventory.rules().pool_labels().iter().map(|key| (*key, &*pool.name)))
        .chain(region(autoscaler).map(|region| (REGION, region)));
    template.labels.extend(labels.map(|(key, value)| (key.to_owned(), value.to_owned())));
    if capacity.basis == Basis::Estimate {
        // No provider reports this, so the smallest disk in the cluster stands in.
        let disks = snapshot
            .nodes
            .values()
            .filter_map(|node| node.status.allocatable.get(EPHEMERAL_STORAGE));
        template.allocatable.extend(disks.min().map(|size| (EPHEMERAL_STORAGE.to_owned(), *size)));
    }
    template
}

fn region(autoscaler: &Autoscaler) -> Option<&str> {
    autoscaler.snapshot.nodes.values().find_map(|node| node.metadata.label(REGION))
}
