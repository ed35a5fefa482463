//! What `simulate --lose` answers: the cluster once some nodes have died without warning.

use serde::Serialize;

use crate::plan::Verdict;

/// Workloads are written `namespace/kind/name`, and pods `namespace/name`.
#[derive(Debug, Clone, Serialize)]
pub struct Outage {
    /// The zone, the node or the selector.
    pub lost: String,
    pub nodes: Vec<String>,
    /// The label selector that matches just those nodes, if they were chosen by one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub selector: Option<String>,
    /// It works if every pod is replaced and nothing goes dark.
    pub verdict: Verdict,
    /// The workloads with no pod running once the scheduler has done what it can.
    pub dark: Vec<String>,
    /// The workloads that lose every pod, and are down until a replacement starts.
    pub interrupted: Vec<String>,
    /// The workloads that lose every pod, where it cannot be told whether one is replaced.
    pub undecided: Vec<String>,
    /// The pods of the lost nodes, and those that their replacements preempt.
    pub pods: Vec<LostPod>,
    /// `None` if no pod stays down, or if neither remedy brings one back.
    pub cure: Option<Cure>,
}

#[derive(Debug, Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct LostPod {
    pub pod: String,
    pub workload: String,
    pub from: String,
    pub fate: Fate,
    /// Where its replacement is bound.
    pub node: Option<String>,
    /// Why no replacement runs.
    pub message: Option<String>,
    /// How long it tolerates its unreachable node. `None` if that is for ever, or it is preempted.
    pub evicted_after_seconds: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub preempted_by: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Fate {
    Replaced,
    /// Its replacement fits no node, or is refused.
    Pending,
    /// Its StatefulSet waits for a pod that cannot finish terminating.
    Terminating,
    /// Its replacement has a node, but its volume is still attached to the lost one.
    VolumeAttached,
    /// It tolerates an unreachable node for ever.
    NotEvicted,
    /// Nothing would create it again.
    Gone,
    Unknown,
}

impl Fate {
    /// Whether its workload wants a replacement, and none runs.
    pub fn is_stuck(self) -> bool {
        match self {
            Self::Pending | Self::Terminating | Self::VolumeAttached | Self::NotEvicted => true,
            Self::Replaced | Self::Gone | Self::Unknown => false,
        }
    }
}

/// What would bring stuck pods back.
#[derive(Debug, Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Cure {
    pub nodes: Vec<NodesNeeded>,
    /// Whether the lost nodes must get [`Cure::OUT_OF_SERVICE`].
    pub out_of_service: bool,
    pub pods: Vec<String>,
    /// Pods that were pending before the outage, and would take some of the new room.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub also_places: Vec<String>,
}

#[derive(Debug, Clone, Serialize)]
pub struct NodesNeeded {
    pub pool: String,
    pub zone: Option<String>,
    pub count: usize,
}

impl Cure {
    /// The taint on which Kubernetes force-deletes a dead node's pods and detaches its volumes.
    pub const OUT_OF_SERVICE: &str = "node.kubernetes.io/out-of-service=nodeshutdown:NoExecute";

    pub fn node_count(&self) -> usize {
        self.nodes.iter().map(|needed| needed.count).sum()
    }
}

impl Outage {
    pub fn stuck_pods(&self) -> impl Iterator<Item = &LostPod> {
        self.pods.iter().filter(|pod| pod.fate.is_stuck())
    }
}
