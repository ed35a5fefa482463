//! A drain as the journal stores it, and the steps that follow from it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Method;
use crate::objects::PodOwner;
use crate::plan::{self, FailurePolicy, Finding, TaskSpec, Undo};
use crate::{Code, Kind, ObjectRef, words};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Task {
    Move {
        /// By name, with their UIDs. They are all cordoned first.
        nodes: BTreeMap<String, String>,
        /// Where the plan expects the replacements.
        destinations: BTreeSet<String>,
        scope: Scope,
        groups: Vec<Group>,
        eviction: Eviction,
        /// The nodes stay cordoned and protected, until a later task releases them.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        keeps_nodes: bool,
    },
    /// Reattaches every detached pod, and uncordons the nodes. Pods that have moved stay where they
    /// are.
    Release {
        nodes: BTreeSet<String>,
        destinations: BTreeSet<String>,
        /// The operation whose cordons are lifted, if it is not this one.
        operation: Option<String>,
    },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Scope {
    /// The nodes must end up empty, so pods that arrive after the plan move too.
    Everything,
    /// Only the planned pods.
    Chosen,
    /// Only the planned pods, and the nodes are then uncordoned.
    Room,
}

/// Pods that have one owner, and move in the same way.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Group {
    pub owner: PodOwner,
    /// A label selector that matches all the owner's pods, and may match more.
    pub selector: String,
    /// By name, with their UIDs.
    pub pods: BTreeMap<String, String>,
    /// How many of the owner's pods are ready, on any node. No move ends with fewer, but for
    /// those that are `pending`.
    pub ready: usize,
    /// Whether its last ready pod may stop before there is another.
    pub downtime: bool,
    pub method: Method,
    #[serde(rename = "pace")]
    pub concurrency: Concurrency,
    /// Its pods are taken out of their Services before they are evicted.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub leaves_services: bool,
    /// How many of its ready pods may be left with a replacement that fits no node.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub pending: usize,
    /// For a ReplicaSet that no Deployment owns, the label whose removal detaches a pod.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub detach_label: Option<String>,
    /// The ID of the adapter that says how its operator wants pods moved.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub adapter: Option<String>,
    /// Like `scaledobject/web`, which is paused while the Deployment is at zero. It is only shown.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pauses: Option<String>,
}

#[expect(clippy::trivially_copy_pass_by_ref, reason = "serde passes a reference")]
fn is_zero(count: &usize) -> bool {
    *count == 0
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Concurrency {
    Together,
    OneByOne,
    /// One by one, after all other groups and in the plan's order.
    Alone,
}

/// How a pod is made to stop.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Eviction {
    /// Overrides the pod's own grace period.
    pub grace_seconds: Option<u32>,
    /// The pod is deleted and not evicted, which bypasses PodDisruptionBudgets.
    pub bypasses_budgets: bool,
    /// A pod that is still there this long after it should have stopped counts as gone.
    pub stuck_after_seconds: Option<u32>,
    /// How long proxies take to follow a change of endpoints, in place of the defaults.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deregistration_seconds: Option<u32>,
}

/// A step as the plan lists it. The [`Self::MovePods`] steps run as their groups' concurrency allows.
#[derive(Debug, Clone, Copy)]
pub enum Step<'a> {
    /// Cordons the nodes, and protects them and the destinations from scale-down.
    Cordon,
    MovePods(&'a Group),
    /// Removes the protection, and the cordons too if the drain only made room.
    Release,
    /// Reattaches detached pods, and removes both the protection and the cordons.
    Uncordon,
}

impl Step<'_> {
    fn action(self) -> &'static str {
        match self {
            Self::Cordon => "cordon",
            Self::MovePods(_) => "movePods",
            Self::Release => "release",
            Self::Uncordon => "uncordon",
        }
    }
}

impl Eviction {
    pub fn deregistration_delay(self) -> Option<Duration> {
        self.deregistration_seconds.map(|seconds| Duration::from_secs(seconds.into()))
    }
}

impl Group {
    pub fn description(&self) -> String {
        let (pods, namespace) = (words::count(self.pods.len(), "pod"), &self.owner.namespace);
        let concurrency = match self.concurrency {
            Concurrency::Alone => ", after the others",
            Concurrency::OneByOne if self.pods.len() > 1 => ", one at a time",
            _ => "",
        };
        let leave = if self.leaves_services { "leave the Services, " } else { "" };
        let stop = match (&self.pauses, &self.adapter) {
            (Some(scaler), _) => format!("pause {scaler}, stop"),
            (None, Some(_)) => "stop as its operator prescribes".to_owned(),
            (None, None) => "stop".to_owned(),
        };
        match self.method {
            Method::StartFirst => {
                format!(
                    "move {pods} in {namespace}{concurrency}: start the replacement, {leave}then evict"
                )
            }
            Method::StopFirst if self.pending > 0 => {
                let pending = words::count(self.pending, "replacement");
                format!(
                    "move {pods} in {namespace}{concurrency}: {leave}{stop}, and leave {pending} Pending"
                )
            }
            Method::StopFirst => {
                format!(
                    "move {pods} in {namespace}{concurrency}: {leave}{stop}, then wait for the replacement"
                )
            }
            Method::Wait => format!("wait for {pods} in {namespace} to finish"),
            Method::Evict | Method::Remove | Method::Blocked | Method::Stay => {
                format!("evict {pods} in {namespace}{concurrency}")
            }
        }
    }
}

