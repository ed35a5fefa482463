//! GKE's operations, which show work on a pool before the pool's own status does.

use refit_model::pool::State;
use serde_json::Value;

use crate::json::{items, text};

/// The operations of every cluster in one location.
pub(super) struct Operations(pub Value);

impl Operations {
    /// What GKE is doing to the pool, whoever asked for it. `own` names the last operation that this
    /// process started on the pool, whose target may be the whole cluster.
    pub(super) fn state(&self, cluster: &str, pool: &str, own: Option<&str>) -> Option<State> {
        let path = format!("/clusters/{cluster}/nodePools/{pool}/");
        let running = items(&self.0["operations"]).find(|operation| {
            let is_on_pool = format!("{}/", text(&operation["targetLink"])).contains(&path)
                || own.is_some_and(|own| operation["name"] == own);
            is_on_pool && operation["status"] != "DONE"
        })?;
        Some(match &*text(&running["operationType"]) {
            "DELETE_NODE_POOL" => State::Deleting,
            kind => State::Changing(format!("GKE is running {kind}")),
        })
    }
}

/// Why an operation that is done has failed, if it has.
pub(super) fn failure(operation: &Value) -> Option<String> {
    let error = operation.get("error")?;
    Some(format!(
        "GKE's {} has failed: {}",
        text(&operation["operationType"]),
        text(&error["message"])
    ))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_unfinished_work_on_this_pool_counts() {
        let operation = |name, target: &str, kind, status| {
            let link =
                format!("https://container.googleapis.com/v1/projects/1/zones/z/clusters/{target}");
            json!({"name": name, "targetLink": link, "operationType": kind, "status": status})
        };
        let operations = Operations(json!({"operations": [
            operation("a", "shop/nodePools/web", "CREATE_NODE_POOL", "DONE"),
            operation("b", "shop/nodePools/web2", "DELETE_NODE_POOL", "PENDING"),
            operation("c", "other/nodePools/web", "DELETE_NODE_POOL", "RUNNING"),
            operation("d", "shop/nodePools/db/node/n", "AUTO_REPAIR_NODES", "RUNNING"),
            operation("e", "shop", "UPDATE_CLUSTER", "RUNNING"),
        ]}));
        let running = |kind| Some(State::Changing(format!("GKE is running {kind}")));
        assert_eq!(operations.state("shop", "web", None), None);
        assert_eq!(operations.state("shop", "web", Some("e")), running("UPDATE_CLUSTER"));
        assert_eq!(operations.state("shop", "web2", None), Some(State::Deleting));
        assert_eq!(operations.state("shop", "db", None), running("AUTO_REPAIR_NODES"));
    }
}
