use refit_model::Kind;
use refit_model::plan::Plan;
use refit_planner::resize::Options;
use serde_json::{Value, json};

use crate::fixture::{ALLOW_RESTART, Fixture, actions, burstable, codes, only, resizes};

const ADJUST: Options = Options { adjust_hpa: true, allow_restart: false, ..ALLOW_RESTART };

/// Six replicas at the target of 60%, of a request of 100m.
fn scaled() -> Fixture {
    let cpu = |side: &str| json!([{"resource": {"name": "cpu", side: {"averageUtilization": 60}}}]);
    let hpa = json!({
        "spec": {
            "scaleTargetRef": {"kind": "StatefulSet", "name": "web"},
            "minReplicas": 2, "maxReplicas": 20, "metrics": cpu("target"),
        },
        "status": {"currentReplicas": 6, "currentMetrics": cpu("current")},
    });
    let mut fixture = Fixture::new(&burstable());
    fixture.add(Kind::HorizontalPodAutoscaler, "scaler", hpa);
    fixture
}

fn replicas_after(plan: &Plan) -> Option<u64> {
    resizes(plan).next().unwrap().autoscalers[0].replicas_after
}

fn push(list: &mut Value, item: Value) {
    list.as_array_mut().unwrap().push(item);
}

#[test]
fn the_count_follows_the_request_within_the_tolerance_and_the_bounds() {
    for (request, expected) in [("200m", 3), ("50m", 12), ("105m", 6), ("900m", 2), ("10m", 20)] {
        let plan = scaled().plan(&format!("requests.cpu={request}"));
        assert_eq!(replicas_after(&plan), Some(expected), "{request}");
    }
    assert_eq!(
        only(&scaled().plan("requests.cpu=200m").findings.warnings),
        "Hpa: HPA scaler aims at 60% of the cpu request, so at today's load it will go from 6 replicas to 3 \
         | to scale at the same load as now, add --adjust-hpa, or set its averageUtilization to 30"
    );
}

#[test]
fn other_metrics_and_the_behavior_hold_the_count_up() {
    let after = |fixture: &Fixture| replicas_after(&fixture.plan("requests.cpu=200m"));
    let mut fixture = scaled();
    let queue = |side: &str, amount: &str| json!({"external": {side: {"averageValue": amount}}});
    push(&mut fixture.object("scaler")["spec"]["metrics"], queue("target", "30"));
    assert_eq!(after(&fixture), Some(6), "it does not scale in while a metric is missing");
    push(&mut fixture.object("scaler")["status"]["currentMetrics"], queue("current", "24500m"));
    assert_eq!(after(&fixture), Some(5));
    fixture.object("scaler")["spec"]["behavior"] =
        json!({"scaleDown": {"selectPolicy": "Disabled"}});
    assert_eq!(after(&fixture), Some(6));
    fixture.object("scaler")["status"] = json!({});
    assert_eq!(after(&fixture), None);
}

#[test]
fn an_adjusted_target_keeps_the_count_and_never_makes_the_load_look_too_high() {
    let grown = scaled().plan_with("requests.cpu=200m", ADJUST);
    assert_eq!((replicas_after(&grown), codes(&grown.findings.warnings)), (Some(6), vec![]));
    assert_eq!(grown.steps().last().unwrap().description, "move its cpu target 60% -> 30%");
    assert_eq!(actions(&scaled().plan_with("requests.cpu=50m", ADJUST))[0], "setHpaTargets");

    let slow = scaled().plan_with("requests.cpu=50m", Options { soak_seconds: 600, ..ADJUST });
    assert_eq!(actions(&slow).last(), Some(&"setHpaTargets"));
}

#[test]
fn an_autoscaler_that_an_operator_makes_is_not_adjusted() {
    let mut fixture = scaled();
    fixture.object("scaler")["metadata"]["ownerReferences"] =
        json!([{"kind": "ScaledObject", "name": "web", "controller": true}]);
    assert!(!only(&fixture.plan("requests.cpu=200m").findings.warnings).contains("--adjust-hpa"));
    let blockers = fixture.plan_with("requests.cpu=200m", ADJUST).findings.blockers;
    assert!(only(&blockers).ends_with("make the change in scaledobject/web"));
}
