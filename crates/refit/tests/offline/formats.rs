//! Journals, holds, snapshots and custom resources in earlier formats must open with no field lost.
//!
//! The fixtures never change. Together they have every task and every saved object of version 1.

use refit_model::journal::{Journal, Phase};
use refit_model::objects::parse;
use refit_model::resize::HoldRecord;
use refit_model::snapshot::Snapshot;
use serde_json::{Value, json};

use crate::{ROOT, refit, shop};

#[test]
fn a_journal_of_each_version_opens_whole() {
    for (stored, steps) in [
        (include_str!("../fixtures/formats/journal-v1.json"), 12),
        (include_str!("../fixtures/formats/journal-v1-expand.json"), 6),
        (include_str!("../fixtures/formats/journal-v1-drain.json"), 6),
        (include_str!("../fixtures/formats/journal-v1-pools.json"), 6),
        (include_str!("../fixtures/formats/journal-v1-operator.json"), 2),
        (include_str!("../fixtures/formats-v1/journal.json"), 3),
        (include_str!("../fixtures/formats/journal-v2-expand.json"), 6),
        (include_str!("../fixtures/formats/journal-v2-drain.json"), 7),
    ] {
        let journal = Journal::decode(stored).unwrap();
        let mut migrated: Value = serde_json::from_str(stored).unwrap();
        migrated["formatVersion"] = 2.into();
        assert_eq!(serde_json::from_str::<Value>(&journal.encode()).unwrap(), migrated);
        assert_eq!(journal.remaining_steps("shop").len(), steps);
    }
}

#[test]
fn a_journal_opens_in_each_phase() {
    let mut stored: Value =
        serde_json::from_str(include_str!("../fixtures/formats-v1/journal.json")).unwrap();
    for (name, phase) in [
        ("claiming", Phase::Claiming),
        ("running", Phase::Running),
        ("rollingBack", Phase::RollingBack),
        ("done", Phase::Done),
        ("rolledBack", Phase::RolledBack),
    ] {
        stored["phase"] = name.into();
        assert_eq!(Journal::decode(&stored.to_string()).unwrap().phase, phase);
    }
}

#[test]
fn a_version_1_hold_opens_whole() {
    let stored: Value =
        serde_json::from_str(include_str!("../fixtures/formats/hold-v1.json")).unwrap();
    let mut paused = stored.clone();
    paused["hold"] = json!({"by": "pause", "wasPaused": true});
    for (kind, stored) in [("StatefulSet", stored), ("Deployment", paused)] {
        let annotations =
            json!({"refit.dev/held-by": "operator", "refit.dev/hold": stored.to_string()});
        let workload =
            parse(&json!({"kind": kind, "spec": {}, "metadata": {"annotations": annotations}}));
        assert_eq!(json!(HoldRecord::of_operator(&workload.unwrap())), stored);
    }
}

#[test]
fn a_version_1_snapshot_opens_whole() {
    let stored = include_str!("../fixtures/formats/snapshot-v1.json");
    let plan =
        refit("resize deploy/web --requests cpu=60m --limits memory=48Mi -o json --from -", stored)
            .exits(0)
            .json();
    assert_eq!((&plan["verdict"], &plan["warnings"]), (&"works".into(), &Value::Array(vec![])));
}

#[test]
fn a_version_1_snapshot_keeps_its_objects_and_measurements() {
    let fixture = |name| format!("{ROOT}/crates/refit/tests/fixtures/{name}");
    let read = |name| refit_files::read_snapshot(fixture(name).as_ref()).unwrap();
    let Snapshot { nodes, pods, workloads, replica_sets, .. } = read("formats/snapshot-v1.json");
    assert_eq!([nodes.len(), pods.len(), workloads.len(), replica_sets.len()], [1; 4]);

    let stored: Value =
        serde_json::from_str(include_str!("../fixtures/formats-v1/snapshot-info.json")).unwrap();
    assert_eq!(read("formats-v1/snapshot-info.json").info.unwrap().to_object(), stored);
}

const USAGE: &str = include_str!("../fixtures/formats/snapshot-usage-v1.json");

#[test]
fn a_version_1_summary_of_usage_opens_whole() {
    let path = format!("{ROOT}/crates/refit/tests/fixtures/formats/snapshot-usage-v1.json");
    let snapshot = refit_files::read_snapshot(path.as_ref()).unwrap();
    let web = refit_model::ObjectRef::new(refit_model::Kind::Deployment, "shop", "web");
    let app = snapshot.usage().unwrap().container(&web, "app").unwrap();
    assert_eq!(app.cpu_percentile(0.95, f64::INFINITY), "180m".parse().ok());
    assert_eq!((app.memory_peak(), app.days_seen()), ("412Mi".parse().ok(), 1.5));
    assert_eq!(snapshot.info.unwrap().to_object(), serde_json::from_str::<Value>(USAGE).unwrap());
}

#[test]
fn a_damaged_summary_of_usage_is_refused_with_its_place() {
    for (from, to, expected) in [
        ("ago=2 ", "ago=0 ", "two days have ago=0"),
        ("ago=2 ", "ago=4294967295 ", r#"no valid "ago""#),
        ("seen=12h", "seen=25h", r#"no valid "seen""#),
        ("memory=412Mi", "memory=-1", r#"no valid "memory""#),
        ("120:200,180:88", "180:88,120:200", r#"no valid "cpu""#),
        ("120 180 - 130", "120 x", "cpuMillicores"),
        ("14400", "0", "stepSeconds"),
        ("2026-05-01", "2027-05-01", "ends before it starts"),
        ("shop/Deployment/web", "web", "not namespace/Kind/name"),
    ] {
        let run = refit("simulate --from -", &USAGE.replacen(from, to, 1)).exits(2);
        assert!(
            run.stderr.contains("usage") && run.stderr.contains(expected),
            "{to}: {}",
            run.stderr
        );
    }
}

/// The schemas are generated from the types that the operator reads, so this covers those too.
#[test]
fn custom_resources_only_gain_fields() {
    fn assert_kept(old: &Value, new: &Value, path: &str) {
        match old.as_object().filter(|_| new.is_object()) {
            Some(fields) => {
                assert_eq!(old.get("required"), new.get("required"), "{path}");
                for (key, field) in fields {
                    assert_kept(field, &new[key], &format!("{path}.{key}"));
                }
            }
            None => assert_eq!(old, new, "{path}"),
        }
    }
    let generated = refit("operator --print-crds", "").exits(0).stdout;
    let definitions = generated.split("---\n").skip(1).map(serde_json::from_str::<Value>);
    let schemas = definitions.map(Result::unwrap).map(|definition| {
        let name = definition["metadata"]["name"].as_str().unwrap().to_owned();
        (name, definition["spec"]["versions"][0]["schema"].clone())
    });
    let stored = include_str!("../fixtures/formats-v1/custom-resources.json");
    assert_kept(&serde_json::from_str(stored).unwrap(), &schemas.collect(), "");
}

#[test]
fn a_snapshot_of_a_later_version_is_refused() {
    let later = shop().replace(r#""formatVersion":1"#, r#""formatVersion":2"#);
    assert!(
        refit("resize deploy/web --limits cpu=1 --from -", &later)
            .exits(2)
            .stderr
            .contains("upgrade refit")
    );
}

#[test]
fn the_charts_definitions_are_the_generated_ones() {
    let generated = refit("operator --print-crds", "").exits(0).stdout;
    let stored = include_str!("../../../../charts/refit/crds/refit.yaml");
    assert!(generated == stored, "run: refit operator --print-crds > charts/refit/crds/refit.yaml");
}
