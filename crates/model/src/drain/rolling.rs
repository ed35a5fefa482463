//! A rolling drain: the task, the plan's prediction, and the progress that the journal keeps.
//!
//! The task holds no pods, because each turn is planned again when it comes. Nor does it hold the
//! user's command, which a journal must never be able to supply.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Change, Group, Options};
use crate::journal::{Journal, Phase, Saved};
use crate::plan::{FailurePolicy, Finding, Prediction, Step, Task, TaskSpec, Undo};
use crate::{Code, Kind, ObjectRef, duration, words};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RollingTask {
    /// The nodes of one turn are out of service together.
    pub turns: Vec<BTreeSet<String>>,
    pub options: Options,
    pub maintenance: Maintenance,
    /// It gives the operation up.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_reversed: bool,
}

/// What happens to each node while it is empty.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Maintenance {
    pub runs_command: bool,
    /// How long after the command a reboot may still begin.
    pub reboot_wait_seconds: u32,
    /// The limit for one turn, from its cordon until its workloads have recovered.
    pub turn_timeout_seconds: u32,
}

#[derive(Debug, Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct RollingChange {
    pub object: ObjectRef,
    /// The drain of each node. A pod that moves again keeps its present name here.
    pub turns: Vec<Vec<Change>>,
    pub pods_moved: usize,
    /// How many of those move more than once.
    pub pods_moved_again: usize,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RollingProgress {
    /// The index of the turn under way.
    pub turn: usize,
    /// The nodes of that turn that have been emptied and handed over for maintenance.
    pub nodes: BTreeMap<String, NodeProgress>,
    /// The workloads that must recover before the next turn.
    pub workloads: Vec<Group>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeProgress {
    pub stage: NodeStage,
    pub before: NodeBaseline,
}

/// A node as it was just before its command.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeBaseline {
    pub uid: String,
    pub boot_id: String,
    pub was_ready: bool,
    /// The DaemonSet pods and static pods that were not ready, and so are not waited for.
    pub unready_daemons: BTreeSet<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum NodeStage {
    /// The command may have run in part, in full or not at all.
    CommandStarted,
    CommandFailed,
    /// ssh lost its connection, which counts as success only if the node reboots.
    CommandDisconnected,
    CommandSucceeded,
    /// It is Ready again, and may be uncordoned.
    Returned,
}

impl Maintenance {
    pub fn reboot_wait(self) -> Duration {
        Duration::from_secs(self.reboot_wait_seconds.into())
    }

    pub fn turn_timeout(self) -> Duration {
        Duration::from_secs(self.turn_timeout_seconds.into())
    }
}

impl RollingProgress {
    /// Its key in the journal.
    pub const KEY: &str = "rolling";

    pub fn stage(&self, node: &str) -> Option<NodeStage> {
        self.nodes.get(node).map(|progress| progress.stage)
    }

    /// Whether a node of this turn has yet to get through its command.
    pub fn needs_command(&self, node: &str) -> bool {
        use NodeStage::{CommandFailed, CommandStarted};
        matches!(self.stage(node), None | Some(CommandStarted | CommandFailed))
    }

    /// The nodes that may be half patched or about to reboot, and so must get no pods.
    pub fn under_maintenance(&self) -> BTreeSet<String> {
        let nodes = self.nodes.iter().filter(|(_, node)| node.stage != NodeStage::Returned);
        nodes.map(|(name, _)| name.clone()).collect()
    }

    pub fn describe(&self) -> String {
        let nodes = self.nodes.iter().map(|(name, node)| match node.stage {
            NodeStage::CommandStarted => {
                format!("; the command on {name} has not been seen to end")
            }
            NodeStage::CommandFailed => format!("; the command on {name} failed"),
            NodeStage::CommandDisconnected | NodeStage::CommandSucceeded => {
                format!("; {name} has yet to come back")
            }
            NodeStage::Returned => format!("; {name} is back"),
        });
        format!("{} done{}", words::count(self.turn, "turn"), nodes.collect::<Vec<_>>().concat())
    }
}

impl RollingTask {
    /// The nodes of that turn and of all later ones, in order.
    pub fn nodes_from(&self, turn: usize) -> impl Iterator<Item = &String> {
        self.turns.iter().skip(turn).flatten()
    }

    /// Whether the command has yet to run on some node.
    pub fn needs_command(&self, progress: &RollingProgress) -> bool {
        self.maintenance.runs_command
            && self.nodes_from(progress.turn).any(|node| progress.needs_command(node))
    }

    pub fn object() -> ObjectRef {
        ObjectRef::new(Kind::Node, "", "")
    }
}

impl Journal {
    pub fn rolling_progress(&self) -> RollingProgress {
        match self.saved.get(RollingProgress::KEY) {
            Some(Saved::Rolling(progress)) => progress.clone(),
            _ => RollingProgress::default(),
        }
    }

    pub fn rolling_drain(&self) -> Option<&RollingTask> {
        if let [Task::RollingDrain(task)] = &self.tasks[..] { Some(task) } else { None }
    }

    /// What must follow `refit resume ID`, like ` --exec COMMAND`.
    pub fn resume_flags(&self) -> &'static str {
        let needs_command = matches!(self.phase, Phase::Claiming | Phase::Running)
            && self.rolling_drain().is_some_and(|it| it.needs_command(&self.rolling_progress()));
        if needs_command { " --exec COMMAND" } else { "" }
    }
}

