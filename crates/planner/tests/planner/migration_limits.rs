//! Quotas and subnets, and migrations in batches.

use refit_model::drain::Options;
use refit_model::plan::{Plan, Task};
use refit_model::pool::{Action, AutoscalingLimits, CloudLimit, Machine, Nodes, ZONE};
use refit_planner::pool::{self, Destination, Inventory, Migration, Replacement};
use serde_json::{Value, json};

use crate::fixture::{Fixture, actions, asking, codes, only};
use crate::pools::{aks_pool, migrate_with};

const OLD: &str = "Standard_D8s_v3";
const NEW: &str = "Standard_D8s_v5";

fn limit(name: &str, free: u64, per_node: &[(&str, u64)]) -> CloudLimit {
    let per_node = per_node.iter().map(|&(size, amount)| (size.to_owned(), amount)).collect();
    CloudLimit {
        name: name.into(),
        unit: "vCPUs",
        free,
        per_node,
        fix: "ask for more".into(),
        ..<_>::default()
    }
}

/// Six nodes of 8 cores in three zones, each with one pod of `web`, and that many cores free.
fn six_nodes(free: u64, spec: &Value) -> (Fixture, Inventory) {
    let names = ["a", "b", "c", "d", "e", "f"];
    let (_, mut inventory) = aks_pool(|pool| {
        (pool.count, pool.zones) = (6, ["1", "2", "3"].map(str::to_owned).into());
    });
    let mut fixture = Fixture::empty();
    for (index, name) in names.into_iter().enumerate() {
        fixture.add_node(name, json!({"agentpool": "default", ZONE: (index / 2 + 1).to_string()}));
        fixture.object(name)["status"]["allocatable"] =
            json!({"cpu": "7820m", "memory": "28Gi", "pods": "110"});
    }
    fixture.add_deployment("web", spec, &names);
    let machines =
        names.map(|name| Machine { name: name.into(), node: name.into(), provider_id: None });
    inventory.machines.insert("default".into(), machines.into());
    inventory.limits =
        vec![limit("quota cores", free, &[(OLD, 8), (NEW, 8), ("Standard_D16s_v5", 16)])];
    (fixture, inventory)
}

fn full(free: u64) -> (Fixture, Inventory) {
    six_nodes(free, &asking("6", json!({})))
}

fn to(size: &str) -> Replacement {
    Replacement { size: size.into(), ..Replacement::default() }
}

/// What the provider is asked for, in order.
fn orders(plan: &Plan) -> String {
    let tasks = plan.operations[0].tasks.iter().filter_map(Task::on_pool);
    let orders = tasks.filter_map(|task| match &task.action {
        Action::Create { spec, .. } => Some(format!("={}", spec.count)),
        Action::GrowBatch { count } => Some(format!("={count}")),
        Action::Remove { nodes: Nodes::Named(names) } => {
            Some(format!("-{}", String::from_iter(names.clone())))
        }
        Action::Remove { nodes: Nodes::All(_) } => Some("-all".to_owned()),
        _ => None,
    });
    orders.collect::<Vec<_>>().join(" ")
}

#[test]
fn a_copy_that_fits_is_created_whole() {
    let plan = migrate_with(&full(48), to(NEW));
    assert_eq!(orders(&plan), "=6 -all");
    assert!(!codes(&plan.findings.warnings).contains(&"Batches"));
}

#[test]
fn the_copy_grows_as_the_old_pool_shrinks_zone_by_zone() {
    for (free, size, expected) in [
        (47, NEW, "=5 -abcde =6 -all"),
        (16, NEW, "=2 -ac =4 -be =6 -all"),
        (8, NEW, "=1 -a =2 -c =3 -e =4 -b =5 -d =6 -all"),
        (16, "Standard_D16s_v5", "=1 -ac =2 -be =3 -all"),
    ] {
        let plan = migrate_with(&full(free), to(size));
        assert_eq!(orders(&plan), expected, "{free} cores for {size}");
        assert!(codes(&plan.findings.warnings).contains(&"Batches"));
        assert_eq!(actions(&plan)[..3], ["createPool", "cordon", "drainPool"]);
    }
}

