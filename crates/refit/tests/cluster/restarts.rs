//! Canaries, container restarts and ordinary rollouts.

use std::sync::{Arc, Mutex};

use refit_testkit::{App, Namespace, eventually};
use serde_json::{Value, json};

use crate::fixture::{LARGE, Refit, SMALL, TIMEOUT, resize};
use crate::intercept::refit_behind;

/// Reads the container's CPU quota, on either version of cgroups.
const IS_LARGE: &str =
    "cat /sys/fs/cgroup/cpu.max /sys/fs/cgroup/cpu/cpu.cfs_quota_us 2>/dev/null | grep -q ^20000";

fn large_pods(pods: &Value) -> usize {
    let pods = pods["items"].as_array().unwrap().iter();
    pods.filter(|pod| pod["spec"]["containers"][0]["resources"] == LARGE.resources()).count()
}

/// Runs refit, and returns what `observe` made of the pods just before each of its pod resizes.
fn observed<T: Send + Clone + 'static>(
    here: &Namespace,
    arguments: &str,
    observe: impl Fn(&Value) -> T + Send + Sync + 'static,
) -> (crate::run::Run, Vec<T>) {
    let seen = Arc::new(Mutex::new(Vec::new()));
    let (api, pods, log) = (here.cluster.api().clone(), here.path("Pod", ""), seen.clone());
    let run = refit_behind(here, arguments, move |request| {
        if request.is_write() && request.path.ends_with("/resize") {
            log.lock().unwrap().push(observe(&api.get(&pods)));
        }
        None
    });
    (run, seen.lock().unwrap().clone())
}

#[test]
fn a_healthy_canary_is_followed_by_the_rest() {
    let here = namespace!(OwnCluster);
    let app = App::new("Deployment", "web").replicas(3);
    here.deploy(&app);
    let containers = here.container_ids(&app);
    let (run, large) =
        observed(&here, &format!("{} --canary 1 --soak 3s", resize(&app, LARGE)), large_pods);
    run.exits(0).says("resize 1 canary pod").says("resize the other 2 pods");
    assert!(large[0] == 0 && large[1..].iter().all(|count| *count >= 1), "{large:?}");
    here.assert_settled(&app, LARGE);
    assert_eq!(here.container_ids(&app), containers);
}

#[test]
fn a_harmed_canary_rolls_back_before_the_rest_is_touched() {
    // Only once, however slow the rollback is.
    let once_large = |act: &str| {
        format!("{{ {IS_LARGE}; }} || {{ until {IS_LARGE}; do sleep 1; done; sleep 4; {act}; }}")
    };
    let probe = json!({"exec": {"command": ["sh", "-c", format!("! {{ {IS_LARGE}; }}")]}, "periodSeconds": 2, "timeoutSeconds": 20, "failureThreshold": 2});
    let app = || App::new("Deployment", "web");
    let cases = [
        ("lost its readiness", app().container(json!({"readinessProbe": probe}))),
        ("had a container stop", app().running(&once_large("exit 1"))),
        (
            "was OOM-killed",
            app().running(&once_large("exec dd if=/dev/zero of=/dev/null bs=200M count=1")),
        ),
    ];
    cluster!(OwnCluster).each(0..cases.len(), |here, index| {
        let (harm, app) = &cases[index];
        here.deploy(app);
        let pods: Vec<_> = here.pods(app).into_keys().collect();
        let (run, large) =
            observed(here, &format!("{} --canary 1 --soak 3m", resize(app, LARGE)), large_pods);
        run.exits(1).says(&format!("Rolled back: pod {} {harm}", pods[0]));
        assert_eq!(large, [0, 1], "one pod there, and the same pod back");
        here.assert_settled(app, SMALL);
        assert_eq!(here.pods(app).into_keys().collect::<Vec<_>>(), pods);
    });
}

fn restarting(kind: &'static str) -> App {
    App::new(kind, "web").running("sleep 2; httpd -p 8080").container(json!({
        "resizePolicy": [{"resourceName": "memory", "restartPolicy": "RestartContainer"}],
        "readinessProbe": {"tcpSocket": {"port": 8080}, "periodSeconds": 1},
    }))
}

#[test]
fn containers_that_must_restart_go_one_at_a_time() {
    let here = namespace!(OwnCluster);
    let app = restarting("Deployment").replicas(3);
    here.deploy(&app);
    let names: Vec<_> = here.pods(&app).into_keys().collect();
    here.refit(&resize(&app, LARGE)).exits(3).says("add --allow-restart");

    let state = |pods: &Value| {
        let statuses = || {
            pods["items"]
                .as_array()
                .unwrap()
                .iter()
                .map(|pod| &pod["status"]["containerStatuses"][0])
        };
        (
            statuses().filter(|status| status["ready"] == true).count(),
            statuses().filter(|status| status["restartCount"] == 1).count(),
        )
    };
    let (run, states) = observed(&here, &format!("{} --allow-restart", resize(&app, LARGE)), state);
    run.exits(0);
    assert_eq!(states, [(3, 0), (3, 1), (3, 2)], "(ready, restarted) before each resize");
    here.assert_settled(&app, LARGE);
    here.assert_cgroup_limits(&app, LARGE);
    assert_eq!(here.pods(&app).into_keys().collect::<Vec<_>>(), names);
}

