//! Custom resources that an operation has left paused.

use refit_client::Api;
use refit_executor::paused_resources;
use refit_model::operated::{CustomResource, Task};
use refit_model::plan::{self, Plan};

use super::leftovers::Leftover;
use crate::exit::Result;

pub(super) async fn find(api: &Api, namespace: Option<&str>) -> Result<Vec<Leftover>> {
    let leftover = |resource: &CustomResource| {
        let (object, operation) = (resource.object(), resource.paused_by()?.to_owned());
        let fix = format!("refit abort {operation} -n {}", object.namespace);
        let state = format!("paused, so {} does nothing for it", resource.adapter.operator);
        Some(Leftover { object, operation, state, fix, is_unfinished: true })
    };
    Ok(paused_resources(api, namespace).await?.iter().filter_map(leftover).collect())
}

/// Lifts the pauses of the operation `id`, whose journal is gone.
pub(super) async fn plan_unpausing(api: &Api, namespace: Option<&str>, id: &str) -> Result<Plan> {
    let mut plan = Plan::default();
    for found in paused_resources(api, namespace).await? {
        if found.paused_by() == Some(id) {
            let task = Task::Unpause {
                resource: found.reference(),
                stateful_sets: found.pause_record().stateful_sets,
                holder: Some(id.to_owned()),
            };
            plan.add_task(&found.metadata.namespace, plan::Task::Operated(task));
        }
    }
    Ok(plan)
}
