//! What can go wrong for a workload, as seen from outside, and which of it each blocker foretells.

use std::collections::BTreeSet;

use crate::history::History;
use crate::pod::{Pod, condition, count, healthy, items, serving, text};
use crate::settle::AtRest;
use crate::workload::{PLACEHOLDER, SAFE_TO_EVICT};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Harm {
    /// A new pod fits no node.
    Pending,
    /// Admission refuses a pod that a controller wants.
    CreationRefused,
    /// A StatefulSet waits for an earlier pod.
    NotRecreated,
    EvictionRefused,
    /// Its ready pods fell below what a PodDisruptionBudget needs.
    BudgetBroken,
    /// It had ready pods, and then none.
    Outage,
    DataLost,
    BarePodLost,
    /// A pod was evicted despite its annotation.
    ProtectedPodEvicted,
    /// Its pod was preempted, and is no placeholder.
    Preempted,
    /// A kubelet did not admit its pod.
    Rejected,
    ContainerRestarted,
    ResizeDeferred,
    ResizeInfeasible,
    ResizeFailed,
    /// The API server refused a resize for a ResourceQuota.
    QuotaRefused,
    /// The same, for a LimitRange.
    OutOfRange,
    /// The same, for a change of the QoS class.
    QosRefused,
    /// The same, for a request above its limit.
    AboveLimit,
    /// A resize gave the pod a request or limit that was not asked for.
    GainedDefaults,
    /// The controller has seen the new template, and leaves old pods as they are.
    NotRolledOut,
}

/// Each with the name of the workload that suffers it.
pub(crate) type Harms = BTreeSet<(String, Harm)>;

impl Harm {
    /// The harms that prove a blocker right. Where a shortage only keeps a replacement from starting
    /// first, that is an outage.
    pub(crate) fn foretold_by(code: &str) -> &'static [Self] {
        match code {
            "NoRoom" | "AntiAffinity" | "Spread" | "HostPort" => {
                &[Self::Pending, Self::Preempted, Self::Outage]
            }
            "Pinned" | "Taint" | "Volume" | "Unschedulable" | "RolloutStuck" => &[Self::Pending],
            "Quota" => &[Self::CreationRefused, Self::QuotaRefused, Self::Outage],
            "Refused" => &[Self::CreationRefused],
            "OrderedReady" => &[Self::NotRecreated],
            "DisruptionBudget" => &[Self::EvictionRefused, Self::BudgetBroken],
            "SeveralBudgets" => &[Self::EvictionRefused],
            "Downtime" => &[Self::Outage],
            "LocalData" => &[Self::DataLost],
            "BarePod" => &[Self::BarePodLost],
            "DoNotEvict" => &[Self::ProtectedPodEvicted],
            "NodeRoom" => &[Self::ResizeDeferred],
            "NodeCapacity" => &[Self::ResizeInfeasible],
            "MemoryInUse" => &[Self::ResizeFailed],
            "RestartRequired" => &[Self::ContainerRestarted],
            "LimitRange" => &[Self::OutOfRange, Self::CreationRefused],
            "LimitRangeDefault" => &[Self::GainedDefaults],
            "QosChange" => &[Self::QosRefused],
            "RequestAboveLimit" => &[Self::AboveLimit, Self::CreationRefused],
            "RolloutHeld" | "Partitioned" => &[Self::NotRolledOut],
            _ => &[],
        }
    }

    /// Those that kubectl's errors tell of.
    pub(crate) fn of_refusals(errors: &str) -> impl Iterator<Item = Self> {
        let known = [
            ("exceeded quota", Self::QuotaRefused),
            ("failed quota", Self::QuotaRefused),
            ("usage per Container", Self::OutOfRange),
            ("QOS Class", Self::QosRefused),
            ("must be less than or equal to", Self::AboveLimit),
        ];
        known.into_iter().filter(|(words, _)| errors.contains(words)).map(|(_, harm)| harm)
    }
}

/// All that has gone wrong from one state of rest to another, if only for a moment.
pub(crate) fn harms_between(history: &History, before: &AtRest, after: &AtRest) -> Harms {
    let (states, mut harms) = (history.since(before.moment), after.harms.clone());
    let mut note = |pod: &Pod, harm| harms.insert((pod.workload().to_owned(), harm));
    for pod in &before.pods {
        if pod.is_ready() && states.iter().any(|pods| serving(pods, pod.workload()) == 0) {
            note(pod, Harm::Outage);
        }
        if pod.node().is_some() && !pod.is_among(&after.pods) {
            losses(pod).for_each(|harm| _ = note(pod, harm));
        }
    }
    for budget in before.objects.iter().filter(|it| it["kind"] == "PodDisruptionBudget") {
        let needed = count(&budget["status"]["desiredHealthy"]);
        for pair in states.windows(2) {
            let (was, is) = (healthy(&pair[0], budget), healthy(&pair[1], budget));
            if is < was && is < needed {
                let covered = before.pods.iter().filter(|pod| pod.is_covered_by(budget));
                covered.for_each(|pod| _ = note(pod, Harm::BudgetBroken));
            }
        }
    }
    for pod in states.iter().flat_map(|pods| pods.iter()) {
        if condition(pod, "DisruptionTarget")["reason"] == "PreemptionByScheduler"
            && pod["spec"]["priorityClassName"] != PLACEHOLDER
        {
            note(pod, Harm::Preempted);
        }
        if pod.has_failed() {
            note(pod, Harm::Rejected);
        }
    }
    for pod in &after.pods {
        if pod.restarts() > 0 {
            note(pod, Harm::ContainerRestarted);
        }
        for kind in ["PodResizePending", "PodResizeInProgress"] {
            match text(&condition(pod, kind)["reason"]) {
                "Deferred" => note(pod, Harm::ResizeDeferred),
                "Infeasible" => note(pod, Harm::ResizeInfeasible),
                "Error" => note(pod, Harm::ResizeFailed),
                _ => false,
            };
        }
    }
    harms
}

/// What is lost with a pod.
fn losses(pod: &Pod) -> impl Iterator<Item = Harm> {
    let mut volumes = items(&pod["spec"]["volumes"]);
    let has_data = volumes.any(|it| it["emptyDir"].is_object() || it["hostPath"].is_object());
    let losses = [
        (has_data, Harm::DataLost),
        (pod.owner_kind().is_none(), Harm::BarePodLost),
        (pod["metadata"]["annotations"][SAFE_TO_EVICT] == "false", Harm::ProtectedPodEvicted),
    ];
    losses.into_iter().filter(|(applies, _)| *applies).map(|(_, harm)| harm)
}
