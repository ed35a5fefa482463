//! Data that a drain would leave on the node.

use refit_model::Kind;
use refit_planner::drain::Options;
use serde_json::{Value, json};

use crate::draining::{drain, drain_with, with_nodes};
use crate::fixture::{Fixture, asking, assert_works, codes, only};

/// A StatefulSet with one pod on `old`, whose containers mount the volume, each read-only or not.
fn mounting(mut volume: Value, read_only: &[bool]) -> Fixture {
    volume["name"] = "files".into();
    let container = |(index, read_only)| json!({"name": format!("c{index}"), "volumeMounts": [{"name": "files", "readOnly": read_only}]});
    let mut spec = asking("100m", json!({"volumes": [volume]}));
    spec["containers"] = read_only.iter().enumerate().map(container).collect();
    let mut fixture = with_nodes(&["old", "new"]);
    fixture.add_workload("db", &spec, &["new", "old"]);
    fixture
}

fn bound_to(mut source: Value, read_only: &[bool]) -> Fixture {
    let mut fixture = mounting(json!({"persistentVolumeClaim": {"claimName": "files"}}), read_only);
    let claim = json!({
        "metadata": {"annotations": {"pv.kubernetes.io/bind-completed": "yes"}},
        "spec": {"accessModes": ["ReadWriteMany"], "volumeName": "pv"},
    });
    source["accessModes"] = json!(["ReadWriteMany"]);
    fixture.add(Kind::PersistentVolumeClaim, "files", claim).add(
        Kind::PersistentVolume,
        "pv",
        json!({"spec": source}),
    );
    fixture
}

fn on(nodes: &[&str]) -> Value {
    let named = json!({"key": "kubernetes.io/hostname", "operator": "In", "values": nodes});
    json!({"required": {"nodeSelectorTerms": [{"matchExpressions": [named]}]}})
}

#[test]
fn what_a_pod_writes_to_its_node_blocks_until_it_is_given_up() {
    let folder = json!({"path": "/srv/files"});
    for fixture in [
        mounting(json!({"hostPath": folder}), &[true, false]),
        bound_to(json!({"hostPath": folder}), &[false]),
        bound_to(json!({"local": folder, "nodeAffinity": on(&["old", "new"])}), &[false]),
    ] {
        assert_eq!(
            only(&drain(&fixture).findings.blockers),
            "LocalData: the data in volume files is on node old, and stays behind | add --delete-emptydir-data"
        );
        let given_up = drain_with(
            &fixture,
            &["old"],
            &Options { delete_local_data: true, ..Options::default() },
        );
        assert_works(&given_up);
        assert!(codes(&given_up.findings.warnings).contains(&"LocalData"));
    }
}

#[test]
fn reading_the_node_or_writing_elsewhere_loses_nothing() {
    for fixture in [
        mounting(json!({"hostPath": {"path": "/var/log"}}), &[true, true]),
        mounting(json!({"hostPath": {"path": "/opt/agent.sock", "type": "Socket"}}), &[false]),
        mounting(json!({"hostPath": {"path": "/var/run/statsd"}}), &[false]),
        bound_to(json!({"hostPath": {"path": "/srv/files"}}), &[true]),
        bound_to(json!({"nfs": {"server": "files", "path": "/"}}), &[false]),
    ] {
        let plan = drain(&fixture);
        assert_works(&plan);
        assert!(!codes(&plan.findings.warnings).contains(&"LocalData"));
    }
}

#[test]
fn no_flag_is_offered_for_a_volume_that_pins_its_pod() {
    let fixture =
        bound_to(json!({"hostPath": {"path": "/srv"}, "nodeAffinity": on(&["old"])}), &[false]);
    assert!(!only(&drain(&fixture).findings.blockers).contains("--delete-emptydir-data"));
}
