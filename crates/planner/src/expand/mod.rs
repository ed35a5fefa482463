//! Plans the growth of claims, and of StatefulSets' claim templates.
//!
//! Growth cannot be undone, so everything that can be known is checked before the first request.
//! Templates come last: they never promise a size that a driver has refused.

mod claim_rules;
mod limits;
mod outcome;
mod providers;
mod request;
mod restarts;
mod set_rules;
mod subject;

pub(crate) use providers::changes_allowed_a_day;
pub use request::{Amount, Options, Request};

use refit_model::expand::ClaimOutcome;
use refit_model::plan::{self, Finding, Findings, Plan};
use refit_model::snapshot::{NodeQuestions, Snapshot};
use refit_model::{Kind, expand};

use self::outcome::Tasks;
use self::subject::{ClaimGrowth, Subject};
use crate::coverage::note_gaps;
use crate::quota::QuotaLedger;

/// The kinds that [`plan`] reads.
pub const KINDS: [Kind; 9] = [
    Kind::PersistentVolumeClaim,
    Kind::StatefulSet,
    Kind::Deployment,
    Kind::Pod,
    Kind::StorageClass,
    Kind::PersistentVolume,
    Kind::LimitRange,
    Kind::ResourceQuota,
    Kind::PodDisruptionBudget,
];

/// The kubelets that know how full these volumes are.
pub fn node_questions(snapshot: &Snapshot, requests: &[Request]) -> NodeQuestions {
    let subjects = requests.iter().filter_map(|request| Subject::find(snapshot, request));
    let pods = subjects.flat_map(|subject| subject.claims).flat_map(|growth| growth.pods);
    let volume_use = pods.map(|pod| pod.spec.node_name.clone()).collect();
    NodeQuestions { volume_use, ..NodeQuestions::default() }
}

pub fn plan(snapshot: &Snapshot, requests: &[Request], options: Options) -> Plan {
    let (mut plan, mut subjects) = (Plan::default(), Vec::new());
    for request in requests {
        match Subject::find(snapshot, request) {
            Some(subject) => subjects.push(subject),
            None => plan.findings.blockers.push(Finding::not_found(request.target.object())),
        }
    }
    // A selector matches both a StatefulSet and its claims.
    let of_sets = subjects.iter().filter(|subject| subject.set.is_some());
    let of_sets: Vec<_> =
        of_sets.flat_map(|subject| &subject.claims).map(|growth| growth.claim.object()).collect();
    subjects.retain(|subject| !of_sets.contains(&subject.object));

    let (mut quotas, mut tasks) = (QuotaLedger::default(), Tasks::default());
    for subject in &subjects {
        let change = judge(snapshot, subject, options, &mut quotas, &mut plan.findings);
        plan.changes.push(plan::Change::Expand(change));
        tasks.add(snapshot, subject);
    }
    for (namespace, task) in tasks.finish(options) {
        plan.add_task(&namespace, plan::Task::Expand(task));
    }
    plan
}

fn judge(
    snapshot: &Snapshot,
    subject: &Subject,
    options: Options,
    quotas: &mut QuotaLedger,
    findings: &mut Findings,
) -> expand::Change {
    if subject.has_work() {
        let checked =
            [Kind::PersistentVolumeClaim, Kind::Pod, Kind::LimitRange, Kind::ResourceQuota];
        note_gaps(snapshot, &checked, &subject.object, findings);
    }
    set_rules::check(snapshot, subject, options, findings);
    limits::charge_quotas(quotas, snapshot, subject, findings);
    let outcomes = subject.claims.iter().map(|growth| {
        let mut own = Findings::default();
        let outcome = judge_claim(snapshot, subject, growth, options, &mut own);
        let outcome = if own.blockers.is_empty() { outcome } else { ClaimOutcome::Blocked };
        findings.append(own);
        outcome
    });
    outcome::change(snapshot, subject, outcomes)
}

fn judge_claim(
    snapshot: &Snapshot,
    subject: &Subject,
    growth: &ClaimGrowth,
    options: Options,
    findings: &mut Findings,
) -> ClaimOutcome {
    claim_rules::check_direction(subject, growth, findings);
    if !growth.is_short() {
        return ClaimOutcome::Unchanged;
    }
    claim_rules::check_state(growth, findings);
    if growth.changes_request() {
        claim_rules::check_request(snapshot, subject, growth, options, findings);
        providers::check(snapshot, subject, growth, findings);
        limits::check_range(snapshot, &subject.object, growth.size, findings);
    }
    restarts::check(snapshot, growth, options, findings)
}
