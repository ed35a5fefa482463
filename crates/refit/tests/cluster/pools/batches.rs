//! Migrations where the cloud has no room for both pools. A stand-in fails its test if its quota is exceeded.

use std::sync::Arc;

use refit_testkit::{Exchange, Faults, Provider, Traffic, refusal};

use super::fixture::PoolFixture;
use crate::intercept::Before;
use crate::parallel;

pub(super) fn leave_cores(fixture: &PoolFixture, cores: u32) {
    fixture.cloud.set_faults(Faults { free_cores: Some(cores), ..Faults::default() });
}

#[test]
fn a_pool_moves_in_batches_within_its_quota_with_no_failed_request() {
    let cluster = elastic_cluster!();
    parallel::each([Provider::Aks, Provider::Eks], |provider| {
        let fixture = PoolFixture::with(&cluster, provider, 2, |pool| pool.bounds(2, 4));
        let app = fixture.app("web", 2);
        fixture.here.deploy(&app);
        leave_cores(&fixture, 1);
        fixture.refit(&fixture.migration()).exits(3).says("even in batches");
        assert_eq!(fixture.cloud.creations(), [""; 0]);

        leave_cores(&fixture, 2);
        let traffic = Traffic::start(&fixture.here, &app);
        fixture.refit(&fixture.migration()).exits(0).says("it shrinks as the copy grows");
        traffic.stop().assert_all_served(50);
        fixture.assert_has(&[&fixture.new], &app);
        assert_eq!(fixture.cloud.nodes(&fixture.new).len(), 2);
        assert!(!fixture.cloud.pools()[&fixture.new].to_string().contains("refit-operation"));
        fixture.refit(&format!("migrate {} --sizes", fixture.new)).exits(0).says("list prices of");
    });
}

#[test]
fn a_migration_that_is_aborted_between_batches_leaves_both_pools_in_service() {
    let cluster = elastic_cluster!();
    let fixture = PoolFixture::with(&cluster, Provider::Aks, 2, |pool| pool.bounds(1, 4));
    let app = fixture.app("web", 1);
    fixture.here.deploy(&app);
    leave_cores(&fixture, 2);
    let copy = format!("/{}", fixture.new);
    fixture.cloud.intercept(Arc::new(Before(move |request: &Exchange| {
        let grows = request.path.ends_with(&copy)
            && String::from_utf8_lossy(&request.body).contains(r#""count":2"#);
        grows.then(|| refusal(400, "there is no capacity"))
    })));
    fixture.refit(&fixture.migration()).exits(1).says("Unfinished");
    fixture.refit_without_provider("abort --yes").says("both stay");

    let [node] = &fixture.cloud.nodes(&fixture.old)[..] else { panic!("not one node is left") };
    assert_ne!(cluster.api().get(&format!("/api/v1/nodes/{node}"))["spec"]["unschedulable"], true);
    assert_eq!(fixture.cloud.pools()[&fixture.old]["properties"]["maxCount"], 4);
    assert_eq!(fixture.cloud.pools()[&fixture.new]["properties"]["maxCount"], 4);
    fixture.refit(&format!("migrate {} --to-pool {} --yes", fixture.old, fixture.new)).exits(0);
    fixture.assert_has(&[&fixture.new], &app);
}
