//! Plans the expansion of PersistentVolumeClaims and of StatefulSets' volumeClaimTemplates.
//!
//! Growth cannot be undone, so everything that can be known is checked before the first request.
//! Templates change last, so that none gets a size that the driver has refused.

mod claim_rules;
mod expansion;
mod limits;
mod outcome;
mod providers;
mod request;
mod restarts;
mod stateful_set_rules;

pub(crate) use providers::changes_allowed_a_day;
pub use request::{Amount, AmountError, Options, Request, RequestError};

use refit_model::expand::ClaimOutcome;
use refit_model::plan::{self, Finding, Findings, Plan};
use refit_model::snapshot::{NodeQuestions, Snapshot};
use refit_model::{Kind, expand};

use self::expansion::{ClaimGrowth, Expansion};
use self::outcome::Tasks;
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

/// The nodes whose kubelets can report how full these volumes are.
pub fn node_questions(snapshot: &Snapshot, requests: &[Request]) -> NodeQuestions {
    let expansions = requests.iter().filter_map(|request| Expansion::find(snapshot, request));
    let pods = expansions.flat_map(|expansion| expansion.claims).flat_map(|growth| growth.pods);
    let volume_use = pods.map(|pod| pod.spec.node_name.clone()).collect();
    NodeQuestions { volume_use, ..NodeQuestions::default() }
}

pub fn plan(snapshot: &Snapshot, requests: &[Request], options: Options) -> Plan {
    let (mut plan, mut expansions) = (Plan::default(), Vec::new());
    for request in requests {
        match Expansion::find(snapshot, request) {
            Some(expansion) => expansions.push(expansion),
            None => plan.findings.blockers.push(Finding::not_found(request.target.object())),
        }
    }
    // A selector matches both a StatefulSet and its claims.
    let of_sets = expansions.iter().filter(|expansion| expansion.set.is_some());
    let of_sets: Vec<_> = of_sets
        .flat_map(|expansion| &expansion.claims)
        .map(|growth| growth.claim.object())
        .collect();
    expansions.retain(|expansion| !of_sets.contains(&expansion.object));

    let (mut quotas, mut tasks) = (QuotaLedger::default(), Tasks::default());
    for expansion in &expansions {
        let change = check_expansion(snapshot, expansion, options, &mut quotas, &mut plan.findings);
        plan.changes.push(plan::Change::Expand(change));
        tasks.add(snapshot, expansion);
    }
    for (namespace, task) in tasks.finish(options) {
        plan.add_task(&namespace, plan::Task::Expand(task));
    }
    plan
}

fn check_expansion(
    snapshot: &Snapshot,
    expansion: &Expansion,
    options: Options,
    quotas: &mut QuotaLedger,
    findings: &mut Findings,
) -> expand::Change {
    if expansion.has_work() {
        let checked =
            [Kind::PersistentVolumeClaim, Kind::Pod, Kind::LimitRange, Kind::ResourceQuota];
        note_gaps(snapshot, &checked, &expansion.object, findings);
    }
    stateful_set_rules::check(snapshot, expansion, options, findings);
    limits::charge_quotas(quotas, snapshot, expansion, findings);
    let outcomes = expansion.claims.iter().map(|growth| {
        let mut own = Findings::default();
        let outcome = check_claim(snapshot, expansion, growth, options, &mut own);
        let outcome = if own.blockers.is_empty() { outcome } else { ClaimOutcome::Blocked };
        findings.append(own);
        outcome
    });
    outcome::change(snapshot, expansion, outcomes)
}

fn check_claim(
    snapshot: &Snapshot,
    expansion: &Expansion,
    growth: &ClaimGrowth,
    options: Options,
    findings: &mut Findings,
) -> ClaimOutcome {
    claim_rules::check_direction(expansion, growth, findings);
    if !growth.is_undersized() {
        return ClaimOutcome::Unchanged;
    }
    claim_rules::check_state(growth, findings);
    if growth.changes_request() {
        claim_rules::check_request(snapshot, expansion, growth, options, findings);
        providers::check(snapshot, expansion, growth, findings);
        limits::check_range(snapshot, &expansion.object, growth.size, findings);
    }
    restarts::check(snapshot, growth, options, findings)
}
