//! Detaches a pod from its ReplicaSet and Services by removing labels, and reattaches it.
//!
//! A detached pod gets a non-controller owner reference to its ReplicaSet's owner, such as a
//! Deployment. So it is deleted with that owner, and Argo CD does not prune it.

use std::time::Duration;

use futures::future::join_all;
use refit_client::{Api, ApiError, Patch, ResourcePath, decode, wait};
use refit_model::Kind;
use refit_model::drain::{
    DETACH_LABEL, DETACH_MARK, Detached, Detachment, Eviction, Group, LOAD_BALANCER_DELAY,
};
use refit_model::objects::{Labels, Meta, Owner, Pod, ReplicaSet, Workload};
use serde_json::{Value, json};

use super::budgets;
use crate::context::{Context, Failure, poll_until};
use crate::{eviction, managers, prune};

/// The labels that take a pod out of its Services, and how long it must then run on.
#[derive(Default)]
pub(super) struct ServiceExit {
    pub labels: Labels,
    pub delay: Duration,
}

/// What a pod is detached from.
pub(super) struct DetachSource {
    /// These two are as in [`Detachment`].
    name: String,
    label: Option<String>,
    /// The owner of the pod's ReplicaSet.
    owner: Owner,
}

impl DetachSource {
    /// `None` if the group's pods cannot be detached, or their owner is being deleted.
    pub(super) async fn find(api: &Api, group: &Group) -> Result<Option<Self>, ApiError> {
        let (namespace, name) = (&group.owner.namespace, &group.owner.name);
        let owner = if group.detach_label.is_some() {
            let set = replica_set(api, namespace, name).await?;
            let set = set.filter(|set| !set.metadata.is_terminating());
            set.and_then(|set| set.metadata.controller().cloned())
        } else if group.owner.is(Kind::Deployment) {
            let path = ResourcePath::one(Kind::Deployment, namespace, name);
            let found: Option<Workload> = api.get_if_exists(&path).await?;
            found.filter(|found| !found.metadata.is_terminating()).map(|found| Owner {
                api_version: found.kind.api_version().to_owned(),
                kind: found.kind.name().to_owned(),
                name: found.metadata.name,
                uid: found.metadata.uid,
                ..Owner::default()
            })
        } else {
            None
        };
        Ok(owner.map(|owner| Self { name: name.clone(), label: group.detach_label.clone(), owner }))
    }
}

/// By a list, which is the only right on ReplicaSets that a drain needs.
pub(super) async fn replica_set(
    api: &Api,
    namespace: &str,
    name: &str,
) -> Result<Option<ReplicaSet>, ApiError> {
    let all = ResourcePath::all(Kind::ReplicaSet, Some(namespace));
    let named = all.with("fieldSelector", format!("metadata.name={name}"));
    Ok(api.list(Kind::ReplicaSet, named).await?.pop())
}

/// Detaches the pod, removes the Service labels in `exit` and restores any others. Returns `None`
/// if the pod is terminating or gone.
pub(super) async fn detach(
    context: &Context<'_>,
    pod: &Meta,
    source: &DetachSource,
    exit: &ServiceExit,
) -> Result<Option<Pod>, Failure> {
    let mut has_recorded_event = false;
    poll_until(async || {
        let Some(pod) = eviction::find(context, pod).await?.filter(Pod::is_active) else {
            return Ok(Some(None));
        };
        let Some(patch) = detach_patch(&pod, source, exit, &context.id) else {
            return Ok(Some(Some(pod)));
        };
        // The Event comes first, so that no crash leaves a detached pod unexplained.
        if Detachment::of(&pod).is_none() && !std::mem::replace(&mut has_recorded_event, true) {
            let message = format!(
                "refit is detaching this pod from {}/{} to move it. If the pod stays, {}.",
                source.owner.kind.to_lowercase(),
                source.owner.name,
                context.how_to_end()
            );
            context.record_event(Kind::Pod, &pod.metadata, "Detached", &message).await;
        }
        match context.patch(eviction::address(&pod.metadata), Patch::Strategic, patch).await {
            Err(Failure::Api(error)) if error.is_not_found() => Ok(Some(None)),
            patched => Ok(Some(Some(decode(&patched?)?))),
        }
    })
    .await
}

