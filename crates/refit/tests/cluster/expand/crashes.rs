//! Killing a growth after each single write.

use std::sync::OnceLock;

use refit_testkit::{App, Disks, Driver, Namespace};
use serde_json::json;

use super::{CLAIM, Volumes, small_app};
use crate::fixture::{Refit, SharedCluster};
use crate::intercept::{ONE_MATRIX, deal, delete_journals, delete_leases, killed_after, phase};

/// Grows `target` once whole, and then cut off after each of its writes and followed by `recovery`.
/// `check` is given the size that was asked for.
fn matrix(
    cluster: SharedCluster,
    (driver, kind): (Driver, &'static str),
    target: &str,
    recovery: &str,
    check: impl Fn(&Namespace, &App, &str) + Sync,
) {
    // Returns how many writes landed in the last.
    let play = |here: &Namespace, hand: &[usize]| {
        let disks = Disks::start(here, driver);
        let retention = json!({"persistentVolumeClaimRetentionPolicy": {"whenDeleted": "Delete"}});
        let app = small_app(&disks, kind, 1).spec(retention);
        here.deploy(&app);
        let (containers, claims, first_writes) =
            (here.container_ids(&app), here.uids(CLAIM), here.first_writes(&app));
        let mut landed = 0;
        for (size, writes) in (400..).step_by(80).map(|size| format!("{size}Mi")).zip(hand) {
            landed = killed_after(here, *writes, &format!("expand {target} --to {size} --yes")).1;
            // The resize's matrices wait for a lease.
            delete_leases(here);
            let (recovered, phase) = (here.refit(&format!("{recovery} --yes")), phase(here));
            assert!(
                phase == "done" || (phase == "rolledBack" && recovery == "abort"),
                "after {writes} writes: {recovered}"
            );

            here.await_ready(&app);
            assert_eq!(here.uids(CLAIM), claims);
            assert!(driver == Driver::DetachedOnly || here.container_ids(&app) == containers);
            if kind == "StatefulSet" {
                assert_eq!(
                    here.get(&app)["spec"]["persistentVolumeClaimRetentionPolicy"]["whenDeleted"],
                    "Delete"
                );
            }
            check(here, &app, &size);
            here.assert_no_leftovers();
            delete_journals(here);
        }
        assert_eq!(here.first_writes(&app), first_writes);
        landed
    };
    let (_alone, total) = (ONE_MATRIX.lock(), OnceLock::new());
    cluster.each(["counting"], |here, _| total.set(play(here, &[usize::MAX])).unwrap());
    assert!(*total.wait() >= 10, "only {total:?} writes were seen");
    cluster.each(deal(1..=*total.wait(), 4), |here, hand| _ = play(here, &hand));
}

#[test]
fn a_set_grows_after_a_kill_at_each_write() {
    matrix(
        cluster!(OwnCluster),
        (Driver::Online, "StatefulSet"),
        "sts/db",
        "resume",
        |here, app, size| {
            here.assert_df(app, size);
            here.assert_template(app, size);
        },
    );
}

#[test]
fn a_set_is_back_after_a_kill_at_each_write_and_an_abort() {
    matrix(cluster!(OwnCluster), (Driver::Online, "StatefulSet"), "sts/db", "abort", |_, _, _| {});
}

#[test]
fn a_restarted_pod_is_back_after_a_kill_at_each_write() {
    for (kind, claim) in [("Pod", "data"), ("StatefulSet", "data-db-0")] {
        let (case, target) = ((Driver::DetachedOnly, kind), format!("pvc/{claim} --allow-restart"));
        matrix(cluster!(OwnCluster), case, &target, "resume", |here, app, size| {
            here.assert_df(app, size)
        });
    }
}
