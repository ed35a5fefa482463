//! Single claims that grow with nothing in the way.

use refit_testkit::{App, Disks, Driver, eventually};
use serde_json::json;

use super::{CLAIM, Volumes, WRITER, small_app};
use crate::fixture::{Refit, TIMEOUT};

#[test]
fn a_claim_grows_under_a_writing_pod() {
    let here = namespace!(OwnCluster);
    let disks = Disks::start(&here, Driver::Online);
    let app = disks.mount(App::new("Pod", "db").running(WRITER), "1Gi");
    here.deploy(&app);
    let containers = here.container_ids(&app);
    eventually("the volume's use", TIMEOUT, || {
        here.refit("expand pvc/data --to 5Gi --dry-run").stdout.contains("% used").then_some(())
    });

    here.refit("expand pvc/data --to 5Gi --yes").exits(0).says("cannot be undone").says("has 5Gi");
    assert_eq!(here.claim("data")["status"]["capacity"]["storage"], "5Gi");
    here.assert_df(&app, "5Gi");
    here.exec("db", "cd /data; cat *.sum | sha256sum -c");
    assert_eq!(here.container_ids(&app), containers);
    here.assert_no_leftovers();

    here.refit("expand pvc/data --to 5Gi --yes").exits(0).says("needs no change");
    here.refit("expand pvc/data --to 2Gi --yes").exits(3).says("cannot shrink");
    here.refit("undo --yes").exits(3).says("cannot be undone");
}

#[test]
fn an_unmounted_claim_finishes_at_its_next_mount() {
    let here = namespace!(OwnCluster);
    let disks = Disks::start(&here, Driver::Online);
    let app = small_app(&disks, "Pod", 1);
    here.deploy(&app);
    here.kubectl("delete pod db", "");

    let mut manifest = disks.claim("data", "640Mi");
    (manifest["apiVersion"], manifest["kind"]) = ("v1".into(), CLAIM.into());
    here.pipe(&manifest.to_string(), "apply -f - --yes").exits(0).says("finishes at next mount");
    assert_eq!(here.claim("data")["status"]["capacity"]["storage"], "320Mi");
    here.deploy(&app);
    here.assert_df(&app, "640Mi");
}

#[test]
fn what_the_plan_blocks_the_server_refuses() {
    let cases = [
        ("Quota", "ResourceQuota", json!({"hard": {"requests.storage": "500Mi"}})),
        (
            "LimitRange",
            "LimitRange",
            json!({"limits": [{"type": CLAIM, "max": {"storage": "500Mi"}}]}),
        ),
        ("NotExpandable", "", json!(null)),
    ];
    cluster!(OwnCluster).each(cases, |here, (code, kind, spec)| {
        let (disks, api) = (Disks::start(here, Driver::Online), here.cluster.api());
        here.deploy(&small_app(&disks, "Pod", 1));
        if kind.is_empty() {
            let class = format!("/apis/storage.k8s.io/v1/storageclasses/{}", here.name);
            api.merge_patch(&class, &json!({"allowVolumeExpansion": false}));
        } else {
            here.add(kind, "limit", json!({"spec": spec}));
        }
        let patch = json!({"spec": {"resources": {"requests": {"storage": "640Mi"}}}});
        eventually("the server to refuse", TIMEOUT, || {
            let path = format!("{}?dryRun=All", here.path(CLAIM, "data"));
            let (status, reply) =
                api.send("PATCH", &path, "application/merge-patch+json", Some(&patch)).unwrap();
            (status == 403 && !reply.to_string().contains("status unknown")).then_some(())
        });
        let plan = here.refit("expand pvc/data --to 640Mi --yes -o json").exits(3).json();
        assert_eq!(plan["blockers"][0]["code"], code);
    });
}
