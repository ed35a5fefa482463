//! What could still cost a request or some work, though it stops nothing.

use std::collections::BTreeSet;

use refit_model::drain::Method;
use refit_model::objects::Taint;
use refit_model::plan::{Finding, Findings};
use refit_model::{Kind, ObjectRef};

use super::index::Index;
use super::mover::Mover;

pub(super) fn give(index: &Index, mover: &mut Mover) {
    let Some(pod) = mover.pods().last() else { return };
    let mut advice = Vec::new();
    if mover.method == Method::Evict {
        advice.push((
            "LosesWork",
            "its pods lose their work, and each eviction counts as a failure, which may end it"
                .to_owned(),
            "add --wait-for-jobs",
        ));
    }
    let services: Vec<&str> = index.services_of(pod).map(|(name, _)| name).collect();
    if matches!(mover.method, Method::StartFirst | Method::StopFirst) && !services.is_empty() {
        if pod.spec.all_containers().all(|container| container.readiness_probe.is_none()) {
            let message =
                "it has no readiness probe, so a replacement gets requests before it can answer";
            advice.push(("NoReadinessProbe", message.to_owned(), "add one"));
        }
        if pod.spec.all_containers().all(|container| container.lifecycle.pre_stop.is_none()) {
            let message = "it has no preStop hook, so it may stop while requests still reach it";
            let fix = "add `lifecycle: {preStop: {sleep: {seconds: 5}}}`, unless it serves on after SIGTERM";
            advice.push(("NoPreStop", message.to_owned(), fix));
        }
    }
    let is_local = |name: &&str| {
        index
            .snapshot
            .node_local_services
            .contains(&(mover.owner.namespace.clone(), (*name).to_owned()))
    };
    for name in services.into_iter().filter(is_local) {
        let message = format!(
            "Service {name} sends only to pods on the node where a request arrives, and the old node gets some until its health check fails"
        );
        advice.push((
            "NodeLocalService",
            message,
            "let preStop outlast the load balancer's health check",
        ));
    }

    if mover.method != Method::Remove && Taint::cordon().is_tolerated_by(&pod.spec.tolerations) {
        let message = "it tolerates a cordon, so a replacement may land on the old node and have to move again";
        advice.push(("ToleratesCordon", message.to_owned(), "narrow its tolerations"));
    }
    for (code, message, fix) in advice {
        mover.warn(mover.finding(code, message).fix(fix));
    }
}

pub(super) fn on_nodes(index: &Index, names: &BTreeSet<String>, findings: &mut Findings) {
    for name in names
        .iter()
        .filter(|name| index.snapshot.nodes.get(*name).is_some_and(|node| node.is_unreachable()))
    {
        let message = "its kubelet does not answer, so its pods never finish stopping and a StatefulSet's are not replaced";
        let fix = "add --skip-wait-for-delete-timeout, or delete the node if its machine is gone";
        findings.warnings.push(
            Finding::new("NodeUnreachable", ObjectRef::new(Kind::Node, "", name), message).fix(fix),
        );
    }
}
