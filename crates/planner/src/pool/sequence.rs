//! Plans changes of several pools, each on the cluster as those before it will leave it.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use refit_model::drain::Options;
use refit_model::plan::{Change, Plan, Verdict};
use refit_model::pool::{AutoscalingLimits, Mode, Pool};
use refit_model::snapshot::Snapshot;
use refit_model::words;

use super::evaluation::SourcePool;
use super::{Addition, Destination, Inventory, Migration, PoolError, Replacement};
use crate::admission::with_default_resources;
use crate::simulator::{Cluster, PodFactory};

/// The variants are in the order that never leaves less room than the end does.
#[derive(Debug, Clone)]
pub enum PoolStep {
    /// A copy of `like` on another size, beside it.
    Add {
        name: String,
        like: String,
        size: String,
        count: u32,
        bounds: Option<AutoscalingLimits>,
    },
    Grow {
        name: String,
        count: u32,
        bounds: Option<AutoscalingLimits>,
    },
    Migrate {
        name: String,
        size: String,
        count: u32,
        copy: String,
        keeps_name: bool,
    },
    Shrink {
        name: String,
        count: u32,
        bounds: Option<AutoscalingLimits>,
    },
    Delete {
        name: String,
    },
}

impl PoolStep {
    pub fn rank(&self) -> u8 {
        match self {
            Self::Add { .. } => 0,
            Self::Grow { .. } => 1,
            Self::Migrate { .. } => 2,
            Self::Shrink { .. } => 3,
            Self::Delete { .. } => 4,
        }
    }

    pub fn pool(&self) -> &str {
        let (Self::Add { name, .. }
        | Self::Grow { name, .. }
        | Self::Migrate { name, .. }
        | Self::Shrink { name, .. }
        | Self::Delete { name }) = self;
        name
    }

    pub fn adds_nodes(&self) -> bool {
        !matches!(self, Self::Shrink { .. } | Self::Delete { .. })
    }
}

impl fmt::Display for PoolStep {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let nodes = |count: &u32| words::count(*count as usize, "node");
        match self {
            Self::Add { name, size, count, .. } => {
                write!(f, "add pool {name} with {} of {size}", nodes(count))
            }
            Self::Grow { name, count, .. } => write!(f, "grow pool {name} to {}", nodes(count)),
            Self::Migrate { name, size, count, .. } => {
                write!(f, "move pool {name} to {} of {size}", nodes(count))
            }
            Self::Shrink { name, count, .. } => write!(f, "shrink pool {name} to {}", nodes(count)),
            Self::Delete { name } => write!(f, "delete pool {name}"),
        }
    }
}

/// One plan for each step. Those after a blocked step are planned without it.
pub fn plan_steps(
    cluster: &Cluster,
    inventory: &Inventory,
    steps: &[PoolStep],
    options: &Options,
) -> Result<Vec<Plan>, PoolError> {
    let mut state = State { cluster: cluster.duplicate(), inventory: inventory.clone(), options };
    let mut plans = Vec::new();
    for step in steps {
        let plan = state.plan(step)?;
        if plan.verdict() != Verdict::Blocked {
            state.assume(step, &plan)?;
        }
        plans.push(plan);
    }
    Ok(plans)
}

/// Puts the pods that the plan moves where it expects their replacements, and drops those that it removes.
pub fn assume_moves(snapshot: &mut Snapshot, plan: &Plan) {
    let drains = plan.changes.iter().filter_map(|change| match change {
        Change::Drain(drain) => Some(&drain.pods),
        _ => None,
    });
    let moves = drains.flatten().filter(|pod| pod.moves());
    let moves: BTreeMap<_, _> = moves.map(|pod| (pod.pod.as_str(), &pod.node)).collect();
    snapshot.pods.retain_mut(|pod| match moves.get(&*pod.key()) {
        Some(Some(node)) => {
            pod.spec.node_name.clone_from(node);
            true
        }
        Some(None) => false,
        None => true,
    });
}

struct State<'a> {
    cluster: Cluster,
    inventory: Inventory,
    options: &'a Options,
}

