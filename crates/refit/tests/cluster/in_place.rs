//! In-place resizes: the containers get new sizes and keep running.

use refit_testkit::{App, Namespace, eventually};
use serde_json::json;

use crate::fixture::{KINDS, LARGE, Refit, SMALL, Size, TIMEOUT, resize};
use crate::intercept::{before_writing, refit_behind};

pub(crate) fn resize_and_undo(here: &Namespace, app: &App, size: Size) {
    let containers = here.container_ids(app);
    let strategy = here.get(app)["spec"]["updateStrategy"].clone();
    let replica_sets = here.list("ReplicaSet", "").len();
    for (arguments, size) in [(resize(app, size), size), ("undo --yes".to_owned(), SMALL)] {
        here.refit(&arguments).exits(0);
        here.assert_cgroup_limits(app, size);
        here.assert_settled(app, size);
        assert_eq!(here.container_ids(app), containers);
        assert_eq!(here.get(app)["spec"]["updateStrategy"], strategy);
        // The undo reuses the revision that the resize added.
        assert!(here.list("ReplicaSet", "").len() <= replica_sets + 1);
    }
}

#[test]
fn each_kind_is_resized_and_undone_with_the_same_containers() {
    cluster!().each(["Pod", "Deployment", "StatefulSet", "DaemonSet"], |here, kind| {
        let app = match App::new(kind, "web") {
            app if kind == "Deployment" => app.spec(json!({"strategy": {"type": "Recreate"}})),
            app if kind == "DaemonSet" => {
                app.spec(json!({"updateStrategy": {"rollingUpdate": {"maxUnavailable": "50%"}}}))
            }
            app => app,
        };
        here.deploy(&app);
        resize_and_undo(here, &app, LARGE);
    });
}

#[test]
fn an_older_revision_that_holds_the_target_takes_nothing_over() {
    cluster!().each(KINDS, |here, kind| {
        let app = App::new(kind, "web");
        here.deploy(&app.clone().resources(LARGE.resources()));
        here.patch(&app, &SMALL.template_patch());
        here.await_ready(&app);
        resize_and_undo(here, &app, LARGE);
    });
}

#[test]
fn replicas_may_come_and_go_at_every_stage() {
    let cluster = cluster!(OwnCluster);
    let points = [
        ("Deployment", "/resize"),
        ("Deployment", "/replicasets/"),
        ("StatefulSet", "/resize"),
        ("StatefulSet", "/pods/web-0"),
    ];
    let cases = points.into_iter().flat_map(|point| [(point, 4), (point, 1)]);
    cluster.each(cases, |here, ((kind, point), replicas)| {
        let app = App::new(kind, "web");
        here.deploy_with_history(&app);
        let before = here.container_ids(&app);

        let (api, path) = (here.cluster.api().clone(), here.path(kind, "web"));
        let scale = before_writing(point, move || {
            api.merge_patch(&path, &json!({"spec": {"replicas": replicas}}));
            eventually("the scaling", TIMEOUT, || {
                (api.get(&path)["status"]["replicas"] == replicas).then_some(())
            });
        });
        refit_behind(here, &resize(&app, LARGE), scale).exits(0);

        here.assert_settled(&app, LARGE);
        here.assert_cgroup_limits(&app, LARGE);
        let after = here.container_ids(&app);
        assert_eq!(after.len(), replicas);
        assert_eq!(
            before.iter().filter(|(name, ids)| after.get(*name) == Some(ids)).count(),
            replicas.min(2)
        );
    });
}

#[test]
fn a_daemon_set_may_gain_a_node_midway() {
    let here = namespace!(OwnCluster);
    let (api, label) =
        (here.cluster.api().clone(), json!({"metadata": {"labels": {&here.name: "yes"}}}));
    api.merge_patch("/api/v1/nodes/n1", &label);
    let app = App::new("DaemonSet", "agent").pod(json!({"nodeSelector": {&here.name: "yes"}}));
    here.deploy(&app);
    let before = here.container_ids(&app);

    let path = here.path("DaemonSet", "agent");
    let spread = before_writing("/resize", move || {
        api.merge_patch("/api/v1/nodes/n2", &label);
        eventually("a second pod", TIMEOUT, || {
            (api.get(&path)["status"]["currentNumberScheduled"] == 2).then_some(())
        });
    });
    refit_behind(&here, &resize(&app, LARGE), spread).exits(0);
    here.assert_settled(&app, LARGE);
    let after = here.container_ids(&app);
    assert!(after.len() == 2 && before.iter().all(|(name, ids)| after[name] == *ids));
}

#[test]
fn new_replicas_start_at_the_new_size() {
    cluster!().each(
        [("Deployment", 2), ("StatefulSet", 2), ("Deployment", 0)],
        |here, (kind, replicas)| {
            let app = App::new(kind, "web").replicas(replicas);
            here.deploy(&app);
            here.refit(&resize(&app, LARGE)).exits(0);
            here.patch(&app, &json!({"spec": {"replicas": 3}}));
            here.assert_settled(&app, LARGE);
            assert!(here.list("ReplicaSet", "").len() <= 2);
        },
    );
}

#[test]
fn a_sidecar_is_resized_like_any_container() {
    let here = namespace!();
    let sidecar = json!({"name": "proxy", "restartPolicy": "Always", "command": ["sleep", "1000000"], "resources": SMALL.resources()});
    let app = App::new("Deployment", "web").replicas(1).pod(json!({"initContainers": [sidecar]}));
    here.deploy(&app);
    let containers = here.container_ids(&app);
    here.refit(&format!("{} -c proxy", resize(&app, LARGE))).exits(0);

    let pod = containers.keys().next().unwrap();
    assert_eq!(here.cluster.cgroup_limits(&here.name, pod, "proxy"), LARGE.cgroup_limits());
    here.assert_settled(&app, SMALL);
    assert_eq!(here.container_ids(&app), containers);
}

