//! Killing a drain after each single write, then `resume` or `abort`.

use refit_testkit::{App, sample};
use serde_json::json;

use super::node_pair::NodePair;
use crate::fixture::Refit;
use crate::intercept::delete_system_lease;
use crate::kill::killed_after;

pub(super) fn drain_command(node: &str) -> String {
    format!("drain {node} --yes --allow-downtime --deregistration-delay 1s")
}

/// Counts the writes of an undisturbed drain.
pub(super) fn count_writes(pair: &NodePair, app: &App, while_dead: impl Fn()) -> usize {
    let total = kill_and_recover(pair, app, "resume", usize::MAX, while_dead);
    assert!(total >= 10, "only {total} writes were seen");
    total
}

/// Drains the node that has the app's pods, kills the drain after that many writes, and runs
/// `recovery`. Returns how many writes landed.
pub(super) fn kill_and_recover(
    pair: &NodePair,
    app: &App,
    recovery: &str,
    writes: usize,
    while_dead: impl Fn(),
) -> usize {
    let (pods, replicas) = (pair.pods(app), pair.get(app)["spec"]["replicas"].take());
    let has_pods = |node: &str| pods.values().any(|pod| pod["spec"]["nodeName"] == node);
    let [from, to] =
        if has_pods(&pair.old) { [&*pair.old, &pair.new] } else { [&*pair.new, &pair.old] };
    if has_pods(to) {
        pair.refit(&drain_command(to)).exits(0);
        pair.cordon(to, false);
    }
    let earlier = pair.latest_operation();
    let (killed, landed) = killed_after(pair, writes, &drain_command(from));

    let latest = pair.latest_operation().filter(|latest| Some(latest) != earlier.as_ref());
    let Some((id, before)) = latest else {
        // Its one write made the namespace for journals.
        assert!(writes == 1 && !pair.is_cordoned(from), "{killed}");
        return landed;
    };
    while_dead();
    delete_system_lease(pair.cluster, &id);
    let recovered = pair.refit(&format!("{recovery} --yes"));
    recovered.exits(0);

    let is_done = before == "done" || recovery == "resume";
    let after = pair.latest_operation().filter(|(latest, _)| *latest == id).map(|(_, phase)| phase);
    assert_eq!(
        after.as_deref(),
        Some(if is_done { "done" } else { "rolledBack" }),
        "after {writes} writes: {recovered}"
    );
    pair.assert_on(app, &[to, from][..if is_done { 1 } else { 2 }]);
    assert_eq!(pair.get(app)["spec"]["replicas"], replicas);
    assert_eq!((pair.is_cordoned(from), pair.list("ReplicaSet", "").len()), (is_done, 1));
    assert!(pair.list("Deployment", "refit.dev/scaled-to-zero-by").is_empty());
    pair.assert_scale_down_allowed();
    pair.cordon(from, false);
    landed
}

fn matrix(strategy: &str) {
    drain_cluster!().each(["resume", "abort"], |pair, recovery| {
        let replicas = if strategy == "Recreate" { 1 } else { 2 };
        let app =
            pair.app("Deployment", "web", replicas).spec(json!({"strategy": {"type": strategy}}));
        pair.deploy_on_old(&[&app]);
        let app = if replicas > 1 { pair.expose(app) } else { app };
        for writes in sample(1..=count_writes(pair, &app, || {}), 3) {
            kill_and_recover(pair, &app, recovery, writes, || {});
        }
    });
}

#[test]
fn no_detached_pod_is_left_after_a_kill_at_each_write() {
    matrix("RollingUpdate");
}

#[test]
fn no_deployment_is_left_at_zero_after_a_kill_at_each_write() {
    matrix("Recreate");
}
