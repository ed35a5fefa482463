//! Plans: what would be done, what would come of it, and what stands in the way.
//!
//! Text and JSON render the same value. The steps shown are derived from the tasks that the
//! executor is given, so the two cannot disagree.

use std::collections::BTreeSet;
use std::ops::Deref;
use std::time::Duration;

use serde::Serialize;

pub use crate::finding::{Finding, FindingList, Findings};
use crate::manifest::ManifestPatch;
pub use crate::{Change, Task};
use crate::{ObjectRef, dispatch, drain, pool, resize};

/// Where operations on nodes keep their journals.
pub const NODE_NAMESPACE: &str = "refit-system";

#[derive(Debug, Clone, Default)]
pub struct Plan {
    pub changes: Vec<Change>,
    /// In the order in which they run.
    pub operations: Vec<Operation>,
    /// A forecast of work that the operations plan for themselves as they run, such as a pool's
    /// drain. It is only tried as a dry run.
    pub forecast: Vec<Operation>,
    pub findings: Findings,
    /// What was asked for and is not in the plan, as it would have blocked the rest.
    pub left_out: FindingList,
}

/// The work in one namespace, which is what one journal may hold.
#[derive(Debug, Clone)]
pub struct Operation {
    pub namespace: String,
    pub tasks: Vec<Task>,
    /// Set in a plan that runs as a [`Batch`](crate::journal::Batch). The operations of one wave run
    /// side by side, and so do their resizes.
    pub wave: Option<usize>,
}

/// What plans, journals and locks need to know about a task. A [`Task`] dereferences to it.
///
/// A task names no namespace: it acts in that of its journal, which is passed as `namespace`. So a
/// forged journal cannot make whoever resumes it act anywhere else.
pub trait TaskSpec {
    /// False if the task can touch anything outside its journal's namespace. Such a task is run
    /// only from a journal in [`NODE_NAMESPACE`], where tenants cannot write.
    fn is_namespaced(&self) -> bool;

    /// Whether [`Self::reversed`] restores the earlier state.
    fn is_reversible(&self) -> bool;

    /// The task that rolls this one back from wherever it got to.
    fn reversed(&self) -> Self
    where
        Self: Sized;

    fn failure_policy(&self) -> FailurePolicy;

    /// What `refit undo` does about this task of the finished operation `id`.
    fn undo(&self, namespace: &str, id: &str) -> Undo<'_>;

    /// Whether the final report should mention `refit undo`.
    fn suggests_undo(&self) -> bool;

    /// The objects that no other operation may change meanwhile.
    fn locks(&self, namespace: &str) -> BTreeSet<ObjectRef>;

    fn default_timeout(&self) -> Duration;

    /// Time spent watching on purpose, such as a soak. The timeout does not count it.
    fn planned_wait(&self) -> Duration {
        Duration::ZERO
    }

    /// The steps that a plan shows.
    fn describe(&self, namespace: &str) -> Vec<Step>;

    /// The same steps, worded for when this task rolls another back.
    fn describe_rollback(&self, namespace: &str) -> Vec<Step> {
        self.describe(namespace)
    }

    /// A few words for `refit status`, like `resize deployment/web`.
    fn summary(&self) -> String;

    /// The summary, with every value that the task would write.
    fn details(&self) -> String;
}

/// What a plan needs to know about each kind of [`Change`].
pub trait Prediction {
    fn object(&self) -> &ObjectRef;

    /// The object is already as requested.
    fn is_empty(&self) -> bool;

    /// The edits to commit, if the object has a manifest.
    fn manifest(&self) -> Option<&ManifestPatch> {
        None
    }

    /// For a change that came from a manifest.
    fn forget_manifest(&mut self) {}
}

/// How a finished task is undone.
pub enum Undo<'a> {
    /// Plan a new resize, back to this task's earlier sizes.
    Resize(&'a resize::Task),
    /// The same, for a custom resource.
    Operated(&'a crate::operated::Task),
    Run {
        task: Box<Task>,
        warning: Option<Finding>,
    },
    /// Its effect stays, for this reason. The operation's other tasks are still undone.
    Skip(Finding),
    /// Nothing in the operation is undone.
    Refuse(Finding),
    /// It has left nothing behind.
    Nothing,
}

/// What becomes of an operation when a task fails, runs out of time or is interrupted.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FailurePolicy {
    RollBack,
    /// Roll back on failure. After a timeout or an interrupt, wait for `resume`, as the cluster
    /// carries on without refit.
    WaitIfSlow,
    /// Wait for `resume` or `abort`.
    Wait,
}

#[derive(Debug, Clone, Serialize)]
pub struct Step {
    pub object: ObjectRef,
    pub action: &'static str,
    pub description: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Verdict {
    Works,
    Blocked,
    Unknown,
}

impl Step {
    /// Every step that cannot be undone says so in these words.
    pub fn is_irreversible(&self) -> bool {
        self.description.contains("cannot be undone")
    }
}

impl Deref for Task {
    type Target = dyn TaskSpec;

