//! Says what a plan could not check because the snapshot lacks a kind, or most pods.

use std::collections::BTreeSet;

use refit_model::plan::{Finding, Findings};
use refit_model::snapshot::{Coverage, Snapshot};
use refit_model::{Code, Kind, ObjectRef, words};

use crate::simulator::cluster_ref;

/// A kind that RBAC forbade makes the verdict unknown. A kind missing from a kubectl dump is only a
/// warning, as most namespaces really have none.
pub(crate) fn note_gaps(
    snapshot: &Snapshot,
    kinds: &[Kind],
    object: &ObjectRef,
    findings: &mut Findings,
) {
    let with = |coverage| {
        let lacking = kinds.iter().filter(|kind| snapshot.coverage(**kind) == coverage);
        lacking.map(|kind| kind.plural()).collect::<Vec<_>>()
    };
    let (unread, absent) = (with(Coverage::Unread), with(Coverage::Absent));
    if !unread.is_empty() {
        let message =
            format!("{} could not be read, so they were not checked", words::list(&unread));
        let fix = format!("get the right to list {}", unread.join(","));
        findings.unknowns.push(Finding::new(Code::NotRead, object.clone(), message).fix(fix));
    }
    if let Some(info) = snapshot.info.as_ref().filter(|info| !info.unavailable.is_empty()) {
        let kinds = words::list(&info.unavailable);
        let message = format!("the API for {kinds} is unavailable, so none was checked");
        let fix = "`kubectl get apiservices` shows which API is down";
        findings.warnings.push(Finding::new(Code::NotRead, cluster_ref(), message).fix(fix));
    }
    if !absent.is_empty() {
        let message = format!(
            "the snapshot holds no {}; the plan assumes that there are none",
            absent.join(", ")
        );
        let fix = "take the snapshot with `refit snapshot`";
        findings.warnings.push(Finding::new(Code::NotInSnapshot, object.clone(), message).fix(fix));
    }
}

/// The reason to think that a kubectl dump lacks pods, which makes its nodes' free room unknown.
pub(crate) fn missing_pods(snapshot: &Snapshot) -> Option<String> {
    if snapshot.info.is_some() {
        return None;
    }
    let only = |namespaces: String| format!("the dump holds only the pods of {namespaces}");
    if let Some(namespaces) = &snapshot.dumped_namespaces {
        return Some(only(words::list(namespaces)));
    }
    let held = snapshot.pods.len() + snapshot.pod_samples.counts.values().sum::<usize>();
    let counts = snapshot.workloads.iter().map(|workload| workload.status.replicas);
    let running = counts.fold(0, usize::saturating_add);
    if held < running.div_ceil(2) {
        return Some(format!(
            "the dump holds {held} of the {running} pods that its workloads have"
        ));
    }
    // Only a real kubelet reports images, and no real cluster keeps everything in one namespace.
    let is_real = snapshot.nodes.values().any(|node| !node.status.images.is_empty());
    match Vec::from_iter(namespaces(snapshot))[..] {
        [] if is_real => Some("the dump holds no pods".to_owned()),
        [one] if is_real => Some(only(one.to_owned())),
        _ => None,
    }
}

/// Adds a finding if the snapshot may lack pods. Call it for any plan that depends on room on
/// nodes.
pub(crate) fn note_missing_pods(snapshot: &Snapshot, object: &ObjectRef, findings: &mut Findings) {
    let finding = |message| {
        Finding::new(Code::NotInSnapshot, object.clone(), message)
            .fix("take the snapshot with `refit snapshot`, or give kubectl --all-namespaces")
    };
    if let Some(reason) = missing_pods(snapshot) {
        findings.unknowns.push(finding(format!("how much room the nodes have: {reason}")));
    } else if snapshot.info.is_none() && has_one_namespace_of_pods(snapshot) {
        let message = "the snapshot has pods of one namespace only; the plan assumes that the nodes run no others";
        findings.warnings.push(finding(message.to_owned()));
    }
}

fn has_one_namespace_of_pods(snapshot: &Snapshot) -> bool {
    let mut namespaces = snapshot.pods.iter().map(|pod| &pod.metadata.namespace);
    namespaces.next().is_some_and(|first| namespaces.all(|other| other == first))
}

fn namespaces(snapshot: &Snapshot) -> BTreeSet<&str> {
    let pods = snapshot.pods.iter().map(|pod| &pod.metadata.namespace);
    let workloads = snapshot.workloads.iter().map(|workload| &workload.metadata.namespace);
    let services = snapshot.services.keys().map(|(namespace, _)| namespace);
    let all = pods.chain(snapshot.pod_samples.counts.keys()).chain(workloads).chain(services);
    all.map(String::as_str).collect()
}
