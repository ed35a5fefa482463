//! Drains a pool's nodes, by a plan that is made when their replacements are there to be seen.

use std::collections::BTreeSet;
use std::time::Duration;

use refit_client::SnapshotLoader;
use refit_model::drain::{self as model, Options};
use refit_model::journal::{Saved, SchedulerSettings};
use refit_model::objects::Node;
use refit_model::plan::{Task, TaskSpec, Verdict};
use refit_model::pool::Nodes;
use refit_model::snapshot::Snapshot;

use super::client::Target;
use crate::context::{Context, Direction, Failure, within};
use crate::drain;

/// There is only ever one.
const KEY: &str = "drain";

/// The pool may gain a node, or a node a pod, while it is being drained.
const MOST_ROUNDS: usize = 3;

/// Gives back whatever a drain under way has detached. The nodes stay cordoned, and a `resume` plans anew.
pub(crate) async fn pause(context: &Context<'_>, patience: Duration) -> Result<(), Failure> {
    let Some(Saved::Drain(task)) = context.saved(KEY) else { return Ok(()) };
    within(context, patience, drain::pause(context, &task)).await?;
    context.forget(KEY).await
}

pub(super) fn names(nodes: &[Node]) -> BTreeSet<String> {
    nodes.iter().map(|node| node.metadata.name.clone()).collect()
}

impl Target<'_> {
    /// The cluster as it is now, and the scheduler settings that the operation was planned with.
    pub(super) async fn planning_input(&self) -> Result<(Snapshot, SchedulerSettings), Failure> {
        let snapshot = SnapshotLoader::new(&self.context.api).await?.read_cluster().await?;
        Ok((snapshot, self.context.journal(|journal| journal.scheduler.clone())))
    }

    /// Why the nodes could not be taken away now, if they could not.
    pub(super) async fn occupant(
        &self,
        nodes: &[Node],
        moving: &Options,
    ) -> Result<Option<String>, Failure> {
        if let Some(node) = nodes.iter().find(|node| !node.spec.unschedulable) {
            return Ok(Some(format!("node {} is not cordoned", node.metadata.name)));
        }
        let pods = drain::pods_on_nodes(self.context, nodes.iter().map(|node| &node.metadata.name))
            .await?;
        let pod = pods.iter().find(|pod| !drain::has_left(pod, moving.eviction));
        Ok(pod.map(|pod| format!("pod {} is on node {}", pod.key(), pod.spec.node_name)))
    }

    pub(super) async fn empty(&self, which: &Nodes, moving: &Options) -> Result<(), Failure> {
        let context = self.context;
        for round in 0.. {
            if let Some(Saved::Drain(task)) = context.saved(KEY) {
                drain::run(context, &task, Direction::Forward).await?;
                context.forget(KEY).await?;
            }
            let nodes = self.nodes(which).await?;
            match self.occupant(&nodes, moving).await? {
                None => {
                    if self.reference.is_none() {
                        context.note(self.how_to_delete(&nodes));
                    }
                    break;
                }
                Some(occupant) if round == MOST_ROUNDS => {
                    return Err(self.failure(format!("it does not stay empty: {occupant}")));
                }
                Some(_) => self.plan_drain(&names(&nodes), moving).await?,
            }
        }
        Ok(())
    }

    async fn plan_drain(&self, nodes: &BTreeSet<String>, moving: &Options) -> Result<(), Failure> {
        let (snapshot, settings) = self.planning_input().await?;
        let plan = self
            .context
            .replanner
            .plan_drain(snapshot, settings, nodes, moving)
            .map_err(|problem| self.failure(problem))?;
        if plan.verdict() == Verdict::Blocked {
            let blockers = plan.findings.blockers.iter().map(|found| {
                format!(
                    "{} in {}: {} ({})",
                    found.object, found.object.namespace, found.message, found.fix
                )
            });
            return Err(self.failure(format!(
                "its drain is blocked by {}",
                refit_model::words::list(blockers)
            )));
        }
        for task in plan.operations.into_iter().flat_map(|operation| operation.tasks) {
            if let Task::Drain(task) = task {
                self.context.save(KEY, Saved::Drain(task)).await?;
            }
        }
        Ok(())
    }

    pub(super) async fn uncordon(
        &self,
        which: &Nodes,
        direction: Direction,
    ) -> Result<(), Failure> {
        let context = self.context;
        if let Some(Saved::Drain(task)) = context.saved(KEY) {
            drain::run(context, &task.reversed(), direction).await?;
            context.forget(KEY).await?;
        }
        let nodes = names(&self.nodes(which).await?);
        let release =
            model::Task::Release { nodes, destinations: BTreeSet::new(), operation: None };
        drain::run(context, &release, direction).await
    }

    fn how_to_delete(&self, nodes: &[Node]) -> String {
        let name = self.name;
        let has = |key: &str| {
            nodes
                .iter()
                .any(|node| node.metadata.label(key).or(node.metadata.annotation(key)).is_some())
        };
        let command = if has("cluster.x-k8s.io/machine") {
            format!("kubectl delete machinedeployment {name}")
        } else if has("kubernetes.azure.com/agentpool") || has("agentpool") {
            format!(
                "az aks nodepool delete --resource-group GROUP --cluster-name CLUSTER --name {name}"
            )
        } else if has("eks.amazonaws.com/nodegroup") {
            format!("aws eks delete-nodegroup --cluster-name CLUSTER --nodegroup-name {name}")
        } else if has("alpha.eksctl.io/nodegroup-name") {
            format!("eksctl delete nodegroup --cluster CLUSTER --name {name}")
        } else if has("cloud.google.com/gke-nodepool") {
            format!("gcloud container node-pools delete {name} --cluster CLUSTER")
        } else if has("karpenter.sh/nodepool") {
            format!("kubectl delete nodepool {name}")
        } else {
            return format!("pool {name} is empty, and can be deleted at its provider");
        };
        format!("pool {name} is empty; to delete it: {command}")
    }
}
