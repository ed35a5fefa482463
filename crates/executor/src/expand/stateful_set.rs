//! Deletes a StatefulSet with orphan propagation and recreates it, because volumeClaimTemplates
//! are immutable. Its pods and claims keep running.

use std::time::Duration;

use refit_client::{Api, ApiError, Patch, ResourcePath, decode};
use refit_model::expand::StatefulSetBackup;
use refit_model::journal::Saved;
use refit_model::objects::{PersistentVolumeClaim, Workload};
use refit_model::{Kind, Quantity, words};
use serde_json::{Value, json};
use tokio::time::{Instant, timeout};

use super::claims::{CLAIM, Growths};
use super::orphaned::OrphanedObjects;
use super::{backup, dependents};
use crate::context::{Context, Event, Failure, poll_until};
use crate::managers;

const RETENTION: &str = "persistentVolumeClaimRetentionPolicy";

/// The controller may overwrite the status from a sync that began before our write.
const STATUS_STABLE_FOR: Duration = Duration::from_secs(1);

/// How long to wait for the controller to adopt the orphaned pods.
const ADOPTION_TIMEOUT: Duration = Duration::from_secs(30);

pub(super) struct StatefulSetReplacer<'a> {
    pub context: &'a Context<'a>,
    pub name: &'a str,
}

