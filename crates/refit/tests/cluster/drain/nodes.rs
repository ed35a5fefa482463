//! What a drain does to nodes, who may start one, and where its journal may be.

use refit_testkit::eventually;
use serde_json::json;

use crate::fixture::{Refit, TIMEOUT};
use crate::kill::killed_after;

const AUTOSCALER: &str = "cluster-autoscaler.kubernetes.io/scale-down-disabled";
const KARPENTER: &str = "karpenter.sh/do-not-disrupt";

#[test]
fn autoscalers_are_kept_off_and_an_abort_lifts_only_refits_own_cordon() {
    let cluster = drain_cluster!();
    let pair = cluster.pair();
    let app = pair.app("Deployment", "web", 1).web_server().spec(json!({"minReadySeconds": 300}));
    pair.deploy_on_old(&[&app]);
    pair.cordon(&pair.old, true);
    pair.patch_node(
        &pair.old,
        &json!({"metadata": {"annotations": {AUTOSCALER: "false", KARPENTER: "true"}}}),
    );
    let annotations = |node| pair.node(node)["metadata"]["annotations"].take();
    let (before, containers) =
        ([&pair.old, &pair.new].map(|node| annotations(node)), pair.container_ids(&app));

    let drain = pair.start(&format!("drain {} --yes", pair.old));
    eventually("a replacement", TIMEOUT, || (pair.pods(&app).len() == 2).then_some(()));
    for node in [&pair.old, &pair.new] {
        assert_eq!(
            [AUTOSCALER, KARPENTER].map(|key| annotations(node)[key].take()),
            ["true", "true"]
        );
    }
    pair.drain("").exits(3).says("is not finished");
    pair.refit("abort --yes").exits(0);
    drain.finish().exits(1).says("it was aborted");

    assert!(pair.is_cordoned(&pair.old));
    assert_eq!([&pair.old, &pair.new].map(|node| annotations(node)), before);
    pair.assert_on(&app, &[&pair.old, &pair.new]);
    assert_eq!(pair.pods(&app).len(), containers.len());
    pair.patch_node(
        &pair.old,
        &json!({"metadata": {"annotations": {AUTOSCALER: null, KARPENTER: null}}}),
    );
}

#[test]
fn the_documented_cluster_role_is_enough_and_undo_uncordons() {
    let cluster = drain_cluster!();
    let pair = cluster.pair();
    let app = pair.app("Deployment", "web", 1);
    pair.deploy_on_old(&[&app]);
    pair.expose(app.clone());
    pair.kubectl("apply -f -", include_str!("../../../../../examples/cluster-role.yaml"));
    pair.kubectl("create clusterrolebinding sre --clusterrole refit-drain --user sre", "");
    eventually("the binding", TIMEOUT, || {
        (pair.refit("status --as sre").code == Some(0)).then_some(())
    });

    let run = pair.drain("--as sre -o json --deregistration-delay 1s");
    assert_eq!(run.exits(0).says("out of its Services").json()["verdict"], "works");
    assert!(pair.cordon_events().contains(&pair.latest_operation().unwrap().0));
    pair.assert_on(&app, &[&pair.new]);
    assert!(pair.is_cordoned(&pair.old));
    pair.assert_scale_down_allowed();
    pair.refit("undo --yes --as sre").exits(0);
    assert!(!pair.is_cordoned(&pair.old));
}

#[test]
fn undo_does_not_lift_a_later_cordon() {
    let cluster = drain_cluster!();
    let pair = cluster.pair();
    pair.drain("").exits(0);
    pair.kubectl(&format!("uncordon {}", pair.old), "");
    pair.kubectl(&format!("cordon {}", pair.old), "");
    pair.refit("undo --yes").exits(0);
    assert!(pair.is_cordoned(&pair.old));
    assert!(pair.node(&pair.old)["metadata"]["annotations"]["refit.dev/cordoned-by"].is_null());
}

#[test]
fn a_drain_is_not_run_from_a_journal_outside_refits_namespace() {
    let cluster = drain_cluster!();
    let pair = cluster.pair();
    killed_after(&pair, 2, &format!("drain {} --yes", pair.old));
    let operations = pair.refit("status -o json").json();
    let id = operations["operations"][0]["id"].as_str().unwrap();
    let journal =
        pair.cluster.api().get(&format!("/api/v1/namespaces/refit-system/configmaps/refit-{id}"));
    pair.cluster.api().delete(&format!("/api/v1/namespaces/refit-system/configmaps/refit-{id}"));

    pair.add("ConfigMap", "refit-copy", json!({"data": journal["data"]}));
    pair.refit("resume copy --yes")
        .exits(2)
        .says("acts beyond its namespace from outside refit-system");
    assert!(!pair.is_cordoned(&pair.old));
}

#[test]
fn a_node_is_explained_from_the_live_cluster() {
    let cluster = drain_cluster!();
    let pair = cluster.pair();
    let app = pair.app("Deployment", "web", 1);
    pair.deploy_on_old(&[&app]);
    let explain = || {
        pair.refit(&format!("explain node/{} -o json", pair.old)).exits(0).json()["nodes"][0].take()
    };
    assert_eq!(explain()["removable"], true);
    pair.add_budget("web", &app, json!({"minAvailable": 1}));
    let found = explain();
    assert_eq!(
        [&found["reasons"][0]["code"], &found["reasons"][0]["refit"], &found["drain"]],
        ["NotEnoughPdb", "refit drain", "works"]
    );
}
