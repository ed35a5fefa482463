//! An application runs out of memory at night, and the morning shift wants to know what was done.

use refit_testkit::{App, Namespace, eventually};
use serde_json::{Value, json};

use super::{limit_in, undisturbed_and_killed};
use crate::fixture::{KINDS, Refit, SMALL, Size, TIMEOUT};
use crate::intercept::delete_leases;
use crate::kill::killed_on;
use crate::kubelet::start_oom_loop;
use crate::operator::OperatorChecks;

const ENOUGH: Size = Size { memory_limit: 160, ..SMALL };
const HUNGRY: &str = "dd if=/dev/zero of=/dev/null bs=64M count=1 || exit 137; httpd -p 8080";

fn serving(kind: &'static str, script: &str) -> App {
    let probe = json!({"tcpSocket": {"port": 8080}, "periodSeconds": 1});
    App::new(kind, "web").running(script).container(json!({"readinessProbe": probe}))
}

fn give(app: &App, memory: &str) -> String {
    format!("resize {} --limits memory={memory} --yes", app.target())
}

fn await_oom_kill(here: &Namespace, app: &App) {
    eventually("a pod that is killed again and again", TIMEOUT, || {
        let is_looping = |pod: &Value| {
            let status = &pod["status"]["containerStatuses"][0];
            status["restartCount"].as_u64() > Some(0) && status["state"]["running"].is_null()
        };
        here.pods(app).values().any(is_looping).then_some(())
    });
}

/// Deploys a release that fits its limit, and then one that does not.
fn start_stuck_rollout(here: &Namespace, kind: &'static str) -> App {
    here.deploy(&serving(kind, "httpd -p 8080"));
    let release = serving(kind, HUNGRY);
    here.patch(
        &release,
        &json!({"spec": {"template": here.manifest(&release)["spec"]["template"]}}),
    );
    await_oom_kill(here, &release);
    release
}

/// refit's success means that there is nothing left to wait for.
fn assert_released(here: &Namespace, app: &App) {
    let pods = here.pods(app);
    assert_eq!(pods.len(), 2);
    for (name, pod) in pods {
        assert!(pod["spec"]["containers"][0]["command"].to_string().contains("bs=64M"), "{name}");
        assert_eq!(pod["status"]["containerStatuses"][0]["ready"], true, "{name}");
    }
    here.assert_settled(app, ENOUGH);
    here.assert_cgroup_limits(app, ENOUGH);
}

#[test]
fn a_running_or_crash_looping_application_ends_up_healthy_and_leaves_a_trail() {
    cluster!(OwnCluster).each([false, true], |here, is_crashing| {
        let app = if is_crashing {
            start_oom_loop(here, "Deployment", None)
        } else {
            let app = App::new("Deployment", "web");
            here.deploy(&app);
            app
        };
        let containers = here.container_ids(&app);
        let night_shift = "--as alice --as-group system:masters -o json";
        let run = here.refit(&format!("{} {night_shift}", give(&app, "160Mi")));
        let id = run.exits(0).json()["operations"][0]["id"].as_str().unwrap().to_owned();
        here.assert_settled(&app, ENOUGH);
        assert!(is_crashing || here.container_ids(&app) == containers);

        let (event, change) =
            (here.await_event(&app.name, "Resized"), "app: memory limit 32Mi -> 160Mi");
        assert!([change, "by alice", &id].iter().all(|part| event.contains(part)), "{event}");
        let status = || here.refit(&format!("status {id}"));
        status().exits(0).says("alice").says(&format!("{change}; still in effect"));

        here.kubectl(&format!("set resources {} --limits memory=200Mi", app.target()), "");
        status().says("done, since changed");
        here.patch(&app, &SMALL.template_patch());
        here.refit("status").says("done, since reverted");
        let shown = here.refit("status -o json").json()["operations"][0].take();
        assert_eq!(
            (&shown["user"], &shown["changes"][0]["state"]),
            (&json!("alice"), &json!("reverted"))
        );
        assert_eq!(shown["changes"][0]["fields"][0]["from"], "32Mi");
    });
}

#[test]
fn a_rollout_that_is_stuck_on_oom_finishes() {
    cluster!(OwnCluster).each(KINDS, |here, kind| {
        let app = start_stuck_rollout(here, kind);
        if kind == "StatefulSet" {
            let manifest = here.manifest(&app.clone().resources(ENOUGH.resources()));
            here.pipe(&manifest.to_string(), "apply -f - --yes").exits(0).says(": rolled out");
        } else {
            here.refit(&give(&app, "160Mi")).exits(0).says(": rolled out");
        }
        assert_released(here, &app);
    });
}

#[test]
fn a_size_that_is_still_too_small_is_reported_and_can_be_raised_again() {
    let here = namespace!(OwnCluster);
    let app = start_stuck_rollout(&here, "Deployment");
    here.refit(&give(&app, "40Mi")).exits(1).says("Done, with problems").says("it may need more");
    await_oom_kill(&here, &app);
    here.refit(&give(&app, "160Mi")).exits(0);
    assert_released(&here, &app);
}

#[test]
fn a_rollout_of_too_small_a_size_ends_with_the_pods_that_were_serving() {
    let here = namespace!(OwnCluster);
    let app =
        serving("Deployment", HUNGRY).resources(Size { memory_limit: 128, ..SMALL }.resources());
    here.deploy(&app);
    let containers = here.container_ids(&app);
    here.patch(&app, &SMALL.template_patch());
    await_oom_kill(&here, &app);
    here.refit(&give(&app, "160Mi")).exits(0);
    assert_released(&here, &app);
    assert_eq!(here.container_ids(&app), containers);
}

#[test]
fn a_pod_that_crashes_at_the_old_size_after_the_plan_is_rescued_too() {
    let here = namespace!(OwnCluster);
    let app = start_stuck_rollout(&here, "Deployment");
    killed_on(&here, &give(&app, "160Mi"), |request| request.path.ends_with("/resize"));
    delete_leases(&here);
    let is_released = |pod: &Value| pod["spec"].to_string().contains("bs=64M");
    for (name, _) in here.pods(&app).iter().filter(|(_, pod)| is_released(pod)) {
        here.cluster.api().delete(&here.path("Pod", name));
    }
    await_oom_kill(&here, &app);
    here.refit("resume --yes").exits(0);
    assert_released(&here, &app);
}

#[test]
fn the_rescue_of_a_stuck_rollout_survives_a_kill() {
    let prepare = |here: &Namespace| {
        let app = start_stuck_rollout(here, "Deployment");
        (give(&app, "160Mi"), app)
    };
    undisturbed_and_killed(cluster!(OwnCluster), prepare, |here, app, is_done| {
        if is_done {
            return assert_released(here, &app);
        }
        let deployment = here.get(&app);
        assert_ne!(deployment["spec"]["paused"], true);
        for object in here.list("ReplicaSet", "").iter().chain([&deployment]) {
            assert_eq!(limit_in(&object["spec"]["template"]["spec"], "memory"), "32Mi");
        }
    });
}
