//! Suspends Argo CD or Flux for a change, and lets it sync again once the commit has arrived.

mod commit;
mod suspension;

pub use commit::{Checkout, CommitWait};
pub(crate) use suspension::lift;

use std::time::Duration;

use refit_client::{ApiError, Patch, Permission, ResourcePath};
use refit_model::Code;
use refit_model::gitops::{ResourceRef, Task};
use refit_model::plan::{Finding, TaskSpec};
use serde_json::json;

use crate::context::{Context, Direction, Failure, within};
use crate::task::{DryRun, Execute};

/// How long a controller's cache takes to see a write.
const WATCH_LAG: Duration = Duration::from_secs(2);

impl Execute for Task {
    /// These resources are of no [`refit_model::Kind`], so the dry run checks them.
    fn permissions(&self) -> Vec<Permission> {
        Vec::new()
    }

    async fn dry_run(&self, on: &DryRun<'_>) -> Result<Vec<Finding>, ApiError> {
        let Self::Suspend(suspension) = self else { return Ok(Vec::new()) };
        let mut blockers = Vec::new();
        for resource in suspension.targets.iter().flat_map(|it| [&it.switch, &it.reconciler]) {
            let path = ResourcePath::gitops(resource).dry_run();
            match on.api.patch(path, Patch::Merge, &json!({})).await {
                Err(error) if error.is_forbidden() => blockers.push(missing_right(resource)),
                reply => _ = reply?,
            }
        }
        Ok(blockers)
    }

    async fn verify(&self, _: &Context<'_>) -> Result<Option<Finding>, Failure> {
        Ok(None)
    }

    async fn run(&self, context: &Context<'_>, direction: Direction) -> Result<(), Failure> {
        let announce = || {
            for step in self.describe(&context.namespace) {
                context.begin_step(step.object, step.description);
            }
        };
        match (self, direction) {
            (Self::Suspend(it), Direction::Forward) => {
                announce();
                suspension::await_idle(context, it).await?;
                suspension::suspend(context, it).await
            }
            (Self::Suspend(_), Direction::Back { is_forced: true, .. }) => Ok(()),
            // What cannot be suspended any more must not keep the rollback from running.
            (Self::Suspend(it), Direction::Back { .. }) => {
                match suspension::suspend(context, it).await {
                    Err(Failure::Superseded(_)) => Ok(()),
                    other => other,
                }
            }
            (Self::AwaitCommit(_), _) if matches!(context.commit, CommitWait::Postponed) => {
                Err(Failure::Step(
                    "the cluster has the change, and its sync stays suspended until that is committed"
                        .to_owned(),
                ))
            }
            (Self::AwaitCommit(it), _) => {
                announce();
                commit::wait_and_lift(context, it).await
            }
            (Self::Lift(it), _) => {
                announce();
                within(context, self.default_timeout(), lift(context, it)).await
            }
        }
    }
}

fn missing_right(resource: &ResourceRef) -> Finding {
    let ResourceRef { kind, namespace, .. } = resource;
    let plural = format!("{}.{}", kind.plural(), kind.group());
    Finding::new(Code::MissingRight, resource.object(), "you may not patch it").fix(format!(
        "ask for a Role in {namespace} with --verb=get,patch --resource={plural}; or leave out --suspend-sync"
    ))
}
