//! Work on pools while API requests fail at random. With Cluster API, the provider is behind the proxy too.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use refit_testkit::{Exchange, FaultInjector, Provider, refusal};
use serde_json::json;

use super::autoscaler::Autoscaler;
use super::fixture::{FIXTURE_LABEL, PoolFixture, on_each_provider};
use crate::fault_run::{FaultRun, rounds};
use crate::intercept::refit_behind;

#[test]
fn pools_are_migrated_scaled_added_and_deleted_through_faults() {
    let cluster = elastic_cluster!();
    on_each_provider(|provider| {
        rounds().for_each(|round| {
            let fixture = PoolFixture::new(&cluster, provider, 1);
            let (old, new, app) = (&fixture.old, &fixture.new, fixture.app("web", 1));
            fixture.here.deploy(&app);
            let mut fault_run =
                FaultRun::new(&fixture.here, 30 + 4 * round + provider as u64, fixture.cloud.env());
            let steps = [
                (format!("migrate {old} --to-size {}", fixture.cloud.sizes()[1]), vec![new]),
                (format!("pool scale {new} --count 2"), vec![new]),
                (format!("pool add {old} --labels {FIXTURE_LABEL}={old}"), vec![new, old]),
                (format!("pool delete {new}"), vec![old]),
            ];
            for (command, pools) in steps {
                fault_run.run_until_done(&format!("{command} {}", fixture.cloud.flag()));
                fixture
                    .assert_has(&pools.into_iter().map(String::as_str).collect::<Vec<_>>(), &app);
            }
        })
    });
}

#[test]
fn the_autoscaler_grows_and_shrinks_a_pool_through_faults() {
    let cluster = elastic_cluster!(own);
    let fixture = PoolFixture::new(&cluster, Provider::ClusterApi, 1);
    let (pool, operator) = (&fixture.old, Autoscaler::behind(&fixture, FaultInjector::new(60)));
    operator.autoscale(pool, &json!({"minNodes": 1, "maxNodes": 3}));
    let app = fixture.app("web", 0).resources(json!({"requests": {"cpu": "600m"}}));
    fixture.here.submit(&app);
    for replicas in rounds().flat_map(|_| [2, 1]) {
        fixture.here.patch(&app, &json!({"spec": {"replicas": replicas}}));
        fixture.here.await_ready(&app);
        operator.await_status(pool, "a node for each pod", |status| {
            status["nodes"].as_array().is_some_and(|nodes| nodes.len() == replicas)
        });
        assert_eq!(fixture.cloud.nodes(pool).len(), replicas);
        fixture.assert_has(&[pool], &app);
    }
}

#[test]
fn a_conflict_over_a_new_machine_template_is_not_taken_for_its_existence() {
    let cluster = elastic_cluster!();
    let fixture = PoolFixture::new(&cluster, Provider::ClusterApi, 0);
    let has_conflicted = Arc::new(AtomicBool::new(false));
    let seen = has_conflicted.clone();
    let conflict = move |request: &Exchange| {
        let creates = request.is_write() && request.path.ends_with("machinetemplates");
        (creates && !seen.swap(true, Ordering::Relaxed)).then(|| refusal(409, "the quota is busy"))
    };
    let arguments = format!(
        "pool add {} --size large --count 1 --yes --timeout 2m {}",
        fixture.new,
        fixture.cloud.flag()
    );
    refit_behind(&fixture.here, &arguments, conflict).exits(0);
    assert!(has_conflicted.load(Ordering::Relaxed));
    assert_eq!(fixture.cloud.nodes(&fixture.new).len(), 1);
}
