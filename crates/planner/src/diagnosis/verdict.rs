//! Joins a pod's causes with what the scheduling engine says of it.

use refit_engine::PodId;
use refit_model::objects::Pod;
use refit_model::plan::{Finding, Findings};
use refit_model::scheduling::{Explanation, Fit};
use refit_model::{Code, Kind, redact};

use super::case::Case;
use super::evidence::Evidence;
use super::{Inquiry, not_read};
use crate::scheduling::{blank_explanation, explain_pod};
use crate::simulator::Simulator;

pub(super) struct Judge<'a> {
    pub simulator: Simulator<'a>,
    evidence: &'a Evidence<'a>,
    /// What the engine lacks. It matters only to an answer that the engine gives.
    engine_findings: Findings,
    lacks_events: bool,
    /// Replicas come one after another, and get the same answer.
    previous: Option<(PodId, Explanation)>,
}

impl<'a> Judge<'a> {
    pub(super) fn new(
        simulator: Simulator<'a>,
        evidence: &'a Evidence<'a>,
        engine_findings: Findings,
        inquiry: &Inquiry,
    ) -> Self {
        let lacks_events = inquiry.refused.contains(&Kind::Event);
        Self { simulator, evidence, engine_findings, lacks_events, previous: None }
    }

    /// `None` for a pod that runs as it should.
    pub(super) fn if_troubled(&mut self, pod: &Pod) -> Option<Explanation> {
        let case = Case::new(self.evidence, pod);
        let causes = case.causes();
        let is_lasting = causes.iter().any(|cause| cause.is_lasting);
        let mut found = if !pod.is_scheduled() && pod.is_active() {
            let mut found = self.placement(pod);
            if is_lasting {
                (found.verdict, found.node, found.victims) = (Fit::Pending, None, Vec::new());
                found.message = found.message.or_else(|| scheduler_message(&case));
                // The cause is known, whatever else the engine could not tell.
                found.findings = Findings::default();
            } else if causes.is_empty() {
                found.causes.extend(unschedulable(&case, &found));
                found.verdict = match found.verdict {
                    Fit::Fits if pod.is_left_unscheduled() => Fit::Unknown,
                    Fit::Unknown if pod.is_left_unscheduled() => Fit::Pending,
                    verdict => verdict,
                };
                found.message = found.message.or_else(|| scheduler_message(&case));
            } else {
                found.verdict = Fit::Progressing;
            }
            found
        } else if causes.is_empty() {
            return None;
        } else {
            Explanation {
                verdict: if is_lasting { Fit::Stuck } else { Fit::Progressing },
                current_node: pod.is_scheduled().then(|| pod.spec.node_name.clone()),
                ..blank_explanation(pod.key(), Findings::default())
            }
        };
        found.causes.extend(causes.into_iter().map(|cause| cause.finding));
        found.causes = found.causes.into_iter().map(|cause| cause.pod(pod.name())).collect();
        if self.lacks_events && pod.is_scheduled() {
            found.findings.unknowns.push(not_read(Kind::Event));
        }
        Some(found)
    }

    /// Where a pod that runs would go, if it were pending.
    pub(super) fn running(&mut self, pod: &Pod) -> Explanation {
        let mut found = self.placement(pod);
        found.findings.warnings.extend(Case::new(self.evidence, pod).past_oom_kills());
        found
    }

    fn placement(&mut self, pod: &Pod) -> Explanation {
        let engine = &self.simulator.engine;
        let Some(id) = engine.find_pod(&pod.metadata.namespace, pod.name()) else {
            return Explanation {
                verdict: Fit::Unknown,
                ..blank_explanation(pod.key(), <_>::default())
            };
        };
        if let Some((other, answer)) = self.previous.as_ref().filter(|_| !pod.is_scheduled())
            && engine.are_equivalent(id, *other)
        {
            return Explanation { pod: pod.key(), ..answer.clone() };
        }
        let answer = explain_pod(&mut self.simulator, id, self.engine_findings.clone());
        self.previous = (!pod.is_scheduled()).then(|| (id, answer.clone()));
        answer
    }
}

/// What the pod's scheduler recorded when it last failed to place it.
fn scheduler_message(case: &Case) -> Option<String> {
    let mut conditions = case.pod.status.conditions.iter();
    let failure = conditions.find(|it| it.name == "PodScheduled" && it.status == "False")?;
    Some(redact::message(&failure.message)).filter(|message| !message.is_empty())
}

/// The cause for a pod that lacks nothing but a node.
fn unschedulable(case: &Case, found: &Explanation) -> Option<Finding> {
    let node = found.node.as_deref().unwrap_or_default();
    let general = "add a node that suits it, or relax that rule";
    let (message, fix) = match found.verdict {
        Fit::Preempts => (
            format!("it waits for pods of lower priority to leave {node}"),
            "wait until they have stopped".to_owned(),
        ),
        Fit::Pending => {
            let said = found.message.as_deref().unwrap_or_default();
            let typos = found.findings.warnings.iter().filter(|it| it.code == Code::NoSuchName);
            let message = typos.map(|typo| &*typo.message).chain(said.split(" preemption: ")).next();
            let fix = found.smallest_change.as_ref().map_or(general.to_owned(), |smallest| {
                format!("to run on {}, {}", smallest.node, smallest.changes.join(", and "))
            });
            (message.unwrap_or_default().to_owned(), fix)
        }
        Fit::Fits if case.pod.is_left_unscheduled() => (
            format!("the scheduler's last try failed, though {node} suits it now"),
            "wait for its next try, within 5 minutes; if that fails too, give its settings with --scheduler-config".to_owned(),
        ),
        _ => (scheduler_message(case)?.split(" preemption: ").next()?.to_owned(), general.to_owned()),
    };
    Some(Finding::new(Code::Unschedulable, case.target(), message).fix(fix))
}