impl StatefulSetReplacer<'_> {
    fn path(&self) -> ResourcePath {
        self.context.one(Kind::StatefulSet, self.name)
    }

    fn key(&self) -> String {
        format!("statefulset/{}", self.name)
    }

    fn copy(&self) -> Option<StatefulSetBackup> {
        let Saved::StatefulSet(copy) = self.context.saved(&self.key())? else { return None };
        Some(copy)
    }

    async fn get(&self) -> Result<Option<(Value, Workload)>, Failure> {
        let found: Option<Value> = self.context.get(Kind::StatefulSet, self.name).await?;
        Ok(found.map(|raw| decode(&raw).map(|set| (raw, set))).transpose()?)
    }

    async fn patch(
        &self,
        seen: &Workload,
        path: ResourcePath,
        mut patch: Value,
    ) -> Result<(), Failure> {
        patch["metadata"]["resourceVersion"] = json!(seen.metadata.resource_version);
        self.context.patch(path, Patch::Merge, patch).await.map(drop)
    }

    pub(super) async fn change_since(&self, growths: &Growths) -> Result<Option<String>, Failure> {
        let set = self.get().await?.map(|(_, set)| set);
        let is_as_planned = growths.iter().all(|(name, growth)| {
            set.as_ref().is_some_and(|set| {
                set.metadata.uid == growth.uid && size_in(set, name) == Some(growth.from)
            })
        });
        Ok((!is_as_planned).then(|| format!("{} was deleted or replaced", self.key())))
    }

    pub(super) async fn replace(&self, growths: &Growths) -> Result<(), Failure> {
        let is_due = match (self.get().await?, self.copy()) {
            (Some((_, set)), Some(copy)) => set.metadata.uid == copy.uid,
            (Some((_, set)), None) => !has_sizes(&set, growths),
            (None, _) => true,
        };
        if is_due {
            self.delete_orphaning(growths).await?;
        }
        self.recreate(growths).await?;
        self.note_undersized_claims(growths).await
    }

    /// On success, the journal has a backup and the StatefulSet is deleted or terminating.
    pub(super) async fn delete_orphaning(&self, growths: &Growths) -> Result<(), Failure> {
        let (context, mut found, mut is_announced) = (self.context, None, false);
        poll_until(async || {
            let (raw, set, earlier) = match (self.get().await?, self.copy()) {
                (Some((raw, set)), copy) if !set.metadata.is_terminating() => (raw, set, copy),
                (_, Some(_)) => return Ok(Some(())),
                (_, None) => {
                    return Err(Failure::Superseded(format!("{} was deleted", self.key())));
                }
            };
            if earlier.as_ref().is_some_and(|copy| copy.uid != set.metadata.uid) {
                return Ok(Some(()));
            }
            if !set.is_observed() {
                return Ok(None);
            }
            let dependents = match &found {
                Some(found) => found,
                None => found.insert(dependents::find(context, &set).await?),
            };
            let orphans = OrphanedObjects::list(context, &set, dependents).await?;
            let mut copy = backup_of(&raw, &set, &orphans.claims, earlier);
            (copy.uids, copy.dependents) = (orphans.uids(), dependents.clone());
            dry_run_recreate(&context.api, &copy, growths).await?;
            self.save(copy).await?;
            if orphans.protect().await? {
                return Ok(None);
            }

            // A controller that has not yet seen the deletion could make the set a claim's owner
            // again after it was orphaned, and the claim would then be collected.
            if raw["spec"][RETENTION]["whenDeleted"] == "Delete" {
                let retain = json!({"spec": {RETENTION: {"whenDeleted": "Retain"}}});
                return self.patch(&set, self.path(), retain).await.map(|()| None);
            }
            if !std::mem::replace(&mut is_announced, true) {
                let message = format!(
                    "refit deletes this StatefulSet and creates it again, leaving its pods and claims. If it stays away, {}",
                    context.how_to_end()
                );
                context.record_event(Kind::StatefulSet, &set.metadata, "Recreating", &message).await;
            }
            let preconditions =
                json!({"uid": set.metadata.uid, "resourceVersion": set.metadata.resource_version});
            let options = json!({"propagationPolicy": "Orphan", "preconditions": preconditions});
            context.delete_with(self.path(), options).await.map(Some)
        })
        .await
    }

    /// Writes the journal before the Secret, so that an abort finds every Secret to delete.
    async fn save(&self, mut copy: StatefulSetBackup) -> Result<(), Failure> {
        let redacted = backup::redacted(&copy.manifest);
        let manifest = std::mem::replace(&mut copy.manifest, redacted);
        copy.in_secret = true;
        self.context.save(&self.key(), Saved::StatefulSet(copy)).await?;
        backup::store(self.context, &manifest).await
    }

    /// On success, a StatefulSet of this name owns the pods again and the backup is gone.
    pub(super) async fn recreate(&self, growths: &Growths) -> Result<(), Failure> {
        let (context, Some(copy)) = (self.context, self.copy()) else { return Ok(()) };
        let set = poll_until(async || match self.get().await? {
            None => {
                let manifest = if copy.in_secret {
                    backup::load(context, &copy.manifest).await?
                } else {
                    copy.manifest.clone()
                };
                let manifest = with_sizes(&manifest, growths);
                backup::create(context, Kind::StatefulSet, self.name, manifest).await.map(|()| None)
            }
            Some((_, set)) if set.metadata.is_terminating() => {
                context
                    .pod_waits_quietly(&self.key(), "waiting for it to let go of its pods".into());
                Ok(None)
            }
            Some((raw, set)) => {
                let retention = &copy.manifest["spec"][RETENTION];
                if set.metadata.uid == copy.uid && raw["spec"][RETENTION] != *retention {
                    self.patch(&set, self.path(), json!({"spec": {RETENTION: retention}})).await?;
                }
                Ok(Some(set))
            }
        })
        .await?;

        if set.metadata.uid == copy.uid {
            managers::remove_field_manager(context, &self.path()).await?;
        } else {
            self.restore(&copy, &set, growths).await?;
        }
        OrphanedObjects::list(context, &set, &copy.dependents).await?.unprotect().await?;
        if copy.in_secret {
            backup::discard(context).await?;
        }
        context.forget(&self.key()).await
    }

    /// Restores status, managedFields and owner references, and reports pods or claims that were lost.
    async fn restore(
        &self,
        copy: &StatefulSetBackup,
        set: &Workload,
        growths: &Growths,
    ) -> Result<(), Failure> {
        let (context, key) = (self.context, self.key());
        if let Some(status) = &copy.status {
            self.restore_status(status).await?;
        }
        managers::replace_field_manager(context, &self.path(), &copy.managed_fields).await?;
        self.restore_claim_owners(copy, set).await?;
        dependents::restore(context, set, &copy.dependents).await?;
        let adopted = poll_until(async || {
            Ok(self.get().await?.is_none_or(|(_, set)| set.is_observed()).then_some(()))
        });
        let is_adopted = timeout(ADOPTION_TIMEOUT, adopted).await.ok().transpose()?.is_some();
        let orphans = OrphanedObjects::list(context, set, &[]).await?;
        if !is_adopted && orphans.is_protected() {
            return Err(Failure::Step(format!(
                "{key} is back, but its controller has yet to adopt its pods, so they stay protected from pruning"
            )));
        }

        let lost = orphans.lost_since(copy);
        if !lost.is_empty() {
            context.note_problem(format!(
                "something deleted {} while {key} was away; the data of a deleted claim is still in its \
                 PersistentVolume if that has the reclaim policy Retain",
                words::list(&lost)
            ));
        }
        if has_sizes(set, growths) {
            context.report(Event::State { name: key, state: "is back".to_owned() });
        } else {
            let is_intact = lost.is_empty() && !copy.uids.is_empty();
            context.note_problem(format!(
                "{key} was created again by something else, such as a GitOps tool, while it was away, \
                 with the old claim template{}. Commit the new size, then {}",
                if is_intact { "; its pods and claims are intact" } else { "" },
                self.rerun_advice(growths)
            ));
        }
        Ok(())
    }

    /// A new StatefulSet takes its template as `currentRevision`, so a pod below the partition
    /// would be recreated from the wrong revision.
    async fn restore_status(&self, status: &Value) -> Result<(), Failure> {
        let mut stable_since = None;
        poll_until(async || {
            let Some((raw, set)) = self.get().await? else { return Ok(Some(())) };
            if !set.is_observed() {
                return Ok(None);
            }
            let has_rolled_out = set.status.updated_replicas >= set.desired_replicas();
            let mut wanted = status.as_object().into_iter().flatten();
            if has_rolled_out || wanted.all(|(key, value)| raw["status"][key] == *value) {
                let stable_for = stable_since.get_or_insert_with(Instant::now).elapsed();
                return Ok((stable_for > STATUS_STABLE_FOR).then_some(()));
            }
            stable_since = None;
            self.patch(&set, self.path().join("status"), json!({"status": status}))
                .await
                .map(|()| None)
        })
        .await
    }

    /// The controller does this only for claims that have a pod.
    async fn restore_claim_owners(
        &self,
        copy: &StatefulSetBackup,
        set: &Workload,
    ) -> Result<(), Failure> {
        for claim in self.context.list::<PersistentVolumeClaim>(CLAIM).await? {
            let Some(owner) = copy.owned_claims.get(&claim.metadata.name) else { continue };
            if set.spec.persistent_volume_claim_retention_policy["whenDeleted"] == "Delete"
                && set.template_of(&claim).is_some()
                && claim.metadata.owner_references.is_empty()
            {
                let mut owner = owner.clone();
                owner["uid"] = json!(set.metadata.uid);
                let patch = json!({"metadata": {"ownerReferences": [owner]}});
                let path = self.context.one(CLAIM, &claim.metadata.name);
                match self.context.patch_existing(path, Patch::Strategic, patch).await {
                    Err(Failure::Api(error)) if error.is_forbidden() => self.context.note(format!(
                        "claim {} will outlive the set until it has a pod again: {error}",
                        claim.metadata.name
                    )),
                    written => written?,
                }
            }
            managers::remove_field_manager(
                self.context,
                &self.context.one(CLAIM, &claim.metadata.name),
            )
            .await?;
        }
        Ok(())
    }

    /// Suggests `--to`, because repeating a command with `--by` would grow the claims twice.
    fn rerun_advice(&self, growths: &Growths) -> String {
        let commands = growths.iter().map(|(name, growth)| {
            let namespace = &self.context.namespace;
            format!(
                "`refit expand {} -n {namespace} --claim {name} --to {}`",
                self.key(),
                growth.to
            )
        });
        format!("run {}", words::list(commands))
    }

    /// Reports claims that were created from the old template after the plan was made.
    async fn note_undersized_claims(&self, growths: &Growths) -> Result<(), Failure> {
        let Some((_, set)) = self.get().await? else { return Ok(()) };
        let mut claims: Vec<PersistentVolumeClaim> = self.context.list(CLAIM).await?;
        claims.retain(|claim| {
            let growth = set.template_of(claim).and_then(|found| growths.get(&found.metadata.name));
            growth.is_some_and(|growth| claim.requested().max(claim.capacity()) < growth.to)
                && !claim.metadata.is_terminating()
        });
        if !claims.is_empty() {
            let names = words::list(claims.iter().map(|claim| &claim.metadata.name));
            self.context.note_problem(format!(
                "made meanwhile at the old size: {names}; {}",
                self.rerun_advice(growths)
            ));
        }
        Ok(())
    }
}