/// `None` if the pod needs no change.
pub(super) fn detach_patch(
    pod: &Pod,
    source: &DetachSource,
    exit: &ServiceExit,
    id: &str,
) -> Option<Value> {
    let (meta, before) = (&pod.metadata, Detachment::of(pod).unwrap_or_default());
    let (owner, label) = (&source.owner, source.label.as_deref().unwrap_or(DETACH_LABEL));
    let is_owned = meta.owner_references.iter().any(|other| other.uid == owner.uid);
    let after = Detachment {
        deployment: source.name.clone(),
        label: source.label.clone(),
        hash: meta.label(label).unwrap_or(&before.hash).to_owned(),
        added_owner: if is_owned { before.added_owner.clone() } else { Some(owner.uid.clone()) },
        service_labels: exit.labels.clone(),
        delay_seconds: exit.delay.as_secs().try_into().unwrap_or(u32::MAX),
    };
    if after == before && is_owned && meta.label(label).is_none() {
        return None;
    }
    let mut labels = json!(before.service_labels);
    for key in exit.labels.keys().map(String::as_str).chain([label]) {
        labels[key] = Value::Null;
    }
    let mut annotations = prune::protect(meta);
    annotations[DETACH_MARK] = id.into();
    annotations[Detachment::ANNOTATION] = json!(after).to_string().into();
    let mut metadata = json!({
        "resourceVersion": meta.resource_version,
        "labels": labels,
        "annotations": annotations,
    });
    if !is_owned {
        metadata["ownerReferences"] = json!([{
            "apiVersion": owner.api_version,
            "kind": owner.kind,
            "name": owner.name,
            "uid": owner.uid,
        }]);
    }
    Some(json!({"metadata": metadata}))
}

pub(super) fn has_left_services(pod: &Pod) -> bool {
    Detachment::of(pod).is_some_and(|how| how.has_left_services())
}

/// The pod with the Service labels that it had.
pub(super) fn with_service_labels(pod: &Pod) -> Pod {
    let mut original = pod.clone();
    original.metadata.labels.extend(Detachment::of(pod).unwrap_or_default().service_labels);
    original
}

/// Corrects the budgets that stopped selecting the pod when it left its Services.
async fn recount_budgets(context: &Context<'_>, pod: &Pod) -> Result<(), Failure> {
    for budget in budgets::covering(context, &with_service_labels(pod)).await? {
        budgets::recount(context, &budget).await?;
    }
    Ok(())
}

/// Those of the journal's pods that still exist.
pub(super) async fn find_all(
    context: &Context<'_>,
    detached: &Detached,
) -> Result<Vec<Pod>, Failure> {
    let each = detached.pods.iter().map(async |(name, (uid, _))| {
        let (name, uid, namespace) = (name.clone(), uid.clone(), detached.namespace.clone());
        eviction::find(context, &Meta { name, namespace, uid, ..Meta::default() }).await
    });
    Ok(futures::future::try_join_all(each).await?.into_iter().flatten().collect())
}

pub(super) async fn reattach_pods(
    context: &Context<'_>,
    detached: &Detached,
    is_forced: bool,
) -> Result<(), Failure> {
    let pods = find_all(context, detached).await?;
    let each = pods.iter().filter(|pod| pod.is_active()).map(async |pod| {
        let how = Detachment::of(pod).filter(Detachment::has_left_services);
        if let Some(how) = how.filter(|_| !is_forced)
            && evict_if_replaced(context, pod, &how).await?
        {
            return Ok(());
        }
        let hash = detached.pods.get(pod.name()).map_or("", |(_, hash)| hash);
        let label = detached.label.as_deref().unwrap_or(DETACH_LABEL);
        reattach(context, &pod.metadata, label, hash).await
    });
    join_all(each).await.into_iter().collect()
}

