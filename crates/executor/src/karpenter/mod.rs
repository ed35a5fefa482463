//! Changes the instance types of a Karpenter NodePool, and replaces its nodes by a drain.
//!
//! Karpenter would replace the drifted nodes itself, and evict pods before their replacements run.
//! So every step between the hold and its release keeps the hold in force, and a rollback goes on
//! past any step that fails, to reach the release.

mod launch;
mod node_pool;
mod remove;

use std::collections::BTreeSet;

use refit_client::{ApiError, Patch, Permission, ResourcePath};
use refit_model::karpenter::{self, Action, Hold, NODE_POOL_LABEL, NodeClaim, Task};
use refit_model::plan::{Finding, TaskSpec};
use refit_model::{Code, Kind};

use self::node_pool::LiveNodePool;
use crate::context::{Context, Direction, Failure, within};
use crate::task::{DryRun, Execute};
use crate::{drain, pool};

/// One task of a running migration.
struct Migration<'a> {
    context: &'a Context<'a>,
    task: &'a Task,
}

impl Execute for Task {
    fn permissions(&self) -> Vec<Permission> {
        let mut permissions = Permission::to(&["get", "patch"], Kind::NodePool);
        match self.action {
            Action::SetInstanceTypes { .. } => {
                permissions.extend(Permission::to(&["list"], Kind::NodeClaim));
            }
            Action::Launch(_) | Action::Drain { .. } | Action::Remove { .. } => {
                permissions.extend(Permission::to(&["list", "create", "delete"], Kind::NodeClaim));
                permissions.extend(drain::permissions_everywhere());
            }
            _ => {}
        }
        permissions.into_iter().map(|permission| permission.within("")).collect()
    }

    async fn dry_run(&self, on: &DryRun<'_>) -> Result<Vec<Finding>, ApiError> {
        const ID: &str = "dry-run";
        let Some(live) = LiveNodePool::read(on.api, &self.node_pool).await? else {
            return Ok(vec![Finding::not_found(karpenter::object(&self.node_pool))]);
        };
        let patch = async |body| on.api.patch(live.path().dry_run(), Patch::Merge, &body).await;
        let (what, outcome) = match &self.action {
            Action::Hold => {
                let hold = Hold::new(ID, jiff::Timestamp::now());
                ("a disruption budget of zero", patch(live.hold_patch(Some(&hold))).await)
            }
            Action::SetInstanceTypes { .. } => {
                let body = live.instance_types_patch(Some(&self.instance_types));
                ("the new instance types", patch(body).await)
            }
            Action::Launch(launch) if launch.earlier == 0 => {
                let Some(labels) = launch.nodes.first() else { return Ok(Vec::new()) };
                let name = launch::claim_name(&self.node_pool, ID, 1);
                let claim = launch::node_claim(&live, &name, &self.instance_types, labels);
                let path = ResourcePath::all(Kind::NodeClaim, None).dry_run();
                ("a NodeClaim", on.api.create(path, &claim).await)
            }
            _ => return Ok(Vec::new()),
        };
        let refusal = outcome.err().filter(|error| !error.may_pass());
        let blocker = |error| {
            let message = format!("the API server refuses {what}: {error}");
            Finding::new(Code::Refused, karpenter::object(&self.node_pool), message)
        };
        Ok(refusal.map(blocker).into_iter().collect())
    }

    async fn verify(&self, context: &Context<'_>) -> Result<Option<Finding>, Failure> {
        let Action::SetInstanceTypes { before } = &self.action else { return Ok(None) };
        let change = match LiveNodePool::read(&context.api, &self.node_pool).await? {
            None => Some("it has been deleted"),
            Some(live) => (live.typed.instance_types() != before.as_deref())
                .then_some("its instance types have been changed"),
        };
        Ok(change.map(|how| Finding::stale(karpenter::object(&self.node_pool), how)))
    }

    async fn run(&self, context: &Context<'_>, direction: Direction) -> Result<(), Failure> {
        for step in self.describe(&context.namespace) {
            context.begin_step(step.object, step.description);
        }
        let migration = Migration { context, task: self };
        let step = Box::pin(migration.run_held(direction));
        let Direction::Back { timeout, .. } = direction else { return step.await };
        let is_last = matches!(self.action, Action::Release | Action::CancelRemoval);
        match within(context, timeout, step).await {
            Err(Failure::Step(why) | Failure::Superseded(why)) if !is_last => {
                context.note_problem(why);
            }
            outcome => return outcome,
        }
        // A drain that was given up must not leave cordons or detached pods.
        context.settle().await;
        if let Err(failure) = within(context, timeout, migration.uncordon(direction)).await {
            context.note_problem(failure.to_string());
        }
        Ok(())
    }
}

impl Migration<'_> {
    async fn run_held(&self, direction: Direction) -> Result<(), Failure> {
        let needs_hold = !matches!(
            self.task.action,
            Action::Hold | Action::Release | Action::CancelRemoval | Action::Noop
        );
        if !needs_hold || matches!(direction, Direction::Back { is_forced: true, .. }) {
            return self.run(direction).await;
        }
        self.renew_hold(direction).await?;
        tokio::select! {
            outcome = self.run(direction) => outcome,
            failure = self.keep_hold(direction) => Err(failure),
        }
    }

    async fn run(&self, direction: Direction) -> Result<(), Failure> {
        match &self.task.action {
            Action::Hold => self.renew_hold(direction).await,
            Action::Release => self.release().await,
            Action::SetInstanceTypes { before } => self.set_instance_types(before.as_deref()).await,
            Action::RestoreInstanceTypes { before } => {
                self.restore_instance_types(before.as_deref()).await
            }
            Action::Launch(launch) => self.launch(launch).await,
            Action::Discard => self.discard(direction).await,
            Action::Drain { nodes } => self.drain(&self.old_claims(nodes.as_ref()).await?).await,
            Action::Uncordon => self.uncordon(direction).await,
            Action::Remove { nodes } => self.remove(nodes.as_ref()).await,
            Action::CancelRemoval => self.cancel_removal(direction).await,
            Action::Noop => Ok(()),
        }
    }

    fn label(&self) -> String {
        karpenter::object(&self.task.node_pool).to_string()
    }

    fn failure(&self, what: impl std::fmt::Display) -> Failure {
        Failure::Step(format!("{}: {what}", self.label()))
    }

    async fn claims(&self) -> Result<Vec<NodeClaim>, Failure> {
        let selector = format!("{NODE_POOL_LABEL}={}", self.task.node_pool);
        let path = ResourcePath::all(Kind::NodeClaim, None).with("labelSelector", selector);
        Ok(self.context.api.list(Kind::NodeClaim, path).await?)
    }

    async fn drain(&self, claims: &[NodeClaim]) -> Result<(), Failure> {
        let Task { node_pool, drain_options, .. } = self.task;
        Box::pin(pool::drain_nodes(self.context, node_pool, node_names(claims), drain_options))
            .await
    }

    async fn uncordon(&self, direction: Direction) -> Result<(), Failure> {
        let nodes = node_names(&self.claims().await?);
        Box::pin(pool::spare_nodes(self.context, &self.task.node_pool, nodes, direction)).await
    }
}

/// Leaves out the nodes that Karpenter is deleting already.
fn node_names(claims: &[NodeClaim]) -> BTreeSet<String> {
    let staying = claims.iter().filter(|claim| !claim.metadata.is_terminating());
    staying.map(|claim| claim.status.node_name.clone()).filter(|name| !name.is_empty()).collect()
}
