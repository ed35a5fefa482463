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
mod hpa;
mod job;
mod pod;
mod pods;
mod recovery;
mod restart;
mod rollout;
mod takeover;
mod trail;
mod workload;

pub use held::{release_hold, rollout_under_way};
pub use trail::edits_of;

use refit_client::{ApiError, Permission};
use refit_model::plan::Finding;
use refit_model::resize::{Step, Task};

use self::pods::PodResizer;
use self::workload::WorkloadPatcher;
use crate::context::{Context, Direction, Failure, within};
use crate::task::{DryRun, Execute};

impl Execute for Task {
    fn permissions(&self) -> Vec<Permission> {
        dry_run::permissions(self)
    }

    async fn dry_run(&self, on: &DryRun<'_>) -> Result<Vec<Finding>, ApiError> {
        dry_run::dry_run(on, self).await
    }

    async fn verify(&self, context: &Context<'_>) -> Result<Option<Finding>, Failure> {
        let check = async {
            match self {
                // These start from wherever the pods are.
                Self::Held { .. } | Self::Release { .. } => return Ok(()),
                Self::Job { template } => return job::get(context, template).await.map(drop),
                Self::Hpa { hpa } => return hpa::get(context, hpa).await.map(drop),
                _ => {}
            }
            if let Some(patcher) = WorkloadPatcher::of(context, self) {
                patcher.verify().await?;
            }
            if let Some(pods) = PodResizer::of(context, self, Direction::Forward) {
                pods.verify().await?;
            }
            Ok(())
        };
        match check.await {
            Err(Failure::Superseded(how) | Failure::Step(how)) => {
                Ok(Some(Finding::stale(self.object(&context.namespace), &how)))
            }
            other => other.map(|()| None),
        }
    }

    async fn run(&self, context: &Context<'_>, direction: Direction) -> Result<(), Failure> {
        let pods = PodResizer::of(context, self, direction);
        let runner = StepRunner { context, task: self, direction, pods };
        if let Direction::Back { is_forced, .. } = direction {
            // This comes first, because it needs no controller and must not wait for a stuck step.
            if let Some(pods) = &runner.pods {
                pods.cancel_pending_resizes().await?;
            }
            if is_forced && !matches!(self, Self::GiveUp { .. }) {
                return runner.release_without_revert("the abort was forced").await;
            }
            if let (Self::Revert { .. }, Some(patcher)) = (self, runner.patcher()) {
                match patcher.expect_no_other_change().await {
                    Err(Failure::Superseded(how)) => {
                        return runner.release_without_revert(&how).await;
                    }
                    checked => checked?,
                }
            }
        }
        for step in self.steps() {
            let description = match direction {
                Direction::Forward => self.description(step),
                Direction::Back { .. } => self.rollback_description(step),
            };
            context.begin_step(self.object(&context.namespace), description);
            match (Box::pin(runner.step_with_timeout(step)).await, direction, step) {
                (Err(Failure::Superseded(how)), Direction::Back { .. }, _) => {
                    return runner.release_without_revert(&how).await;
                }
                // The old template is back and nothing is held, so the rest is the controller's work.
                (Err(Failure::Step(problem)), Direction::Back { .. }, Step::AwaitRollout) => {
                    context.note_problem(problem)
                }
                (result, ..) => result?,
            }
        }
        if direction == Direction::Forward && !self.changes_template() {
            runner.resize_new_pods().await?;
        }
        // The operator records its own Event, once it has released its hold.
        if !self.uses_operator_hold() {
            trail::record_events(context, self, direction).await;
        }
        Ok(())
    }
}

struct StepRunner<'a> {
    context: &'a Context<'a>,
    task: &'a Task,
    direction: Direction,
    pods: Option<PodResizer<'a>>,
}

