//! Killing a growth after each single write.

use refit_testkit::{App, Disks, Driver, Namespace, sample};
use serde_json::json;

use super::{CLAIM, Volumes, growing_sizes, small_app};
use crate::fixture::Refit;
use crate::intercept::{delete_journals, delete_leases, phase};
use crate::kill::killed_after;

/// Grows `target` once whole, and then cut off after each of its writes and followed by `recovery`.
/// `check` is given the size that was asked for.
fn matrix(
    here: &Namespace,
    (driver, kind): (Driver, &'static str),
    target: &str,
    recovery: &str,
    check: impl Fn(&App, &str),
) {
    let disks = Disks::start(here, driver);
    let retention = json!({"persistentVolumeClaimRetentionPolicy": {"whenDeleted": "Delete"}});
    let app = small_app(&disks, kind, 1).spec(retention);
    here.deploy(&app);
    let (containers, claims, first_writes) =
        (here.container_ids(&app), here.uids(CLAIM), here.first_writes(&app));

    let mut sizes = growing_sizes();
    let mut grow = |writes: usize| {
        let size = sizes.next().unwrap();
        let (_, landed) = killed_after(here, writes, &format!("expand {target} --to {size} --yes"));
        // Waiting for a lease to expire is covered by the matrices of resizes.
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
        check(&app, &size);
        here.assert_no_leftovers();
        delete_journals(here);
        landed
    };
    let total = grow(usize::MAX);
    assert!(total >= 10, "only {total} writes were seen");
    for writes in sample(1..=total, 3) {
        grow(writes);
    }
    assert_eq!(here.first_writes(&app), first_writes);
}

#[test]
fn a_set_grows_after_a_kill_at_each_write() {
    let here = namespace!(OwnCluster);
    matrix(&here, (Driver::Online, "StatefulSet"), "sts/db", "resume", |app, size| {
        here.assert_df(app, size);
        here.assert_template(app, size);
    });
}

#[test]
fn a_set_is_back_after_a_kill_at_each_write_and_an_abort() {
    let here = namespace!(OwnCluster);
    matrix(&here, (Driver::Online, "StatefulSet"), "sts/db", "abort", |_, _| {});
}

#[test]
fn a_restarted_pod_is_back_after_a_kill_at_each_write() {
    let cases = [("Pod", "data"), ("StatefulSet", "data-db-0")];
    cluster!(OwnCluster).each(cases, |here, (kind, claim)| {
        let (case, target) = ((Driver::DetachedOnly, kind), format!("pvc/{claim} --allow-restart"));
        matrix(here, case, &target, "resume", |app, size| here.assert_df(app, size));
    });
}
