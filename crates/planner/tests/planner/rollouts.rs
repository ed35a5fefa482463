use refit_model::Kind;
use refit_model::plan::Plan;
use serde_json::{Value, json};

use crate::fixture::{ALLOW_RESTART, Fixture, assert_works, codes, only};

/// With no resources the pods are BestEffort, so any request takes a rollout.
fn unsized_pod(mut more: Value) -> Value {
    more["containers"] = json!([{"name": "app"}]);
    more
}

fn roll(fixture: &Fixture, cpu: &str) -> Plan {
    fixture.plan_all(
        &[(Kind::Deployment, "web", "app", &format!("requests.cpu={cpu}"))],
        ALLOW_RESTART,
    )
}

fn three_nodes() -> Fixture {
    let mut fixture = Fixture::empty();
    fixture.add_node("a", json!({})).add_node("b", json!({})).add_node("c", json!({}));
    fixture
}

#[test]
fn a_rollout_is_blocked_where_it_would_run_out_of_room() {
    let mut fixture = three_nodes();
    fixture.add_deployment("web", &unsized_pod(json!({})), &["a", "a", "b", "c"]);
    assert_works(&roll(&fixture, "1"));
    assert!(
        only(&roll(&fixture, "1100m").findings.blockers)
            .contains("would stop after 3 of 4 pods: 0/3 nodes are available: 3 Insufficient cpu")
    );
}

#[test]
fn a_surge_needs_a_node_that_an_old_pod_does_not_forbid() {
    let apart = json!([{"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"app": "web"}}}]);
    let spec = unsized_pod(
        json!({"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": apart}}}),
    );
    let mut fixture = three_nodes();
    fixture.add_deployment("web", &spec, &["a", "b", "c"]);
    assert_eq!(codes(&roll(&fixture, "100m").findings.blockers), ["RolloutStuck"]);
    fixture.object("web")["spec"]["strategy"] = json!({"rollingUpdate": {"maxUnavailable": 1}});
    assert_works(&roll(&fixture, "100m"));
}

#[test]
fn counting_old_pods_can_leave_a_skew_that_match_label_keys_prevents() {
    let plan = |keys: &[&str]| {
        let spread = json!([{
            "topologyKey": "kubernetes.io/hostname", "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule",
            "labelSelector": {"matchLabels": {"app": "web"}}, "matchLabelKeys": keys,
        }]);
        roll(
            three_nodes().add_deployment(
                "web",
                &unsized_pod(json!({"topologySpreadConstraints": spread})),
                &["a", "a", "b", "b", "c"],
            ),
            "100m",
        )
    };
    let warnings = plan(&[]).findings.warnings;
    assert_eq!(codes(&warnings), ["QosChange", "Skew"]);
    assert!(warnings[1].message.contains("a skew of 3"), "{}", warnings[1].message);
    assert!(warnings[1].fix.contains("matchLabelKeys: [pod-template-hash]"));
    assert_eq!(codes(&plan(&["pod-template-hash"]).findings.warnings), ["QosChange"]);
}

#[test]
fn a_spread_stateful_set_with_volumes_does_not_restart_while_it_scales_up() {
    let spread =
        json!([{"topologyKey": "zone", "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}]);
    let volumes = json!([{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]);
    let mut fixture = Fixture::with_pod_spec(&unsized_pod(
        json!({"topologySpreadConstraints": spread, "volumes": volumes}),
    ));
    fixture.object("web")["spec"]["replicas"] = 5.into();
    assert!(
        codes(&fixture.plan_with("requests.cpu=100m", ALLOW_RESTART).findings.blockers)
            .contains(&"ScalingUp")
    );
}

#[test]
fn unread_nodes_or_another_scheduler_make_a_rollout_unknown() {
    let mut fixture = three_nodes();
    fixture.add_deployment("web", &unsized_pod(json!({"schedulerName": "volcano"})), &["a"]);
    assert!(only(&roll(&fixture, "1").findings.unknowns).contains("scheduler volcano"));
    fixture.info.all_namespaces = false;
    assert!(only(&roll(&fixture, "1").findings.unknowns).contains("other namespaces"));
}

#[test]
fn a_spread_stateful_set_does_not_restart_while_a_replica_is_down() {
    let spread =
        json!([{"topologyKey": "zone", "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}]);
    let volumes = json!([{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]);
    let mut fixture = Fixture::with_pod_spec(&unsized_pod(
        json!({"topologySpreadConstraints": spread, "volumes": volumes}),
    ));
    let is_refused = |fixture: &Fixture| {
        codes(&fixture.plan_with("requests.cpu=100m", ALLOW_RESTART).findings.blockers)
            .contains(&"ScalingUp")
    };
    assert!(!is_refused(&fixture));
    fixture.objects.retain(|object| object["metadata"]["name"] != "web-1");
    assert!(is_refused(&fixture));
}

#[test]
fn a_rollout_that_depends_on_which_pod_goes_first_leaves_the_verdict_open() {
    // Only the pod on `b` frees a place for a new one.
    let mut fixture = three_nodes();
    let apart = json!([{"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"app": "web"}}}]);
    let rule =
        json!({"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": apart}});
    fixture.object("a")["spec"]["unschedulable"] = true.into();
    fixture.add_deployment("web", &unsized_pod(json!({"affinity": rule})), &["a", "b"]);
    let plan = roll(&fixture, "100m");
    assert_eq!(codes(&plan.findings.unknowns), ["TightFit"], "{:#?}", plan.findings);
}
