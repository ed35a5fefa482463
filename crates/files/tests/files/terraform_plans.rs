//! Reading `terraform show -json`.

use refit_files::terraform::{Destruction, check_plan};
use serde_json::json;

use crate::{saved, utf16};

fn plan_of(actions: &[&[&str]]) -> String {
    let change =
        |actions: &&[&str]| json!({"address": actions.join("+"), "change": {"actions": actions}});
    let changes: Vec<_> = actions.iter().map(change).collect();
    json!({"format_version": "1.2", "resource_changes": changes}).to_string()
}

#[test]
fn only_deletes_and_replacements_are_destructions() {
    let plan = plan_of(&[
        &["no-op"],
        &["update"],
        &["forget"],
        &["create", "forget"],
        &["delete"],
        &["delete", "create"],
        &["create", "delete"],
    ]);
    let expected = [("delete", false), ("delete+create", true), ("create+delete", true)]
        .map(|(address, replaces)| Destruction { address: address.into(), replaces });
    assert_eq!(check_plan(&saved(&plan).1).unwrap(), expected);
    assert_eq!(check_plan(&saved(utf16(&plan)).1).unwrap(), expected);
    let empty = r#"{"format_version": "1.2", "planned_values": {}}"#;
    assert_eq!(check_plan(&saved(empty).1).unwrap(), []);
}

#[test]
fn an_incomplete_or_unknown_plan_is_an_error() {
    for text in [
        "",
        "{}",
        "No changes. hunter2",
        r#"{"format_version": "1.0", "values": {}}"#,
        r#"{"format_version": "2.0", "planned_values": {}}"#,
        r#"{"format_version": "1.2", "planned_values": {}, "errored": true}"#,
        r#"{"format_version": "1.2", "resource_changes": "hunter2"}"#,
        &plan_of(&[&["hunter2"]]),
        &plan_of(&[&[]]),
    ] {
        let error = check_plan(&saved(text).1).unwrap_err().to_string();
        assert!(!error.contains("hunter2"), "{error}");
    }
}
