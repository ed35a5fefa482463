//! What autoscalers, LimitRanges, quotas and nodes allow.

use refit_advisor::sizes::Reason;
use refit_model::Resource::{Cpu, Memory};
use refit_model::{Code, Kind, ObjectRef};
use serde_json::json;

use crate::fixture::{Fixture, container, owner, steady, text, utilization, warnings, web};

fn moved_targets(fixture: &Fixture) -> Vec<String> {
    let changes = fixture.advice().workloads.remove(0).autoscalers;
    changes.iter().flat_map(|it| &it.targets).map(ToString::to_string).collect()
}

#[test]
fn an_hpa_scales_at_the_same_load() {
    for (percent, millicores, advised, moved) in [
        (20, 500, "550m 448Mi - -", "cpu target 20% -> 73%"),
        // It idles at its least replicas, and must still scale before a pod is starved.
        (40, 50, "890m 448Mi - -", "cpu target 40% -> 90%"),
        (150, 3000, "3150m 448Mi - -", "cpu target 150% -> 95%"),
    ] {
        let mut fixture = Fixture::new("2 448Mi - -").using(millicores, 400);
        fixture.add_hpa(&utilization("cpu", percent));
        assert_eq!(
            (fixture.advised().as_str(), moved_targets(&fixture)),
            (advised, vec![moved.to_owned()])
        );
    }
}

#[test]
fn a_request_stays_if_its_hpa_cannot_move() {
    let mut fixture = Fixture::new("2 4Gi - -").using(500, 400);
    fixture.add_hpa(&utilization("cpu", 20));
    fixture.object("scaler")["metadata"]["ownerReferences"] =
        owner("keda.sh/v1alpha1", "ScaledObject", "web");
    assert_eq!(fixture.advised(), "2 448Mi - -");
    assert!(fixture.app().has_reason(Cpu, Reason::Hpa) && moved_targets(&fixture).is_empty());
}

#[test]
fn a_target_that_is_an_amount_stays_within_reach() {
    let mut fixture = Fixture::new("4 608Mi 4 608Mi").using(100, 400);
    fixture.add_hpa(&json!({"resource": {"name": "cpu", "target": {"averageValue": "900m"}}}));
    assert_eq!(fixture.advised(), "1350m 608Mi 1350m 608Mi");
}

#[test]
fn an_hpa_scales_well_before_a_limit_is_reached() {
    for (present, resource, advised) in [
        ("2 608Mi 2 608Mi", "cpu", "1500m 608Mi 1500m 608Mi"),
        ("120m 4Gi - 8Gi", "memory", "120m 2304Mi - 3Gi"),
    ] {
        let mut fixture = Fixture::new(present).using(100, 400);
        fixture.add_hpa(&utilization(resource, 50));
        assert_eq!(fixture.advised(), advised);
    }
}

#[test]
fn no_request_is_added_that_would_wake_an_hpa() {
    let mut fixture = Fixture::new("- 448Mi - -").using(250, 400);
    fixture.add_hpa(&utilization("cpu", 50));
    assert_eq!(fixture.advised(), "- 448Mi - -");
    assert!(fixture.app().has_reason(Cpu, Reason::Hpa));
}

#[test]
fn a_vpa_keeps_what_it_manages() {
    let only_memory =
        json!({"containerPolicies": [{"containerName": "*", "controlledResources": ["memory"]}]});
    for (mode, policy, advised) in [
        ("Recreate", json!({}), "2 4Gi - -"),
        ("InPlaceOrRecreate", only_memory, "280m 4Gi - -"),
        ("Off", json!({}), "280m 448Mi - -"),
    ] {
        let mut fixture = Fixture::new("2 4Gi - -").using(250, 400);
        let spec = json!({
            "targetRef": {"kind": "Deployment", "name": "web"},
            "updatePolicy": {"updateMode": mode},
            "resourcePolicy": policy,
        });
        fixture.add(Kind::VerticalPodAutoscaler, "vpa", json!({"spec": spec}));
        assert_eq!(fixture.advised(), advised, "{mode}");
    }
}

