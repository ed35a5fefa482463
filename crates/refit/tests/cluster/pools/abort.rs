//! `abort` from late in a migration or a scale down.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, mpsc};

use refit_testkit::{Exchange, Provider, Reply};
use serde_json::json;

use super::fixture::PoolFixture;
use crate::fixture::TIMEOUT;
use crate::intercept::{Before, refit_behind};
use crate::run::signal;

#[test]
fn abort_goes_back_from_a_drain_that_is_stuck() {
    let cluster = elastic_cluster!();
    let fixture = PoolFixture::with(&cluster, Provider::Aks, 1, |pool| pool.bounds(1, 3));
    let node = json!([{"name": "NODE", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}}]);
    let script = format!(
        "echo ok >/tmp/index.html; case $NODE in *{}*) ;; *) httpd -p 8080 -h /tmp; esac",
        fixture.new
    );
    let app = fixture.app("web", 1).running(&script).container(json!({"env": node}));
    fixture.here.deploy(&app);
    fixture.here.patch(&app, &json!({"spec": {"progressDeadlineSeconds": 5}}));
    let containers = fixture.here.container_ids(&app);

    fixture.refit(&fixture.migration()).exits(1).says("Unfinished");
    fixture.refit_without_provider("abort --yes").exits(0);
    fixture.assert_has(&[&fixture.old], &app);
    assert_eq!(fixture.here.container_ids(&app), containers);
    assert_eq!(fixture.cloud.pools()[&fixture.old]["properties"]["maxCount"], 3);
}

fn refusal(status: u16, code: &str) -> Reply {
    Reply { status, body: json!({"error": {"code": code, "message": "It may not be deleted."}}) }
}

#[test]
fn abort_goes_back_from_a_delete_that_never_began_but_not_in_another_account() {
    let cluster = elastic_cluster!();
    let fixture = PoolFixture::new(&cluster, Provider::Aks, 1);
    let app = fixture.app("web", 1);
    fixture.here.deploy(&app);
    let locked = |request: &Exchange| {
        (request.method == "DELETE").then(|| refusal(403, "AuthorizationFailed"))
    };
    fixture.cloud.intercept(Arc::new(Before(locked)));
    fixture.refit(&fixture.migration()).exits(1).says("It may not be deleted").says("Unfinished");
    let id = fixture.refit_without_provider("status -o json").json()["operations"][0]["id"].take();

    let elsewhere = |request: &Exchange| {
        let machines = json!({"value": [{"name": "aks-elsewhere-0"}]});
        request.path.ends_with("/machines").then_some(Reply { status: 200, body: machines })
    };
    fixture.cloud.intercept(Arc::new(Before(elsewhere)));
    fixture.refit_without_provider("resume --yes").exits(3).says("use the account");

    // The process dies with the delete in its journal, and the provider too busy to take it.
    let (asked, was_asked) = mpsc::channel();
    fixture.cloud.intercept(Arc::new(Before(move |request: &Exchange| {
        (request.method == "DELETE" && asked.send(()).is_ok())
            .then(|| refusal(409, "OperationNotAllowed"))
    })));
    let running = fixture.start("resume --yes");
    was_asked.recv_timeout(TIMEOUT).unwrap();
    signal("KILL", running.id());
    running.finish();
    drop(was_asked);
    fixture.delete_lease(id.as_str().unwrap());
    fixture.refit_without_provider("abort --yes").exits(0);
    fixture.assert_has(&[&fixture.old], &app);
}

#[test]
fn abort_gives_back_a_node_that_its_provider_refused_to_delete() {
    let cluster = elastic_cluster!();
    let fixture = PoolFixture::new(&cluster, Provider::Aks, 2);
    let app = fixture.app("web", 1);
    fixture.here.deploy(&app);
    fixture.cloud.intercept(Arc::new(Before(|request: &Exchange| {
        request.path.ends_with("/deleteMachines").then(|| refusal(403, "AuthorizationFailed"))
    })));
    fixture
        .refit(&format!("pool scale {} --count 1 --yes", fixture.old))
        .exits(1)
        .says("Unfinished");
    fixture.refit_without_provider("abort --yes").exits(0);
    fixture.assert_has(&[&fixture.old], &app);
    assert_eq!(fixture.cloud.nodes(&fixture.old).len(), 2);
}

#[test]
fn a_drain_is_tried_before_the_copy_is_created_and_waits_for_its_nodes_on_resume() {
    let cluster = elastic_cluster!();
    let fixture = PoolFixture::new(&cluster, Provider::ClusterApi, 1);
    let app = fixture.app("web", 1);
    fixture.here.deploy(&app);
    let migration = format!("{} {}", fixture.migration(), fixture.cloud.flag());
    let refusing_cordons = |in_dry_runs: bool| {
        move |request: &Exchange| {
            let cordons =
                String::from_utf8_lossy(&request.body).contains(r#""unschedulable":true"#);
            (cordons && (in_dry_runs || !request.query.contains("dryRun")))
                .then(|| refit_testkit::refusal(403, "a policy forbids cordons"))
        }
    };
    refit_behind(&fixture.here, &migration, refusing_cordons(true))
        .exits(3)
        .says("forbids cordons");
    assert_eq!(fixture.cloud.creations(), [""; 0]);

    refit_behind(&fixture.here, &migration, refusing_cordons(false)).exits(1).says("Unfinished");
    let node = fixture.cloud.nodes(&fixture.new).remove(0);
    let starting = "node.cloudprovider.kubernetes.io/uninitialized=true:NoSchedule";
    fixture.here.kubectl(&format!("taint node {node} {starting}"), "");
    // The node comes back only once refit has looked at it several times.
    let (shared, lists) = (Arc::clone(&cluster), AtomicUsize::new(0));
    let readies_late = move |request: &Exchange| {
        if request.path == "/api/v1/nodes" && lists.fetch_add(1, Ordering::Relaxed) == 6 {
            let patch = json!({"spec": {"taints": null}});
            shared.api().strategic_patch(&format!("/api/v1/nodes/{node}"), &patch);
        }
        None
    };
    refit_behind(&fixture.here, "resume --yes", readies_late).exits(0).says("0 of 1 node ready");
    fixture.assert_has(&[&fixture.new], &app);
}
