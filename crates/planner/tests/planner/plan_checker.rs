//! The plan checker must refuse plans that are wrong, and the planner must not make them.

use refit_model::Kind;
use refit_model::plan::Plan;
use refit_planner::drain::Options;
use refit_testkit::{PlanRule, check_plan};
use serde_json::{Value, json};

use crate::draining::{drain, drain_with, with_nodes};
use crate::fixture::{
    ALLOW_RESTART, Fixture, asking, assert_works, burstable, codes, document, only,
};

fn broken_rules(fixture: &Fixture, plan: &Value) -> Vec<PlanRule> {
    let mut rules: Vec<_> = check_plan(&fixture.objects, plan).iter().map(|it| it.rule).collect();
    rules.dedup();
    rules
}

/// A plan that worked must break this rule now that the cluster has changed.
#[track_caller]
fn assert_breaks(fixture: &Fixture, plan: &Plan, rule: PlanRule) {
    assert_works(plan);
    assert_eq!(broken_rules(fixture, &document(plan)), [rule]);
}

fn add_quota(fixture: &mut Fixture, key: &str, used: &str, hard: &str) {
    let quota = json!({"spec": {"hard": {key: hard}}, "status": {"used": {key: used}}});
    fixture.add(Kind::ResourceQuota, "team", quota);
}

fn add_budget(fixture: &mut Fixture, min_available: u32) {
    let spec = json!({"minAvailable": min_available, "selector": {}});
    fixture.add(Kind::PodDisruptionBudget, "all", json!({"spec": spec}));
}

/// Two pods of 800m on `old`, and room for both on `new`.
fn drainable() -> Fixture {
    let mut fixture = with_nodes(&["old", "new"]);
    fixture.add_deployment("web", &asking("800m", json!({})), &["old", "old"]);
    fixture
}

#[test]
fn a_drain_onto_a_node_that_is_full_drained_or_missing_is_refused() {
    let mut fixture = drainable();
    let plan = drain(&fixture);
    for node in [json!("old"), json!("nowhere"), json!(null)] {
        let mut wrong = document(&plan);
        wrong["changes"][0]["pods"][0]["node"] = node;
        assert_eq!(broken_rules(&fixture, &wrong), [PlanRule::Capacity]);
    }
    fixture.add_deployment("other", &asking("400m", json!({})), &["new"]);
    assert_eq!(broken_rules(&fixture, &document(&plan)), []);
    fixture.add_deployment("last", &asking("1m", json!({})), &["new"]);
    assert_breaks(&fixture, &plan, PlanRule::Capacity);
}

#[test]
fn stopping_first_under_a_budget_that_needs_every_pod_is_refused() {
    let mut fixture = drainable();
    add_budget(&mut fixture, 2);
    let mut wrong = document(&drain(&fixture));
    wrong["changes"][0]["pods"][0]["method"] = "stopFirst".into();
    assert_eq!(broken_rules(&fixture, &wrong), [PlanRule::Budget]);
}

#[test]
fn starting_first_under_a_full_quota_is_refused() {
    let mut fixture = drainable();
    let plan = drain(&fixture);
    add_quota(&mut fixture, "pods", "2", "2");
    assert_breaks(&fixture, &plan, PlanRule::Quota);
    assert_works(&drain(&fixture));
}

#[test]
fn a_resize_beyond_a_node_or_a_quota_is_refused() {
    let mut fixture = Fixture::new(&burstable());
    let plan = fixture.plan("requests.cpu=1");
    let mut wrong = document(&plan);
    wrong["changes"][0]["fields"][0]["to"] = "1001m".into();
    assert_eq!(broken_rules(&fixture, &wrong), [PlanRule::Capacity]);
    add_quota(&mut fixture, "cpu", "200m", "1999m");
    assert_breaks(&fixture, &plan, PlanRule::Quota);
}

#[test]
fn a_new_pool_that_is_too_small_for_its_pods_is_refused() {
    let fixture = drainable();
    let mut plan = document(&drain(&fixture));
    for (pod, node) in ["next-new-1", "next-new-2"].into_iter().enumerate() {
        plan["changes"][0]["pods"][pod]["node"] = node.into();
    }
    for (count, cpu, is_enough) in [(2, "800m", true), (1, "800m", false), (2, "799m", false)] {
        let size = json!({"count": count, "allocatableCpu": cpu, "allocatableMemory": "1Gi"});
        let mut plan = plan.clone();
        plan["changes"] = json!([{"type": "pool", "to": size}, plan["changes"][0]]);
        assert_eq!(broken_rules(&fixture, &plan).is_empty(), is_enough, "{count} of {cpu}");
    }
}

