//! StatefulSets, which are replaced under their running pods.

use refit_testkit::{App, Disks, Driver, eventually, refusal};
use serde_json::json;

use super::{CLAIM, Volumes, WRITER, small_app};
use crate::fixture::{LARGE, Refit, TIMEOUT};
use crate::intercept::refit_behind;
use crate::rights::user_with;

#[test]
fn three_replicas_grow_under_continuous_writes() {
    let here = namespace!(OwnCluster);
    let disks = Disks::start(&here, Driver::Online);
    let sized = |size| {
        let retention = json!({"persistentVolumeClaimRetentionPolicy": {"whenDeleted": "Delete"}});
        disks.mount(App::new("StatefulSet", "db").running(WRITER), size).replicas(3).spec(retention)
    };
    let app = sized("1Gi");
    here.kubectl("apply -f -", &here.manifest(&app).to_string());
    here.kubectl("annotate sts/db example.com/note=kept", "");
    here.await_ready(&app);
    let (containers, pods, claims) = (here.container_ids(&app), here.uids("Pod"), here.uids(CLAIM));
    let mut expected = here.get(&app);

    here.refit("expand statefulset/db --to 5Gi --yes").exits(0);
    here.assert_df(&app, "5Gi");
    for pod in pods.keys() {
        here.exec(pod, "cd /data; cat *.sum | sha256sum -c");
    }
    here.await_ready(&app);
    assert_eq!(
        (here.container_ids(&app), here.uids("Pod"), here.uids(CLAIM)),
        (containers.clone(), pods, claims)
    );
    let set = here.get(&app);
    expected["spec"]["volumeClaimTemplates"][0]["spec"]["resources"]["requests"]["storage"] =
        "5Gi".into();
    for part in ["/spec", "/metadata/labels", "/metadata/annotations", "/status/currentRevision"] {
        assert_eq!(set.pointer(part), expected.pointer(part), "{part}");
    }
    here.assert_no_leftovers();

    let app = sized("5Gi").replicas(4);
    here.kubectl("apply -f -", &here.manifest(&app).to_string());
    here.await_ready(&app);
    here.assert_df(&app, "5Gi");
    assert!(here.container_ids(&app).into_iter().take(3).eq(containers));
}

#[test]
fn a_manifest_with_more_storage_and_cpu_is_applied_in_place() {
    let here = namespace!(OwnCluster);
    let disks = Disks::start(&here, Driver::Online);
    let app = small_app(&disks, "StatefulSet", 1);
    here.kubectl("apply --server-side -f -", &here.manifest(&app).to_string());
    here.await_ready(&app);
    let containers = here.container_ids(&app);

    let larger = disks.mount(app.clone(), "640Mi").resources(LARGE.resources());
    let manifest = here.manifest(&larger).to_string();
    here.pipe(&manifest, "apply -f - --yes").exits(0);
    here.pipe(&manifest, "apply -f - --yes").exits(0).says("needs no change");
    here.kubectl("apply --server-side -f -", &manifest);
    here.assert_df(&app, "640Mi");
    here.assert_settled(&app, LARGE);
    assert_eq!(here.container_ids(&app), containers);

    // A field that the manifest drops goes only if kubectl still owns it.
    let mut fewer = here.manifest(&larger);
    fewer["metadata"]["labels"] = json!({});
    here.kubectl("apply --server-side -f -", &fewer.to_string());
    assert_eq!(here.get(&app)["metadata"].get("labels"), None);
}

#[test]
fn the_claims_of_absent_ordinals_grow_and_keep_their_owner() {
    let here = namespace!(OwnCluster);
    let disks = Disks::start(&here, Driver::Online);
    let app = small_app(&disks, "StatefulSet", 2)
        .spec(json!({"persistentVolumeClaimRetentionPolicy": {"whenDeleted": "Delete"}}));
    here.deploy(&app);
    here.kubectl("scale sts/db --replicas 1", "");
    here.await_ready(&app);
    let claims = here.uids(CLAIM);

    let user = user_with(&here, include_str!("../../../../../examples/role.yaml"));
    let run = here.start_as(&user, "expand sts/db --to 640Mi --yes", "").finish();
    run.exits(0).says("data-db-1 is not mounted");
    assert_eq!(here.uids(CLAIM), claims);
    for claim in claims.keys() {
        eventually("its new owner", TIMEOUT, || {
            let owner = here.claim(claim)["metadata"]["ownerReferences"][0]["uid"].clone();
            (owner == here.uids("StatefulSet")["db"]).then_some(())
        });
    }
    here.kubectl("scale sts/db --replicas 2", "");
    here.await_ready(&app);
    here.assert_df(&app, "640Mi");
}

#[test]
fn a_partition_still_holds_its_pods_back_afterwards() {
    let here = namespace!(OwnCluster);
    let disks = Disks::start(&here, Driver::Online);
    let app = small_app(&disks, "StatefulSet", 2)
        .spec(json!({"updateStrategy": {"rollingUpdate": {"partition": 1}}}));
    here.deploy(&app);
    here.kubectl("set env sts/db RELEASE=next", "");
    let revisions = || -> Vec<_> {
        let pods = here.pods(&app).into_values();
        let running = pods.filter(|pod| pod["status"]["phase"] == "Running");
        running.map(|pod| pod["metadata"]["labels"]["controller-revision-hash"].clone()).collect()
    };
    let split = eventually("one new pod", TIMEOUT, || {
        Some(revisions()).filter(|found| found.len() == 2 && found[0] != found[1])
    });

    here.refit("expand sts/db --to 640Mi --yes").exits(0);
    assert_eq!(here.get(&app)["status"]["currentRevision"], split[0]);
    here.kubectl("delete pod db-0", "");
    assert_eq!(
        eventually("its return", TIMEOUT, || Some(revisions()).filter(|found| found.len() == 2)),
        split
    );
    here.assert_no_leftovers();
}

