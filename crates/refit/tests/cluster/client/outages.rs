//! A credential that stops working, throttling, and an API group that is down.

use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use refit_testkit::{Exchange, Reply, refusal, throttling};
use serde_json::json;

use super::{control_plane, idle_deployment};
use crate::fixture::{LARGE, Refit, resize};
use crate::intercept::{delete_leases, phase, refit_behind};

/// Refuses every request for that long, from the first write to the Deployment on.
fn logged_out_for(duration: Duration) -> impl Fn(&Exchange) -> Option<Reply> {
    let began = OnceLock::new();
    move |request| {
        if request.is_write() && request.path.contains("/deployments/") {
            began.get_or_init(Instant::now);
        }
        (began.get()?.elapsed() < duration).then(|| refusal(401, "Unauthorized"))
    }
}

#[test]
fn an_operation_waits_for_a_credential_for_longer_than_its_lease_lasts() {
    let cluster = control_plane();
    let (here, app) = idle_deployment(&cluster);
    let run = refit_behind(&here, &resize(&app, LARGE), logged_out_for(Duration::from_secs(12)));
    run.exits(0).says("log in again");
    here.assert_settled(&app, LARGE);
}

#[test]
fn an_operation_whose_credential_stays_gone_is_left_to_be_resumed() {
    let cluster = control_plane();
    let (here, app) = idle_deployment(&cluster);
    let arguments = format!("{} --timeout 20s", resize(&app, LARGE));
    let run = refit_behind(&here, &arguments, logged_out_for(Duration::MAX));
    run.exits(1).says("timed out").says("not logged in").says("refit resume");
    assert!(!run.to_string().contains("Rolling back"), "{run}");
    assert_eq!(phase(&here), "running");

    delete_leases(&here);
    here.refit("resume --yes").exits(0);
    here.assert_settled(&app, LARGE);
}

#[test]
fn a_throttled_request_is_sent_again_no_sooner_than_the_server_asks() {
    let cluster = control_plane();
    let (here, app) = idle_deployment(&cluster);
    let times = Arc::new(Mutex::new(Vec::new()));
    let seen = Arc::clone(&times);
    let run = refit_behind(&here, &format!("{} --dry-run", resize(&app, LARGE)), move |request| {
        let mut times = seen.lock().unwrap();
        times.extend((request.path == "/version").then(Instant::now));
        (request.path == "/version" && times.len() <= 3).then(|| throttling(2))
    });
    run.exits(0);
    let times = times.lock().unwrap();
    assert!(times[3] - times[0] >= Duration::from_secs(6), "{times:?}");
}

#[test]
fn only_an_optional_api_may_be_down() {
    let cluster = control_plane();
    let (here, app) = idle_deployment(&cluster);
    let without = |part: &'static str, arguments: &str| {
        refit_behind(&here, arguments, move |request| {
            request.path.contains(part).then(|| refusal(503, "service unavailable"))
        })
    };
    without("/autoscaling.k8s.io/", &resize(&app, LARGE)).exits(0).says("VerticalPodAutoscaler");
    here.assert_settled(&app, LARGE);
    without("/resource.k8s.io/", "simulate").exits(0).says("is unavailable");
    without("/poddisruptionbudgets", "simulate").exits(1).says("service unavailable");

    let manifest = tempfile::NamedTempFile::new().unwrap();
    let monitor =
        json!({"apiVersion": "example.test/v1", "kind": "Monitor", "metadata": {"name": "web"}});
    std::fs::write(&manifest, monitor.to_string()).unwrap();
    let apply = format!("apply -f {} --dry-run", manifest.path().display());
    without("/example.test/", &apply).exits(0).says("its API is unavailable");
}