/// Once the replacement has all the traffic, reattaching the pod would drop requests, because the
/// ReplicaSet would delete the replacement at once. Returns whether the pod was evicted instead.
async fn evict_if_replaced(
    context: &Context<'_>,
    pod: &Pod,
    how: &Detachment,
) -> Result<bool, Failure> {
    let address = ResourcePath::one(Kind::Deployment, &pod.metadata.namespace, &how.deployment);
    let is_replaced = async || -> Result<bool, Failure> {
        if how.label.is_some() {
            let set = replica_set(&context.api, &pod.metadata.namespace, &how.deployment).await?;
            return Ok(
                set.is_some_and(|it| it.status.available_replicas >= it.spec.replicas.unwrap_or(1))
            );
        }
        let found: Option<Workload> = context.api.get_if_exists(&address).await?;
        Ok(found.is_some_and(|found| found.status.available_replicas >= found.desired_replicas()))
    };
    recount_budgets(context, pod).await?;
    if !is_replaced().await? {
        return Ok(false);
    }
    // A rollback has a deadline, and some of the delay has passed already.
    let delay = Duration::from_secs(how.delay_seconds.into()).min(LOAD_BALANCER_DELAY);
    wait(delay, "proxies to stop sending to a detached pod").await;
    Ok(is_replaced().await?
        && eviction::try_to_evict(context, &pod.metadata, Eviction::default()).await?)
}

/// The ReplicaSet adopts the pod again, and then removes its least ready ones. The marks go last,
/// so the pod is never without an owner.
async fn reattach(
    context: &Context<'_>,
    pod: &Meta,
    label: &str,
    hash: &str,
) -> Result<(), Failure> {
    let address = eviction::address(pod);
    context.pod_waits_quietly(&pod.name, "waiting for its ReplicaSet to adopt it".to_owned());
    poll_until(async || {
        let Some(pod) = eviction::find(context, pod).await?.filter(Pod::is_active) else {
            return Ok(Some(()));
        };
        let (meta, how) = (&pod.metadata, Detachment::of(&pod));
        let mut changes = if meta.label(label).is_none() {
            let mut labels = how.unwrap_or_default().service_labels;
            labels.insert(label.to_owned(), hash.to_owned());
            json!({"labels": labels})
        } else if meta.controller().is_none() {
            return evict_if_orphaned(context, &pod).await.map(|()| None);
        } else if let Some(how) = how {
            unmark_patch(meta, &how)
        } else {
            return managers::remove_field_manager(context, &address).await.map(Some);
        };
        changes["resourceVersion"] = json!(meta.resource_version);
        let patch = json!({"metadata": changes});
        context.patch_existing(address.clone(), Patch::Strategic, patch).await.map(|()| None)
    })
    .await
}

fn unmark_patch(pod: &Meta, how: &Detachment) -> Value {
    let mut annotations = prune::unprotect(pod).unwrap_or_default();
    annotations[DETACH_MARK] = Value::Null;
    annotations[Detachment::ANNOTATION] = Value::Null;
    let mut changes = json!({"annotations": annotations});
    if let Some(uid) = &how.added_owner {
        changes["ownerReferences"] = json!([{"$patch": "delete", "uid": uid}]);
    }
    changes
}

/// A pod whose ReplicaSet is gone would have been deleted with it.
async fn evict_if_orphaned(context: &Context<'_>, pod: &Pod) -> Result<(), Failure> {
    let mut address = ResourcePath::all(Kind::ReplicaSet, Some(&pod.metadata.namespace));
    if let Some(hash) = pod.metadata.label(DETACH_LABEL) {
        address = address.with("labelSelector", format!("{DETACH_LABEL}={hash}"));
    }
    let sets: Vec<ReplicaSet> = context.api.list(Kind::ReplicaSet, address).await?;
    let would_adopt = |set: &ReplicaSet| {
        !set.metadata.is_terminating() && set.spec.selector.matches(&pod.metadata.labels)
    };
    if sets.iter().any(would_adopt) {
        return Ok(());
    }
    eviction::evict(context, &pod.metadata, Eviction::default()).await
}
