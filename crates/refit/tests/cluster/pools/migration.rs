//! A pool's change of size, under load and through a provider's faults.

use std::fs;

use indoc::formatdoc;
use refit_testkit::{Faults, Provider, Traffic};
use serde_json::json;

use super::fixture::{FIXTURE_LABEL, PoolFixture, on_each_provider};

fn terraform(provider: Provider, name: &str, size: &str) -> Option<String> {
    match provider {
        Provider::Aks => Some(formatdoc! {r#"
            resource "azurerm_kubernetes_cluster" "shop" {{
              default_node_pool {{
                name    = "{name}" # kept
                vm_size = "{size}"

                auto_scaling_enabled = true
                min_count            = 1
                max_count            = 4
              }}
            }}
        "#}),
        Provider::Eks | Provider::Gke | Provider::ClusterApi => None,
    }
}

#[test]
fn a_pool_changes_its_size_with_no_failed_request() {
    let cluster = elastic_cluster!();
    on_each_provider(|provider| {
        let fixture = PoolFixture::with(&cluster, provider, 2, |pool| {
            if provider == Provider::Aks { pool.system().bounds(1, 4) } else { pool.bounds(1, 4) }
        });
        let apps = [fixture.app("single", 1), fixture.app("pair", 2)];
        apps.iter().for_each(|app| fixture.here.deploy(app));
        let budget = json!({"minAvailable": 1, "selector": {"matchLabels": {"app": "single"}}});
        fixture.here.add("PodDisruptionBudget", "single", json!({"spec": budget}));

        let ([before, after], folder) = (fixture.cloud.sizes(), tempfile::tempdir().unwrap());
        let (file, mut command) = (folder.path().join("main.tf"), fixture.migration());
        if let Some(text) = terraform(provider, &fixture.old, before) {
            fs::write(&file, text).unwrap();
            command = format!("{command} --terraform {}", folder.path().display());
        }
        fixture.cloud.set_faults(Faults { transient: true, ..Faults::default() });
        let traffic = Traffic::start_each(&fixture.here, apps.each_ref());
        fixture.refit(&command).exits(0).says("Done.");
        for (app, report) in apps.iter().zip(traffic.map(Traffic::stop)) {
            report.assert_all_served(50);
            fixture.assert_has(&[&fixture.new], app);
        }
        assert_eq!(fs::read_to_string(&file).ok(), terraform(provider, &fixture.new, after));

        let listed = fixture.refit("pool list -o json").json();
        let pool = &listed["pools"][0];
        assert_eq!(
            (&pool["size"], &pool["ready"], &pool["bounds"]),
            (&json!(after), &json!(2), &json!({"min": 1, "max": 4}))
        );
        assert_eq!(pool["labels"][FIXTURE_LABEL], fixture.old);
        let faults: &[&str] = match provider {
            Provider::Aks | Provider::Gke => &["busy", "etag", "expired", "page", "throttle"],
            Provider::Eks => &["busy", "throttle"],
            Provider::ClusterApi => &[],
        };
        assert_eq!(Vec::from_iter(fixture.cloud.faults_served()), faults);
    });
}

#[test]
fn a_pool_that_delivers_two_of_three_nodes_is_taken_back() {
    let cluster = elastic_cluster!();
    on_each_provider(|provider| {
        let fixture = PoolFixture::new(&cluster, provider, 1);
        let app = fixture.app("web", 1);
        fixture.here.deploy(&app);
        let containers = fixture.here.container_ids(&app);
        fixture.cloud.set_faults(Faults { delivers_at_most: Some(2), ..Faults::default() });
        fixture
            .refit(&format!("{} --count 3 --timeout 25s", fixture.migration()))
            .exits(1)
            .says("Rolled back")
            .says("of 3")
            .says(match provider {
                Provider::Aks => "Allocation failed",
                Provider::Gke => "does not have enough resources",
                Provider::Eks | Provider::ClusterApi => "InsufficientInstanceCapacity",
            });
        fixture.assert_has(&[&fixture.old], &app);
        assert_eq!(fixture.here.container_ids(&app), containers);
    });
}

#[test]
fn two_hops_end_on_the_original_name() {
    let cluster = elastic_cluster!();
    let fixture = PoolFixture::new(&cluster, Provider::Eks, 1);
    let app = fixture.app("web", 1);
    fixture.here.deploy(&app);
    fixture.refit(&format!("{} --keep-name", fixture.migration())).exits(0).says("moves twice");
    fixture.assert_has(&[&fixture.old], &app);
    assert_eq!(fixture.cloud.creations(), [&*fixture.new, &*fixture.old]);
    assert_eq!(
        fixture.cloud.pools()[&fixture.old]["instanceTypes"],
        json!([fixture.cloud.sizes()[1]])
    );
}

#[test]
fn a_pod_that_selects_the_pool_by_name_blocks_before_anything_is_created() {
    let cluster = elastic_cluster!();
    let fixture = PoolFixture::new(&cluster, Provider::Aks, 1);
    fixture
        .here
        .deploy(&fixture.app("web", 1).pod(json!({"nodeSelector": {"agentpool": fixture.old}})));
    fixture.refit(&fixture.migration()).exits(3).says("deployment/web").says("agentpool");
    fixture
        .refit_without_provider(&format!("{} --no-cloud", fixture.migration()))
        .exits(3)
        .says("only its provider can do this");
    assert_eq!(fixture.cloud.creations(), [""; 0]);
}
