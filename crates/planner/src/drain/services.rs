//! Whether a group's pods can leave their Services before they are evicted, and which requests can
//! fail even so.

use refit_model::drain::{Method, affected_policy, labels_to_remove};
use refit_model::objects::{Pod, Workload};
use refit_model::plan::{Finding, Findings};
use refit_model::snapshot::Coverage;
use refit_model::{Code, Kind};

use super::Options;
use super::index::SnapshotIndex;
use super::workload_move::WorkloadMove;
use crate::simulator::cluster_ref;

const PRE_STOP: &str =
    "add `lifecycle: {preStop: {sleep: {seconds: 5}}}`, unless it serves on after SIGTERM";
const GRACEFUL_SHUTDOWN: &str =
    "on SIGTERM, have the server finish its requests and then close its connections";

pub(super) fn check(index: &SnapshotIndex, group: &mut WorkloadMove, options: &Options) {
    let Some(pod) = serving_pod(index, group) else { return };
    let obstacle = group.pods().find_map(|pod| why_labels_stay(index, group, pod, options));
    group.leaves_services = obstacle.is_none();

    if pod.spec.all_containers().all(|container| container.readiness_probe.is_none()) {
        let message =
            "it has no readiness probe, so a replacement gets requests before it can answer";
        group.warn(group.finding(Code::NoReadinessProbe, message).fix("add one"));
    }
    if !pod.spec.has_pre_stop() {
        let (message, fix) = match obstacle {
            Some(why) => (
                format!(
                    "it has no preStop hook and stays in its Services until it is evicted, so it may stop while requests still reach it: {why}"
                ),
                PRE_STOP,
            ),
            None => (
                "it has no preStop hook; it leaves its Services first, so only requests on kept-alive connections can fail when it stops".to_owned(),
                GRACEFUL_SHUTDOWN,
            ),
        };
        group.warn(group.finding(Code::NoPreStop, message).fix(fix));
    }
    for name in node_local_services(index, pod) {
        let message = format!(
            "Service {name} sends only to pods on the node where a request arrives, and the old node gets some until its health check fails"
        );
        let fix = "let preStop outlast the load balancer's health check";
        group.warn(group.finding(Code::NodeLocalService, message).fix(fix));
    }
}

/// One warning for the whole drain, about the pods that `NoPreStop` does not cover.
pub(super) fn warn_of_kept_alive(
    index: &SnapshotIndex,
    groups: &[WorkloadMove],
    findings: &mut Findings,
) {
    let has_hook = |group: &&WorkloadMove| {
        serving_pod(index, group).is_some_and(|pod| pod.spec.has_pre_stop())
    };
    let message = "a kept-alive connection stays with its pod, so a request on it can fail when the pod stops";
    for pod in groups.iter().filter(has_hook).flat_map(WorkloadMove::pods) {
        let finding = Finding::new(Code::KeptAlive, cluster_ref(), message).fix(GRACEFUL_SHUTDOWN);
        findings.warnings.push(finding.pod(&pod.key()));
    }
}

/// One of the group's pods, if they are replaced and a Service sends to them.
fn serving_pod<'a>(index: &SnapshotIndex, group: &WorkloadMove<'a>) -> Option<&'a Pod> {
    let is_replaced = matches!(group.method, Method::StartFirst | Method::StopFirst);
    group.pods().last().filter(|pod| is_replaced && index.services_of(pod).next().is_some())
}

fn why_labels_stay(
    index: &SnapshotIndex,
    group: &WorkloadMove,
    pod: &Pod,
    options: &Options,
) -> Option<String> {
    let snapshot = index.snapshot;
    let mut needed = [Kind::NetworkPolicy, Kind::PodDisruptionBudget].into_iter();
    if options.eviction.deregistration_seconds == Some(0) {
        Some("--deregistration-delay is 0".to_owned())
    } else if !group.owner.drain_strategy().detaches_pods() && group.method != Method::StartFirst {
        Some(format!("a {} would lose a pod whose labels changed", group.owner.kind))
    } else if group.workload.is_some_and(Workload::is_recreate) || group.has_downtime() {
        Some("its replacement must not start while it runs".to_owned())
    } else if let Some(name) = node_local_services(index, pod).next() {
        // kube-proxy falls back on a node's terminating pods, but not on those that lost a label.
        Some(format!("Service {name} would have no pod on its node"))
    } else if let Some(kind) = needed.find(|kind| snapshot.coverage(*kind) == Coverage::Unread) {
        Some(format!("{} could not be listed", kind.plural()))
    } else {
        let selectors = index.services_of(pod).map(|(_, selector)| selector);
        labels_to_remove(pod, selectors, &index.budgets_of(pod), |labels| {
            affected_policy(&snapshot.network_policies, pod, labels)
        })
        .err()
        .map(|error| error.to_string())
    }
}

fn node_local_services<'a>(index: &SnapshotIndex<'a>, pod: &Pod) -> impl Iterator<Item = &'a str> {
    let (local, namespace) = (&index.snapshot.node_local_services, &pod.metadata.namespace);
    let names = index.services_of(pod).map(|(name, _)| name);
    names.filter(move |name| local.contains(&(namespace.clone(), (*name).to_owned())))
}
