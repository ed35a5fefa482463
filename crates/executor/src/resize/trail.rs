//! What a resize leaves for those who come later: an Event on each object, and whether it has lasted.

use futures::{StreamExt, stream};
use refit_client::{AT_ONCE, Api, ApiError, ResourcePath};
use refit_model::Kind;
use refit_model::objects::{BatchWorkload, HorizontalAutoscaler, Meta, Pod, Workload};
use refit_model::resize::{Edit, EditState, HpaChange, Task};

use super::children;
use crate::context::{Context, Direction};
use crate::journal_store::StoredJournal;

pub(super) async fn record_events(context: &Context<'_>, task: &Task, direction: Direction) {
    let (user, cause) = context.journal(|it| (it.user.clone(), it.rollback_reason.clone()));
    let by = user.map(|user| format!(" by {user}")).unwrap_or_default();
    let which = format!("{} -n {}", context.id, context.journal_namespace());
    let record = async |edit: Edit| {
        let (reason, message) = match direction {
            Direction::Forward => {
                ("Resized", format!("Changed{by}: {edit}. See `refit status {which}`"))
            }
            Direction::Back { .. } => {
                let cause = cause.as_deref().unwrap_or_default();
                (
                    "ResizeRolledBack",
                    format!(
                        "A change{by} was rolled back ({cause}): {edit}. See `refit status {which}`"
                    ),
                )
            }
        };
        let Edit { object, kind, uid, .. } = edit;
        let meta = Meta { name: object.name, namespace: object.namespace, uid, ..Meta::default() };
        context.record_event(kind, &meta, reason, &message).await;
    };
    stream::iter(task.edits(&context.namespace)).for_each_concurrent(AT_ONCE, record).await;
}

/// Each edit with what has become of it, if the operation is done and the object can be read.
pub async fn edits_of(api: &Api, record: &StoredJournal) -> Vec<(Edit, Option<EditState>)> {
    let with_state = async |edit: Edit| {
        let state =
            if record.journal.is_applied() { edit_state(api, &edit).await.ok() } else { None };
        (edit, state)
    };
    stream::iter(record.journal.edits(record.scope()))
        .map(with_state)
        .buffered(AT_ONCE)
        .collect()
        .await
}

/// Compares a finished edit with the object that has its name now.
async fn edit_state(api: &Api, edit: &Edit) -> Result<EditState, ApiError> {
    let address = ResourcePath::one(edit.kind, &edit.object.namespace, &edit.object.name);
    let state = match edit.kind {
        Kind::Pod => api.get_if_exists(&address).await?.map(|pod: Pod| edit.state_in(&[&pod.spec])),
        Kind::Job | Kind::CronJob => {
            let job: Option<BatchWorkload> = api.get_if_exists(&address).await?;
            job.map(|job| edit.state_in(&[&job.template.spec]))
        }
        Kind::HorizontalPodAutoscaler => {
            let (name, uid) = (edit.object.name.clone(), edit.uid.clone());
            let change = HpaChange { name, uid, targets: edit.targets.clone() };
            let hpa: Option<HorizontalAutoscaler> = api.get_if_exists(&address).await?;
            hpa.map(|hpa| EditState::of(change.is_set_in(&hpa), change.reversed().is_set_in(&hpa)))
        }
        _ => match api.get_if_exists(&address).await? {
            Some(workload) => Some(of_workload(api, edit, &workload).await?),
            None => None,
        },
    };
    Ok(state.unwrap_or(EditState::Deleted))
}

async fn of_workload(api: &Api, edit: &Edit, workload: &Workload) -> Result<EditState, ApiError> {
    let mut pods: Vec<Pod> = Vec::new();
    if edit.pods_only {
        pods = children::list(api, workload, Kind::Pod).await?;
        pods.retain(|pod| pod.is_active() && workload.owns(pod, &[]));
    }
    let specs: Vec<_> = pods.iter().map(|pod| &pod.spec).collect();
    Ok(if specs.is_empty() { edit.state_in(&[workload.pod_spec()]) } else { edit.state_in(&specs) })
}
