//! Others change the workload while refit is at work.

use refit_testkit::{App, Namespace, refusal};
use serde_json::{Value, json};

use crate::fixture::{KINDS, LARGE, Refit, SMALL, resize};
use crate::intercept::{before_writing, refit_behind};
use crate::run::Run;

fn resize_while(here: &Namespace, app: &App, point: &'static str, change: Value) -> Run {
    let (api, path) = (here.cluster.api().clone(), here.path(app.kind, &app.name));
    refit_behind(
        here,
        &resize(app, LARGE),
        before_writing(point, move || drop(api.strategic_patch(&path, &change))),
    )
}

fn new_variable() -> Value {
    json!({"spec": {"template": {"spec": {"containers": [{"name": "app", "env": [{"name": "RELEASE", "value": "2"}]}]}}}})
}

#[test]
fn a_plan_whose_object_has_changed_is_refused() {
    let here = namespace!(OwnCluster);
    let app = App::new("Deployment", "web");
    here.deploy(&app);
    resize_while(&here, &app, "/configmaps", new_variable())
        .exits(3)
        .says("the plan is out of date");
    here.assert_settled(&app, SMALL);
    assert!(here.list("ConfigMap", "refit.dev/journal").is_empty());
}

/// The first write that refit makes to a pod or ReplicaSet while it holds rollouts.
fn resize_while_held(here: &Namespace, app: &App, change: Value) -> Run {
    let (api, path) = (here.cluster.api().clone(), here.path(app.kind, &app.name));
    let once = std::sync::Once::new();
    refit_behind(here, &resize(app, LARGE), move |request| {
        let adopts = request.path.contains("/replicasets")
            || String::from_utf8_lossy(&request.body).contains("controller-revision-hash");
        if request.is_write() && adopts {
            once.call_once(|| drop(api.strategic_patch(&path, &change)));
        }
        None
    })
}

#[test]
fn a_release_before_or_during_the_hold_is_never_hidden() {
    let cases = KINDS.into_iter().flat_map(|kind| [(kind, false), (kind, true)]);
    cluster!(OwnCluster).each(cases, |here, (kind, is_held)| {
        let app = App::new(kind, "web");
        here.deploy(&app);
        let (run, size) = if is_held {
            (resize_while_held(here, &app, new_variable()), LARGE)
        } else {
            (resize_while(here, &app, "/resize", new_variable()), SMALL)
        };
        run.exits(1).says("changed by someone else");
        here.assert_settled(&app, size);
        assert!(
            here.pods(&app)
                .values()
                .all(|pod| pod["spec"]["containers"][0]["env"][0]["value"] == "2")
        );
    });
}

#[test]
fn a_self_heal_during_the_hold_replaces_no_pod() {
    cluster!(OwnCluster).each(KINDS, |here, kind| {
        let app = App::new(kind, "web");
        here.deploy(&app);
        let containers = here.container_ids(&app);
        resize_while_held(here, &app, SMALL.template_patch())
            .exits(1)
            .says("someone else put the old size back");
        here.assert_settled(&app, SMALL);
        assert_eq!(here.container_ids(&app), containers);
    });
}

#[test]
fn nothing_is_held_during_a_soak_and_a_pause_made_meanwhile_survives() {
    let here = namespace!();
    let app = App::new("Deployment", "web");
    here.deploy(&app);
    let containers = here.container_ids(&app);
    let running = here.start(&format!("{} --soak 30s", resize(&app, LARGE)));
    here.await_resizing(&app, LARGE);
    // It fails on a Deployment that is paused already.
    here.kubectl("rollout pause deployment/web", "");
    running.finish().exits(0);
    here.kubectl("rollout resume deployment/web", "");
    here.assert_settled(&app, LARGE);
    assert_eq!(here.container_ids(&app), containers);
}

#[test]
fn a_soak_ends_as_soon_as_its_workload_or_a_pod_is_changed() {
    cluster!().each(["had its template changed", "was resized"], |here, what| {
        let app = App::new("StatefulSet", "web").replicas(1);
        here.deploy(&app);
        let running = here.start(&format!("{} --soak 1h", resize(&app, LARGE)));
        here.await_resizing(&app, LARGE);
        if what == "was resized" {
            let pod = format!("{}/resize", here.path("Pod", "web-0"));
            here.cluster.api().strategic_patch(&pod, &SMALL.template_patch()["spec"]["template"]);
        } else {
            here.patch(&app, &new_variable());
        }
        running.finish().exits(1).says("someone else");
        here.assert_settled(&app, SMALL);
    });
}

