//! Carries out a resize, one step of its task after another.
//!
//! Pods are resized and soaked first, with nothing held, so that a process which dies leaves a
//! workload that still deploys. Rollouts are held only for the few writes that change the template.
//! Each wait between those matters: a controller that acts on a stale cache replaces the pods.

mod adopt;
mod children;
mod dry_run;
mod health;
mod held;
mod history;
mod pod;
mod pods;
mod recovery;
mod rollout;
mod workload;

pub use held::{release_hold, rollout_under_way};

use refit_client::{ApiError, Permission};
use refit_model::plan::Finding;
use refit_model::resize::{Step, Task};

use self::pods::Pods;
use self::workload::Target;
use crate::context::{Context, Direction, Failure, within};
use crate::task::{DryRun, Execute};

/// Returns a blocker if the task's objects are no longer as the plan saw them.
async fn verify(context: &Context<'_>, task: &Task) -> Result<Option<Finding>, Failure> {
    if matches!(task, Task::Held { .. } | Task::Release { .. }) {
        // It starts from wherever the pods are.
        return Ok(None);
    }
    let check = async {
        if let Some(target) = Target::of(context, task) {
            target.verify().await?;
        }
        if let Some(pods) = Pods::of(context, task, Direction::Forward) {
            pods.verify().await?;
        }
        Ok(())
    };
    match check.await {
        Err(Failure::Superseded(how) | Failure::Step(how)) => {
            Ok(Some(Finding::stale(task.object(&context.namespace), &how)))
        }
        other => other.map(|()| None),
    }
}

async fn run(context: &Context<'_>, task: &Task, direction: Direction) -> Result<(), Failure> {
    let run = Run { context, task, direction, pods: Pods::of(context, task, direction) };
    if let Direction::Back { is_forced, .. } = direction {
        // First, as it needs no controller and must not wait on a step that may be stuck.
        if let Some(pods) = &run.pods {
            pods.disarm().await?;
        }
        if is_forced && !matches!(task, Task::GiveUp { .. }) {
            return run.withdraw("the abort was forced").await;
        }
        if let (Task::Revert { .. }, Some(target)) = (task, run.target()) {
            match target.expect_no_other_change().await {
                Err(Failure::Superseded(how)) => return run.withdraw(&how).await,
                checked => checked?,
            }
        }
    }
    for step in task.steps() {
        context.begin_step(task.object(&context.namespace), task.description(step));
        match (run.bounded(step).await, direction, step) {
            (Err(Failure::Superseded(how)), Direction::Back { .. }, _) => {
                return run.withdraw(&how).await;
            }
            // The old template is back and nothing is held, so the rest is the controller's work.
            (Err(Failure::Step(problem)), Direction::Back { .. }, Step::AwaitRollout) => {
                context.note_problem(problem)
            }
            (result, ..) => result?,
        }
    }
    if direction == Direction::Forward && !task.changes_template() {
        run.resize_new_pods().await?;
    }
    Ok(())
}

struct Run<'a> {
    context: &'a Context<'a>,
    task: &'a Task,
    direction: Direction,
    pods: Option<Pods<'a>>,
}

impl Run<'_> {
    fn target(&self) -> Option<Target<'_>> {
        Target::of(self.context, self.task)
    }

    /// Going forward the executor holds the deadline, and going back each pod has its own.
    async fn bounded(&self, step: Step) -> Result<(), Failure> {
        match (self.direction, step) {
            (Direction::Forward, _) | (_, Step::ResizePods(_)) => self.step(step).await,
            (Direction::Back { patience, .. }, _) => {
                within(self.context, patience, self.step(step)).await
            }
        }
    }

    async fn step(&self, step: Step) -> Result<(), Failure> {
        match (step, self.task.hold(), self.target(), &self.pods) {
            (Step::Hold, Some(hold), Some(target), _) => target.hold(hold).await,
            (Step::ResizePods(limit), _, _, Some(pods)) => pods.resize(limit).await,
            (Step::Soak(duration), _, _, Some(pods)) => health::soak(pods, duration).await,
            (Step::Adopt, Some(hold), Some(target), _) => {
                adopt::adopt(&target, hold, self.direction).await?;
                // The operator releases its hold itself, once the task is done.
                if self.task.is_operators() { self.resize_new_pods().await } else { Ok(()) }
            }
            (Step::Release, Some(hold), Some(target), _) if !self.task.changes_template() => {
                target.let_go(hold).await
            }
            (Step::Release, Some(hold), Some(target), _) => {
                target.release(hold).await?;
                self.resize_new_pods().await
            }
            (Step::RestoreTemplate, Some(hold), Some(target), _) => {
                target.hold(hold).await?;
                adopt::adopt(&target, hold, self.direction).await?;
                target.release(hold).await
            }
            (Step::ConfirmRecovery(patience), _, _, Some(pods)) => {
                recovery::confirm(pods, patience).await
            }
            // Every way back begins with it.
            (Step::Disarm, ..) => Ok(()),
            (Step::SetTemplate, _, Some(target), _) => rollout::set_template(&target).await,
            (Step::AwaitRollout, _, Some(target), _) => {
                rollout::await_rollout(&target, self.direction).await
            }
            _ => Err(Failure::Step(format!("this task has no step {step:?}"))),
        }
    }

    /// For pods that were made at the old size while the others were resized.
    async fn resize_new_pods(&self) -> Result<(), Failure> {
        let Some(pods) = self.pods.as_ref().filter(|_| self.target().is_some()) else {
            return Ok(());
        };
        match pods.resize(None).await {
            // A release that follows the finished resize replaces them anyway.
            Err(Failure::Superseded(_)) if !self.task.is_operators() => Ok(()),
            resized => resized,
        }
    }

    /// Lets go of a workload whose template is no longer ours to set.
    async fn withdraw(&self, why: &str) -> Result<(), Failure> {
        let Some(target) = self.target() else { return Ok(()) };
        let Some(workload) = target.find().await? else { return Ok(()) };
        if let Some(hold) = self.task.hold() {
            target.let_go(hold).await?;
        }
        match &self.pods {
            // With the old template nothing will roll, so the pods must follow it.
            Some(pods) if target.has_planned_template(&workload) => pods.resize(None).await,
            _ => {
                self.context.note_problem(format!(
                    "{why}, so its template is left as it is now and rolls out as usual"
                ));
                Ok(())
            }
        }
    }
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

    async fn dry_run(&self, on: &DryRun<'_>) -> Result<Vec<Finding>, ApiError> {
        dry_run::dry_run(on.api, on.snapshot, on.namespace, self, on.follows_others).await
    }
}
