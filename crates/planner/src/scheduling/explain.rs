//! Why one pod does or does not fit.

use std::cmp::Reverse;

use refit_engine::{CycleStatus, PodId};
use refit_model::plan::{Finding, Findings};
use refit_model::scheduling::{Detail, Explanation, Fit, NodeVerdict, SmallestChange};
use refit_model::snapshot::Snapshot;
use refit_model::workload::Adapter;
use refit_model::{Code, Kind, ObjectRef, words};
use serde_json::Value;

use super::error::InputError;
use super::manifests::{Manifests, pods_by_controller};
use super::name_typos;
use crate::admission::NotAdmitted;
use crate::simulator::{Cluster, Simulator};

pub enum Subject<'a> {
    /// A pod of the cluster, by name.
    Existing(&'a str),
    /// A workload, explained through one of its pods. A pending pod is preferred.
    Workload(Kind, &'a str),
    /// The one pod or workload among these. The rest are applied first.
    Manifests(&'a [Value]),
}

/// Explains where one pod would go, or why it fits no node.
pub fn explain(
    mut cluster: Cluster,
    namespace: &str,
    subject: &Subject,
) -> Result<Explanation, InputError> {
    let mut findings = Findings::default();
    let written = if let Subject::Manifests(manifests) = subject { *manifests } else { &[] };
    let features = cluster.resolve_features(
        if written.is_empty() { &[] } else { &Manifests::KINDS },
        &mut findings,
    )?;
    let manifests = Manifests::add_to(&mut cluster.snapshot, written, namespace)?;
    let mut simulator = Simulator::new(&cluster.snapshot, cluster.pods, features, &cluster.config)?;

    let pod = match (subject, &manifests.objects()[..]) {
        (Subject::Existing(name), _) => Ok(simulator
            .engine
            .find_pod(namespace, name)
            .ok_or_else(|| no_such_pod(&simulator, namespace, name))?),
        (Subject::Workload(kind, name), _) => {
            Ok(pod_of(&cluster.snapshot, &simulator, *kind, namespace, name)?)
        }
        (_, [only]) if Adapter::named(&only.kind).is_some_and(|it| it.replicas.is_per_node()) => {
            return Err(InputError::PodPerNode(only.clone()));
        }
        (_, [only]) => {
            let existing = manifests.existing_pods(&simulator);
            manifests
                .apply(&mut simulator, &existing, true, &mut findings)?
                .new_pods
                .pop()
                .ok_or_else(|| InputError::MakesNoPod(only.clone()))?
        }
        (_, []) => return Err(InputError::NoWorkload),
        (_, several) => return Err(InputError::SeveralWorkloads(several.to_vec())),
    };
    Ok(match pod {
        Ok(pod) => explain_pod(&mut simulator, pod, findings),
        Err((name, NotAdmitted::Unknown(reason))) => {
            cannot_tell(pending_explanation(name, findings), reason)
        }
        Err((name, NotAdmitted::Refused(why) | NotAdmitted::Invalid(why))) => Explanation {
            message: Some(format!("the API server would refuse it: {why}")),
            ..pending_explanation(name, findings)
        },
    })
}

fn pod_of(
    snapshot: &Snapshot,
    simulator: &Simulator,
    kind: Kind,
    namespace: &str,
    name: &str,
) -> Result<PodId, InputError> {
    let object = ObjectRef::new(kind, namespace, name);
    let workload = snapshot
        .workload(kind, namespace, name)
        .ok_or_else(|| InputError::WorkloadNotFound(object.clone()))?;
    let sets = snapshot.replica_sets.iter().filter(|set| workload.controls(&set.metadata));
    let controllers = sets.map(|set| (Kind::ReplicaSet, &*set.metadata.name)).chain([(kind, name)]);
    let pods = pods_by_controller(simulator);
    let own = controllers
        .filter_map(|(kind, name)| pods.get(&(namespace.to_owned(), kind, name.to_owned())));
    own.flatten()
        .copied()
        .min_by_key(|pod| simulator.engine.node_of(*pod).is_some())
        .ok_or(InputError::WorkloadHasNoPod(object))
}

fn no_such_pod(simulator: &Simulator, namespace: &str, name: &str) -> InputError {
    let engine = &simulator.engine;
    let pods = engine
        .pending()
        .into_iter()
        .chain(engine.nodes().flat_map(|node| engine.pods_on(node)).copied());
    let names: Vec<(&str, &str)> =
        pods.filter_map(|pod| engine.pod_name(pod).split_once('/')).collect();
    let hint = match names.iter().find(|(_, other)| *other == name) {
        Some((elsewhere, _)) => format!("; did you mean -n {elsewhere}?"),
        None => words::suggestion(
            name,
            names.iter().filter(|(other, _)| *other == namespace).map(|(_, name)| *name),
        ),
    };
    InputError::PodNotFound { namespace: namespace.to_owned(), name: name.to_owned(), hint }
}

fn pending_explanation(pod: String, findings: Findings) -> Explanation {
    Explanation {
        pod,
        verdict: Fit::Pending,
        message: None,
        node: None,
        current_node: None,
        victims: Vec::new(),
        smallest_change: None,
        nodes: Vec::new(),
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

fn explain_pod(simulator: &mut Simulator, pod: PodId, mut findings: Findings) -> Explanation {
    let found = simulator.engine.explain(pod);
    findings
        .warnings
        .extend(found.message.iter().flat_map(|message| name_typos::find(simulator, pod, message)));
    let engine = &simulator.engine;
    let node_name = |node| engine.node(node).metadata.name.clone();
    let base = Explanation {
        current_node: engine.node_of(pod).map(node_name),
        ..pending_explanation(engine.pod_name(pod).to_owned(), findings)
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
        nodes,
        ..base
    }
}
