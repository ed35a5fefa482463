use refit_model::Kind;
use refit_model::drain::{Concurrency, Group, PendingPods, Task};
use refit_model::plan::{self, Plan};
use refit_planner::drain::Options;
use serde_json::{Value, json};

use crate::draining::{drain, drain_with, moves, with_nodes};
use crate::fixture::{Fixture, asking, assert_works, codes, only};

pub(crate) fn with_pending(pending: PendingPods) -> Options {
    Options { pending, ..Options::default() }
}

/// Three replicas that each need a node to themselves, under a budget that lets one go.
pub(crate) fn quorum() -> Fixture {
    let selector = json!({"matchLabels": {"app": "etcd"}});
    let apart = json!([{"topologyKey": "zone", "labelSelector": selector}]);
    let rule =
        json!({"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": apart}});
    let mut fixture = with_nodes(&["a", "b", "c"]);
    fixture.add_deployment("etcd", &asking("100m", json!({"affinity": rule})), &["a", "b", "c"]);
    let budget = json!({"spec": {"maxUnavailable": 1, "selector": selector}});
    fixture.add(Kind::PodDisruptionBudget, "quorum", budget);
    fixture
}

fn pinned_to(node: &str) -> Value {
    asking("100m", json!({"nodeSelector": {"zone": node}}))
}

fn groups(plan: &Plan) -> &[Group] {
    let plan::Task::Drain(Task::Move { groups, .. }) = &plan.operations[0].tasks[0] else {
        panic!()
    };
    groups
}

#[test]
fn a_replica_with_no_other_node_waits_for_its_own_as_the_fix_says() {
    let refused = drain_with(&quorum(), &["a"], &with_pending(PendingPods::Refused));
    assert!(only(&refused.findings.blockers).ends_with("wait for its node with --allow-pending"));

    let plan = drain_with(&quorum(), &["a"], &with_pending(PendingPods::Allowed));
    assert_works(&plan);
    assert_eq!(moves(&plan), ["etcd-abc-0 StopFirst -"]);
    assert_eq!(
        (codes(&plan.findings.warnings), groups(&plan)[0].pending),
        (vec!["WaitsForNode"], 1)
    );
}

#[test]
fn a_budget_limits_how_many_pods_wait() {
    let with =
        |pending| drain_with(&quorum(), &["a", "b"], &with_pending(pending)).findings.blockers;
    assert!(
        only(&with(PendingPods::Allowed))
            .contains("needs 2 of its 3 pods, and 2 pods would be down")
    );
    assert!(!only(&with(PendingPods::Refused)).contains("--allow-pending"));

    let mut strict = quorum();
    strict.object("quorum")["spec"]["maxUnavailable"] = 0.into();
    let plan = drain_with(&strict, &["a"], &with_pending(PendingPods::Allowed));
    assert!(only(&plan.findings.blockers).contains("never lets one go"));
}

#[test]
fn workloads_under_one_budget_share_it() {
    let mut fixture = with_nodes(&["old", "new"]);
    for name in ["x", "y"] {
        fixture.add_deployment(name, &pinned_to("old"), &["old", "new"]);
    }
    fixture.add(
        Kind::PodDisruptionBudget,
        "all",
        json!({"spec": {"maxUnavailable": 1, "selector": {}}}),
    );
    let plan = drain_with(&fixture, &["old"], &with_pending(PendingPods::Allowed));
    assert_eq!(codes(&plan.findings.blockers), ["DisruptionBudget"; 2]);
}

fn share_budget(fixture: &mut Fixture, spec: &Value) {
    let mut spec = spec.clone();
    spec["selector"] = json!({});
    fixture.add(Kind::PodDisruptionBudget, "all", json!({"spec": spec}));
}

fn add_stopping_first(fixture: &mut Fixture, name: &str, spec: &Value, nodes: &[&str]) {
    fixture.add_deployment(name, spec, nodes).object(name)["spec"]["strategy"] =
        json!({"type": "Recreate"});
}

/// Like `web Alone`, in the plan's order.
fn turns(plan: &Plan) -> Vec<String> {
    groups(plan).iter().map(|it| format!("{} {:?}", it.owner.name, it.concurrency)).collect()
}

#[test]
fn a_pod_that_waits_goes_after_the_others_of_its_budget() {
    // The largest pod would go first.
    for cpu in ["50m", "200m"] {
        let mut fixture = with_nodes(&["old", "new"]);
        fixture.add_deployment("tied", &pinned_to("old"), &["old", "new"]);
        add_stopping_first(&mut fixture, "free", &asking(cpu, json!({})), &["old", "new"]);
        share_budget(&mut fixture, &json!({"maxUnavailable": 1}));
        let with = |pending| drain_with(&fixture, &["old"], &with_pending(pending));
        assert!(only(&with(PendingPods::Refused).findings.blockers).ends_with("--allow-pending"));

        let plan = with(PendingPods::Allowed);
        assert_works(&plan);
        let [first, last] = groups(&plan) else { panic!() };
        assert_eq!((&*first.owner.name, &*last.owner.name), ("free", "tied"));
        assert_eq!(last.concurrency, Concurrency::Alone);
    }
}

