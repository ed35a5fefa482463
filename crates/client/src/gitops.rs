//! Reads the resources of Argo CD and Flux that apply an object.
//!
//! They may be in another cluster, or hidden from the caller, so a search that fails finds nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures::{StreamExt, stream};
use refit_model::ObjectRef;
use refit_model::gitops::{
    Obstacle, Reconciler, ResourceKind, ResourceRef, Target, is_set_by_source,
};
use refit_model::objects::{Meta, Ownership, Workload, parse};
use serde_json::Value;

use crate::api::{Api, ApiError, ResourcePath};
use crate::snapshot_loader::{AT_ONCE, SnapshotLoader};

const SOURCE_API_VERSION: &str = "source.toolkit.fluxcd.io/v1";

impl ResourcePath {
    pub fn all_gitops(kind: ResourceKind, namespace: Option<&str>) -> Self {
        Self::resource(kind.api_version(), &kind.plural(), namespace)
    }

    pub fn gitops(resource: &ResourceRef) -> Self {
        Self::all_gitops(resource.kind, Some(&resource.namespace)).join(&resource.name)
    }

    /// A Kustomization's `sourceRef`, or a HelmRelease's `HelmChart`.
    pub fn source_of(Reconciler { id, object, .. }: &Reconciler) -> Option<Self> {
        let (plural, namespace, name) = if id.kind == ResourceKind::HelmRelease {
            let (namespace, name) = object["status"]["helmChart"].as_str()?.split_once('/')?;
            ("helmcharts", namespace, name)
        } else {
            let source = &object["spec"]["sourceRef"];
            let plural = match source["kind"].as_str()? {
                "GitRepository" => "gitrepositories",
                "OCIRepository" => "ocirepositories",
                "Bucket" => "buckets",
                _ => return None,
            };
            (
                plural,
                source["namespace"].as_str().unwrap_or(&id.namespace),
                source["name"].as_str()?,
            )
        };
        Some(Self::resource(SOURCE_API_VERSION, plural, Some(namespace)).join(name))
    }
}

impl SnapshotLoader<'_> {
    /// Those of the `workloads` whose changed template would stay until the next sync.
    pub async fn drift_tolerated(
        &self,
        workloads: impl Iterator<Item = &Workload>,
    ) -> BTreeSet<ObjectRef> {
        let objects = workloads
            .map(|it| (it.object(), &it.metadata, Ownership::deployer_of(it.kind, &it.metadata)));
        drift_tolerated(self.api, objects).await
    }
}

/// Those of the `objects`, each with its deployer, in which a change is known to stay.
pub async fn drift_tolerated<'a>(
    api: &Api,
    objects: impl IntoIterator<Item = (ObjectRef, &'a Meta, Option<Ownership<'a>>)>,
) -> BTreeSet<ObjectRef> {
    let (mut tolerated, mut reconciled) = (BTreeSet::new(), Vec::new());
    for (object, meta, deployer) in objects {
        let is_off = |key| [meta.label(key), meta.annotation(key)].contains(&Some("disabled"));
        let reconciling = deployer.filter(|it| match it {
            Ownership::Kustomization { .. } => !is_off("kustomize.toolkit.fluxcd.io/reconcile"),
            Ownership::HelmRelease { .. } => !is_off("helm.toolkit.fluxcd.io/driftDetection"),
            other => other.is_gitops(),
        });
        match reconciling {
            Some(deployer) => reconciled.push((object, deployer)),
            None => _ = tolerated.insert(object),
        }
    }
    let found = find_reconcilers(api, &reconciled).await;
    tolerated.extend(found.into_iter().filter(|(_, it)| !it.reverts_drift()).map(|it| it.0));
    tolerated
}

