//! Takes drained nodes out of load balancers before they are deleted. A drained node still forwards
//! connections to other nodes, and would drop them when it stops.

use std::time::Duration;

use refit_client::{Patch, ResourcePath, wait};
use refit_model::Kind;
use refit_model::objects::Node;
use serde_json::{Value, json};

use crate::context::{Context, Failure};

/// Kubernetes ignores the value, so it records who set the label.
const EXCLUSION: &str = "node.kubernetes.io/exclude-from-external-load-balancers";
const OURS: &str = "refit";

/// As long as managed node groups wait in their own updates.
const CONNECTION_DRAIN_TIME: Duration = Duration::from_mins(1);

/// So that a balancer never loses all its old back ends in one change.
const BETWEEN_NODES: Duration = Duration::from_secs(2);

pub(super) async fn exclude(context: &Context<'_>, nodes: &[Node]) -> Result<(), Failure> {
    let services: Vec<Value> =
        context.api.list(Kind::Service, ResourcePath::all(Kind::Service, None)).await?;
    if nodes.is_empty() || services.iter().all(|service| service["spec"]["type"] != "LoadBalancer")
    {
        return Ok(());
    }
    context.pod_waits("load balancers", "waiting for them to let go of the nodes".to_owned());
    for node in nodes.iter().filter(|node| node.metadata.label(EXCLUSION).is_none()) {
        label(context, node, Some(OURS)).await?;
        wait(BETWEEN_NODES, "load balancers to drop a node").await;
    }
    wait(CONNECTION_DRAIN_TIME, "connections to end").await;
    context.pod_finished("load balancers", "done");
    Ok(())
}

pub(super) async fn include(context: &Context<'_>, nodes: &[Node]) -> Result<(), Failure> {
    for node in nodes.iter().filter(|node| node.metadata.label(EXCLUSION) == Some(OURS)) {
        label(context, node, None).await?;
    }
    Ok(())
}

async fn label(context: &Context<'_>, node: &Node, value: Option<&str>) -> Result<(), Failure> {
    let patch = json!({"metadata": {"labels": {EXCLUSION: value}}});
    context.patch_existing(context.one(Kind::Node, &node.metadata.name), Patch::Merge, patch).await
}
