//! Checks whether PodDisruptionBudgets would ever allow a group's pods to be evicted.

use std::collections::BTreeMap;

use refit_model::Code;
use refit_model::drain::Method;
use refit_model::objects::{Pod, PodDisruptionBudget};
use refit_model::words;
use serde_json::Value;

use super::index::SnapshotIndex;
use super::workload_move::WorkloadMove;
use super::{Options, operators};

/// A PodDisruptionBudget's `currentHealthy`, `desiredHealthy` and `expectedPods`.
pub(super) struct PdbCounts {
    pub healthy: i64,
    pub desired: i64,
    pub expected: i64,
}

impl PdbCounts {
    /// Reads its status. If it has none yet, counts as the disruption controller would.
    pub(super) fn of(index: &SnapshotIndex, budget: &PodDisruptionBudget) -> Self {
        let status = &budget.status;
        if budget.sync_failure().is_some() {
            return Self { healthy: 0, desired: 1, expected: 0 };
        }
        if status.expected_pods > 0 || status.observed_generation > 0 {
            let (healthy, desired) = (status.current_healthy, status.desired_healthy);
            let healthy = healthy.max(if status.disruptions_allowed > 0 {
                desired + status.disruptions_allowed
            } else {
                0
            });
            return Self { healthy, desired, expected: status.expected_pods };
        }
        let pods = index
            .pods_in(&budget.metadata.namespace)
            .iter()
            .filter(|pod| pod.is_active() && budget.covers(pod));
        let (expected, healthy) =
            pods.fold((0, 0), |(all, ready), pod| (all + 1, ready + i64::from(pod.is_ready())));
        let count = |amount: &Value| {
            let percent = || amount.as_str()?.strip_suffix('%')?.parse::<u8>().ok();
            amount.as_i64().or_else(|| Some((i64::from(percent()?) * expected + 99) / 100))
        };
        let spare = count(&budget.spec.max_unavailable);
        let desired =
            spare.map(|spare| expected.saturating_sub(spare)).or(count(&budget.spec.min_available));
        Self { healthy, desired: desired.unwrap_or(0), expected }
    }
}

pub(super) fn check(index: &SnapshotIndex, group: &mut WorkloadMove, options: &Options) {
    if group.method == Method::Wait || options.eviction.bypasses_budgets {
        return;
    }
    // The eviction API ignores budgets for a Pending pod.
    for pod in group.pods().filter(|pod| pod.status.phase != "Pending").collect::<Vec<_>>() {
        match index.budgets_of(pod)[..] {
            [] => {}
            _ if operators::lifts_budget(group, pod) => {}
            [only] => check_one(index, group, pod, only),
            ref several => {
                let names = words::list(several.iter().map(|budget| &budget.metadata.name));
                let message = format!(
                    "PodDisruptionBudgets {names} select the same pod, so it cannot be evicted"
                );
                let fix = "narrow their selectors until each pod has one";
                group.block(group.finding(Code::SeveralBudgets, message).fix(fix).pod(pod.name()));
            }
        }
    }
}

/// Nothing replaces a pod that is removed, so those under one budget add up.
pub(super) fn check_removals(
    index: &SnapshotIndex,
    groups: &mut [WorkloadMove],
    options: &Options,
) {
    if options.eviction.bypasses_budgets {
        return;
    }
    let mut removed = BTreeMap::<_, i64>::new();
    for group in groups.iter_mut().filter(|group| group.method == Method::Remove) {
        for pod in group.pods().filter(|pod| pod.is_ready()).collect::<Vec<_>>() {
            let [budget] = index.budgets_of(pod)[..] else { continue };
            let (PdbCounts { desired, expected, .. }, name) =
                (PdbCounts::of(index, budget), &budget.metadata.name);
            let count = removed.entry((&budget.metadata.namespace, name)).or_default();
            *count += 1;
            // A budget that lets no pod go has its own finding.
            if expected > desired && *count > expected - desired {
                let message = format!(
                    "PodDisruptionBudget {name} needs {desired} of its {expected} pods, and nothing replaces those that are removed"
                );
                let fix = format!("start another elsewhere, or loosen poddisruptionbudget/{name}");
                group
                    .block(group.finding(Code::DisruptionBudget, message).fix(fix).pod(pod.name()));
            }
        }
    }
}

fn check_one(
    index: &SnapshotIndex,
    group: &mut WorkloadMove,
    pod: &Pod,
    budget: &PodDisruptionBudget,
) {
    let (PdbCounts { healthy, desired, expected }, name) =
        (PdbCounts::of(index, budget), &budget.metadata.name);
    // A replacement that is ready counts beside the pod that it replaces.
    let spare = i64::from(group.method == Method::StartFirst);
    let finding = |message: String| group.finding(Code::DisruptionBudget, message).pod(pod.name());
    if !pod.is_ready() && budget.spec.unhealthy_pod_eviction_policy == "AlwaysAllow" {
        return;
    }
    if let Some(failure) = budget.sync_failure() {
        let message = format!(
            "PodDisruptionBudget {name} allows no eviction, as its controller fails: {failure}"
        );
        let fix = format!(
            "cure that, or give poddisruptionbudget/{name} a whole number as minAvailable, which needs no count of replicas"
        );
        group.block(finding(message).fix(fix));
    } else if !pod.is_ready() {
        if healthy < desired.max(1) {
            let message = format!(
                "it is not ready, and PodDisruptionBudget {name} holds such pods while only {healthy} are ready"
            );
            let fix = format!(
                "cure it, or set unhealthyPodEvictionPolicy: AlwaysAllow in poddisruptionbudget/{name}"
            );
            group.block(finding(message).fix(fix));
        }
    } else if expected + spare <= desired {
        let message = match expected {
            0 => {
                format!("PodDisruptionBudget {name} cannot count its pods, so it never lets one go")
            }
            _ => format!(
                "PodDisruptionBudget {name} needs {desired} of its {expected} pods, so it never lets one go"
            ),
        };
        if let Some(fix) = group.operator.and_then(|it| it.moving.budget_fix.as_ref()) {
            group.block(finding(message).fix(fix));
        } else if pod.metadata.controller().is_some_and(|owner| owner.known_kind().is_none()) {
            // Database and storage operators fail over, and relax their budget, once they see the
            // cordon.
            let unknown =
                finding(format!("{message}, unless its operator lifts it after the cordon"));
            group.findings.unknowns.push(unknown);
        } else {
            group.block(
                finding(message)
                    .fix(format!("add a replica, or loosen poddisruptionbudget/{name}")),
            );
        }
    } else if healthy + spare <= desired {
        let message = format!(
            "whether its unready pods recover: PodDisruptionBudget {name} needs {desired} ready pods and has {healthy}, so the move waits"
        );
        let unknown =
            finding(message).fix(format!("cure them, or loosen poddisruptionbudget/{name}"));
        group.findings.unknowns.push(unknown);
    }
}
