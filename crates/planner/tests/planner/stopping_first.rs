use std::collections::BTreeSet;

use refit_planner::drain::{self, Options};
use serde_json::json;

use crate::draining::{drain, drain_with, moves, with_nodes};
use crate::fixture::{Fixture, asking, assert_works, codes};

fn leader_and_web() -> Fixture {
    let mut fixture = with_nodes(&["old", "new"]);
    for name in ["lead", "web"] {
        fixture.add_deployment(name, &asking("100m", json!({})), &["old"]);
    }
    fixture
}

#[test]
fn the_flag_and_the_annotation_stop_one_workload_first_and_accept_its_downtime() {
    let fixture = leader_and_web();
    let lead = drain::find_workload(&fixture.snapshot(), &BTreeSet::new(), None, "deploy/lead");
    let options = Options { stop_first: [lead.unwrap()].into(), ..Options::default() };
    let annotated = ["lead", "lead-abc-0"].map(|name| {
        let mut fixture = leader_and_web();
        fixture.object(name)["metadata"]["annotations"] = json!({"refit.dev/stop-first": "true"});
        drain(&fixture)
    });
    for plan in annotated.into_iter().chain([drain_with(&fixture, &["old"], &options)]) {
        assert_works(&plan);
        assert_eq!(moves(&plan), ["lead-abc-0 StopFirst new", "web-abc-0 StartFirst new"]);
        assert_eq!(codes(&plan.findings.warnings), ["Downtime"]);
    }
}

#[test]
fn namesakes_are_told_apart_by_their_nodes_and_then_by_namespace() {
    let mut fixture = leader_and_web();
    let mut namesake = fixture.object("lead-abc-0").clone();
    (namesake["metadata"]["namespace"], namesake["spec"]["nodeName"]) =
        ("bank".into(), "new".into());
    fixture.objects.push(namesake);
    let find = |nodes: &[&str], namespace, argument| {
        let nodes = nodes.iter().map(|node| (*node).to_owned()).collect();
        let found = drain::find_workload(&fixture.snapshot(), &nodes, namespace, argument);
        found.map_or_else(|error| error.to_string(), |owner| owner.namespace)
    };
    assert_eq!(find(&["old"], Some("bank"), "deployment/lead"), "shop");
    assert_eq!(find(&["old", "new"], Some("bank"), "deployment/lead"), "bank");
    assert_eq!(find(&["old"], None, "bank/deploy/lead"), "bank");
    assert!(
        find(&["old", "new"], None, "deploy/lead")
            .ends_with("bank/deployment/lead and shop/deployment/lead")
    );
    assert!(find(&["old"], None, "deploy/laed").ends_with("did you mean lead?"));
    assert!(find(&["old"], None, "lead").contains("as KIND/NAME"));
}
