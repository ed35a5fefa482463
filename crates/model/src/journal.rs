//! The record of an operation, from which any machine can finish it or roll it back.
//!
//! This is a stored format: a change to it, or to a task, needs a new version and a migration.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::objects::{ParseError, parse};
use crate::plan::{Step, Task, TaskSpec};
use crate::pool::{self, CloudRef};
use crate::{drain, expand, resize};

/// Version 2 only adds to version 1. It keeps an older refit from recreating a StatefulSet from
/// its redacted copy.
const FORMAT_VERSION: u64 = 2;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Journal {
    format_version: u64,
    pub created: Timestamp,
    /// Who started it, by the API server's name for them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
    /// For an operation on nodes, the namespace that its user was working in.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub origin: Option<String>,
    /// The operator started it, and keeps it in its own namespace.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub by_operator: bool,
    /// For an operation of the operator's, the namespace that its tasks act in.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub acts_in: Option<String>,
    #[serde(default, skip_serializing_if = "SchedulerSettings::is_empty")]
    pub scheduler: SchedulerSettings,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub batch: Option<Batch>,
    /// Its command was to edit files once it was done.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub writes_back: bool,
    pub phase: Phase,
    /// Going forward, the first task under way. Rolling back, how many are still to be rolled back.
    pub position: usize,
    /// The position of the last task to have deleted something at a provider. No rollback goes
    /// further back.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub committed: Option<usize>,
    pub rollback_reason: Option<String>,
    /// What did not end as planned, or could not be rolled back.
    pub problems: Vec<String>,
    /// What the user should know of the result, though nothing went wrong.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
    pub tasks: Vec<Task>,
    /// The workloads, as `kind/name`, whose templates an in-place resize has not yet written. If one
    /// has the new size anyway, someone else set it, and a rollback leaves it alone.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub unwritten_templates: BTreeSet<String>,
    /// Each entry is stored before a destructive step, and removed once its object is restored.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub saved: BTreeMap<String, Saved>,
}

/// The operations of one plan that are resumed, aborted and undone together.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Batch {
    pub id: String,
    /// Where its journals are.
    pub namespaces: BTreeSet<String>,
    /// How many operations the plan had. Each gets its journal only when it begins.
    pub operations: usize,
}

#[derive(Debug, thiserror::Error)]
pub enum DecodeError {
    #[error(transparent)]
    Json(#[from] serde_json::Error),
    #[error("it has format version {0} and this refit reads 1 to {FORMAT_VERSION}")]
    Version(Value),
    #[error("{0}")]
    Field(ParseError),
    #[error("its position is past its last task")]
    Position,
}

/// The user's flags that describe the cluster's scheduler. Pool operations plan their drains with them.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SchedulerSettings {
    /// A `KubeSchedulerConfiguration`, with only its kind and profiles.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub config: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kube_version: Option<String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub feature_gates: BTreeMap<String, bool>,
}

impl SchedulerSettings {
    fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

/// State that a task learns as it runs, and could not recover from the cluster after a crash.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Saved {
    StatefulSet(expand::StatefulSetBackup),
    Restart(expand::Restart),
    Detached(drain::Detached),
    #[serde(rename = "heldAtZero")]
    ScaledToZero(drain::ScaledToZero),
    /// A drain that was planned along the way.
    Drain(drain::Task),
    Rolling(drain::RollingProgress),
}

impl Saved {
    pub fn describe(&self) -> String {
        match self {
            Self::StatefulSet(copy) => copy.describe(),
            Self::Restart(restart) => restart.describe(),
            Self::Detached(pods) => pods.describe(),
            Self::ScaledToZero(scaled) => scaled.describe(),
            Self::Drain(task) => task.details(),
            Self::Rolling(progress) => progress.describe(),
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Phase {
    /// Checking that no other operation has its objects. Nothing has been changed.
    Claiming,
    Running,
    RollingBack,
    Done,
    RolledBack,
}

impl Phase {
    pub fn is_finished(self) -> bool {
        matches!(self, Self::Done | Self::RolledBack)
    }
}

impl fmt::Display for Phase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Claiming => "starting",
            Self::Running => "running",
            Self::RollingBack => "rolling back",
            Self::Done => "done",
            Self::RolledBack => "rolled back",
        })
    }
}

