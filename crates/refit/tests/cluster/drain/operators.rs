//! Drains of pods that operators and autoscalers look after, against stand-ins for those.

use std::sync::{Arc, Mutex};

use refit_testkit::{App, eventually};
use serde_json::{Value, json};

use super::methods::{serving, watched_drain};
use super::node_pair::NodePair;
use crate::fixture::{Refit, TIMEOUT};
use crate::intercept::delete_system_lease;
use crate::kill::killed_on;
use crate::operated::stand_in::Resource;

/// Kills a drain after its first write to a path with `part` in it, and then aborts it.
fn abort_after(pair: &NodePair, node: &str, part: &'static str, flags: &str) {
    let command = format!("drain {node} --yes {flags}");
    killed_on(pair, &command, move |write| write.path.contains(part));
    let (id, _) = pair.latest_operation().unwrap();
    delete_system_lease(pair.cluster, &id);
    pair.refit("status").says(&id);
    pair.refit(&format!("abort {id} --yes")).exits(0);
}

#[test]
fn a_rollouts_replacement_starts_first() {
    let cluster = drain_cluster!();
    let pair = cluster.pair();
    let kind = ["rollouts.argoproj.io", "v1alpha1", "Rollout"];
    let rollout = Resource::create(&pair, kind, json!({"metadata": {"name": "web"}}));
    let app = pair.app("ReplicaSet", "web", 1).web_server();
    let (mut set, labels) =
        (pair.manifest(&app), json!({"app": "web", "rollouts-pod-template-hash": "abc"}));
    set["metadata"]["ownerReferences"] = json!([rollout.owner]);
    set["spec"]["selector"]["matchLabels"] = labels.clone();
    set["spec"]["template"]["metadata"]["labels"] = labels;
    pair.cordon(&pair.new, true);
    pair.add("ReplicaSet", "web", set);
    pair.add("Service", "web", app.service());
    pair.await_ready(&app);
    pair.cordon(&pair.new, false);

    let (run, moments) = watched_drain(&pair, &app, "--deregistration-delay 1s");
    run.says("start the replacement, leave the Services, then evict");
    assert!(moments.iter().any(|pods| pods.len() == 2));
    assert_eq!(moments.iter().map(|pods| serving(pods)).min(), Some(1));
    pair.assert_on(&app, &[&pair.new]);

    pair.cordon(&pair.old, false);
    abort_after(&pair, &pair.new, "/pods/web-", "");
    pair.assert_on(&app, &[&pair.old, &pair.new]);
}

#[test]
fn keda_is_paused_while_a_deployment_is_at_zero() {
    let cluster = drain_cluster!();
    let pair = cluster.pair();
    let app = pair.app("Deployment", "web", 1).web_server().pre_stop(2);
    let app = app.spec(json!({"strategy": {"type": "Recreate"}}));
    pair.deploy_on_old(&[&app]);
    let object = json!({"metadata": {"name": "web"}, "spec": {"scaleTargetRef": {"name": "web"}}});
    let scaler =
        Resource::create(&pair, ["scaledobjects.keda.sh", "v1alpha1", "ScaledObject"], object);
    let _keda = scaler.serve(|scaler| {
        if scaler.get()["metadata"]["annotations"]["autoscaling.keda.sh/paused"] != "true" {
            scaler.write("PATCH", "deployments/web", &json!({"spec": {"replicas": 1}}));
        }
    });

    abort_after(&pair, &pair.old, "/scaledobjects/", "--allow-downtime");
    scaler.assert_unmarked();
    let (_, moments) = watched_drain(&pair, &app, "--allow-downtime");
    assert_eq!(moments.iter().map(Vec::len).max(), Some(1));
    pair.assert_on(&app, &[&pair.new]);
    scaler.assert_unmarked();
}

