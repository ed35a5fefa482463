//! Checks for pods that move only with a flag: bare pods, pods with local data, and pods that are
//! annotated against eviction.

use refit_model::drain::{DETACH_MARK, DO_NOT_DISRUPT, Method, PodOwner};
use refit_model::objects::{PersistentVolume, Pod, Volume};
use refit_model::snapshot::{Coverage, Snapshot};
use refit_model::workload::ReplicaSource;
use refit_model::{Code, Kind, words};

use super::Options;
use super::index::SnapshotIndex;
use super::workload_move::WorkloadMove;

pub(super) const SAFE_TO_EVICT: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict";
const DISPOSABLE_VOLUMES: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes";

pub(super) fn check(index: &SnapshotIndex, group: &mut WorkloadMove, options: &Options) {
    if group.method == Method::Wait {
        return;
    }
    for pod in group.pods().collect::<Vec<_>>() {
        let mut needs = |code, message: String, flag: &str, is_given: bool| {
            let finding = group.finding(code, message).pod(pod.name());
            if is_given {
                group.warn(finding)
            } else {
                group.block(finding.fix(format!("add {flag}")))
            }
        };
        if has_no_controller(index, pod) && pod.metadata.annotation(DETACH_MARK).is_none() {
            let flag = "--force, or give it a controller";
            needs(Code::BarePod, "nothing would make it again".to_owned(), flag, options.force);
        }
        if let Some(annotation) = do_not_evict(pod) {
            let flag = "--ignore-do-not-evict, if its owners agree";
            needs(
                Code::DoNotEvict,
                format!("it is annotated {annotation}"),
                flag,
                options.ignore_do_not_evict,
            );
        }
        let scratch =
            local_volumes(pod, |volume| volume.empty_dir.is_some() || volume.ephemeral.is_some());
        if !scratch.is_empty() {
            let message = format!("the data in volume {} is lost", words::list(scratch));
            needs(Code::LocalData, message, "--delete-emptydir-data", options.delete_local_data);
        }
        let on_host = local_volumes(pod, |volume| stays_behind(index, pod, volume));
        if !on_host.is_empty() {
            let (volumes, node) = (words::list(on_host), &pod.spec.node_name);
            let message =
                format!("the data in volume {volumes} is on node {node}, and stays behind");
            needs(Code::LocalData, message, "--delete-emptydir-data", options.delete_local_data);
        }
        if let Some(failure) = replica_failure(index, pod) {
            let message = format!(
                "whether it can be replaced, as its ReplicaSet fails to create pods: {failure}"
            );
            let unknown = group.finding(Code::ReplicaFailure, message).fix("cure that first");
            group.findings.unknowns.push(unknown.pod(pod.name()));
        }
    }
}

/// Whether the pod can write to the volume, and would find another in its place on another node.
fn stays_behind(index: &SnapshotIndex, pod: &Pod, volume: &Volume) -> bool {
    let Snapshot { storage, nodes, .. } = index.snapshot;
    let claim = volume.persistent_volume_claim.as_ref();
    let claim = claim.and_then(|source| storage.claim(&pod.metadata.namespace, &source.claim_name));
    let bound = claim.and_then(|claim| storage.volumes.get(&claim.spec.volume_name));
    // A volume that is pinned to its node keeps the pod there, which the scheduling check reports.
    let can_be_left = |bound: &PersistentVolume| {
        let mut others = nodes.values().filter(|node| node.metadata.name != pod.spec.node_name);
        bound.is_node_local() && others.any(|node| bound.is_reachable_from(&node.metadata.labels))
    };
    (volume.host_path.as_ref().is_some_and(|path| path.can_hold_data())
        || bound.is_some_and(can_be_left))
        && !pod.spec.only_reads(volume)
}

fn replica_failure<'a>(index: &SnapshotIndex<'a>, pod: &Pod) -> Option<&'a str> {
    let mut conditions = index.replica_set_of(pod)?.status.conditions.iter();
    let failed =
        conditions.find(|found| found.reason == "FailedCreate" && found.status == "True")?;
    // The pod's own quota is free again once it has stopped.
    Some(&*failed.message).filter(|message| !message.contains("exceeded quota"))
}

/// Whether the pod has no controller, or one that no longer exists.
pub(super) fn has_no_controller(index: &SnapshotIndex, pod: &Pod) -> bool {
    let Some(owner) = pod.metadata.controller() else { return true };
    let read = owner.known_kind().filter(|kind| index.snapshot.coverage(*kind) == Coverage::Read);
    match read.and_then(Kind::adapter).map(|adapter| adapter.drain.replica_source()) {
        Some(ReplicaSource::ReplicaSet) => index.replica_set_of(pod).is_none(),
        Some(ReplicaSource::Workload) => index.workload(&PodOwner::of(pod)).is_none(),
        Some(ReplicaSource::Unknown) | None => false,
    }
}

fn do_not_evict(pod: &Pod) -> Option<String> {
    pod.metadata.annotations.iter().find_map(|(key, value)| {
        let refuses = match &**key {
            SAFE_TO_EVICT => value == "false" || value == "on-completion",
            DO_NOT_DISRUPT => value != "false",
            _ => false,
        };
        refuses.then(|| format!("{key}={value}"))
    })
}

/// The names of the pod's local volumes, except those that it has annotated as safe to evict.
pub(super) fn local_volumes(pod: &Pod, is_local: impl Fn(&Volume) -> bool) -> Vec<&str> {
    if pod.metadata.annotation(SAFE_TO_EVICT) == Some("true") {
        return Vec::new();
    }
    let disposable = pod.metadata.annotation(DISPOSABLE_VOLUMES).unwrap_or_default();
    let names =
        pod.spec.volumes.iter().filter(|volume| is_local(volume)).map(|volume| &*volume.name);
    names.filter(|name| !disposable.split(',').any(|listed| listed.trim() == *name)).collect()
}
