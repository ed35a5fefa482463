//! Why one pod does or does not fit.

use std::cmp::Reverse;
use std::sync::Arc;

use refit_engine::{CycleStatus, PodId};
use refit_model::plan::{Finding, Findings};
use refit_model::scheduling::{Detail, Explanation, Fit, NodeVerdict, SmallestChange};
use refit_model::workload::Adapter;
use refit_model::{Code, Kind, ObjectRef};
use serde_json::Value;

use super::error::InputError;
use super::manifests::Manifests;
use super::name_typos;
use crate::admission::NotAdmitted;
use crate::simulator::{Cluster, Simulator};

/// Explains one more replica of the only pod or workload among the manifests. The rest of them are
/// applied first.
pub fn explain(
    mut cluster: Cluster,
    namespace: &str,
    manifests: &[Value],
) -> Result<Explanation, InputError> {
    let mut findings = Findings::default();
    let features = cluster.resolve_features(&Manifests::KINDS, &mut findings)?;
    let manifests = Manifests::add_to(&mut cluster.snapshot, manifests, namespace)?;
    let mut simulator = Simulator::new(&cluster.snapshot, cluster.pods, features, &cluster.config)?;

    let object = match &manifests.objects()[..] {
        [only] if Adapter::named(&only.kind).is_some_and(|it| it.replicas.is_per_node()) => {
            return Err(InputError::PodPerNode(only.clone()));
        }
        [only] => only.clone(),
        [] => return Err(InputError::NoWorkload),
        several => return Err(InputError::SeveralWorkloads(several.to_vec())),
    };
    let existing = manifests.existing_pods(&simulator);
    let pod = manifests.apply(&mut simulator, &existing, true, &mut findings)?.new_pods.pop();
    Ok(match pod.ok_or_else(|| InputError::MakesNoPod(object.clone()))? {
        Ok(pod) => explain_pod(&mut simulator, pod, findings),
        Err((name, NotAdmitted::Unknown(reason))) => {
            cannot_tell(blank_explanation(name, findings), reason)
        }
        Err((name, NotAdmitted::Refused(why) | NotAdmitted::Invalid(why))) => Explanation {
            message: Some(format!("the API server would refuse it: {why}")),
            ..blank_explanation(name, findings)
        },
    })
}

/// For a pending pod of which nothing more is known.
pub(crate) fn blank_explanation(pod: String, findings: Findings) -> Explanation {
    Explanation {
        pod,
        workload: None,
        verdict: Fit::Pending,
        causes: Vec::new(),
        message: None,
        node: None,
        current_node: None,
        victims: Vec::new(),
        smallest_change: None,
        nodes: Arc::default(),
        findings,
    }
}

fn cannot_tell(mut explanation: Explanation, reason: String) -> Explanation {
    let (namespace, name) = explanation.pod.split_once('/').unwrap_or_default();
    explanation.findings.unknowns.push(Finding::new(
        Code::Scheduling,
        ObjectRef::new(Kind::Pod, namespace, name),
        reason,
    ));
    Explanation { verdict: Fit::Unknown, ..explanation }
}

/// Where the pod would go, or why it fits no node. A placed pod is judged as if it were pending.
pub(crate) fn explain_pod(
    simulator: &mut Simulator,
    pod: PodId,
    mut findings: Findings,
) -> Explanation {
    let found = simulator.engine.explain(pod);
    findings
        .warnings
        .extend(found.message.iter().flat_map(|message| name_typos::find(simulator, pod, message)));
    let engine = &simulator.engine;
    let faults = found.chosen.into_iter().flat_map(|node| engine.known_faults(pod, node));
    let (namespace, name) = engine.pod_name(pod).split_once('/').unwrap_or_default();
    let object = ObjectRef::new(Kind::Pod, namespace, name);
    findings.warnings.extend(faults.map(|fault| Finding::new(Code::Unsafe, object.clone(), fault)));
    let node_name = |node| engine.node(node).metadata.name.clone();
    let base = Explanation {
        current_node: engine.node_of(pod).map(node_name),
        ..blank_explanation(engine.pod_name(pod).to_owned(), findings)
    };
    let unknown_reason = match (&found.status, simulator.incomplete_reason()) {
        (_, Some(reason)) => Some(reason.to_owned()),
        (Some(CycleStatus::Unknown(reason)), _) => Some(reason.clone()),
        _ => found.message.as_deref().and_then(|message| simulator.missing_kind_reason(message)),
    };
    if let Some(reason) = unknown_reason {
        return cannot_tell(base, reason);
    }

    let verdicts = found.nodes.into_iter().map(|report| NodeVerdict {
        name: report.name,
        reasons: report.reasons,
        details: report
            .failures
            .into_iter()
            .map(|found| Detail {
                plugin: found.plugin,
                reason: found.message,
                detail: found.detail,
            })
            .collect(),
        scores: report.scores,
        total: report.total,
    });
    let mut nodes: Vec<NodeVerdict> = verdicts.collect();
    nodes.sort_by_key(|node| Reverse(node.total));
    let preemption = found.preemption.as_ref();
    Explanation {
        verdict: match (found.chosen, preemption) {
            (Some(_), _) => Fit::Fits,
            (None, Some(_)) => Fit::Preempts,
            (None, None) => Fit::Pending,
        },
        message: found.message,
        node: found.chosen.or(preemption.map(|preemption| preemption.node)).map(node_name),
        victims: preemption
            .iter()
            .flat_map(|preemption| &preemption.victims)
            .map(|victim| engine.pod_name(*victim).to_owned())
            .collect(),
        smallest_change: found
            .fix
            .map(|fix| SmallestChange { node: node_name(fix.node), changes: fix.changes }),
        nodes: nodes.into(),
        ..base
    }
}
