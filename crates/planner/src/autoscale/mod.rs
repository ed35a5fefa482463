//! The operator's decisions: which pools gain nodes, which nodes may go, and which volumes grow.
//!
//! Pods stay packed, and only the engine holds them all at once, so that a large cluster fits in
//! little memory.

mod demand;
mod node_group;
mod scale_down;
mod scale_up;
mod templates;
pub mod volumes;

pub use crate::node_template::NodeTemplate;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use refit_engine::PodTable;
use refit_model::drain::{Options, UnremovableReason};
use refit_model::objects::{Meta, PackedPod};
use refit_model::plan::{Finding, Plan};
use refit_model::pool::{Action, AutoscalingLimits, Nodes, Pool, Price, Settings};
use refit_model::snapshot::Snapshot;

use self::node_group::NodeGroup;
use crate::drain::{self, Shortfall};
use crate::pool::Inventory;
use crate::simulator::{Cluster, Simulator, SimulatorError};

/// Why the autoscaler cannot decide.
#[derive(Debug, thiserror::Error)]
pub enum AutoscaleError {
    #[error("{0}")]
    IncompleteSnapshot(String),
    #[error(transparent)]
    Simulator(#[from] SimulatorError),
}

/// The input of one pass of the node autoscaler.
pub struct Autoscaler {
    /// Without pods.
    pub snapshot: Snapshot,
    pub pods: Vec<Arc<PackedPod>>,
    /// With the machines and the size of each pool that has a policy.
    pub inventory: Inventory,
    /// By pool.
    pub policies: BTreeMap<String, Policy>,
    /// Nodes on which making room has failed. Their deferred resizes trigger no scale-up.
    pub stuck: BTreeSet<String>,
    pub now: Timestamp,
}

#[derive(Debug, Clone)]
pub struct Policy {
    pub bounds: AutoscalingLimits,
    /// `false` for a pool that only recommends. It is offered only the pods that no other pool takes.
    pub acts: bool,
    pub may_grow: bool,
    /// Whether requested nodes that have not joined are still expected to.
    pub expects_nodes: bool,
    /// `None` chooses the pool by least waste.
    pub price: Option<Price>,
    pub provision_timeout: Duration,
    pub utilization_percent: u8,
    /// The nodes that were unneeded in the last pass. They are checked first, to keep the choice stable.
    pub unneeded: BTreeSet<String>,
    /// The nodes whose drain has failed. They are checked last, so that others get their turn.
    pub failed_drains: BTreeSet<String>,
    /// What the pool's nodes were like when it last had any.
    pub observed_template: Option<NodeTemplate>,
    /// The user's additions to the template. They apply only while the pool has no ready node.
    pub declared_template: NodeTemplate,
}

#[derive(Debug, Default)]
pub struct Assessment {
    /// By pool.
    pub pools: BTreeMap<String, PoolAssessment>,
    /// The pending pods that no new node would help, each with the reason.
    pub unschedulable: Vec<(Meta, String)>,
    /// Nodes with a deferred resize, whose other pods have somewhere to go.
    pub deferred_resizes: Vec<DeferredResize>,
}

#[derive(Debug, Default)]
pub struct PoolAssessment {
    pub nodes: u32,
    pub ready: u32,
    /// Requested from the provider, and not yet registered.
    pub missing: u32,
    /// Missing or starting, and expected to become ready.
    pub upcoming: u32,
    /// The count to ask the provider for, if it must grow.
    pub target_size: Option<u32>,
    /// The pods that the scale-up is for.
    pub triggering_pods: Vec<Meta>,
    /// Why refit must leave the pool alone.
    pub refusal: Option<Finding>,
    pub template: Option<NodeTemplate>,
    /// By node. An unneeded node has none. The emptiest come first.
    pub unremovable_reasons: Option<Vec<(String, Vec<UnremovableReason>)>>,
}

#[derive(Debug, Clone)]
pub struct DeferredResize {
    pub node: String,
    shortfall: Shortfall,
    /// The keys of the pods that are to grow.
    growing: BTreeSet<String>,
}

impl Autoscaler {
    /// Looks for unneeded nodes only if `checks_scale_down` and no pool must grow, as that is more urgent.
    pub fn assess(&self, checks_scale_down: bool) -> Result<Assessment, AutoscaleError> {
        let groups: Vec<NodeGroup> = self
            .inventory
            .pools
            .iter()
            .filter_map(|pool| Some(NodeGroup::of(self, pool, self.policies.get(&pool.name)?)))
            .collect();
        let pools = groups.iter().map(|group| (group.pool.name.clone(), group.assessment()));
        let mut assessment = Assessment { pools: pools.collect(), ..Assessment::default() };

        let mut snapshot = self.snapshot.clone();
        let candidates = scale_up::add_candidates(self, &groups, &mut snapshot);
        if !candidates.is_empty() {
            let daemons = self.pods.iter().filter(|pod| pod.owner.drain_strategy().stays_on_node());
            let by_owner: HashMap<_, _> = daemons.map(|pod| (&pod.owner, pod)).collect();
            by_owner.values().for_each(|pod| snapshot.pod_samples.add(&pod.unpack()));
        }
        let mut simulator = Simulator::of(&snapshot, self.pod_table())?;
        if let Some(reason) = simulator.incomplete_reason() {
            return Err(AutoscaleError::IncompleteSnapshot(reason.to_owned()));
        }
        scale_up::plan(self, &groups, &mut simulator, &candidates, &mut assessment);
        let must_grow = |group: &NodeGroup| {
            group.acts() && assessment.pools[&group.pool.name].target_size.is_some()
        };
        if checks_scale_down && !groups.iter().any(must_grow) {
            scale_down::find_unneeded(self, &groups, &mut simulator, &mut assessment);
        }
        Ok(assessment)
    }