#[test]
fn sizes_stay_within_a_limit_range() {
    for (item, advised) in [
        (json!({"type": "Container", "min": {"cpu": "500m", "memory": "1Gi"}}), "500m 1Gi 4 1Gi"),
        (json!({"type": "Container", "maxLimitRequestRatio": {"cpu": "4"}}), "1 448Mi 4 800Mi"),
        (json!({"type": "Pod", "min": {"memory": "2Gi"}}), "280m 2Gi 4 2Gi"),
        (json!({"type": "Pod", "maxLimitRequestRatio": {"cpu": "8"}}), "2 448Mi 4 800Mi"),
    ] {
        let mut fixture = Fixture::new("2 4Gi 4 8Gi").using(250, 400);
        fixture.add_range(&item);
        assert_eq!(fixture.advised(), advised, "{item}");
    }
}

#[test]
fn a_maximum_caps_growth_without_changing_the_class() {
    let capped = |present| {
        let mut fixture = Fixture::new(present).killed();
        fixture.add_range(&json!({"type": "Container", "max": {"memory": "1Gi"}}));
        fixture
    };
    assert_eq!(capped("1 512Mi 2 800Mi").advised(), "1 896Mi 2 1Gi");
    let at_the_maximum = capped("1 512Mi 1 1Gi");
    assert_eq!(at_the_maximum.advised(), "1 992Mi 1 1Gi");
    assert_eq!(warnings(&at_the_maximum.advice()), [Code::OomKilled]);
}

#[test]
fn a_default_that_would_follow_a_change_is_pinned() {
    let mut fixture = Fixture::new("100m 448Mi - 448Mi").using(80, 400);
    fixture.object("web")["spec"]["template"]["spec"]["containers"][0] =
        container("app", "100m - - 448Mi");
    let changes = fixture.advice().workloads.remove(0).changes;
    assert_eq!(changes.describe(), "app: memory request 448Mi, memory limit 800Mi");
}

#[test]
fn a_quota_gives_what_shrinking_frees_to_the_worst_risk() {
    let mut fixture = Fixture::new("100m 1Gi - 1Gi").killed();
    for (name, size, mebibytes) in
        [("hungry", "100m 1Gi - 1Gi", 1000), ("idle", "100m 1Gi - 1824Mi", 400)]
    {
        fixture.add_deployment(name, &json!({"containers": [container("app", size)]}));
        *fixture.usage.container_mut(ObjectRef { name: name.into(), ..web() }, "app") =
            steady(14, 80, mebibytes);
    }
    fixture.add_quota("limits.memory", "7744Mi", "7744Mi");
    let advice = fixture.advice();
    let advised: Vec<_> =
        advice.workloads.iter().map(|it| text(&it.containers[0].advised)).collect();
    assert_eq!(advised, ["100m 1Gi - 1Gi", "100m 448Mi - 800Mi", "100m 1152Mi - 2Gi"]);
    assert!(advice.workloads[0].containers[0].has_reason(Memory, Reason::Quota));
    assert_eq!(
        advice.findings.warnings[0].fix,
        "raise limits.memory in resourcequota/quota to 9792Mi"
    );
}

#[test]
fn a_pod_that_no_node_can_hold_is_said_to_be_so() {
    let mut fixture = Fixture::new("1 1Gi - -").using(3500, 400);
    fixture.object("n1")["status"]["allocatable"]["cpu"] = "4".into();
    assert_eq!(warnings(&fixture.advice()), []);

    let agent = json!({"containers": [container("agent", "500m - - -")]});
    fixture.add_pod("agent-x", &agent, &owner("apps/v1", "DaemonSet", "agent"));
    let tainted = json!({"taints": [{"key": "gpu", "effect": "NoSchedule"}]});
    fixture.add(
        Kind::Node,
        "big",
        json!({"spec": tainted, "status": {"allocatable": {"cpu": "64"}}}),
    );
    assert_eq!(warnings(&fixture.advice()), [Code::NodeCapacity]);
}
