//! While a StatefulSet is deleted and recreated, Argo CD must not prune its pods or claims.

use refit_testkit::{App, Disks, Driver, Namespace, Tracking, eventually, merge, sample};
use serde_json::json;

use super::{GitOps, METHODS};
use crate::expand::{CLAIM, Volumes, growing_sizes, small_app};
use crate::fixture::{LARGE, Refit, TIMEOUT};
use crate::intercept::{delete_journals, delete_leases};
use crate::kill::killed_after;
use crate::operator::OperatorChecks;

/// Grows a set undisturbed, and then killed after each write.
fn matrix(gitops: &GitOps, here: &Namespace, tracking: Tracking) {
    let disks = Disks::start(here, Driver::Online);
    let app = small_app(&disks, "StatefulSet", 1);
    let application = gitops.deploy(here, tracking, &[here.manifest(&app)]);
    here.kubectl("annotate pvc/data-db-0 argocd.argoproj.io/sync-options=Delete=false", "");
    let kept = || (here.container_ids(&app), here.uids(CLAIM), here.uids("ControllerRevision"));
    let (before, mut sizes) = (kept(), growing_sizes());
    let mut grow = |writes: usize| {
        let size = sizes.next().unwrap();
        let command = format!("expand sts/db --to {size} --yes");
        let (run, landed) = killed_after(here, writes, &command);
        run.says("Argo CD application");
        // If the set is missing, this makes Argo CD recreate it and prune whatever it can.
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
        landed
    };
    let total = grow(usize::MAX);
    assert!(total >= 10, "only {total} writes were seen");
    for writes in sample(1..=total, 3) {
        grow(writes);
    }
}

#[test]
fn a_growth_loses_no_claim_or_pod_undisturbed_or_killed_after_each_write() {
    let gitops = gitops!();
    gitops.each(METHODS, |here, tracking| matrix(&gitops, here, tracking));
}

/// Shows that the first test can fail.
#[test]
fn argo_cd_prunes_the_claims_of_a_set_that_kubectl_orphans() {
    let gitops = gitops!();
    let here = Namespace::create(&gitops.cluster);
    let disks = Disks::start(&here, Driver::Online);
    let app = small_app(&disks, "StatefulSet", 1);
    let application = gitops.deploy(&here, Tracking::Label, &[here.manifest(&app)]);
    let claims = here.uids(CLAIM);
    application.patch(&json!({"spec": {"syncPolicy": {"automated": {"selfHeal": false}}}}));
    here.kubectl("delete sts/db --cascade=orphan", "");
    application.refresh();
    application.patch(&json!({"spec": {"syncPolicy": {"automated": {"selfHeal": true}}}}));
    eventually("the claim to be pruned", TIMEOUT, || (here.uids(CLAIM) != claims).then_some(()));
}

#[test]
fn the_operator_grows_a_set_from_a_commit_with_a_larger_claim_template() {
    let gitops = gitops!();
    gitops.start_operator();
    gitops.each(METHODS, |here, tracking| {
        let disks = Disks::start(here, Driver::Online);
        let app = small_app(&disks, "StatefulSet", 1);
        // With server-side apply, Argo CD never takes a claim template without its type for synced.
        let manifest = |app: &App| {
            let mut manifest = here.opted_in(app);
            let typed = json!({"apiVersion": "v1", "kind": CLAIM});
            merge(&mut manifest["spec"]["volumeClaimTemplates"][0], typed);
            manifest
        };
        let application = gitops.deploy(here, tracking, &[manifest(&app)]);
        let kept = || (here.container_ids(&app), here.uids(CLAIM));
        let before = kept();
        if tracking == Tracking::Label {
            application
                .patch(&json!({"spec": {"syncPolicy": {"syncOptions": ["ServerSideApply=true"]}}}));
            application.refresh();
            application.await_synced();
        }

        // What the operator would not do is refused at once, as without it.
        let jump = here.opted_in(&disks.mount(app.clone(), "320Gi"));
        let (path, patch) = (
            here.path(app.kind, "db"),
            json!({"spec": {"volumeClaimTemplates": jump["spec"]["volumeClaimTemplates"]}}),
        );
        let reply =
            here.cluster.api().send("PATCH", &path, "application/merge-patch+json", Some(&patch));
        assert_eq!(reply.unwrap().0, 422);

        let larger = disks.mount(app.clone(), "400Mi").resources(LARGE.resources());
        application.commit(&[manifest(&larger)]);
        here.await_event("db", "GrowingClaims");
        here.await_event("db", "ClaimsGrown");
        application.refresh();
        application.await_synced();
        assert_eq!(application.get()["status"]["operationState"]["phase"], "Succeeded");
        here.assert_df(&app, "400Mi");
        here.assert_template(&app, "400Mi");
        here.assert_settled(&app, LARGE);
        assert_eq!(kept(), before);
        assert_eq!(here.get(&app)["metadata"]["annotations"]["refit.dev/grow-claims"], json!(null));
    });
}
