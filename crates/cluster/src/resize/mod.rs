//! Carries out a resize, one step of its task after another.
//!
//! The order of the steps and each wait between them matter: a controller that acts on a stale
//! cache replaces the pods.

mod adopt;
mod children;
mod dry_run;
mod health;
mod held;
mod pod;
mod pods;
mod rollout;
mod workload;

pub(crate) use dry_run::{dry_run, rights};
pub use held::{release_hold, rollout_under_way};

use refit_model::plan::Finding;
use refit_model::resize::{Step, Task};

use self::pods::Pods;
use self::workload::Target;
use crate::context::{Context, Direction, Failure, within};

/// Returns a blocker if the task's objects are no longer as the plan saw them.
pub(crate) async fn verify(context: &Context<'_>, task: &Task) -> Result<Option<Finding>, Failure> {
    if matches!(task, Task::Held { .. }) {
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

pub(crate) async fn run(
    context: &Context<'_>,
    task: &Task,
    direction: Direction,
) -> Result<(), Failure> {
    let run = Run { context, task, direction, pods: Pods::of(context, task, direction) };
    if let Direction::Back { is_forced, .. } = direction {
        // First, as it needs no controller and must not wait on a step that may be stuck.
        if let Some(pods) = &run.pods {
            pods.disarm().await?;
        }
        if is_forced && !matches!(task, Task::GiveUp { .. }) {
            return run.withdraw("the abort was forced").await;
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
            (Step::Adopt, Some(hold), Some(target), Some(pods)) => {
                adopt::adopt(&target, hold, pods).await
            }
            (Step::Release, Some(hold), Some(target), _) => target.release(hold).await,
            (Step::ConfirmRecovery(patience), _, _, Some(pods)) => {
                health::confirm_recovery(pods, patience).await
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

    /// Lets go of a workload whose template is no longer ours to set.
    async fn withdraw(&self, why: &str) -> Result<(), Failure> {
        let Some(target) = self.target() else { return Ok(()) };
        match (&self.pods, target.find().await?) {
            // Someone has put the old template back, so nothing will roll and the pods must follow.
            (Some(pods), Some(workload)) if target.has_planned_template(&workload) => {
                pods.resize(None).await?
            }
            _ => self.context.note_problem(format!(
                "{why}, so its template is left as it is now and rolls out as usual"
            )),
        }
        match self.task.hold() {
            Some(hold) => target.let_go(hold).await,
            None => Ok(()),
        }
    }
}
