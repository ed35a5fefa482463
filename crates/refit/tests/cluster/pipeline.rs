//! refit in a CI job: no terminal, exit codes as gates, and documents for other programs.

use std::fs;
use std::net::TcpListener;

use refit_testkit::App;
use serde_json::json;

use crate::fixture::{LARGE, Refit, SMALL, Size};
use crate::run::Running;

#[test]
fn a_pipeline_is_gated_on_drift_applies_and_is_gated_again() {
    let (here, folder) = (namespace!(), tempfile::tempdir().unwrap());
    let apps = [App::new("Deployment", "web"), App::new("StatefulSet", "db").replicas(1)];
    let path = |app: &App| folder.path().join(format!("{}.json", app.name)).display().to_string();
    let commit = |app: &App, size: Size| {
        let manifest = here.manifest(&app.clone().resources(size.resources()));
        fs::write(path(app), manifest.to_string()).unwrap();
    };
    let deploy = || here.kubectl(&format!("apply -f {}", folder.path().display()), "");
    let apply = format!("apply -f {},{} --request-timeout 60", path(&apps[0]), path(&apps[1]));
    let gate = |flags: &str| here.refit(&format!("{apply} --check {flags}"));

    apps.iter().for_each(|app| commit(app, SMALL));
    deploy();
    apps.iter().for_each(|app| here.await_ready(app));
    let containers = apps.each_ref().map(|app| here.container_ids(app));
    gate("").exits(0).says("needs no change");

    // The gate sees the drift, which a dry run's exit code does not, and changes nothing.
    apps.iter().for_each(|app| commit(app, LARGE));
    here.refit(&format!("{apply} --dry-run")).exits(0);
    let plan = gate("--yes -o json").exits(3).says("applying would change 2 objects").json();
    assert_eq!(plan["verdict"], "works");
    assert_eq!(plan["summary"]["requests"], json!({"cpu": "9m", "memory": "0"}));
    assert_eq!(here.refit("status -o json").json()["operations"], json!([]));
    apps.iter().for_each(|app| here.assert_settled(app, SMALL));

    here.refit(&format!("{apply} --yes -o yaml")).exits(0).says("phase: done");
    gate("").exits(0);
    here.refit("status -o yaml").exits(0).says("phase: done");
    here.refit("resume --check").exits(0);
    deploy();
    for (app, before) in apps.iter().zip(containers) {
        here.assert_settled(app, LARGE);
        here.assert_cgroup_limits(app, LARGE);
        assert_eq!(here.container_ids(app), before);
    }
    let snapshot = here.refit("snapshot --no-kubelets -o yaml");
    assert!(snapshot.exits(0).stdout.starts_with("apiVersion: v1\n"), "{snapshot}");
    let offline = here.pipe(&snapshot.stdout, "resize deploy/web --limits cpu=200m --from -");
    offline.exits(0).says("Already that size");

    // A change by hand is drift too, whether or not refit could apply the manifest.
    here.refit("resize deploy/web --limits cpu=+50% --yes").exits(0);
    gate("").exits(3).says("applying would change 1 object");
    here.refit(&format!("{apply} --yes")).exits(0);
    gate("").exits(0);
    here.patch(&apps[0], &json!({"spec": {"replicas": 1}}));
    gate("").exits(3).says("spec.replicas would change");
}

#[test]
fn a_server_that_never_replies_is_given_up_on_after_the_request_timeout() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let kubeconfig = tempfile::NamedTempFile::new().unwrap();
    let config = json!({
        "clusters": [{"name": "c", "cluster": {"server": format!("http://{}", silent.local_addr().unwrap())}}],
        "contexts": [{"name": "c", "context": {"cluster": "c"}}],
        "current-context": "c",
    });
    fs::write(&kubeconfig, config.to_string()).unwrap();
    let run =
        Running::start(kubeconfig.path(), "status --request-timeout 200ms -o json", "").finish();
    assert_eq!(run.exits(1).json()["error"], "cannot reach the API server: no reply within 200ms");
}
