//! The advice keeps what pools are for.

use refit_advisor::nodes::{PoolChange, Spare};
use refit_model::Code;
use refit_model::plan::Verdict;
use refit_model::pool::AutoscalingLimits;
use serde_json::json;

use crate::fixture::{Setup, labels, pools, request, warning};

#[test]
fn pods_stay_counted_in_their_kind_of_pool() {
    for node in [
        labels(json!({"eks.amazonaws.com/capacityType": "SPOT"})),
        labels(json!({"kubernetes.azure.com/mode": "system"})),
        labels(json!({"kubernetes.io/arch": "arm64"})),
        json!({"spec": {"taints": [{"key": "batch", "effect": "PreferNoSchedule"}]}}),
    ] {
        let setup = (Setup::default().pool("main", 5))
            .pool_with(("other", "cheap"), (5, 4), |_| node.clone())
            .app("web", "1", 11, ("main", 5))
            .app("batch", "1", 6, ("other", 5))
            .price("m6i.xlarge", 1.0)
            .price("cheap", 0.1);
        let advice = setup.advise(Spare::None);
        assert_eq!(pools(&advice), ["main: 3 x m6i.xlarge", "other: 2 x cheap"], "{node}");
    }
}

#[test]
fn pools_that_differ_only_in_name_may_be_merged() {
    let setup = Setup::default().pool("one", 3).pool("two", 2).app("web", "1", 7, ("one", 3));
    let advice = setup.advise(Spare::None);
    assert_eq!(pools(&advice), ["one: 2 x m6i.xlarge"]);
    assert_eq!(advice.present[1].surplus_nodes.len(), 2);
}

#[test]
fn a_pool_that_pods_select_by_name_keeps_that_name_on_one_size() {
    let selector = json!({"nodeSelector": {"agentpool": "main"}});
    let setup = (Setup::default().pool_with(("main", "m6i.4xlarge"), (1, 16), |_| json!({})))
        .app_with("web", "250m", &["main-0"; 36], selector)
        .price("m6i.4xlarge", 0.8)
        .price("m6i.2xlarge", 0.4)
        .price("m6i.large", 0.115);
    let advice = setup.advise(Spare::None);
    assert_eq!(pools(&advice), ["main: 6 x m6i.large"]);
    assert!(matches!(advice.pools[0].change, PoolChange::Migrate { keeps_name: true, .. }));
}

#[test]
fn a_selected_instance_type_stays() {
    let selector = json!({"nodeSelector": {"node.kubernetes.io/instance-type": "m6i.xlarge"}});
    let setup = (Setup::default().pool("main", 6).app_with("old", "100m", &["main-0"], selector))
        .app("web", "500m", 20, ("main", 6))
        .price("m6i.xlarge", 1.0)
        .price("m6a.4xlarge", 0.5);
    assert_eq!(
        pools(&setup.advise(Spare::None)),
        ["main: 1 x m6i.xlarge", "main2: 1 x m6a.4xlarge"]
    );
}

#[test]
fn a_labelled_pool_has_room_for_the_pods_that_spread_into_it() {
    let setup = (Setup::default().pool("main", 8))
        .pool_with(("team", "m6i.xlarge"), (4, 4), |_| labels(json!({"team": "a"})))
        .app("web", "250m", 64, ("main", 8))
        .app_with("own", "250m", &["team-0"; 14], json!({"nodeSelector": {"team": "a"}}));
    let advice = setup.advise(Spare::None);
    // Four nodes and one would hold them, but only if `own` came first.
    assert_eq!(advice.after.nodes, 6, "{:?}", pools(&advice));
    assert!(advice.pools[1].count >= 3, "{:?}", pools(&advice));
}

#[test]
fn every_zone_keeps_a_node() {
    let advice =
        Setup::default().zonal_pool("main", 9).app("web", "1", 2, ("main", 2)).advise(Spare::None);
    assert_eq!(advice.pools[0].zones.values().copied().collect::<Vec<_>>(), [1, 1, 1]);
    assert!(!advice.present[0].surplus_nodes.iter().any(|it| it == "main-0" || it == "main-1"));
}

#[test]
fn control_plane_nodes_are_left_alone() {
    let role = labels(json!({"node-role.kubernetes.io/control-plane": ""}));
    let setup = (Setup::default().pool_with(("control", "m6i.xlarge"), (3, 4), |_| role.clone()))
        .pool("main", 4)
        .app("dns", "1", 3, ("control", 3))
        .app("web", "1", 5, ("main", 4));
    let advice = setup.advise(Spare::None);
    assert_eq!((pools(&advice), advice.before.nodes), (vec!["main: 2 x m6i.xlarge".to_owned()], 4));
}

#[test]
fn autoscaling_limits_hold_at_both_ends() {
    let advise = |replicas: usize| {
        let setup =
            Setup::default().pool("main", 4).app_with("web", "1", &vec![""; replicas], json!({}));
        let mut inventory = setup.listed();
        inventory.pools[0].settings.bounds = Some(AutoscalingLimits { min: 3, max: 5 });
        setup.advise_on(&inventory, &request(Spare::None))
    };
    assert_eq!(pools(&advise(1)), ["main: 3 x m6i.xlarge"]);
    assert_eq!(pools(&advise(20)), ["main: 5 x m6i.xlarge"]);
    let blocked = advise(21);
    assert_eq!((blocked.verdict, blocked.changes_nothing()), (Verdict::Blocked, true));
    assert!(blocked.findings.blockers[0].message.contains("pool main has at most 5 nodes"));
}

#[test]
fn a_pool_that_counts_by_zone_grows_in_all_of_them() {
    let setup = Setup::default().zonal_pool("main", 3).app_with("web", "1", &[""; 13], json!({}));
    let mut inventory = setup.listed();
    inventory.pools[0].counts_per_zone = true;
    assert_eq!(
        pools(&setup.advise_on(&inventory, &request(Spare::None))),
        ["main: 6 x m6i.xlarge"]
    );
}

#[test]
fn karpenters_nodes_are_counted_but_keep_their_sizes() {
    let karpenter = labels(json!({"karpenter.sh/nodepool": "main"}));
    let setup = (Setup::default().pool_with(("main", "m6i.xlarge"), (3, 4), |_| karpenter.clone()))
        .app("web", "1", 3, ("main", 3))
        .price("m6i.xlarge", 1.0)
        .price("m6a.xlarge", 0.1);
    let advice = setup.advise(Spare::None);
    assert_eq!(pools(&advice), ["main: 1 x m6i.xlarge"]);
    assert!(warning(&advice, Code::Managed).message.contains("Karpenter"));
}
