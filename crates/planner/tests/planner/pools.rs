//! Migrations and deletions, with the pools as a provider would describe them.

use std::collections::BTreeSet;

use refit_model::Kind;
use refit_model::drain::Options;
use refit_model::plan::{Change, Plan};
use refit_model::pool::{Bounds, CloudRef, Machine, Mode, Pool, Provider};
use refit_planner::pool::{self, Inventory, Migration, Onto};
use serde_json::json;

use crate::world::{World, asking, codes};

/// Pool `default`, with nodes `a` and `b`.
fn site(adjust: impl FnOnce(&mut Pool)) -> (World, Inventory) {
    let mut world = World::empty();
    for name in ["a", "b"] {
        world.add_node(name, json!({"agentpool": "default"}));
        world.object(name)["status"]["allocatable"] =
            json!({"cpu": "7820m", "memory": "28Gi", "pods": "110"});
    }
    let mut pool = Pool {
        name: "default".to_owned(),
        size: "Standard_D8s_v3".to_owned(),
        count: 2,
        ..Pool::default()
    };
    adjust(&mut pool);
    let machines = ["a", "b"].map(|name| Machine { name: name.to_owned(), node: name.to_owned() });
    let [subscription, resource_group, cluster] = ["s", "g", "c"].map(str::to_owned);
    let inventory = Inventory {
        cloud: Some(CloudRef::Aks { subscription, resource_group, cluster }),
        provider: Some(Provider::Aks),
        machines: [(pool.name.clone(), machines.to_vec())].into(),
        pools: vec![pool],
        ..Inventory::default()
    };
    (world, inventory)
}

fn migrate((world, inventory): &(World, Inventory), size: &str) -> Plan {
    let onto = Onto::Size {
        size: size.to_owned(),
        name: None,
        keeps_name: false,
        count: None,
        disk_gib: None,
    };
    let migration = Migration {
        pool: "default".to_owned(),
        onto,
        candidates: Vec::new(),
        moving: Options::default(),
    };
    pool::migrate(&world.cluster(), inventory, &migration).unwrap()
}

#[test]
fn a_smaller_size_keeps_the_cores_and_widens_the_bounds() {
    let plan = migrate(
        &site(|pool| pool.settings.bounds = Some(Bounds { min: 1, max: 3 })),
        "Standard_D4s_v5",
    );
    let Change::Pool(change) = &plan.changes[0] else { panic!("{plan:?}") };
    assert_eq!(
        (change.to.as_ref().unwrap().count, change.bounds),
        (4, Some(Bounds { min: 1, max: 4 }))
    );
    assert!(codes(&plan.findings.warnings).contains(&"Bounds"));
}

#[test]
fn a_system_pool_is_never_left_too_weak_or_deleted_last() {
    let site = site(|pool| pool.mode = Some(Mode::System));
    assert_eq!(codes(&migrate(&site, "Standard_B4ms").findings.blockers), ["Size"]);
    assert_eq!(codes(&migrate(&site, "Standard_D4s_v5").findings.blockers), [""; 0]);
    let deletion =
        pool::delete(&site.0.cluster(), &site.1, "default", &Options::default()).unwrap();
    assert_eq!(codes(&deletion.findings.blockers), ["SystemPool"]);
}

#[test]
fn a_pool_whose_copy_would_get_no_traffic_is_not_replaced() {
    let site = site(|pool| pool.attachments = vec!["shop-targets".to_owned()]);
    assert_eq!(codes(&migrate(&site, "Standard_D4s_v5").findings.blockers), ["Attached"]);
}

#[test]
fn a_pool_of_another_cluster_is_not_touched() {
    let mut site = site(|_| {});
    site.1.machines.values_mut().flatten().for_each(|machine| machine.node.push_str("-elsewhere"));
    assert_eq!(codes(&migrate(&site, "Standard_D4s_v5").findings.blockers), ["WrongCluster"]);
}

#[test]
fn nodes_of_karpenter_or_of_no_pool_are_not_in_a_providers_pool_named_default() {
    let mut site = site(|_| {});
    site.0
        .add_node("karpenters", json!({"karpenter.sh/nodepool": "default"}))
        .add_node("unlabelled", json!({}));
    let plan = migrate(&site, "Standard_D4s_v5");
    let drained: Vec<_> = plan.changes[1..].iter().map(|change| &*change.object().name).collect();
    assert_eq!(drained, ["a", "b"]);
}

#[test]
fn a_pod_under_two_budgets_is_named_before_a_pool_is_created() {
    let mut site = site(|_| {});
    site.0.add_deployment("web", &asking("100m", json!({})), &["a"]);
    for name in ["first", "second"] {
        let spec = json!({"maxUnavailable": 1, "selector": {"matchLabels": {"app": "web"}}});
        site.0.add(Kind::PodDisruptionBudget, name, json!({"spec": spec}));
    }
    let plan = migrate(&site, "Standard_D4s_v5");
    assert_eq!(codes(&plan.findings.blockers), ["SeveralBudgets"]);
    assert!(plan.findings.blockers[0].message.contains("first and second"));
    assert_eq!(plan.findings.blockers[0].pods, ["web-abc-0"]);
    assert!(plan.steps().is_empty());
}

#[test]
fn zone_rebalancing_is_suspended_while_nodes_go_and_restored_either_way() {
    let (world, inventory) = site(|pool| pool.settings.rebalances = true);
    let plan =
        pool::scale(&world.cluster(), &inventory, "default", (Some(1), None), &Options::default())
            .unwrap();
    let steps = plan.steps();
    let actions: Vec<_> = steps.iter().map(|step| step.action).collect();
    assert_eq!(actions, ["configurePool", "drainPool", "removeNodes", "configurePool"]);
    assert_eq!(steps[0].description, "suspend zone rebalancing");
    assert_eq!(steps[3].description, "resume zone rebalancing");
    let back = plan.operations[0].tasks[0].reversed();
    assert_eq!(back.steps("")[0].description, "resume zone rebalancing");
}

#[test]
fn the_count_is_worked_out_again_on_a_real_node() {
    let needed = |memory: &str| {
        let mut world = World::empty();
        let app = json!({"name": "app", "resources": {"requests": {"memory": "240954Mi"}}});
        world.add_node("old", json!({})).add_node("new", json!({}));
        world.add_deployment("db", &json!({"containers": [app]}), &["old"; 4]);
        world.object("old")["status"]["allocatable"]["memory"] = "1Ti".into();
        world.object("new")["status"]["allocatable"]["memory"] = memory.into();
        let [old, new] = ["old", "new"].map(|name| BTreeSet::from([name.to_owned()]));
        pool::count_on_real_nodes(world.cluster(), &old, &new, &Options::default()).unwrap()
    };
    assert_eq!((needed("1007423Mi"), needed("961470Mi")), (1, 2));
    let steps = migrate(&site(|_| {}), "Standard_D4s_v5").steps();
    assert_eq!([steps[0].action, steps[1].action], ["createPool", "fitPool"]);
}
