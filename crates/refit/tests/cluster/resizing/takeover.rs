//! Partitions, and changes that are half done.

use refit_testkit::{App, Namespace, eventually};
use serde_json::{Value, json};

use super::{limit_in, undisturbed_and_killed};
use crate::fixture::{KINDS, LARGE, Refit, SMALL, TIMEOUT, resize};

/// With rollouts held back in the usual way for its kind.
fn deploy_held(here: &Namespace, kind: &'static str) -> App {
    let app = App::new(kind, "web");
    here.deploy(&app);
    let spec = match kind {
        "Deployment" => json!({"paused": true}),
        "StatefulSet" => json!({"updateStrategy": {"rollingUpdate": {"partition": 2}}}),
        _ => json!({"updateStrategy": {"type": "OnDelete", "rollingUpdate": null}}),
    };
    here.patch(&app, &json!({"spec": spec}));
    app
}

fn observed(here: &Namespace, app: &App) -> Value {
    eventually("the controller", TIMEOUT, || {
        Some(here.get(app))
            .filter(|it| it["status"]["observedGeneration"] == it["metadata"]["generation"])
    })
}

fn let_roll(here: &Namespace, app: &App) {
    let spec = match app.kind {
        "Deployment" => json!({"paused": false}),
        "StatefulSet" => json!({"updateStrategy": {"rollingUpdate": {"partition": 0}}}),
        _ => json!({"updateStrategy": {"type": "RollingUpdate"}}),
    };
    here.patch(app, &json!({"spec": spec}));
}

fn rollout_settings(workload: &Value) -> [Value; 2] {
    ["paused", "updateStrategy"].map(|key| workload["spec"][key].clone())
}

fn recreated(here: &Namespace, app: &App, name: &str) -> Value {
    here.kubectl(&format!("delete pod {name}"), "");
    eventually("its successor", TIMEOUT, || here.pods(app).remove(name))
}

fn a_template_that_has_the_size_is_taken_over(kind: &'static str) {
    let prepare = |here: &Namespace| {
        let app = deploy_held(here, kind);
        here.patch(&app, &LARGE.template_patch());
        let settings = rollout_settings(&observed(here, &app));
        (resize(&app, LARGE), (here.container_ids(&app), settings, app))
    };
    undisturbed_and_killed(
        cluster!(OwnCluster),
        prepare,
        |here, (containers, settings, app), is_done| {
            assert_eq!(rollout_settings(&here.get(&app)), settings);
            here.assert_cgroup_limits(&app, if is_done { LARGE } else { SMALL });
            assert_eq!(here.container_ids(&app), containers);
            // After a rollback the user's own change is still to be rolled out.
            let_roll(here, &app);
            here.assert_settled(&app, LARGE);
            assert_eq!(here.container_ids(&app) == containers, is_done);
        },
    );
}

#[test]
fn a_paused_deployment_whose_template_has_the_size_is_taken_over_despite_a_kill() {
    a_template_that_has_the_size_is_taken_over("Deployment");
}

#[test]
fn a_partitioned_set_whose_template_has_the_size_is_taken_over_despite_a_kill() {
    a_template_that_has_the_size_is_taken_over("StatefulSet");
}

#[test]
fn apply_takes_over_whichever_half_is_done() {
    let cases = KINDS.into_iter().flat_map(|kind| [(kind, "template"), (kind, "pods")]);
    cluster!(OwnCluster).each(cases, |here, (kind, half)| {
        let app = deploy_held(here, kind);
        let containers = here.container_ids(&app);
        if half == "template" {
            here.patch(&app, &LARGE.template_patch());
        } else {
            here.refit(&format!("resize pods -l app=web {} --yes", LARGE.flags())).exits(0);
        }
        observed(here, &app);
        let manifest = here.manifest(&app.clone().resources(LARGE.resources()));
        here.pipe(&manifest.to_string(), "apply -f - --yes").exits(0);
        let_roll(here, &app);
        here.assert_settled(&app, LARGE);
        assert_eq!(here.container_ids(&app), containers);
    });
}

#[test]
fn a_pod_below_the_partition_comes_back_at_the_new_size_even_if_none_is_ready() {
    let here = namespace!(OwnCluster);
    let strategy = json!({"type": "RollingUpdate", "rollingUpdate": {"partition": 2}});
    let app = App::new("StatefulSet", "web")
        .spec(json!({"updateStrategy": strategy, "podManagementPolicy": "Parallel"}))
        .container(json!({"readinessProbe": {"tcpSocket": {"port": 1}}}));
    here.submit(&app);
    eventually("two running pods", TIMEOUT, || {
        let pods = here.pods(&app);
        (pods.values().filter(|pod| pod["status"]["phase"] == "Running").count() == 2).then_some(())
    });
    let containers = here.container_ids(&app);
    here.refit(&resize(&app, LARGE)).exits(0);
    assert_eq!(here.container_ids(&app), containers);
    assert_eq!(here.get(&app)["spec"]["updateStrategy"], strategy);
    assert_eq!(limit_in(&recreated(&here, &app, "web-0")["spec"], "cpu"), "200m");
}

#[test]
fn a_release_that_a_partition_holds_back_is_still_delivered_afterwards() {
    let here = namespace!(OwnCluster);
    let app = deploy_held(&here, "StatefulSet");
    here.kubectl("set env statefulset/web RELEASE=2", "");
    here.patch(&app, &json!({"spec": {"updateStrategy": {"rollingUpdate": {"partition": 1}}}}));
    let is_released = |pod: &Value| pod["spec"]["containers"][0]["env"][0]["value"] == "2";
    eventually("the canary", TIMEOUT, || {
        let canary = here.pods(&app).remove("web-1");
        canary.filter(|pod| {
            is_released(pod) && pod["status"]["containerStatuses"][0]["ready"] == true
        })
    });
    let containers = here.container_ids(&app);
    let plan = here.refit(&format!("{} -o json", resize(&app, LARGE))).exits(0).json();
    here.assert_cgroup_limits(&app, LARGE);
    assert_eq!(here.container_ids(&app), containers);

    let fix = plan["warnings"][0]["fix"].as_str().unwrap();
    here.kubectl(&fix.split('`').nth(1).unwrap().replace("kubectl ", "").replace('\'', ""), "");
    here.assert_settled(&app, LARGE);
    assert!(here.pods(&app).values().all(is_released));
    assert_eq!(here.container_ids(&app)["web-1"], containers["web-1"]);
}