#[test]
fn a_pod_that_waits_and_shares_no_budget_does_not_go_last() {
    let mut fixture = quorum();
    add_stopping_first(&mut fixture, "free", &asking("50m", json!({})), &["a", "b"]);
    let plan = drain_with(&fixture, &["a"], &with_pending(PendingPods::Allowed));
    assert_eq!(turns(&plan)[0], "etcd OneByOne");
}

#[test]
fn a_blocker_counts_only_the_pods_that_stay_down() {
    let mut fixture = with_nodes(&["old", "new"]);
    fixture.add_deployment("tied", &pinned_to("old"), &["old", "old", "new"]);
    add_stopping_first(&mut fixture, "free", &asking("50m", json!({})), &["old", "new"]);
    share_budget(&mut fixture, &json!({"maxUnavailable": 1}));
    let plan = drain_with(&fixture, &["old"], &with_pending(PendingPods::Allowed));
    assert!(only(&plan.findings.blockers).contains("2 pods would be down until the drain ends"));
}

#[test]
fn a_pod_that_waits_cannot_go_last_if_another_needs_it_gone() {
    let mut fixture = with_nodes(&["old", "far"]);
    fixture.add_node("new", json!({"zone": "old"})).object("old")["metadata"]["labels"]["disk"] =
        "ssd".into();
    fixture.object("far")["spec"]["taints"] = json!([{"key": "gpu", "effect": "NoSchedule"}]);
    // `free` can go only to `new`, and only once that zone has one pod of `tied` fewer.
    let spread = json!([{
        "topologyKey": "zone",
        "maxSkew": 1,
        "whenUnsatisfiable": "DoNotSchedule",
        "labelSelector": {"matchLabels": {"app": "tied"}},
    }]);
    let free = asking("50m", json!({"topologySpreadConstraints": spread}));
    let tied = asking("100m", json!({"nodeSelector": {"disk": "ssd"}}));
    fixture.add_deployment("tied", &tied, &["old", "new"]);
    add_stopping_first(&mut fixture, "free", &free, &["old", "far"]);
    share_budget(&mut fixture, &json!({"maxUnavailable": 1}));
    let plan = drain_with(&fixture, &["old"], &with_pending(PendingPods::Allowed));
    let blocker = only(&plan.findings.blockers);
    assert!(
        blocker.contains("1 pod would be down until the drain ends, before another"),
        "{blocker}"
    );
}

#[test]
fn a_pod_that_is_removed_leaves_less_of_the_budget_for_one_that_waits() {
    let mut fixture = with_nodes(&["old", "new"]);
    fixture.add_deployment("tied", &pinned_to("old"), &["old", "new"]);
    fixture.add_deployment("bare", &asking("50m", json!({})), &["old"]);
    fixture.object("bare-abc-0")["metadata"]["ownerReferences"] = json!([]);
    share_budget(&mut fixture, &json!({"minAvailable": 2}));
    let options = Options { force: true, ..with_pending(PendingPods::Allowed) };
    let blocker = only(&drain_with(&fixture, &["old"], &options).findings.blockers);
    assert!(blocker.contains("needs 2 of its 3 pods, and 2 pods would be down"), "{blocker}");
}

#[test]
fn pods_that_can_wait_only_if_another_recovers_cannot_be_told() {
    let mut fixture = with_nodes(&["old", "new"]);
    fixture.add_deployment("tied", &pinned_to("old"), &["old", "old", "new", "new"]);
    fixture.object("tied-abc-3")["status"]["conditions"] = json!([]);
    share_budget(&mut fixture, &json!({"maxUnavailable": 2}));
    let plan = drain_with(&fixture, &["old"], &with_pending(PendingPods::Allowed));
    assert!(plan.findings.blockers.is_empty());
    assert!(only(&plan.findings.unknowns).contains("whether its unready pods recover"));
}

#[test]
fn an_unready_pod_that_will_wait_cannot_recover() {
    let mut fixture = with_nodes(&["old", "new"]);
    fixture.add_deployment("tied", &pinned_to("old"), &["old", "old", "old", "new"]);
    fixture.object("tied-abc-0")["status"]["conditions"] = json!([]);
    share_budget(&mut fixture, &json!({"maxUnavailable": 2}));
    let plan = drain_with(&fixture, &["old"], &with_pending(PendingPods::Allowed));
    assert!(only(&plan.findings.blockers).contains("3 pods would be down until the drain ends"));
}

#[test]
fn a_budget_with_room_for_all_changes_no_order() {
    let mut fixture = with_nodes(&["old", "new"]);
    fixture.add_deployment("tied", &pinned_to("old"), &["old", "new"]);
    add_stopping_first(&mut fixture, "free", &asking("50m", json!({})), &["old", "new"]);
    share_budget(&mut fixture, &json!({"maxUnavailable": 2}));
    let plan = drain_with(&fixture, &["old"], &with_pending(PendingPods::Allowed));
    assert_works(&plan);
    assert!(groups(&plan).iter().all(|group| group.concurrency != Concurrency::Alone));
}

