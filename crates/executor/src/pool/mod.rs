//! Executes the tasks on node pools.
//!
//! Nodes are deleted only just after they were seen to be empty, and a pool counts as this operation's
//! only if it carries the operation's ID. So any step can be repeated, from any machine.

mod client;
mod drain;
mod grow;
mod load_balancers;
mod named_nodes;
mod remove;
mod repoint;

pub(crate) use client::lost_credentials;
pub(crate) use drain::pause;
pub(crate) use named_nodes::{drain_nodes, exclude_nodes, spare_nodes};
pub(crate) use remove::review;

use std::time::Duration;

use refit_client::{ApiError, Permission};
use refit_model::plan::{Finding, TaskSpec};
use refit_model::pool::{self, Action, Nodes, Task};

use self::client::NodePoolClient;
use crate::context::{Context, Direction, Failure, within};
use crate::task::{DryRun, Execute};

async fn run_action(
    client: &NodePoolClient<'_>,
    action: &Action,
    direction: Direction,
) -> Result<(), Failure> {
    match action {
        Action::Configure { to, .. } => client.configure(*to).await,
        Action::Create { spec, .. } => client.create(spec).await,
        Action::Discard { drain_options } => client.discard(drain_options).await,
        Action::Grow { count } | Action::GrowBatch { count } => client.grow(*count).await,
        Action::Untag => client.untag().await,
        Action::Cordon => client.cordon().await,
        Action::Repoint(step) => {
            if direction == Direction::Forward {
                client.await_copy().await?;
            }
            repoint::run(client.context, step, direction).await
        }
        Action::Fit { source, min_count, drain_options } => {
            client.fit(source, *min_count, drain_options).await
        }
        Action::Drain { nodes, drain_options } => {
            client.await_copy().await?;
            client.drain(nodes, drain_options).await
        }
        Action::Uncordon { nodes } => client.uncordon(nodes, direction).await,
        Action::Remove { nodes } => client.remove(nodes, true).await,
        Action::CancelRemoval { nodes } => client.cancel_removal(nodes).await,
        Action::Noop => Ok(()),
    }
}

impl Execute for Task {
    fn permissions(&self) -> Vec<Permission> {
        match &self.action {
            Action::Repoint(step) => repoint::permissions(step),
            Action::Drain { .. } | Action::Remove { .. } => crate::drain::permissions_everywhere(),
            _ => Permission::to(&["list"], refit_model::Kind::Node)
                .into_iter()
                .map(|right| right.within(""))
                .collect(),
        }
    }

    async fn dry_run(&self, on: &DryRun<'_>) -> Result<Vec<Finding>, ApiError> {
        let Action::Repoint(step) = &self.action else { return Ok(Vec::new()) };
        Ok(repoint::dry_run(on.api, step).await?.into_iter().collect())
    }

    /// Only the first task on each pool or workload is checked, as the others build on it.
    async fn verify(&self, context: &Context<'_>) -> Result<Option<Finding>, Failure> {
        if let Action::Repoint(step) = &self.action {
            let is_same = |other: &&Self| matches!(&other.action, Action::Repoint(it) if it.object() == step.object());
            if context.journal(|journal| journal.pool_tasks().find(is_same) == Some(self)) {
                return repoint::verify(&context.api, step).await;
            }
            return Ok(None);
        }
        let is_first = context.journal(|journal| {
            journal.pool_tasks().find(|other| other.pool == self.pool) == Some(self)
        });
        if !is_first || self.cloud.is_none() {
            return Ok(None);
        }
        let change = match (&self.action, NodePoolClient::of(context, self).find().await?) {
            (Action::Create { .. }, found) => found.map(|_| "a pool of this name has been created"),
            (_, None) => Some("it has been deleted"),
            (Action::Configure { from, .. }, Some(pool)) => {
                (pool.settings != *from).then_some("its bounds have been changed")
            }
            _ => None,
        };
        Ok(change.map(|how| Finding::stale(pool::object(&self.pool), how)))
    }

    async fn run(&self, context: &Context<'_>, direction: Direction) -> Result<(), Failure> {
        for step in self.describe(&context.namespace) {
            context.begin_step(step.object, step.description);
        }
        let client = NodePoolClient::of(context, self);
        let Direction::Back { timeout, is_forced } = direction else {
            return run_action(&client, &self.action, direction).await;
        };
        let (client, mut action) = (NodePoolClient { is_forced, ..client }, &self.action);
        if is_forced && matches!(action, Action::Discard { .. }) {
            context.note_problem(format!(
                "pool {} is left as it is, with whatever runs on it",
                self.pool
            ));
            action = &Action::Uncordon { nodes: Nodes::All(None) };
        }
        // A provider is slow, so a short `--timeout` does not apply here.
        let Err(failure) = within(
            context,
            timeout.max(self.default_timeout()),
            run_action(&client, action, direction),
        )
        .await
        else {
            return Ok(());
        };
        pause(context, timeout).await?;
        if !is_forced {
            return Err(failure);
        }
        context.note_problem(format!("pool {}: {failure}", self.pool));
        Ok(())
    }

    async fn suspend(&self, context: &Context<'_>, timeout: Duration) -> Result<(), Failure> {
        pause(context, timeout).await
    }
}
