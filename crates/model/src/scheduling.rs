//! What `explain` and `simulate` answer. Text, JSON and HTML render these same values.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::AddAssign;
use std::sync::Arc;

use serde::Serialize;

use crate::outage::Outage;
use crate::plan::{Finding, Findings, Verdict};
use crate::{ObjectRef, Quantity};

#[derive(Debug, Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Explanation {
    /// `namespace/name`
    pub pod: String,
    /// Set if no pod could be created. `pod` then has this workload's name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub workload: Option<ObjectRef>,
    pub verdict: Fit,
    /// What keeps it from running, each with the object at fault and a fix.
    pub causes: Vec<Finding>,
    /// kube-scheduler's text, or `None` if the pod fits or it cannot be told.
    pub message: Option<String>,
    /// Where it would go, by preemption if need be.
    pub node: Option<String>,
    /// Where it is now. It is judged as if it were not.
    pub current_node: Option<String>,
    pub victims: Vec<String>,
    pub smallest_change: Option<SmallestChange>,
    /// The best first, and then the rejected ones by name. Replicas share the list.
    pub nodes: Arc<[NodeVerdict]>,
    #[serde(flatten)]
    pub findings: Findings,
}

/// The answer about several targets, or about every stuck pod.
#[derive(Debug, Clone, Default, Serialize)]
pub struct Explanations {
    pub pods: Vec<Explanation>,
    /// Those that cannot create their pods.
    pub workloads: Vec<Explanation>,
    /// Each cause once, with all its pods. The cause with the most pods is first.
    pub causes: Vec<Finding>,
    /// As `namespace/name`, the pods that are left out because they are still starting or stopping.
    pub progressing: Vec<String>,
    #[serde(flatten)]
    pub findings: Findings,
}

impl Explanation {
    /// Whether the answer is a yes, with nothing left unchecked.
    pub fn is_clean(&self) -> bool {
        self.verdict == Fit::Fits && self.findings.unknowns.is_empty()
    }
}