/// An `earlier` backup supplies the original retention policy, which refit may since have changed.
pub(super) fn backup_of(
    raw: &Value,
    set: &Workload,
    claims: &[PersistentVolumeClaim],
    earlier: Option<StatefulSetBackup>,
) -> StatefulSetBackup {
    let (mut manifest, status) = (backup::manifest_of(raw), &raw["status"]);
    let managers = raw["metadata"]["managedFields"].as_array().into_iter().flatten();
    let managers =
        managers.filter(|entry| entry["subresource"] != "status" && !managers::is_own(entry));
    let mut managed_fields = managers.cloned().collect();
    let mut owned_claims: std::collections::BTreeMap<_, _> = claims
        .iter()
        .filter_map(|claim| {
            let mut owners = claim.metadata.owner_references.iter();
            let owner = owners.find(|owner| owner.uid == set.metadata.uid)?;
            Some((claim.metadata.name.clone(), json!(owner)))
        })
        .collect();
    if let Some(earlier) =
        earlier.filter(|copy| copy.manifest["spec"][RETENTION]["whenDeleted"] == "Delete")
    {
        manifest["spec"][RETENTION]["whenDeleted"] = "Delete".into();
        (managed_fields, owned_claims) = (earlier.managed_fields, earlier.owned_claims);
    }
    let collisions = status["collisionCount"].as_u64().unwrap_or(0);
    let is_mid_rollout = set.status.current_revision != set.status.update_revision;
    let status = (is_mid_rollout || collisions > 0).then(
        || json!({"currentRevision": set.status.current_revision, "collisionCount": collisions}),
    );
    let uid = set.metadata.uid.clone();
    StatefulSetBackup {
        uid,
        manifest,
        managed_fields,
        status,
        owned_claims,
        ..StatefulSetBackup::default()
    }
}

