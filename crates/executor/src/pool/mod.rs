//! Carries out the work on node pools.
//!
//! Nothing is deleted at a provider unless it has just been seen to be empty, and no pool is taken
//! for this operation's unless it bears its mark. So any step can be repeated, from any machine.

mod balancers;
mod client;
mod empty;
mod grow;
mod remove;

pub(crate) use client::lost_credentials;
pub(crate) use empty::pause;
pub(crate) use remove::review;

use std::time::Duration;

use refit_client::Permission;
use refit_model::plan::{Finding, TaskSpec};
use refit_model::pool::{self, Action, Nodes, Task};

use self::client::Target;
use crate::context::{Context, Direction, Failure, within};
use crate::drain;
use crate::task::Execute;

pub(crate) fn permissions(task: &Task) -> Vec<Permission> {
    match task.action {
        Action::Empty { .. } | Action::Remove { .. } => drain::permissions_everywhere(),
        _ => Permission::to(&["list"], refit_model::Kind::Node)
            .into_iter()
            .map(|right| right.within(""))
            .collect(),
    }
}

/// Returns a blocker if a pool is no longer as the plan saw it. Only the first task on each pool
/// can tell, as the others build on it.
async fn verify(context: &Context<'_>, task: &Task) -> Result<Option<Finding>, Failure> {
    let is_first = context.journal(|journal| {
        journal.pool_tasks().find(|other| other.pool == task.pool) == Some(task)
    });
    if !is_first || task.cloud.is_none() {
        return Ok(None);
    }
    let change = match (&task.action, Target::of(context, task).find().await?) {
        (Action::Create { .. }, found) => found.map(|_| "a pool of this name has been created"),
        (_, None) => Some("it has been deleted"),
        (Action::Configure { from, .. }, Some(pool)) => {
            (pool.settings != *from).then_some("its bounds have been changed")
        }
        _ => None,
    };
    Ok(change.map(|how| Finding::stale(pool::object(&task.pool), how)))
}

async fn run(context: &Context<'_>, task: &Task, direction: Direction) -> Result<(), Failure> {
    for step in task.describe(&context.namespace) {
        context.begin_step(step.object, step.description);
    }
    let target = Target::of(context, task);
    let Direction::Back { patience, is_forced } = direction else {
        return act(&target, &task.action, direction).await;
    };
    let (target, mut action) = (Target { is_forced, ..target }, &task.action);
    if is_forced && matches!(action, Action::Discard { .. }) {
        context
            .note_problem(format!("pool {} is left as it is, with whatever runs on it", task.pool));
        action = &Action::Uncordon { nodes: Nodes::All(None) };
    }
    // However short `--timeout` was, a provider takes its time.
    let Err(failure) =
        within(context, patience.max(task.default_timeout()), act(&target, action, direction))
            .await
    else {
        return Ok(());
    };
    pause(context, patience).await?;
    if !is_forced {
        return Err(failure);
    }
    context.note_problem(format!("pool {}: {failure}", task.pool));
    Ok(())
}

async fn act(target: &Target<'_>, action: &Action, direction: Direction) -> Result<(), Failure> {
    match action {
        Action::Configure { to, .. } => target.configure(*to).await,
        Action::Create { spec, .. } => target.create(spec).await,
        Action::Discard { moving } => target.discard(moving).await,
        Action::Grow { count } => target.grow(*count).await,
        Action::Fit { source, least, moving } => target.fit(source, *least, moving).await,
        Action::Empty { nodes, moving } => target.empty(nodes, moving).await,
        Action::Uncordon { nodes } => target.uncordon(nodes, direction).await,
        Action::Remove { nodes } => target.remove(nodes, true).await,
        Action::Spare { nodes } => target.unmark_for_deletion(nodes).await,
        Action::Stay => Ok(()),
    }
}

impl Execute for Task {
    fn permissions(&self) -> Vec<Permission> {
        permissions(self)
    }

    async fn verify(&self, context: &Context<'_>) -> Result<Option<Finding>, Failure> {
        verify(context, self).await
    }

    async fn run(&self, context: &Context<'_>, direction: Direction) -> Result<(), Failure> {
        run(context, self, direction).await
    }

    async fn suspend(&self, context: &Context<'_>, timeout: Duration) -> Result<(), Failure> {
        pause(context, timeout).await
    }
}
