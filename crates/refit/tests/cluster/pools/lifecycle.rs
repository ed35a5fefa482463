//! `pool add`, `scale` and `delete`, and moving onto a pool that exists.

use refit_testkit::Provider;
use serde_json::json;

use super::fixture::{FIXTURE_LABEL, PoolFixture, on_each_provider};

#[test]
fn a_pool_is_added_scaled_and_deleted_with_no_pod_lost() {
    let cluster = elastic_cluster!();
    on_each_provider(|provider| {
        let fixture = PoolFixture::new(&cluster, provider, 1);
        let (old, new, app) = (&fixture.old, &fixture.new, fixture.app("web", 2));
        fixture.refit(&format!("pool scale {old} --count 2 --yes")).exits(0);
        assert_eq!(fixture.cloud.nodes(old).len(), 2);
        fixture.here.deploy(&app);
        fixture.refit(&format!("pool scale {old} --count 1 --yes")).exits(0);
        assert_eq!(fixture.cloud.nodes(old).len(), 1);
        fixture.assert_has(&[old], &app);

        fixture.refit(&format!("pool delete {old} --yes")).exits(3).says("deployment/web");
        let settings = format!(
            "--min 1 --max 2 --labels {FIXTURE_LABEL}={old} --taints spare=yes:PreferNoSchedule"
        );
        fixture.refit(&format!("pool add {new} {settings} --yes")).exits(0);
        fixture.refit(&format!("pool delete {old} --yes")).exits(0);
        fixture.assert_has(&[new], &app);
        assert_eq!(
            fixture.cloud.faults_served().contains("page"),
            provider != Provider::ClusterApi
        );
        let listed = fixture.refit("pool list -o json").json();
        let pool = &listed["pools"][0];
        assert_eq!(
            (&pool["bounds"], &pool["taints"]),
            (&json!({"min": 1, "max": 2}), &json!(["spare=yes:PreferNoSchedule"]))
        );
    });
}

#[test]
fn with_no_cloud_the_pods_move_and_the_command_to_delete_is_printed() {
    let cluster = elastic_cluster!();
    let fixture = PoolFixture::new(&cluster, Provider::Aks, 1);
    let (old, new, app) = (&fixture.old, &fixture.new, fixture.app("web", 1));
    fixture.here.deploy(&app);
    fixture.refit(&format!("pool add {new} --labels {FIXTURE_LABEL}={old} --yes")).exits(0);
    fixture
        .refit_without_provider(&format!("migrate {old} --to-pool {new} --no-cloud --yes"))
        .exits(0)
        .says("nodepool delete")
        .says(&format!("--name {old}"));
    fixture.assert_has(&[new, old], &app);
}

#[test]
fn only_a_size_that_the_provider_has_is_ordered_and_with_its_own_image() {
    let cluster = elastic_cluster!();
    let aks = PoolFixture::new(&cluster, Provider::Aks, 0);
    let eks = PoolFixture::with(&cluster, Provider::Eks, 0, |pool| pool.bounds(0, 2));
    let old_zone =
        PoolFixture::with(&cluster, Provider::Eks, 0, |pool| pool.zones(&["us-east-1e"]));
    for (fixture, size, why) in [
        (&aks, "Standard_D6s_v5", "no such size"),
        (&eks, "m8x.large", "no such size"),
        (&old_zone, "m5.large", "not offered in zone us-east-1e"),
    ] {
        fixture
            .refit(&format!("migrate {} --to-size {size} --yes", fixture.old))
            .exits(3)
            .says(why);
        assert_eq!(fixture.cloud.creations(), [""; 0]);
    }
    eks.refit(&format!("pool add {} --size m6g.large --min 0 --max 1 --yes", eks.new)).exits(0);
    assert_eq!(eks.cloud.pools()[&eks.new]["amiType"], "AL2023_ARM_64_STANDARD");
}
