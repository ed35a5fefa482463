//! The operator's decisions: which pools gain nodes, which nodes may go, and which volumes grow.
//!
//! Pods stay packed, and only the engine holds them all at once, so that a large cluster fits in
//! little memory.

mod demand;
mod likeness;
mod members;
mod scale_down;
mod scale_up;
pub mod volumes;

pub use likeness::NodeTemplate;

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

use self::members::Members;
use crate::drain::{self, Shortfall};
use crate::pool::Inventory;
use crate::simulator::{Cluster, Simulator};

pub struct Autoscaler {
    /// It has no pods.
    pub snapshot: Snapshot,
    pub pods: Vec<Arc<PackedPod>>,
    /// With the machines and the size of each pool that has a policy.
    pub inventory: Inventory,
    /// By pool.
    pub policies: BTreeMap<String, Policy>,
    /// Nodes on which no room could be made, though the other nodes had some.
    pub stuck: BTreeSet<String>,
    pub now: Timestamp,
}

#[derive(Debug, Clone)]
pub struct Policy {
    pub bounds: AutoscalingLimits,
    /// Otherwise it gets only what the other pools cannot take, as nothing will come of it.
    pub acts: bool,
    pub may_grow: bool,
    /// Nodes that are ordered and have not joined may still do so.
    pub expects_nodes: bool,
    /// `None` to go by waste.
    pub price: Option<Price>,
    pub provision_timeout: Duration,
    pub utilization_percent: u8,
    /// Those that were last time. They are looked at first, so that the choice holds still.
    pub unneeded: BTreeSet<String>,
    /// Those that could not be drained. They are looked at last, so that others get their turn.
    pub failed_drains: BTreeSet<String>,
    pub observed_template: Option<NodeTemplate>,
    /// What the user says that its nodes have, beyond that. Live nodes are believed instead.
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
    /// Ordered, and not yet a node.
    pub missing: u32,
    /// Missing or starting, and counted on.
    pub upcoming: u32,
    /// The count to ask the provider for, if it must grow.
    pub target_size: Option<u32>,
    /// The pods that the order is for.
    pub triggering_pods: Vec<Meta>,
    /// Why refit must leave the pool alone.
    pub refusal: Option<Finding>,
    pub template: Option<NodeTemplate>,
    /// What keeps each node, or nothing if it is not needed. The emptiest come first.
    pub unremovable_reasons: Option<Vec<(String, Vec<UnremovableReason>)>>,
}

#[derive(Debug, Clone)]
pub struct DeferredResize {
    pub node: String,
    lack: Shortfall,
    /// The keys of the pods that are to grow.
    growing: BTreeSet<String>,
}

impl Autoscaler {
    /// Nodes are judged only if `judges_nodes` and no pool must grow, as that should not wait.
    pub fn assess(&self, judges_nodes: bool) -> Result<Assessment, String> {
        let members: Vec<Members> = self
            .inventory
            .pools
            .iter()
            .filter_map(|pool| Some(Members::of(self, pool, self.policies.get(&pool.name)?)))
            .collect();
        let pools = members.iter().map(|one| (one.pool.name.clone(), one.outlook()));
        let mut assessment = Assessment { pools: pools.collect(), ..Assessment::default() };

        let mut snapshot = self.snapshot.clone();
        let spares = scale_up::add_spares(self, &members, &mut snapshot);
        if !spares.is_empty() {
            let daemons = self.pods.iter().filter(|pod| pod.owner.drain_strategy().stays_on_node());
            let by_owner: HashMap<_, _> = daemons.map(|pod| (&pod.owner, pod)).collect();
            by_owner.values().for_each(|pod| snapshot.pod_samples.add(&pod.unpack()));
        }
        let mut simulator = Simulator::of(&snapshot, self.pod_table())?;
        if let Some(reason) = simulator.incomplete_reason() {
            return Err(reason.to_owned());
        }
        scale_up::plan(self, &members, &mut simulator, &spares, &mut assessment);
        let must_grow =
            |one: &Members| one.acts() && assessment.pools[&one.pool.name].target_size.is_some();
        if judges_nodes && !members.iter().any(must_grow) {
            scale_down::judge(self, &members, &mut simulator, &mut assessment);
        }
        Ok(assessment)
    }

    /// Drains and deletes these nodes of the pool, which must just have been found unneeded.
    pub fn plan_scale_down(&self, pool: &Pool, nodes: &BTreeSet<String>) -> Result<Plan, String> {
        let cluster =
            Cluster { snapshot: self.around(nodes), pods: self.pod_table(), ..Cluster::default() };
        let (mut plan, inventory, name) = (Plan::default(), &self.inventory, &pool.name);
        inventory.add_task(
            &mut plan,
            name,
            Action::Configure { from: pool.settings, to: Settings::FROZEN },
        );
        // A bare pod or local data has held its node, unless it is expendable or marked as such.
        let options = Options { force: true, delete_local_data: true, ..Options::default() };
        plan.append(drain::plan(cluster, nodes, &options)?);
        inventory.add_task(&mut plan, name, Action::Remove { nodes: Nodes::These(nodes.clone()) });
        let after = Settings { bounds: None, ..pool.settings };
        inventory.add_task(
            &mut plan,
            name,
            Action::Configure { from: Settings::FROZEN, to: after },
        );
        Ok(plan)
    }

    /// Moves other pods off the node, each replacement first.
    pub fn plan_make_room(
        &self,
        DeferredResize { node, lack, growing }: &DeferredResize,
    ) -> Result<Plan, String> {
        let (snapshot, shortfalls) =
            (self.around(&[node.clone()].into()), [(node.clone(), *lack)].into());
        drain::make_room(&snapshot, || self.pod_table(), &shortfalls, growing, &Options::default())
    }

    fn pod_table(&self) -> PodTable {
        let mut table = PodTable::default();
        self.pods.iter().for_each(|pod| _ = table.insert(pod.unpack()));
        table
    }

    /// The snapshot, with the pods that a drain of these nodes looks at: theirs, and their siblings.
    fn around(&self, nodes: &BTreeSet<String>) -> Snapshot {
        let residents = self.pods.iter().filter(|pod| nodes.contains(&pod.node));
        let (own, moving): (Vec<_>, Vec<_>) =
            residents.partition(|pod| pod.owner.drain_strategy().stays_on_node());
        let owners: BTreeSet<_> = moving.iter().map(|pod| &pod.owner).collect();
        let siblings = self.pods.iter().filter(|pod| owners.contains(&pod.owner));
        let mut snapshot = self.snapshot.clone();
        snapshot.pods = siblings.chain(own).map(|pod| pod.unpack()).collect();
        snapshot
    }

    /// Whether the object was made less than that long ago.
    fn is_younger(&self, meta: &Meta, age: Duration) -> bool {
        let made = meta.creation_timestamp.as_ref().and_then(|text| text.parse::<Timestamp>().ok());
        made.is_some_and(|made| made.checked_add(age).is_ok_and(|then| self.now < then))
    }
}
