//! Checks a resize before anything is written: its RBAC permissions, and a dry run of its writes.

use std::collections::BTreeSet;

use futures::future::try_join_all;
use refit_client::{Api, ApiError, Patch, Permission, ResourcePath, decode};
use refit_model::objects::{Pod, Template, Workload};
use refit_model::plan::Finding;
use refit_model::resize::{PodChange, Sizes, Task, TemplateChange};
use refit_model::snapshot::Snapshot;
use refit_model::workload::REPLICA_SET;
use refit_model::{Code, Kind, ObjectRef};
use serde_json::Value;

use super::hpa;
use super::pod::resize_patch;
use super::workload::hold_patch;
use crate::task::DryRun;

/// Pods of one workload differ little, so a sample finds what admission would say.
const MAX_SAMPLE_PODS: usize = 20;

pub(crate) fn permissions(task: &Task) -> Vec<Permission> {
    let mut permissions = Vec::new();
    if let Some(pods) = task.pods() {
        permissions.extend(Permission::to(&["get", "list", "watch"], Kind::Pod));
        permissions.push(Permission::on_subresource("patch", Kind::Pod, "resize"));
        if pods.pacing.restarts {
            permissions.extend(Permission::to(&["list"], Kind::PodDisruptionBudget));
        }
        if !pods.renewed.is_empty() {
            permissions.push(Permission::on_subresource("create", Kind::Pod, "eviction"));
        }
    }
    if task.hpa().is_some() {
        permissions.extend(Permission::to(&["get", "patch"], Kind::HorizontalPodAutoscaler));
    }
    let Some(template) = task.template() else { return permissions };
    permissions.extend(Permission::to(&["get", "patch"], template.kind));
    if task.changes_template() && task.hold().is_some_and(|hold| hold.partition() > 0) {
        permissions.push(Permission::on_subresource("patch", template.kind, "status"));
    }
    let owned =
        template.kind.rollouts().into_iter().flat_map(|it| it.access(task.hold().is_some()));
    permissions.extend(owned.flat_map(|(verbs, kind)| Permission::to(verbs, kind)));
    permissions
}

/// Sends the task's writes as dry runs, and compares each reply with what was asked for.
pub(crate) async fn dry_run(on: &DryRun<'_>, task: &Task) -> Result<Vec<Finding>, ApiError> {
    let DryRun { api, snapshot, namespace, follows_others } = *on;
    let runner = DryRunner { api, object: task.object(namespace) };
    let workload = task.template().and_then(|change| {
        Some((snapshot.workload(change.kind, namespace, &change.name)?, change))
    });
    let mut found = Vec::new();
    if let Some((workload, change)) = workload.filter(|(_, change)| !change.to.is_empty()) {
        found.extend(runner.templates(snapshot, workload, change, task.hold().is_some()).await?);
    }
    if let Some((address, patch)) = single_write(snapshot, namespace, task) {
        found.extend(runner.send(address, &patch).await?.err().map(|error| runner.refusal(&error)));
    }
    if let Some(change) = task.pods() {
        let pods = match (task, workload) {
            (Task::Pods { named, .. }, _) => {
                named.keys().filter_map(|name| snapshot.pod(namespace, name)).collect()
            }
            (_, workload) => {
                workload.map(|(workload, _)| snapshot.pods_of(workload)).unwrap_or_default()
            }
        };
        // Earlier tasks may free quota that is still in use now.
        let may_free_quota =
            follows_others || pods.iter().any(|pod| !change.to.of(pod.name()).grow(&pod.spec));
        found.extend(runner.pods(pods, change, may_free_quota).await?);
    }
    Ok(found)
}

/// The write of a task that makes only one.
fn single_write(
    snapshot: &Snapshot,
    namespace: &str,
    task: &Task,
) -> Option<(ResourcePath, Value)> {
    if let Some(change) = task.hpa() {
        let mut all = snapshot.horizontal_autoscalers.iter();
        let found = all.find(|found| found.metadata.is(namespace, &change.name))?;
        return Some((hpa::address(namespace, change), hpa::patch(found, change)));
    }
    let change = task.template()?;
    let job = snapshot.batch_workload(change.kind, namespace, &change.name)?;
    Some((ResourcePath::at(job.kind, &job.metadata), job.template_patch(&change.to)))
}

struct DryRunner<'a> {
    api: &'a Api,
    object: ObjectRef,
}

