//! Carries out the growth of claims and of claim templates.
//!
//! Nothing is deleted before its copy is saved, and a copy is dropped only once its object is back.

mod claims;
mod copies;
mod dependents;
mod dry_run;
mod follow;
mod orphans;
mod restart;
mod stateful_set;

use std::time::Duration;

use refit_client::{ApiError, Permission};
use refit_model::Kind;
use refit_model::expand::Task;
use refit_model::journal::Saved;
use refit_model::plan::{Finding, TaskSpec};

use self::stateful_set::Set;
use crate::context::{Context, Direction, Failure, within};
use crate::task::{DryRun, Execute};

/// Returns a blocker if the task's objects are no longer as the plan saw them.
async fn verify(context: &Context<'_>, task: &Task) -> Result<Option<Finding>, Failure> {
    let change = match task {
        Task::Claims { claims, .. } => claims::change_since(context, claims).await?,
        Task::Templates { set, templates } => {
            Set { context, name: set }.change_since(templates).await?
        }
        Task::Abandon(_) => None,
    };
    Ok(change.map(|how| Finding::stale(task.object(&context.namespace), &how)))
}

async fn run(context: &Context<'_>, task: &Task, direction: Direction) -> Result<(), Failure> {
    match (task, direction) {
        (Task::Claims { claims, allow_restart, .. }, _) => {
            for step in task.describe(&context.namespace) {
                let Some(growth) = claims.get(&step.object.name) else { continue };
                context.begin_step(step.object.clone(), step.description);
                claims::request(context, &step.object.name, growth).await?;
            }
            restart::finish_earlier(context, claims).await?;
            follow::to_the_end(context, claims, *allow_restart).await
        }
        (Task::Templates { set, templates }, _) => {
            let object = refit_model::ObjectRef::new(Kind::StatefulSet, &context.namespace, set);
            context.begin_step(object, "replace it, leaving its pods and claims".to_owned());
            Set { context, name: set }.replace(templates).await
        }
        (Task::Abandon(task), Direction::Back { patience, is_forced }) => {
            match within(context, patience, restore(context)).await {
                Err(failure) if is_forced => context.note_problem(format!(
                    "what it had taken away is not back ({failure}); the copy is in secret/{}",
                    copies::secret_name(context)
                )),
                restored => restored?,
            }
            match &**task {
                Task::Claims { claims, .. } => {
                    follow::remove_nudges(context).await?;
                    claims::note_what_stays(context, claims).await
                }
                _ => Ok(()),
            }
        }
        (Task::Abandon(_), Direction::Forward) => restore(context).await,
    }
}

/// Brings back, as it was, whatever the journal holds a copy of.
pub(crate) async fn restore(context: &Context<'_>) -> Result<(), Failure> {
    restart::abandon(context).await?;
    for entry in context.journal(|journal| journal.saved.clone()).values() {
        if let Saved::StatefulSet(copy) = entry {
            Set { context, name: copy.name() }.put_back(&<_>::default()).await?;
        }
    }
    Ok(())
}

impl Execute for Task {
    fn permissions(&self) -> Vec<Permission> {
        dry_run::permissions(self)
    }

    async fn verify(&self, context: &Context<'_>) -> Result<Option<Finding>, Failure> {
        verify(context, self).await
    }

    async fn run(&self, context: &Context<'_>, direction: Direction) -> Result<(), Failure> {
        run(context, self, direction).await
    }

    fn permissions_to_start(&self) -> Vec<Permission> {
        dry_run::rights_to_copy(self)
    }

    async fn dry_run(&self, on: &DryRun<'_>) -> Result<Vec<Finding>, ApiError> {
        dry_run::dry_run(on.api, on.namespace, self).await
    }

    async fn suspend(&self, context: &Context<'_>, timeout: Duration) -> Result<(), Failure> {
        within(context, timeout, restore(context)).await
    }
}
