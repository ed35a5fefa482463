use refit_model::drain::{Maintenance, PendingPods, RollingChange};
use refit_model::plan::{Change, Plan};
use refit_planner::drain::{self, Options};
use serde_json::json;

use crate::draining::with_nodes;
use crate::fixture::{Fixture, asking, assert_works, codes, only};
use crate::pending_pods::{quorum, with_pending};

const NODES: [&str; 3] = ["a", "b", "c"];

fn roll(fixture: &Fixture, max_unavailable: usize, options: &Options) -> Plan {
    let (nodes, most) = (NODES.map(String::from), max_unavailable.try_into().unwrap());
    let plan =
        drain::plan_rolling(fixture.cluster(), &nodes, most, Maintenance::default(), options);
    fixture.checked(plan.unwrap())
}

fn change(plan: &Plan) -> &RollingChange {
    let [Change::RollingDrain(change)] = &plan.changes[..] else { panic!("{:?}", plan.changes) };
    change
}

/// Each turn's nodes, like `a+b`.
fn turns(plan: &Plan) -> Vec<String> {
    let turns = change(plan).turns.iter();
    turns
        .map(|drains| drains.iter().map(|it| &*it.object.name).collect::<Vec<_>>().join("+"))
        .collect()
}

fn one_pod_on_each(cpu: &str) -> Fixture {
    let mut fixture = with_nodes(&NODES);
    for node in NODES {
        fixture.add_deployment(&format!("on-{node}"), &asking(cpu, json!({})), &[node]);
    }
    fixture
}

#[test]
fn only_the_first_nodes_pods_move_twice() {
    let mut fixture = one_pod_on_each("100m");
    fixture.add_deployment("web", &asking("300m", json!({})), &["b"; 4]);
    let plan = roll(&fixture, 1, &Options::default());
    assert_works(&plan);
    assert_eq!((change(&plan).pods_moved, change(&plan).pods_moved_again), (7, 1));
    // Node c is the emptier one, but has yet to be drained.
    assert!(change(&plan).turns[1][0].pods.iter().all(|pod| pod.node.as_deref() == Some("a")));
}

#[test]
fn a_turn_sees_the_pods_that_earlier_turns_moved() {
    let mut fixture = with_nodes(&NODES);
    fixture.add_deployment("web", &asking("1500m", json!({})), &["a"]);
    fixture.add_deployment("db", &asking("1500m", json!({})), &["c"]);
    let plan = roll(&fixture, 1, &Options::default());
    assert_works(&plan);
    let moves = change(&plan).turns.iter().flatten().flat_map(|drain| &drain.pods);
    assert_eq!(moves.map(|pod| pod.node.as_deref().unwrap()).collect::<Vec<_>>(), ["b", "a", "b"]);
}

#[test]
fn a_blocker_in_the_last_turn_blocks_it_all() {
    let mut fixture = one_pod_on_each("100m");
    fixture.object("on-c-abc-0")["metadata"]["ownerReferences"] = json!([]);
    assert_eq!(codes(&roll(&fixture, 1, &Options::default()).findings.blockers), ["BarePod"]);
}

#[test]
fn a_turn_is_smaller_where_room_or_a_budget_demands_it() {
    assert_eq!(turns(&roll(&one_pod_on_each("100m"), 2, &Options::default())), ["a+b", "c"]);
    assert_eq!(turns(&roll(&one_pod_on_each("900m"), 2, &Options::default())), NODES);
    let plan = roll(&quorum(), 3, &with_pending(PendingPods::Allowed));
    assert_works(&plan);
    assert_eq!(turns(&plan), NODES);
}

#[test]
fn a_node_that_was_cordoned_gets_no_pods_and_none_waits_for_it() {
    let mut fixture = one_pod_on_each("100m");
    fixture.object("a")["spec"]["unschedulable"] = true.into();
    let plan = roll(&fixture, 1, &Options::default());
    assert_eq!(codes(&plan.findings.warnings), ["AlreadyCordoned"]);
    let mut pods = change(&plan).turns.iter().flatten().flat_map(|drain| &drain.pods);
    assert!(pods.all(|pod| pod.node.as_deref().is_some_and(|node| node != "a")));

    let mut fixture = quorum();
    fixture.object("a")["spec"]["unschedulable"] = true.into();
    let plan = roll(&fixture, 1, &with_pending(PendingPods::Allowed));
    assert!(only(&plan.findings.blockers).contains("kubectl uncordon a"));
}

#[test]
fn rolling_is_suggested_only_where_it_would_work() {
    let fixes = |cpu| {
        let nodes = NODES.map(String::from).into();
        let plan = drain::plan_or_suggest_rolling(
            one_pod_on_each(cpu).cluster(),
            &nodes,
            &Options::default(),
        );
        plan.unwrap()
            .findings
            .blockers
            .iter()
            .map(|it| it.fix.contains("--rolling"))
            .collect::<Vec<_>>()
    };
    assert_eq!(fixes("100m"), [true; 3]);
    assert_eq!(fixes("1500m"), [false; 3]);

    let (nodes, options) = (NODES.map(String::from).into(), with_pending(PendingPods::Refused));
    let plan = drain::plan_or_suggest_rolling(quorum().cluster(), &nodes, &options).unwrap();
    assert!(only(&plan.findings.blockers).contains("in turn with --rolling --allow-pending;"));
}