/// Checks that the API server would accept every write that recreates the StatefulSet.
pub(super) async fn dry_run_recreate(
    api: &Api,
    copy: &StatefulSetBackup,
    growths: &Growths,
) -> Result<(), ApiError> {
    backup::dry_run_create(api, Kind::StatefulSet, &with_sizes(&copy.manifest, growths)).await?;
    let Some(status) = &copy.status else { return Ok(()) };
    let namespace = refit_model::ObjectRef::of(&copy.manifest).namespace;
    let path =
        ResourcePath::one(Kind::StatefulSet, &namespace, copy.name()).join("status").dry_run();
    api.patch(path, Patch::Merge, &json!({"status": status})).await.map(drop)
}

fn with_sizes(manifest: &Value, growths: &Growths) -> Value {
    let mut manifest = manifest.clone();
    let templates =
        manifest.pointer_mut("/spec/volumeClaimTemplates").and_then(Value::as_array_mut);
    for template in templates.into_iter().flatten() {
        let growth = template["metadata"]["name"].as_str().and_then(|name| growths.get(name));
        if let Some((growth, size)) =
            growth.zip(template.pointer_mut("/spec/resources/requests/storage"))
        {
            *size = json!(growth.to);
        }
    }
    manifest
}

fn size_in(set: &Workload, template: &str) -> Option<Quantity> {
    let mut templates = set.spec.volume_claim_templates.iter();
    templates.find(|found| found.metadata.name == template).map(PersistentVolumeClaim::requested)
}

fn has_sizes(set: &Workload, growths: &Growths) -> bool {
    growths.iter().all(|(name, growth)| size_in(set, name).is_none_or(|size| size >= growth.to))
}
