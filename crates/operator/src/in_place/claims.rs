//! Grows the claims of a StatefulSet that was applied with larger claim templates, and then
//! replaces it with one that has them.

use std::collections::BTreeSet;
use std::rc::Rc;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use refit_app::{Needs, Planning};
use refit_client::{Api, ApiError, Patch, ResourcePath, retry_on_conflict};
use refit_model::expand::RequestedSizes;
use refit_model::objects::Workload;
use refit_model::plan::{Finding, Plan};
use refit_model::resize::HoldRecord;
use refit_model::{Code, Kind};
use refit_planner::Target;
use refit_planner::expand::{self, Options, Request};
use serde_json::json;
use tokio::time::sleep;
use tracing::warn;

use super::{MAX_CONCURRENT_RESIZES, RETRY_AFTER, Workloads};
use crate::events::Subject;
use crate::leader::Leader;
use crate::operations::{OperationResult, Runner, describe};

/// It never returns.
pub(super) async fn run(leader: &Leader<'_>, sets: &Workloads) {
    let (mut changes, mut jobs, mut running) =
        (sets.subscribe(), FuturesUnordered::new(), BTreeSet::new());
    // Sets are told apart by name, as the growth gives one a new UID.
    let reconcile_once = async |set: Rc<Workload>| {
        if let Err(error) = reconcile(leader, &set).await {
            let (object, namespace) = (set.object(), &set.metadata.namespace);
            warn!(%object, namespace, %error, "cannot grow its claims yet");
        }
        sleep(RETRY_AFTER).await;
        set.object()
    };
    loop {
        for set in sets.all().into_iter().filter(|set| RequestedSizes::of(set).is_some()) {
            if running.len() < MAX_CONCURRENT_RESIZES && running.insert(set.object()) {
                jobs.push(reconcile_once(set));
            }
        }
        tokio::select! {
            _ = changes.changed() => {}
            Some(object) = jobs.next() => drop(running.remove(&object)),
        }
    }
}

/// With no restart and no jump, as nobody is there to allow one.
pub(crate) async fn plan_growth(
    api: &Api,
    set: &Workload,
    sizes: &RequestedSizes,
) -> Result<Plan, ApiError> {
    let (kind, namespace) = (Kind::StatefulSet, &set.metadata.namespace);
    let planning =
        Planning::from_cluster(api, [Some(&**namespace)], &Needs::expand([kind])).await?;
    let target = Target { kind, namespace: namespace.clone(), name: set.metadata.name.clone() };
    let request = Request { target, sizes: sizes.0.clone() };
    Ok(expand::plan(&planning.snapshot, &[request], Options::default()))
}

/// Why the claims cannot grow, unless it is only that the set is held or being replaced just now.
pub(crate) fn lasting_obstacle(plan: &Plan) -> Option<String> {
    let passes = |it: &Finding| matches!(it.code, Code::Busy | Code::Terminating | Code::NotFound);
    let blockers = &plan.findings.blockers;
    (!blockers.iter().all(passes)).then(|| describe(blockers))
}

/// Leaves the annotation in place if it should be tried again.
async fn reconcile(leader: &Leader<'_>, cached: &Workload) -> Result<(), ApiError> {
    let Some((set, sizes)) = current(leader.api, cached).await? else { return Ok(()) };
    let plan = plan_growth(leader.api, &set, &sizes).await?;
    let result = match (lasting_obstacle(&plan), plan.operations.first()) {
        _ if !HoldRecord::is_opted_in(&set) => Err("it has opted out".to_owned()),
        (Some(why), _) => Err(why),
        _ if !plan.findings.blockers.is_empty() => return Ok(()),
        (None, None) => Ok(()),
        (None, Some(operation)) => {
            let subject = Subject::of(set.kind, &set.metadata);
            leader.normal_event(&subject, "GrowingClaims", &format!("Growing {sizes}")).await;
            match Runner::new(leader, None).start(operation).await {
                OperationResult::Busy(_) => return Ok(()),
                OperationResult::Done { problems, .. } if problems.is_empty() => Ok(()),
                OperationResult::Done { problems, .. } => Err(problems.join("; ")),
                OperationResult::Failed(why) => Err(why),
            }
        }
    };
    // Growth cannot be undone, so a request that failed must not succeed some day by surprise.
    let Some(set) = retry_on_conflict(|| withdraw(leader.api, &set, &sizes)).await? else {
        return Ok(());
    };
    let subject = Subject::of(set.kind, &set.metadata);
    match result {
        Ok(()) => {
            let message = format!("No pod was replaced ({sizes})");
            leader.normal_event(&subject, "ClaimsGrown", &message).await;
        }
        Err(why) => {
            let message = format!("Could not grow {sizes}: {why}");
            leader.warning_event(&subject, "ClaimsNotGrown", &message).await;
        }
    }
    Ok(())
}

async fn current(
    api: &Api,
    seen: &Workload,
) -> Result<Option<(Workload, RequestedSizes)>, ApiError> {
    let found = api.get_if_exists(&ResourcePath::at(seen.kind, &seen.metadata)).await?;
    Ok(found.and_then(|set| RequestedSizes::of(&set).map(|sizes| (set, sizes))))
}

/// Removes the annotation, unless a later write has asked for other sizes. Returns the set that has
/// the name now.
async fn withdraw(
    api: &Api,
    seen: &Workload,
    sizes: &RequestedSizes,
) -> Result<Option<Workload>, ApiError> {
    let path = ResourcePath::at(seen.kind, &seen.metadata);
    let Some(set) = api.get_if_exists::<Workload>(&path).await? else { return Ok(None) };
    if RequestedSizes::of(&set).as_ref() == Some(sizes) {
        let metadata = json!({
            "resourceVersion": set.metadata.resource_version,
            "annotations": {RequestedSizes::ANNOTATION: null},
        });
        api.patch(path, Patch::Merge, &json!({"metadata": metadata})).await?;
    }
    Ok(Some(set))
}
