//! The pods, claims and other objects that have no owner while their StatefulSet is deleted.
//!
//! They are annotated so that Argo CD and Flux do not prune them, and checked for losses afterwards.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use refit_client::{AT_ONCE, Patch, ResourcePath, forbidden_as_empty};
use refit_model::Kind;
use refit_model::expand::{Dependent, StatefulSetBackup};
use refit_model::objects::{INSTANCE_LABEL, Meta, Ownership, PersistentVolumeClaim, Pod, Workload};
use serde_json::{Value, json};

use super::claims::CLAIM;
use super::dependents::{self, Object};
use super::restart;
use crate::context::{Context, Failure, poll_until};
use crate::{managers, prune};

/// A GitOps tool watches each kind apart, so it may see a later write to the set before an earlier
/// one to a claim, or the reverse.
const WATCH_LAG: Duration = Duration::from_secs(2);

pub(crate) struct OrphanedObjects<'a> {
    context: &'a Context<'a>,
    set: &'a Workload,
    pub claims: Vec<PersistentVolumeClaim>,
    pods: Vec<Pod>,
    /// Its revisions and other dependents.
    others: Vec<(ResourcePath, Meta)>,
}

impl<'a> OrphanedObjects<'a> {
    /// Pods and revisions are found by the selector, as they may have no owner at the moment.
    pub(crate) async fn list(
        context: &'a Context<'a>,
        set: &'a Workload,
        dependents: &[Dependent],
    ) -> Result<Self, Failure> {
        let selected = |kind| context.all(kind).with("labelSelector", &set.spec.selector);
        let is_its = |meta: &Meta| {
            let stem = meta.name.rsplit_once('-').map(|(stem, _)| stem);
            set.controls(meta) || stem == Some(&set.metadata.name)
        };
        let mut claims: Vec<PersistentVolumeClaim> = context.list(CLAIM).await?;
        claims.retain(|claim| set.template_of(claim).is_some() && !claim.metadata.is_terminating());
        let mut pods: Vec<Pod> = context.api.list(Kind::Pod, selected(Kind::Pod)).await?;
        pods.retain(|pod| is_its(&pod.metadata) && !pod.metadata.is_terminating());

        let kind = Kind::ControllerRevision;
        let revisions = forbidden_as_empty(context.api.list::<Object>(kind, selected(kind)).await)?;
        let revisions = revisions.into_iter().map(|found| found.metadata).filter(is_its);
        let mut others: Vec<_> =
            revisions.map(|meta| (ResourcePath::at(kind, &meta), meta)).collect();
        for dependent in dependents {
            let path = dependents::path(context, dependent);
            let found = forbidden_as_empty(context.api.get_if_exists::<Object>(&path).await)?;
            others.extend(found.map(|found| (path, found.metadata)));
        }
        Ok(Self { context, set, claims, pods, others })
    }

    fn pods_and_claims(&self) -> impl Iterator<Item = (Kind, &Meta)> {
        let claims = self.claims.iter().map(|claim| (CLAIM, &claim.metadata));
        claims.chain(self.pods.iter().map(|pod| (Kind::Pod, &pod.metadata)))
    }

    fn all(&self) -> impl Iterator<Item = (ResourcePath, &Meta)> {
        let own = self.pods_and_claims().map(|(kind, meta)| (ResourcePath::at(kind, meta), meta));
        own.chain(self.others.iter().map(|(path, meta)| (path.clone(), meta)))
    }

    pub(crate) fn uids(&self) -> BTreeMap<String, String> {
        let entry = |(kind, meta): (Kind, &Meta)| (meta.object(kind).to_string(), meta.uid.clone());
        self.pods_and_claims().map(entry).collect()
    }

    /// The pods and claims of the `copy` that have since been deleted or replaced.
    pub(super) fn lost_since(&self, copy: &StatefulSetBackup) -> Vec<String> {
        let (now, stopped) = (self.uids(), restart::stopped_pod(self.context));
        let is_lost = |(name, uid): &(&String, &String)| {
            now.get(*name) != Some(uid) && stopped.as_ref() != Some(uid)
        };
        copy.uids.iter().filter(is_lost).map(|(name, _)| name.clone()).collect()
    }

    fn may_be_pruned(&self, object: &Meta) -> bool {
        object.label(INSTANCE_LABEL).is_some()
            || Ownership::deployer_of(self.set.kind, &self.set.metadata)
                .is_some_and(Ownership::is_gitops)
    }

    pub(super) fn is_protected(&self) -> bool {
        self.all().any(|(_, meta)| prune::is_protected(meta))
    }

    /// Returns whether it has protected any, after which the caller must look for new ones.
    pub(crate) async fn protect(&self) -> Result<bool, Failure> {
        let exposed =
            self.all().filter(|(_, meta)| self.may_be_pruned(meta) && !prune::is_protected(meta));
        let writes = stream::iter(exposed).map(async |(path, meta)| {
            match self.annotate(path, meta, prune::protect(meta)).await {
                // The built-in roles may not write revisions, and the controller makes the current one again.
                Err(Failure::Api(error)) if error.is_forbidden() && !self.is_pod_or_claim(meta) => {
                    self.context.note(format!("{} was not kept from pruning: {error}", meta.name));
                    Ok(false)
                }
                written => written.map(|()| true),
            }
        });
        let written: Vec<bool> = writes.buffer_unordered(AT_ONCE).try_collect().await?;
        let has_written = written.contains(&true);
        if has_written {
            refit_client::wait(WATCH_LAG, "a GitOps tool to see the change").await;
        }
        Ok(has_written)
    }

    pub(crate) async fn unprotect(&self) -> Result<(), Failure> {
        if self.is_protected() {
            refit_client::wait(WATCH_LAG, "a GitOps tool to see the change").await;
        }
        // An earlier run may have removed the annotations, and died before it removed its field manager.
        let written =
            self.all().filter(|(_, meta)| self.may_be_pruned(meta) || prune::is_protected(meta));
        let writes = stream::iter(written).map(async |(path, meta)| {
            if let Some(annotations) = prune::unprotect(meta) {
                self.annotate(path.clone(), meta, annotations).await?;
            }
            match managers::remove_field_manager(self.context, &path).await {
                Err(Failure::Api(error)) if error.is_forbidden() => Ok(()),
                result => result,
            }
        });
        writes.buffer_unordered(AT_ONCE).try_collect().await
    }

    fn is_pod_or_claim(&self, object: &Meta) -> bool {
        self.pods_and_claims().any(|(_, meta)| meta.uid == object.uid)
    }

    async fn annotate(
        &self,
        path: ResourcePath,
        meta: &Meta,
        annotations: Value,
    ) -> Result<(), Failure> {
        let patch = json!({"metadata": {"uid": meta.uid, "annotations": annotations}});
        poll_until(async || {
            match self.context.patch_existing(path.clone(), Patch::Merge, patch.clone()).await {
                // Another object has the name by now.
                Err(Failure::Api(error))
                    if error.is_invalid() && error.to_string().contains("uid") =>
                {
                    Ok(Some(()))
                }
                written => written.map(Some),
            }
        })
        .await
    }
}
