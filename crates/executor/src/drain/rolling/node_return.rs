//! Decides when a node is back from its maintenance.
//!
//! Ready alone proves nothing: a command may return before its reboot begins, and a node stays Ready
//! for most of a minute after its kubelet has stopped. So a new boot ID is waited for, and then a
//! heartbeat.

use std::time::Duration;

use refit_client::{ResourcePath, wait};
use refit_model::drain::NodeBaseline;
use refit_model::objects::{Node, Pod};
use refit_model::{Kind, duration};
use serde_json::Value;
use tokio::time::Instant;

use crate::context::{Context, Failure};

/// Each kubelet renews a Lease here, every 10s by default.
pub(super) const HEARTBEAT_NAMESPACE: &str = "kube-node-lease";

const POLL_INTERVAL: Duration = Duration::from_secs(1);

/// A kubelet that has just started may renew its Lease before it reports its new boot ID.
const STATUS_LAG: Duration = Duration::from_secs(3);

pub(super) async fn baseline(context: &Context<'_>, name: &str) -> Result<NodeBaseline, Failure> {
    let node: Node = context.get(Kind::Node, name).await?.unwrap_or_default();
    Ok(NodeBaseline {
        uid: node.metadata.uid.clone(),
        boot_id: node.boot_id().to_owned(),
        was_ready: node.is_ready(),
        unready_daemons: unready_daemons(context, name).await?.collect(),
    })
}

/// Returns whether the node has rebooted, or been replaced by one of its name.
pub(super) async fn wait_for_return(
    context: &Context<'_>,
    name: &str,
    before: &NodeBaseline,
    reboot_wait: Duration,
) -> Result<bool, Failure> {
    let mut watch = ReturnWatch::new(before, reboot_wait, Instant::now());
    loop {
        let state = match observe(context, name, &mut watch).await {
            Ok(Ok(has_rebooted)) => return Ok(has_rebooted),
            Ok(Err(awaited)) => awaited,
            // The API server may run on this very node.
            Err(Failure::Api(error)) if error.is_transient() => format!("waiting: {error}"),
            Err(failure) => return Err(failure),
        };
        context.pod_waits(name, state);
        wait(POLL_INTERVAL, "a node to come back").await;
    }
}

/// The inner error is what is still awaited.
async fn observe(
    context: &Context<'_>,
    name: &str,
    watch: &mut ReturnWatch<'_>,
) -> Result<Result<bool, String>, Failure> {
    let lease = ResourcePath::one(Kind::Lease, HEARTBEAT_NAMESPACE, name);
    let lease: Option<Value> = context.api.get_if_exists(&lease).await?;
    let heartbeat = lease.as_ref().and_then(|lease| lease["spec"]["renewTime"].as_str());
    let node: Option<Node> = context.get(Kind::Node, name).await?;
    let verdict = watch.observe(node.as_ref(), heartbeat, Instant::now());
    if verdict.is_ok() {
        let mut unready = unready_daemons(context, name).await?;
        if let Some(daemon) = unready.find(|it| !watch.before.unready_daemons.contains(it)) {
            return Ok(Err(format!("waiting for its pod of {daemon} to be ready")));
        }
    }
    Ok(verdict)
}

/// The node's DaemonSet pods and static pods that are not ready, by names that outlast a reboot.
async fn unready_daemons(
    context: &Context<'_>,
    node: &str,
) -> Result<impl Iterator<Item = String>, Failure> {
    let pods = crate::drain::all_pods_on(context, node).await?.into_iter();
    let lasting_name = |pod: Pod| match pod.metadata.controller() {
        Some(owner) if !owner.is(Kind::Node) => {
            format!("{}/{}", pod.metadata.namespace, owner.name)
        }
        _ => pod.key(),
    };
    Ok(pods
        .filter(|pod| pod.belongs_to_node() && !pod.is_finished() && !pod.is_ready())
        .map(lasting_name))
}

struct ReturnWatch<'a> {
    before: &'a NodeBaseline,
    reboot_wait: Duration,
    command_ended: Instant,
    /// The Lease's `renewTime` when all else was first in order. Clocks are never compared.
    old_heartbeat: Option<String>,
    /// When a newer one was first seen.
    alive_since: Option<Instant>,
}

