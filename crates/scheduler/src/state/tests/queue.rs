//! The order of attempts, what brings an unschedulable pod back, and what is reported meanwhile.

use super::*;

#[test]
fn pods_are_bound_by_priority_and_then_by_age() {
    let created = |name, year: u32| {
        pod(name, 1).with("metadata.creationTimestamp", format!("{year}-01-01T00:00:00Z"))
    };
    let urgent = created("urgent", 2026).priority(10);
    let mut harness =
        Harness::new(&[node("a", 8), created("new", 2025), created("old", 2024), urgent]);
    assert_eq!(harness.run(), ["bind urgent to a", "bind old to a", "bind new to a"]);
}

#[test]
fn an_urgent_pod_overtakes_a_backlog() {
    let mut harness = Harness::new(&[node("a", 100)]);
    (0..40).for_each(|index| harness.update(&pod(&format!("batch-{index}"), 1)));
    let limit = harness.run().len();
    assert!(limit < 40);

    harness.update(&pod("urgent", 1).priority(10));
    harness.finish_bind(BindResult::Bound);
    assert_eq!(harness.run()[limit - 1..], ["bind urgent to a"]);
}

#[test]
fn a_pod_that_fits_is_bound_in_the_first_step_behind_thousands_that_do_not() {
    let failed = json!([{"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}]);
    let mut harness = Harness::new(&[node("a", 1)]);
    for index in 0..2000 {
        let huge = pod(&format!("huge-{index}"), 2 + index).priority(10);
        harness.update(&huge.with("status.conditions", failed.clone()));
    }
    harness.update(&pod("small", 1));
    harness.step();
    assert_eq!(describe(&harness.in_flight[0]), "bind small to a");
}

#[test]
fn the_pods_of_other_schedulers_take_room_and_are_left_alone() {
    let foreign = |name| pod(name, 1).with("spec.schedulerName", "default-scheduler");
    let objects = [node("a", 2), foreign("running").on("a"), foreign("pending"), pod("ours", 2)];
    let mut harness = Harness::new(&objects);
    assert_eq!(harness.run(), NONE);
    assert_eq!(harness.events, ["ours: FailedScheduling"]);
}

#[test]
fn a_gated_pod_is_not_tried_until_its_last_gate_goes() {
    let gated = |gates: &[&str]| {
        let gates: Value = gates.iter().map(|name| json!({"name": name})).collect();
        pod("web", 1).with("spec.schedulingGates", gates)
    };
    let mut harness = Harness::new(&[gated(&["quota", "review"])]);
    harness.run();
    harness.update(&node("a", 1));
    harness.update(&gated(&["review"]));
    assert_eq!(harness.run_after(Duration::from_mins(10)), NONE);
    assert_eq!((harness.attempts("web"), harness.statuses.len(), harness.events.len()), (0, 0, 0));

    harness.update(&gated(&[]));
    assert_eq!(harness.run(), ["bind web to a"]);
}

#[test]
fn only_an_event_that_can_help_requeues_a_pod() {
    let roomy = || node("a", 4);
    let web = || pod("web", 2);
    let app = |pod: Value, name: &str| pod.with("metadata.labels.app", name);
    let db = || app(pod("db", 1), "db").on("a");
    let near_db = |affinity: &str| {
        let selector = json!({"matchLabels": {"app": "db"}});
        let term = json!({"labelSelector": selector, "topologyKey": "kubernetes.io/hostname"});
        let path =
            format!("spec.affinity.{affinity}.requiredDuringSchedulingIgnoredDuringExecution");
        web().with(&path, json!([term]))
    };
    let port = |pod: Value| {
        pod.with("spec.containers", json!([{"name": "app", "ports": [{"hostPort": 80}]}]))
    };
    let finished = |pod: Value| pod.with("status.phase", "Succeeded");
    let taints = json!([{"key": "gpu", "effect": "NoSchedule"}]);
    let cases = [
        ("cordon", vec![roomy().with("spec.unschedulable", true), web()], roomy()),
        ("taint", vec![roomy().with("spec.taints", taints), web()], roomy()),
        ("allocatable", vec![node("a", 1), web()], roomy()),
        ("own resize", vec![node("a", 1), web()], pod("web", 1)),
        ("pod deleted", vec![roomy(), pod("db", 3).on("a"), web()], finished(db())),
        ("pod resized", vec![roomy(), pod("db", 3).on("a"), web()], db()),
        ("host port", vec![roomy(), port(db()), port(web())], finished(db())),
        ("affinity", vec![roomy(), near_db("podAffinity")], db()),
        ("anti-affinity", vec![roomy(), db(), near_db("podAntiAffinity")], app(db(), "cache")),
        (
            "node selector",
            vec![roomy(), web().with("spec.nodeSelector.disk", "ssd")],
            roomy().with("metadata.labels.disk", "ssd"),
        ),
    ];
    for (case, objects, helpful) in cases {
        let mut harness = Harness::new(&objects);
        assert_eq!(harness.run(), NONE, "{case}");

        let irrelevant = [
            objects[0].clone().with("metadata.annotations.note", "changed"),
            pod("other", 0).on("a"),
            finished(pod("other", 0).on("a")),
            object(Kind::StorageClass, "fast").with("provisioner", "disks"),
            object(Kind::Service, "front").with("spec.selector.app", "front"),
        ];
        for object in &irrelevant {
            harness.update(object);
            harness.run_after(20 * SECOND);
            assert_eq!(harness.attempts("web"), 1, "{case}: requeued by {object}");
        }

        harness.update(&helpful);
        assert_eq!(harness.run(), ["bind web to a"], "{case}");
    }
}

#[test]
fn a_new_node_requeues_a_pod_only_if_it_could_have_room() {
    let mut harness = Harness::new(&[node("a", 1), pod("web", 2)]);
    harness.run();
    harness.update(&node("b", 1));
    harness.run();
    assert_eq!(harness.attempts("web"), 1);
    harness.update(&node("c", 2));
    assert_eq!(harness.run(), ["bind web to c"]);
}

#[test]
fn a_requeued_pod_yields_to_active_pods_until_its_backoff_ends() {
    for (wait, expected) in [
        (SECOND / 2, ["bind new to a", "bind requeued to a"]),
        (SECOND, ["bind requeued to a", "bind new to a"]),
    ] {
        let mut harness = Harness::new(&[pod("requeued", 1).priority(10)]);
        harness.run();
        harness.update(&node("a", 2));
        harness.update(&pod("new", 1));
        assert_eq!(harness.run_after(wait), expected);
    }
}

#[test]
fn an_unschedulable_pod_is_retried_after_five_minutes_without_an_event() {
    let mut harness = Harness::new(&[node("a", 1), pod("web", 2)]);
    harness.run();
    harness.run_after(299 * SECOND);
    assert_eq!(harness.attempts("web"), 1);
    harness.run_after(SECOND);
    assert_eq!(harness.attempts("web"), 2);
}

#[test]
fn a_repeated_failure_writes_no_status_and_only_refreshes_its_event() {
    let mut harness = Harness::new(&[node("a", 1), pod("web", 2)]);
    harness.status_result = StatusResult::Applied;
    harness.run();
    let expected = "Unschedulable: 0/1 nodes are available: 1 Insufficient cpu.";
    assert!(harness.condition("web").starts_with(expected), "{}", harness.condition("web"));

    harness.update(&pod("web", 2).with("status", harness.status("web").clone()));
    harness.run_after(Duration::from_mins(29));
    assert_eq!((harness.attempts("web"), harness.statuses.len(), harness.events.len()), (2, 1, 1));
    harness.run_after(Duration::from_mins(5));
    assert_eq!((harness.attempts("web"), harness.statuses.len(), harness.events.len()), (3, 1, 2));
}

#[test]
fn a_status_that_could_not_be_written_is_sent_again() {
    let mut harness = Harness::new(&[pod("web", 1)]);
    harness.status_result = StatusResult::Failed;
    harness.run();
    harness.run_after(4 * SECOND);
    assert_eq!(harness.statuses.len(), 1);
    harness.run_after(SECOND);
    assert_eq!(harness.statuses.len(), 2);
}

#[test]
fn only_a_field_that_is_known_to_bear_on_scheduling_keeps_a_pod_unbound() {
    let mut harness = Harness::new(&[
        node("a", 8),
        pod("future", 1).with("spec.fieldOfALaterRelease", true),
        pod("responder", 1).with("spec.evictionResponders", json!([{"name": "example.com/a"}])),
        pod("gang", 1).with("spec.schedulingGroup", json!({"podGroupName": "ring"})),
    ]);
    assert_eq!(harness.run(), ["bind future to a", "bind responder to a"]);
}

#[test]
fn a_pod_is_retried_when_a_node_declares_the_feature_that_it_needs() {
    let mut harness = Harness::new(&[]);
    let features = Features::new("1.36.0", &BTreeMap::new()).unwrap();
    harness.state.engine =
        refit_engine::Engine::empty(features, &harness.state.configuration.engine);
    harness.update(&node("a", 8));
    harness.update(&pod("web", 1).with("spec.hostNetwork", true).with("spec.hostUsers", false));
    assert_eq!(harness.run(), NONE);
    let declared = json!(["UserNamespacesHostNetworkSupport"]);
    harness.update(&node("a", 8).with("status.declaredFeatures", declared));
    assert_eq!(harness.run_after(10 * SECOND), ["bind web to a"]);
}
