//! Pods that name eviction responders, from Kubernetes 1.37.
//!
//! A responder prepares a pod's end, such as by migrating its virtual machine. It acts only on an
//! `EvictionRequest`, and a drain uses the Eviction API, which does not wait for it.

use refit_model::drain::Method;
use refit_model::{Code, words};

use super::workload_move::WorkloadMove;

pub(super) fn check(group: &mut WorkloadMove) {
    if group.method == Method::Wait {
        return;
    }
    for pod in group.pods().collect::<Vec<_>>() {
        let responders = &pod.spec.eviction_responders;
        if !responders.is_empty() {
            let names = words::list(responders.iter().map(|responder| &responder.name));
            let message = format!(
                "whether it is safe to evict: it asks to be stopped through {names}, and an eviction does not call on them"
            );
            let fix = "create an EvictionRequest for the pod, and drain once it has gone";
            let unknown = group.finding(Code::EvictionResponders, message).fix(fix);
            group.findings.unknowns.push(unknown.pod(pod.name()));
        }
    }
}
