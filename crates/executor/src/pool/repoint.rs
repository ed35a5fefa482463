//! Points a workload at another pool, and follows the rollout that its controller then makes.

use std::time::Duration;

use refit_client::{Api, ApiError, Patch, Permission, ResourcePath, decode};
use refit_model::objects::{Meta, Pod, PodSpec, Workload};
use refit_model::plan::Finding;
use refit_model::pool::{NodeSelection, Repoint, Task};
use refit_model::{Code, Kind, duration};
use serde_json::{Value, json};
use tokio::time::Instant;

use crate::context::{Context, Direction, Failure, poll_until};

/// A Deployment's default. Other kinds have no deadline of their own, and get this one beyond the
/// time that their pods may take to stop and to count as available.
const PROGRESS_DEADLINE_SECONDS: u64 = 600;

const CHANGED: &str = "someone else has changed which nodes it selects";

pub(super) fn permissions(repoint: &Repoint) -> Vec<Permission> {
    let mut permissions = Permission::to(&["get", "patch"], repoint.kind);
    if repoint.kind.rollouts().is_some_and(|it| it.strategy.stalls_on_unready_pods()) {
        permissions.extend(Permission::to(&["list", "delete"], Kind::Pod));
    }
    permissions.into_iter().map(|permission| permission.within(&repoint.namespace)).collect()
}

/// A workload of any kind, as the API server has it now.
struct Live {
    metadata: Meta,
    spec: PodSpec,
    patch: Value,
}

fn path(repoint: &Repoint) -> ResourcePath {
    ResourcePath::one(repoint.kind, &repoint.namespace, &repoint.name)
}

async fn read(api: &Api, repoint: &Repoint) -> Result<Option<Live>, ApiError> {
    let found = api.get_if_exists::<Value>(&path(repoint)).await?;
    let Some((object, adapter)) = found.zip(repoint.kind.adapter()) else { return Ok(None) };
    let spec: PodSpec = decode(adapter.pod_spec_path.iter().fold(&object, |it, key| &it[key]))?;
    let mut patch = adapter.pod_spec_patch(repoint.to.patch_for(&spec));
    patch["metadata"] = json!({"resourceVersion": object["metadata"]["resourceVersion"]});
    Ok(Some(Live { metadata: decode(&object["metadata"])?, spec, patch }))
}

pub(super) async fn dry_run(api: &Api, repoint: &Repoint) -> Result<Option<Finding>, ApiError> {
    let Some(Live { patch, .. }) = read(api, repoint).await? else { return Ok(None) };
    Ok(match api.patch(path(repoint).dry_run(), Patch::Merge, &patch).await {
        Err(error @ ApiError::Refused(_)) if !error.may_pass() && !error.is_conflict() => {
            let message = format!("the API server refuses to change its pod template: {error}");
            let refusal = Finding::new(Code::Refused, repoint.object(), message);
            Some(refusal.fix("get an exemption from that policy"))
        }
        _ => None,
    })
}

pub(super) async fn verify(api: &Api, repoint: &Repoint) -> Result<Option<Finding>, Failure> {
    let live = read(api, repoint).await?;
    let has_changed = live.is_some_and(|live| NodeSelection::of(&live.spec) != repoint.from);
    Ok(has_changed.then(|| Finding::stale(repoint.object(), CHANGED)))
}

/// Why the pool cannot be deleted, if a workload that was pointed away from it has been put back.
/// Its pods on the new pool run on, so an empty pool does not show that.
pub(super) async fn removal_blocker(
    context: &Context<'_>,
    pool: &str,
) -> Result<Option<String>, Failure> {
    let steps = context.journal(|journal| {
        let earlier = journal.pool_tasks().take(journal.position);
        Repoint::combined(earlier.filter(|task| task.pool == pool).filter_map(Task::repoint))
    });
    for step in steps {
        let live = read(&context.api, &step).await?;
        if live.is_some_and(|live| NodeSelection::of(&live.spec) == step.from) {
            return Ok(Some(format!(
                "{} in {} has its old node selection again; deploy it with {}, and resume",
                step.object(),
                step.namespace,
                step.describe()
            )));
        }
    }
    Ok(None)
}