impl StepRunner<'_> {
    fn patcher(&self) -> Option<WorkloadPatcher<'_>> {
        WorkloadPatcher::of(self.context, self.task)
    }

    /// Going forward, the executor enforces the timeout. In a rollback each step has one, or each
    /// pod.
    async fn step_with_timeout(&self, step: Step) -> Result<(), Failure> {
        match (self.direction, step) {
            (Direction::Forward, _) | (_, Step::ResizePods(_)) => self.step(step).await,
            (Direction::Back { timeout, .. }, _) => {
                within(self.context, timeout, self.step(step)).await
            }
        }
    }

    async fn step(&self, step: Step) -> Result<(), Failure> {
        match self.task {
            Task::Job { template } => return job::set_template(self.context, template).await,
            Task::Hpa { hpa } => return hpa::set_targets(self.context, hpa).await,
            _ => {}
        }
        match (step, self.task.hold(), self.patcher(), &self.pods) {
            (Step::Hold, Some(hold), Some(patcher), _) => patcher.hold(hold, self.direction).await,
            (Step::ResizePods(limit), _, _, Some(pods)) => {
                pods.resize(limit).await?;
                if limit.is_none() { self.move_hpa_targets().await } else { Ok(()) }
            }
            (Step::Soak(duration), _, _, Some(pods)) => health::soak(pods, duration).await,
            (Step::Adopt, Some(hold), Some(patcher), _) => {
                adopt::adopt(&patcher, hold, self.direction).await?;
                // The operator releases its hold itself, once the task is done.
                if self.task.uses_operator_hold() { self.resize_new_pods().await } else { Ok(()) }
            }
            (Step::Release, Some(hold), Some(patcher), _) if !self.task.changes_template() => {
                patcher.force_release(hold).await
            }
            (Step::Release, Some(hold), Some(patcher), _) => {
                patcher.release(hold).await?;
                self.resize_new_pods().await
            }
            (Step::RestoreTemplate, Some(hold), Some(patcher), _) => {
                patcher.hold(hold, self.direction).await?;
                adopt::adopt(&patcher, hold, self.direction).await?;
                patcher.release(hold).await
            }
            (Step::ConfirmRecovery(timeout), _, _, Some(pods)) => {
                recovery::confirm(pods, timeout).await
            }
            (Step::FollowRollout(limit), _, Some(patcher), Some(pods)) => {
                takeover::follow_rollout(pods, &patcher, limit).await
            }
            (Step::RestartPods, _, Some(patcher), Some(pods)) => {
                restart::one_at_a_time(pods, &patcher).await
            }
            // Every rollback has done this before its first step.
            (Step::CancelPendingResizes, ..) => Ok(()),
            (Step::SetTemplate, _, Some(patcher), _) => rollout::set_template(&patcher).await,
            (Step::AwaitRollout, _, Some(patcher), _) => {
                rollout::wait_for_rollout(&patcher, self.direction).await
            }
            _ => Err(Failure::Step(format!("this task has no step {step:?}"))),
        }
    }

    /// In a batch, an autoscaler does not wait out the soak with a target that its pods no longer suit.
    async fn move_hpa_targets(&self) -> Result<(), Failure> {
        let following: Vec<_> = self.context.journal(|journal| {
            let is_own =
                |task: &&_| matches!(task, refit_model::Task::Resize(it) if it == self.task);
            let tasks = journal.tasks.iter().filter(|_| journal.batch.is_some());
            let later = tasks.skip_while(|task| !is_own(task)).skip(1);
            later.map_while(|task| task.on_hpa().cloned()).collect()
        });
        for change in following.iter().filter(|_| self.direction == Direction::Forward) {
            hpa::set_targets(self.context, change).await?;
        }
        Ok(())
    }

    /// Resizes the pods that were created at the old size while the others were resized.
    async fn resize_new_pods(&self) -> Result<(), Failure> {
        let Some(pods) = self.pods.as_ref().filter(|_| self.patcher().is_some()) else {
            return Ok(());
        };
        match pods.resize(None).await {
            // A release that follows the finished resize replaces them anyway.
            Err(Failure::Superseded(_)) if !self.task.uses_operator_hold() => Ok(()),
            resized => resized,
        }
    }

    /// Releases a workload whose template the rollback must leave alone.
    async fn release_without_revert(&self, why: &str) -> Result<(), Failure> {
        let Some(patcher) = self.patcher() else {
            if self.pods.is_none() {
                let object = self.task.object("");
                self.context.note_problem(format!("{why}, so {object} is left as it is now"));
            }
            return Ok(());
        };
        let Some(workload) = patcher.find().await? else { return Ok(()) };
        if let Some(hold) = self.task.hold() {
            patcher.force_release(hold).await?;
        }
        match &self.pods {
            // With the old template nothing will roll, so the pods must follow it.
            Some(pods) if patcher.has_planned_template(&workload) => pods.resize(None).await,
            _ => {
                self.context.note_problem(format!(
                    "{why}, so its template is left as it is now and rolls out as usual"
                ));
                Ok(())
            }
        }
    }
}