#[test]
fn a_batch_shrinks_until_its_pods_fit() {
    // A new node has the cores of an old one, but memory for only one of these pods.
    let container = json!({"name": "app", "resources": {"requests": {"memory": "10Gi"}}});
    let mut fixture = six_nodes(16, &asking("100m", json!({})));
    fixture.0.add_deployment("cache", &json!({"containers": [container]}), &["a", "a", "c"]);
    fixture.1.limits[0].per_node.insert("Standard_F8s_v2".into(), 8);
    assert_eq!(
        orders(&migrate_with(&fixture, to("Standard_F8s_v2"))),
        "=2 -a =3 -ce =5 -bd =6 -all"
    );
}

#[test]
fn the_last_nodes_come_once_the_old_pool_is_gone_and_its_bounds_after_them() {
    let mut fixture = six_nodes(4, &asking("100m", json!({})));
    fixture.1.limits[0].per_node.insert("Standard_D4s_v5".into(), 4);
    fixture.1.pools[0].settings.bounds = Some(AutoscalingLimits { min: 6, max: 20 });
    let plan = migrate_with(&fixture, to("Standard_D4s_v5"));
    assert_eq!(orders(&plan), "=1 -a =3 -c =5 -e =7 -b =9 -d =11 -all =12");
    assert!(actions(&plan).ends_with(&["deletePool", "growPool", "configurePool", "untagPool"]));
}

#[test]
fn a_pool_with_equal_zones_grows_by_whole_rows() {
    let mut fixture = full(40);
    fixture.1.pools[0].counts_per_zone = true;
    assert_eq!(orders(&migrate_with(&fixture, to(NEW))), "=3 -ace =6 -all");
    fixture.1.limits.clear();
    assert_eq!(
        orders(&migrate_with(&fixture, Replacement { count: Some(7), ..to(NEW) })),
        "=9 -all"
    );
}

#[test]
fn no_room_for_a_first_node_or_for_the_whole_copy_blocks() {
    assert_eq!(
        only(&migrate_with(&full(7), to(NEW)).findings.blockers),
        "CloudLimit: even in batches, its copy needs at least 8 vCPUs of quota cores, which has 7 free | ask for more"
    );
    // The old nodes give nothing back to another family's quota.
    let mut fixture = full(100);
    fixture.1.limits.push(limit("quota DSv5", 40, &[(NEW, 8)]));
    let blocker = only(&migrate_with(&fixture, to(NEW)).findings.blockers);
    assert!(blocker.contains("48 vCPUs of quota DSv5, which has 40 free"), "{blocker}");
    let twice = migrate_with(&full(16), Replacement { keeps_name: true, ..to(NEW) });
    assert!(only(&twice.findings.blockers).contains("| leave out --keep-name"));
}

#[test]
fn a_subnet_counts_only_the_nodes_and_pods_of_its_zone() {
    let subnet = |free| {
        let mut fixture = full(100);
        let addresses = limit("subnet b", free, &[(OLD, 10), (NEW, 10)]);
        fixture.1.limits.push(CloudLimit { zone: Some("2".into()), per_pod: 1, ..addresses });
        orders(&migrate_with(&fixture, to(NEW)))
    };
    assert_eq!(subnet(22), "=6 -all");
    assert_eq!(subnet(21), "=3 -ace =6 -all");
}

#[test]
fn repointed_pods_must_fit_the_first_batch() {
    let plan = |cpu: &str| {
        let (fixture, inventory) =
            six_nodes(16, &asking(cpu, json!({"nodeSelector": {"agentpool": "default"}})));
        let destination = Destination::InstanceType(to(NEW));
        let migration =
            Migration { pool: "default".into(), destination, repoints: true, ..<_>::default() };
        fixture.checked(pool::migrate(&fixture.cluster(), &inventory, &migration).unwrap())
    };
    assert_eq!(actions(&plan("2"))[..3], ["createPool", "repoint", "cordon"]);
    assert!(only(&plan("6").findings.blockers).contains("repointed pods move in the first batch"));
}

#[test]
fn scaling_checks_the_quota_and_warns_of_lost_zones() {
    let (fixture, inventory) = six_nodes(16, &asking("100m", json!({})));
    let scale = |count| {
        let plan = pool::scale(
            &fixture.cluster(),
            &inventory,
            "default",
            (Some(count), None),
            &Options::default(),
        );
        fixture.checked(plan.unwrap()).findings
    };
    assert_eq!(codes(&scale(8).blockers), [""; 0]);
    assert_eq!(codes(&scale(9).blockers), ["CloudLimit"]);
    assert!(!codes(&scale(3).warnings).contains(&"Zones"));
    assert!(codes(&scale(2).warnings).contains(&"Zones"));
}
