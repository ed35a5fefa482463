use refit_model::Kind;
use refit_model::plan::{Plan, Task};
use refit_model::resize::PodChange;
use refit_planner::resize::Options;
use serde_json::json;

use crate::fixture::{Fixture, actions, assert_works, burstable};

fn pods(plan: &Plan) -> &PodChange {
    let [Task::Resize(task)] = &plan.operations[0].tasks[..] else { panic!("expected one task") };
    task.pods().unwrap()
}

#[test]
fn a_workload_of_the_right_size_needs_no_task() {
    let plan = Fixture::new(&burstable()).plan("requests.cpu=0.1 limits.memory=0.25Gi");
    assert_works(&plan);
    assert!(plan.operations.is_empty());
}

#[test]
fn a_pod_that_has_drifted_is_resized_without_a_hold_and_remembered() {
    let mut fixture = Fixture::new(&burstable());
    fixture.object("web-1")["spec"]["containers"][0]["resources"]["requests"]["cpu"] = "70m".into();
    let plan = fixture.plan("requests.cpu=100m");
    assert_eq!(actions(&plan), ["resizePods"]);
    assert_eq!(pods(&plan).from.of("web-1").describe(), "app: cpu request 70m");
    assert_eq!(pods(&plan).from.of("web-0").describe(), "app: cpu request 100m");
}

#[test]
fn a_request_that_follows_its_limit_keeps_following_it() {
    let both = json!({"cpu": "100m", "memory": "128Mi"});
    let mut fixture = Fixture::new(&json!({"requests": both, "limits": both}));
    fixture.object("web")["spec"]["template"]["spec"]["containers"][0]["resources"] =
        json!({"limits": both});
    let plan = fixture.plan("limits.cpu=200m");
    assert_works(&plan);
    assert_eq!(pods(&plan).to.usual.describe(), "app: cpu request 200m, cpu limit 200m");
}

#[test]
fn a_canary_makes_two_stages() {
    let options = Options { canary: Some(1), soak_seconds: 120, ..Options::default() };
    let plan = Fixture::new(&burstable()).plan_with("limits.cpu=1", options);
    assert_eq!(
        actions(&plan),
        ["resizePods", "soak", "resizePods", "soak", "hold", "adopt", "release"]
    );
}

#[test]
fn single_pods_share_one_task() {
    let requests = ["web-0", "web-1"].map(|name| (Kind::Pod, name, "app", "limits.cpu=1"));
    assert_eq!(pods(&Fixture::new(&burstable()).plan_all(&requests, Options::default())).count, 2);
}

#[test]
fn an_oom_loop_does_not_block_and_is_checked_afterwards() {
    let mut fixture = Fixture::new(&burstable());
    let crashed = json!({"name": "app", "state": {"waiting": {}}, "lastState": {"terminated": {"reason": "OOMKilled"}}});
    fixture.object("web-0")["status"] = json!({"containerStatuses": [crashed]});
    let plan = fixture.plan("limits.memory=1Gi");
    assert_works(&plan);
    assert_eq!(actions(&plan).last(), Some(&"confirmRecovery"));
}
