//! The room that is kept for a loss and for a rollout.

use refit_advisor::nodes::Spare;
use refit_model::Code;
use serde_json::json;

use crate::fixture::{HOSTNAME, Setup, ZONE, warning};
use crate::pods::{one_per, with_volume};

fn counts(setup: &Setup) -> [u32; 3] {
    [Spare::None, Spare::Node, Spare::Zone].map(|spare| setup.advise(spare).after.nodes)
}

#[test]
fn a_loss_and_the_largest_rollout_both_need_room() {
    let setup = Setup::default().zonal_pool("main", 15).app("web", "1", 16, ("main", 15));
    let setup = setup.app("api", "1", 8, ("main", 15));
    assert_eq!(counts(&setup), [6, 7, 9]);

    let surge = |pods: u32| json!({"spec": {"strategy": {"rollingUpdate": {"maxSurge": pods}}}});
    let setup = setup.edit("Deployment", "web", surge(4)).edit("Deployment", "api", surge(8));
    assert_eq!(counts(&setup), [6, 9, 12]);
    assert_eq!(setup.advise(Spare::Node).counted.rollouts, ["api/deployment/api"]);
}

#[test]
fn replicas_that_avoid_each_other_need_a_node_more() {
    let nodes = ["main-0", "main-1", "main-2"];
    let setup =
        Setup::default().pool("main", 6).app_with("web", "10m", &nodes, one_per(HOSTNAME, "web"));
    assert_eq!(counts(&setup), [3, 4, 4]);
    assert!(
        warning(&setup.advise(Spare::Zone), Code::NoSpare).message.contains("no node names a zone")
    );
}

#[test]
fn full_nodes_are_grown() {
    let advice =
        Setup::default().pool("main", 2).app("web", "1", 8, ("main", 2)).advise(Spare::Node);
    assert_eq!((advice.after.nodes, advice.present_suffices), (3, false));
}

#[test]
fn a_zonal_volume_needs_a_second_node_in_its_zone_and_cannot_outlive_the_zone() {
    let setup = with_volume(Setup::default().zonal_pool("main", 9), "db", "main-0", (ZONE, "a"));
    assert_eq!(setup.advise(Spare::Node).pools[0].zones["a"], 2);
    let advice = setup.advise(Spare::Zone);
    assert_eq!(advice.after.nodes, 3);
    assert!(warning(&advice, Code::NoSpare).message.contains("db/deployment/db"));
}
