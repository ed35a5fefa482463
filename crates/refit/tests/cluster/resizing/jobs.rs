//! CronJobs and Jobs.

use std::process::Command;

use refit_testkit::{App, Namespace, eventually};
use serde_json::{Value, json};

use super::{limit_in, undisturbed_and_killed};
use crate::fixture::{LARGE, Refit, TIMEOUT};

fn worker() -> App {
    App::new("Deployment", "report").pod(json!({"restartPolicy": "Never"}))
}

fn job_spec(here: &Namespace) -> Value {
    json!({"template": here.manifest(&worker())["spec"]["template"]})
}

fn await_running(here: &Namespace) {
    eventually("the Job's pod", TIMEOUT, || {
        here.pods(&worker()).into_values().find(|pod| pod["status"]["phase"] == "Running")
    });
}

fn cron_job(here: &Namespace) -> Value {
    let spec =
        json!({"schedule": "0 0 1 1 *", "suspend": true, "jobTemplate": {"spec": job_spec(here)}});
    json!({"apiVersion": "batch/v1", "kind": "CronJob", "metadata": {"name": "report"}, "spec": spec})
}

fn cpu_limit_of_cron_job(here: &Namespace) -> Value {
    let stored = here.cluster.api().get(&here.path("CronJob", "report"));
    limit_in(&stored["spec"]["jobTemplate"]["spec"]["template"]["spec"], "cpu").clone()
}

#[test]
fn a_cron_job_is_resized_despite_a_kill_and_keeps_its_field_manager() {
    let prepare = |here: &Namespace| {
        here.kubectl("apply --server-side -f -", &cron_job(here).to_string());
        ("resize cronjob/report --limits cpu=+100m --yes".to_owned(), ())
    };
    undisturbed_and_killed(cluster!(OwnCluster), prepare, |here, (), is_done| {
        assert_eq!(cpu_limit_of_cron_job(here), if is_done { "200m" } else { "100m" });
        here.kubectl(
            "apply --server-side -f -",
            &cron_job(here).to_string().replace("100m", "300m"),
        );
    });
}

#[test]
fn a_cron_job_is_applied_and_undone_and_its_running_job_resized_in_place() {
    let here = namespace!(OwnCluster);
    here.add("CronJob", "report", cron_job(&here));
    here.pipe(&cron_job(&here).to_string().replace("100m", "150m"), "apply -f - --yes").exits(0);
    assert_eq!(cpu_limit_of_cron_job(&here), "150m");
    here.kubectl("create job now --from=cronjob/report", "");
    here.refit("undo --yes").exits(0);
    assert_eq!(cpu_limit_of_cron_job(&here), "100m");

    await_running(&here);
    let containers = here.container_ids(&worker());
    here.refit(&format!("resize job/now {} --yes", LARGE.flags())).exits(0).says("150m");
    here.assert_cgroup_limits(&worker(), LARGE);
    assert_eq!(here.container_ids(&worker()), containers);
}

#[test]
fn before_1_36_the_fix_for_a_suspended_job_gives_it_the_size() {
    let here = namespace!(OwnCluster);
    let mut spec = job_spec(&here);
    spec["suspend"] = true.into();
    here.add("Job", "report", json!({"spec": spec}));
    let command = format!("resize job/report {} --yes -o json", LARGE.flags());
    let plan = here.refit(&command).exits(3).json();

    let fix = plan["blockers"][0]["fix"].as_str().unwrap().split('`').nth(1).unwrap();
    let kubectl = std::path::PathBuf::from(here.cluster.kubectl().get_program());
    let mut shell = Command::new("/bin/sh");
    shell.env("PATH", kubectl.parent().unwrap()).env("KUBECONFIG", here.cluster.kubeconfig());
    let followed = shell.args(["-c", fix]).output().unwrap();
    assert!(followed.status.success(), "{fix}: {followed:?}");

    assert_eq!(here.refit(&command).exits(0).json()["changes"][0]["method"], "unchanged");
    here.cluster
        .api()
        .merge_patch(&here.path("Job", "report"), &json!({"spec": {"suspend": false}}));
    await_running(&here);
    here.assert_cgroup_limits(&worker(), LARGE);
}