impl State<'_> {
    fn plan(&self, step: &PoolStep) -> Result<Plan, PoolError> {
        let Self { cluster, inventory, options } = self;
        match step.clone() {
            PoolStep::Add { name, like, size, count, bounds } => {
                let Pool { labels, taints, mode, .. } = inventory.pool(&like)?.clone();
                let addition = Addition {
                    name,
                    like: Some(like),
                    size: Some(size),
                    count: Some(count),
                    bounds,
                    labels,
                    taints,
                    mode: mode.unwrap_or(Mode::User),
                    shares_stack: false,
                };
                super::add(cluster, inventory, &addition)
            }
            PoolStep::Grow { name, count, bounds } | PoolStep::Shrink { name, count, bounds } => {
                let own = inventory.pool(&name)?.settings.bounds;
                let bounds = bounds.or(own.filter(|it| it.min < it.max));
                let bounds = bounds.map(|bounds| bounds.including(count));
                super::scale(cluster, inventory, &name, (Some(count), bounds), options)
            }
            PoolStep::Migrate { name, size, count, copy, keeps_name } => {
                let (copy, count) = (Some(copy), Some(count));
                let replacement =
                    Replacement { size, name: copy, keeps_name, count, ..Replacement::default() };
                let migration = Migration {
                    pool: name,
                    destination: Destination::InstanceType(replacement),
                    drain_options: (*options).clone(),
                    ..Migration::default()
                };
                super::migrate(cluster, inventory, &migration)
            }
            PoolStep::Delete { name } => super::delete(cluster, inventory, &name, options),
        }
    }

    fn assume(&mut self, step: &PoolStep, plan: &Plan) -> Result<(), PoolError> {
        match step {
            PoolStep::Add { name, like, size, count, .. } => {
                self.add_nodes(like, name, size, *count)?;
                let like = self.inventory.pool(like)?.clone();
                self.inventory.pools.push(Pool { name: name.clone(), ..like });
            }
            PoolStep::Grow { name, count, .. } => {
                let Pool { size, count: present, .. } = self.inventory.pool(name)?.clone();
                self.add_nodes(name, name, &size, count.saturating_sub(present))?;
            }
            PoolStep::Migrate { name, size, count, copy, .. } => {
                self.add_nodes(name, copy, size, *count)?;
            }
            PoolStep::Shrink { .. } => {}
            PoolStep::Delete { name } => self.inventory.pools.retain(|pool| pool.name != *name),
        }
        let snapshot = &mut self.cluster.snapshot;
        assume_moves(snapshot, plan);
        let drains = plan.changes.iter().filter(|change| matches!(change, Change::Drain(_)));
        let gone: BTreeSet<_> = drains.map(|drain| &drain.object().name).collect();
        snapshot.nodes.retain(|name, _| !gone.contains(name));
        snapshot.pods.retain(|pod| !gone.contains(&pod.spec.node_name));
        Ok(())
    }

    /// With their DaemonSet pods, and named as a migration's plan names them.
    fn add_nodes(
        &mut self,
        like: &str,
        name: &str,
        size: &str,
        count: u32,
    ) -> Result<(), PoolError> {
        let source = SourcePool::new(
            &self.cluster,
            &self.inventory,
            self.inventory.pool(like)?,
            self.options,
        );
        let templates = source.sizing(&source.capacity(size), name).templates;
        let snapshot = &mut self.cluster.snapshot;
        let daemons = snapshot.workloads.iter().filter(|it| it.adapter.replicas.is_per_node());
        let daemons: Vec<_> = daemons.map(PodFactory::of_daemon_set).collect();
        for (number, template) in (1..=count).zip(templates.iter().cycle()) {
            let name = template.add_node(snapshot, format!("{name}-new-{number}")).name;
            let Some(node) = snapshot.nodes.get_mut(&name) else { continue };
            // They would make it a machine of the pool that it was modelled on.
            node.spec.provider_id.clear();
            node.metadata.annotations = <_>::default();
            let pods: Vec<_> = daemons.iter().filter_map(|it| it.daemon_pod(node)).collect();
            for mut pod in pods {
                pod.spec = with_default_resources(snapshot, &pod.metadata.namespace, pod.spec);
                pod.spec.node_name.clone_from(&name);
                snapshot.pods.push(pod);
            }
        }
        Ok(())
    }
}
