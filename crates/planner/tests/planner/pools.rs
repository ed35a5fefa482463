//! Migrations and deletions, with the pools as a provider would describe them.

use std::collections::BTreeSet;

use refit_model::Kind;
use refit_model::drain::Options;
use refit_model::plan::{Change, Plan, Task};
use refit_model::pool::{
    Action, AutoscalingLimits, CloudRef, InstanceType, Machine, Mode, NewPool, Pool, Provider,
};
use refit_planner::pool::{self, Addition, Destination, Inventory, Migration, Replacement};
use refit_providers::REGISTRY;
use serde_json::json;

use crate::fixture::{Fixture, asking, assert_works, codes, only};

/// Pool `default`, with nodes `a` and `b`.
pub(crate) fn aks_pool(adjust: impl FnOnce(&mut Pool)) -> (Fixture, Inventory) {
    let mut fixture = Fixture::empty();
    for name in ["a", "b"] {
        fixture.add_node(name, json!({"agentpool": "default"}));
        fixture.object(name)["status"]["allocatable"] =
            json!({"cpu": "7820m", "memory": "28Gi", "pods": "110"});
    }
    let mut pool = Pool {
        name: "default".to_owned(),
        size: "Standard_D8s_v3".to_owned(),
        count: 2,
        ..Pool::default()
    };
    adjust(&mut pool);
    let machines = ["a", "b"].map(|name| Machine {
        name: name.to_owned(),
        node: name.to_owned(),
        provider_id: None,
    });
    let [subscription, resource_group, cluster] = ["s", "g", "c"].map(str::to_owned);
    let inventory = Inventory {
        machines: [(pool.name.clone(), machines.to_vec())].into(),
        pools: vec![pool],
        ..Inventory::new(REGISTRY, Some(CloudRef::Aks { subscription, resource_group, cluster }))
    };
    (fixture, inventory)
}

fn migrate(fixture: &(Fixture, Inventory), size: &str) -> Plan {
    migrate_with(fixture, Replacement { size: size.to_owned(), ..Replacement::default() })
}

pub(crate) fn migrate_with(
    (fixture, inventory): &(Fixture, Inventory),
    replacement: Replacement,
) -> Plan {
    let destination = Destination::InstanceType(replacement);
    let migration = Migration { pool: "default".to_owned(), destination, ..Migration::default() };
    fixture.checked(pool::migrate(&fixture.cluster(), inventory, &migration).unwrap())
}

#[test]
fn a_smaller_size_keeps_the_cores_and_widens_the_bounds() {
    let plan = migrate(
        &aks_pool(|pool| pool.settings.bounds = Some(AutoscalingLimits { min: 1, max: 3 })),
        "Standard_D4s_v5",
    );
    let Change::Pool(change) = &plan.changes[0] else { panic!("{plan:?}") };
    assert_eq!(
        (change.to.as_ref().unwrap().count, change.bounds),
        (4, Some(AutoscalingLimits { min: 1, max: 4 }))
    );
    assert!(codes(&plan.findings.warnings).contains(&"Bounds"));
}

#[test]
fn a_system_pool_is_neither_undersized_nor_deleted_last() {
    let fixture = aks_pool(|pool| pool.mode = Some(Mode::System));
    assert_eq!(codes(&migrate(&fixture, "Standard_B4ms").findings.blockers), ["Size"]);
    assert_eq!(codes(&migrate(&fixture, "Standard_D4s_v5").findings.blockers), [""; 0]);
    let deletion =
        pool::delete(&fixture.0.cluster(), &fixture.1, "default", &Options::default()).unwrap();
    assert_eq!(codes(&fixture.0.checked(deletion).findings.blockers), ["SystemPool"]);
}

#[test]
fn the_last_system_pool_stays_when_cluster_api_manages_aks() {
    let (fixture, mut inventory) = aks_pool(|pool| pool.mode = Some(Mode::System));
    inventory.provider = Some(Provider::ClusterApi);
    let plan = pool::delete(&fixture.cluster(), &inventory, "default", &Options::default());
    assert_eq!(codes(&fixture.checked(plan.unwrap()).findings.blockers), ["SystemPool"]);
}

#[test]
fn a_pool_whose_copy_would_get_no_traffic_is_not_replaced() {
    let fixture = aks_pool(|pool| pool.load_balancers = vec!["shop-targets".to_owned()]);
    assert_eq!(codes(&migrate(&fixture, "Standard_D4s_v5").findings.blockers), ["Attached"]);
}

#[test]
fn a_pool_of_another_cluster_is_not_touched() {
    let mut fixture = aks_pool(|_| {});
    fixture
        .1
        .machines
        .values_mut()
        .flatten()
        .for_each(|machine| machine.node.push_str("-elsewhere"));
    assert_eq!(codes(&migrate(&fixture, "Standard_D4s_v5").findings.blockers), ["WrongCluster"]);
}

