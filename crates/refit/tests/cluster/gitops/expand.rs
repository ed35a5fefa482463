//! A StatefulSet is away for a moment, and Argo CD must not prune what it leaves.

use std::sync::OnceLock;

use refit_testkit::{Disks, Driver, Namespace, Tracking, eventually};
use serde_json::json;

use super::{METHODS, deploy};
use crate::expand::{CLAIM, Volumes, small_app};
use crate::fixture::{Refit, TIMEOUT};
use crate::intercept::{ONE_MATRIX, deal, delete_journals, delete_leases, killed_after};

/// Grows a set once for each entry of `kills`, and returns how many writes the last run made.
fn grow(here: &Namespace, tracking: Tracking, kills: &[usize]) -> usize {
    let disks = Disks::start(here, Driver::Online);
    let app = small_app(&disks, "StatefulSet", 1);
    let application = deploy(here, tracking, &[here.manifest(&app)]);
    here.kubectl("annotate pvc/data-db-0 argocd.argoproj.io/sync-options=Delete=false", "");
    let kept = || (here.container_ids(&app), here.uids(CLAIM), here.uids("ControllerRevision"));
    let (before, mut landed) = (kept(), 0);
    for (size, writes) in (400..).step_by(80).map(|size| format!("{size}Mi")).zip(kills) {
        let command = format!("expand sts/db --to {size} --yes");
        let run;
        (run, landed) = killed_after(here, *writes, &command);
        run.says("Argo CD application");
        // Argo CD does its worst: a set that is away is made again, and all else of it pruned.
        application.refresh();
        eventually("a set", TIMEOUT, || here.uids("StatefulSet").get("db").map(drop));
        assert_eq!(kept(), before, "after {writes} writes: {run}");

        delete_leases(here);
        let resumed = here.refit("resume --yes");
        if resumed.code != Some(0) {
            resumed.exits(1).says("its pods and claims are intact");
        }
        application.refresh();
        assert_eq!(kept(), before, "after {writes} writes: {resumed}");
        here.assert_df(&app, &size);
        here.assert_no_leftovers();
        let options = &here.claim("data-db-0")["metadata"]["annotations"];
        assert_eq!(options["argocd.argoproj.io/sync-options"], "Delete=false");
        delete_journals(here);

        // Git follows the set, so that the next case starts with Argo CD ready to act.
        let template = &here.get(&app)["spec"]["volumeClaimTemplates"][0];
        let size = template["spec"]["resources"]["requests"]["storage"].as_str().unwrap();
        application.commit(&[here.manifest(&disks.mount(app.clone(), size))]);
        application.patch(&json!({"operation": null, "status": {"operationState": null}}));
        application.await_synced();
    }
    landed
}

#[test]
fn a_growth_loses_no_claim_or_pod_undisturbed_or_killed_after_each_write() {
    let cluster = cluster!(ArgoCd);
    let (_alone, total) = (ONE_MATRIX.lock(), OnceLock::new());
    cluster.each(METHODS, |here, tracking| _ = total.set(grow(here, tracking, &[usize::MAX])));
    assert!(*total.wait() >= 10, "only {total:?} writes were seen");
    let hands = deal(1..=*total.wait(), 3);
    let cases = METHODS.iter().flat_map(|tracking| hands.iter().map(move |hand| (*tracking, hand)));
    cluster.each(cases, |here, (tracking, hand)| _ = grow(here, tracking, hand));
}

/// Shows that the test above can fail.
#[test]
fn argo_cd_prunes_the_claims_of_a_set_that_kubectl_orphans() {
    let here = namespace!(ArgoCd);
    let disks = Disks::start(&here, Driver::Online);
    let app = small_app(&disks, "StatefulSet", 1);
    let application = deploy(&here, Tracking::Label, &[here.manifest(&app)]);
    let claims = here.uids(CLAIM);
    application.patch(&json!({"spec": {"syncPolicy": {"automated": {"selfHeal": false}}}}));
    here.kubectl("delete sts/db --cascade=orphan", "");
    application.refresh();
    application.patch(&json!({"spec": {"syncPolicy": {"automated": {"selfHeal": true}}}}));
    eventually("the claim to be pruned", TIMEOUT, || (here.uids(CLAIM) != claims).then_some(()));
}
