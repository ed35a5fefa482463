//! What an earlier release stored must open whole. These fixtures never change.

use refit_model::journal::Journal;
use refit_model::objects::parse;
use refit_model::resize::HoldRecord;
use serde_json::{Value, json};

use crate::{refit, shop};

#[test]
fn a_journal_of_each_version_opens_whole() {
    for (stored, steps) in [
        (include_str!("../fixtures/formats/journal-v1.json"), 12),
        (include_str!("../fixtures/formats/journal-v1-expand.json"), 6),
        (include_str!("../fixtures/formats/journal-v1-drain.json"), 6),
        (include_str!("../fixtures/formats/journal-v1-pools.json"), 6),
        (include_str!("../fixtures/formats/journal-v1-operator.json"), 2),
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
fn a_version_1_hold_opens_whole() {
    let stored: Value =
        serde_json::from_str(include_str!("../fixtures/formats/hold-v1.json")).unwrap();
    let annotations =
        json!({"refit.dev/held-by": "operator", "refit.dev/hold": stored.to_string()});
    let workload = parse(
        &json!({"kind": "StatefulSet", "spec": {}, "metadata": {"annotations": annotations}}),
    );
    assert_eq!(json!(HoldRecord::of_operator(&workload.unwrap())), stored);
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
