//! Killing a drain after each single write, then `resume` or `abort`.

use refit_testkit::App;
use serde_json::json;

use super::node_pair::{DrainCluster, NodePair};
use crate::fixture::Refit;
use crate::intercept::{ONE_MATRIX, deal, killed_after};

pub(super) fn drain_command(node: &str) -> String {
    format!("drain {node} --yes --allow-downtime --deregistration-delay 1s")
}

/// Saves waiting for the lease of a process that is known to be dead.
pub(super) fn delete_lease(pair: &NodePair, id: &str) {
    let lease = format!("/apis/coordination.k8s.io/v1/namespaces/refit-system/leases/refit-{id}");
    pair.cluster.api().send("DELETE", &lease, "application/json", None).unwrap();
}

/// Of an undisturbed drain.
pub(super) fn count_writes(cluster: &DrainCluster, deploy: impl Fn(&NodePair) -> App) -> usize {
    let pair = cluster.pair();
    let total = play(&pair, &deploy(&pair), "resume", usize::MAX, || {});
    assert!(total >= 10, "only {total} writes were seen");
    total
}

/// Drains the node that has the app's pods. Returns how many writes landed.
pub(super) fn play(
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
    let (killed, landed) = killed_after(pair, writes, &drain_command(from));

    let Some((id, before)) = pair.latest_operation() else {
        // Its one write made the namespace for journals.
        assert!(writes == 1 && !pair.is_cordoned(from), "{killed}");
        return landed;
    };
    while_dead();
    delete_lease(pair, &id);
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
    let _alone = ONE_MATRIX.lock();
    let cluster = drain_cluster!();
    let deploy = |pair: &NodePair| {
        let replicas = if strategy == "Recreate" { 1 } else { 2 };
        let app =
            pair.app("Deployment", "web", replicas).spec(json!({"strategy": {"type": strategy}}));
        pair.deploy_on_old(&[&app]);
        if replicas > 1 { pair.expose(app) } else { app }
    };
    let total = count_writes(&cluster, deploy);
    let cases = ["resume", "abort"]
        .into_iter()
        .flat_map(|recovery| (1..=total).map(move |writes| (recovery, writes)));
    cluster.each(deal(cases, 4), |pair, hand| {
        let app = deploy(pair);
        hand.into_iter()
            .for_each(|(recovery, writes)| _ = play(pair, &app, recovery, writes, || {}));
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
