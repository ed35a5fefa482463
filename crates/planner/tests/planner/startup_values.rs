//! Values that a pod fixes at its start, and how `--allow-restart` renews them.

use refit_model::resize::{Method, PodOutcome};
use serde_json::{Value, json};

use crate::fixture::{ALLOW_RESTART, Fixture, actions, burstable, methods, only, outcomes};

fn with_variable(variable: &Value) -> Fixture {
    let app = json!({"name": "app", "env": [variable], "resources": burstable()});
    Fixture::with_pod_spec(&json!({"containers": [app]}))
}

fn from_limit() -> Value {
    json!({"name": "GOMEMLIMIT", "valueFrom": {"resourceFieldRef": {"resource": "limits.memory"}}})
}

#[test]
fn only_a_value_that_follows_the_limit_is_worth_a_restart() {
    for (variable, expected) in [
        (from_limit(), Method::Rollout),
        (json!({"name": "JAVA_OPTS", "value": "-XX:MaxRAMPercentage=75"}), Method::Rollout),
        (json!({"name": "JAVA_OPTS", "value": "-Xmx64m"}), Method::InPlace),
        (json!({"name": "GOMEMLIMIT", "value": "200MiB"}), Method::InPlace),
    ] {
        let plan = with_variable(&variable).plan_with("limits.memory=1Gi", ALLOW_RESTART);
        assert_eq!(methods(&plan), [expected], "{variable}");
        if expected == Method::InPlace {
            assert!(only(&plan.findings.warnings).ends_with("change the setting too"));
        }
    }
}

#[test]
fn where_no_rollout_would_reach_the_pods_they_are_evicted() {
    for strategy in [json!({"type": "OnDelete"}), json!({"rollingUpdate": {"partition": 2}})] {
        let mut fixture = with_variable(&from_limit());
        fixture.object("web")["spec"]["updateStrategy"] = strategy;
        assert_eq!(outcomes(&fixture.plan("limits.memory=1Gi")), [PodOutcome::InPlace; 2]);
        let plan = fixture.plan_with("limits.memory=1Gi", ALLOW_RESTART);
        assert_eq!(outcomes(&plan), [PodOutcome::Replaced; 2]);
        assert_eq!(actions(&plan), ["resizePods", "hold", "adopt", "release", "restartPods"]);
    }
}