#[test]
fn nodes_of_karpenter_or_of_no_pool_are_not_in_a_providers_pool_named_default() {
    let mut fixture = aks_pool(|_| {});
    fixture
        .0
        .add_node("karpenters", json!({"karpenter.sh/nodepool": "default"}))
        .add_node("unlabelled", json!({}));
    let plan = migrate(&fixture, "Standard_D4s_v5");
    let drained: Vec<_> = plan.changes[1..].iter().map(|change| &*change.object().name).collect();
    assert_eq!(drained, ["a", "b"]);
}

#[test]
fn a_pod_under_two_budgets_is_named_before_a_pool_is_created() {
    let mut fixture = aks_pool(|_| {});
    fixture.0.add_deployment("web", &asking("100m", json!({})), &["a"]);
    for name in ["first", "second"] {
        let spec = json!({"maxUnavailable": 1, "selector": {"matchLabels": {"app": "web"}}});
        fixture.0.add(Kind::PodDisruptionBudget, name, json!({"spec": spec}));
    }
    let plan = migrate(&fixture, "Standard_D4s_v5");
    assert_eq!(codes(&plan.findings.blockers), ["SeveralBudgets"]);
    assert!(plan.findings.blockers[0].message.contains("first and second"));
    assert_eq!(plan.findings.blockers[0].pods, ["web-abc-0"]);
    assert!(plan.steps().is_empty());
}

#[test]
fn zone_rebalancing_is_suspended_while_nodes_go_and_restored_either_way() {
    let (fixture, inventory) = aks_pool(|pool| pool.settings.rebalances = true);
    let plan = pool::scale(
        &fixture.cluster(),
        &inventory,
        "default",
        (Some(1), None),
        &Options::default(),
    )
    .unwrap();
    let plan = fixture.checked(plan);
    let steps = plan.steps();
    let actions: Vec<_> = steps.iter().map(|step| step.action).collect();
    assert_eq!(actions, ["configurePool", "drainPool", "removeNodes", "configurePool"]);
    assert_eq!(steps[0].description, "suspend zone rebalancing");
    assert_eq!(steps[3].description, "resume zone rebalancing");
    let back = plan.operations[0].tasks[0].reversed();
    assert_eq!(back.describe("")[0].description, "resume zone rebalancing");
}

#[test]
fn the_count_is_corrected_on_a_real_node() {
    let needed = |memory: &str| {
        let mut fixture = Fixture::empty();
        let app = json!({"name": "app", "resources": {"requests": {"memory": "240954Mi"}}});
        fixture.add_node("old", json!({})).add_node("new", json!({}));
        fixture.add_deployment("db", &json!({"containers": [app]}), &["old"; 4]);
        fixture.object("old")["status"]["allocatable"]["memory"] = "1Ti".into();
        fixture.object("new")["status"]["allocatable"]["memory"] = memory.into();
        let [old, new] = ["old", "new"].map(|name| BTreeSet::from([name.to_owned()]));
        pool::nodes_needed(fixture.cluster(), &old, &new, &Options::default()).unwrap()
    };
    assert_eq!((needed("1007423Mi"), needed("961470Mi")), (1, 2));
    let steps = migrate(&aks_pool(|_| {}), "Standard_D4s_v5").steps();
    assert_eq!([steps[0].action, steps[1].action], ["createPool", "fitPool"]);
}

fn instance_type(name: &str, architecture: &str) -> InstanceType {
    let (cpu, memory) = ("8".parse().unwrap(), "32Gi".parse().unwrap());
    InstanceType {
        name: name.into(),
        cpu,
        memory,
        architecture: Some(architecture.into()),
        ..InstanceType::default()
    }
}

/// An EKS group with no node.
fn eks_group(adjust: impl FnOnce(&mut Pool)) -> (Fixture, Inventory) {
    let (_, mut inventory) = aks_pool(|pool| {
        (pool.size, pool.count) = ("m5.2xlarge".into(), 0);
        pool.image_type = Some("BOTTLEROCKET_x86_64".into());
        adjust(pool);
    });
    inventory.machines.clear();
    inventory.provider = Some(Provider::Eks);
    inventory.sizes = ["m5.2xlarge", "m6i.2xlarge", "m6a.2xlarge"]
        .map(|name| instance_type(name, "amd64"))
        .into();
    inventory.sizes.push(instance_type("m7g.2xlarge", "arm64"));
    inventory.sizes.push(InstanceType { gpus: 1, ..instance_type("g5.2xlarge", "amd64") });
    (Fixture::empty(), inventory)
}

fn add((fixture, inventory): &(Fixture, Inventory), size: &str) -> Plan {
    let addition = Addition {
        name: "added".into(),
        like: Some("default".into()),
        size: Some(size.into()),
        count: None,
        bounds: None,
        labels: <_>::default(),
        taints: Vec::new(),
        mode: Mode::User,
        shares_stack: false,
    };
    fixture.checked(pool::add(&fixture.cluster(), inventory, &addition).unwrap())
}

