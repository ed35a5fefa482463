use refit_model::Kind;
use refit_planner::drain::{self, AutoscalerRules};
use serde_json::{Value, json};

use crate::draining::with_nodes;
use crate::fixture::{Fixture, asking};

const SAFE_TO_EVICT: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict";

fn one_pod(cpu: &str, more: Value) -> Fixture {
    let mut fixture = with_nodes(&["a", "b"]);
    fixture.add_deployment("web", &asking(cpu, more), &["a"]);
    fixture
}

/// Why node `a` stays, with a star for what is no obstacle to refit.
fn reasons(fixture: &Fixture) -> Vec<String> {
    let rules = AutoscalerRules {
        utilization_percent: 50,
        skips_local_storage: true,
        skips_system_pods: true,
        system_pods_since: "2026-01-01T11:00:00Z".into(),
        pool_label: None,
    };
    let found =
        drain::removals(fixture.cluster(), &["a".into(), "b".into()].into(), &rules).unwrap();
    let (node, star) = (&found.nodes[0], |refit: Option<_>| refit.map_or("", |_| "*"));
    assert_eq!(node.removable, Some(node.reasons.is_empty()));
    node.reasons.iter().map(|reason| format!("{}{}", reason.code, star(reason.refit))).collect()
}

#[test]
fn a_node_stays_for_its_use_its_annotation_or_a_pod_with_no_place() {
    assert!(reasons(&one_pod("999m", json!({}))).is_empty());
    assert_eq!(reasons(&one_pod("1", json!({}))), ["NotUnderutilized*"]);
    assert!(reasons(&one_pod("2", json!({"priority": -11}))).is_empty());
    assert_eq!(
        reasons(&one_pod("1m", json!({"nodeSelector": {"zone": "a"}}))),
        ["NoPlaceToMovePods"]
    );

    let mut fixture = one_pod("1m", json!({}));
    fixture.object("a")["metadata"]["annotations"]["cluster-autoscaler.kubernetes.io/scale-down-disabled"] =
        "true".into();
    assert_eq!(reasons(&fixture), ["ScaleDownDisabledAnnotation*"]);
}

#[test]
fn a_node_with_gpus_is_judged_by_them_alone() {
    let mut fixture = one_pod("1500m", json!({}));
    fixture.object("a")["status"]["allocatable"]["nvidia.com/gpu"] = "2".into();
    assert!(reasons(&fixture).is_empty());
}

#[test]
fn each_pod_rule_applies_unless_the_pod_is_safe_to_evict() {
    let custom = json!([{"apiVersion": "example.com/v1", "kind": "Herd", "name": "web", "controller": true}]);
    let orphan = json!([{"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "gone", "controller": true}]);
    for (expected, part, key, value) in [
        ("NotReplicated", "metadata", "ownerReferences", json!([])),
        ("NotReplicated*", "metadata", "ownerReferences", custom),
        ("ControllerNotFound", "metadata", "ownerReferences", orphan),
        ("NotSafeToEvictAnnotation", "metadata", "annotations", json!({SAFE_TO_EVICT: "false"})),
        (
            "BlockedByOnCompletionPod",
            "metadata",
            "annotations",
            json!({SAFE_TO_EVICT: "on-completion"}),
        ),
        ("LocalStorageRequested*", "spec", "volumes", json!([{"name": "cache", "emptyDir": {}}])),
    ] {
        let mut fixture = one_pod("1m", json!({}));
        fixture.object("web-abc-0")[part][key] = value;
        assert_eq!(reasons(&fixture), [expected]);
        fixture.object("web-abc-0")["metadata"]["annotations"][SAFE_TO_EVICT] = "true".into();
        assert!(reasons(&fixture).is_empty(), "{expected}");
    }
    assert!(
        reasons(&one_pod(
            "1m",
            json!({"volumes": [{"name": "shm", "emptyDir": {"medium": "Memory"}}]})
        ))
        .is_empty()
    );
}

#[test]
fn a_system_pod_with_no_budget_holds_its_node_for_an_hour() {
    let mut fixture = one_pod("1m", json!({}));
    fixture
        .objects
        .iter_mut()
        .for_each(|object| object["metadata"]["namespace"] = "kube-system".into());
    fixture.object("web-abc-0")["metadata"]["creationTimestamp"] = "2026-01-01T11:30:00Z".into();
    assert_eq!(reasons(&fixture), ["UnmovableKubeSystemPod*"]);
    fixture.object("web-abc-0")["metadata"]["creationTimestamp"] = "2026-01-01T10:30:00Z".into();
    assert!(reasons(&fixture).is_empty());
}

#[test]
fn a_tight_budget_is_no_obstacle_to_a_pod_that_can_start_first() {
    let mut fixture = one_pod("1m", json!({}));
    fixture.add(
        Kind::PodDisruptionBudget,
        "tight",
        json!({"spec": {"minAvailable": 1, "selector": {"matchLabels": {"app": "web"}}}}),
    );
    assert_eq!(reasons(&fixture), ["NotEnoughPdb*"]);
    fixture.object("web")["spec"]["strategy"]["type"] = "Recreate".into();
    assert_eq!(reasons(&fixture), ["NotEnoughPdb"]);
}
