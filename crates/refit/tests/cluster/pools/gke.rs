//! What is particular to GKE. The tests that run on each provider cover the rest.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use refit_testkit::{Exchange, Faults, Provider, Reply};
use serde_json::{Value, json};

use super::autoscaler::Autoscaler;
use super::fixture::PoolFixture;
use crate::intercept::Before;

const ZONES: [&str; 3] = ["us-central1-a", "us-central1-b", "us-central1-c"];

fn zones_of(fixture: &PoolFixture, pool: &str) -> Vec<String> {
    let zone = |name: &String| {
        let node = fixture.here.cluster.api().get(&format!("/api/v1/nodes/{name}"));
        node["metadata"]["labels"]["topology.kubernetes.io/zone"].as_str().unwrap().to_owned()
    };
    let mut zones: Vec<String> = fixture.cloud.nodes(pool).iter().map(zone).collect();
    zones.sort();
    zones
}

/// Gives this reply to the requests that `matches` picks.
fn answer(
    fixture: &PoolFixture,
    matches: impl Fn(&Exchange) -> bool + Send + Sync + 'static,
    status: u16,
    body: Value,
) {
    let reply =
        move |request: &Exchange| matches(request).then(|| Reply { status, body: body.clone() });
    fixture.cloud.intercept(Arc::new(Before(reply)));
}

fn cluster_name(fixture: &PoolFixture) -> String {
    fixture.cloud.flag().rsplit('/').next().unwrap().to_owned()
}

#[test]
fn a_pool_in_two_zones_is_counted_in_total_and_keeps_its_settings() {
    let cluster = elastic_cluster!();
    let fixture =
        PoolFixture::with(&cluster, Provider::Gke, 2, |pool| pool.zones(&ZONES[..2]).bounds(0, 6));
    let (old, new, app) = (&fixture.old, &fixture.new, fixture.app("web", 1));
    let before = fixture.cloud.pools()[old].clone();
    let listed = fixture.refit("pool list -o json").json();
    let pool = &listed["pools"][0];
    assert_eq!((&pool["count"], &pool["bounds"]), (&json!(2), &json!({"min": 0, "max": 6})));
    fixture.here.deploy(&app);

    fixture.refit(&format!("pool scale {old} --count 1 --yes")).exits(0);
    assert_eq!(fixture.cloud.nodes(old).len(), 1);
    assert_eq!(fixture.cloud.pools()[old]["autoscaling"], before["autoscaling"]);

    fixture.refit(&fixture.migration()).exits(0);
    fixture.assert_has(&[new], &app);
    assert_eq!(zones_of(&fixture, new), ZONES[..2]);
    let mut expected = before;
    expected["config"]["machineType"] = fixture.cloud.sizes()[1].into();
    let after = &fixture.cloud.pools()[new];
    for (field, value) in expected.as_object().unwrap() {
        if !["name", "etag", "instanceGroupUrls"].contains(&field.as_str()) {
            assert_eq!(&after[field], value, "{field}");
        }
    }
}

#[test]
fn the_cluster_is_found_by_its_nodes_and_autoscaled_a_node_at_a_time() {
    let cluster = elastic_cluster!(own);
    let fixture = PoolFixture::with(&cluster, Provider::Gke, 2, |pool| pool.zones(&ZONES[..2]));
    let (pool, name) = (&fixture.old, cluster_name(&fixture));
    fixture
        .refit_without_provider("doctor")
        .says(&format!("GKE cluster acme-shop/us-central1/{name} shows 1 pool"));

    let operator = Autoscaler::new(&fixture);
    operator.autoscale(pool, &json!({"minNodes": 1, "maxNodes": 4}));
    let app = fixture.app("web", 0).resources(json!({"requests": {"cpu": "1100m"}}));
    fixture.here.submit(&app);
    for replicas in [1, 2] {
        fixture.here.patch(&app, &json!({"spec": {"replicas": replicas}}));
        fixture.here.await_ready(&app);
        operator.await_status(pool, "a node for each pod", |status| {
            status["nodes"].as_array().is_some_and(|nodes| nodes.len() == replicas)
        });
    }
    assert_eq!(zones_of(&fixture, pool), ZONES[..2]);
    fixture.assert_has(&[pool], &app);
}

