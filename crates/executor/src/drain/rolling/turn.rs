//! One turn of a rolling drain: empty its nodes, run the command on each, and return them to
//! service.

use std::collections::BTreeSet;
use std::process::ExitStatus;
use std::time::Duration;

use futures::future::join_all;
use refit_client::wait;
use refit_model::drain::{Group, Method, NodeProgress, NodeStage, RollingTask, Task};
use refit_model::journal::Saved;
use refit_model::objects::Node;
use refit_model::{Kind, ObjectRef, words};
use tokio::time::Instant;

use super::{command, node_return, progress, update_progress};
use crate::context::{Context, Direction, Failure};
use crate::drain::{
    DRAIN_KEY, NoPlan, dry_run, has_left, nodes, pods_on_nodes, replan, wait_for_workloads,
};
use crate::task::Execute;

/// A pod may arrive just as its node is cordoned, or tolerate the cordon.
const MAX_ROUNDS: usize = 3;

/// A blocker may pass by itself, as when a pod is unready for a moment.
const BLOCKED_TIMEOUT: Duration = Duration::from_mins(1);
const REPLAN_INTERVAL: Duration = Duration::from_secs(15);

/// What ssh exits with when it cannot connect, or loses its connection.
const SSH_ERROR: i32 = 255;

pub(super) struct Turn<'a> {
    pub context: &'a Context<'a>,
    pub task: &'a RollingTask,
}

