//! Sends a drain's writes as server-side dry runs, so that an admission policy stops the drain
//! before its first write and not halfway.

use std::time::Duration;

use futures::{StreamExt, stream};
use refit_client::{AT_ONCE, Api, ApiError, Patch, ResourcePath};
use refit_model::drain::{
    CORDON_MARK, DO_NOT_DISRUPT, Eviction, Group, Method, RollingTask, SCALE_DOWN_DISABLED,
    SCALED_TO_ZERO_MARK, ScaleDownProtection, Task, awaiting_drain_taint,
};
use refit_model::objects::{Pod, Workload};
use refit_model::plan::Finding;
use refit_model::{Code, Kind, ObjectRef};
use serde_json::{Value, json};

use super::detach::{DetachSource, ServiceExit, detach_patch};
use super::nodes::MAINTENANCE_MARK;
use super::operators;

/// Stands for the operation's ID, which it does not have yet.
const ID: &str = "dry-run";

/// Nodes of one drain differ little, so a sample finds what admission would say.
const MAX_SAMPLE_NODES: usize = 20;

/// Returns a blocker for each write that would be refused.
pub(super) async fn dry_run(api: &Api, task: &Task) -> Vec<Finding> {
    let Task::Move { nodes, destinations, groups, eviction, .. } = task else { return Vec::new() };
    // What may pass later is no blocker, so it is not worth a retry.
    let api = &api.clone().retrying_for(Duration::ZERO);
    let leaving = nodes.keys().take(MAX_SAMPLE_NODES).map(|name| (name, true));
    let staying = destinations.iter().take(MAX_SAMPLE_NODES).map(|name| (name, false));
    let of_nodes = leaving.chain(staying).map(|(name, cordons)| try_node(api, name, cordons));
    let mut found: Vec<_> = stream::iter(of_nodes).buffered(AT_ONCE).collect().await;
    let of_groups = groups.iter().map(|group| try_group(api, group, *eviction));
    found.extend(stream::iter(of_groups).buffered(AT_ONCE).collect::<Vec<_>>().await);
    found.into_iter().flatten().collect()
}

/// Only the writes to nodes. Those to pods are tried in each turn, once it has been planned.
pub(super) async fn dry_run_rolling(api: &Api, task: &RollingTask) -> Vec<Finding> {
    let api = &api.clone().retrying_for(Duration::ZERO);
    let sample = task.nodes_from(0).take(MAX_SAMPLE_NODES);
    let of_nodes = sample.map(|name| try_rolling_node(api, task, name));
    let found: Vec<_> = stream::iter(of_nodes).buffered(AT_ONCE).collect().await;
    found.into_iter().flatten().collect()
}

async fn try_rolling_node(api: &Api, task: &RollingTask, name: &str) -> Option<Finding> {
    if let Some(finding) = try_node(api, name, true).await {
        return Some(finding);
    }
    let path = ResourcePath::one(Kind::Node, "", name);
    let mut patch = json!({});
    if task.maintenance.runs_command {
        patch["metadata"]["annotations"][MAINTENANCE_MARK] = ID.into();
    }
    if task.nodes_from(1).any(|later| later == name) {
        let (node, taint) = (api.get::<Value>(&path).await.ok()?, awaiting_drain_taint(ID));
        let mut taints = node["spec"]["taints"].as_array().cloned().unwrap_or_default();
        taints.retain(|other| other["key"] != *taint.key);
        taints.push(json!(taint));
        patch["spec"]["taints"] = taints.into();
    }
    let reply = api.patch(path.dry_run(), Patch::Merge, &patch).await;
    refusal(ObjectRef::new(Kind::Node, "", name), "taint or annotate it", reply.err()?)
}

fn node_patch(cordons: bool) -> Value {
    let keys = [SCALE_DOWN_DISABLED, DO_NOT_DISRUPT];
    let before = keys.map(|key| (key.to_owned(), None)).into();
    let protection = ScaleDownProtection { operations: [ID.to_owned()].into(), before };
    let mut annotations = json!({SCALE_DOWN_DISABLED: "true", DO_NOT_DISRUPT: "true"});
    annotations[ScaleDownProtection::ANNOTATION] = json!(protection).to_string().into();
    let mut patch = json!({"metadata": {"annotations": annotations}});
    if cordons {
        patch["metadata"]["annotations"][CORDON_MARK] = ID.into();
        patch["spec"]["unschedulable"] = true.into();
    }
    patch
}