#[test]
fn leaving_every_pod_pending_is_downtime_and_the_fix_names_both_flags() {
    let mut fixture = with_nodes(&["old", "new"]);
    fixture.add_deployment("web", &pinned_to("old"), &["old", "old"]);
    let with = |options| drain_with(&fixture, &["old"], &options);
    let refused = with(with_pending(PendingPods::Refused));
    assert!(only(&refused.findings.blockers).ends_with("--allow-pending --allow-downtime"));
    assert_eq!(codes(&with(with_pending(PendingPods::Allowed)).findings.blockers), ["Downtime"]);
    assert_works(&with(Options { allow_downtime: true, ..with_pending(PendingPods::Allowed) }));
}

#[test]
fn an_only_replica_that_is_tied_to_its_node_needs_one_flag() {
    let mut fixture = with_nodes(&["old", "new"]);
    fixture.add_deployment("db", &pinned_to("old"), &["old"]);
    let with = |pending| drain_with(&fixture, &["old"], &with_pending(pending));
    let blockers = with(PendingPods::Refused).findings.blockers;
    assert!(blockers[0].fix.ends_with("with --allow-pending"));
    assert!(blockers.iter().all(|blocker| !blocker.fix.contains("--allow-downtime")));
    let plan = with(PendingPods::Allowed);
    assert_works(&plan);
    assert!(groups(&plan)[0].downtime);
}

#[test]
fn an_only_replica_does_not_go_down_for_lack_of_room() {
    let mut fixture = with_nodes(&["old", "new"]);
    fixture.add_deployment("web", &asking("1500m", json!({})), &["old"]);
    fixture.add_deployment("other", &asking("1500m", json!({})), &["new"]);
    let plan = drain_with(&fixture, &["old"], &with_pending(PendingPods::Allowed));
    assert!(only(&plan.findings.blockers).ends_with("add a replica, or --allow-downtime"));
}

#[test]
fn no_pod_waits_for_a_node_that_would_not_take_it_back() {
    let mut fixture = quorum();
    fixture.object("a")["spec"]["taints"] = json!([{"key": "gpu", "effect": "NoSchedule"}]);
    let with =
        |pending| only(&drain_with(&fixture, &["a"], &with_pending(pending)).findings.blockers);
    assert!(with(PendingPods::Allowed).contains("its own node would not take it back"));
    assert!(!with(PendingPods::Refused).contains("--allow-pending"));
}

#[test]
fn the_flag_is_not_suggested_for_a_node_that_is_removed() {
    let mut fixture = with_nodes(&["old", "new"]);
    fixture.add_deployment("web", &pinned_to("old"), &["old", "new"]);
    assert!(!only(&drain(&fixture).findings.blockers).contains("--allow-pending"));
}

#[test]
fn only_the_pods_that_find_no_room_wait() {
    let mut fixture = with_nodes(&["old", "new"]);
    fixture.add_deployment("web", &asking("900m", json!({})), &["old", "old", "new"]);
    let plan = drain_with(&fixture, &["old"], &with_pending(PendingPods::Allowed));
    assert_works(&plan);
    assert_eq!(moves(&plan), ["web-abc-0 StopFirst new", "web-abc-1 StopFirst -"]);
}

#[test]
fn a_pod_that_would_preempt_others_does_not_wait() {
    let with_priority = |priority: i32| {
        let mut fixture = with_nodes(&["old", "new"]);
        fixture.add_deployment("filler", &asking("1", json!({})), &["new"]);
        let spec = asking("1", json!({"priority": priority}));
        fixture.add_deployment("web", &spec, &["old", "new"]);
        drain_with(&fixture, &["old"], &with_pending(PendingPods::Allowed))
    };
    assert_works(&with_priority(0));
    let blocker = only(&with_priority(100).findings.blockers);
    assert!(blocker.contains("it would preempt other pods rather than wait"), "{blocker}");
}

#[test]
fn a_pod_does_not_wait_for_a_node_that_its_peer_has_left() {
    let beside = json!([{"topologyKey": "zone", "labelSelector": {"matchLabels": {"app": "db"}}}]);
    let rule = json!({"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": beside}});
    let with_peer = |peer: &Value| {
        let mut fixture = with_nodes(&["old", "new"]);
        let spec = asking("100m", json!({"affinity": rule, "nodeSelector": {"zone": "old"}}));
        fixture.add_deployment("web", &spec, &["old"]).add_deployment("db", peer, &["old"]);
        drain_with(&fixture, &["old"], &with_pending(PendingPods::Allowed))
    };
    assert_works(&with_peer(&pinned_to("old")));
    let blocker = only(&with_peer(&asking("100m", json!({}))).findings.blockers);
    assert!(blocker.contains("its own node would not take it back"), "{blocker}");
}
