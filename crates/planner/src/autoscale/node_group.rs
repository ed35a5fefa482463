//! An autoscaled pool with its policy, its nodes by state, and the nodes that are still to join.

use refit_model::Code;
use refit_model::objects::Node;
use refit_model::plan::Finding;
use refit_model::pool::{self, Pool, ProviderIdSet};

use super::templates::expected_devices;
use super::{Autoscaler, Policy, PoolAssessment};

pub(super) struct NodeGroup<'a> {
    pub pool: &'a Pool,
    pub policy: &'a Policy,
    /// The nodes that take pods, the oldest first.
    pub ready: Vec<&'a Node>,
    pub starting: Vec<&'a Node>,
    pub unready: Vec<&'a Node>,
    /// Machines with no node.
    unregistered: u32,
    refusal: Option<Finding>,
}

impl<'a> NodeGroup<'a> {
    pub(super) fn of(autoscaler: &'a Autoscaler, pool: &'a Pool, policy: &'a Policy) -> Self {
        let mut nodes = autoscaler.inventory.nodes_of(&autoscaler.snapshot, &pool.name);
        nodes.sort_by_key(|node| &node.metadata.creation_timestamp);
        let refusal = refusal(autoscaler, pool, &nodes);
        let machines = autoscaler.inventory.machines.get(&pool.name).map_or(&[][..], Vec::as_slice);
        if nodes.len() > pool.count as usize {
            // A Node object outlives its machine for a while.
            let machine_ids = ProviderIdSet::of(machines);
            nodes.retain(|node| machine_ids.has(node));
        }
        let has_slices = |node: &Node| {
            autoscaler
                .snapshot
                .device_objects
                .iter()
                .any(|slice| slice["spec"]["nodeName"] == node.metadata.name)
        };
        // The drivers of devices and volumes start some time after the node is ready.
        let (devices, expects_slices) =
            (expected_devices(autoscaler, pool, policy), nodes.iter().any(|node| has_slices(node)));
        let labels = policy.observed_template.iter().flat_map(|template| template.labels.keys());
        let topology: Vec<&String> = labels.filter(|key| key.starts_with("topology.")).collect();
        let lacks_drivers = |node: &Node| {
            let has = |name: &String| {
                node.status.allocatable.get(name).is_some_and(|count| count.is_positive())
            };
            !devices.iter().all(has)
                || topology.iter().any(|key| node.metadata.label(key).is_none())
                || (expects_slices && !has_slices(node))
        };
        let (starting, rest): (Vec<_>, Vec<_>) = nodes.iter().partition(|node| {
            (!node.takes_pods() || lacks_drivers(node))
                && autoscaler.is_younger(&node.metadata, policy.provision_timeout)
        });
        let (ready, unready) = rest.into_iter().partition(|node: &&Node| node.takes_pods());
        let unregistered =
            machines.len().saturating_sub(nodes.len()).try_into().unwrap_or(u32::MAX);
        Self { pool, policy, ready, starting, unready, unregistered, refusal }
    }

    pub(super) fn acts(&self) -> bool {
        self.policy.acts && self.refusal.is_none()
    }

    pub(super) fn nodes(&self) -> u32 {
        count(&self.ready) + count(&self.starting) + count(&self.unready)
    }

    fn missing(&self) -> u32 {
        self.pool.count.saturating_sub(self.nodes())
    }

    /// The count that a scale-up adds to. A machine that failed to join still counts, but one that
    /// the provider never delivered is requested again.
    pub(super) fn expected(&self) -> u32 {
        let missing = self.missing();
        self.nodes()
            + if self.policy.expects_nodes { missing } else { missing.min(self.unregistered) }
    }

    pub(super) fn upcoming(&self) -> u32 {
        count(&self.starting) + if self.policy.expects_nodes { self.missing() } else { 0 }
    }

    /// How many more nodes it may request.
    pub(super) fn headroom(&self) -> u32 {
        if self.policy.may_grow {
            self.policy.bounds.max.saturating_sub(self.expected())
        } else {
            0
        }
    }

    pub(super) fn assessment(&self) -> PoolAssessment {
        PoolAssessment {
            nodes: self.nodes(),
            ready: count(&self.ready),
            missing: self.missing(),
            upcoming: self.upcoming(),
            refusal: self.refusal.clone(),
            template: self.observed_template().or(self.policy.observed_template.clone()),
            ..PoolAssessment::default()
        }
    }
}

fn count(nodes: &[&Node]) -> u32 {
    nodes.len().try_into().unwrap_or(u32::MAX)
}

fn refusal(autoscaler: &Autoscaler, pool: &Pool, nodes: &[&Node]) -> Option<Finding> {
    let (code, message) = if !nodes.is_empty()
        && autoscaler.inventory.is_elsewhere(&autoscaler.snapshot, Some(&pool.name))
    {
        (Code::WrongCluster, "none of its machines is a node of this cluster; check which cluster the operator was given".to_owned())
    } else {
        (
            Code::ManagedElsewhere,
            pool.unsupported_reason
                .clone()
                .or_else(|| other_autoscaler(autoscaler, pool, nodes))?,
        )
    };
    Some(Finding::new(code, pool::object(&pool.name), message))
}

fn other_autoscaler(autoscaler: &Autoscaler, pool: &Pool, nodes: &[&Node]) -> Option<String> {
    let mut taints = nodes.iter().flat_map(|node| &node.spec.taints);
    if let Some(taint) = taints.find(|taint| taint.key.ends_with("ClusterAutoscaler")) {
        return Some(format!(
            "cluster-autoscaler has tainted a node of it {}; take the pool out of its groups",
            taint.key
        ));
    }
    let mut workloads = autoscaler.pods.iter().map(|pod| &pod.owner);
    autoscaler.inventory.rules().other_autoscaler(pool.settings.bounds?, &mut workloads)
}