async fn try_node(api: &Api, name: &str, cordons: bool) -> Option<Finding> {
    let (path, patch) = (ResourcePath::one(Kind::Node, "", name).dry_run(), node_patch(cordons));
    let write = if cordons { "cordon it" } else { "annotate it against scale-down" };
    let reply = api.patch(path, Patch::Merge, &patch).await;
    refusal(ObjectRef::new(Kind::Node, "", name), write, reply.err()?)
}

/// Tries the writes for one of the group's pods, and stops at the first that is refused.
async fn try_group(api: &Api, group: &Group, eviction: Eviction) -> Option<Finding> {
    let (owner, name) = (&group.owner, group.pods.keys().next()?);
    if group.method == Method::Wait {
        return None;
    }
    let address = ResourcePath::one(Kind::Pod, &owner.namespace, name);
    let refused = |write: &str, reply: Result<Value, ApiError>| {
        Some(refusal(owner.object(), write, reply.err()?)?.pod(name))
    };

    let path = ResourcePath::one(Kind::Deployment, &owner.namespace, &owner.name);
    if group.method == Method::StopFirst
        && owner.is(Kind::Deployment)
        && api.get::<Workload>(&path).await.is_ok_and(|found| found.stops_by_scaling())
    {
        let labels = json!({SCALED_TO_ZERO_MARK: ID});
        let patch = json!({"metadata": {"labels": labels}, "spec": {"replicas": 0}});
        let reply = api.patch(path.dry_run(), Patch::Merge, &patch).await;
        // The eviction is tried too, as the drain asks for one before it scales down.
        if let Some(finding) = refused("scale it to 0 while its pod stops", reply) {
            return Some(finding);
        }
    } else if (group.method == Method::StartFirst || group.leaves_services)
        && let Ok(Some(source)) = DetachSource::find(api, group).await
    {
        let pod: Pod = api.get(&address).await.ok()?;
        let patch = detach_patch(&pod, &source, &ServiceExit::default(), ID)?;
        let reply = api.patch(address.clone().dry_run(), Patch::Strategic, &patch).await;
        if let Some(finding) = refused("detach its pod from its ReplicaSet", reply) {
            return Some(finding);
        }
    } else if let Some(patch) = operators::adapter(group).ok()?.and_then(operators::request_patch) {
        // A webhook may take even a dry run of an eviction as its cue to move the pod.
        let reply = api.patch(address.dry_run(), Patch::Merge, &patch).await;
        return refused("ask its operator to move its pod", reply);
    }

    let options = json!({"dryRun": ["All"]});
    if eviction.bypasses_budgets {
        let reply = api.delete_with(address.dry_run(), &options).await;
        return refused("delete its pod", reply.map(|()| Value::Null));
    }
    let request = json!({
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"name": name},
        "deleteOptions": options,
    });
    refused("evict its pod", api.create(address.join("eviction").dry_run(), &request).await)
}

/// The drain waits for budgets and for webhooks that ask for time, and passes over what has gone.
fn refusal(object: ObjectRef, write: &str, error: ApiError) -> Option<Finding> {
    let may_pass = error.may_pass()
        || error.is_not_found()
        || error.is_over_budget()
        || error.has_cause("NamespaceTerminating");
    (matches!(error, ApiError::Refused(_)) && !may_pass).then(move || {
        Finding::new(Code::Refused, object, format!("the API server refuses to {write}: {error}"))
            .fix("get an exemption from that policy")
    })
}

#[cfg(test)]
mod tests {
    use refit_model::objects::parse;

    use super::*;

    #[test]
    fn the_patch_of_a_node_records_who_protects_it() {
        for cordons in [false, true] {
            let protection = ScaleDownProtection::of(&parse(&node_patch(cordons)).unwrap());
            assert!(protection.operations.contains(ID));
        }
    }
}
