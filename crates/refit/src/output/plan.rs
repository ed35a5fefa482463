//! A plan as text and as JSON.
//!
//! The text says each distinct thing once. It shortens lists of names, but never one of objects that
//! are blocked or lose something. `-o wide` groups and shortens nothing.

use refit_model::plan::{Change, Plan, Verdict};
use refit_model::resize::FieldChange;
use refit_model::summary::Summary;
use refit_model::{ObjectRef, dispatch, words};
use serde_json::{Value, json};

pub(super) use super::findings::{DRAIN_BLOCKERS, all_findings, findings, findings_under};
pub(crate) use super::steps::steps;
use super::{BAD, CAUTION, GOOD, HEADING, Page, Render, expand, moves, resize, summary};
use crate::flags::Format;

pub(crate) fn json(plan: &Plan, diff: Option<&str>) -> Value {
    let mut document = json!(plan.findings);
    document["verdict"] = json!(plan.verdict());
    document["summary"] = json!(Summary::of(plan));
    document["changes"] = json!(plan.changes);
    document["steps"] = json!(plan.steps());
    document["fileDiff"] = json!(diff);
    if !plan.left_out.is_empty() {
        document["leftOut"] = json!(plan.left_out);
    }
    document
}

pub(crate) fn text(plan: &Plan, diff: Option<&str>, format: Format) -> String {
    let mut page = Page::new(format);
    let (unchanged, changed): (Vec<_>, Vec<_>) =
        plan.changes.iter().partition(|change| change.is_empty());
    summary::summary(&mut page, plan);
    changes(&mut page, &changed);
    already_that_size(&mut page, plan, &unchanged);
    super::steps::of_plan(&mut page, plan);

    let mut hidden = "the detail of each object";
    if let Some(diff) = diff {
        file_change(&mut page, diff);
    } else if plan.verdict() != Verdict::Blocked {
        let patches =
            changed.iter().filter_map(|change| Some((change.object(), change.manifest()?)));
        let patches: Vec<_> = patches.collect();
        if patches.len() > 1 && !page.is_wide {
            (page.is_abridged, hidden) = (true, "each object, and the manifest changes to commit");
        } else {
            for (object, patch) in patches {
                page.heading(HEADING, "Manifest change", format!(" for {object}"));
                patch.to_string().lines().for_each(|line| page.line(format!("  {line}")));
            }
        }
    }
    all_findings(&mut page, &plan.findings);
    left_out(&mut page, plan);
    page.offer_wide(hidden);
    verdict(&mut page, plan);
    page.finish()
}

/// For a plan that edits the files alone.
pub(crate) fn of_files(plan: &Plan, diff: Option<&str>, format: Format) -> String {
    let mut page = Page::new(format);
    page.heading(
        HEADING,
        "Plan:",
        " edit the files; the cluster changes only when they are deployed",
    );
    for change in &plan.changes {
        let Change::Resize(change) = change else { continue };
        let (object, fields) = (&change.object, FieldChange::describe(&change.fields));
        page.line(format!("  {object} in {}: {fields}", object.namespace));
        for hpa in change.autoscalers.iter().filter(|hpa| !hpa.targets.is_empty()) {
            page.line(format!("    HPA {}: {}", hpa.name, words::list(&hpa.targets)));
        }
    }
    diff.into_iter().for_each(|diff| file_change(&mut page, diff));
    all_findings(&mut page, &plan.findings);
    left_out(&mut page, plan);
    match plan.verdict() {
        Verdict::Blocked => verdict(&mut page, plan),
        _ => page.heading(GOOD, "Verdict: works.", ""),
    }
    page.finish()
}

fn left_out(page: &mut Page, plan: &Plan) {
    if !plan.left_out.is_empty() {
        page.heading(CAUTION, "Left out", "");
        findings(page, &plan.left_out);
    }
}

fn changes(page: &mut Page, changes: &[&Change]) {
    if page.is_wide {
        return changes.iter().for_each(|change| dispatch!(Change, change, it => it.render(page)));
    }
    let (mut resizes, mut expansions, mut drains) = (Vec::new(), Vec::new(), Vec::new());
    for change in changes {
        match change {
            Change::Resize(change) => resizes.push(change),
            Change::Expand(change) => expansions.push(change),
            Change::Drain(change) => drains.push(change),
            ungrouped => dispatch!(Change, ungrouped, it => it.render(page)),
        }
    }
    moves::render_all(&drains, page);
    resize::render_all(&resizes, page);
    expand::render_all(&expansions, page);
}

/// A blocked object has no change either, but must not be listed as already that size.
fn already_that_size(page: &mut Page, plan: &Plan, unchanged: &[&Change]) {
    let is_refused =
        |object: &ObjectRef| plan.findings.blockers.iter().any(|found| found.object == *object);
    let mut objects: Vec<_> = unchanged.iter().map(|change| change.object()).collect();
    objects.retain(|object| !is_refused(object));
    if !objects.is_empty() {
        let names = page.names(objects, false);
        page.heading(HEADING, "Already that size:", format!(" {names}"));
    }
}

fn verdict(page: &mut Page, plan: &Plan) {
    match plan.verdict() {
        Verdict::Blocked => page.heading(BAD, "Verdict: blocked.", " Nothing was changed."),
        Verdict::Unknown => {
            page.heading(CAUTION, "Verdict: cannot tell.", " Nothing known stands in the way.")
        }
        Verdict::Works if plan.operations.is_empty() => {
            page.heading(GOOD, "Verdict: works.", " The cluster needs no change.")
        }
        Verdict::Works => page.heading(GOOD, "Verdict: works.", ""),
    }
}

pub(crate) fn file_change(page: &mut Page, diff: &str) {
    page.heading(HEADING, "File change", if diff.is_empty() { ": none is needed" } else { "" });
    diff.lines().for_each(|line| page.line(line));
}