pub(super) async fn run(
    context: &Context<'_>,
    repoint: &Repoint,
    direction: Direction,
) -> Result<(), Failure> {
    let name = format!("{} in {}", repoint.object(), repoint.namespace);
    if matches!(direction, Direction::Back { is_forced: true, .. }) {
        context.note_problem(format!("{name} is left as it is, and may select the new pool"));
        return Ok(());
    }
    let rollout = Rollout { context, repoint, name: &name };
    let outcome = async {
        rollout.set_template().await?;
        rollout.wait().await
    };
    match outcome.await {
        // The drain that follows in a rollback stops at any pod that still needs the new pool.
        Err(Failure::Step(problem) | Failure::Superseded(problem))
            if direction != Direction::Forward =>
        {
            context.note_problem(problem);
            Ok(())
        }
        outcome => outcome,
    }
}

fn progress_deadline(workload: &Workload) -> Duration {
    let spec = &workload.spec;
    Duration::from_secs(spec.progress_deadline_seconds.map_or_else(
        || {
            let grace = spec.template.whole()["spec"]["terminationGracePeriodSeconds"].as_u64();
            (PROGRESS_DEADLINE_SECONDS + u64::from(spec.min_ready_seconds))
                .saturating_add(grace.unwrap_or(0))
        },
        u64::from,
    ))
}

struct Rollout<'a> {
    context: &'a Context<'a>,
    repoint: &'a Repoint,
    name: &'a str,
}

impl Rollout<'_> {
    fn superseded(&self) -> Failure {
        Failure::Superseded(format!("{}: {CHANGED}, perhaps a sync from Git", self.name))
    }

    async fn set_template(&self) -> Result<(), Failure> {
        let Self { context, repoint, .. } = *self;
        poll_until(async || {
            let live = read(&context.api, repoint).await?;
            let Some(live) = live.filter(|live| live.metadata.deletion_timestamp.is_none()) else {
                return Ok(Some(()));
            };
            match NodeSelection::of(&live.spec) {
                now if now == repoint.to => {}
                now if now == repoint.from => {
                    context.patch_existing(path(repoint), Patch::Merge, live.patch).await?;
                }
                _ => return Err(self.superseded()),
            }
            Ok(Some(()))
        })
        .await
    }

    async fn wait(&self) -> Result<(), Failure> {
        let Self { context, repoint, name } = *self;
        if !repoint.kind.is_workload() {
            return Ok(());
        }
        // An old pod that goes and a new one that gets ready are progress. Flapping is not.
        let (mut best, mut since) = ((0, 0), Instant::now());
        poll_until(async || {
            let found = context.api.get_if_exists::<Workload>(&path(repoint)).await?;
            // Under `OnDelete` it is the drain that replaces the pods.
            let Some(workload) = found.filter(|it| !it.is_on_delete()) else { return Ok(Some(())) };
            if NodeSelection::of(workload.pod_spec()) != repoint.to {
                return Err(self.superseded());
            }
            if !workload.is_observed() {
                return Ok(None);
            }
            let (status, desired) = (&workload.status, workload.desired_replicas());
            let (replaced, available) = (status.updated_replicas, status.available_replicas);
            if workload.has_replaced_all_pods() && available + repoint.unavailable >= desired {
                return Ok(Some(()));
            }
            if (replaced, available) > best {
                (best, since) = ((replaced, available), Instant::now());
            }
            let deadline = progress_deadline(&workload);
            let progress = format!("{replaced} of {desired} replaced, {available} available");
            if since.elapsed() > deadline {
                let waited = duration::show(deadline);
                return Err(Failure::Step(format!(
                    "{name} made no progress in {waited}: {progress}"
                )));
            }
            self.delete_stuck_pods(&workload).await?;
            context.pod_waits(name, progress);
            Ok(None)
        })
        .await?;
        context.pod_finished(name, "done");
        Ok(())
    }

    /// A StatefulSet waits for ever for a pod of the outgoing revision that is not ready.
    async fn delete_stuck_pods(&self, workload: &Workload) -> Result<(), Failure> {
        if !workload.rollouts.strategy.stalls_on_unready_pods() {
            return Ok(());
        }
        let all = ResourcePath::all(Kind::Pod, Some(&self.repoint.namespace));
        let own = all.with("labelSelector", &workload.spec.selector);
        for pod in self.context.api.list::<Pod>(Kind::Pod, own).await? {
            let is_outgoing = workload.controls(&pod.metadata) && workload.is_outdated(&pod);
            if is_outgoing && pod.is_active() && !pod.is_ready() {
                let path = ResourcePath::at(Kind::Pod, &pod.metadata);
                self.context.delete(path, &pod.metadata.uid).await?;
            }
        }
        Ok(())
    }
}
