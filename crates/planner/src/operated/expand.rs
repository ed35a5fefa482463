//! Plans larger volumes for a custom resource: its claims, and the size that it gives new ones.

use refit_model::expand::{Change, ClaimOutcome, TemplateChange};
use refit_model::manifest::{FieldEdit, ManifestPatch};
use refit_model::objects::Workload;
use refit_model::operated::{Component, GrowthMethod, Task};
use refit_model::plan::{self, Finding, Findings, Plan};
use refit_model::snapshot::Snapshot;
use refit_model::{Code, Kind};

use super::ExpandRequest;
use super::request::stateful_sets;
use crate::expand::{self as claims_alone, Options};
use crate::ownership;

/// The findings about a lone claim that do not apply when its resource is changed too.
const OF_A_LONE_CLAIM: [Code; 5] =
    [Code::TemplateStays, Code::OperatorOwned, Code::Helm, Code::ArgoCd, Code::Flux];

pub fn expand(snapshot: &Snapshot, requests: &[ExpandRequest], options: Options) -> Plan {
    let mut plan = Plan::default();
    for request in requests {
        match request.target.find(snapshot) {
            Some(component) => plan.append(expand_one(snapshot, &component, request, options)),
            None => plan.findings.blockers.push(Finding::not_found(request.target.object.clone())),
        }
    }
    plan
}

fn expand_one(
    snapshot: &Snapshot,
    component: &Component,
    request: &ExpandRequest,
    options: Options,
) -> Plan {
    let (resource, claims) = (component.resource, request.claims(snapshot));
    let (object, method) = (resource.object(), resource.adapter.growth);
    let mut plan = claims_alone::plan(snapshot, &claims, options);
    let warnings = std::mem::take(&mut plan.findings.warnings).into_iter();
    plan.findings.warnings.extend(warnings.filter(|found| !OF_A_LONE_CLAIM.contains(&found.code)));

    let mut change = predict(snapshot, component, request, &mut plan);
    let is_small = |set: &&Workload| {
        set.spec.volume_claim_templates.iter().any(|template| {
            request.sizes.get(&template.metadata.name).is_some_and(|to| template.requested() < *to)
        })
    };
    let stale = stateful_sets(snapshot, component).into_iter().filter(is_small);
    let stateful_sets = stale.filter(|_| method == GrowthMethod::RecreateStatefulSets);
    let stateful_sets: std::collections::BTreeSet<_> =
        stateful_sets.map(|set| set.metadata.name.clone()).collect();

    let has_work = !change.templates.is_empty() || !stateful_sets.is_empty();
    if has_work && may_change(snapshot, component, options, &mut plan.findings) {
        let (reference, sizes) = (component.reference(), request.sizes.clone());
        let from = change.templates.iter().map(|it| (it.name.clone(), it.from)).collect();
        let is_by_operator =
            matches!(method, GrowthMethod::Operator | GrowthMethod::OperatorWithRestart);
        let task = plan::Task::Operated(if stateful_sets.is_empty() {
            let claims =
                claims.into_iter().flat_map(|claim| claim.sizes).filter(|_| is_by_operator);
            Task::Grow { resource: reference, from, sizes, claims: claims.collect() }
        } else {
            Task::Recreate { resource: reference, from, sizes, stateful_sets }
        });
        plan.add_task(&object.namespace, task);
        // Where refit grows the claims, the resource gets only a size that the driver has accepted.
        if is_by_operator {
            plan.operations.iter_mut().for_each(|operation| operation.tasks.rotate_right(1));
        }
        if method == GrowthMethod::OperatorWithRestart {
            let online = change.claims.iter_mut().filter(|it| it.outcome == ClaimOutcome::Online);
            online.for_each(|claim| claim.outcome = ClaimOutcome::PodRestarts);
        }
    }
    plan.changes.push(plan::Change::Expand(change));
    plan
}

/// Folds the plan's changes, which are those of single claims, into one for the resource.
fn predict(
    snapshot: &Snapshot,
    component: &Component,
    request: &ExpandRequest,
    plan: &mut Plan,
) -> Change {
    let (resource, mut claims) = (component.resource, Vec::new());
    for change in plan.changes.drain(..) {
        if let plan::Change::Expand(change) = change {
            claims.extend(change.claims);
        }
    }
    let (mut templates, mut edits) = (Vec::new(), Vec::new());
    for (volume, &to) in &request.sizes {
        let Some((path, from)) = component.storage(volume) else { continue };
        if to < from {
            let message =
                format!("{path} is {from}, and Kubernetes cannot shrink a volume to {to}");
            let shrink = Finding::new(Code::Shrink, resource.object(), message);
            plan.findings.blockers.push(shrink.fix("copy the data to a new, smaller claim"));
        } else if to > from {
            templates.push(TemplateChange { name: volume.clone(), from, to });
            edits.push(FieldEdit { path: path.in_manifest(&resource.json), to: Some(to) });
        }
    }
    if resource.adapter.growth == GrowthMethod::RecreateStatefulSets {
        let unread = snapshot.coverage(Kind::StatefulSet) != refit_model::snapshot::Coverage::Read;
        let message =
            "its StatefulSets are unknown, and its operator would replace them with their pods";
        let fix = "get the right to list statefulsets, or put them in the snapshot";
        let blocker = Finding::new(Code::NotRead, resource.object(), message).fix(fix);
        plan.findings.blockers.extend(unread.then_some(blocker));
    }
    Change {
        object: resource.object(),
        claims,
        templates,
        manifest: ManifestPatch::of_fields(edits),
    }
}

/// Whether the resource gets the size too. A full disk cannot wait, so its claims grow either way.
fn may_change(
    snapshot: &Snapshot,
    component: &Component,
    options: Options,
    findings: &mut Findings,
) -> bool {
    let (resource, adapter) = (component.resource, component.resource.adapter);
    super::check_state(resource, findings);
    if let Some(paused) = super::paused(snapshot, resource, "only its claims grow") {
        let fix = format!("{}, and run this again to change it too", paused.fix);
        findings.warnings.push(paused.fix(fix));
        return false;
    }
    let restarts = match adapter.growth {
        GrowthMethod::RecreateStatefulSets => {
            format!(", and {} then restarts every pod", adapter.operator)
        }
        _ => String::new(),
    };
    if let Some(owner) = super::reverted_by(snapshot, resource) {
        let clause = format!("so only its claims grow; it gets the size from there{restarts}");
        findings.warnings.push(ownership::owned_by(&resource.object(), owner, &clause));
        return false;
    }
    if adapter.growth == GrowthMethod::OperatorWithRestart && !options.allow_restart {
        let message = format!("{} restarts each pod after growing its claim", adapter.operator);
        let restart = Finding::new(Code::RestartRequired, resource.object(), message);
        findings.blockers.push(restart.fix("add --allow-restart"));
    }
    findings
        .warnings
        .extend(super::deployed_by(resource, &format!("restores the old size{restarts}")));
    true
}
