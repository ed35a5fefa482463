//! Killing a drain after each single write, then `resume` or `abort`.

use refit_testkit::App;
use serde_json::json;

use super::lane::{Fleet, Lane};
use crate::intercept::{ONE_MATRIX, deal, killed_after};
use crate::scene::Refit;

pub(super) fn drain_command(node: &str) -> String {
    format!("drain {node} --yes --allow-downtime --deregistration-delay 1s")
}

/// Saves waiting for the lease of a process that is known to be dead.
pub(super) fn forget_holder(lane: &Lane, id: &str) {
    let lease = format!("/apis/coordination.k8s.io/v1/namespaces/refit-system/leases/refit-{id}");
    lane.cluster.api().send("DELETE", &lease, "application/json", None).unwrap();
}

/// Of an undisturbed drain.
pub(super) fn count_writes(fleet: &Fleet, deploy: impl Fn(&Lane) -> App) -> usize {
    let lane = fleet.lane();
    let total = play(&lane, &deploy(&lane), "resume", usize::MAX, || {});
    assert!(total >= 10, "only {total} writes were seen");
    total
}

/// Drains the node that has the app's pods. Returns how many writes landed.
pub(super) fn play(
    lane: &Lane,
    app: &App,
    recovery: &str,
    writes: usize,
    while_dead: impl Fn(),
) -> usize {
    let (pods, replicas) = (lane.pods(app), lane.get(app)["spec"]["replicas"].take());
    let has_pods = |node: &str| pods.values().any(|pod| pod["spec"]["nodeName"] == node);
    let [from, to] =
        if has_pods(&lane.old) { [&*lane.old, &lane.new] } else { [&*lane.new, &lane.old] };
    if has_pods(to) {
        lane.refit(&drain_command(to)).exits(0);
        lane.cordon(to, false);
    }
    let (killed, landed) = killed_after(lane, writes, &drain_command(from));

    let Some((id, before)) = lane.latest_operation() else {
        // Its one write made the namespace for journals.
        assert!(writes == 1 && !lane.is_cordoned(from), "{killed}");
        return landed;
    };
    while_dead();
    forget_holder(lane, &id);
    let recovered = lane.refit(&format!("{recovery} --yes"));
    recovered.exits(0);

    let is_done = before == "done" || recovery == "resume";
    let after = lane.latest_operation().filter(|(latest, _)| *latest == id).map(|(_, phase)| phase);
    assert_eq!(
        after.as_deref(),
        Some(if is_done { "done" } else { "rolledBack" }),
        "after {writes} writes: {recovered}"
    );
    lane.assert_on(app, &[to, from][..if is_done { 1 } else { 2 }]);
    assert_eq!(lane.get(app)["spec"]["replicas"], replicas);
    assert_eq!((lane.is_cordoned(from), lane.list("ReplicaSet", "").len()), (is_done, 1));
    assert!(lane.list("Deployment", "refit.dev/scaled-to-zero-by").is_empty());
    lane.assert_unshielded();
    lane.cordon(from, false);
    landed
}

fn matrix(strategy: &str) {
    let _alone = ONE_MATRIX.lock();
    let fleet = fleet!();
    let deploy = |lane: &Lane| {
        let replicas = if strategy == "Recreate" { 1 } else { 2 };
        let app =
            lane.app("Deployment", "web", replicas).spec(json!({"strategy": {"type": strategy}}));
        lane.deploy_on_old(&[&app]);
        if replicas > 1 { lane.expose(app) } else { app }
    };
    let total = count_writes(&fleet, deploy);
    let cases = ["resume", "abort"]
        .into_iter()
        .flat_map(|recovery| (1..=total).map(move |writes| (recovery, writes)));
    fleet.each(deal(cases, 4), |lane, hand| {
        let app = deploy(lane);
        hand.into_iter()
            .for_each(|(recovery, writes)| _ = play(lane, &app, recovery, writes, || {}));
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
