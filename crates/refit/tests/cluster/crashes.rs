//! Killing the process after each single write, then `resume` or `abort`.

use std::sync::OnceLock;

use refit_testkit::{App, Namespace};

use crate::fixture::{LARGE, Refit, SMALL, SharedCluster, Size, resize};
use crate::intercept::{
    ONE_MATRIX, deal, delete_journals, delete_leases, killed_after, killed_on, phase,
};

/// Kills the command that `prepare` returns for a new size after each of its writes, and checks where
/// each of the `recoveries` then leads.
fn matrix(
    cluster: SharedCluster,
    app: &App,
    prepare: impl Fn(&Namespace, Size) -> String + Sync,
    recoveries: &[&str],
) {
    let (_alone, total) = (ONE_MATRIX.lock(), OnceLock::new());
    cluster.each(["counting"], |here, _| {
        here.deploy_with_history(app);
        let (run, writes) = killed_after(here, usize::MAX, &prepare(here, LARGE));
        run.exits(0);
        total.set(writes).unwrap();
    });
    let total = *total.wait();
    assert!(total >= 6, "only {total} writes were seen");

    let cases =
        recoveries.iter().flat_map(|recovery| (1..=total).map(move |writes| (*recovery, writes)));
    cluster.each(deal(cases, 3), |here, hand| {
        here.deploy_with_history(app);
        let (containers, mut from, mut to) = (here.container_ids(app), SMALL, LARGE);
        for (recovery, writes) in hand {
            let (killed, landed) = killed_after(here, writes, &prepare(here, to));
            // A retried conflict in the counting run makes it a write longer than the others.
            assert!(killed.code.is_none() || (landed < writes && writes + 2 > total), "{killed}");
            // One case in each matrix waits for the lease to run out.
            if writes != total / 2 {
                delete_leases(here);
            }
            let is_done = matches!(
                (&*phase(here), recovery),
                ("done", _) | ("claiming" | "running", "resume")
            );
            let recovered = here.refit(&format!("{recovery} --yes"));
            assert_eq!(
                phase(here),
                if is_done { "done" } else { "rolledBack" },
                "after {writes} writes: {recovered}"
            );
            if is_done {
                (from, to) = (to, from);
            }
            here.assert_settled(app, from);
            assert_eq!(here.container_ids(app), containers, "after {writes} writes: {recovered}");
            assert!(here.list("ReplicaSet", "").len() <= 2, "a ReplicaSet was created");
            delete_journals(here);
        }
    });
}

fn resize_is_killed(kind: &'static str) {
    let app = App::new(kind, "web");
    matrix(cluster!(OwnCluster), &app, |_, size| resize(&app, size), &["resume", "abort"]);
}

/// The resize gets as far as adopting its pods, so there is most to take back.
fn abort_is_killed(kind: &'static str) {
    let app = App::new(kind, "web");
    let cut_off = |here: &Namespace, size| {
        killed_on(here, &resize(&app, size), |request| {
            let body = String::from_utf8_lossy(&request.body);
            (request.path.contains("/replicasets/")
                && body.contains("refit resize to")
                && !body.contains("/revision"))
                || body.contains("controller-revision-hash")
        });
        assert!(here.get(&app)["metadata"]["annotations"]["refit.dev/held-by"].is_string());
        delete_leases(here);
        "abort --yes".to_owned()
    };
    matrix(cluster!(OwnCluster), &app, cut_off, &["abort"]);
}

#[test]
fn a_deployment_resize_survives_a_kill_after_each_write() {
    resize_is_killed("Deployment");
}

#[test]
fn a_stateful_set_resize_survives_a_kill_after_each_write() {
    resize_is_killed("StatefulSet");
}

#[test]
fn a_daemon_set_resize_survives_a_kill_after_each_write() {
    resize_is_killed("DaemonSet");
}

#[test]
fn a_pod_resize_survives_a_kill_after_each_write() {
    resize_is_killed("Pod");
}

#[test]
fn a_deployment_rollback_survives_a_kill_after_each_write() {
    abort_is_killed("Deployment");
}

#[test]
fn a_stateful_set_rollback_survives_a_kill_after_each_write() {
    abort_is_killed("StatefulSet");
}
