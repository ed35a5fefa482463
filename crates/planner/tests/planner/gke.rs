//! What GKE's node labels and machine type names tell a plan that has no provider to ask.

use refit_model::plan::{Change, Plan};
use refit_planner::pool::{Inventory, Replacement};
use refit_providers::REGISTRY;
use serde_json::{Value, json};

use crate::fixture::{Fixture, asking, codes};
use crate::pools::migrate_with;

/// Migrates a pool with one node in each of three zones, whose names start with `prefix`.
fn migrate(prefix: &str, pod: Value, size: &str) -> Plan {
    let mut fixture = Fixture::empty();
    for zone in ["a", "b", "c"] {
        let name = format!("{prefix}-{zone}");
        let labels = json!({
            "cloud.google.com/gke-nodepool": "default",
            "cloud.google.com/gke-boot-disk": "pd-balanced",
            "cloud.google.com/machine-family": "e2",
            "node.kubernetes.io/instance-type": "e2-standard-4",
            "topology.kubernetes.io/zone": zone,
        });
        fixture.add_node(&name, labels);
        fixture.object(&name)["status"]["allocatable"] =
            json!({"cpu": "3920m", "memory": "13Gi", "pods": "110"});
    }
    fixture.add_deployment("web", &asking("100m", pod), &[&format!("{prefix}-a")]);
    let inventory = Inventory::from_nodes(REGISTRY, &fixture.cluster().snapshot, None);
    migrate_with(
        &(fixture, inventory),
        Replacement { size: size.to_owned(), ..Replacement::default() },
    )
}

#[test]
fn the_count_is_the_same_in_each_zone_and_gkes_reservation_is_taken_off() {
    let plan = migrate("gke", json!({}), "n2-custom-6-16384");
    let Change::Pool(change) = &plan.changes[0] else { panic!("{plan:?}") };
    let to = change.to.as_ref().unwrap();
    assert_eq!((to.count, to.allocatable_cpu.millis()), (3, 5915));
    assert_eq!(codes(&plan.findings.blockers), [""; 0]);
}

#[test]
fn a_pod_must_suit_the_taint_and_the_label_of_the_new_series() {
    let is_blocked = |pod: Value, size| !migrate("gke", pod, size).findings.blockers.is_empty();
    assert!(is_blocked(json!({}), "t2a-standard-4"));
    assert!(!is_blocked(
        json!({"tolerations": [{"key": "kubernetes.io/arch", "operator": "Exists"}]}),
        "t2a-standard-4"
    ));
    let on_e2 = json!({"nodeSelector": {"cloud.google.com/machine-family": "e2"}});
    assert!(is_blocked(on_e2.clone(), "n2-standard-4"));
    assert!(!is_blocked(on_e2, "e2-highmem-4"));
}

#[test]
fn autopilots_nodes_are_refused() {
    let blockers = migrate("gk3", json!({}), "n2-standard-4").findings.blockers;
    assert_eq!(codes(&blockers), ["Managed"]);
    assert!(blockers[0].message.contains("Autopilot"));
}
