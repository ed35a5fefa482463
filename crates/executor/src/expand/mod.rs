//! Expands PersistentVolumeClaims and StatefulSets' volumeClaimTemplates.
//!
//! An object is backed up before it is deleted, and the backup stays until it has been recreated.

mod backup;
mod claims;
mod dependents;
mod dry_run;
mod monitor;
mod orphaned;
mod restart;
mod stateful_set;

use std::time::Duration;

use refit_client::{ApiError, Permission};
use refit_model::Kind;
use refit_model::expand::Task;
use refit_model::journal::Saved;
use refit_model::plan::{Finding, TaskSpec};

pub(crate) use self::orphaned::OrphanedObjects;
use self::stateful_set::StatefulSetReplacer;
use crate::context::{Context, Direction, Failure, within};
use crate::task::{DryRun, Execute};

/// Recreates, unchanged, every object that the journal has a backup of.
pub(crate) async fn restore(context: &Context<'_>) -> Result<(), Failure> {
    restart::abandon(context).await?;
    for entry in context.journal(|journal| journal.saved.clone()).values() {
        if let Saved::StatefulSet(copy) = entry {
            StatefulSetReplacer { context, name: copy.name() }.recreate(&<_>::default()).await?;
        }
    }
    Ok(())
}

impl Execute for Task {
    fn permissions(&self) -> Vec<Permission> {
        dry_run::permissions(self)
    }

    async fn verify(&self, context: &Context<'_>) -> Result<Option<Finding>, Failure> {
        let change = match self {
            Task::Claims { claims, .. } => claims::change_since(context, claims).await?,
            Task::Templates { set, templates } => {
                StatefulSetReplacer { context, name: set }.change_since(templates).await?
            }
            Task::Abandon(_) => None,
        };
        Ok(change.map(|how| Finding::stale(self.object(&context.namespace), &how)))
    }

    async fn run(&self, context: &Context<'_>, direction: Direction) -> Result<(), Failure> {
        match (self, direction) {
            (Task::Claims { claims, allow_restart, .. }, _) => {
                for step in self.describe(&context.namespace) {
                    let Some(growth) = claims.get(&step.object.name) else { continue };
                    context.begin_step(step.object.clone(), step.description);
                    claims::request(context, &step.object.name, growth).await?;
                }
                restart::finish_interrupted(context, claims).await?;
                monitor::wait_for_expansion(context, claims, *allow_restart).await
            }
            (Task::Templates { set, templates }, _) => {
                let object =
                    refit_model::ObjectRef::new(Kind::StatefulSet, &context.namespace, set);
                context.begin_step(object, "replace it, leaving its pods and claims".to_owned());
                StatefulSetReplacer { context, name: set }.replace(templates).await
            }
            (Task::Abandon(abandoned), Direction::Back { timeout, is_forced }) => {
                match within(context, timeout, restore(context)).await {
                    Err(failure) if is_forced => context.note_problem(format!(
                        "what it had taken away is not back ({failure}); the copy is in secret/{}",
                        backup::secret_name(context)
                    )),
                    restored => restored?,
                }
                match &**abandoned {
                    Task::Claims { claims, .. } => {
                        monitor::remove_sync_annotations(context).await?;
                        claims::note_raised_requests(context, claims).await
                    }
                    _ => Ok(()),
                }
            }
            (Task::Abandon(_), Direction::Forward) => restore(context).await,
        }
    }

    fn permissions_to_start(&self) -> Vec<Permission> {
        dry_run::backup_permissions(self)
    }

    async fn dry_run(&self, on: &DryRun<'_>) -> Result<Vec<Finding>, ApiError> {
        dry_run::dry_run(on.api, on.namespace, self).await
    }

    async fn suspend(&self, context: &Context<'_>, timeout: Duration) -> Result<(), Failure> {
        within(context, timeout, restore(context)).await
    }
}