impl DryRunner<'_> {
    async fn send(
        &self,
        address: ResourcePath,
        patch: &Value,
    ) -> Result<Result<Value, ApiError>, ApiError> {
        match self.api.patch(address.dry_run(), Patch::Strategic, patch).await {
            Err(
                error @ (ApiError::Unreachable(_)
                | ApiError::Unauthenticated(_)
                | ApiError::Malformed(_)),
            ) => Err(error),
            reply => Ok(reply),
        }
    }

    fn refusal(&self, error: &ApiError) -> Finding {
        let known = [Code::NodeCapacity, Code::UnsupportedPlatform]
            .into_iter()
            .find(|cause| error.has_cause(cause.into()));
        let fix = match known {
            Some(Code::NodeCapacity) => "ask for less than the node has",
            Some(_) => "replace the pod instead",
            None => "ask for a size that the server's rules allow",
        };
        Finding::new(
            known.unwrap_or(Code::Refused),
            self.object.clone(),
            format!("the API server refuses it: {error}"),
        )
        .fix(fix)
    }

    fn mutation(&self, what: &str) -> Finding {
        Finding::new(Code::Mutated, self.object.clone(), format!("admission would change {what}"))
            .fix("exempt it from that webhook or policy, or ask for the values that it sets")
    }

    /// A webhook that treats the Deployment and its ReplicaSet differently would start a rollout.
    async fn templates(
        &self,
        snapshot: &Snapshot,
        workload: &Workload,
        change: &TemplateChange,
        in_place: bool,
    ) -> Result<Vec<Finding>, ApiError> {
        let own = if in_place {
            hold_patch(workload, change)
        } else {
            workload.template_patch(&change.to)
        };
        let mut writes = vec![(workload.adapter, &workload.metadata, own)];
        let live = snapshot
            .replica_sets
            .iter()
            .filter(|set| in_place && workload.controls(&set.metadata) && set.wants_pods())
            .filter(|set| change.takeover.is_none() || change.is_same_release(&set.spec.template));
        let plain = REPLICA_SET.pod_spec_patch(change.to.to_patch(workload.pod_spec()));
        writes.extend(live.map(|set| (&REPLICA_SET, &set.metadata, plain.clone())));

        let mut found = Vec::new();
        for (adapter, meta, patch) in writes {
            let kind = adapter.kind;
            match self.send(ResourcePath::one(kind, &meta.namespace, &meta.name), &patch).await? {
                Err(error) => found.push(self.refusal(&error)),
                Ok(reply) => {
                    let template: Template = decode(&adapter.spec_of(&reply)["template"])?;
                    if !change.to.are_set_in(&template.spec) || !change.is_same_release(&template) {
                        found.push(self.mutation(&format!(
                            "the template of {} in other ways too",
                            meta.object(kind)
                        )));
                    }
                }
            }
        }
        Ok(found)
    }

    async fn pods(
        &self,
        pods: Vec<&Pod>,
        change: &PodChange,
        may_free_quota: bool,
    ) -> Result<Vec<Finding>, ApiError> {
        let mut seen = BTreeSet::new();
        let sample = pods
            .into_iter()
            .map(|pod| (pod, change.to.of(pod.name()).changes_to(&pod.spec)))
            .filter(|(pod, sizes)| {
                !sizes.is_empty() && seen.insert((&pod.spec.node_name, sizes.clone()))
            })
            .take(MAX_SAMPLE_PODS);
        let dry_runs = sample.map(|(pod, sizes)| async move {
            let address =
                ResourcePath::one(Kind::Pod, &pod.metadata.namespace, pod.name()).join("resize");
            let finding = match self.send(address, &resize_patch(pod, &sizes)).await? {
                Err(error)
                    if error.is_not_found()
                        || error.is_conflict()
                        || (error.is_over_quota() && may_free_quota) =>
                {
                    None
                }
                Err(error) => Some(self.refusal(&error)),
                Ok(reply) => {
                    let added = Sizes::all_in(&decode::<Pod>(&reply)?.spec)
                        .changes_to(&sizes.applied_to(&pod.spec));
                    (!added.is_empty())
                        .then(|| self.mutation(&format!("the resize ({})", added.describe())))
                }
            };
            Ok::<_, ApiError>(finding.map(|finding| finding.pod(pod.name())))
        });
        Ok(try_join_all(dry_runs).await?.into_iter().flatten().collect())
    }
}
