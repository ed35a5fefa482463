//! What a machine size decides beyond cpu and memory, and the sizes that a migration proposes.

use refit_model::Kind;
use refit_model::objects::Taint;
use refit_model::plan::{Change, Plan};
use refit_model::pool::{Candidate, CloudLimit, INSTANCE_TYPE, InstanceType, Price, Provider};
use refit_planner::pool::{self, Inventory, Migration, Replacement};
use serde_json::json;

use crate::fixture::{Fixture, asking, codes, only};
use crate::pools::{aks_pool, migrate_with};

fn size(name: &str, cores: u32, gib: u32) -> InstanceType {
    InstanceType {
        name: name.into(),
        cpu: cores.to_string().parse().unwrap(),
        memory: format!("{gib}Gi").parse().unwrap(),
        architecture: Some("amd64".into()),
        ..InstanceType::default()
    }
}

fn to(size: &str) -> Replacement {
    Replacement { size: size.into(), ..Replacement::default() }
}

fn change(plan: &Plan) -> &refit_model::pool::Change {
    let Change::Pool(change) = &plan.changes[0] else { panic!("{plan:?}") };
    change
}

fn copy(plan: &Plan) -> &Candidate {
    change(plan).to.as_ref().unwrap()
}

fn label_nodes(fixture: &mut Fixture, key: &str, value: &str) {
    for node in ["a", "b"] {
        fixture.object(node)["metadata"]["labels"][key] = value.into();
    }
}

fn compare((fixture, inventory): &(Fixture, Inventory), sizes: &[&str]) -> Plan {
    let candidates = sizes.iter().map(|&size| size.to_owned()).collect();
    let migration = Migration {
        pool: "default".into(),
        candidates,
        proposes_sizes: sizes.is_empty(),
        ..<_>::default()
    };
    fixture.checked(pool::migrate(&fixture.cluster(), inventory, &migration).unwrap())
}

#[test]
fn an_os_disk_that_the_size_cannot_have_blocks_until_the_fix_is_followed() {
    let mut fixture =
        aks_pool(|pool| (pool.disk_type, pool.disk_gib) = (Some("Ephemeral".into()), Some(300)));
    let types = |types: &[&str]| types.iter().map(|&it| it.to_owned()).collect();
    fixture.1.sizes = vec![
        InstanceType { os_disk_types: types(&["Managed"]), ..size("diskless", 8, 32) },
        InstanceType {
            os_disk_types: types(&["Managed", "Ephemeral"]),
            max_ephemeral_os_disk_gib: Some(150),
            ..size("small", 8, 32)
        },
    ];
    let blockers = |replacement| migrate_with(&fixture, replacement).findings.blockers;
    assert!(only(&blockers(to("diskless"))).ends_with("| add --disk-type Managed"));
    assert!(
        only(&blockers(to("small"))).ends_with("| add --disk-type Managed, or add --disk-size 150")
    );
    for fixed in [
        Replacement { disk_type: Some("managed".into()), ..to("diskless") },
        Replacement { disk_type: Some("Managed".into()), ..to("small") },
        Replacement { disk_gib: Some(150), ..to("small") },
    ] {
        assert_eq!(codes(&blockers(fixed)), [""; 0]);
    }
    let compared = compare(&fixture, &["diskless"]);
    assert_eq!(
        change(&compared).candidates[0].problems,
        ["diskless cannot boot from a disk of type Ephemeral"]
    );
}

#[test]
fn the_pod_limit_follows_the_size_unless_the_pool_sets_its_own() {
    let needed = |formula_of_old: Option<u32>, formula_of_new| {
        let mut fixture = aks_pool(|pool| pool.size = "old".into());
        label_nodes(&mut fixture.0, INSTANCE_TYPE, "old");
        fixture.0.add_deployment("web", &asking("1m", json!({})), &["a"; 90]);
        fixture.1.provider = Some(Provider::Eks);
        fixture.1.sizes = vec![
            InstanceType { max_pods: formula_of_old, ..size("old", 8, 32) },
            InstanceType { max_pods: formula_of_new, ..size("new", 8, 32) },
        ];
        let plan = migrate_with(&fixture, to("new"));
        (copy(&plan).needed.unwrap(), copy(&plan).assumptions.join(", "))
    };
    assert_eq!(needed(Some(110), Some(29)), (4, String::new()));
    // The nodes take 110 pods where their interfaces allow 58, so the pool delegates prefixes.
    assert_eq!(needed(Some(58), Some(29)), (1, "takes 110 pods".to_owned()));
    assert_eq!(needed(None, None), (1, "takes 110 pods".to_owned()));
}

#[test]
fn labels_and_taints_of_the_size_replace_those_of_the_old_one() {
    let blockers = |selector, taints: &[&str]| {
        let mut fixture = aks_pool(|pool| pool.size = "old".into());
        label_nodes(&mut fixture.0, INSTANCE_TYPE, "old");
        label_nodes(&mut fixture.0, "family", "n2");
        fixture.0.add_deployment("web", &asking("1m", json!({"nodeSelector": selector})), &["a"]);
        let family = |name: &str| [("family".to_owned(), name.to_owned())].into();
        let taints = taints.iter().map(|it| it.parse::<Taint>().unwrap()).collect();
        fixture.1.sizes = vec![
            InstanceType { labels: family("n2"), ..size("old", 8, 32) },
            InstanceType { labels: family("c4"), taints, ..size("new", 8, 32) },
        ];
        codes(&migrate_with(&fixture, to("new")).findings.blockers).join(" ")
    };
    assert_eq!(blockers(json!({}), &[]), "");
    assert_eq!(blockers(json!({"family": "n2"}), &[]), "Pinned");
    assert_eq!(blockers(json!({}), &["kubernetes.io/arch=arm64:NoSchedule"]), "Taint");
}