#[test]
fn a_claim_that_outgrows_its_quota_is_refused() {
    let mut fixture = Fixture::empty();
    let spec = json!({"storageClassName": "fast", "resources": {"requests": {"storage": "1Gi"}}});
    fixture.add(Kind::PersistentVolumeClaim, "data", json!({"spec": spec}));
    add_quota(&mut fixture, "fast.storageclass.storage.k8s.io/requests.storage", "1Gi", "2Gi");
    for (size, expected) in [("2Gi", &[][..]), ("3Gi", &[PlanRule::Quota])] {
        let mut plan = document(&Plan::default());
        plan["changes"] = json!([{
            "type": "expand",
            "object": {"kind": "PersistentVolumeClaim", "namespace": "shop", "name": "data"},
            "claims": [{"name": "data", "to": size, "pods": [], "outcome": "online"}],
        }]);
        assert_eq!(broken_rules(&fixture, &plan), expected);
    }
}

#[test]
fn what_the_checker_does_not_know_is_not_passed() {
    let fixture = drainable();
    let plan = document(&drain(&fixture));
    for (at, field) in [
        ("/changes/0", "type"),
        ("/changes/0", "novel"),
        ("/changes/0/pods/0", "method"),
        ("/changes/0/pods/0", "novel"),
        ("/steps/0", "action"),
    ] {
        let mut newer = plan.clone();
        newer.pointer_mut(at).unwrap()[field] = "novel".into();
        let [fault] = &check_plan(&fixture.objects, &newer)[..] else { panic!("{at}/{field}") };
        assert_eq!(fault.rule, PlanRule::Understood);
        assert!(fault.message.contains("`novel`") && fault.message.contains("document.rs"));
    }
}

#[test]
fn pods_that_nothing_replaces_add_up_under_a_budget() {
    let mut fixture = with_nodes(&["old", "new"]);
    for name in ["a", "b"] {
        let status = json!({"conditions": [{"type": "Ready", "status": "True"}]});
        let spec = asking("100m", json!({"nodeName": "old"}));
        fixture.add(Kind::Pod, name, json!({"spec": spec, "status": status}));
    }
    let remove = |fixture: &Fixture| {
        drain_with(fixture, &["old"], &Options { force: true, ..<_>::default() })
    };
    let plan = remove(&fixture);
    add_budget(&mut fixture, 1);
    assert_breaks(&fixture, &plan, PlanRule::Budget);
    assert!(only(&remove(&fixture).findings.blockers).contains("needs 1 of its 2 pods"));
}

#[test]
fn a_pod_is_not_evicted_if_a_quota_would_refuse_its_replacement() {
    let mut fixture = with_nodes(&["old", "new"]);
    fixture.add_workload("db", &asking("500m", json!({})), &["old", "new"]);
    // It was shrunk in place, and comes back at its template's size.
    fixture.object("db-0")["spec"]["containers"][0]["resources"]["requests"]["cpu"] = "100m".into();
    let plan = drain(&fixture);
    add_quota(&mut fixture, "requests.cpu", "600m", "900m");
    assert_breaks(&fixture, &plan, PlanRule::Quota);
    assert!(only(&drain(&fixture).findings.blockers).ends_with("resourcequota/team to 1"));
    fixture.object("team")["spec"]["hard"]["requests.cpu"] = "1".into();
    assert_works(&drain(&fixture));
}

/// Pods with no requests cannot be given any in place, so these roll out.
fn best_effort() -> Value {
    json!({"containers": [{"name": "app"}]})
}

#[test]
fn a_rollout_that_must_surge_needs_quota_for_one_more_pod() {
    let mut fixture = with_nodes(&["a"]);
    fixture.add_deployment("web", &best_effort(), &["a", "a"]);
    let roll = |fixture: &Fixture| {
        fixture.plan_all(&[(Kind::Deployment, "web", "app", "requests.cpu=100m")], ALLOW_RESTART)
    };
    let plan = roll(&fixture);
    add_quota(&mut fixture, "pods", "2", "2");
    assert_breaks(&fixture, &plan, PlanRule::Quota);
    let blocker = only(&roll(&fixture).findings.blockers);
    assert!(blocker.ends_with("to 3, or set its maxUnavailable to 1"), "{blocker}");

    fixture.object("team")["spec"]["hard"]["pods"] = "3".into();
    assert_works(&roll(&fixture));
    fixture.object("team")["spec"]["hard"]["pods"] = "2".into();
    fixture.object("web")["spec"]["strategy"] = json!({"rollingUpdate": {"maxUnavailable": 1}});
    assert_works(&roll(&fixture));
}

#[test]
fn a_rollout_and_a_resize_in_place_do_not_count_on_the_same_room() {
    let mut fixture = with_nodes(&["a"]);
    fixture.add_workload("rolls", &best_effort(), &["a"]);
    fixture.add_workload("stays", &asking("100m", json!({})), &["a"]);
    for names in [["rolls", "stays"], ["stays", "rolls"]] {
        let both = |size| {
            fixture
                .plan_all(&names.map(|name| (Kind::StatefulSet, name, "app", size)), ALLOW_RESTART)
        };
        let plan = both("requests.cpu=1");
        assert_works(&plan);
        let mut wrong = document(&plan);
        wrong["changes"][1]["fields"][0]["to"] = "1100m".into();
        assert_eq!(broken_rules(&fixture, &wrong), [PlanRule::Capacity]);
        assert_eq!(codes(&both("requests.cpu=1100m").findings.blockers), ["RolloutStuck"]);
    }
}
