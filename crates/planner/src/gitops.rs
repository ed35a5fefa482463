//! Completes a plan with what a live cluster tells of its objects' sources: where to commit the
//! change, and how to keep a sync from undoing it until then.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use refit_model::gitops::{Obstacle, Provenance, Suspension, Target, Task};
use refit_model::plan::{self, Change, Finding, Plan};
use refit_model::resize::HoldRecord;
use refit_model::{Code, Kind, ObjectRef, duration, words};

use crate::fixes;

pub type Provenances = BTreeMap<ObjectRef, Provenance>;

/// For each object whose sync is automatic or unknown, what must be suspended.
pub type Suspensions = BTreeMap<ObjectRef, Result<Vec<Target>, Obstacle>>;

const ALREADY_OUT_OF_SYNC: &str = "; the object is OutOfSync already, so if it stays so after the \
                                   merge, end the wait with `refit abort --force`";

fn is_about_source(finding: &Finding) -> bool {
    matches!(finding.code, Code::Helm | Code::ArgoCd | Code::Flux)
}

/// The objects whose change lasts only if their source gets it too.
pub fn deployed_objects(plan: &Plan) -> BTreeSet<ObjectRef> {
    let warnings = plan.findings.warnings.iter().filter(|found| is_about_source(found));
    warnings.map(|found| found.object.clone()).collect()
}

/// Puts the repository and path, or the release and values key, in the fix of each warning.
pub fn name_sources(plan: &mut Plan, provenances: &Provenances) {
    let changes: BTreeMap<_, _> = plan.changes.iter().map(|it| (it.object(), it)).collect();
    fixes::reword(&mut plan.findings.warnings, |found| {
        let provenance = provenances.get(&found.object).filter(|_| is_about_source(found))?;
        let keys = changes.get(&found.object).map(|change| provenance.values_keys(change));
        let keys = keys.filter(|keys| !keys.is_empty());
        let keys = keys.map(|keys| format!(", probably at {}", words::list(keys)));
        Some(format!("commit the change to {}{}", provenance.location()?, keys.unwrap_or_default()))
    });
}

/// Adds to each fix how the commit can arrive without a rollout or a failing sync.
pub fn offer_suspension(plan: &mut Plan, provenances: &Provenances, suspensions: &Suspensions) {
    let changes: BTreeMap<_, _> = plan.changes.iter().map(|it| (it.object(), it)).collect();
    fixes::reword(&mut plan.findings.warnings, |found| {
        let provenance = provenances.get(&found.object).filter(|_| is_about_source(found))?;
        let is_opted_in = provenance.metadata.label(HoldRecord::LABEL) == Some("true");
        let can_suspend = suspensions.get(&found.object).is_some_and(Result::is_ok);
        let offer = match changes.get(&found.object)? {
            Change::Resize(change) if !change.is_pods_only => return None,
            Change::Resize(_) if is_opted_in => "refit's operator then applies it in place",
            Change::Resize(_) if can_suspend => {
                "its sync replaces every pod, unless you add --suspend-sync"
            }
            Change::Resize(_) => "its sync replaces every pod",
            Change::Expand(_) if can_suspend && Kind::of(&provenance.live).is_none() => {
                "to set it now and keep it until then, add --suspend-sync"
            }
            Change::Expand(_) if can_suspend => {
                "to have no sync fail meanwhile, add --suspend-sync"
            }
            _ => return None,
        };
        Some(format!("{}; {offer}", found.fix))
    });
}

/// Puts each operation between a suspension and the wait for its commit.
pub fn suspend(
    plan: &mut Plan,
    provenances: &Provenances,
    suspensions: &Suspensions,
    length: Duration,
) {
    let mut suspended = Vec::<(&ObjectRef, &Target)>::new();
    for found in std::mem::take(&mut plan.findings.warnings) {
        match suspensions.get_key_value(&found.object).filter(|_| is_about_source(&found)) {
            None => plan.findings.warnings.push(found),
            Some((_, Err(obstacle))) => {
                let message = format!("its sync cannot be suspended: {obstacle}");
                let blocker = Finding { message, ..found }.fix("leave out --suspend-sync");
                plan.findings.blockers.push(blocker);
            }
            Some((object, Ok(targets))) => {
                suspended.extend(targets.iter().map(|target| (object, target)));
                let mut message =
                    targets.last().map(|own| consequence(own, length)).unwrap_or_default();
                let reconciler = provenances.get(object).and_then(|it| it.reconciler.as_deref());
                if reconciler.is_some_and(|it| it.sync_status(object) == Some("OutOfSync")) {
                    message.push_str(ALREADY_OUT_OF_SYNC);
                }
                plan.findings.warnings.push(Finding { message, ..found });
            }
        }
    }
    for operation in &mut plan.operations {
        let targets = targets_of(operation, &suspended);
        if targets.is_empty() {
            continue;
        }
        let seconds = length.as_secs().try_into().unwrap_or(u32::MAX);
        let suspension = Suspension { targets, seconds };
        operation.tasks.insert(0, plan::Task::Sync(Task::Suspend(suspension.clone())));
        operation.tasks.push(plan::Task::Sync(Task::AwaitCommit(suspension)));
    }
}

/// A batch has several operations in a namespace, and each can await only its own objects' commit.
fn targets_of(operation: &plan::Operation, suspended: &[(&ObjectRef, &Target)]) -> Vec<Target> {
    let plan::Operation { namespace, tasks, wave } = operation;
    let own: BTreeSet<ObjectRef> = tasks.iter().flat_map(|task| task.locks(namespace)).collect();
    let mut targets = Vec::new();
    for &(object, target) in suspended {
        if object.namespace == *namespace && (wave.is_none() || own.contains(object)) {
            add(&mut targets, target);
        }
    }
    targets
}

fn add(all: &mut Vec<Target>, target: &Target) {
    match all.iter_mut().find(|known| known.reconciler == target.reconciler) {
        Some(known) => known.is_parent &= target.is_parent,
        None => all.push(target.clone()),
    }
}

fn consequence(Target { reconciler, .. }: &Target, length: Duration) -> String {
    let length = duration::show(length);
    let end = if reconciler.kind.is_argo_cd() {
        format!("after {length} it syncs again regardless, to what Git has then")
    } else {
        format!(
            "if refit stops before that, it stays suspended until you resume or abort, or for {length} where the operator has flux-expiry"
        )
    };
    format!("{reconciler} deploys nothing by itself until this change is committed; {end}")
}
