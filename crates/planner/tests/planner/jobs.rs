use refit_model::Kind;
use refit_model::plan::Plan;
use refit_model::resize::Method;
use refit_planner::resize::Options;
use serde_json::{Value, json};

use crate::fixture::{Fixture, actions, asking, assert_works, burstable, codes, methods, only};

fn job_spec() -> Value {
    json!({"template": {"spec": asking("100m", json!({}))}})
}

fn with_job(is_suspended: bool, status: &Value) -> Fixture {
    let (mut fixture, mut spec) = (Fixture::new(&burstable()), job_spec());
    spec["suspend"] = is_suspended.into();
    fixture.add(Kind::Job, "report", json!({"spec": spec, "status": status}));
    fixture
}

fn add_pod_of(fixture: &mut Fixture, job: &str) {
    let owner = json!({"apiVersion": "batch/v1", "kind": "Job", "name": job, "controller": true});
    let spec = asking("100m", json!({"nodeName": "n1"}));
    fixture.add(
        Kind::Pod,
        "worker",
        json!({"metadata": {"ownerReferences": [owner]}, "spec": spec}),
    );
}

fn resize(fixture: &Fixture, kind: Kind, amounts: &str) -> Plan {
    fixture.plan_all(&[(kind, "report", "app", amounts)], Options::default())
}

#[test]
fn a_cron_job_gets_a_new_template_and_its_running_job_is_named() {
    let mut fixture = Fixture::new(&burstable());
    let cron_job =
        json!({"spec": {"jobTemplate": {"spec": job_spec()}}, "status": {"active": [{}]}});
    fixture.add(Kind::CronJob, "report", cron_job);
    add_pod_of(&mut fixture, "report-29000000");
    let plan = resize(&fixture, Kind::CronJob, "requests.cpu=+50%");
    assert_works(&plan);
    assert_eq!((methods(&plan), actions(&plan)), (vec![Method::Template], vec!["setTemplate"]));
    let manifest = plan.changes[0].manifest().unwrap().to_string();
    assert!(manifest.contains("jobTemplate:") && manifest.contains("cpu: 150m"), "{manifest}");
    assert!(only(&plan.findings.warnings).contains("job/report-29000000 is already running"));

    let invalid = resize(&fixture, Kind::CronJob, "limits.cpu=50m");
    assert_eq!(codes(&invalid.findings.blockers), ["RequestAboveLimit"]);
}

#[test]
fn a_suspended_job_can_change_from_1_36() {
    let on = |version, status| {
        resize(&with_job(true, &status).version(version), Kind::Job, "requests.cpu=1")
    };
    assert!(
        only(&on("v1.34.3", json!({"succeeded": 2})).findings.blockers)
            .contains("repeats the work of 2")
    );
    assert!(only(&on("v1.35.0", json!({})).findings.unknowns).contains("feature gate"));
    assert!(
        only(&on("v1.36.0", json!({"active": 1})).findings.blockers)
            .contains("its pods have stopped")
    );
    let plan = on("v1.36.0", json!({}));
    assert_works(&plan);
    assert_eq!(actions(&plan), ["setTemplate"]);
}

#[test]
fn a_running_job_has_its_pods_resized_in_place() {
    let mut fixture = with_job(false, &json!({}));
    let blockers = resize(&fixture, Kind::Job, "requests.cpu=200m").findings.blockers;
    assert_eq!(codes(&blockers), ["JobTemplateImmutable"]);

    add_pod_of(&mut fixture, "report");
    let plan = resize(&fixture, Kind::Job, "requests.cpu=200m");
    assert_eq!(
        (actions(&plan), codes(&plan.findings.warnings)),
        (vec!["resizePods"], vec!["NotPersistent"])
    );
    assert!(plan.changes[0].manifest().is_none());
}

#[test]
fn a_finished_job_is_refused() {
    let fixture = with_job(false, &json!({"conditions": [{"type": "Failed", "status": "True"}]}));
    assert_eq!(
        codes(&resize(&fixture, Kind::Job, "requests.cpu=1").findings.blockers),
        ["Finished"]
    );
}
