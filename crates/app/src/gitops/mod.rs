//! Relates changes to the sources that Helm, Argo CD and Flux deploy from.

mod checkout;
mod uncommitted;

pub(crate) use checkout::SavedFiles;
pub use uncommitted::{Uncommitted, uncommitted, warn_of_uncommitted};

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, stream};
use refit_client::gitops::{find_reconcilers, suspension_targets};
use refit_client::{AT_ONCE, Api, ResourcePath, read_release};
use refit_model::gitops::{Obstacle, Provenance};
use refit_model::objects::parse;
use refit_model::operated::CustomResource;
use refit_model::plan::Plan;
use refit_model::{Kind, ObjectRef};
use refit_planner::gitops::{self, Provenances, Suspensions};
use serde_json::Value;

/// Names the source of each object that a tool deploys. With `suspend_for`, the plan also suspends
/// that tool until the change is committed.
pub async fn review_sources(
    api: &Api,
    resources: &[CustomResource],
    plan: &mut Plan,
    suspend_for: Option<Duration>,
) {
    let objects = gitops::deployed_objects(plan);
    let provenances = read_provenances(api, &objects, resources).await;
    let mut suspensions = find_suspensions(api, &provenances).await;
    gitops::name_sources(plan, &provenances);
    let Some(length) = suspend_for else {
        return gitops::offer_suspension(plan, &provenances, &suspensions);
    };
    for unread in objects.into_iter().filter(|object| !provenances.contains_key(object)) {
        let obstacle = Obstacle::Unreadable(unread.to_string());
        suspensions.insert(unread, Err(obstacle));
    }
    gitops::suspend(plan, &provenances, &suspensions, length);
}

/// Leaves out an object that is not among the `resources` and cannot be read.
async fn read_provenances(
    api: &Api,
    objects: &BTreeSet<ObjectRef>,
    resources: &[CustomResource],
) -> Provenances {
    let resources: BTreeMap<_, _> = resources.iter().map(|it| (it.object(), it)).collect();
    let reads = stream::iter(objects).map(async |object| {
        let (group, kind, live) = if let Some(resource) = resources.get(object) {
            let adapter = resource.adapter;
            (adapter.group.as_str(), adapter.kind.as_str(), resource.json.clone())
        } else {
            let kind = Kind::from_argument(&object.kind)?;
            let path = ResourcePath::one(kind, &object.namespace, &object.name);
            let live: Value = api.get(&path).await.ok()?;
            (kind.group(), kind.name(), live)
        };
        let metadata = parse(&live["metadata"]).ok()?;
        let found = Provenance { group, kind, metadata, live, reconciler: None, release: None };
        Some((object.clone(), found))
    });
    let mut all: Provenances =
        reads.buffer_unordered(AT_ONCE).filter_map(std::future::ready).collect().await;

    let deployed: Vec<_> =
        all.values().filter_map(|it| Some((it.object(), it.deployer()?))).collect();
    let mut reconcilers = find_reconcilers(api, &deployed).await;
    all.iter_mut().for_each(|(object, it)| it.reconciler = reconcilers.remove(object));

    let release_of = |it: &Provenance| {
        it.helm_release().map(|(namespace, name)| (namespace.to_owned(), name.to_owned()))
    };
    let names: BTreeSet<_> = all.values().filter_map(release_of).collect();
    let reads = stream::iter(names).map(async |(namespace, name)| {
        let release = read_release(api, &namespace, &name).await?;
        Some(((namespace, name), Arc::new(release)))
    });
    let releases: BTreeMap<_, _> =
        reads.buffer_unordered(AT_ONCE).filter_map(std::future::ready).collect().await;
    for it in all.values_mut() {
        it.release = release_of(it).and_then(|name| releases.get(&name).cloned());
    }
    all
}

async fn find_suspensions(api: &Api, provenances: &Provenances) -> Suspensions {
    let (mut found, mut by_reconciler) = (Suspensions::new(), BTreeMap::new());
    for (object, provenance) in provenances {
        let Some(deployer) = provenance.deployer().filter(|it| it.is_gitops()) else { continue };
        match &provenance.reconciler {
            None => {
                _ = found.insert(object.clone(), Err(Obstacle::Unreadable(deployer.to_string())))
            }
            Some(reconciler) if reconciler.is_automatic() => {
                let entry = by_reconciler.entry((&reconciler.id, &object.namespace));
                entry.or_insert((reconciler, Vec::new())).1.push(object);
            }
            Some(_) => {}
        }
    }
    let reads = stream::iter(by_reconciler).map(async |((_, namespace), (reconciler, objects))| {
        (objects, suspension_targets(api, reconciler, namespace).await)
    });
    for (objects, targets) in reads.buffer_unordered(AT_ONCE).collect::<Vec<_>>().await {
        found.extend(objects.into_iter().map(|object| (object.clone(), targets.clone())));
    }
    found
}
