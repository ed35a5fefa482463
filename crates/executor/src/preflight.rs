//! Checks a plan against the live server without changing anything: RBAC, other operations, and
//! admission, which no snapshot shows.

use std::collections::BTreeSet;

use refit_client::{self, Api, ApiError, Permission};
use refit_model::plan::{Finding, NODE_NAMESPACE, Operation, Task};
use refit_model::snapshot::Snapshot;
use refit_model::{Code, Kind, ObjectRef, dispatch};

use crate::task::{DryRun, Execute};
use crate::{drain, operation_lock};

/// A ConfigMap holds 1 MiB, and what tasks save as they run needs room too.
const MAX_TASK_BYTES: usize = 700 << 10;

/// Returns the blockers that it finds.
pub async fn preflight(
    api: &Api,
    snapshot: &Snapshot,
    operation: &Operation,
) -> Result<Vec<Finding>, ApiError> {
    let Operation { namespace, tasks, wave } = operation;
    let mut missing = missing_permissions(api, namespace, namespace, tasks).await?;
    let to_start =
        tasks.iter().flat_map(|task| dispatch!(Task, task, task => task.permissions_to_start()));
    missing.extend(refit_client::missing_permissions(api, namespace, &to_start.collect()).await?);
    if !missing.is_empty() {
        return Ok(missing);
    }
    let conflicts = operation_lock::conflicts(api, namespace, namespace, tasks).await?;
    let mut found: Vec<Finding> = conflicts.into_iter().map(|(_, busy)| busy).collect();
    if serde_json::json!(tasks).to_string().len() > MAX_TASK_BYTES {
        let object = ObjectRef::new(Kind::Namespace, "", namespace);
        let message = "the operation is too large for a journal, which is one ConfigMap";
        found.push(Finding::new(Code::TooLarge, object, message).fix("do it in parts"));
    }
    for (index, task) in tasks.iter().enumerate() {
        let follows_others =
            *wave > Some(0) || tasks[..index].iter().any(|task| !matches!(task, Task::Sync(_)));
        let on = DryRun { api, snapshot, namespace, follows_others };
        found.extend(dispatch!(Task, task, task => task.dry_run(&on).await)?);
    }
    Ok(found)
}

/// For tasks that act in `namespace` under a journal in `journal_namespace`.
pub(crate) async fn missing_permissions(
    api: &Api,
    journal_namespace: &str,
    namespace: &str,
    tasks: &[Task],
) -> Result<Vec<Finding>, ApiError> {
    let mut permissions: BTreeSet<Permission> = journal_permissions()
        .into_iter()
        .map(|permission| permission.within(journal_namespace))
        .collect();
    for task in tasks {
        permissions.extend(dispatch!(Task, task, task => task.permissions()));
    }
    refit_client::missing_permissions(api, namespace, &permissions).await
}

fn journal_permissions() -> BTreeSet<Permission> {
    let of_journal = Permission::to(&["create", "get", "list", "patch", "delete"], Kind::ConfigMap);
    of_journal
        .into_iter()
        .chain(Permission::to(&["create", "get", "patch", "delete"], Kind::Lease))
        .collect()
}

/// For each command, the permissions that its usual work in `namespace` would lack.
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
    let commands = [
        ("resize", namespace, resizing),
        (
            "expand",
            namespace,
            [replacement.permissions(), replacement.permissions_to_start()].concat(),
        ),
        ("drain", NODE_NAMESPACE, drain::permissions_everywhere()),
    ];
    let mut found = Vec::new();
    for (command, namespace, permissions) in commands {
        found.push((
            command,
            refit_client::missing_permissions(
                api,
                namespace,
                &journal_permissions().into_iter().chain(permissions).collect(),
            )
            .await?,
        ));
    }
    Ok(found)
}