/// Two pods, `db-0` on the old node and `db-1` on the new, for a stand-in to keep.
fn two_pods(pair: &NodePair, labels: &Value) -> (App, [Value; 2]) {
    let app = pair.app("Pod", "db", 1);
    let pods = ["old", "new"].map(|age| {
        let mut pod = pair.manifest(&app);
        let term = json!({"matchExpressions": [{"key": "age", "operator": "In", "values": [age]}]});
        let preferred = json!([{"weight": 100, "preference": term}]);
        pod["spec"]["affinity"]["nodeAffinity"]["preferredDuringSchedulingIgnoredDuringExecution"] =
            preferred;
        pod["metadata"] =
            json!({"name": format!("db-{}", usize::from(age == "new")), "labels": labels});
        pod
    });
    (app, pods)
}

fn await_two_serving(pair: &NodePair, app: &App) {
    eventually("both pods", TIMEOUT, || (serving(&pair.list("Pod", "")) == 2).then_some(()));
    eventually("their readiness", TIMEOUT, || {
        let is_ready =
            |pod: &Value| pod["status"]["conditions"].to_string().matches("True").count() >= 5;
        pair.pods(app).values().all(is_ready).then_some(())
    });
    assert_eq!(pair.pod("db-0").unwrap()["spec"]["nodeName"], pair.old);
}

#[test]
fn a_primary_is_evicted_only_after_its_operator_has_switched_over() {
    const ROLE: &str = "cnpg.io/instanceRole";
    let cluster = drain_cluster!();
    let pair = cluster.pair();
    let kind = ["clusters.postgresql.cnpg.io", "v1", "Cluster"];
    let database = Resource::create(&pair, kind, json!({"metadata": {"name": "db"}}));
    let (app, pods) = two_pods(&pair, &json!({"app": "db", ROLE: "replica"}));
    let _operator = database.serve(move |database| drop(database.keep_pods(&pods)));
    await_two_serving(&pair, &app);
    let give_role = |pod: &str, role: &str| {
        database.write(
            "PATCH",
            &format!("pods/{pod}"),
            &json!({"metadata": {"labels": {ROLE: role}}}),
        );
    };
    give_role("db-0", "primary");

    // There is no budget here, so only refit protects the primary.
    let uid = pair.pod("db-0").unwrap()["metadata"]["uid"].take();
    pair.drain("--timeout 25s")
        .exits(1)
        .says("waiting for its operator to make another pod the primary");
    assert_eq!(pair.pods(&app)["db-0"]["metadata"]["uid"], uid);

    let drain = pair.start(&format!("drain {} --yes", pair.old));
    eventually("the cordon", TIMEOUT, || pair.is_cordoned(&pair.old).then_some(()));
    give_role("db-1", "primary");
    give_role("db-0", "replica");
    drain.finish().exits(0);
    assert_eq!(pair.pod("db-0").unwrap()["spec"]["nodeName"], pair.new);
}

#[test]
fn strimzi_is_asked_to_roll_a_pod_that_its_budget_holds() {
    let cluster = drain_cluster!();
    let pair = cluster.pair();
    let kind = ["strimzipodsets.core.strimzi.io", "v1beta2", "StrimziPodSet"];
    let set = Resource::create(&pair, kind, json!({"metadata": {"name": "db"}}));
    let (app, pods) = two_pods(
        &pair,
        &json!({"app": "db", "strimzi.io/kind": "Kafka", "strimzi.io/pool-name": "db"}),
    );
    let rolled = Arc::new(Mutex::new(std::collections::BTreeSet::new()));
    let record = Arc::clone(&rolled);
    let _operator = set.serve(move |set| {
        for pod in set.keep_pods(&pods) {
            if pod["metadata"]["annotations"]["strimzi.io/manual-rolling-update"] == "true" {
                let name = pod["metadata"]["name"].as_str().unwrap();
                record.lock().unwrap().insert(name.to_owned());
                let own = json!({"preconditions": {"uid": pod["metadata"]["uid"]}});
                set.write("DELETE", &format!("pods/{name}"), &own);
            }
        }
    });
    await_two_serving(&pair, &app);
    pair.add_budget("db", &app, json!({"minAvailable": 2}));
    pair.drain("").exits(0).says("asked Strimzi to replace it");
    assert_eq!(*rolled.lock().unwrap(), ["db-0".to_owned()].into());
    assert_eq!(pair.pod("db-0").unwrap()["spec"]["nodeName"], pair.new);
}