    fn deref(&self) -> &Self::Target {
        dispatch!(Task, self, task => task)
    }
}

impl Task {
    /// The task that rolls this one back from wherever it got to.
    pub fn reversed(&self) -> Self {
        let mut reversed = self.clone();
        dispatch!(Task, &mut reversed, task => *task = task.reversed());
        reversed
    }

    /// Whether it makes room for a resize, and leaves its nodes cordoned for a later task to release.
    pub fn keeps_room(&self) -> bool {
        matches!(self, Self::Drain(drain::Task::Move { keeps_nodes: true, .. }))
    }

    pub fn on_hpa(&self) -> Option<&resize::HpaChange> {
        if let Self::Resize(task) = self { task.hpa() } else { None }
    }

    pub fn on_pool(&self) -> Option<&pool::Task> {
        if let Self::Pool(task) = self { Some(task) } else { None }
    }
}

impl Change {
    pub fn object(&self) -> &ObjectRef {
        dispatch!(Change, self, change => change.object())
    }

    /// Its object, or each node of a rolling drain.
    pub fn objects(&self) -> Vec<&ObjectRef> {
        match self {
            Self::RollingDrain(rolling) => {
                rolling.turns.iter().flatten().map(|drain| &drain.object).collect()
            }
            _ => vec![self.object()],
        }
    }

    pub fn is_empty(&self) -> bool {
        dispatch!(Change, self, change => change.is_empty())
    }

    /// `None` when the manifest stays.
    pub fn manifest(&self) -> Option<&ManifestPatch> {
        dispatch!(Change, self, change => change.manifest()).filter(|patch| !patch.is_empty())
    }

    pub fn forget_manifest(&mut self) {
        dispatch!(Change, self, change => change.forget_manifest());
    }
}

impl Plan {
    pub fn verdict(&self) -> Verdict {
        if !self.findings.blockers.is_empty() {
            Verdict::Blocked
        } else if !self.findings.unknowns.is_empty() {
            Verdict::Unknown
        } else {
            Verdict::Works
        }
    }

    /// Empty for a blocked plan.
    pub fn steps(&self) -> Vec<Step> {
        let runnable = self.operations.iter().filter(|_| self.verdict() != Verdict::Blocked);
        let (mut steps, mut closing) = (Vec::new(), None);
        for (index, operation) in runnable.enumerate() {
            steps.extend(operation.steps());
            if operation.keeps_room() {
                let last_user = index + operation.room_users(&self.operations[index + 1..]).len();
                closing = steps.pop().map(|step| (last_user, step));
            }
            steps.extend(closing.take_if(|(after, _)| *after == index).map(|(_, step)| step));
        }
        steps
    }

    /// In each namespace, `other`'s tasks run after this plan's.
    pub fn append(&mut self, other: Self) {
        self.changes.extend(other.changes);
        self.forecast.extend(other.forecast);
        self.findings.append(other.findings);
        self.left_out.extend(other.left_out);
        for Operation { namespace, tasks, .. } in other.operations {
            tasks.into_iter().for_each(|task| self.add_task(&namespace, task));
        }
    }

    pub fn add_task(&mut self, namespace: &str, task: Task) {
        match self.operations.iter_mut().find(|operation| operation.namespace == namespace) {
            Some(operation) => operation.tasks.push(task),
            None => self.operations.push(Operation {
                namespace: namespace.to_owned(),
                tasks: vec![task],
                wave: None,
            }),
        }
    }

    /// Adds `other` as later waves. Each of its operations that has no wave gets one of its own.
    pub fn then(&mut self, mut other: Self) {
        let mut previous = None;
        for operation in std::mem::take(&mut other.operations) {
            let is_same = operation.wave.is_some() && operation.wave == previous;
            let last = self.operations.last().and_then(|last| last.wave);
            let wave = last.map_or(0, |last| last + usize::from(!is_same));
            previous = operation.wave;
            self.operations.push(Operation { wave: Some(wave), ..operation });
        }
        self.append(other);
    }
}

impl Operation {
    pub fn runs_beside(&self, other: &Self) -> bool {
        self.wave.is_some() && self.wave == other.wave
    }

    /// Whether its last task, which uncordons, waits for the plan's later operations to end.
    pub fn keeps_room(&self) -> bool {
        self.tasks.iter().any(Task::keeps_room)
    }

    /// Those of the `later` operations that end before it gives up the room that it has made.
    pub fn room_users<'a>(&self, later: &'a [Self]) -> &'a [Self] {
        let resizes = |other: &Self| other.tasks.iter().any(|it| matches!(it, Task::Resize(_)));
        let uses_room =
            |other: &&Self| self.keeps_room() && (self.wave.is_none() || resizes(other));
        &later[..later.iter().take_while(uses_room).count()]
    }

    pub fn steps(&self) -> Vec<Step> {
        self.tasks.iter().flat_map(|task| task.describe(&self.namespace)).collect()
    }
}
