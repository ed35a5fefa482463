//! Plans: what would be done, what would come of it, and what stands in the way.
//!
//! Text and JSON render the same value. The steps shown are derived from the tasks that the
//! executor is given, so the two cannot disagree.

use std::collections::BTreeSet;
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use crate::finding::{Finding, FindingList, Findings};
use crate::{Kind, ObjectRef, drain, expand, pool, resize};

/// Where operations on nodes keep their journals.
pub const NODE_NAMESPACE: &str = "refit-system";

#[derive(Debug, Clone, Default)]
pub struct Plan {
    pub changes: Vec<Change>,
    /// In the order in which they run.
    pub operations: Vec<Operation>,
    pub findings: Findings,
}

/// The work in one namespace, which is what one journal may hold.
#[derive(Debug, Clone)]
pub struct Operation {
    pub namespace: String,
    pub tasks: Vec<Task>,
}

/// A unit of work that is safe to repeat from its beginning at any point.
///
/// A task names no namespace. It acts in that of its journal, so a forged journal cannot make
/// whoever resumes it act anywhere else. A task on nodes acts everywhere, and so is run only from
/// [`NODE_NAMESPACE`].
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Task {
    Resize(resize::Task),
    Expand(expand::Task),
    Drain(drain::Task),
    Pool(pool::Task),
}

/// What becomes of an operation when a task fails, runs out of time or is interrupted.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FailurePolicy {
    RollBack,
    /// Unless the task has failed it waits for a `resume`, as the work goes on without refit.
    WaitIfSlow,
    /// It waits for a `resume` or an `abort`.
    Wait,
}

/// The predicted outcome for one object.
#[derive(Debug, Clone, Serialize)]
#[serde(tag = "type", rename_all = "camelCase")]
pub enum Change {
    Resize(resize::Change),
    Expand(expand::Change),
    Drain(drain::Change),
    Pool(Box<pool::Change>),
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

impl Task {
    /// The task that takes this one back from wherever it got to.
    pub fn reversed(&self) -> Self {
        match self {
            Self::Resize(task) => Self::Resize(task.reversed()),
            Self::Expand(task) => Self::Expand(task.reversed()),
            Self::Drain(task) => Self::Drain(task.reversed()),
            Self::Pool(task) => Self::Pool(task.reversed()),
        }
    }

    pub fn steps(&self, namespace: &str) -> Vec<Step> {
        match self {
            Self::Resize(task) => task.describe(namespace),
            Self::Expand(task) => task.describe(namespace),
            Self::Drain(task) => task.describe(),
            Self::Pool(task) => task.describe(),
        }
    }

    /// The objects that no other operation may change meanwhile.
    pub fn locks(&self, namespace: &str) -> BTreeSet<ObjectRef> {
        let here = |locks: BTreeSet<(Kind, String)>| {
            locks.iter().map(|(kind, name)| ObjectRef::new(*kind, namespace, name)).collect()
        };
        match self {
            Self::Resize(task) => here(task.locks()),
            Self::Expand(task) => here(task.locks()),
            Self::Drain(task) => task.locks(),
            Self::Pool(task) => task.locks(),
        }
    }

    /// Time spent watching on purpose, which a timeout does not count.
    pub fn planned_wait(&self) -> Duration {
        match self {
            Self::Resize(task) => task.planned_wait(),
            Self::Expand(_) | Self::Drain(_) | Self::Pool(_) => Duration::ZERO,
        }
    }

    pub fn default_timeout(&self) -> Duration {
        match self {
            Self::Resize(task) if !task.restarts_pods() => Duration::from_mins(5),
            Self::Resize(_) | Self::Expand(_) => Duration::from_mins(30),
            Self::Drain(task) => task.default_timeout(),
            Self::Pool(task) => task.default_timeout(),
        }
    }

    pub fn keeps_room(&self) -> bool {
        matches!(self, Self::Drain(drain::Task::Move { keeps_nodes: true, .. }))
    }

    pub fn on_pool(&self) -> Option<&pool::Task> {
        if let Self::Pool(task) = self { Some(task) } else { None }
    }

    pub fn failure_policy(&self) -> FailurePolicy {
        match self {
            Self::Resize(_) | Self::Drain(_) => FailurePolicy::RollBack,
            Self::Expand(_) => FailurePolicy::WaitIfSlow,
            Self::Pool(task) => task.failure_policy(),
        }
    }

    /// Whether [`Self::reversed`] leads back to how things were.
    pub fn is_reversible(&self) -> bool {
        !matches!(self, Self::Expand(_))
    }

    pub fn summary(&self) -> String {
        match self {
            Self::Resize(task) => task.summary(),
            Self::Expand(task) => task.summary(),
            Self::Drain(task) => task.summary(),
            Self::Pool(task) => task.summary(),
        }
    }

    /// The summary, with every value that the task would write.
    pub fn details(&self) -> String {
        match self {
            Self::Resize(task) => task.details(),
            Self::Expand(task) => task.details(),
            Self::Drain(task) => task.details(),
            Self::Pool(task) => task.details(),
        }
    }
}

impl Change {
    pub fn object(&self) -> &ObjectRef {
        match self {
            Self::Resize(change) => &change.object,
            Self::Expand(change) => &change.object,
            Self::Drain(change) => &change.object,
            Self::Pool(change) => &change.object,
        }
    }

    pub fn is_empty(&self) -> bool {
        match self {
            Self::Resize(change) => change.method == resize::Method::Unchanged,
            Self::Expand(change) => change.is_empty(),
            Self::Drain(_) | Self::Pool(_) => false,
        }
    }

    /// The YAML to commit. Empty when the manifest stays.
    pub fn manifest(&self) -> &str {
        match self {
            Self::Resize(change) => &change.manifest,
            Self::Expand(change) => &change.manifest,
            Self::Drain(_) | Self::Pool(_) => "",
        }
    }

    /// For a change that came from a manifest.
    pub fn forget_manifest(&mut self) {
        match self {
            Self::Resize(change) => change.manifest.clear(),
            Self::Expand(change) => change.manifest.clear(),
            Self::Drain(_) | Self::Pool(_) => {}
        }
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

    /// A blocked plan has none: nothing would be done.
    pub fn steps(&self) -> Vec<Step> {
        let runnable = self.operations.iter().filter(|_| self.verdict() != Verdict::Blocked);
        let (mut steps, mut closing) = (Vec::new(), Vec::new());
        for operation in runnable {
            steps.extend(operation.steps());
            closing.extend(steps.pop_if(|_| operation.keeps_room()));
        }
        [steps, closing].concat()
    }

    /// The other's tasks run after this one's, namespace by namespace.
    pub fn append(&mut self, other: Self) {
        self.changes.extend(other.changes);
        self.findings.append(other.findings);
        for Operation { namespace, tasks } in other.operations {
            tasks.into_iter().for_each(|task| self.add_task(&namespace, task));
        }
    }

    pub fn add_task(&mut self, namespace: &str, task: Task) {
        match self.operations.iter_mut().find(|operation| operation.namespace == namespace) {
            Some(operation) => operation.tasks.push(task),
            None => self
                .operations
                .push(Operation { namespace: namespace.to_owned(), tasks: vec![task] }),
        }
    }
}

impl Operation {
    /// Whether its last task, which uncordons, waits for the plan's later operations to end.
    pub fn keeps_room(&self) -> bool {
        self.tasks.iter().any(Task::keeps_room)
    }

    pub fn steps(&self) -> Vec<Step> {
        self.tasks.iter().flat_map(|task| task.steps(&self.namespace)).collect()
    }
}
