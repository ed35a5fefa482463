//! Checks for resizes that the API server accepts but the kubelet refuses.

use refit_model::objects::{Node, Qos};
use refit_model::plan::Findings;
use refit_model::snapshot::Snapshot;
use refit_model::{Code, Field, Quantity, Resource, Version};

use super::resize_target::{PodResize, ResizeTarget};

/// The kubelet's own check is racy, and on cgroup v2 losing that race is an OOM kill.
const HEADROOM_PERCENT: u32 = 10;

/// Some managed clusters grant `nodes/proxy` to nobody.
const KUBELET_RIGHTS: &str = "get the right to get nodes/proxy, or where the cluster denies it, apply refit's examples/kubelet-reader.yaml and get its ClusterRole refit-ask-kubelets";

pub(super) fn check(snapshot: &Snapshot, target: &ResizeTarget, findings: &mut Findings) {
    for resize in target.changing().filter(|resize| resize.pod.is_scheduled()) {
        let name = &resize.pod.spec.node_name;
        let node = snapshot.nodes.get(name);
        if node.is_some_and(Node::is_unreachable) {
            let message =
                format!("node {name} is unreachable, so no kubelet would apply the resize");
            let fix = "wait for the node, or delete the pod";
            findings.blockers.push(resize.finding(target, Code::NodeUnreachable, message).fix(fix));
        }
        check_settings(snapshot, target, resize, findings);
        // Before 1.34 the API server refuses a lower limit whatever the use.
        if target.index.version.is_none_or(|version| version >= Version::V1_34) {
            check_memory_use(snapshot, target, resize, findings);
        }
    }
}

fn check_settings(
    snapshot: &Snapshot,
    target: &ResizeTarget,
    resize: &PodResize,
    findings: &mut Findings,
) {
    let (spec, node) = (&resize.pod.spec, &resize.pod.spec.node_name);
    let guaranteed = spec.qos() == Qos::Guaranteed;
    let changes =
        |resource| resize.changes.iter().any(|(_, field, _)| field.resource() == resource);
    let changes_swap_share = !guaranteed
        && snapshot.nodes.get(node).is_some_and(Node::has_swap)
        && spec.all_containers().any(|container| {
            resize.changes.has(&container.name, Field::MemoryRequest)
                && !container.restarts_to_resize(Resource::Memory)
        });
    if !guaranteed && !changes_swap_share {
        return;
    }
    let Some(settings) = snapshot.kubelet_settings(node) else {
        let setting = if guaranteed { "a static CPU or memory manager" } else { "swap for pods" };
        let message = format!(
            "a kubelet with {setting} refuses this resize, and its settings could not be read"
        );
        let fix =
            format!("{KUBELET_RIGHTS}; without that a refusal is found by trying, and rolled back");
        findings.unknowns.push(resize.finding(target, Code::KubeletSettings, message).fix(fix));
        return;
    };
    let refusals = [
        (
            guaranteed && settings.static_cpu_manager && changes(Resource::Cpu),
            "the static CPU manager",
            "cpu",
        ),
        (
            guaranteed && settings.static_memory_manager && changes(Resource::Memory),
            "the static memory manager",
            "memory",
        ),
        (changes_swap_share && settings.pods_may_swap, "swap", "memory request"),
    ];
    for (_, setting, what) in refusals.into_iter().filter(|(applies, ..)| *applies) {
        let message = format!(
            "the node uses {setting}, so its kubelet cannot change this pod's {what} in place"
        );
        findings.blockers.push(resize.finding(target, Code::KubeletSettings, message));
    }
}

fn check_memory_use(
    snapshot: &Snapshot,
    target: &ResizeTarget,
    resize: &PodResize,
    findings: &mut Findings,
) {
    let pod = resize.pod;
    for (name, limit) in resize.changes.tightened_in(&pod.spec) {
        if !pod.status_of(name).is_some_and(refit_model::objects::ContainerStatus::is_running) {
            continue;
        }
        let Some(measured) = snapshot.memory_use(pod, name) else {
            let message = format!(
                "container {name}: its memory use is not known, and may be above the new limit {limit}"
            );
            let fix = format!(
                "{KUBELET_RIGHTS}; the right to list pods.metrics.k8s.io gives the working set; \
                 without those the kubelet's refusal is found by trying, and rolled back"
            );
            findings.unknowns.push(resize.finding(target, Code::MemoryUse, message).fix(fix));
            continue;
        };
        let working_set = Quantity::from_bytes(measured.working_set);
        let with_cache = measured.with_page_cache.map(Quantity::from_bytes);
        let with_headroom =
            |amount: Quantity| amount.scaled(100 + HEADROOM_PERCENT, 100).ceil_to_mebibytes();
        let fix = format!(
            "ask for at least {}",
            with_headroom(with_cache.unwrap_or_default().max(working_set))
        );

        let message = if with_headroom(working_set) > limit {
            let used = working_set.ceil_to_mebibytes();
            format!(
                "container {name} uses {used} of memory, which with {HEADROOM_PERCENT}% to spare is above {limit}"
            )
        } else if let Some(used) = with_cache.filter(|used| *used >= limit) {
            let used = used.ceil_to_mebibytes();
            format!(
                "container {name} holds {used} counting page cache, and the kubelet sets no limit below that"
            )
        } else {
            if with_cache.is_none() {
                let message = format!(
                    "container {name}: its working set fits {limit}, but the kubelet also counts page cache, which is not known"
                );
                findings
                    .unknowns
                    .push(resize.finding(target, Code::MemoryUse, message).fix(KUBELET_RIGHTS));
            }
            continue;
        };
        findings.blockers.push(resize.finding(target, Code::MemoryInUse, message).fix(fix));
    }
}
