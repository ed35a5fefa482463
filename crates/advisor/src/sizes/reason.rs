//! Why a size is what it is, and what is wrong with the present one.

use std::cmp::Reverse;

use refit_model::Quantity;
use serde::Serialize;
use strum::Display;

/// Its text is a clause with no names in it, so that containers can be grouped by it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Display)]
pub enum Reason {
    #[strum(to_string = "an annotation opts it out")]
    OptedOut,
    #[strum(to_string = "a VerticalPodAutoscaler manages it")]
    Vpa,
    #[strum(to_string = "a request would take it out of the BestEffort class")]
    BestEffort,
    #[strum(to_string = "its pod has pod-level resources")]
    PodLevelResources,
    #[strum(to_string = "it is a static pod")]
    StaticPod,
    #[strum(to_string = "a Job runs only once")]
    Job,
    #[strum(to_string = "an init container runs too briefly to measure")]
    InitContainer,
    #[strum(to_string = "its use is not known")]
    NoUsage,
    #[strum(to_string = "its history is in doubt")]
    DoubtfulUsage,
    #[strum(to_string = "one reading is no history")]
    NoHistory,
    #[strum(to_string = "its history is too short")]
    ShortHistory,
    #[strum(to_string = "the change is too small to matter")]
    SmallChange,
    #[strum(to_string = "it was OOM-killed")]
    OomKill,
    #[strum(to_string = "throttling hides what it needs")]
    Throttling,
    #[strum(to_string = "its heap settings need it")]
    Heap,
    #[strum(to_string = "its heap setting is not in the pod's spec")]
    UnknownHeap,
    #[strum(to_string = "it needs that to start")]
    Startup,
    #[strum(to_string = "the kubelet sets no limit below its page cache")]
    PageCache,
    #[strum(to_string = "its operator may derive settings from the limit")]
    Operator,
    #[strum(to_string = "Kubernetes 1.33 cannot lower a memory limit in place")]
    KubernetesVersion,
    #[strum(to_string = "it keeps its QoS class")]
    Qos,
    #[strum(to_string = "it has whole cpus to itself")]
    ExclusiveCpus,
    #[strum(to_string = "its HorizontalPodAutoscaler must scale at the same load")]
    Hpa,
    #[strum(to_string = "a LimitRange bounds it")]
    LimitRange,
    #[strum(to_string = "a ResourceQuota has no more room")]
    Quota,
}

/// Something that may hurt a container at its present size. The worst sorts first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Display)]
#[serde(tag = "type")]
pub enum Risk {
    #[strum(to_string = "OOM-killed")]
    OomKilled { kills: u32 },
    #[strum(to_string = "memory reached {percent}% of its limit")]
    NearMemoryLimit { percent: u32 },
    #[strum(to_string = "throttled in {percent}% of its periods")]
    Throttled { percent: u32 },
    #[strum(to_string = "uses {excess} more memory than it requests")]
    MemoryAboveRequest { excess: Quantity },
    #[strum(to_string = "uses {excess} more cpu than it requests")]
    CpuAboveRequest { excess: Quantity },
}

impl Risk {
    fn rank(&self) -> (u8, Reverse<i128>) {
        let (kind, degree) = match *self {
            Self::OomKilled { kills } => (0, kills.into()),
            Self::NearMemoryLimit { percent } => (1, percent.into()),
            Self::Throttled { percent } => (2, percent.into()),
            Self::MemoryAboveRequest { excess } => (3, excess.millis()),
            Self::CpuAboveRequest { excess } => (4, excess.millis()),
        };
        (kind, Reverse(degree))
    }
}

impl Ord for Risk {
    fn cmp(&self, other: &Self) -> std::cmp::Ordering {
        self.rank().cmp(&other.rank())
    }
}

impl PartialOrd for Risk {
    fn partial_cmp(&self, other: &Self) -> Option<std::cmp::Ordering> {
        Some(self.cmp(other))
    }
}
