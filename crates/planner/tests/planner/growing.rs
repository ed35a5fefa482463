//! The searches for new nodes take shortcuts, which must not change what they find.

use refit_model::plan::{Change, Plan};
use refit_model::pool::ZONE;
use refit_model::scheduling::Simulation;
use refit_planner::pool::Replacement;
use refit_planner::scheduling::Scenario;
use serde_json::json;

use crate::fixture::{Fixture, asking, codes, pod};
use crate::pools::{aks_pool, migrate_with};
use crate::simulating::{autoscaling, landings, run};

/// Pool `main`, with a full node in each of `zones`.
fn full_pool(zones: &[&str]) -> Fixture {
    let mut fixture = Fixture::empty();
    for (index, zone) in zones.iter().enumerate() {
        let node = format!("n{index}");
        fixture.add_node(&node, json!({"agentpool": "main", ZONE: zone}));
        fixture.add_workload(&format!("full{index}"), &asking("2", json!({})), &[&node]);
    }
    fixture
}

fn autoscale(fixture: &Fixture, max: u32) -> Simulation {
    run(fixture, Scenario { autoscaling: Some(autoscaling(1, max)), ..<_>::default() })
}

#[test]
fn new_nodes_are_filled_first_fit_with_the_largest_pods_first() {
    let (mut fixture, mut rng) = (full_pool(&["1"]), fastrand::Rng::with_seed(1));
    let mut sizes: Vec<_> =
        (0..80).map(|it| (rng.u32(1..15) * 100, rng.u32(1..30) * 100, it)).collect();
    for (cpu, memory, index) in &sizes {
        let requests = json!({"cpu": format!("{cpu}m"), "memory": format!("{memory}Mi")});
        let spec = json!({"containers": [{"name": "app", "resources": {"requests": requests}}]});
        let mut pending = pod(&format!("p{index}"), &spec);
        pending["metadata"]["namespace"] = "shop".into();
        fixture.objects.push(pending);
    }
    sizes.sort_by_key(|&(cpu, memory, _)| std::cmp::Reverse((cpu, memory)));
    let (mut free, mut expected) = (vec![(2000, 4096); sizes.len()], Vec::new());
    for (cpu, memory, index) in sizes {
        let node = free.iter().position(|free| free.0 >= cpu && free.1 >= memory).unwrap();
        free[node] = (free[node].0 - cpu, free[node].1 - memory);
        expected.push(format!("p{index}>main-new-{}", node + 1));
    }
    let mut found = landings(&autoscale(&fixture, 100));
    found.sort();
    expected.sort();
    assert_eq!(found, expected);
}

#[test]
fn the_fullest_zone_gains_a_node_for_a_pod_that_needs_it() {
    let mut fixture = full_pool(&["1", "1", "1", "1", "2"]);
    fixture.add_deployment("web", &asking("1", json!({"nodeSelector": {ZONE: "1"}})), &[""]);
    assert_eq!(landings(&autoscale(&fixture, 100)), ["web-abc-0>main-new-2"]);
}

#[test]
fn a_pod_that_gets_no_new_node_has_the_schedulers_message() {
    let mut fixture = full_pool(&["1"]);
    fixture.add_deployment("web", &asking("2", json!({})), &["", ""]);
    let (grown, plain) = (autoscale(&fixture, 2), run(&fixture, Scenario::default()));
    assert_eq!(landings(&grown), ["web-abc-0>main-new-1", "web-abc-1>"]);
    assert!(plain.placements[1].message.as_ref().unwrap().contains("0/1 nodes are available"));
    assert_eq!(grown.placements[1].message, plain.placements[1].message);
}

#[test]
fn the_nodes_needed_suffice_in_every_order_and_one_fewer_does_not() {
    for seed in 0..12 {
        let (mut pool, mut rng) = (aks_pool(|_| {}), fastrand::Rng::with_seed(seed));
        for index in 0..14 {
            let spec = asking(&format!("{}m", rng.u32(2..18) * 100), json!({}));
            pool.0.add_deployment(&format!("app{index}"), &spec, &[["a", "b"][index % 2]]);
        }
        let onto = |count| {
            migrate_with(
                &pool,
                Replacement { size: "Standard_D4s_v5".into(), count, ..<_>::default() },
            )
        };
        let is_smooth = |plan: Plan| {
            let found = &plan.findings;
            [&found.warnings, &found.unknowns, &found.blockers]
                .iter()
                .flat_map(|list| codes(list))
                .all(|code| !["TightFit", "NoRoom"].contains(&code))
        };
        let Change::Pool(change) = &onto(None).changes[0] else { panic!("seed {seed}") };
        let needed = change.to.as_ref().unwrap().needed.unwrap();
        assert!(is_smooth(onto(Some(needed))), "seed {seed}");
        assert!(!is_smooth(onto(Some(needed - 1))), "seed {seed}");
    }
}
