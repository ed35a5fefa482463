//! A pool's change of size, under load and through a provider's faults.

use std::fs;

use indoc::formatdoc;
use refit_testkit::{Faults, Provider, Traffic};
use serde_json::json;

use super::site::{SITE_LABEL, Site, on_each_provider};
use crate::intercept::ONE_MATRIX;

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
        Provider::Eks | Provider::ClusterApi => None,
    }
}

#[test]
fn a_pool_changes_its_size_with_no_failed_request() {
    let _alone = ONE_MATRIX.lock();
    let cluster = elastic!();
    on_each_provider(|provider| {
        let site = Site::with(&cluster, provider, 2, |pool| {
            if provider == Provider::Aks { pool.system().bounds(1, 4) } else { pool.bounds(1, 4) }
        });
        let apps = [site.app("single", 1), site.app("pair", 2)];
        apps.iter().for_each(|app| site.here.deploy(app));
        let budget = json!({"minAvailable": 1, "selector": {"matchLabels": {"app": "single"}}});
        site.here.add("PodDisruptionBudget", "single", json!({"spec": budget}));

        let ([before, after], folder) = (site.cloud.sizes(), tempfile::tempdir().unwrap());
        let (file, mut command) = (folder.path().join("main.tf"), site.migration());
        if let Some(text) = terraform(provider, &site.old, before) {
            fs::write(&file, text).unwrap();
            command = format!("{command} --terraform {}", folder.path().display());
        }
        site.cloud.set_faults(Faults { rough: true, ..Faults::default() });
        let traffic = apps.each_ref().map(|app| Traffic::start(&site.here, app));
        site.refit(&command).exits(0).says("Done.");
        for (app, tally) in apps.iter().zip(traffic.map(Traffic::stop)) {
            tally.assert_all_served(50);
            site.assert_has(&[&site.new], app);
        }
        assert_eq!(fs::read_to_string(&file).ok(), terraform(provider, &site.new, after));

        let listed = site.refit("pool list -o json").json();
        let pool = &listed["pools"][0];
        assert_eq!(
            (&pool["size"], &pool["ready"], &pool["bounds"]),
            (&json!(after), &json!(2), &json!({"min": 1, "max": 4}))
        );
        assert_eq!(pool["labels"][SITE_LABEL], site.old);
        let faults: &[&str] = match provider {
            Provider::Aks => &["busy", "etag", "expired", "page", "throttle"],
            Provider::Eks => &["busy", "throttle"],
            Provider::ClusterApi => &[],
        };
        assert_eq!(Vec::from_iter(site.cloud.faults_served()), faults);
    });
}

#[test]
fn a_pool_that_delivers_two_of_three_nodes_is_taken_back() {
    let _alone = ONE_MATRIX.lock();
    let cluster = elastic!();
    on_each_provider(|provider| {
        let site = Site::new(&cluster, provider, 1);
        let app = site.app("web", 1);
        site.here.deploy(&app);
        let containers = site.here.container_ids(&app);
        site.cloud.set_faults(Faults { delivers_at_most: Some(2), ..Faults::default() });
        site.refit(&format!("{} --count 3 --timeout 25s", site.migration()))
            .exits(1)
            .says("Rolled back")
            .says("of 3")
            .says(if provider == Provider::Aks {
                "Allocation failed"
            } else {
                "InsufficientInstanceCapacity"
            });
        site.assert_has(&[&site.old], &app);
        assert_eq!(site.here.container_ids(&app), containers);
    });
}

#[test]
fn two_hops_end_on_the_original_name() {
    let cluster = elastic!();
    let site = Site::new(&cluster, Provider::Eks, 1);
    let app = site.app("web", 1);
    site.here.deploy(&app);
    site.refit(&format!("{} --keep-name", site.migration())).exits(0).says("moves twice");
    site.assert_has(&[&site.old], &app);
    assert_eq!(site.cloud.creations(), [&*site.new, &*site.old]);
    assert_eq!(site.cloud.pools()[&site.old]["instanceTypes"], json!([site.cloud.sizes()[1]]));
}

#[test]
fn a_pod_that_selects_the_pool_by_name_blocks_before_anything_is_created() {
    let cluster = elastic!();
    let site = Site::new(&cluster, Provider::Aks, 1);
    site.here.deploy(&site.app("web", 1).pod(json!({"nodeSelector": {"agentpool": site.old}})));
    site.refit(&site.migration()).exits(3).says("deployment/web").says("agentpool");
    site.refit_alone(&format!("{} --no-cloud", site.migration()))
        .exits(3)
        .says("only its provider can do this");
    assert_eq!(site.cloud.creations(), [""; 0]);
}
