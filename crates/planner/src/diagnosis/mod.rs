//! Why pods are stuck, anywhere on the way from their creation to being ready, and how to fix that.
//!
//! The engine says whether a pod fits. Everything else is read from statuses and Warning Events,
//! whose text is redacted before it is quoted. A pod with a cause is never said to fit.

mod admission;
mod case;
mod commands;
mod containers;
mod evidence;
mod inquiry;
mod start_up;
mod storage;
mod targets;
mod verdict;

use std::cmp::Reverse;
use std::collections::BTreeMap;

use refit_model::objects::{Pod, PodOwner};
use refit_model::plan::{Finding, FindingList, Findings};
use refit_model::scheduling::{Explanation, Explanations, Fit};
use refit_model::snapshot::{Coverage, Snapshot};
use refit_model::{Code, Features, Kind, ObjectRef, words};

use self::admission::Creator;
use self::evidence::Evidence;
pub use self::inquiry::Inquiry;
use self::verdict::Judge;
use crate::coverage::{missing_pods, note_gaps};
use crate::scheduling::{InputError, blank_explanation};
use crate::simulator::{Cluster, Simulator, cluster_ref};

/// Explains each of the inquiry's targets, or every stuck pod if it has none.
pub fn diagnose(cluster: Cluster, inquiry: &Inquiry) -> Result<Explanations, InputError> {
    let mut engine_findings = Findings::default();
    let features = cluster.resolve_features(&[], &mut engine_findings)?;
    let snapshot = &cluster.snapshot;
    let simulator = Simulator::new(snapshot, cluster.pods, features, &cluster.config)?;
    let evidence = Evidence::new(snapshot);
    let mut diagnosis = Diagnosis {
        judge: Judge::new(simulator, &evidence, engine_findings, inquiry),
        creators: inquiry.creators(snapshot).into_iter().map(|it| (it.object(), it)).collect(),
        evidence: &evidence,
        features,
        inquiry,
    };
    let mut all = Explanations::default();
    let found = if inquiry.targets.is_empty() {
        diagnosis.everything(&mut all)?
    } else {
        let objects = targets::resolve(&diagnosis.judge.simulator, inquiry)?;
        objects.iter().map(|object| diagnosis.target(object)).collect::<Result<_, _>>()?
    };

    let mut causes = FindingList::default();
    for explanation in found {
        causes.extend(explanation.causes.iter().cloned());
        all.findings.append(explanation.findings.clone());
        if explanation.workload.is_some() { &mut all.workloads } else { &mut all.pods }
            .push(explanation);
    }
    all.causes = causes.into_iter().collect();
    all.causes.sort_by_key(|cause| Reverse(cause.pods.len()));
    Ok(all)
}

struct Diagnosis<'a> {
    judge: Judge<'a>,
    evidence: &'a Evidence<'a>,
    creators: BTreeMap<ObjectRef, Creator<'a>>,
    features: Features,
    inquiry: &'a Inquiry,
}