#[test]
fn neither_a_rollout_that_is_stuck_nor_unready_pods_block() {
    cluster!().each(KINDS, |here, kind| {
        let never_ready = json!({"readinessProbe": {"tcpSocket": {"port": 1}}});
        let stuck = App::new(kind, "stuck");
        here.deploy(&stuck);
        let container = json!({"name": "app", "readinessProbe": never_ready["readinessProbe"]});
        here.patch(&stuck, &json!({"spec": {"template": {"spec": {"containers": [container]}}}}));
        refit_testkit::eventually("a running pod of the release", crate::fixture::TIMEOUT, || {
            let is_new = |pod: &Value| {
                pod["spec"]["containers"][0]["readinessProbe"].is_object()
                    && pod["status"]["phase"] == "Running"
            };
            here.pods(&stuck).values().any(is_new).then_some(())
        });
        let containers = here.container_ids(&stuck);
        here.refit(&resize(&stuck, LARGE)).exits(0).says("a rollout is under way");
        here.assert_cgroup_limits(&stuck, LARGE);
        assert_eq!(here.container_ids(&stuck), containers);
        let workload = here.get(&stuck);
        let updated =
            ["updatedReplicas", "updatedNumberScheduled"].map(|count| &workload["status"][count]);
        assert!(updated.contains(&&json!(1)), "the release is still to be rolled out: {workload}");

        let unready = App::new(kind, "unready").container(never_ready);
        here.submit(&unready);
        refit_testkit::eventually("running pods", crate::fixture::TIMEOUT, || {
            let pods = here.pods(&unready);
            (!pods.is_empty() && pods.values().all(|pod| pod["status"]["phase"] == "Running"))
                .then_some(())
        });
        let containers = here.container_ids(&unready);
        here.refit(&resize(&unready, LARGE)).exits(0);
        here.assert_cgroup_limits(&unready, LARGE);
        assert_eq!(here.container_ids(&unready), containers);
    });
}

#[test]
fn a_self_heal_that_also_lifts_the_hold_takes_the_pods_back() {
    let here = namespace!(OwnCluster);
    let app = App::new("Deployment", "web");
    here.deploy(&app);
    let (containers, mut sync) = (here.container_ids(&app), SMALL.template_patch());
    sync["spec"]["paused"] = false.into();
    resize_while_held(&here, &app, sync).exits(1).says("Rolled back: ");
    here.assert_settled(&app, SMALL);
    assert_eq!(here.container_ids(&app), containers);
}

#[test]
fn an_api_outage_is_ridden_out() {
    let here = namespace!(OwnCluster);
    let app = App::new("StatefulSet", "web");
    here.deploy(&app);
    let began = std::sync::OnceLock::new();
    let outage = move |request: &refit_testkit::Exchange| {
        if request.is_write() && request.path.ends_with("/resize") {
            began.get_or_init(std::time::Instant::now);
        }
        (began.get()?.elapsed().as_secs() < 12).then(|| refusal(503, "restarting"))
    };
    refit_behind(&here, &resize(&app, LARGE), outage).exits(0);
    here.assert_settled(&app, LARGE);
}

#[test]
fn a_rollback_that_is_refused_can_be_forced_to_let_go() {
    let here = namespace!(OwnCluster);
    let app = App::new("Deployment", "web");
    here.deploy(&app);
    here.kill_during_hold(&app, LARGE);
    let no_way_back = |request: &refit_testkit::Exchange| {
        let is_old_template = request.path.contains("/deployments/")
            && String::from_utf8_lossy(&request.body).contains("32Mi");
        is_old_template.then(|| refusal(403, "limits may only rise"))
    };
    refit_behind(&here, "abort --yes", no_way_back)
        .exits(1)
        .says("Unfinished: limits may only rise")
        .says("--force");
    refit_behind(&here, "abort --force --yes", no_way_back).exits(1).says("Rolled back in part");
    here.assert_settled(&app, LARGE);
}