#[test]
fn a_pod_that_needs_a_gpu_blocks_a_size_with_none() {
    let mut fixture = aks_pool(|_| {});
    fixture.0.object("a")["status"]["allocatable"]["nvidia.com/gpu"] = "1".into();
    let container = json!({"name": "app", "resources": {"requests": {"nvidia.com/gpu": "1"}}});
    fixture.0.add_deployment("model", &json!({"containers": [container]}), &["a"]);
    fixture.1.sizes = vec![size("plain", 8, 32), InstanceType { gpus: 1, ..size("gpu", 8, 32) }];
    assert_eq!(codes(&migrate_with(&fixture, to("plain")).findings.blockers), ["NoRoom"]);
    assert_eq!(codes(&migrate_with(&fixture, to("gpu")).findings.blockers), [""; 0]);
    let proposed = compare(&fixture, &[]);
    assert_eq!(
        change(&proposed).candidates.iter().map(|it| &*it.size).collect::<Vec<_>>(),
        ["gpu"]
    );
}

#[test]
fn proposals_are_the_cheapest_sizes_that_suit_the_pool_and_its_pods() {
    let mut fixture = aks_pool(|pool| pool.zones = vec!["1".into()]);
    label_nodes(&mut fixture.0, "kubernetes.io/arch", "amd64");
    let pinned = asking("3", json!({"nodeSelector": {"agentpool": "default"}}));
    fixture.0.add_deployment("web", &pinned, &["a", "b"]);
    let priced = |name, cores, gib, cents: u64| InstanceType {
        price: Some(Price(cents * 10_000)),
        ..size(name, cores, gib)
    };
    fixture.1.sizes = vec![
        priced("dear", 8, 64, 50),
        priced("cheap", 4, 16, 15),
        priced("twin", 4, 16, 16),
        priced("tiny", 2, 8, 1),
        size("unpriced", 16, 64),
        priced("rationed", 8, 16, 1),
        InstanceType { architecture: Some("arm64".into()), ..priced("arm", 8, 32, 20) },
        InstanceType { is_special: true, ..priced("burstable", 8, 32, 1) },
        InstanceType { zones: vec!["2".into()], ..priced("elsewhere", 8, 32, 1) },
        InstanceType { restriction: Some("not for you".into()), ..priced("closed", 8, 32, 1) },
        InstanceType { gpus: 1, ..priced("gpu", 8, 32, 1) },
    ];
    fixture.1.limits =
        vec![CloudLimit { per_node: [("rationed".into(), 8)].into(), ..<_>::default() }];
    let plan = compare(&fixture, &[]);
    let rows = change(&plan)
        .candidates
        .iter()
        .map(|it| (&*it.size, it.count, it.new_architecture.as_deref()));
    assert_eq!(
        rows.collect::<Vec<_>>(),
        [("cheap", 4, None), ("dear", 2, None), ("unpriced", 2, None), ("arm", 2, Some("arm64"))]
    );

    fixture.1.sizes.retain(|size| size.name == "tiny");
    assert_eq!(codes(&compare(&fixture, &[]).findings.blockers), ["Size"]);
}

/// Six pods on node `a`, each with an Azure disk of that type.
fn with_disks(kind: &str) -> (Fixture, Inventory) {
    const DRIVER: &str = "disk.csi.azure.com";
    let (mut fixture, inventory) = aks_pool(|_| {});
    fixture.add(
        Kind::StorageClass,
        "fast",
        json!({"provisioner": DRIVER, "parameters": {"skuname": kind}}),
    );
    for node in ["a", "b"] {
        let drivers = json!([{"name": DRIVER, "allocatable": {"count": 16}}]);
        fixture.add(Kind::CSINode, node, json!({"spec": {"drivers": drivers}}));
    }
    for name in (0..6).map(|number| format!("data{number}")) {
        let bound = json!({"annotations": {"pv.kubernetes.io/bind-completed": "yes"}});
        let spec = json!({"storageClassName": "fast", "volumeName": name, "accessModes": ["ReadWriteMany"]});
        fixture.add(Kind::PersistentVolumeClaim, &name, json!({"metadata": bound, "spec": spec}));
        fixture.add(
            Kind::PersistentVolume,
            &name,
            json!({"spec": {"csi": {"driver": DRIVER, "volumeHandle": name}}}),
        );
        let volumes = json!([{"name": "data", "persistentVolumeClaim": {"claimName": name}}]);
        fixture.add_deployment(&name, &asking("1m", json!({"volumes": volumes})), &["a"]);
    }
    (fixture, inventory)
}

#[test]
fn disks_are_checked_against_what_the_name_of_a_size_tells() {
    let (premium, standard) = (with_disks("Premium_LRS"), with_disks("StandardSSD_LRS"));
    let blockers = |fixture, size| migrate_with(fixture, to(size)).findings.blockers;
    assert_eq!(codes(&blockers(&premium, "Standard_D8_v5")), ["Volume"; 6]);
    assert_eq!(codes(&blockers(&premium, "Standard_D8s_v5")), [""; 0]);
    assert_eq!(codes(&blockers(&standard, "Standard_D8_v5")), [""; 0]);

    let needed = |size| copy(&migrate_with(&premium, to(size))).needed;
    assert_eq!(["Standard_D2s_v5", "Standard_D4s_v5"].map(needed), [Some(2), Some(1)]);
}
