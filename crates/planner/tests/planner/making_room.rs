use refit_model::plan::Plan;
use refit_planner::resize::Options;
use serde_json::json;

use crate::draining::{moves, with_nodes};
use crate::fixture::{Fixture, asking, assert_works, only};

/// `web` has 200m of node `full`, and its neighbours have the rest.
fn crowded(neighbours: &[(&str, &str, i32)]) -> Fixture {
    let mut fixture = with_nodes(&["full", "spare"]);
    fixture.add_workload("web", &asking("200m", json!({})), &["full"]);
    for (name, cpu, priority) in neighbours {
        fixture.add_deployment(name, &asking(cpu, json!({"priority": priority})), &["full"]);
    }
    fixture
}

fn grow(fixture: &Fixture, cpu: &str) -> Plan {
    fixture.plan_with(
        &format!("requests.cpu={cpu}"),
        Options { make_room: true, ..Options::default() },
    )
}

#[test]
fn the_least_important_pods_move_and_of_those_the_fewest() {
    let fixture = crowded(&[
        ("vital", "900m", 10),
        ("big", "500m", 0),
        ("mid", "300m", 0),
        ("tiny", "100m", 0),
    ]);
    let moved = |cpu| -> Vec<String> {
        let plan = grow(&fixture, cpu);
        assert_works(&plan);
        assert_eq!(
            plan.operations.iter().map(|one| &one.namespace).collect::<Vec<_>>(),
            ["refit-system", "shop"]
        );
        moves(&plan).iter().map(|line| line.split('-').next().unwrap().to_owned()).collect()
    };
    assert_eq!(moved("400m"), ["mid"]);
    assert_eq!(moved("700m"), ["big"]);
    assert_eq!(moved("1"), ["big", "mid"]);
    assert_eq!(moved("1200m"), ["tiny", "vital"]);
}

#[test]
fn a_pod_that_cannot_move_safely_stays() {
    let mut fixture = crowded(&[("single", "1800m", 0)]);
    fixture.object("single")["spec"]["strategy"]["type"] = "Recreate".into();
    assert!(
        only(&grow(&fixture, "500m").findings.blockers)
            .starts_with("NodeRoom: 300m cpu would be missing")
    );
}

#[test]
fn no_pod_moves_into_room_that_another_replica_is_about_to_need() {
    let mut fixture = with_nodes(&["full", "roomy", "spare"]);
    fixture.add_workload("web", &asking("200m", json!({})), &["full", "roomy"]);
    fixture.add_deployment("big", &asking("1", json!({})), &["full"]).add_deployment(
        "filler",
        &asking("900m", json!({})),
        &["spare"],
    );
    assert_eq!(moves(&grow(&fixture, "1500m")), ["big-abc-0 StartFirst spare"]);
}

#[test]
fn nothing_moves_where_there_is_room_or_could_be_none() {
    let fixture = crowded(&[("big", "1", 0)]);
    assert!(moves(&grow(&fixture, "1")).is_empty());
    assert!(only(&grow(&fixture, "3").findings.blockers).starts_with("NodeCapacity"));
}

#[test]
fn the_node_is_uncordoned_only_after_the_resize() {
    let steps = grow(&crowded(&[("big", "1800m", 0)]), "1").steps();
    let actions: Vec<_> = steps.iter().map(|step| step.action).collect();
    assert_eq!(actions[..2], ["cordon", "movePods"]);
    assert!(actions.contains(&"resizePods"));
    assert_eq!(actions.iter().position(|action| *action == "uncordon"), Some(actions.len() - 1));
}
