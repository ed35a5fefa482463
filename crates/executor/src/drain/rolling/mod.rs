//! Drains nodes in turn, runs a command on each while it is empty, and returns it to service.
//!
//! From the moment that its command may have started, a node is uncordoned only once it is seen to
//! be back. No failure, interrupt or abort lifts that cordon.

mod command;
mod node_return;
mod turn;

use std::collections::BTreeSet;
use std::time::Duration;

use futures::future::try_join_all;
use refit_client::{ApiError, Permission};
use refit_model::drain::{NodeStage, RollingProgress, RollingTask, Task};
use refit_model::journal::Saved;
use refit_model::objects::Node;
use refit_model::plan::Finding;
use refit_model::{Kind, words};

pub use self::command::NodeCommand;
use self::turn::Turn;
use super::{DRAIN_KEY, dry_run, nodes};
use crate::context::{Context, Direction, Failure, within};
use crate::task::{DryRun, Execute};

/// How long a stopping operation waits to learn how a running command ends.
const COMMAND_GRACE: Duration = Duration::from_secs(30);

impl Execute for RollingTask {
    fn permissions(&self) -> Vec<Permission> {
        let mut permissions = super::permissions_everywhere();
        let heartbeats = Permission::on_subresource("get", Kind::Lease, "");
        permissions.push(heartbeats.within(node_return::HEARTBEAT_NAMESPACE));
        if self.options.eviction.bypasses_budgets {
            permissions.push(Permission::on_subresource("delete", Kind::Pod, "").within(""));
        }
        permissions
    }

    async fn dry_run(&self, on: &DryRun<'_>) -> Result<Vec<Finding>, ApiError> {
        Ok(dry_run::dry_run_rolling(on.api, self).await)
    }

    async fn verify(&self, context: &Context<'_>) -> Result<Option<Finding>, Failure> {
        let nodes: Vec<Node> = context.list(Kind::Node).await?;
        let existing: BTreeSet<&String> = nodes.iter().map(|node| &node.metadata.name).collect();
        let deleted = self.nodes_from(0).find(|name| !existing.contains(name));
        Ok(deleted.map(|name| Finding::stale(Self::object(), &format!("node {name} was deleted"))))
    }

    async fn run(&self, context: &Context<'_>, direction: Direction) -> Result<(), Failure> {
        match direction {
            Direction::Forward => Box::pin(run_turns(context, self)).await?,
            Direction::Back { .. } => Box::pin(give_up(context, self, direction)).await?,
        }
        // This is stored together with the final phase, or a crash would start all over.
        context.journal(|journal| journal.saved.remove(RollingProgress::KEY));
        Ok(())
    }

    /// Leaves nothing in the cluster but the nodes under maintenance.
    async fn suspend(&self, context: &Context<'_>, timeout: Duration) -> Result<(), Failure> {
        let running = context.node_command.map(NodeCommand::running).unwrap_or_default();
        try_join_all(running.into_iter().map(async |(name, exit)| {
            context.pod_waits(&name, "waiting a moment for the command to end".to_owned());
            let Ok(status) = tokio::time::timeout(COMMAND_GRACE, exit).await else {
                context.pod_finished(&name, "the command is left running");
                return Ok(());
            };
            turn::record_exit(context, &name, status).await.map(drop)
        }))
        .await?;
        let held = progress(context).under_maintenance();
        let rest = self.nodes_from(0).filter(|name| !held.contains(*name));
        let direction = Direction::Back { timeout, is_forced: false };
        Box::pin(release(context, rest.cloned().collect(), direction)).await?;
        held.iter().for_each(|name| context.pod_finished(name, "stays cordoned"));
        Ok(())
    }
}

async fn run_turns(context: &Context<'_>, task: &RollingTask) -> Result<(), Failure> {
    for name in context.node_command.iter().flat_map(|command| &command.skipped) {
        command::wait_for_orphan(context, name).await?;
        turn::set_stage(context, name, NodeStage::CommandSucceeded).await?;
    }
    let first = progress(context).turn;
    let later = task.nodes_from(first.saturating_add(1)).cloned().collect();
    nodes::protect_and_taint(context, task.nodes_from(0), &later).await?;
    for (index, names) in task.turns.iter().enumerate().skip(first) {
        let heading = format!("turn {} of {}: {}", index + 1, task.turns.len(), words::list(names));
        context.begin_step(RollingTask::object(), heading);
        within(context, task.maintenance.turn_timeout(), Turn { context, task }.run(names)).await?;
        let next = RollingProgress { turn: index + 1, ..RollingProgress::default() };
        update_progress(context, |progress| *progress = next).await?;
    }
    nodes::release(context, task.nodes_from(0), Some(&context.id)).await
}

async fn give_up(
    context: &Context<'_>,
    task: &RollingTask,
    direction: Direction,
) -> Result<(), Failure> {
    let progress = progress(context);
    let held = progress.under_maintenance();
    nodes::disown_cordons(context, held.iter()).await?;
    release(context, task.nodes_from(0).cloned().collect(), direction).await?;
    for name in &held {
        nodes::note_maintenance(context, name);
    }
    let left = task.nodes_from(progress.turn).filter(|name| progress.stage(name).is_none());
    let left: Vec<&str> = left.map(String::as_str).collect();
    if !left.is_empty() {
        context.note(format!("the nodes that were not reached: {}", left.join(",")));
    }
    Ok(())
}

/// Ends the drain under way, and removes all that the operation has set on the `nodes`.
async fn release(
    context: &Context<'_>,
    nodes: BTreeSet<String>,
    direction: Direction,
) -> Result<(), Failure> {
    let destinations = &saved_destinations(context) - &progress(context).under_maintenance();
    Task::Release { destinations: &destinations - &nodes, nodes, operation: None }
        .run(context, direction)
        .await?;
    context.forget(DRAIN_KEY).await
}

fn saved_destinations(context: &Context<'_>) -> BTreeSet<String> {
    match context.saved(DRAIN_KEY) {
        Some(Saved::Drain(Task::Move { destinations, .. })) => destinations,
        _ => BTreeSet::new(),
    }
}

fn progress(context: &Context<'_>) -> RollingProgress {
    context.journal(|journal| journal.rolling_progress())
}

/// In memory, until the journal's next write.
fn set_progress(context: &Context<'_>, progress: RollingProgress) {
    let key = RollingProgress::KEY.to_owned();
    context.journal(|journal| journal.saved.insert(key, Saved::Rolling(progress)));
}

/// Returns once the change is in the cluster.
async fn update_progress(
    context: &Context<'_>,
    change: impl FnOnce(&mut RollingProgress),
) -> Result<(), Failure> {
    let mut progress = progress(context);
    change(&mut progress);
    set_progress(context, progress);
    context.store().await
}
