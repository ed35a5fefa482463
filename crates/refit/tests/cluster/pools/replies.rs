//! Prices, and what refit makes of a provider's replies when they are not the usual ones.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use refit_testkit::{Exchange, Provider, Reply, eventually};
use serde_json::{Value, json};

use super::fixture::PoolFixture;
use crate::fixture::TIMEOUT;
use crate::intercept::Before;
use crate::parallel;

#[test]
fn the_price_is_that_of_linux_on_demand_and_is_then_read_from_the_cache() {
    let cluster = elastic_cluster!();
    parallel::each([Provider::Aks, Provider::Eks], |provider| {
        let fixture = PoolFixture::new(&cluster, provider, 0);
        let (size, lookups) = (fixture.cloud.sizes()[1], Arc::new(AtomicUsize::new(0)));
        let counted = Arc::clone(&lookups);
        fixture.cloud.intercept(Arc::new(Before(move |request: &Exchange| {
            let is_lookup = request.path.ends_with("/prices")
                || String::from_utf8_lossy(&request.body).contains("AmazonEC2");
            counted.fetch_add(usize::from(is_lookup), Ordering::Relaxed);
            None
        })));
        let price = || {
            let addition =
                format!("pool add {} --size {size} --count 1 --dry-run -o json", fixture.new);
            let price =
                fixture.refit(&addition).exits(0).json()["changes"][0]["to"]["price"].take();
            (price, lookups.swap(0, Ordering::Relaxed) > 0)
        };
        assert_eq!([price(), price()], [(json!(0.096), true), (json!(0.096), false)]);
    });
}

fn succeed_with(
    fixture: &PoolFixture,
    body: impl Fn(&Exchange) -> Option<Value> + Send + Sync + 'static,
) {
    let reply = move |request: &Exchange| body(request).map(|body| Reply { status: 200, body });
    fixture.cloud.intercept(Arc::new(Before(reply)));
}

#[test]
fn a_reply_that_is_empty_or_cut_off_is_never_taken_for_an_answer() {
    let cluster = elastic_cluster!();
    parallel::each([Provider::Aks, Provider::Eks], |provider| {
        let fixture = PoolFixture::new(&cluster, provider, 0);
        let bodies = [json!({}), "".into(), r#"{"value": [{"na"#.into(), "<html></html>".into()];
        for body in bodies.clone() {
            succeed_with(&fixture, move |request| (request.method == "GET").then(|| body.clone()));
            fixture.refit("pool list").exits(1).says("empty or incomplete");
        }

        // Each comes in turn just after the deletion is ordered, where "not found" would end the wait.
        let reads = AtomicUsize::new(usize::MAX / 2);
        succeed_with(&fixture, move |request| {
            if request.method == "DELETE" {
                reads.store(0, Ordering::Relaxed);
            }
            let is_read = request.method == "GET" && !request.path.contains("/operation");
            is_read.then(|| bodies.get(reads.fetch_add(1, Ordering::Relaxed)).cloned()).flatten()
        });
        fixture
            .refit(&format!("pool delete {} --yes", fixture.old))
            .exits(0)
            .says("empty or incomplete");
        assert!(fixture.cloud.pools().is_empty());
    });
}

#[test]
fn cluster_api_says_why_a_paused_cluster_and_a_skewed_machine_set_get_no_machines() {
    let cluster = elastic_cluster!();
    let fixture = PoolFixture::new(&cluster, Provider::ClusterApi, 0);
    let flag = fixture.cloud.flag();
    let (namespace, name) = flag.trim_start_matches("--cluster-api ").split_once('/').unwrap();
    let objects = format!("/apis/cluster.x-k8s.io/v1beta2/namespaces/{namespace}");
    let patch = |path: &str, body: Value| {
        let reply = cluster.api().send(
            "PATCH",
            &format!("{objects}/{path}"),
            "application/merge-patch+json",
            Some(&body),
        );
        assert_eq!(reply.unwrap().0, 200);
    };
    let addition =
        &format!("pool add {} --like {} --count 1 --yes --timeout 1m", fixture.new, fixture.old);
    patch(&format!("clusters/{name}"), json!({"spec": {"paused": true}}));
    fixture.refit(addition).exits(3).says(&format!("Cluster {name} is paused"));
    patch(&format!("clusters/{name}"), json!({"spec": {"paused": false}}));

    let skewed = json!({"spec": {"template": {"spec": {"version": "v1.33.0"}}}});
    patch(&format!("machinedeployments/{}", fixture.old), skewed);
    eventually("the change to be seen", TIMEOUT, || {
        let pool = &fixture.cloud.pools()[&fixture.old];
        (pool["status"]["observedGeneration"] == pool["metadata"]["generation"]).then_some(())
    });
    fixture.refit(addition).exits(1).says("kubeadm version skew policy").says("Rolled back");
}