#[test]
fn a_set_that_something_else_recreates_in_the_gap_loses_nothing() {
    let here = namespace!(OwnCluster);
    let disks = Disks::start(&here, Driver::Online);
    let app = small_app(&disks, "StatefulSet", 1);
    here.deploy(&app);
    let (containers, claims) = (here.container_ids(&app), here.uids(CLAIM));

    let (api, path, manifest) =
        (here.cluster.api().clone(), here.path("StatefulSet", ""), here.manifest(&app));
    refit_behind(&here, "expand sts/db --to 640Mi --yes", move |request| {
        if request.is_write() && request.method == "POST" && request.path == path {
            api.create(&path, &manifest);
        }
        None
    })
    .exits(1)
    .says("created again by something else");
    here.assert_template(&app, "320Mi");

    let plan = here.refit("expand sts/db --to 640Mi --yes -o json").exits(0).json();
    assert_eq!(plan["changes"][0]["claims"][0]["outcome"], "unchanged");
    here.assert_template(&app, "640Mi");
    assert_eq!((here.container_ids(&app), here.uids(CLAIM)), (containers, claims));
}

#[test]
fn a_claim_that_is_lost_in_the_gap_is_reported() {
    let here = namespace!(OwnCluster);
    let disks = Disks::start(&here, Driver::Online);
    let app = small_app(&disks, "StatefulSet", 1);
    here.deploy(&app);

    let (api, sets, claim) =
        (here.cluster.api().clone(), here.path("StatefulSet", ""), here.path(CLAIM, "data-db-0"));
    let manifest = here.manifest(&app);
    let run = refit_behind(&here, "expand sts/db --to 640Mi --yes", move |request| {
        if request.is_write() && request.method == "POST" && request.path == sets {
            api.delete(&claim);
            api.create(&sets, &manifest);
        }
        None
    });
    run.exits(1).says("something deleted persistentvolumeclaim/data-db-0 while");
    assert!(!run.stdout.contains("intact"), "{run}");
}

#[test]
fn whatever_named_the_set_as_its_owner_does_so_again() {
    let here = namespace!(OwnCluster);
    let disks = Disks::start(&here, Driver::Online);
    let app = small_app(&disks, "StatefulSet", 1);
    here.deploy(&app);
    let owner = |controller: bool| {
        let uid = &here.uids("StatefulSet")["db"];
        json!({"apiVersion": "apps/v1", "kind": "StatefulSet", "name": "db", "uid": uid, "controller": controller, "blockOwnerDeletion": controller})
    };
    let dependents = [
        ("Service", true, json!({"spec": {"clusterIP": "None"}})),
        ("PodDisruptionBudget", false, json!({"spec": {"maxUnavailable": 1}})),
        ("Role", false, json!({})),
    ];
    for (kind, controller, mut object) in dependents.clone() {
        object["metadata"]["ownerReferences"] = json!([owner(controller)]);
        here.add(kind, "db", object);
    }

    let run = here.refit("expand sts/db --to 640Mi --yes -o json");
    assert_eq!(run.exits(0).json()["operations"][0]["notes"], json!([]));
    for (kind, controller, _) in dependents {
        let object = here.cluster.api().get(&here.path(kind, "db"));
        assert_eq!(object["metadata"]["ownerReferences"], json!([owner(controller)]), "{kind}");
    }
}

#[test]
fn no_config_map_ever_holds_a_value_a_command_or_the_last_applied_manifest() {
    cluster!(OwnCluster).each(["StatefulSet", "Pod"], |here, kind| {
        let disks = Disks::start(here, Driver::DetachedOnly);
        let app = disks.mount(App::new(kind, "db").running("echo hunter2"), "320Mi").replicas(1);
        let app = app.container(json!({"env": [{"name": "PASSWORD", "value": "hunter2"}]}));
        here.kubectl("apply -f -", &here.manifest(&app).to_string());
        here.await_ready(&app);
        let annotations = here.get(&app)["metadata"]["annotations"].clone();

        let target = if kind == "Pod" { "pvc/data" } else { "sts/db" };
        let command = format!("expand {target} --to 640Mi --allow-restart --yes");
        let run = refit_behind(here, &command, |request| {
            let leaks = request.path.contains("/configmaps")
                && String::from_utf8_lossy(&request.body).contains("hunter2");
            leaks.then(|| refusal(403, "a secret was written to a ConfigMap"))
        });
        assert!(!run.exits(0).to_string().contains("hunter2"), "{run}");
        assert_eq!(here.get(&app)["metadata"]["annotations"], annotations);
        assert_eq!(
            here.exec(here.pods(&app).keys().next().unwrap(), "echo $PASSWORD"),
            "hunter2\n"
        );
        here.assert_no_leftovers();
    });
}