impl Diagnosis<'_> {
    /// The stuck pods and workloads. Adds to `all` what is left out or unknown.
    fn everything(&mut self, all: &mut Explanations) -> Result<Vec<Explanation>, InputError> {
        let (snapshot, inquiry) = (self.evidence.snapshot, self.inquiry);
        targets::check_namespace(snapshot, inquiry)?;
        note_unseen(snapshot, inquiry, &mut all.findings);
        let (mut found, mut by_owner) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
        let stranded = targets::stranded(&self.judge.simulator, inquiry);
        for pod in inquiry.pods().chain(&stranded) {
            by_owner.entry(PodOwner::of(pod).object()).or_default().push(pod);
            match self.judge.if_troubled(pod) {
                Some(it) if it.verdict == Fit::Progressing || it.causes.is_empty() => {
                    all.progressing.push(it.pod)
                }
                troubled => found.extend(troubled),
            }
        }
        for object in self.creators.keys() {
            let pods = by_owner.get(object).map_or(&[][..], Vec::as_slice);
            found.extend(self.refusal(object, pods).map(|cause| not_created(object, cause)));
        }
        Ok(found)
    }

    /// A workload is explained by its pod that is worst off, with the causes of all its pods.
    fn target(&mut self, object: &ObjectRef) -> Result<Explanation, InputError> {
        let mut pods: Vec<&Pod> = targets::pods_of(self.inquiry, object).collect();
        let refusal = self.refusal(object, &pods);
        if pods.iter().any(|pod| !pod.is_finished()) || refusal.is_some() {
            pods.retain(|pod| !pod.is_finished());
        }
        let mut troubled: Vec<_> =
            pods.iter().filter_map(|pod| self.judge.if_troubled(pod)).collect();
        troubled.sort_by_key(|it| match it.verdict {
            Fit::Pending | Fit::Preempts => 0,
            Fit::Stuck => 1,
            Fit::Unknown => 2,
            Fit::Progressing => 3,
            Fit::Fits => 4,
        });
        if refusal.is_some() {
            troubled.retain(|it| !matches!(it.verdict, Fit::Fits | Fit::Progressing));
        }
        let mut causes = FindingList::default();
        let alike = troubled
            .iter()
            .filter(|it| it.verdict != Fit::Progressing || troubled[0].verdict == Fit::Progressing);
        causes.extend(alike.flat_map(|it| it.causes.iter().cloned()));
        match (troubled.into_iter().next(), refusal, pods.first()) {
            (Some(worst), refusal, _) => {
                Ok(Explanation { causes: causes.into_iter().chain(refusal).collect(), ..worst })
            }
            (None, Some(cause), _) => Ok(not_created(object, cause)),
            (None, None, Some(pod)) => Ok(self.judge.running(pod)),
            (None, None, None) if self.inquiry.refused.contains(&Kind::Event) => {
                let mut unknown = blank_explanation(key(object), Findings::default());
                unknown.findings.unknowns.push(not_read(Kind::Event));
                Ok(Explanation { verdict: Fit::Unknown, workload: Some(object.clone()), ..unknown })
            }
            (None, None, None) => Err(InputError::WorkloadHasNoPod(object.clone())),
        }
    }

    fn refusal(&self, workload: &ObjectRef, pods: &[&Pod]) -> Option<Finding> {
        self.creators.get(workload)?.cause(self.evidence, self.features, pods)
    }
}

fn key(object: &ObjectRef) -> String {
    format!("{}/{}", object.namespace, object.name)
}

fn not_created(workload: &ObjectRef, cause: Finding) -> Explanation {
    Explanation {
        workload: Some(workload.clone()),
        message: Some(format!("{}: {}", cause.object, cause.message)),
        causes: vec![cause],
        ..blank_explanation(key(workload), Findings::default())
    }
}

fn not_read(kind: Kind) -> Finding {
    let message = format!("{} could not be read, so a cause may be missed", kind.plural());
    Finding::new(Code::NotRead, cluster_ref(), message)
        .fix(format!("get the right to list {}", kind.plural()))
}

/// "No pod is stuck" must not be said of pods that were not seen.
fn note_unseen(snapshot: &Snapshot, inquiry: &Inquiry, findings: &mut Findings) {
    let kinds = [Kind::Pod, Kind::ReplicaSet].into_iter().chain(Kind::WORKLOADS);
    let unread: Vec<_> =
        kinds.filter(|kind| snapshot.coverage(*kind) == Coverage::Unread).collect();
    note_gaps(snapshot, &unread, &cluster_ref(), findings);
    findings.unknowns.extend(inquiry.refused.iter().map(|kind| not_read(*kind)));

    let is_partial = snapshot.info.as_ref().is_some_and(|info| !info.all_namespaces);
    let seen = || snapshot.pod_samples.counts.keys();
    let lack = match &inquiry.namespace {
        _ if snapshot.coverage(Kind::Pod) == Coverage::Absent => {
            Some("the dump holds no pods".into())
        }
        Some(name) if seen().any(|other| other == name) => None,
        _ if is_partial && seen().next().is_some() => {
            Some(format!("only the pods of {} were read", words::list(seen())))
        }
        None if is_partial => Some("the pods of other namespaces were not read".to_owned()),
        _ => missing_pods(snapshot),
    };
    findings.unknowns.extend(lack.map(|why| Finding::new(Code::NotInSnapshot, cluster_ref(), why)));
}
