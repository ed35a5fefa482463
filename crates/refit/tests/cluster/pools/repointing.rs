//! Migrations of workloads that select their pool by name.

use refit_testkit::{App, Provider, Traffic};
use serde_json::{Value, json};

use super::fixture::PoolFixture;

pub(super) fn pinned(fixture: &PoolFixture, kind: &'static str, name: &str) -> App {
    let selector =
        json!({"nodeSelector": {"agentpool": fixture.old}, "terminationGracePeriodSeconds": 10});
    App::new(kind, name).web_server().pod(selector)
}

fn pod_spec(fixture: &PoolFixture, app: &App) -> Value {
    fixture.here.get(app)["spec"]["template"]["spec"].take()
}

#[test]
fn pinned_workloads_roll_onto_the_new_pool() {
    let cluster = elastic_cluster!();
    let fixture = PoolFixture::new(&cluster, Provider::Aks, 1);
    let web = pinned(&fixture, "Deployment", "web").replicas(2).pre_stop(5);
    let apps = [
        web,
        pinned(&fixture, "StatefulSet", "db").replicas(2),
        pinned(&fixture, "DaemonSet", "agent"),
    ];
    apps.iter().for_each(|app| fixture.here.deploy(app));
    let template = json!({"spec": pod_spec(&fixture, &apps[0])});
    let mut job = json!({"spec": {"template": template}});
    job["spec"]["template"]["spec"]["restartPolicy"] = "Never".into();
    let cron_job = json!({"spec": {"schedule": "0 0 1 1 *", "suspend": true, "jobTemplate": job}});
    fixture.here.add("CronJob", "yearly", cron_job);

    fixture.refit(&fixture.migration()).exits(3).says("cronjob/yearly").says("add --repoint");
    let traffic = Traffic::start(&fixture.here, &apps[0]);
    fixture.refit(&format!("{} --repoint", fixture.migration())).exits(0).says("add --write");
    traffic.stop().assert_all_served(50);
    for app in &apps {
        fixture.assert_has(&[&fixture.new], app);
        let spec = pod_spec(&fixture, app);
        assert_eq!(
            (&spec["nodeSelector"], &spec["affinity"]),
            (&json!({"agentpool": fixture.new}), &Value::Null)
        );
    }
    let selected = "get cronjob yearly -o jsonpath={..nodeSelector.agentpool}";
    assert_eq!(fixture.here.kubectl(selected, ""), fixture.new);
    fixture.here.kubectl("delete statefulsets,daemonsets --all", "");
}

#[test]
fn a_rollout_that_fails_on_the_new_pool_takes_everything_back() {
    let cluster = elastic_cluster!();
    let fixture = PoolFixture::new(&cluster, Provider::Aks, 1);
    let node = json!([{"name": "NODE", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}}]);
    let script = format!(
        "echo ok >/tmp/index.html; case $NODE in *{}*) ;; *) httpd -p 8080 -h /tmp; esac",
        fixture.new
    );
    let picky =
        pinned(&fixture, "Deployment", "picky").running(&script).container(json!({"env": node}));
    let apps =
        [pinned(&fixture, "DaemonSet", "agent"), pinned(&fixture, "Deployment", "easy"), picky];
    apps.iter().for_each(|app| fixture.here.deploy(app));
    fixture.here.patch(&apps[2], &json!({"spec": {"progressDeadlineSeconds": 8}}));
    let (before, containers) =
        (apps.each_ref().map(|app| pod_spec(&fixture, app)), fixture.here.container_ids(&apps[2]));

    let run = fixture.refit(&format!("{} --repoint", fixture.migration()));
    run.exits(1).says("made no progress").says("Rolled back");
    apps.iter().for_each(|app| fixture.assert_has(&[&fixture.old], app));
    assert_eq!(apps.each_ref().map(|app| pod_spec(&fixture, app)), before);
    assert_eq!(fixture.here.container_ids(&apps[2]), containers);
    fixture.here.kubectl("delete daemonsets --all", "");
}
