//! GKE's operations. A cluster runs one at a time, and none of these can be cancelled.

use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::{REGION, not_found, refusal};
use crate::clouds::http::Answer;
use crate::clouds::state::{Kind, Outcome, State};

pub(super) const STOCKOUT: &str =
    "The zone does not have enough resources available to fulfill the request.";

/// How long a creation waits for machines. The real one waits for more than half an hour.
const PATIENCE: Duration = Duration::from_secs(4);

pub(super) fn refuse_if_busy(state: &mut State) -> Answer<()> {
    let running = state.pools.values().find_map(|pool| pool.operation);
    if running.is_none() && !state.injects("busy", "container") {
        return Ok(());
    }
    let message =
        format!("Cluster is running incompatible operation {}.", name(running.unwrap_or(0)));
    Err(refusal(400, "FAILED_PRECONDITION", &message))
}

/// Ends the operation of a pool that gets no more machines. A creation fails, and leaves the pool.
pub(super) fn give_up_on_shortages(state: &mut State) {
    let starved = state.pools.values().filter(|pool| state.is_starved(pool));
    let waiting: Vec<usize> = starved.filter_map(|pool| pool.operation).collect();
    for id in waiting {
        let operation = &mut state.operations[id];
        if operation.settled.get_or_insert_with(Instant::now).elapsed() < PATIENCE {
            continue;
        }
        let (has_failed, pool) = (operation.kind == Kind::Create, operation.pool.clone());
        operation.outcome = Some(if has_failed { Outcome::Failed } else { Outcome::Succeeded });
        let pool = state.pool_mut(&pool);
        (pool.operation, pool.was_aborted) = (None, has_failed);
    }
}

pub(super) fn find(state: &State, wanted: &str) -> Answer<Value> {
    let id = (0..state.operations.len()).find(|id| name(*id) == wanted);
    Ok(view(state, id.ok_or_else(|| not_found(wanted))?))
}

pub(super) fn view(state: &State, id: usize) -> Value {
    let operation = &state.operations[id];
    // These links have the project's number, not its ID.
    let location =
        format!("https://container.googleapis.com/v1/projects/123456/locations/{REGION}");
    let mut view = json!({
        "name": name(id),
        "location": REGION,
        "operationType": match operation.kind {
            Kind::Create => "CREATE_NODE_POOL",
            Kind::Delete => "DELETE_NODE_POOL",
            Kind::Update | Kind::Scale | Kind::Abort => "UPDATE_CLUSTER",
        },
        "status": if operation.outcome.is_some() { "DONE" } else { "RUNNING" },
        "selfLink": format!("{location}/operations/{}", name(id)),
        "targetLink": format!("{location}/clusters/{}/nodePools/{}", state.name, operation.pool),
    });
    if operation.outcome == Some(Outcome::Failed) {
        view["error"] = json!({"code": 8, "message": STOCKOUT});
    }
    view
}

fn name(id: usize) -> String {
    format!("operation-1700000000000-{id:08x}")
}
