//! The tasks before and after a change that is made while its sync is suspended. They are part of
//! the journal's format.

use std::collections::BTreeSet;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::ResourceRef;
use crate::journal::{Journal, Phase};
use crate::plan::{FailurePolicy, Step, TaskSpec, Undo};
use crate::{ObjectRef, duration, words};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Task {
    Suspend(Suspension),
    /// Waits until the source has the change, and then lifts the suspension.
    AwaitCommit(Suspension),
    Lift(Suspension),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Suspension {
    /// Parents come before what they apply.
    pub targets: Vec<Target>,
    /// How long until it runs out.
    pub seconds: u32,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Target {
    pub reconciler: ResourceRef,
    /// The resource that is written to.
    pub switch: ResourceRef,
    /// It is suspended only because it would undo the write to another target's switch.
    pub is_parent: bool,
    /// What Flux had fetched when the plan was made.
    pub revisions: Vec<String>,
}

impl Suspension {
    pub const MAX_LENGTH: Duration = Duration::from_hours(7 * 24);

    /// A journal gets no more than the flag allows.
    pub fn length(&self) -> Duration {
        Duration::from_secs(self.seconds.into()).min(Self::MAX_LENGTH)
    }

    /// Those that apply the changed objects.
    pub fn awaited(&self) -> impl Iterator<Item = &Target> {
        self.targets.iter().filter(|target| !target.is_parent)
    }

    /// Each once, in the order of the targets.
    pub fn switches(&self) -> Vec<&ResourceRef> {
        let mut seen = BTreeSet::new();
        self.targets.iter().map(|target| &target.switch).filter(|it| seen.insert(*it)).collect()
    }

    fn steps(&self, action: &'static str, describe: impl Fn(&Target) -> String) -> Vec<Step> {
        let step = |target: &Target| Step {
            object: target.reconciler.object(),
            action,
            description: describe(target),
        };
        self.targets.iter().map(step).collect()
    }
}

impl Task {
    pub fn suspension(&self) -> &Suspension {
        let (Self::Suspend(it) | Self::AwaitCommit(it) | Self::Lift(it)) = self;
        it
    }
}

impl Journal {
    /// Whether the cluster has the whole change, and only the wait for its commit is left.
    pub fn awaits_commit(&self) -> bool {
        self.phase == Phase::Running
            && matches!(
                self.tasks.get(self.position),
                Some(crate::Task::Sync(Task::AwaitCommit(_)))
            )
    }

    /// Whether the cluster has the whole change.
    pub fn is_applied(&self) -> bool {
        self.phase == Phase::Done || self.awaits_commit()
    }

    pub fn suspension(&self) -> Option<&Suspension> {
        let crate::Task::Sync(task) = self.tasks.first()? else { return None };
        Some(task.suspension())
    }
}

impl TaskSpec for Task {
    /// It writes to resources elsewhere, but the executor suspends only those that themselves say
    /// that they deploy to the journal's namespace.
    fn is_namespaced(&self) -> bool {
        true
    }

    fn is_reversible(&self) -> bool {
        true
    }

    /// The way back needs the suspension too, and its window may have run out.
    fn reversed(&self) -> Self {
        match self.clone() {
            Self::AwaitCommit(suspension) => Self::Suspend(suspension),
            Self::Suspend(suspension) | Self::Lift(suspension) => Self::Lift(suspension),
        }
    }

    fn failure_policy(&self) -> FailurePolicy {
        match self {
            Self::Suspend(_) => FailurePolicy::RollBack,
            Self::AwaitCommit(_) | Self::Lift(_) => FailurePolicy::Wait,
        }
    }

    fn undo(&self, _: &str, _: &str) -> Undo<'_> {
        Undo::Nothing
    }

    fn suggests_undo(&self) -> bool {
        false
    }

    fn locks(&self, _: &str) -> BTreeSet<ObjectRef> {
        BTreeSet::new()
    }

    fn default_timeout(&self) -> Duration {
        Duration::from_mins(5)
    }

    fn describe(&self, _: &str) -> Vec<Step> {
        match self {
            Self::Suspend(it) => it.steps("suspendSync", |Target { switch, .. }| {
                if !switch.kind.is_argo_cd() {
                    return "suspend it".to_owned();
                }
                let length = duration::show(it.length());
                format!(
                    "deny automated syncs for {length}, with a window in project {}",
                    switch.name
                )
            }),
            Self::AwaitCommit(it) => it.steps("awaitCommit", |target| {
                match (target.is_parent, target.switch.kind.is_argo_cd()) {
                    (true, _) => "let it sync again, once the commit has arrived",
                    (_, true) => "wait until Git has the change, then let it sync again",
                    (_, false) => "wait until Flux has fetched the commit, then resume it",
                }
                .to_owned()
            }),
            Self::Lift(it) => it.steps("resumeSync", |_| "let it sync again".to_owned()),
        }
    }

    fn describe_rollback(&self, namespace: &str) -> Vec<Step> {
        let Self::Suspend(it) = self else { return self.describe(namespace) };
        it.steps("suspendSync", |_| "keep it suspended until the rollback has ended".to_owned())
    }

    /// The change itself names the operation.
    fn summary(&self) -> String {
        String::new()
    }

    fn details(&self) -> String {
        let names = words::list(self.suspension().targets.iter().map(|it| &it.reconciler));
        match self {
            Self::Suspend(_) => format!("suspend {names}"),
            Self::AwaitCommit(_) => format!("wait for the commit, and resume {names}"),
            Self::Lift(_) => format!("resume {names}"),
        }
    }
}
