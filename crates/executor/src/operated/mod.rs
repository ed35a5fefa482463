//! Changes the custom resources of operators, and follows what the operators then do.

mod growth;
mod pause;
mod resize;
mod writer;

use refit_client::{ApiError, Patch, Permission};
use refit_model::operated::{Adapter, Adapters, CustomResource, Task};
use refit_model::plan::{Finding, TaskSpec};
use refit_model::{Code, Kind};
use serde_json::Value;

pub use self::pause::paused_resources;
pub(crate) use self::pause::{pause_scalers, unpause_scalers};
use self::writer::ResourceWriter;
use crate::context::{Context, Direction, Failure};
use crate::task::{DryRun, Execute};

pub(crate) fn adapter(id: &str) -> Result<&'static Adapter, Failure> {
    Adapters::default().by_id(id).ok_or_else(|| {
        Failure::Step(format!("there is no adapter for {id}; give its file with --adapters"))
    })
}

/// Gives a copy of the resource's JSON the sizes that the task sets.
fn write_sizes(task: &Task, found: &CustomResource, json: &mut Value) -> Result<(), Failure> {
    let lacks = |what: &str| Failure::Superseded(format!("{} has no {what}", found.object()));
    let name = &task.resource().component;
    let component = || found.component(name).ok_or_else(|| lacks(&format!("component {name}")));
    match task {
        Task::Resize { to, .. } => {
            for (container, field, amount) in to.iter() {
                let path = component()?.size_path(container, field);
                let path = path.ok_or_else(|| lacks(&format!("container {container}")))?;
                if component()?.size(container, field) != amount {
                    path.set(json, amount.map(|amount| amount.to_string().into()));
                }
            }
        }
        Task::Grow { sizes, .. } | Task::Recreate { sizes, .. } => {
            for (volume, size) in sizes {
                let storage = component()?.storage(volume);
                let (path, now) = storage.ok_or_else(|| lacks(&format!("volume {volume}")))?;
                if now < *size {
                    path.set(json, Some(size.to_string().into()));
                }
            }
        }
        Task::Unpause { .. } => {}
    }
    Ok(())
}

/// The API server drops a field that the resource's schema lacks, and reports success.
fn keeps_sizes(task: &Task, found: &CustomResource, stored: &Value) -> bool {
    let Task::Resize { resource, to, .. } = task else { return true };
    let stored = CustomResource { json: stored.clone(), ..found.clone() };
    let Some(component) = stored.component(&resource.component) else { return false };
    to.iter().all(|(name, field, amount)| amount.is_none() || component.size(name, field) == amount)
}

impl Execute for Task {
    fn permissions(&self) -> Vec<Permission> {
        let resource = self.resource();
        let own = ["get", "patch"]
            .map(|it| Permission::on_resource(it, resource.group(), &resource.plural));
        let others: &[(&[&str], Kind)] = match self {
            Self::Resize { wait: None, .. } => &[],
            Self::Resize { .. } => &[(&["list", "watch"], Kind::Pod)],
            Self::Grow { .. } => &[(&["list"], Kind::PersistentVolumeClaim)],
            Self::Unpause { stateful_sets, .. } if stateful_sets.is_empty() => &[],
            Self::Recreate { .. } | Self::Unpause { .. } => &[
                (&["get", "patch", "delete"], Kind::StatefulSet),
                (&["list", "patch"], Kind::Pod),
                (&["list", "patch"], Kind::PersistentVolumeClaim),
            ],
        };
        others.iter().flat_map(|(verbs, kind)| Permission::to(verbs, *kind)).chain(own).collect()
    }

    /// The operator's own webhook has its say here.
    async fn dry_run(&self, on: &DryRun<'_>) -> Result<Vec<Finding>, ApiError> {
        let object = self.resource().object(on.namespace);
        let path = writer::path(self.resource(), on.namespace);
        let read = CustomResource::read(on.snapshot.adapters, &on.api.get(&path).await?);
        let Ok(Some(found)) = read else { return Ok(Vec::new()) };
        let mut json = found.json.clone();
        if let Err(failure) = write_sizes(self, &found, &mut json) {
            return Ok(vec![Finding::stale(object, &failure.to_string())]);
        }
        let patch = writer::merge_patch(&found.json, &json);
        match on.api.patch(path.dry_run(), Patch::Merge, &patch).await {
            Err(error @ ApiError::Refused(_)) if !error.is_transient() => {
                let message = format!("the API server refuses it: {error}");
                Ok(vec![Finding::new(Code::Refused, object, message)])
            }
            Err(error) => Err(error),
            Ok(stored) if keeps_sizes(self, &found, &stored) => Ok(Vec::new()),
            Ok(_) => {
                let message = "the API server would not store the new size";
                let fix = "see that the adapter's paths suit this version of the operator, and that no webhook changes them";
                Ok(vec![Finding::new(Code::Refused, object, message).fix(fix)])
            }
        }
    }

    async fn verify(&self, context: &Context<'_>) -> Result<Option<Finding>, Failure> {
        let writer = ResourceWriter::new(context, self.resource(), &context.namespace)?;
        let how = match (writer.find().await?, self) {
            (None, _) => "it was deleted",
            (Some(found), Self::Resize { resource, from, .. })
                if found
                    .component(&resource.component)
                    .is_none_or(|it| it.current(from) != *from) =>
            {
                "it was resized by someone else"
            }
            _ => return Ok(None),
        };
        Ok(Some(Finding::stale(writer.object(), how)))
    }

    async fn run(&self, context: &Context<'_>, direction: Direction) -> Result<(), Failure> {
        let Some(first) = self.describe(&context.namespace).into_iter().next() else {
            return Ok(());
        };
        let writer = ResourceWriter::new(context, self.resource(), &context.namespace)?;
        context.begin_step(first.object, first.description);
        let result = match self {
            Self::Resize { from, to, wait, .. } => {
                resize::run(&writer, self, (from, to), wait.as_ref(), direction).await
            }
            Self::Grow { claims, .. } => growth::leave_to_operator(&writer, self, claims).await,
            Self::Recreate { sizes, stateful_sets, .. } => {
                growth::recreate(&writer, self, sizes, stateful_sets).await
            }
            Self::Unpause { stateful_sets, holder, .. } => {
                writer.unpause(holder.as_ref().unwrap_or(&context.id)).await?;
                growth::await_sets(&writer, stateful_sets, direction).await.map(drop)
            }
        };
        match (result, direction) {
            (Err(Failure::Superseded(why)), Direction::Back { .. }) => {
                context.note_problem(format!("{why}, so it is left as it is"));
                Ok(())
            }
            (result, _) => result,
        }
    }
}

/// Runs a wait. In a rollback it has a deadline, and missing that is noted but stops nothing.
async fn wait_going<T: Default>(
    context: &Context<'_>,
    direction: Direction,
    wait: impl Future<Output = Result<T, Failure>>,
) -> Result<T, Failure> {
    match direction {
        Direction::Forward => wait.await,
        Direction::Back { is_forced: true, .. } => Ok(T::default()),
        Direction::Back { timeout, .. } => {
            tokio::time::timeout(timeout, wait).await.unwrap_or_else(|_| {
                context.note_problem(context.timed_out(timeout));
                Ok(T::default())
            })
        }
    }
}
