//! Journals and leases that meet conflicts, other versions of refit, and processes that die.

use std::thread;
use std::time::Duration;

use refit_testkit::{Cluster, Namespace, Version, eventually, refusal};
use serde_json::json;

use super::{control_plane, idle_deployment, is_cordoned, node, store_web};
use crate::fixture::{LARGE, Refit, TIMEOUT, resize};
use crate::intercept::{before_writing, refit_behind};
use crate::kill::killed_after;
use crate::run::{Running, signal};

#[test]
fn a_write_that_meets_nothing_but_conflicts_ends_the_run_with_nothing_changed() {
    let cluster = control_plane();
    for (method, part) in [("POST", "/configmaps"), ("PATCH", "/configmaps"), ("POST", "/leases")] {
        let (here, app) = idle_deployment(&cluster);
        let run = refit_behind(&here, &resize(&app, LARGE), move |request| {
            let is_hit = request.method == method && request.path.contains(part);
            is_hit.then(|| refusal(409, "the quota is busy"))
        });
        run.exits(1).says("the quota is busy");
        assert_eq!(here.get(&app)["metadata"]["generation"], 1);
        assert!(here.list("Lease", "").is_empty());
    }
}

#[test]
fn an_abort_that_was_killed_does_not_roll_back_a_later_resume() {
    let cluster = control_plane();
    let (here, app) = idle_deployment(&cluster);
    killed_after(&here, 3, &resize(&app, LARGE));
    let abort = here.start("abort --yes");
    eventually("the request to abort", TIMEOUT, || {
        here.list("Lease", "")[0]["metadata"]["annotations"].get("refit.dev/abort").map(drop)
    });
    signal("KILL", abort.id());
    abort.finish();

    // The request is noticed only when the lease is renewed.
    let slowly = before_writing("/deployments/", || thread::sleep(Duration::from_secs(4)));
    refit_behind(&here, "resume --yes", slowly).exits(0);
    here.assert_settled(&app, LARGE);
}

#[test]
fn a_journal_of_a_later_format_excludes_others_until_it_is_finished() {
    let cluster = control_plane();
    let (here, app) = idle_deployment(&cluster);
    let journal = |phase: &str| {
        let text = json!({"formatVersion": 99, "phase": phase}).to_string();
        json!({"metadata": {"labels": {"refit.dev/journal": "later"}}, "data": {"journal.json": text}})
    };
    here.add("ConfigMap", "refit-later", journal("running"));
    here.refit(&resize(&app, LARGE)).exits(3).says("refit-later").says("format version 99");

    cluster.api().merge_patch(&here.path("ConfigMap", "refit-later"), &journal("done"));
    here.refit(&resize(&app, LARGE)).exits(0);
}

#[test]
fn a_resumed_migration_plans_its_drain_with_the_scheduler_config_that_it_began_with() {
    let cluster = Cluster::builder(Version::V1_34).api_server_only().start().unwrap();
    let mut tainted = node("new");
    tainted["spec"]["taints"] = json!([{"key": "special", "effect": "NoSchedule"}]);
    cluster.api().store_all(&[node("old"), tainted]);
    store_web(&cluster, "100m");
    let config = tempfile::NamedTempFile::with_suffix(".json").unwrap();
    let profile = json!({"plugins": {"multiPoint": {"disabled": [{"name": "TaintToleration"}]}}});
    let document = json!({"kind": "KubeSchedulerConfiguration", "profiles": [profile]});
    std::fs::write(&config, document.to_string()).unwrap();

    let here = Namespace { cluster: &cluster, name: "default".to_owned() };
    let migrate = "migrate old --to-pool new --pool-label pool --yes";
    here.refit(migrate).exits(3);
    let (run, _) = killed_after(
        &here,
        2,
        &format!("{migrate} --scheduler-config {}", config.path().display()),
    );
    assert!(run.code.is_none() && !is_cordoned(&cluster, "old"), "{run}");
    drop(config);

    // No kubelet starts the replacement, so the drain gets no further than its cordon.
    let resumed = Running::start(cluster.kubeconfig(), "resume --yes", "");
    eventually("the drain to begin", TIMEOUT, || is_cordoned(&cluster, "old").then_some(()));
    signal("KILL", resumed.id());
    resumed.finish();
}