impl Turn<'_> {
    pub(super) async fn run(&self, planned: &BTreeSet<String>) -> Result<(), Failure> {
        let (context, mut names) = (self.context, BTreeSet::new());
        for name in planned {
            match self.node(name).await? {
                Some(_) => drop(names.insert(name.clone())),
                None => context.note(format!("node {name} is gone, and was skipped")),
            }
        }
        let progress = progress(context);
        self.empty(&names.iter().filter(|it| progress.needs_command(it)).cloned().collect())
            .await?;
        // One node's failure must not abandon the others halfway.
        let results = join_all(names.iter().map(|name| self.maintain(name))).await;
        results.into_iter().collect::<Result<(), _>>()?;
        wait_for_workloads(context, &super::progress(context).workloads).await
    }

    async fn node(&self, name: &str) -> Result<Option<Node>, Failure> {
        self.context.get(Kind::Node, name).await
    }

    /// The cordon comes before the plan, so that the plan sees every pod.
    async fn empty(&self, names: &BTreeSet<String>) -> Result<(), Failure> {
        let context = self.context;
        for round in 0.. {
            self.finish_saved_drain().await?;
            nodes::cordon(context, names).await?;
            let pods = pods_on_nodes(context, names.iter()).await?;
            match pods.iter().find(|pod| !has_left(pod, self.task.options.eviction)) {
                None => break,
                Some(pod) if round == MAX_ROUNDS => {
                    let (node, pod) = (&pod.spec.node_name, pod.key());
                    return Err(Failure::Step(format!(
                        "node {node} does not stay empty: pod {pod} came despite the cordon"
                    )));
                }
                Some(_) => self.save_drain(self.plan_drain(names).await?).await?,
            }
        }
        Ok(())
    }

    async fn plan_drain(&self, names: &BTreeSet<String>) -> Result<Task, Failure> {
        let (deadline, nodes) = (Instant::now() + BLOCKED_TIMEOUT, words::list(names));
        loop {
            match replan(self.context, names, &self.task.options).await? {
                Ok(task) => {
                    let refused = Box::pin(dry_run::dry_run(&self.context.api, &task)).await;
                    if refused.is_empty() {
                        return Ok(task);
                    }
                    return Err(Failure::Step(format!("{nodes}: {}", NoPlan::Blocked(refused))));
                }
                Err(blocked @ NoPlan::Blocked(_)) if Instant::now() < deadline => {
                    self.context.pod_waits(&nodes, format!("waiting, as {blocked}"));
                    wait(REPLAN_INTERVAL, "a blocker to pass").await;
                }
                Err(problem) => return Err(Failure::Step(format!("{nodes}: {problem}"))),
            }
        }
    }

    /// Saves the drain, and in the same write the workloads that it disturbs.
    async fn save_drain(&self, mut task: Task) -> Result<(), Failure> {
        let mut progress = progress(self.context);
        if let Task::Move { groups, keeps_nodes, .. } = &mut task {
            *keeps_nodes = true;
            for group in groups {
                // An earlier drain of this turn saw the workload before it was disturbed.
                let is_known = progress.workloads.iter().any(|known| known.owner == group.owner);
                if matches!(group.method, Method::StartFirst | Method::StopFirst) && !is_known {
                    let pods = <_>::default();
                    progress.workloads.push(Group { pods, pending: 0, ..group.clone() });
                }
            }
        }
        super::set_progress(self.context, progress);
        self.context.save(DRAIN_KEY, Saved::Drain(task)).await
    }

    async fn finish_saved_drain(&self) -> Result<(), Failure> {
        let Some(Saved::Drain(task)) = self.context.saved(DRAIN_KEY) else { return Ok(()) };
        task.run(self.context, Direction::Forward).await?;
        let chosen: BTreeSet<String> = self.task.nodes_from(0).cloned().collect();
        let others = &super::saved_destinations(self.context) - &chosen;
        nodes::release(self.context, others.iter(), None).await?;
        self.context.forget(DRAIN_KEY).await
    }

    async fn maintain(&self, name: &str) -> Result<(), Failure> {
        if progress(self.context).needs_command(name) {
            if self.task.maintenance.runs_command {
                self.run_command(name).await?;
            } else {
                let before = node_return::baseline(self.context, name).await?;
                node_return::wait_for_return(self.context, name, &before, Duration::ZERO).await?;
                add_node(self.context, name, NodeProgress { stage: NodeStage::Returned, before })
                    .await?;
            }
        }
        if let Some(node) = progress(self.context).nodes.get(name)
            && node.stage != NodeStage::Returned
        {
            self.wait_for_return(name, node).await?;
        }
        nodes::uncordon(self.context, name).await?;
        if self.node(name).await?.is_some_and(|node| node.spec.unschedulable) {
            self.context.note(format!("node {name} stays cordoned, as refit did not cordon it"));
        }
        self.context.pod_finished(name, "done");
        Ok(())
    }

    async fn run_command(&self, name: &str) -> Result<(), Failure> {
        let context = self.context;
        let Some(command) = context.node_command else {
            return Err(Failure::Step("it runs a command, so give --exec again".to_owned()));
        };
        command::wait_for_orphan(context, name).await?;
        let before = node_return::baseline(context, name).await?;
        add_node(context, name, NodeProgress { stage: NodeStage::CommandStarted, before }).await?;
        nodes::begin_maintenance(context, name).await?;
        // After a laptop has slept, another process may have taken over and uncordoned the node.
        context.lease.fence().opened().await?;
        context.begin_step(ObjectRef::new(Kind::Node, "", name), "run the command".to_owned());
        context.pod_waits_quietly(name, "waiting for the command to end".to_owned());
        let status = match command.start(context, name) {
            Ok(exit) => exit.await,
            Err(error) => {
                set_stage(context, name, NodeStage::CommandFailed).await?;
                return Err(failed(name, &format!("the shell could not be started: {error}")));
            }
        };
        if record_exit(context, name, status).await? != NodeStage::CommandFailed {
            return Ok(());
        }
        let status = status.map_or("its status is unknown".to_owned(), |it| it.to_string());
        Err(failed(name, &status))
    }

    async fn wait_for_return(&self, name: &str, node: &NodeProgress) -> Result<(), Failure> {
        let (context, reboot_wait) = (self.context, self.task.maintenance.reboot_wait());
        let has_rebooted =
            node_return::wait_for_return(context, name, &node.before, reboot_wait).await?;
        let state = match (node.stage == NodeStage::CommandDisconnected, has_rebooted) {
            (true, false) => {
                set_stage(context, name, NodeStage::CommandFailed).await?;
                return Err(failed(name, &format!("exit status: {SSH_ERROR}, and no reboot")));
            }
            (true, true) => "Ready after a reboot, which cut the command's connection",
            (false, true) => "Ready after a reboot",
            (false, false) => "Ready; it did not reboot",
        };
        context.pod_finished(name, state);
        // The mark goes first, or a stop in between would give up the cordon of a finished node.
        nodes::end_maintenance(context, name).await?;
        set_stage(context, name, NodeStage::Returned).await
    }
}

pub(super) async fn record_exit(
    context: &Context<'_>,
    name: &str,
    status: Option<ExitStatus>,
) -> Result<NodeStage, Failure> {
    // ssh cannot reach a node that is down, so a later boot would say nothing about the command.
    let was_ready = progress(context).nodes.get(name).is_some_and(|node| node.before.was_ready);
    let stage = match status.and_then(|status| status.code()) {
        Some(0) => NodeStage::CommandSucceeded,
        Some(SSH_ERROR) if was_ready => NodeStage::CommandDisconnected,
        _ => NodeStage::CommandFailed,
    };
    context.node_command.inspect(|command| command.forget(name));
    set_stage(context, name, stage).await.map(|()| stage)
}

async fn add_node(context: &Context<'_>, name: &str, node: NodeProgress) -> Result<(), Failure> {
    update_progress(context, |progress| drop(progress.nodes.insert(name.to_owned(), node))).await
}

pub(super) async fn set_stage(
    context: &Context<'_>,
    name: &str,
    stage: NodeStage,
) -> Result<(), Failure> {
    update_progress(context, |progress| {
        progress.nodes.entry(name.to_owned()).and_modify(|node| node.stage = stage);
    })
    .await
}

fn failed(node: &str, why: &str) -> Failure {
    Failure::Step(format!("the command failed on {node} ({why}), so that node stays cordoned"))
}
