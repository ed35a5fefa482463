//! Checks a plan against the live server without changing anything: rights, other operations, and
//! admission, which no snapshot shows.

use std::collections::BTreeSet;

use refit_client::{self, Api, ApiError, Permission};
use refit_model::plan::{Finding, NODE_NAMESPACE, Operation, Task};
use refit_model::snapshot::Snapshot;
use refit_model::{Code, Kind, ObjectRef};

use crate::{drain, expand, operation_lock, pool, resize};

/// A ConfigMap holds 1 MiB, and what tasks save as they run needs room too.
const LARGEST_TASKS: usize = 700 << 10;

/// Returns the blockers that it finds.
pub async fn preflight(
    api: &Api,
    snapshot: &Snapshot,
    operation: &Operation,
) -> Result<Vec<Finding>, ApiError> {
    let Operation { namespace, tasks } = operation;
    let mut missing = missing_permissions(api, namespace, namespace, tasks).await?;
    let to_copy = tasks.iter().flat_map(|task| match task {
        Task::Expand(task) => expand::rights_to_copy(task),
        Task::Resize(_) | Task::Drain(_) | Task::Pool(_) => Vec::new(),
    });
    missing.extend(refit_client::missing_permissions(api, namespace, &to_copy.collect()).await?);
    if !missing.is_empty() {
        return Ok(missing);
    }
    let rivals = operation_lock::rivals(api, namespace, namespace, tasks).await?;
    let mut found: Vec<Finding> = rivals.into_iter().map(|(_, busy)| busy).collect();
    if serde_json::json!(tasks).to_string().len() > LARGEST_TASKS {
        let object = ObjectRef::new(Kind::Namespace, "", namespace);
        let message = "the operation is too large for a journal, which is one ConfigMap";
        found.push(Finding::new(Code::TooLarge, object, message).fix("do it in parts"));
    }
    for (index, task) in tasks.iter().enumerate() {
        found.extend(match task {
            Task::Resize(task) => {
                resize::dry_run(api, snapshot, namespace, task, index > 0).await?
            }
            Task::Expand(task) => expand::dry_run(api, namespace, task).await?,
            Task::Drain(_) | Task::Pool(_) => Vec::new(),
        });
    }
    Ok(found)
}

/// For tasks that act in `namespace` under a journal in `home`.
pub(crate) async fn missing_permissions(
    api: &Api,
    home: &str,
    namespace: &str,
    tasks: &[Task],
) -> Result<Vec<Finding>, ApiError> {
    let mut permissions: BTreeSet<Permission> =
        journal_rights().into_iter().map(|right| right.within(home)).collect();
    for task in tasks {
        permissions.extend(match task {
            Task::Resize(task) => resize::permissions(task),
            Task::Expand(task) => expand::permissions(task),
            Task::Drain(task) => drain::permissions(task),
            Task::Pool(task) => pool::permissions(task),
        });
    }
    refit_client::missing_permissions(api, namespace, &permissions).await
}

fn journal_rights() -> BTreeSet<Permission> {
    let of_journal = Permission::to(&["create", "get", "list", "patch", "delete"], Kind::ConfigMap);
    of_journal
        .into_iter()
        .chain(Permission::to(&["create", "get", "patch", "delete"], Kind::Lease))
        .collect()
}

/// For each command, the rights that its usual work in `namespace` would lack.
pub async fn permissions_by_job(
    api: &Api,
    namespace: &str,
) -> Result<Vec<(&'static str, Vec<Finding>)>, ApiError> {
    let mut resizing = Permission::to(&["get", "list", "watch", "patch"], Kind::Pod);
    resizing.push(Permission::on_subresource("patch", Kind::Pod, "resize"));
    resizing.extend(
        [Kind::ReplicaSet]
            .into_iter()
            .chain(Kind::WORKLOADS)
            .flat_map(|kind| Permission::to(&["list", "patch"], kind)),
    );
    let replacement =
        refit_model::expand::Task::Templates { set: String::new(), templates: <_>::default() };
    let jobs = [
        ("resize", namespace, resizing),
        (
            "expand",
            namespace,
            [expand::permissions(&replacement), expand::rights_to_copy(&replacement)].concat(),
        ),
        ("drain", NODE_NAMESPACE, drain::permissions_everywhere()),
    ];
    let mut found = Vec::new();
    for (job, namespace, permissions) in jobs {
        found.push((
            job,
            refit_client::missing_permissions(
                api,
                namespace,
                &journal_rights().into_iter().chain(permissions).collect(),
            )
            .await?,
        ));
    }
    Ok(found)
}