fn created(plan: &Plan) -> &NewPool {
    match &plan.operations[0].tasks[0] {
        Task::Pool(refit_model::pool::Task { action: Action::Create { spec, .. }, .. }) => spec,
        other => panic!("{other:?}"),
    }
}

#[test]
fn a_size_that_the_provider_lacks_blocks_however_regular_its_name() {
    for (mut fixture, name) in
        [(aks_pool(|_| {}), "Standard_D4s_v7"), (eks_group(|_| {}), "m9i.large")]
    {
        assert!(only(&migrate(&fixture, name).findings.unknowns).contains("a guess from its name"));
        assert_eq!(codes(&add(&fixture, name).findings.unknowns), ["Size"]);
        let restriction = Some("the region has no such size".to_owned());
        fixture.1.sizes.push(InstanceType {
            name: name.into(),
            restriction,
            ..InstanceType::default()
        });
        for plan in [migrate(&fixture, name), add(&fixture, name)] {
            assert!(
                only(&plan.findings.blockers).starts_with(&format!("Size: {name} cannot be had"))
            );
        }
    }
}

#[test]
fn a_setting_that_the_size_is_known_not_to_support_blocks() {
    let disk = vec!["its ephemeral OS disk".to_owned()];
    let mut fixture = aks_pool(|pool| pool.size_dependent_settings.clone_from(&disk));
    fixture
        .1
        .sizes
        .push(InstanceType { unsupported: disk, ..instance_type("Standard_D8s_v5", "amd64") });
    assert_eq!(codes(&migrate(&fixture, "Standard_D8s_v5").findings.blockers), ["Size"]);

    let larger_disk =
        Replacement { size: "m6i.2xlarge".into(), disk_gib: Some(80), ..Replacement::default() };
    let plan = migrate_with(&eks_group(|pool| pool.has_launch_template = true), larger_disk);
    assert!(only(&plan.findings.blockers).ends_with("leave out --disk-size"));
}

#[test]
fn the_ami_type_follows_the_size_also_for_a_group_with_no_node() {
    let fixture = eks_group(|_| {});
    for (size, expected) in [
        ("m7g.2xlarge", Some("BOTTLEROCKET_ARM_64")),
        ("t4g.large", Some("BOTTLEROCKET_ARM_64")),
        ("g5.2xlarge", Some("BOTTLEROCKET_x86_64_NVIDIA")),
        ("m6i.2xlarge", None),
    ] {
        for plan in [migrate(&fixture, size), add(&fixture, size)] {
            assert_eq!(created(&plan).image_type.as_deref(), expected, "{size}");
        }
    }
    let custom = eks_group(|pool| pool.image_type = Some("CUSTOM".into()));
    assert_works(&migrate(&custom, "m6i.2xlarge"));
    assert_eq!(codes(&migrate(&custom, "m7g.2xlarge").findings.blockers), ["Architecture"]);
}

#[test]
fn a_spot_group_keeps_several_instance_types_unless_one_is_meant() {
    let fixture =
        eks_group(|pool| (pool.size, pool.is_spot) = ("m6i.large,m6a.large".into(), true));
    let (one, both) = ("m6i.2xlarge", "m6i.2xlarge,m6a.2xlarge");
    assert!(
        only(&migrate(&fixture, one).findings.blockers).contains(&format!("--to-size {both},"))
    );
    assert_works(&migrate(&fixture, both));
    assert_eq!(created(&migrate(&fixture, both)).size, both);
    assert_works(&migrate_with(
        &fixture,
        Replacement { size: one.into(), allows_single_type: true, ..Replacement::default() },
    ));
    assert!(
        only(&migrate(&fixture, "m6i.2xlarge,m7g.2xlarge").findings.blockers)
            .contains("one architecture")
    );
}

#[test]
fn a_copy_depends_on_a_stack_only_if_that_is_accepted() {
    let (fixture, size) =
        (eks_group(|pool| pool.stack = Some("eksctl-shop".into())), "m6i.2xlarge");
    for plan in [migrate(&fixture, size), add(&fixture, size)] {
        assert_eq!(codes(&plan.findings.blockers), ["Stack"]);
    }
    assert_works(&migrate_with(
        &fixture,
        Replacement { size: size.into(), shares_stack: true, ..Replacement::default() },
    ));
}

#[test]
fn a_group_behind_its_control_plane_may_not_be_copied() {
    let (mut fixture, mut inventory) = aks_pool(|_| {});
    (inventory.provider, inventory.sizes) =
        (Some(Provider::Eks), vec![instance_type("m6i.2xlarge", "amd64")]);
    fixture.object("a")["status"]["nodeInfo"]["kubeletVersion"] = "v1.33.5".into();
    assert_eq!(
        codes(&migrate(&(fixture, inventory), "m6i.2xlarge").findings.unknowns),
        ["PoolVersion"]
    );
}
