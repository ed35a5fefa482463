//! Drains a pool's nodes. The drain is planned only now, when the new nodes exist.

use std::collections::BTreeSet;
use std::time::Duration;

use refit_client::SnapshotLoader;
use refit_model::drain::{self as model, Options};
use refit_model::journal::{Saved, SchedulerSettings};
use refit_model::objects::Node;
use refit_model::plan::TaskSpec;
use refit_model::pool::{Nodes, delete_command};
use refit_model::snapshot::Snapshot;

use super::client::NodePoolClient;
use crate::context::{Context, Direction, Failure, within};
use crate::drain::{self, DRAIN_KEY};
use crate::task::Execute;

/// The pool may gain a node, or a node a pod, while it is being drained.
const MAX_ROUNDS: usize = 3;

/// Reattaches the pods that the drain under way has detached. The nodes stay cordoned, and `resume`
/// plans again.
pub(crate) async fn pause(context: &Context<'_>, timeout: Duration) -> Result<(), Failure> {
    let Some(Saved::Drain(task)) = context.saved(DRAIN_KEY) else { return Ok(()) };
    within(context, timeout, drain::pause(context, &task)).await?;
    context.forget(DRAIN_KEY).await
}

pub(super) fn names(nodes: &[Node]) -> BTreeSet<String> {
    nodes.iter().map(|node| node.metadata.name.clone()).collect()
}

impl NodePoolClient<'_> {
    /// The cluster as it is now, and the scheduler settings that the operation was planned with.
    pub(super) async fn planning_input(&self) -> Result<(Snapshot, SchedulerSettings), Failure> {
        let snapshot = SnapshotLoader::new(&self.context.api).await?.read_cluster().await?;
        Ok((snapshot, self.context.journal(|journal| journal.scheduler.clone())))
    }

    /// Why the nodes cannot be deleted now, if they cannot.
    pub(super) async fn removal_blocker(
        &self,
        nodes: &[Node],
        drain_options: &Options,
    ) -> Result<Option<String>, Failure> {
        if let Some(node) = nodes.iter().find(|node| !node.spec.unschedulable) {
            return Ok(Some(format!("node {} is not cordoned", node.metadata.name)));
        }
        let pods = drain::pods_on_nodes(self.context, nodes.iter().map(|node| &node.metadata.name))
            .await?;
        let pod = pods.iter().find(|pod| !drain::has_left(pod, drain_options.eviction));
        Ok(pod.map(|pod| format!("pod {} is on node {}", pod.key(), pod.spec.node_name)))
    }

    pub(super) async fn drain(
        &self,
        which: &Nodes,
        drain_options: &Options,
    ) -> Result<(), Failure> {
        let context = self.context;
        for round in 0.. {
            if let Some(Saved::Drain(task)) = context.saved(DRAIN_KEY) {
                task.run(context, Direction::Forward).await?;
                context.forget(DRAIN_KEY).await?;
            }
            let nodes = self.nodes(which).await?;
            match self.removal_blocker(&nodes, drain_options).await? {
                None => {
                    if self.reference.is_none() && matches!(which, Nodes::All(_)) {
                        context.note(how_to_delete(self.name, &nodes));
                    }
                    break;
                }
                Some(removal_blocker) if round == MAX_ROUNDS => {
                    return Err(self.failure(format!("it does not stay empty: {removal_blocker}")));
                }
                Some(_) => self.plan_drain(&names(&nodes), drain_options).await?,
            }
        }
        Ok(())
    }

    async fn plan_drain(
        &self,
        nodes: &BTreeSet<String>,
        drain_options: &Options,
    ) -> Result<(), Failure> {
        let planned = drain::replan(self.context, nodes, drain_options).await?;
        let task = planned.map_err(|problem| self.failure(problem))?;
        self.context.save(DRAIN_KEY, Saved::Drain(task)).await
    }

    pub(super) async fn cordon(&self) -> Result<(), Failure> {
        drain::cordon(self.context, &names(&self.nodes(&Nodes::All(None)).await?)).await
    }

    pub(super) async fn uncordon(
        &self,
        which: &Nodes,
        direction: Direction,
    ) -> Result<(), Failure> {
        let context = self.context;
        if let Some(Saved::Drain(task)) = context.saved(DRAIN_KEY) {
            task.reversed().run(context, direction).await?;
            context.forget(DRAIN_KEY).await?;
        }
        let nodes = names(&self.nodes(which).await?);
        let release =
            model::Task::Release { nodes, destinations: BTreeSet::new(), operation: None };
        release.run(context, direction).await
    }
}

fn how_to_delete(pool: &str, nodes: &[Node]) -> String {
    match delete_command(pool, nodes) {
        Some(command) => format!("pool {pool} is empty; to delete it: {command}"),
        None => format!("pool {pool} is empty, and can be deleted at its provider"),
    }
}