impl Journal {
    pub fn new(tasks: Vec<Task>, created: Timestamp) -> Self {
        let in_place = tasks.iter().filter_map(|task| match task {
            Task::Resize(resize::Task::Workload { template, .. }) => {
                Some(template.object("").to_string())
            }
            _ => None,
        });
        Self {
            format_version: FORMAT_VERSION,
            created,
            user: None,
            origin: None,
            by_operator: false,
            acts_in: None,
            scheduler: SchedulerSettings::default(),
            batch: None,
            writes_back: false,
            phase: Phase::Claiming,
            position: 0,
            committed: None,
            rollback_reason: None,
            problems: Vec::new(),
            notes: Vec::new(),
            unwritten_templates: in_place.collect(),
            tasks,
            saved: BTreeMap::new(),
        }
    }

    pub fn decode(text: &str) -> Result<Self, DecodeError> {
        let value: Value = serde_json::from_str(text)?;
        let version = &value["formatVersion"];
        if !version.as_u64().is_some_and(|version| (1..=FORMAT_VERSION).contains(&version)) {
            return Err(DecodeError::Version(version.clone()));
        }
        let journal =
            Self { format_version: FORMAT_VERSION, ..parse(&value).map_err(DecodeError::Field)? };
        if journal.position > journal.tasks.len() {
            return Err(DecodeError::Position);
        }
        Ok(journal)
    }

    pub fn encode(&self) -> String {
        serde_json::json!(self).to_string()
    }

    /// [`Self::remaining`], in groups that run side by side. Only a batch's resizes share one.
    pub fn remaining_groups(&self) -> Vec<Vec<Task>> {
        let are_concurrent = |a: &Task, b: &Task| {
            self.batch.is_some() && matches!((a, b), (Task::Resize(_), Task::Resize(_)))
        };
        self.remaining().chunk_by(are_concurrent).map(<[_]>::to_vec).collect()
    }

    /// Switches to rolling back every task that may have begun.
    pub fn start_rollback(&mut self, reason: String) {
        self.position = match self.phase {
            Phase::Claiming => 0,
            Phase::Running => self.position + self.remaining_groups().first().map_or(0, Vec::len),
            Phase::RollingBack | Phase::Done | Phase::RolledBack => return,
        };
        self.phase = Phase::RollingBack;
        self.rollback_reason = Some(reason);
    }

    /// What is left to do in the current direction, in order.
    pub fn remaining(&self) -> Vec<Task> {
        match self.phase {
            Phase::Claiming | Phase::Running => self.tasks[self.position..].to_vec(),
            Phase::RollingBack => {
                // Tasks before an irreversible one are not rolled back either.
                let begun = &self.tasks[..self.position];
                let first = begun
                    .iter()
                    .position(|task| !task.is_reversible())
                    .or(self.committed)
                    .unwrap_or(0);
                begun[first.min(begun.len())..].iter().rev().map(Task::reversed).collect()
            }
            Phase::Done | Phase::RolledBack => Vec::new(),
        }
    }

    pub fn remaining_steps(&self, namespace: &str) -> Vec<Step> {
        let describe = |task: &Task| match self.phase {
            Phase::RollingBack => task.describe_rollback(namespace),
            _ => task.describe(namespace),
        };
        self.remaining().iter().flat_map(describe).collect()
    }

    pub fn acts_beyond_its_namespace(&self) -> bool {
        self.acts_in.is_some() || !self.tasks.iter().all(|task| task.is_namespaced())
    }

    pub fn is_reversible(&self) -> bool {
        self.committed.is_none() && self.tasks.iter().all(|task| task.is_reversible())
    }

    /// The provider that its tasks need.
    pub fn cloud(&self) -> Option<&CloudRef> {
        self.pool_tasks().find_map(|task| task.cloud.as_ref())
    }

    pub fn pool_tasks(&self) -> impl Iterator<Item = &pool::Task> {
        self.tasks.iter().filter_map(Task::on_pool)
    }

    /// The old and new values of each object that it resizes.
    pub fn edits(&self, namespace: &str) -> Vec<resize::Edit> {
        let of_task = |task: &Task| match task {
            Task::Resize(task) => task.edits(namespace),
            _ => Vec::new(),
        };
        self.tasks.iter().flat_map(of_task).collect()
    }

    pub fn summary(&self) -> String {
        let named: Vec<_> =
            self.tasks.iter().map(|task| task.summary()).filter(|text| !text.is_empty()).collect();
        if named.is_empty() {
            crate::words::list(self.tasks.iter().map(|task| task.details()))
        } else {
            crate::words::list(named)
        }
    }
}
