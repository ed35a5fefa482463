//! What a drain does to nodes, who may start one, and where its journal may be.

use refit_testkit::eventually;
use serde_json::json;

use crate::intercept::killed_after;
use crate::scene::{PATIENCE, Refit};

const AUTOSCALER: &str = "cluster-autoscaler.kubernetes.io/scale-down-disabled";
const KARPENTER: &str = "karpenter.sh/do-not-disrupt";

#[test]
fn autoscalers_are_kept_off_and_an_abort_lifts_only_refits_own_cordon() {
    let fleet = fleet!();
    let lane = fleet.lane();
    let app = lane.app("Deployment", "web", 1).web_server().spec(json!({"minReadySeconds": 300}));
    lane.deploy_on_old(&[&app]);
    lane.cordon(&lane.old, true);
    lane.patch_node(
        &lane.old,
        &json!({"metadata": {"annotations": {AUTOSCALER: "false", KARPENTER: "true"}}}),
    );
    let annotations = |node| lane.node(node)["metadata"]["annotations"].take();
    let (before, containers) =
        ([&lane.old, &lane.new].map(|node| annotations(node)), lane.container_ids(&app));

    let drain = lane.start(&format!("drain {} --yes", lane.old));
    eventually("a replacement", PATIENCE, || (lane.pods(&app).len() == 2).then_some(()));
    for node in [&lane.old, &lane.new] {
        assert_eq!(
            [AUTOSCALER, KARPENTER].map(|key| annotations(node)[key].take()),
            ["true", "true"]
        );
    }
    lane.drain("").exits(3).says("is not finished");
    lane.refit("abort --yes").exits(0);
    drain.finish().exits(1).says("it was aborted");

    assert!(lane.is_cordoned(&lane.old));
    assert_eq!([&lane.old, &lane.new].map(|node| annotations(node)), before);
    lane.assert_on(&app, &[&lane.old, &lane.new]);
    assert_eq!(lane.pods(&app).len(), containers.len());
    lane.patch_node(
        &lane.old,
        &json!({"metadata": {"annotations": {AUTOSCALER: null, KARPENTER: null}}}),
    );
}

#[test]
fn the_documented_cluster_role_is_enough_and_undo_uncordons() {
    let fleet = fleet!();
    let lane = fleet.lane();
    let app = lane.app("Deployment", "web", 1);
    lane.deploy_on_old(&[&app]);
    lane.expose(app.clone());
    lane.kubectl("apply -f -", include_str!("../../../../../examples/cluster-role.yaml"));
    lane.kubectl("create clusterrolebinding sre --clusterrole refit-drain --user sre", "");
    eventually("the binding", PATIENCE, || {
        (lane.refit("status --as sre").code == Some(0)).then_some(())
    });

    let run = lane.drain("--as sre -o json --deregistration-delay 1s");
    assert_eq!(run.exits(0).says("out of its Services").json()["verdict"], "works");
    assert!(lane.cordon_events().contains(&lane.latest_operation().unwrap().0));
    lane.assert_on(&app, &[&lane.new]);
    assert!(lane.is_cordoned(&lane.old));
    lane.assert_unshielded();
    lane.refit("undo --yes --as sre").exits(0);
    assert!(!lane.is_cordoned(&lane.old));
}

#[test]
fn undo_does_not_lift_a_later_cordon() {
    let fleet = fleet!();
    let lane = fleet.lane();
    lane.drain("").exits(0);
    lane.kubectl(&format!("uncordon {}", lane.old), "");
    lane.kubectl(&format!("cordon {}", lane.old), "");
    lane.refit("undo --yes").exits(0);
    assert!(lane.is_cordoned(&lane.old));
    assert!(lane.node(&lane.old)["metadata"]["annotations"]["refit.dev/cordoned-by"].is_null());
}

#[test]
fn a_drain_is_not_run_from_a_journal_outside_refits_namespace() {
    let fleet = fleet!();
    let lane = fleet.lane();
    killed_after(&lane, 2, &format!("drain {} --yes", lane.old));
    let operations = lane.refit("status -o json").json();
    let id = operations["operations"][0]["id"].as_str().unwrap();
    let journal =
        lane.cluster.api().get(&format!("/api/v1/namespaces/refit-system/configmaps/refit-{id}"));
    lane.cluster.api().delete(&format!("/api/v1/namespaces/refit-system/configmaps/refit-{id}"));

    lane.add("ConfigMap", "refit-copy", json!({"data": journal["data"]}));
    lane.refit("resume copy --yes")
        .exits(2)
        .says("acts beyond its namespace from outside refit-system");
    assert!(!lane.is_cordoned(&lane.old));
}

#[test]
fn a_node_is_explained_from_the_live_cluster() {
    let fleet = fleet!();
    let lane = fleet.lane();
    let app = lane.app("Deployment", "web", 1);
    lane.deploy_on_old(&[&app]);
    let explain = || {
        lane.refit(&format!("explain node/{} -o json", lane.old)).exits(0).json()["nodes"][0].take()
    };
    assert_eq!(explain()["removable"], true);
    lane.add_budget("web", &app, json!({"minAvailable": 1}));
    let found = explain();
    assert_eq!(
        [&found["reasons"][0]["code"], &found["reasons"][0]["refit"], &found["drain"]],
        ["NotEnoughPdb", "refit drain", "works"]
    );
}
