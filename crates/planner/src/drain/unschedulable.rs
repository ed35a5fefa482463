//! Explains why a replacement pod is unschedulable, as the one thing that its owner must change.

use std::collections::BTreeSet;

use refit_engine::{Engine, FilterFailure, NodeReport, PodId};
use refit_model::objects::Pod;
use refit_model::{Code, Quantity, Resource};

/// Groups of filter plugins, the hardest to work around first, each with its code and message. The
/// group that rejects the last remaining node is reported as the cause.
const FILTER_GROUPS: [(&[&str], Code, &str); 8] = [
    (&["NodeAffinity"], Code::Pinned, "its selector or affinity matches no other node"),
    (&["NodeDeclaredFeatures"], Code::Unschedulable, "no other node has a feature that it needs"),
    (
        &["VolumeBinding", "VolumeZone", "VolumeRestrictions"],
        Code::Volume,
        "its volume can be used on no other node",
    ),
    (
        &["TaintToleration", "NodeUnschedulable"],
        Code::Taint,
        "every node that it could use is tainted or cordoned",
    ),
    (
        &["InterPodAffinity"],
        Code::AntiAffinity,
        "pod affinity rules out every node that it could use",
    ),
    (
        &["PodTopologySpread"],
        Code::Spread,
        "its topology spread rules out every node that it could use",
    ),
    (&["NodePorts"], Code::HostPort, "its host port is taken on every node that it could use"),
    (
        &["NodeResourcesFit", "NodeVolumeLimits", "DynamicResources"],
        Code::NoRoom,
        "no node has room for it",
    ),
];

#[derive(Clone)]
pub(super) struct UnschedulableReason {
    pub code: Code,
    pub message: String,
    pub fix: String,
}

/// Whether [`diagnose`] can give this code.
pub(super) fn is_cause(code: Code) -> bool {
    code == Code::Unschedulable || FILTER_GROUPS.iter().any(|(_, cause, _)| *cause == code)
}

/// `leaving` are the nodes that it must not use, and `old` is the pod that it replaces.
pub(super) fn diagnose(
    engine: &mut Engine,
    leaving: &BTreeSet<String>,
    pod: PodId,
    old: &Pod,
) -> UnschedulableReason {
    let explanation = engine.explain(pod);
    let mut candidates: Vec<&NodeReport> =
        explanation.nodes.iter().filter(|report| !leaving.contains(&report.name)).collect();
    if candidates.is_empty() && explanation.status.is_none() {
        return UnschedulableReason {
            code: Code::NoRoom,
            message: "there is no other node".into(),
            fix: "add a node".into(),
        };
    }
    for (plugins, code, words) in FILTER_GROUPS {
        let own = |report: &NodeReport| -> Vec<FilterFailure> {
            report
                .failures
                .iter()
                .filter(|found| plugins.contains(&found.plugin))
                .cloned()
                .collect()
        };
        let effort =
            |report: &&&NodeReport| own(report).iter().map(|found| found.effort).sum::<i64>();
        if candidates.iter().any(|report| own(report).is_empty()) {
            candidates.retain(|report| own(report).is_empty());
        } else if let Some(nearest) = candidates.iter().min_by_key(effort) {
            let (mut details, mut fixes): (Vec<_>, Vec<_>) =
                own(nearest).into_iter().map(|found| (found.detail, found.fix)).unzip();
            details.dedup();
            fixes.dedup();
            let lacks_driver = own(nearest).iter().any(|it| it.message.contains("CSI driver"));
            let (code, words) = if lacks_driver {
                (Code::Volume, "its volume can be used on no other node")
            } else {
                (code, words)
            };
            let (node, missing) = (&nearest.name, missing(engine, nearest, pod));
            let fix = match code {
                Code::NoRoom if !missing.is_empty() => {
                    format!("add a node, or free the missing {missing} on {node}")
                }
                Code::Pinned => format!("add a node that matches, or {}", fixes.join(", and ")),
                _ => format!("add a node that it can use, or {}", fixes.join(", and ")),
            };
            return UnschedulableReason {
                code,
                message: format!("{words} (on {node}, {})", details.join("; ")),
                fix,
            };
        }
    }
    let message =
        format!("its replacement would stay pending: {}", explanation.message.unwrap_or_default());
    let fix = format!("see `refit explain pod/{} -n {}`", old.name(), old.metadata.namespace);
    UnschedulableReason { code: Code::Unschedulable, message, fix }
}

fn missing(engine: &Engine, report: &NodeReport, pod: PodId) -> String {
    let (found, asked) = (engine.node_use(report.node), engine.requests_of(pod));
    let each = Resource::ALL.into_iter().zip([found.cpu, found.memory]).zip(asked);
    let shortfalls = each.map(|((resource, share), asked)| {
        (
            resource,
            if asked.is_positive() {
                share.requested + asked - share.allocatable
            } else {
                Quantity::ZERO
            },
        )
    });
    format_shortfall(shortfalls)
}

/// Like `300m cpu and 1Gi memory`.
pub(super) fn format_shortfall(shortfalls: impl Iterator<Item = (Resource, Quantity)>) -> String {
    let each = shortfalls
        .filter(|(_, shortfall)| shortfall.is_positive())
        .map(|(resource, shortfall)| format!("{} {resource}", resource.rounded(shortfall)));
    each.collect::<Vec<_>>().join(" and ")
}