impl<'a> ReturnWatch<'a> {
    fn new(before: &'a NodeBaseline, reboot_wait: Duration, command_ended: Instant) -> Self {
        Self { before, reboot_wait, command_ended, old_heartbeat: None, alive_since: None }
    }

    /// Whether the node has rebooted, once it is back. Until then, what is awaited.
    fn observe(
        &mut self,
        node: Option<&Node>,
        heartbeat: Option<&str>,
        now: Instant,
    ) -> Result<bool, String> {
        let Some(node) = node.filter(|node| node.takes_pods()) else {
            (self.old_heartbeat, self.alive_since) = (None, None);
            let awaited = if node.is_some() { "be Ready" } else { "register again" };
            return Err(format!("waiting for it to {awaited}"));
        };
        let has_rebooted =
            node.metadata.uid != self.before.uid || node.boot_id() != self.before.boot_id;
        if !has_rebooted && now < self.command_ended + self.reboot_wait {
            let limit = duration::show(self.reboot_wait);
            return Err(format!("waiting up to {limit} in case it reboots (--reboot-wait)"));
        }
        // A virtual node may have no Lease.
        let Some(heartbeat) = heartbeat else { return Ok(has_rebooted) };
        let is_alive = self.old_heartbeat.get_or_insert_with(|| heartbeat.to_owned()) != heartbeat;
        if is_alive && (has_rebooted || now >= *self.alive_since.get_or_insert(now) + STATUS_LAG) {
            Ok(has_rebooted)
        } else {
            Err("waiting for its kubelet's next heartbeat".to_owned())
        }
    }
}

#[cfg(test)]
mod tests {
    use refit_model::objects::parse;
    use serde_json::json;

    use super::*;

    /// Each observation is the second, the boot ID, the Ready status and the heartbeat. Returns the
    /// second at which the node counts as back, and whether it rebooted.
    fn back_at(observations: &[(u64, &str, &str, &str)]) -> Option<(u64, bool)> {
        let before = NodeBaseline { boot_id: "old".into(), ..NodeBaseline::default() };
        let start = Instant::now();
        let mut watch = ReturnWatch::new(&before, Duration::from_secs(75), start);
        observations.iter().find_map(|(second, boot, ready, heartbeat)| {
            let conditions = json!([{"type": "Ready", "status": ready}]);
            let status = json!({"nodeInfo": {"bootID": boot}, "conditions": conditions});
            let node: Node = parse(&json!({"status": status})).unwrap();
            let now = start + Duration::from_secs(*second);
            Some((*second, watch.observe(Some(&node), Some(heartbeat), now).ok()?))
        })
    }

    #[test]
    fn a_reboot_that_begins_a_minute_after_the_command_is_waited_for() {
        let observations = [
            (0, "old", "True", "a"),
            (60, "old", "True", "b"),
            // The kubelet has stopped, and Ready is stale.
            (80, "old", "True", "b"),
            (100, "old", "True", "b"),
            (120, "old", "Unknown", "b"),
            (200, "new", "False", "c"),
            (205, "new", "True", "c"),
            (210, "new", "True", "d"),
        ];
        assert_eq!(back_at(&observations), Some((210, true)));
    }

    #[test]
    fn a_reboot_ends_the_wait_early() {
        assert_eq!(back_at(&[(0, "new", "True", "a"), (9, "new", "True", "b")]), Some((9, true)));
    }

    #[test]
    fn a_node_that_does_not_reboot_is_back_once_it_is_heard_from() {
        let observations =
            [(75, "old", "True", "a"), (80, "old", "True", "b"), (83, "old", "True", "b")];
        assert_eq!(back_at(&observations), Some((83, false)));
    }

    #[test]
    fn a_new_kubelets_first_heartbeat_does_not_vouch_for_the_old_status() {
        let observations =
            [(75, "old", "True", "a"), (90, "old", "True", "b"), (93, "new", "False", "b")];
        assert_eq!(back_at(&observations), None);
    }
}
