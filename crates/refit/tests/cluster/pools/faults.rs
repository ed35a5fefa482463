//! Work on pools in a storm of faults. With Cluster API, the provider is behind the proxy too.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use refit_testkit::{Exchange, Mischief, Provider, refusal};
use serde_json::json;

use super::operated::Operated;
use super::site::{SITE_LABEL, Site, on_each_provider};
use crate::intercept::refit_behind;
use crate::storm::{Storm, rounds};

#[test]
fn pools_are_migrated_scaled_added_and_deleted_through_faults() {
    let cluster = elastic!();
    on_each_provider(|provider| {
        rounds().for_each(|round| {
            let site = Site::new(&cluster, provider, 1);
            let (old, new, app) = (&site.old, &site.new, site.app("web", 1));
            site.here.deploy(&app);
            let mut storm =
                Storm::new(&site.here, 30 + 3 * round + provider as u64, site.cloud.env());
            let steps = [
                (format!("migrate {old} --to-size {}", site.cloud.sizes()[1]), vec![new]),
                (format!("pool scale {new} --count 2"), vec![new]),
                (format!("pool add {old} --labels {SITE_LABEL}={old}"), vec![new, old]),
                (format!("pool delete {new}"), vec![old]),
            ];
            for (command, pools) in steps {
                storm.insist(&format!("{command} {}", site.cloud.flag()));
                site.assert_has(&pools.into_iter().map(String::as_str).collect::<Vec<_>>(), &app);
            }
        })
    });
}

#[test]
fn the_autoscaler_grows_and_shrinks_a_pool_through_faults() {
    let cluster = elastic!();
    let site = Site::new(&cluster, Provider::ClusterApi, 1);
    let (pool, operator) = (&site.old, Operated::behind(&site, Mischief::new(60)));
    operator.autoscale(pool, &json!({"minNodes": 1, "maxNodes": 3}));
    let app = site.app("web", 0).resources(json!({"requests": {"cpu": "600m"}}));
    site.here.submit(&app);
    for replicas in rounds().flat_map(|_| [2, 1]) {
        site.here.patch(&app, &json!({"spec": {"replicas": replicas}}));
        site.here.await_ready(&app);
        operator.await_status(pool, "a node for each pod", |status| {
            status["nodes"].as_array().is_some_and(|nodes| nodes.len() == replicas)
        });
        assert_eq!(site.cloud.nodes(pool).len(), replicas);
        site.assert_has(&[pool], &app);
    }
}

#[test]
fn a_conflict_over_a_new_machine_template_is_not_taken_for_its_existence() {
    let cluster = elastic!();
    let site = Site::new(&cluster, Provider::ClusterApi, 0);
    let has_conflicted = Arc::new(AtomicBool::new(false));
    let seen = has_conflicted.clone();
    let conflict = move |request: &Exchange| {
        let creates = request.is_write() && request.path.ends_with("machinetemplates");
        (creates && !seen.swap(true, Ordering::Relaxed)).then(|| refusal(409, "the quota is busy"))
    };
    let arguments = format!(
        "pool add {} --size large --count 1 --yes --timeout 2m {}",
        site.new,
        site.cloud.flag()
    );
    refit_behind(&site.here, &arguments, conflict).exits(0);
    assert!(has_conflicted.load(Ordering::Relaxed));
    assert_eq!(site.cloud.nodes(&site.new).len(), 1);
}