#[test]
fn sizes_are_priced_and_checked_against_the_zones_and_the_boot_disk() {
    let cluster = elastic_cluster!();
    let fixture = PoolFixture::with(&cluster, Provider::Gke, 0, |pool| pool.zones(&ZONES));
    let (old, new) = (&fixture.old, &fixture.new);
    // Three times 2 cores at $0.030 and 8 GiB at $0.004, for 730 hours.
    let addition = format!("pool add {new} --size n2-standard-2 --count 3 --dry-run");
    fixture.refit(&addition).exits(0).says("$201 a month");
    let is_catalogue =
        |request: &Exchange| ["/skus", "/machineTypes"].iter().any(|it| request.path.ends_with(it));
    answer(&fixture, is_catalogue, 403, json!({}));
    fixture.refit(&addition).exits(0).says("$201 a month");

    let migration = |size: &str| fixture.refit(&format!("migrate {old} --yes --to-size {size}"));
    migration("n2-standrd-2").exits(3).says("did you mean n2-standard-2");
    migration("t2a-standard-2").exits(3).says("not offered in zone us-central1-c");
    migration("n4-standard-2").exits(3).says("--disk-type hyperdisk-balanced");
    assert_eq!(fixture.cloud.creations(), [""; 0]);
    migration("n4-standard-2 --disk-type hyperdisk-balanced --disk-size 80").exits(0);
    let disk = json!({"diskType": "hyperdisk-balanced", "sizeGb": "80"});
    assert_eq!(fixture.cloud.pools()[new]["config"]["bootDisk"], disk);
}

#[test]
fn nothing_is_created_beyond_the_quota_or_the_pod_range() {
    let cluster = elastic_cluster!();
    let fixture = PoolFixture::new(&cluster, Provider::Gke, 0);
    for (faults, limit) in [
        (Faults { free_cores: Some(3), ..Faults::default() }, "quota CPUS_ALL_REGIONS"),
        (Faults { free_addresses: Some(127), ..Faults::default() }, "pod range pods"),
    ] {
        fixture.cloud.set_faults(faults);
        fixture.refit(&format!("pool add {} --count 1 --dry-run", fixture.new)).exits(0);
        fixture.refit(&format!("pool add {} --count 2 --yes", fixture.new)).exits(3).says(limit);
    }
    assert_eq!(fixture.cloud.creations(), [""; 0]);
}

#[test]
fn autopilot_and_a_missing_cluster_are_refused_by_name() {
    let cluster = elastic_cluster!();
    let fixture = PoolFixture::new(&cluster, Provider::Gke, 0);
    let (name, flag) = (cluster_name(&fixture), fixture.cloud.flag());
    fixture
        .refit_without_provider(&format!("pool list {flag}x"))
        .exits(1)
        .says("there is no GKE cluster");
    let autopilot = json!({"name": name, "autopilot": {"enabled": true}});
    answer(&fixture, move |request| request.path.ends_with(&name), 200, autopilot);
    fixture.refit("pool add more --yes").exits(1).says("Autopilot").says("refit resize");
}

#[test]
fn an_empty_or_cut_off_reply_is_never_taken_for_a_deleted_pool() {
    let cluster = elastic_cluster!();
    let fixture = PoolFixture::new(&cluster, Provider::Gke, 0);
    let name = cluster_name(&fixture);
    answer(&fixture, |request| request.path.ends_with("-grp"), 200, json!({}));
    fixture.refit("pool list").exits(1).says("empty or cut off");

    // The first deletion is throttled, and the next three reads of the cluster come back damaged.
    let damaged = [(200, json!({})), (200, json!(r#"{"name": "sh"#)), (404, json!("<html>"))];
    let step = AtomicUsize::new(0);
    fixture.cloud.intercept(Arc::new(Before(move |request: &Exchange| {
        let (status, body) = match step.load(Ordering::SeqCst) {
            0 if request.method == "DELETE" => (429, json!({})),
            next @ 1..=3 if request.path.ends_with(&name) => damaged[next - 1].clone(),
            _ => return None,
        };
        step.fetch_add(1, Ordering::SeqCst);
        Some(Reply { status, body })
    })));
    fixture.refit(&format!("pool delete {} --yes", fixture.old)).exits(0);
    assert!(fixture.cloud.pools().is_empty());
}

#[test]
fn a_creation_that_fails_after_it_was_accepted_is_reported_and_not_repeated() {
    let cluster = elastic_cluster!();
    let fixture = PoolFixture::new(&cluster, Provider::Gke, 0);
    let error = json!({"code": 7, "message": "The service account is disabled."});
    let failed = json!({"name": "lost", "operationType": "CREATE_NODE_POOL", "status": "DONE", "error": error});
    let is_about_it = |request: &Exchange| {
        ["/nodePools", "/operations/lost"].iter().any(|it| request.path.ends_with(it))
    };
    answer(&fixture, is_about_it, 200, failed);
    fixture.refit("pool add more --count 0 --yes").exits(1).says("The service account is disabled");
}