    /// Drains and deletes these nodes of the pool, which must just have been found unneeded.
    pub fn plan_scale_down(
        &self,
        pool: &Pool,
        nodes: &BTreeSet<String>,
    ) -> Result<Plan, SimulatorError> {
        let cluster = Cluster {
            snapshot: self.snapshot_for_drain(nodes),
            pods: self.pod_table(),
            ..Cluster::default()
        };
        let (mut plan, inventory, name) = (Plan::default(), &self.inventory, &pool.name);
        // An EKS group's own bounds stay, unless they only hold its present count.
        let bounds = pool.settings.bounds.filter(|bounds| bounds.min < bounds.max);
        let during = Settings { bounds, ..Settings::FROZEN };
        inventory.add_task(&mut plan, name, Action::Configure { from: pool.settings, to: during });
        // The scale-down check has passed these nodes, so any bare pod or local data on them may go.
        let options = Options { force: true, delete_local_data: true, ..Options::default() };
        plan.append(drain::plan(cluster, nodes, &options)?);
        inventory.add_task(&mut plan, name, Action::Remove { nodes: Nodes::Named(nodes.clone()) });
        let after = Settings { bounds, ..pool.settings };
        inventory.add_task(&mut plan, name, Action::Configure { from: during, to: after });
        Ok(plan)
    }

    /// Moves other pods off the node, each replacement first.
    pub fn plan_make_room(
        &self,
        DeferredResize { node, shortfall, growing }: &DeferredResize,
    ) -> Result<Plan, SimulatorError> {
        let (snapshot, shortfalls) =
            (self.snapshot_for_drain(&[node.clone()].into()), [(node.clone(), *shortfall)].into());
        drain::make_room(&snapshot, || self.pod_table(), &shortfalls, growing, &Options::default())
    }

    fn pod_table(&self) -> PodTable {
        let mut table = PodTable::default();
        self.pods.iter().for_each(|pod| _ = table.insert(pod.unpack()));
        table
    }

    /// The snapshot, with the pods that a drain of these nodes looks at: theirs, and their siblings.
    fn snapshot_for_drain(&self, nodes: &BTreeSet<String>) -> Snapshot {
        let on_nodes = self.pods.iter().filter(|pod| nodes.contains(&pod.node));
        let (own, moving): (Vec<_>, Vec<_>) =
            on_nodes.partition(|pod| pod.owner.drain_strategy().stays_on_node());
        let owners: BTreeSet<_> = moving.iter().map(|pod| &pod.owner).collect();
        let siblings = self.pods.iter().filter(|pod| owners.contains(&pod.owner));
        let mut snapshot = self.snapshot.clone();
        snapshot.pods = siblings.chain(own).map(|pod| pod.unpack()).collect();
        snapshot
    }

    /// Whether the object was created less than `age` ago.
    fn is_younger(&self, meta: &Meta, age: Duration) -> bool {
        let created =
            meta.creation_timestamp.as_ref().and_then(|text| text.parse::<Timestamp>().ok());
        created.is_some_and(|created| created.checked_add(age).is_ok_and(|then| self.now < then))
    }
}
