//! Plans the work on node pools: a change of machine size, and adding, scaling and deleting.

mod alternatives;
mod batches;
mod checks;
mod cloud_limits;
mod evaluation;
mod inventory;
mod lifecycle;
mod migrate;
mod node_count;
mod proposals;
mod repoint;
mod sequence;
mod size_checks;
mod sizing;

pub use alternatives::{Alternatives, size_of};
pub use inventory::{Inventory, list};
pub use lifecycle::{Addition, add, delete, nodes_to_remove, scale};
pub use migrate::{Destination, Migration, Replacement, migrate};
pub use repoint::source_edits;
pub use sequence::{PoolStep, assume_moves, plan_steps};
pub use sizing::nodes_needed;

pub(crate) use self::checks::unknown_size;
pub(crate) use self::inventory::usage_of;
pub(crate) use self::sizing::{Outcome, Sizing};

use std::collections::BTreeSet;

use refit_model::drain::Options;
use refit_model::plan::{self, NODE_NAMESPACE, Plan};
use refit_model::pool::{Action, AutoscalingLimits, Nodes, Pool, Settings, Task};

use crate::drain;
use crate::simulator::{Cluster, SimulatorError};

/// Bad input for a plan on a pool.
#[derive(Debug, thiserror::Error)]
pub enum PoolError {
    #[error("there is no pool {name} (there is {known}){hint}")]
    NotFound { name: String, known: String, hint: String },
    #[error("there is no pool to copy settings from; name one with --like")]
    NoSource,
    #[error("a count of {0} is outside the bounds {1}")]
    OutsideBounds(u32, AutoscalingLimits),
    #[error("a count of {0} is outside its bounds, {1}; give others with --min and --max")]
    OutsideOwnBounds(u32, AutoscalingLimits),
    #[error("pool {name} cannot lose {loss} of its {count} nodes")]
    TooFewNodes { name: String, loss: u64, count: u32 },
    #[error("pool {0} cannot move onto itself; name another")]
    SamePool(String),
    #[error(transparent)]
    Simulator(#[from] SimulatorError),
}

impl Inventory {
    pub(crate) fn add_task(&self, plan: &mut Plan, pool: &str, action: Action) {
        if !matches!(action, Action::Configure { from, to } if from == to) {
            let task = Task { cloud: self.cloud.clone(), pool: pool.to_owned(), action };
            plan.add_task(NODE_NAMESPACE, plan::Task::Pool(task));
        }
    }

    /// Adds the task that keeps other autoscalers from changing the pool.
    fn add_freeze(&self, plan: &mut Plan, pool: &Pool) {
        if self.cloud.is_some() {
            self.add_task(
                plan,
                &pool.name,
                Action::Configure { from: pool.settings, to: Settings::FROZEN },
            );
        }
    }

    fn add_untagging(&self, plan: &mut Plan, pool: &str) {
        if self.cloud.is_some() {
            self.add_task(plan, pool, Action::Untag);
        }
    }

    fn add_drain(&self, plan: &mut Plan, pool: &Pool, drain_options: &Options) {
        self.add_task(
            plan,
            &pool.name,
            Action::Drain {
                nodes: Nodes::All(self.label.clone()),
                drain_options: drain_options.clone(),
            },
        );
    }

    fn add_deletion(&self, plan: &mut Plan, pool: &Pool) {
        self.add_task(plan, &pool.name, Action::Remove { nodes: Nodes::All(self.label.clone()) });
    }
}

/// A drain's predictions and findings, without its tasks. The executor plans those when it gets there.
fn predict_drain(
    cluster: &Cluster,
    nodes: &BTreeSet<String>,
    options: &Options,
) -> Result<Plan, PoolError> {
    Ok(as_forecast(drain::plan(cluster.duplicate(), nodes, options)?))
}

fn as_forecast(drain: Plan) -> Plan {
    Plan { forecast: drain.operations, operations: Vec::new(), ..drain }
}
