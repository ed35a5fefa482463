//! Resizes during a rollout, under a partition, and after a change that is half done.

use refit_model::Kind;
use refit_model::plan::{Plan, Task};
use refit_model::resize::PodOutcome::{InPlace, Replaced, Unchanged};
use refit_planner::resize::Options;
use serde_json::{Value, json};

use crate::fixture::{
    ALLOW_RESTART, Fixture, actions, assert_works, burstable, codes, only, outcomes,
};

fn spec(image: &str, memory_limit: &str) -> Value {
    let resources = json!({"requests": {"memory": "16Mi"}, "limits": {"memory": memory_limit}});
    json!({"containers": [{"name": "app", "image": image, "resources": resources}]})
}

/// Deployment `api`, with two ready pods of `old`, and one of `new` that keeps being OOM-killed.
fn stuck(old: &Value, new: &Value) -> Fixture {
    let mut fixture = Fixture::new(&burstable());
    fixture.add_deployment("api", old, &["n1", "n1"]);
    fixture.object("api")["spec"]["template"]["spec"] = new.clone();
    let [mut set, mut pod] = ["api-abc", "api-abc-0"].map(|name| {
        serde_json::from_str::<Value>(&fixture.object(name).to_string().replace("abc", "def"))
            .unwrap()
    });
    set["spec"]["template"]["spec"] = new.clone();
    pod["spec"]["containers"] = new["containers"].clone();
    let crashed = json!({"name": "app", "state": {"waiting": {}}, "lastState": {"terminated": {"reason": "OOMKilled"}}});
    pod["status"] = json!({"containerStatuses": [crashed]});
    fixture.object("api-abc")["status"] = json!({"availableReplicas": 2});
    fixture.objects.extend([set, pod]);
    fixture
}

fn resize_api(fixture: &Fixture, amounts: &str) -> Plan {
    fixture.plan_all(&[(Kind::Deployment, "api", "app", amounts)], Options::default())
}

fn task(plan: &Plan) -> &refit_model::resize::Task {
    let [Task::Resize(task)] = &plan.operations[0].tasks[..] else { panic!("expected one task") };
    task
}

#[test]
fn a_release_that_is_stuck_on_oom_is_resized_and_followed_to_its_end() {
    let plan =
        resize_api(&stuck(&spec("v1", "128Mi"), &spec("v2", "128Mi")), "limits.memory=256Mi");
    assert_works(&plan);
    assert_eq!(outcomes(&plan), [Replaced, Replaced, InPlace]);
    assert_eq!(
        actions(&plan),
        ["resizePods", "hold", "adopt", "release", "confirmRecovery", "followRollout"]
    );
    assert!(task(&plan).takeover().unwrap().replica_sets.keys().eq(["api-def"]));
    assert_eq!(task(&plan).pods().unwrap().count, 3);
}

#[test]
fn the_pods_that_still_serve_an_outgoing_release_never_shrink() {
    let plan = resize_api(&stuck(&spec("v1", "1Gi"), &spec("v2", "128Mi")), "limits.memory=256Mi");
    assert_works(&plan);
    assert!(task(&plan).pods().unwrap().to.of("api-abc-0").is_empty());
    assert_eq!(task(&plan).pods().unwrap().count, 1);
}

#[test]
fn a_rollout_of_a_size_alone_keeps_the_pods_that_are_available() {
    let fixture = stuck(&spec("v1", "128Mi"), &spec("v1", "32Mi"));
    assert_eq!(
        outcomes(&resize_api(&fixture, "limits.memory=256Mi")),
        [InPlace, InPlace, Replaced]
    );
    assert_eq!(
        outcomes(&resize_api(&fixture, "limits.memory=128Mi")),
        [Unchanged, Unchanged, Replaced]
    );
}

#[test]
fn a_paused_template_that_has_the_size_is_taken_over() {
    let mut fixture = Fixture::new(&burstable());
    fixture.add_deployment("api", &spec("v1", "128Mi"), &["n1"]);
    fixture.object("api")["spec"]["template"]["spec"] = spec("v1", "256Mi");
    fixture.object("api")["spec"]["paused"] = true.into();
    let plan = resize_api(&fixture, "limits.memory=256Mi");
    assert_eq!(actions(&plan), ["resizePods", "hold", "adopt", "release"]);
    assert!(plan.findings.warnings.is_empty());

    // Resized by hand, its pod still has to be adopted.
    fixture.object("api-abc-0")["spec"]["containers"] = spec("v1", "256Mi")["containers"].take();
    assert!(actions(&resize_api(&fixture, "limits.memory=256Mi")).contains(&"adopt"));

    fixture.object("api")["spec"]["template"]["spec"] = spec("v2", "256Mi");
    assert!(resize_api(&fixture, "limits.memory=256Mi").operations.is_empty());
}

fn partitioned() -> Fixture {
    let mut fixture = Fixture::new(&burstable());
    fixture.object("web")["spec"]["updateStrategy"] = json!({"rollingUpdate": {"partition": 1}});
    fixture
}

#[test]
fn a_partition_does_not_keep_a_resize_from_any_pod() {
    let mut fixture = partitioned();
    let plan = fixture.plan("requests.cpu=200m");
    assert_eq!((outcomes(&plan), codes(&plan.findings.warnings)), (vec![InPlace, InPlace], vec![]));

    fixture.object("web-0")["metadata"]["labels"]["controller-revision-hash"] = "r0".into();
    let plan = fixture.plan("requests.cpu=50m");
    assert_eq!(outcomes(&plan), [InPlace, InPlace]);
    assert!(
        only(&plan.findings.warnings)
            .starts_with("Partitioned: partition 1 keeps pods on an older")
    );
}

#[test]
fn a_partition_blocks_a_rollout_that_it_would_stop_halfway() {
    let plan = partitioned().version("v1.33.4").plan_with("limits.memory=200Mi", ALLOW_RESTART);
    assert_eq!(codes(&plan.findings.blockers), ["Partitioned"]);
}

#[test]
fn a_resize_that_the_kubelet_has_put_off_is_not_taken_for_done() {
    let mut fixture = Fixture::new(&json!({"requests": {"cpu": "1500m"}}));
    let pod = fixture.object("web-1");
    pod["status"]["conditions"] =
        json!([{"type": "PodResizePending", "status": "True", "reason": "Deferred"}]);
    pod["status"]["containerStatuses"][0]["allocatedResources"] = json!({"cpu": "100m"});
    assert_eq!(codes(&fixture.plan("requests.cpu=1500m").findings.blockers), ["NodeRoom"]);
}
