//! Killing the process after each single write, then `resume` or `abort`.

use refit_testkit::{App, Namespace, sample};

use crate::fixture::{LARGE, Refit, SMALL, Size, resize};
use crate::intercept::{delete_journals, delete_leases, phase};
use crate::kill::{killed_after, killed_on};

/// Kills the command that `prepare` returns for a new size after each of its writes, and checks where
/// each of the `recoveries` then leads.
fn matrix(here: &Namespace, app: &App, prepare: impl Fn(Size) -> String, recoveries: &[&str]) {
    here.deploy_with_history(app);
    let containers = here.container_ids(app);
    let (run, total) = killed_after(here, usize::MAX, &prepare(LARGE));
    run.exits(0);
    assert!(total >= 6, "only {total} writes were seen");
    let (mut from, mut to) = if phase(here) == "done" { (LARGE, SMALL) } else { (SMALL, LARGE) };
    here.assert_settled(app, from);
    delete_journals(here);

    let cases_of =
        |recovery| sample(1..=total, 3).into_iter().map(move |writes| (recovery, writes));
    let cases: Vec<_> = recoveries.iter().copied().flat_map(cases_of).collect();
    for (index, &(recovery, writes)) in cases.iter().enumerate() {
        let (killed, landed) = killed_after(here, writes, &prepare(to));
        // A race with a controller can add a write to the counting run.
        assert!(killed.code.is_none() || (landed < writes && writes + 2 > total), "{killed}");
        // One case in each matrix waits for the lease to expire.
        if index != cases.len() / (2 * recoveries.len()) {
            delete_leases(here);
        }
        let is_done =
            matches!((&*phase(here), recovery), ("done", _) | ("claiming" | "running", "resume"));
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
}

fn resize_is_killed(kind: &'static str) {
    let (here, app) = (namespace!(OwnCluster), App::new(kind, "web"));
    matrix(&here, &app, |size| resize(&app, size), &["resume", "abort"]);
}

/// The resize gets as far as adopting its pods, so the abort has the most to undo.
fn abort_is_killed(kind: &'static str) {
    let (here, app) = (&namespace!(OwnCluster), App::new(kind, "web"));
    let cut_off = |size| {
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
    matrix(here, &app, cut_off, &["abort"]);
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
