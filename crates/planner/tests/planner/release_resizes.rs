//! What Kubernetes 1.35 to 1.37 do differently in a resize and in a rollout.

use refit_model::Kind;
use refit_model::plan::Plan;
use serde_json::{Value, json};

use crate::draining::with_nodes;
use crate::fixture::{ALLOW_RESTART, Fixture, assert_works, burstable, codes, only};

/// `written` is the template's `spec.resources`, and `stored` what the API server made of it.
fn with_pod_level(version: &str, written: &Value, stored: &Value) -> Fixture {
    let spec =
        json!({"containers": [{"name": "app", "resources": burstable()}], "resources": written});
    let mut fixture = Fixture::with_pod_spec(&spec).version(version);
    for pod in ["web-0", "web-1"] {
        fixture.object(pod)["spec"]["resources"] = stored.clone();
    }
    fixture
}

fn has_downtime(plan: &Plan) -> bool {
    assert_works(plan);
    codes(&plan.findings.warnings).contains(&"Downtime")
}

#[test]
fn a_container_with_claims_is_resized_in_place_from_1_37() {
    let mut resources = burstable();
    resources["claims"] = json!([{"name": "gpu"}]);
    let plan = |version| Fixture::new(&resources).version(version).plan("requests.cpu=150m");
    assert_eq!(codes(&plan("v1.36.2").findings.blockers), ["ResourceClaims"]);
    assert_works(&plan("v1.37.0"));
}

#[test]
fn a_derived_pod_level_request_follows_its_containers_only_in_a_new_pod() {
    let limits = json!({"cpu": "2", "memory": "1Gi"});
    let stored = json!({"limits": limits, "requests": {"cpu": "100m", "memory": "128Mi"}});
    let fixture = with_pod_level("v1.36.2", &json!({"limits": limits}), &stored);
    for cpu in ["150m", "50m"] {
        let amounts = format!("requests.cpu={cpu}");
        assert_eq!(
            only(&fixture.plan(&amounts).findings.blockers),
            format!(
                "PodLevelResources: the pod's own cpu request 100m was derived from its containers, and \
                 only a new pod gets {cpu} | add --allow-restart for an ordinary rollout"
            )
        );
        assert_works(&fixture.plan_with(&amounts, ALLOW_RESTART));
    }
    assert_works(&fixture.plan("limits.memory=512Mi"));
    let above = fixture.plan_with("limits.memory=2Gi", ALLOW_RESTART);
    assert_eq!(codes(&above.findings.blockers), ["AbovePodLevel"]);
}

#[test]
fn a_derived_pod_level_limit_does_too() {
    let stored = json!({"requests": {"cpu": "500m", "memory": "128Mi"}, "limits": {"cpu": "2", "memory": "256Mi"}});
    let fixture = with_pod_level("v1.37.3", &json!({"requests": {"cpu": "500m"}}), &stored);
    assert_eq!(codes(&fixture.plan("limits.memory=1Gi").findings.blockers), ["PodLevelResources"]);
    assert_works(&fixture.plan_with("limits.memory=1Gi", ALLOW_RESTART));
    assert_works(&fixture.plan("requests.cpu=400m"));
}

#[test]
fn requests_stay_under_a_pod_level_limit() {
    let limits = json!({"limits": {"cpu": "1"}});
    let spec = json!({"containers": [{"name": "app"}], "resources": limits});
    let plan = Fixture::with_pod_spec(&spec).plan_with("requests.cpu=1500m", ALLOW_RESTART);
    assert!(
        only(&plan.findings.blockers).contains("cpu request 1500m is above the pod's own limit 1")
    );
}

#[test]
fn a_rollout_that_may_stop_every_pod_at_once_has_downtime() {
    let mut fixture = with_nodes(&["a"]).version("v1.37.3");
    let spec = json!({"containers": [{"name": "app"}]});
    fixture.add_workload("web", &spec, &["a"; 3]).add_deployment("api", &spec, &["a"; 3]);
    let at_most = |count: Value| json!({"rollingUpdate": {"maxUnavailable": count}});
    for (strategy, expected) in [
        (json!({"type": "Recreate"}), true),
        (at_most("100%".into()), true),
        (at_most(3.into()), true),
        (at_most("99%".into()), false),
        (json!({}), false),
    ] {
        fixture.object("web")["spec"]["updateStrategy"] = strategy.clone();
        fixture.object("api")["spec"]["strategy"] = strategy.clone();
        for (kind, name) in [(Kind::StatefulSet, "web"), (Kind::Deployment, "api")] {
            let plan = fixture.plan_all(&[(kind, name, "app", "requests.cpu=100m")], ALLOW_RESTART);
            assert_eq!(has_downtime(&plan), expected, "{kind} {strategy}");
        }
    }
}
