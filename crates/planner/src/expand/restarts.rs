//! Whether a claim's pods must restart for it to grow, and whether they could.

use refit_model::expand::{ClaimOutcome, Progress, RestartCheck};
use refit_model::objects::PodDisruptionBudget;
use refit_model::plan::{Finding, Findings};
use refit_model::snapshot::Snapshot;
use refit_model::{Code, Kind};

use super::expansion::ClaimGrowth;
use super::{Options, providers};
use crate::coverage::note_gaps;

pub(super) fn check(
    snapshot: &Snapshot,
    growth: &ClaimGrowth,
    options: Options,
    findings: &mut Findings,
) -> ClaimOutcome {
    if growth.pods.is_empty() {
        return ClaimOutcome::AtNextMount;
    }
    let progress = growth.progress();
    let detach =
        providers::reason_to_detach(snapshot, growth)
            .or((progress == Progress::NeedsDetach)
                .then_some("its driver grows only detached volumes"));
    match detach {
        Some(why) if !options.allow_restart => {
            let fix = match restart_blocker(snapshot, growth, true) {
                None => "add --allow-restart; the pods then go one at a time, within their budgets"
                    .to_owned(),
                Some(next) if next.code == Code::CannotRestart => {
                    format!("stop its pods yourself, as {}", next.message)
                }
                Some(next) => format!("{}; then add --allow-restart", next.fix),
            };
            findings.blockers.push(growth.finding(Code::RestartRequired, why).fix(fix));
        }
        Some(why) => findings.warnings.push(growth.finding(
            Code::Downtime,
            format!("{why}, so its pod is down until the driver has grown it, 10m at most"),
        )),
        None if progress == Progress::FileSystemPending && !options.allow_restart => {
            let message = "it is at FileSystemResizePending under a running pod";
            let fix = "if it stays there, add --allow-restart";
            findings.warnings.push(growth.finding(Code::MayNeedRestart, message).fix(fix));
        }
        None => {}
    }
    if options.allow_restart {
        note_gaps(snapshot, &[Kind::PodDisruptionBudget], &growth.claim.object(), findings);
        let list = if detach.is_some() { &mut findings.blockers } else { &mut findings.warnings };
        list.extend(restart_blocker(snapshot, growth, detach.is_some()));
    }
    if detach.is_some() { ClaimOutcome::PodRestarts } else { ClaimOutcome::Online }
}

fn restart_blocker(
    snapshot: &Snapshot,
    growth: &ClaimGrowth,
    must_stay_down: bool,
) -> Option<Finding> {
    let cannot = |why: &str| format!("a restart is no way out: {why}");
    let claims: Vec<_> = snapshot.storage.claims.values().collect();
    let case = RestartCheck {
        pods: &growth.pods,
        must_stay_down,
        claims: &claims,
        workloads: &snapshot.workloads,
    };
    if let Some(why) = case.blocker() {
        let fix = "if it comes to that, stop its pods yourself";
        return Some(growth.finding(Code::CannotRestart, cannot(&why)).fix(fix));
    }
    let holds_one = |budget: &&PodDisruptionBudget| {
        budget.never_allows_disruption()
            && growth.pods.iter().any(|pod| pod.is_ready() && budget.covers(pod))
    };
    let budget = snapshot.budgets.iter().find(holds_one)?;
    let name = &budget.metadata.name;
    let (why, fix) = match budget.sync_failure() {
        Some(failure) => (format!("is failing: {failure}"), "cure that"),
        None => ("never allows a disruption".to_owned(), "add a replica"),
    };
    let message = cannot(&format!("PodDisruptionBudget {name} {why}"));
    let fix = format!("{fix}, or loosen poddisruptionbudget/{name}");
    Some(growth.finding(Code::DisruptionBudget, message).fix(fix))
}
