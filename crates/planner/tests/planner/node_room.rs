use std::collections::BTreeMap;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use refit_model::Kind;
use refit_model::plan::Verdict;
use refit_planner::resize::Options;
use serde_json::json;

use crate::fixture::{Fixture, assert_works, burstable, codes, only};

#[test]
fn replicas_on_one_node_add_up() {
    let fixture = Fixture::new(&burstable());
    assert_works(&fixture.plan("requests.cpu=1"));
    assert!(only(&fixture.plan("requests.cpu=1001m").findings.blockers).starts_with(
        "NodeRoom: node n1 has 1800m cpu free, and 1802m more is needed for 2 pods | ask for at most 1, or free 2m"
    ));
    assert_eq!(
        codes(&fixture.plan("requests.cpu=3 limits.cpu=3").findings.blockers),
        ["NodeCapacity"]
    );
}

#[test]
fn a_neighbour_holds_what_the_kubelet_has_allocated() {
    let mut fixture = Fixture::new(&burstable());
    fixture.add_workload(
        "db",
        &json!({"containers": [{"name": "app", "resources": burstable()}]}),
        &["n1"],
    );
    fixture.object("db-0")["status"]["containerStatuses"][0]["allocatedResources"] =
        json!({"cpu": "1500m"});
    assert_eq!(codes(&fixture.plan("requests.cpu=300m").findings.blockers), ["NodeRoom"]);
    fixture.object("db-0")["status"]["phase"] = "Succeeded".into();
    assert_works(&fixture.plan("requests.cpu=300m"));
}

#[test]
fn unread_nodes_leave_only_growth_unknown() {
    let mut fixture = Fixture::new(&burstable());
    fixture.info.all_namespaces = false;
    assert_eq!(codes(&fixture.plan("requests.cpu=300m").findings.unknowns), ["NodeRoom"]);
    assert_works(&fixture.plan("requests.cpu=50m"));
    assert_eq!(fixture.plan("requests.cpu=1500m").verdict(), Verdict::Blocked);
}

const NODES: [&str; 3] = ["a", "b", "c"];

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    /// Replays each plan on plain integers, in the order of its steps.
    #[test]
    fn a_plan_works_exactly_when_no_node_is_ever_overcommitted(
        apps in prop::collection::vec((1..100_u32, 1..600_u32, prop::collection::vec(0..3_usize, 1..4)), 1..4),
    ) {
        let mut fixture = Fixture::new(&burstable());
        for node in NODES {
            fixture.add(Kind::Node, node, json!({"status": {"allocatable": {"cpu": "1", "memory": "1Gi"}}}));
        }
        let mut used = BTreeMap::<usize, u32>::new();
        let mut requests = Vec::new();
        for (index, (from, to, places)) in apps.iter().enumerate() {
            let spec = json!({"containers": [{"name": "app", "resources": {"requests": {"cpu": format!("{from}m")}}}]});
            fixture.add_workload(&index.to_string(), &spec, &places.iter().map(|place| NODES[*place]).collect::<Vec<_>>());
            places.iter().for_each(|place| *used.entry(*place).or_default() += from);
            requests.push((index.to_string(), format!("requests.cpu={to}m")));
        }
        let requests: Vec<_> = requests.iter().map(|(name, amounts)| (Kind::StatefulSet, &**name, "app", &**amounts)).collect();
        let plan = fixture.plan_all(&requests, Options::default());

        let mut overcommitted = false;
        for step in plan.operations.iter().flat_map(refit_model::plan::Operation::steps).filter(|step| step.action == "resizePods") {
            let (from, to, places) = &apps[step.object.name.parse::<usize>().unwrap()];
            for place in places {
                let sum = used.get_mut(place).unwrap();
                *sum = *sum - from + to;
                overcommitted |= *sum > 1000;
            }
        }
        prop_assert_eq!(plan.verdict() == Verdict::Works, !overcommitted);
        prop_assert_eq!(overcommitted, used.values().any(|sum| *sum > 1000), "shrinks go first, so only the end can be too much");
    }
}
