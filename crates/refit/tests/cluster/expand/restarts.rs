//! Volumes that cannot grow under their pods.

use std::sync::atomic::{AtomicBool, Ordering};

use refit_testkit::{App, Disks, Driver, Exchange, Namespace, Reply};
use serde_json::json;

use super::{CLAIM, Volumes, small_app};
use crate::fixture::{Refit, on_node};
use crate::intercept::refit_behind;
use crate::run::Run;

/// Unless the pod is annotated, the slow-sync kubelet never looks at its volume.
fn drop_pod_annotations(request: &Exchange) -> Option<Reply> {
    let is_annotation = String::from_utf8_lossy(&request.body).contains("refit.dev/expanding");
    is_annotation.then(|| Reply { status: 200, body: json!({}) })
}

fn target(app: &App) -> String {
    if app.kind == "StatefulSet" { app.target() } else { "pvc/data".to_owned() }
}

/// Also returns the fewest pods that were ready meanwhile.
fn watching_readiness(here: &Namespace, app: &App, run: impl FnOnce() -> Run) -> (Run, usize) {
    let is_over = AtomicBool::new(false);
    std::thread::scope(|scope| {
        let watcher = scope.spawn(|| {
            let samples = std::iter::from_fn(|| {
                std::thread::sleep(std::time::Duration::from_millis(200));
                let pods = here.pods(app).into_values();
                let ready =
                    pods.filter(|pod| pod["status"]["containerStatuses"][0]["ready"] == true);
                (!is_over.load(Ordering::SeqCst)).then(|| ready.count())
            });
            samples.min().unwrap()
        });
        let run = run();
        is_over.store(true, Ordering::SeqCst);
        (run, watcher.join().unwrap())
    })
}

#[test]
fn a_pending_file_system_grows_by_a_restart_only_when_allowed() {
    cluster!(OwnCluster).each([("Pod", 1), ("StatefulSet", 2)], |here, (kind, replicas)| {
        let disks = Disks::start(here, Driver::Online);
        let app = on_node("slow-sync", small_app(&disks, kind, replicas));
        here.deploy(&app);
        let (containers, claims, first_writes) =
            (here.container_ids(&app), here.uids(CLAIM), here.first_writes(&app));
        let command = format!("expand {} --to 640Mi --yes", target(&app));

        refit_behind(here, &command, drop_pod_annotations)
            .exits(1)
            .says("rests at FileSystemResizePending")
            .says("--allow-restart");
        assert_eq!(here.container_ids(&app), containers);

        let restart =
            || refit_behind(here, &format!("{command} --allow-restart"), drop_pod_annotations);
        let (run, fewest_ready) = watching_readiness(here, &app, restart);
        run.exits(0);
        assert_eq!(fewest_ready, replicas - 1);
        here.assert_df(&app, "640Mi");
        assert_eq!((here.uids(CLAIM), here.first_writes(&app)), (claims, first_writes));
        here.assert_no_leftovers();
    });
}

#[test]
fn a_slow_kubelet_is_made_to_sync_and_nothing_restarts() {
    let here = namespace!(OwnCluster);
    let disks = Disks::start(&here, Driver::Online);
    let app = on_node("slow-sync", small_app(&disks, "Pod", 1));
    here.deploy(&app);
    let containers = here.container_ids(&app);
    here.refit("expand pvc/data --to 640Mi --allow-restart --yes").exits(0);
    here.assert_df(&app, "640Mi");
    assert_eq!(here.container_ids(&app), containers);
}

#[test]
fn a_pod_stays_down_while_its_detached_volume_grows() {
    let cases = [("Pod", 1), ("Deployment", 1), ("StatefulSet", 2)];
    cluster!(OwnCluster).each(cases, |here, (kind, replicas)| {
        let disks = Disks::start(here, Driver::DetachedOnly);
        let app = small_app(&disks, kind, replicas);
        here.deploy(&app);
        let (claims, first_writes) = (here.uids(CLAIM), here.first_writes(&app));
        let command = format!("expand {} --to 640Mi --yes", target(&app));

        here.refit(&command).exits(1).says("grows only detached volumes");
        here.refit(&command).exits(3).says("add --allow-restart");
        let restart = || here.refit(&format!("{command} --allow-restart"));
        let (run, fewest_ready) = watching_readiness(here, &app, restart);
        run.exits(0);
        assert_eq!(fewest_ready, replicas - 1);
        here.await_ready(&app);
        here.assert_df(&app, "640Mi");
        assert_eq!((here.uids(CLAIM), here.first_writes(&app)), (claims, first_writes));
        here.assert_no_leftovers();
    });
}

#[test]
fn a_restart_waits_for_its_budget() {
    let here = namespace!(OwnCluster);
    let disks = Disks::start(&here, Driver::DetachedOnly);
    let app = small_app(&disks, "StatefulSet", 1);
    here.deploy(&app);
    let spec = json!({"minAvailable": 1, "selector": {"matchLabels": {"app": "db"}}});
    here.add("PodDisruptionBudget", "db", json!({"spec": spec}));
    let containers = here.container_ids(&app);

    here.refit("expand sts/db --to 640Mi --allow-restart --yes --timeout 45s")
        .exits(1)
        .says("waiting for its disruption budget");
    assert_eq!(here.container_ids(&app), containers);
    here.kubectl("delete pdb db", "");
    here.refit("resume --yes").exits(0);
    here.assert_df(&app, "640Mi");
}
