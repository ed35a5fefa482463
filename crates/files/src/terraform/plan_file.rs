//! Finds what a Terraform plan would destroy. A plan in an unknown format is an error, never a pass.

use std::path::Path;

use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::Error;
use crate::source::Source;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Destruction {
    pub address: String,
    /// Whether it is also created again.
    pub replaces: bool,
}

#[derive(Deserialize)]
struct Plan {
    format_version: String,
    /// A plan with no resources has only this. State has neither this nor the changes.
    planned_values: Option<IgnoredAny>,
    resource_changes: Option<Vec<ResourceChange>>,
    #[serde(default)]
    errored: bool,
}

#[derive(Deserialize)]
struct ResourceChange {
    address: String,
    change: Change,
}

#[derive(Deserialize)]
struct Change {
    actions: Vec<String>,
}

const KNOWN_ACTIONS: [&str; 6] = ["no-op", "create", "read", "update", "delete", "forget"];

/// Reads the output of `terraform show -json PLAN`; `-` is standard input.
pub fn check_plan(path: &Path) -> Result<Vec<Destruction>, Error> {
    let source = Source::read(path)?;
    let no_plan =
        |line| source.error(line, "this is not a plan as `terraform show -json PLAN` prints it");
    let plan: Plan = serde_json::from_str(&source.text).map_err(|e| no_plan(Some(e.line())))?;
    if plan.errored {
        return Err(source.error(None, "planning failed, so this plan is incomplete"));
    }
    if plan.planned_values.is_none() && plan.resource_changes.is_none() {
        return Err(no_plan(None));
    }
    let changes = plan.resource_changes.unwrap_or_default();
    let is_known = |ResourceChange { change: Change { actions }, .. }: &ResourceChange| {
        !actions.is_empty() && actions.iter().all(|action| KNOWN_ACTIONS.contains(&&**action))
    };
    let is_known_format = matches!(plan.format_version.split('.').next(), Some("0" | "1"));
    if !is_known_format || !changes.iter().all(is_known) {
        return Err(source.error(None, "this plan has a format or an action that is not known"));
    }
    let destruction = |ResourceChange { address, change }| {
        let has = |wanted| change.actions.iter().any(|action| action == wanted);
        has("delete").then(|| Destruction { address, replaces: has("create") })
    };
    Ok(changes.into_iter().filter_map(destruction).collect())
}
