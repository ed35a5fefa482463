//! Hands every plan that a test makes from a file to the plan checker.

use std::fs;
use std::path::Path;

use refit_testkit::{PlanRule, assert_plan_holds};
use serde_json::Value;

use crate::{ROOT, Run, unchecked};

const PLANNING_COMMANDS: [&str; 6] = ["apply", "drain", "expand", "migrate", "pool", "resize"];

/// Asks again for JSON if `run` printed anything else.
pub(crate) fn check(arguments: &str, input: &str, run: &Run) {
    let words: Vec<&str> = arguments.split_whitespace().collect();
    let from = words.iter().position(|word| *word == "--from").and_then(|at| words.get(at + 1));
    let plans = words.iter().any(|word| PLANNING_COMMANDS.contains(word) || *word == "--apply");
    let Some(from) = from.filter(|_| plans && [0, 3].contains(&run.code)) else { return };
    let plan: Value = serde_json::from_str(&run.stdout).unwrap_or_else(|_| {
        let mut words = words.clone();
        if let Some(at) = words.iter().position(|word| ["-o", "--output"].contains(word)) {
            words.drain(at..=at + 1);
        }
        unchecked(&format!("{} -o json", words.join(" ")), input).json()
    });
    // `pool list` is no plan.
    if plan["changes"].is_null() && words.contains(&"list") {
        return;
    }
    let objects =
        if *from == "-" { objects_in(input) } else { objects_at(&Path::new(ROOT).join(from)) };
    let waived = words.contains(&"--disable-eviction").then_some(PlanRule::Budget);
    assert_plan_holds(&objects, &plan, waived.as_slice());
}

fn objects_at(path: &Path) -> Vec<Value> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| objects_at(&entry.unwrap().path())).collect(),
        Err(_) => objects_in(&fs::read_to_string(path).unwrap()),
    }
}

fn objects_in(text: &str) -> Vec<Value> {
    let documents = serde_json::Deserializer::from_str(text).into_iter::<Value>();
    let objects = documents.flat_map(|document| {
        let document = document.expect("the checker reads JSON; plan from YAML with `unchecked`");
        document["items"].as_array().cloned().unwrap_or_else(|| vec![document])
    });
    objects.collect()
}
