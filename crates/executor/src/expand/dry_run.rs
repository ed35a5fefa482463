//! The RBAC permissions that an expansion needs, and a server-side dry run of its writes.

use refit_client::{Api, ApiError, Patch, Permission, ResourcePath, decode};
use refit_model::expand::Task;
use refit_model::plan::Finding;
use refit_model::{Code, Kind, ObjectRef};
use serde_json::Value;

use super::claims::{CLAIM, request_patch};
use super::stateful_set::{backup_of, dry_run_recreate};

pub(crate) fn permissions(task: &Task) -> Vec<Permission> {
    let mut permissions = Permission::to(&["get", "list", "patch"], CLAIM);
    let to_replace = || {
        let on_set = Permission::to(&["get", "create", "patch", "delete"], Kind::StatefulSet);
        [on_set, Permission::to(&["list", "patch"], Kind::Pod)].concat()
    };
    match task {
        Task::Claims { allow_restart: false, .. } => {
            permissions.extend(Permission::to(&["list"], Kind::Pod))
        }
        Task::Claims { workloads, .. } => {
            permissions
                .extend(Permission::to(&["get", "list", "create", "patch", "delete"], Kind::Pod));
            permissions.push(Permission::on_subresource("create", Kind::Pod, "eviction"));
            for (kind, _) in workloads {
                permissions.extend(Permission::to(&["get", "patch"], *kind));
                permissions
                    .extend((*kind == Kind::StatefulSet).then(to_replace).unwrap_or_default());
            }
        }
        Task::Templates { .. } => permissions.extend(to_replace()),
        Task::Abandon(task) => return self::permissions(task),
    }
    permissions
}

/// Checked only for a new operation. A resume must be able to recreate an object whose backup
/// is not in a Secret.
pub(crate) fn backup_permissions(task: &Task) -> Vec<Permission> {
    match task {
        Task::Claims { allow_restart: true, .. } | Task::Templates { .. } => {
            Permission::to(&["get", "create", "patch", "delete"], Kind::Secret)
        }
        Task::Claims { .. } | Task::Abandon(_) => Vec::new(),
    }
}

/// Returns what the server would refuse. Admission does not ask the driver, so this proves only
/// that the requests would be stored.
pub(crate) async fn dry_run(
    api: &Api,
    namespace: &str,
    task: &Task,
) -> Result<Vec<Finding>, ApiError> {
    let mut replies = Vec::new();
    match task {
        Task::Claims { claims, .. } => {
            for (name, growth) in claims {
                let path = ResourcePath::one(CLAIM, namespace, name).dry_run();
                let reply = api.patch(path, Patch::Merge, &request_patch(growth)).await;
                replies.push((ObjectRef::new(CLAIM, namespace, name), reply.map(drop)));
            }
        }
        Task::Templates { set, templates } => {
            let raw: Value = api.get(&ResourcePath::one(Kind::StatefulSet, namespace, set)).await?;
            let copy = backup_of(&raw, &decode(&raw)?, &[], None);
            replies.push((task.object(namespace), dry_run_recreate(api, &copy, templates).await));
        }
        Task::Abandon(_) => {}
    }
    let refusal = |(object, reply): (ObjectRef, Result<(), ApiError>)| match reply.err()? {
        error @ ApiError::Refused(_) if !error.is_transient() => Some(Ok(Finding::new(
            Code::Refused,
            object,
            format!("the API server refuses it: {error}"),
        ))),
        error => Some(Err(error)),
    };
    replies.into_iter().filter_map(refusal).collect()
}