#[test]
fn a_restart_waits_for_its_disruption_budget() {
    let here = namespace!();
    let app = restarting("StatefulSet");
    here.deploy(&app);
    let containers = here.container_ids(&app);
    let budget = here.path("PodDisruptionBudget", "two");
    let expecting = |pods: usize| {
        eventually("the budget's count", TIMEOUT, || {
            (here.cluster.api().get(&budget)["status"]["expectedPods"] == pods).then_some(())
        })
    };
    here.add("PodDisruptionBudget", "two", json!({"spec": {"minAvailable": 2, "selector": {}}}));
    expecting(2);
    let command = format!("{} --allow-restart", resize(&app, LARGE));
    here.refit(&command).exits(3).says("never allows a disruption");

    // A third pod that is not ready could lift the budget, but does not yet.
    let spare = App::new("Pod", "spare").container(json!({"readinessProbe": {"exec": {"command": ["test", "-e", "/tmp/ready"]}, "periodSeconds": 2}}));
    here.submit(&spare);
    expecting(3);
    here.refit(&format!("{command} --timeout 25s"))
        .exits(1)
        .says("waiting for PodDisruptionBudget two");
    assert_eq!(here.container_ids(&app), containers);

    here.kubectl("wait pod/spare --for=jsonpath={.status.phase}=Running --timeout=3m", "");
    here.kubectl("exec spare -- touch /tmp/ready", "");
    here.refit(&command).exits(0);
    here.assert_settled(&app, LARGE);
}

#[test]
fn where_in_place_is_impossible_a_rollout_needs_the_flag() {
    cluster!().each(crate::fixture::KINDS, |here, kind| {
        let app = App::new(kind, "web").resources(json!({}));
        here.deploy(&app);
        let command = format!("{} --requests memory=8Mi", resize(&app, SMALL));
        here.refit(&command).exits(3).says("from BestEffort to Burstable");
        here.refit(&format!("{command} --allow-restart")).exits(0).says("by an ordinary rollout");
        here.assert_settled(&app, SMALL);
    });
}

#[test]
fn a_rollout_that_does_not_finish_is_rolled_back() {
    cluster!().each(crate::fixture::KINDS, |here, kind| {
        let app = App::new(kind, "web")
            .resources(json!({}))
            .running(&format!("{IS_LARGE} || httpd -p 8080"))
            .container(
                json!({"readinessProbe": {"tcpSocket": {"port": 8080}, "periodSeconds": 1}}),
            );
        here.deploy(&app);
        here.refit(&format!("{} --allow-restart --timeout 15s", resize(&app, LARGE)))
            .exits(1)
            .says("Rolled back: timed out");
        here.await_ready(&app);
        assert!(here.pods(&app).values().all(|pod| pod["status"]["qosClass"] == "BestEffort"));
    });
}

#[test]
fn a_pod_that_is_down_is_rescued_before_the_budget_is_asked() {
    let here = namespace!();
    let app = restarting("StatefulSet")
        .spec(json!({"podManagementPolicy": "Parallel"}))
        .running(&format!("if [ $(hostname) = web-0 ] || {IS_LARGE}; then httpd -p 8080; fi"));
    here.add("PodDisruptionBudget", "one", json!({"spec": {"maxUnavailable": 1, "selector": {}}}));
    here.submit(&app);
    eventually("one pod ready and one only running", TIMEOUT, || {
        let statuses: Vec<_> = here
            .pods(&app)
            .into_values()
            .map(|pod| pod["status"]["containerStatuses"][0].clone())
            .collect();
        (statuses.len() == 2 && statuses[0]["ready"] == true && statuses[1]["started"] == true)
            .then_some(())
    });
    here.refit(&format!("{} --allow-restart --timeout 3m", resize(&app, LARGE))).exits(0);
    here.assert_settled(&app, LARGE);
}

#[test]
fn taking_back_a_restart_that_never_landed_restarts_nothing() {
    let here = namespace!(OwnCluster);
    let app = restarting("Deployment").replicas(1);
    here.deploy(&app);
    let containers = here.container_ids(&app);
    let oversize =
        "resize deploy/web --requests memory=900Gi --limits memory=900Gi --allow-restart --yes";
    refit_behind(&here, oversize, crate::intercept::hide_nodes)
        .exits(1)
        .says("Rolled back: ")
        .says("Infeasible");
    here.assert_settled(&app, SMALL);
    assert_eq!(here.container_ids(&app), containers);
}
