//! Plans the work on node pools: a change of machine size, and adding, scaling and deleting.

mod catalog;
mod image;
mod imagined;
mod inventory;
mod lifecycle;
mod migrate;
mod node_model;
mod rules;
mod sizing;

pub use imagined::HypotheticalPool;
pub use inventory::{Inventory, list};
pub use lifecycle::{Addition, add, delete, nodes_to_remove, scale};
pub use migrate::{Migration, Onto, Replacement, migrate};
pub(crate) use node_model::NodeModel;
pub use sizing::nodes_needed;

use std::collections::BTreeSet;

use refit_model::drain::Options;
use refit_model::plan::{self, NODE_NAMESPACE, Plan};
use refit_model::pool::{Action, Nodes, Pool, Settings, Task};

use crate::drain;
use crate::simulator::Cluster;

impl Inventory {
    pub(crate) fn add_task(&self, plan: &mut Plan, pool: &str, action: Action) {
        if !matches!(action, Action::Configure { from, to } if from == to) {
            let task = Task { cloud: self.cloud.clone(), pool: pool.to_owned(), action };
            plan.add_task(NODE_NAMESPACE, plan::Task::Pool(task));
        }
    }

    /// Holds the pool still, and drains it.
    fn empty(&self, plan: &mut Plan, pool: &Pool, moving: &Options) {
        if self.cloud.is_some() {
            self.add_task(
                plan,
                &pool.name,
                Action::Configure { from: pool.settings, to: Settings::FROZEN },
            );
        }
        self.add_task(
            plan,
            &pool.name,
            Action::Empty { nodes: Nodes::All(self.label.clone()), moving: moving.clone() },
        );
    }

    fn remove(&self, plan: &mut Plan, pool: &Pool) {
        self.add_task(plan, &pool.name, Action::Remove { nodes: Nodes::All(self.label.clone()) });
    }
}

/// A drain's predictions and findings. It is planned again when its time comes.
fn foresee_drain(
    cluster: &Cluster,
    nodes: &BTreeSet<String>,
    options: &Options,
) -> Result<Plan, String> {
    Ok(Plan { operations: Vec::new(), ..drain::plan(cluster.duplicate(), nodes, options)? })
}
