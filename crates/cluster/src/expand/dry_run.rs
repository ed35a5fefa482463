//! What a growth needs of the API server, tried without changing anything.

use refit_model::expand::Task;
use refit_model::plan::Finding;
use refit_model::{Kind, ObjectRef};
use serde_json::Value;

use super::claims::{CLAIM, request_patch};
use super::stateful_set::{copy_of, rehearse};
use crate::access::Right;
use crate::api::{Address, Api, ApiError, Patch, decode};

pub(crate) fn rights(task: &Task) -> Vec<Right> {
    let mut rights = Right::to(&["get", "list", "patch"], CLAIM);
    let to_replace = || {
        let on_set = Right::to(&["get", "create", "patch", "delete"], Kind::StatefulSet);
        [on_set, Right::to(&["list", "patch"], Kind::Pod)].concat()
    };
    match task {
        Task::Claims { allow_restart: false, .. } => rights.extend(Right::to(&["list"], Kind::Pod)),
        Task::Claims { workloads, .. } => {
            rights.extend(Right::to(&["get", "list", "create", "patch", "delete"], Kind::Pod));
            rights.push(Right::on_subresource("create", Kind::Pod, "eviction"));
            for (kind, _) in workloads {
                rights.extend(Right::to(&["get", "patch"], *kind));
                rights.extend((*kind == Kind::StatefulSet).then(to_replace).unwrap_or_default());
            }
        }
        Task::Templates { .. } => rights.extend(to_replace()),
        Task::Abandon(task) => return self::rights(task),
    }
    rights
}

/// Checked only for a new operation. Putting an object back must not wait for rights that its copy
/// may not need.
pub(crate) fn rights_to_copy(task: &Task) -> Vec<Right> {
    match task {
        Task::Claims { allow_restart: true, .. } | Task::Templates { .. } => {
            Right::to(&["get", "create", "patch", "delete"], Kind::Secret)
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
                let address = Address::one(CLAIM, namespace, name).dry_run();
                let reply = api.patch(address, Patch::Merge, &request_patch(growth)).await;
                replies.push((ObjectRef::new(CLAIM, namespace, name), reply.map(drop)));
            }
        }
        Task::Templates { set, templates } => {
            let raw: Value = api.get(&Address::one(Kind::StatefulSet, namespace, set)).await?;
            let copy = copy_of(&raw, &decode(&raw)?, &[], None);
            replies.push((task.object(namespace), rehearse(api, &copy, templates).await));
        }
        Task::Abandon(_) => {}
    }
    let refusal = |(object, reply): (ObjectRef, Result<(), ApiError>)| match reply.err()? {
        error @ ApiError::Refused(_) if !error.is_transient() => {
            Some(Ok(Finding::new("Refused", object, format!("the API server refuses it: {error}"))))
        }
        error => Some(Err(error)),
    };
    replies.into_iter().filter_map(refusal).collect()
}