impl Explanations {
    pub fn is_clean(&self) -> bool {
        self.pods.iter().chain(&self.workloads).all(Explanation::is_clean)
            && self.progressing.is_empty()
            && self.findings.unknowns.is_empty()
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Fit {
    Fits,
    Preempts,
    Pending,
    /// It has a node, and does not run as it should.
    Stuck,
    /// It is starting or stopping, and it is too early to call it stuck.
    Progressing,
    Unknown,
}

#[derive(Debug, Clone, Serialize)]
pub struct SmallestChange {
    pub node: String,
    /// All of them are needed.
    pub changes: Vec<String>,
}

#[derive(Debug, Clone, Serialize)]
pub struct NodeVerdict {
    pub name: String,
    /// The scheduler's own, from the first rule to reject the node.
    pub reasons: Vec<String>,
    /// From every rule that rejects it.
    pub details: Vec<Detail>,
    /// Weighted, by plugin.
    pub scores: BTreeMap<&'static str, u32>,
    pub total: Option<u32>,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Detail {
    pub plugin: &'static str,
    pub reason: String,
    pub detail: String,
}

#[derive(Debug, Clone, Serialize)]
pub struct Simulation {
    /// It works if every pod is placed, nothing goes dark and nothing blocks a drain.
    pub verdict: Verdict,
    /// In the order of the scheduler's queue.
    pub placements: Vec<Placement>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub deleted: Vec<DeletedPod>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub outages: Vec<Outage>,
    pub pools: Vec<PoolChange>,
    pub nodes: Vec<NodeChange>,
    #[serde(flatten)]
    pub findings: Findings,
}

#[derive(Debug, Clone, Serialize)]
pub struct Placement {
    /// `namespace/name`
    pub pod: String,
    pub origin: Origin,
    pub verdict: Fit,
    pub node: Option<String>,
    /// The node that it leaves.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub from: Option<String>,
    /// Why it has no node.
    pub message: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub victims: Vec<String>,
}

/// A pod that its workload no longer wants, after a scale-down or with a new template.
#[derive(Debug, Clone, Serialize)]
pub struct DeletedPod {
    /// `namespace/name`
    pub pod: String,
    /// `None` if it was pending.
    pub node: Option<String>,
}

/// Why a pod needs a node.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Origin {
    Pending,
    Manifest,
    /// A DaemonSet's, for an added node.
    AddedNode,
    RemovedNode,
    Preempted,
}

#[derive(Debug, Clone, Serialize)]
pub struct PoolChange {
    pub name: String,
    pub before: Use,
    pub after: Use,
}

#[derive(Debug, Clone, Serialize)]
pub struct NodeChange {
    pub name: String,
    pub pool: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub zone: Option<String>,
    /// `None` for a node that is added.
    pub before: Option<Use>,
    /// `None` for a node that is removed, or that `--lose` names.
    pub after: Option<Use>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
pub struct Use {
    pub nodes: usize,
    pub pods: i64,
    pub cpu: Share,
    pub memory: Share,
    /// Only a simulation counts them.
    #[serde(skip_serializing_if = "Share::is_empty")]
    pub gpus: Share,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
pub struct Share {
    pub requested: Quantity,
    pub allocatable: Quantity,
}

impl Share {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Rounded to the nearest. Above 100 on an overcommitted node.
    pub fn percent(self) -> i128 {
        let whole = self.allocatable.millis();
        (100 * self.requested.millis() + whole / 2).checked_div(whole).unwrap_or(0)
    }
}

impl AddAssign for Use {
    fn add_assign(&mut self, other: Self) {
        self.nodes += other.nodes;
        self.pods += other.pods;
        let sums = [&mut self.cpu, &mut self.memory, &mut self.gpus];
        for (sum, share) in sums.into_iter().zip([other.cpu, other.memory, other.gpus]) {
            sum.requested += share.requested;
            sum.allocatable += share.allocatable;
        }
    }
}

impl Simulation {
    /// The pods that have no node, grouped by the reason.
    pub fn unplaced(&self, verdict: Fit) -> BTreeMap<&str, Vec<&str>> {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for placement in self.placements.iter().filter(|placement| placement.verdict == verdict) {
            groups
                .entry(placement.message.as_deref().unwrap_or_default())
                .or_default()
                .push(placement.pod.as_str());
        }
        groups
    }

    /// The outage that `nodes` and `pools` show the end of, if there is one.
    pub fn lasting_outage(&self) -> Option<&Outage> {
        let [only] = &self.outages[..] else { return None };
        let is_gone = |it: &NodeChange| it.after.is_none() && only.nodes.first() == Some(&it.name);
        self.nodes.iter().any(is_gone).then_some(only)
    }

    /// Leaves out those that are lost in an outage.
    pub fn removed_nodes(&self) -> Vec<&NodeChange> {
        let lost = self.lasting_outage().iter().flat_map(|it| &it.nodes).collect::<BTreeSet<_>>();
        self.nodes.iter().filter(|it| it.after.is_none() && !lost.contains(&it.name)).collect()
    }

    /// The pods that each node gains.
    pub fn arrivals(&self) -> BTreeMap<&str, Vec<&str>> {
        let mut arrivals = BTreeMap::<_, Vec<_>>::new();
        let placed = self.placements.iter().map(|it| (&it.pod, &it.node));
        let replaced = self.lasting_outage().into_iter().flat_map(|outage| &outage.pods);
        for (pod, node) in placed.chain(replaced.map(|it| (&it.pod, &it.node))) {
            if let Some(node) = node {
                arrivals.entry(node.as_str()).or_default().push(pod.as_str());
            }
        }
        arrivals
    }

    /// `3 of 4 pods placed`
    pub fn headline(&self) -> String {
        match (
            self.placements.iter().filter(|placement| placement.node.is_some()).count(),
            self.placements.len(),
        ) {
            (_, 0) => "No pod needs a node".to_owned(),
            (placed, all) => format!("{placed} of {} placed", crate::words::count(all, "pod")),
        }
    }
}
