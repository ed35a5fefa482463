//! What could still cost a request or some work, though it stops nothing.

use std::collections::BTreeSet;

use refit_model::drain::Method;
use refit_model::objects::Taint;
use refit_model::plan::{Finding, Findings};
use refit_model::{Code, Kind, ObjectRef};

use super::index::SnapshotIndex;
use super::mover::Mover;

pub(super) fn give(mover: &mut Mover) {
    let Some(pod) = mover.pods().last() else { return };
    let mut advice = Vec::new();
    if mover.method == Method::Evict {
        advice.push((
            Code::LosesWork,
            "its pods lose their work, and each eviction counts as a failure, which may end it"
                .to_owned(),
            "add --wait-for-jobs",
        ));
    }
    if mover.method == Method::StopFirst
        && mover.workload.is_some_and(|found| found.is_recreate() && found.desired_replicas() > 1)
    {
        let message = "its strategy is Recreate, but each replacement starts while the evicted pod is still stopping, as with kubectl drain";
        advice.push((
            Code::RecreateOverlap,
            message.to_owned(),
            "if it must never have an extra pod, scale it to 1 first",
        ));
    }
    if mover.method != Method::Remove && Taint::cordon().is_tolerated_by(&pod.spec.tolerations) {
        let message = "it tolerates a cordon, so a replacement may land on the old node and have to move again";
        advice.push((Code::ToleratesCordon, message.to_owned(), "narrow its tolerations"));
    }
    for (code, message, fix) in advice {
        mover.warn(mover.finding(code, message).fix(fix));
    }
}

pub(super) fn on_nodes(index: &SnapshotIndex, names: &BTreeSet<String>, findings: &mut Findings) {
    for name in names
        .iter()
        .filter(|name| index.snapshot.nodes.get(*name).is_some_and(|node| node.is_unreachable()))
    {
        let message = "its kubelet does not answer, so its pods never finish stopping and a StatefulSet's are not replaced";
        let fix = "add --skip-wait-for-delete-timeout, or delete the node if its machine is gone";
        findings.warnings.push(
            Finding::new(Code::NodeUnreachable, ObjectRef::new(Kind::Node, "", name), message)
                .fix(fix),
        );
    }
}