#[test]
fn a_selector_takes_several_objects_in_one_operation() {
    let here = namespace!();
    let apps = [
        App::new("Deployment", "a"),
        App::new("StatefulSet", "b"),
        App::new("Pod", "c"),
        App::new("Pod", "d"),
    ];
    let bystander = App::new("Pod", "e");
    apps.iter().chain([&bystander]).for_each(|app| here.submit(app));
    apps.iter().for_each(|app| here.await_ready(app));

    let run = here.refit(&format!("resize deploy,sts -l app!=e {} --yes -o json", LARGE.flags()));
    assert_eq!(
        run.exits(0).json()["operations"][0]["summary"],
        "resize deployment/a and resize statefulset/b"
    );
    here.refit(&format!("resize pods c d {} --yes", LARGE.flags()))
        .exits(0)
        .says("resize 2 pods in place");
    apps.iter().for_each(|app| here.assert_settled(app, LARGE));
    here.assert_settled(&bystander, SMALL);
}

#[test]
fn a_users_own_pause_and_on_delete_survive() {
    let cases = [
        ("Deployment", "paused", json!(true)),
        ("StatefulSet", "updateStrategy", json!({"type": "OnDelete"})),
    ];
    cluster!().each(cases, |here, (kind, field, value)| {
        let app = App::new(kind, "web");
        here.deploy(&app);
        here.cluster.api().merge_patch(&here.path(kind, "web"), &json!({"spec": {"updateStrategy": null}}));
        here.patch(&app, &json!({"spec": {field: value, "updateStrategy": {"type": "OnDelete", "rollingUpdate": null}}}));
        here.await_ready(&app);
        here.refit(&resize(&app, LARGE)).exits(0);
        here.assert_cgroup_limits(&app, LARGE);
        assert_eq!(here.get(&app)["spec"][field], value);
    });
}

#[test]
fn nothing_is_written_without_consent() {
    let here = namespace!();
    let app = App::new("Deployment", "web");
    here.deploy(&app);
    let command = format!("resize deploy/web {}", LARGE.flags());
    here.refit(&command).exits(2).says("add --yes");
    here.refit(&format!("{command} --dry-run --yes")).exits(0).says("Verdict: works");
    here.assert_settled(&app, SMALL);
    assert!(here.list("ConfigMap", "refit.dev/journal").is_empty());
}

#[test]
fn a_snapshot_plans_as_the_cluster_does_and_holds_no_secret() {
    let here = namespace!();
    let app = App::new("Deployment", "web")
        .container(json!({"env": [{"name": "PASSWORD", "value": "hunter2"}]}));
    here.kubectl("apply -f -", &here.manifest(&app).to_string());
    here.await_ready(&app);

    let snapshot = here.refit("snapshot -A");
    assert!(!snapshot.exits(0).stdout.contains("hunter2"));
    let dump = here.kubectl("get nodes,deployments,replicasets,pods -o yaml", "");
    let command = format!("resize deploy/web {} --dry-run -o json", LARGE.flags());
    let live = here.refit(&command).exits(0).json();
    let from = |file: &str| {
        let saved = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&saved, file).unwrap();
        here.refit(&format!("{command} --from {}", saved.path().display())).exits(0).json()
    };
    assert_eq!(from(&snapshot.stdout), live);
    assert_eq!(from(&dump)["changes"], live["changes"]);
}

#[test]
fn undo_gives_each_pod_its_own_size_back_and_refuses_a_later_change() {
    let here = namespace!();
    let app = App::new("StatefulSet", "web");
    here.deploy(&app);
    let odd = Size { cpu_limit: 150, ..SMALL };
    here.refit(&format!("resize pod/web-1 {} --yes", odd.flags()))
        .exits(0)
        .says("resize statefulset/web to make it last");
    let first = here.refit(&format!("{} -o json", resize(&app, LARGE))).exits(0).json();
    let undo_first = format!("undo {} --yes", first["operations"][0]["id"].as_str().unwrap());

    here.refit(&resize(&app, Size { cpu_limit: 300, ..LARGE })).exits(0);
    here.refit(&undo_first).exits(3).says("resized again since");
    here.refit("undo --yes").exits(0);
    here.refit(&undo_first).exits(0);
    assert_eq!(here.cluster.cgroup_limits(&here.name, "web-0", "app"), SMALL.cgroup_limits());
    assert_eq!(here.cluster.cgroup_limits(&here.name, "web-1", "app"), odd.cgroup_limits());
}

#[test]
fn old_journals_are_pruned() {
    let here = namespace!();
    let app = App::new("Deployment", "idle").replicas(0);
    here.deploy(&app);
    for cpu_limit in 101..=122 {
        here.refit(&resize(&app, Size { cpu_limit, ..SMALL })).exits(0);
    }
    assert_eq!(here.refit("status -o json").json()["operations"].as_array().unwrap().len(), 20);
    assert!(here.list("Lease", "").is_empty());
}

#[test]
fn a_name_in_another_namespace_is_pointed_out() {
    let (here, there) = (namespace!(OwnCluster), namespace!(OwnCluster));
    there.submit(&App::new("Deployment", "far-away").replicas(0));
    here.refit("resize deployment/far-away --requests cpu=20m")
        .exits(2)
        .says(&format!("did you mean -n {}?", there.name));
}