/// The reconciler of each object that has one. Each is read once, however many objects it has.
pub async fn find_reconcilers(
    api: &Api,
    objects: &[(ObjectRef, Ownership<'_>)],
) -> BTreeMap<ObjectRef, Arc<Reconciler>> {
    let deployers: BTreeSet<Ownership> = objects.iter().map(|(_, deployer)| *deployer).collect();
    let reads = stream::iter(deployers).map(async |it| (it, candidates(api, it).await));
    let candidates: BTreeMap<_, _> = reads.buffer_unordered(AT_ONCE).collect().await;
    let choose = |(object, deployer): &(ObjectRef, Ownership)| {
        let all = &candidates[deployer];
        let listing: Vec<_> = all.iter().filter(|it| it.sync_status(object).is_some()).collect();
        let chosen = match (&listing[..], &all[..]) {
            (&[only], _) => only,
            ([], [only]) if !only.id.kind.is_argo_cd() => only,
            _ => return None,
        };
        Some((object.clone(), Arc::clone(chosen)))
    };
    objects.iter().filter_map(choose).collect()
}

async fn candidates(api: &Api, deployer: Ownership<'_>) -> Vec<Arc<Reconciler>> {
    let flux = match deployer {
        Ownership::ArgoCd { application } => return applications(api, application).await,
        Ownership::PerhapsArgoCd { application } => {
            return applications(api, Some(application)).await;
        }
        Ownership::Kustomization { namespace, name } => {
            ResourceRef::new(ResourceKind::Kustomization, namespace, name)
        }
        Ownership::HelmRelease { namespace, name } => {
            ResourceRef::new(ResourceKind::HelmRelease, namespace, name)
        }
        _ => return Vec::new(),
    };
    read_reconciler(api, &flux).await.into_iter().flatten().map(Arc::new).collect()
}

/// Those of that name or, as a tracking label may be cut short or be another, else all.
async fn applications(api: &Api, tracked_as: Option<&str>) -> Vec<Arc<Reconciler>> {
    let kind = ResourceKind::Application;
    let list = async |path| {
        api.list_as(path, |item| Arc::new(Reconciler::new(kind, item))).await.unwrap_or_default()
    };
    if let Some(tracked_as) = tracked_as {
        // An application outside Argo CD's own namespace is tracked as NAMESPACE_NAME.
        let (namespace, name) =
            tracked_as.split_once('_').map_or((None, tracked_as), |(it, name)| (Some(it), name));
        let all = ResourcePath::all_gitops(kind, namespace);
        let named = list(all.with("fieldSelector", format!("metadata.name={name}"))).await;
        if !named.is_empty() {
            return named;
        }
    }
    list(ResourcePath::all_gitops(kind, None)).await
}

/// With its source and its parent, as far as the caller may read them.
pub async fn read_reconciler(api: &Api, id: &ResourceRef) -> Result<Option<Reconciler>, ApiError> {
    let Some(mut found) = read_with_source(api, id).await? else { return Ok(None) };
    if let (ResourceKind::HelmRelease, Some(Ownership::Kustomization { namespace, name })) =
        (id.kind, deployer_of(id, &found.metadata))
    {
        let parent = ResourceRef::new(ResourceKind::Kustomization, namespace, name);
        found.parent = unless_hidden(read_with_source(api, &parent).await)?.map(Box::new);
    }
    Ok(Some(found))
}

async fn read_with_source(api: &Api, id: &ResourceRef) -> Result<Option<Reconciler>, ApiError> {
    let Some(object) = api.get_if_exists(&ResourcePath::gitops(id)).await? else { return Ok(None) };
    let mut found = Reconciler::new(id.kind, object);
    if let Some(path) = ResourcePath::source_of(&found) {
        found.source = unless_hidden(api.get(&path).await)?;
    }
    Ok(Some(found))
}

/// Treats a resource that is forbidden, or whose kind is not installed, as none.
pub fn unless_hidden<T: Default>(result: Result<T, ApiError>) -> Result<T, ApiError> {
    match result {
        Err(error) if error.is_forbidden() || error.is_not_found() => Ok(T::default()),
        other => other,
    }
}

fn deployer_of<'a>(resource: &ResourceRef, meta: &'a Meta) -> Option<Ownership<'a>> {
    Ownership::deployer_of_kind(resource.kind.group(), &resource.object().kind, meta)
}

/// The namespace of another Application with this name and project. A window names no namespace.
async fn namesake(api: &Api, own: &Reconciler) -> Option<String> {
    if !own.id.kind.is_argo_cd() {
        return None;
    }
    let named = applications(api, Some(own.id.name.as_str())).await;
    let other = named
        .iter()
        .find(|it| it.id != own.id && it.id.name == own.id.name && it.switch() == own.switch())?;
    Some(other.id.namespace.clone())
}

/// What must be suspended for a change in `namespace` to stay: the reconciler, and before it every
/// parent that would undo its suspension.
pub async fn suspension_targets(
    api: &Api,
    reconciler: &Reconciler,
    namespace: &str,
) -> Result<Vec<Target>, Obstacle> {
    if !reconciler.deploys_into(namespace) {
        return Err(Obstacle::Unconfirmed(reconciler.id.clone()));
    }
    let (mut targets, mut next) = (Vec::<Target>::new(), Some(Arc::new(reconciler.clone())));
    // An application may apply its own project.
    while let Some(found) = next.take().filter(|it| targets.iter().all(|t| t.reconciler != it.id)) {
        let switch = found.switch();
        if let Some(namespace) = namesake(api, &found).await {
            return Err(Obstacle::Namesake(namespace));
        }
        let unreadable = || Obstacle::Unreadable(switch.to_string());
        let resource: Value =
            api.get(&ResourcePath::gitops(&switch)).await.map_err(|_| unreadable())?;
        let meta: Meta = parse(&resource["metadata"]).map_err(|_| unreadable())?;
        let parent = deployer_of(&switch, &meta)
            .filter(|parent| parent.is_gitops() && is_set_by_source(switch.kind, &resource));
        if let Some(parent) = parent {
            // Its values come through that parent, so no commit would arrive.
            if switch.kind == ResourceKind::HelmRelease {
                return Err(Obstacle::Pinned(switch));
            }
            let read = find_reconcilers(api, &[(switch.object(), parent)]).await.pop_first();
            let (_, read) = read.ok_or_else(|| Obstacle::Unreadable(parent.to_string()))?;
            // Whoever may edit the resource chooses the labels that name its parent.
            if read.is_automatic() && !read.deploys_into(&switch.namespace) {
                return Err(Obstacle::Unconfirmed(read.id.clone()));
            }
            next = Some(read).filter(|parent| parent.is_automatic());
        }
        let (is_parent, revisions) = (!targets.is_empty(), found.revisions());
        targets.insert(0, Target { reconciler: found.id.clone(), switch, is_parent, revisions });
    }
    Ok(targets)
}