impl Task {
    pub fn nodes(&self) -> Vec<&str> {
        match self {
            Self::Move { nodes, .. } => nodes.keys().map(String::as_str).collect(),
            Self::Release { nodes, .. } => nodes.iter().map(String::as_str).collect(),
        }
    }

    /// The node, or if there are several just their kind.
    pub fn object(&self) -> ObjectRef {
        let name = if let [only] = self.nodes()[..] { only } else { "" };
        ObjectRef::new(Kind::Node, "", name)
    }

    pub fn steps(&self) -> Vec<Step<'_>> {
        match self {
            Self::Move { groups, keeps_nodes, .. } => {
                let release = (!keeps_nodes).then_some(Step::Release);
                [Step::Cordon]
                    .into_iter()
                    .chain(groups.iter().map(Step::MovePods))
                    .chain(release)
                    .collect()
            }
            Self::Release { .. } => vec![Step::Uncordon],
        }
    }

    pub fn description(&self, step: Step) -> String {
        let names = || words::list(self.nodes());
        match step {
            Step::Cordon => {
                format!("cordon {}, and keep autoscalers off the nodes involved", names())
            }
            Step::MovePods(group) => group.description(),
            Step::Release if matches!(self, Self::Move { scope: Scope::Room, .. }) => {
                "uncordon, and restore the autoscalers' settings".to_owned()
            }
            Step::Release => "restore the autoscalers' settings; the cordon stays".to_owned(),
            Step::Uncordon if self.nodes().is_empty() => "give back any detached pod".to_owned(),
            Step::Uncordon => {
                format!("give back any detached pod, and uncordon {} if refit cordoned it", names())
            }
        }
    }
}

impl TaskSpec for Task {
    fn is_namespaced(&self) -> bool {
        false
    }

    fn is_reversible(&self) -> bool {
        true
    }

    fn failure_policy(&self) -> FailurePolicy {
        FailurePolicy::RollBack
    }

    fn undo(&self, _: &str, id: &str) -> Undo<'_> {
        let release = Self::Release {
            nodes: self.nodes().into_iter().map(str::to_owned).collect(),
            destinations: BTreeSet::new(),
            operation: Some(id.to_owned()),
        };
        let message = "the pods that moved stay where they are";
        let warning = Finding::new(Code::PodsStay, self.object(), message);
        Undo::Run { task: crate::Task::Drain(release).into(), warning: Some(warning) }
    }

    /// Only a drain that leaves nodes cordoned.
    fn suggests_undo(&self) -> bool {
        matches!(self, Self::Move { scope, .. } if *scope != Scope::Room)
    }

    fn reversed(&self) -> Self {
        match self {
            Self::Move { nodes, destinations, .. } => Self::Release {
                nodes: nodes.keys().cloned().collect(),
                destinations: destinations.clone(),
                operation: None,
            },
            Self::Release { .. } => self.clone(),
        }
    }

    fn describe(&self, _: &str) -> Vec<plan::Step> {
        let describe = |step| plan::Step {
            object: match step {
                Step::MovePods(group) => group.owner.object(),
                Step::Cordon | Step::Release | Step::Uncordon => self.object(),
            },
            action: step.action(),
            description: self.description(step),
        };
        self.steps().into_iter().map(describe).collect()
    }

    fn locks(&self, _: &str) -> BTreeSet<ObjectRef> {
        let nodes = self.nodes().into_iter().map(|name| ObjectRef::new(Kind::Node, "", name));
        let groups = if let Self::Move { groups, .. } = self { &groups[..] } else { &[] };
        nodes.chain(groups.iter().map(|group| group.owner.object())).collect()
    }

    /// Grows with the number of pods that move one at a time. Waiting for Jobs gets a day.
    fn default_timeout(&self) -> Duration {
        let Self::Move { groups, eviction, .. } = self else { return Duration::from_mins(5) };
        let pods = |concurrency| {
            groups
                .iter()
                .filter(move |group| group.concurrency == concurrency)
                .map(|group| group.pods.len() as u64)
        };
        let in_turn =
            pods(Concurrency::Alone).sum::<u64>() + pods(Concurrency::OneByOne).max().unwrap_or(0);
        let has_jobs = groups.iter().any(|group| group.method == Method::Wait);
        // Each turn can wait once for a new endpoint, and once for an old one.
        let delays = 2 * (in_turn + 1) * u64::from(eviction.deregistration_seconds.unwrap_or(0));
        Duration::from_mins(if has_jobs { 24 * 60 } else { 30 } + 2 * in_turn)
            + Duration::from_secs(delays)
    }

    fn summary(&self) -> String {
        let verb = match self {
            Self::Move { scope: Scope::Room, .. } => "make room on",
            Self::Move { .. } => "drain",
            Self::Release { nodes, .. } if nodes.is_empty() => return "end a drain".to_owned(),
            Self::Release { .. } => "uncordon",
        };
        format!("{verb} {}", words::list(self.nodes()))
    }

    fn details(&self) -> String {
        let Self::Move { eviction, .. } = self else { return self.summary() };
        let budgets = if eviction.bypasses_budgets { ", bypassing disruption budgets" } else { "" };
        let grace =
            eviction.grace_seconds.map(|seconds| format!(", giving each pod {seconds}s to stop"));
        format!("{}{budgets}{}", self.summary(), grace.unwrap_or_default())
    }
}
