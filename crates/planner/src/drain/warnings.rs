//! Warnings about a drain: what can lose work or take longer, but does not block it.

use std::collections::BTreeSet;

use refit_model::drain::Method;
use refit_model::objects::Taint;
use refit_model::plan::{Finding, Findings};
use refit_model::{Code, Kind, ObjectRef};

use super::Options;
use super::index::SnapshotIndex;
use super::workload_move::WorkloadMove;

pub(super) fn check(group: &mut WorkloadMove) {
    let Some(pod) = group.pods().last() else { return };
    let mut warnings = Vec::new();
    if group.method == Method::Evict {
        warnings.push((
            Code::LosesWork,
            "its pods lose their work, and each eviction counts as a failure, which may end it"
                .to_owned(),
            "add --wait-for-jobs",
        ));
    }
    if group.method == Method::StopFirst
        && group.workload.is_some_and(|found| found.is_recreate() && found.desired_replicas() > 1)
    {
        let message = "its strategy is Recreate, but each replacement starts while the evicted pod is still stopping, as with kubectl drain";
        warnings.push((
            Code::RecreateOverlap,
            message.to_owned(),
            "if it must never have an extra pod, scale it to 1 first",
        ));
    }
    if group.method != Method::Remove && Taint::cordon().is_tolerated_by(&pod.spec.tolerations) {
        let message = "it tolerates a cordon, so a replacement may land on the old node and have to move again";
        warnings.push((Code::ToleratesCordon, message.to_owned(), "narrow its tolerations"));
    }
    for (code, message, fix) in warnings {
        group.warn(group.finding(code, message).fix(fix));
    }
}

pub(super) fn check_nodes(
    index: &SnapshotIndex,
    names: &BTreeSet<String>,
    options: &Options,
    findings: &mut Findings,
) {
    for name in names
        .iter()
        .filter(|name| index.snapshot.nodes.get(*name).is_some_and(|node| node.is_unreachable()))
    {
        let message = "its kubelet does not answer, so its pods never finish stopping and a StatefulSet's are not replaced";
        let fix = if options.eviction.stuck_after_seconds.is_some() {
            "delete the node if its machine is gone"
        } else {
            "add --skip-wait-for-delete-timeout 60, or delete the node if its machine is gone"
        };
        findings.warnings.push(
            Finding::new(Code::NodeUnreachable, ObjectRef::new(Kind::Node, "", name), message)
                .fix(fix),
        );
    }
}