impl TaskSpec for RollingTask {
    fn is_namespaced(&self) -> bool {
        false
    }

    fn is_reversible(&self) -> bool {
        false
    }

    fn reversed(&self) -> Self {
        Self { is_reversed: true, ..self.clone() }
    }

    fn failure_policy(&self) -> FailurePolicy {
        FailurePolicy::Wait
    }

    fn undo(&self, _: &str, _: &str) -> Undo<'_> {
        let message = "a rolling drain has lifted its cordons already, and no pod is moved back";
        Undo::Refuse(Finding::new(Code::PodsStay, Self::object(), message))
    }

    fn suggests_undo(&self) -> bool {
        false
    }

    /// Only the nodes: it can run for hours, and a workload may need a resize meanwhile.
    fn locks(&self, _: &str) -> BTreeSet<ObjectRef> {
        self.nodes_from(0).map(|name| ObjectRef::new(Kind::Node, "", name)).collect()
    }

    /// Each turn has its own limit, which comes first.
    fn default_timeout(&self) -> Duration {
        let turns = u32::try_from(self.turns.len() + 1).unwrap_or(u32::MAX);
        self.maintenance.turn_timeout().saturating_mul(turns).min(Duration::from_hours(24 * 365))
    }

    fn describe(&self, _: &str) -> Vec<Step> {
        let step = |action, description: &str| Step {
            object: Self::object(),
            action,
            description: description.to_owned(),
        };
        if self.is_reversed {
            let description = "give back any detached pod, and uncordon each node that refit cordoned, unless its maintenance has begun";
            return vec![step("uncordon", description)];
        }
        let mut steps = vec![
            step(
                "taint",
                "steer new pods away from the nodes still to come, and keep autoscalers off all",
            ),
            step("drain", "in each turn: cordon the nodes and move their pods"),
        ];
        if self.maintenance.runs_command {
            let reboot = match self.maintenance.reboot_wait() {
                Duration::ZERO => String::new(),
                wait => format!(", and allow {} for a reboot to begin", duration::show(wait)),
            };
            steps
                .push(step("exec", &format!("in each turn: run the command on each node{reboot}")));
        }
        steps.extend([
            step("uncordon", "in each turn: wait until the nodes are Ready, uncordon them, and wait for the workloads"),
            step("release", "restore the autoscalers' settings"),
        ]);
        steps
    }

    fn summary(&self) -> String {
        format!("drain {} in turn", words::list(self.nodes_from(0)))
    }

    fn details(&self) -> String {
        let command =
            if self.maintenance.runs_command { ", running a command on each" } else { "" };
        format!("{}{}{command}", self.summary(), self.options.describe())
    }
}

impl Prediction for RollingChange {
    fn object(&self) -> &ObjectRef {
        &self.object
    }

    fn is_empty(&self) -> bool {
        false
    }
}
