//! A plan as text and as JSON.

use refit_model::plan::{Change, Finding, Findings, Plan, Step, Verdict};
use refit_model::{dispatch, words};
use serde_json::{Value, json};

use super::{BAD, CAUTION, GOOD, HEADING, Page, Render};
use crate::flags::Format;

pub(crate) fn json(plan: &Plan, diff: Option<&str>) -> Value {
    let mut document = json!(plan.findings);
    document["verdict"] = json!(plan.verdict());
    document["changes"] = json!(plan.changes);
    document["steps"] = json!(plan.steps());
    document["fileDiff"] = json!(diff);
    document
}

pub(crate) fn text(plan: &Plan, diff: Option<&str>, format: Format) -> String {
    let mut page = Page::new(format);
    let (mut unchanged, changed): (Vec<_>, Vec<_>) =
        plan.changes.iter().partition(|change| change.is_empty());
    for change in &changed {
        dispatch!(Change, change, change => change.render(&mut page));
    }
    // A blocked object has no change either, but must not be listed as already that size.
    let is_refused = |change: &Change| {
        plan.findings.blockers.iter().any(|found| found.object == *change.object())
    };
    unchanged.retain(|change| !is_refused(change));
    if !unchanged.is_empty() {
        page.heading(
            HEADING,
            "Already that size:",
            format!(" {}", words::list(unchanged.iter().map(|change| change.object()))),
        );
    }
    steps(&mut page, &plan.steps());

    if let Some(diff) = diff {
        file_change(&mut page, diff);
    } else if plan.verdict() != Verdict::Blocked {
        for change in &changed {
            let Some(patch) = change.manifest() else { continue };
            page.heading(HEADING, "Manifest change", format!(" for {}", change.object()));
            patch.to_string().lines().for_each(|line| page.line(format!("  {line}")));
        }
    }
    all_findings(&mut page, &plan.findings);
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
    page.finish()
}

pub(crate) fn file_change(page: &mut Page, diff: &str) {
    page.heading(HEADING, "File change", if diff.is_empty() { ": none is needed" } else { "" });
    diff.lines().for_each(|line| page.line(line));
}

pub(crate) fn steps(page: &mut Page, steps: &[Step]) {
    if steps.is_empty() {
        return;
    }
    page.heading(HEADING, "Steps", "");
    let has_one_object = steps.iter().all(|step| step.object == steps[0].object);
    for (index, step) in steps.iter().enumerate() {
        let object = if has_one_object { String::new() } else { format!("{}: ", step.object) };
        page.line(format!("  {}. {object}{}", index + 1, step.description));
    }
}

/// The title of blockers that do not block the command that shows them.
pub(super) const DRAIN_BLOCKERS: &str = "In the way of a drain";

pub(super) fn all_findings(page: &mut Page, found: &Findings) {
    findings_under(page, found, "Blockers");
}

pub(super) fn findings_under(page: &mut Page, found: &Findings, blockers_title: &str) {
    for (style, title, list) in [
        (CAUTION, "Warnings", &found.warnings),
        (CAUTION, "Cannot tell", &found.unknowns),
        (BAD, blockers_title, &found.blockers),
    ] {
        if !list.is_empty() {
            page.heading(style, title, "");
            findings(page, list);
        }
    }
}

pub(super) fn findings(page: &mut Page, findings: &[Finding]) {
    let mut namespaces =
        findings.iter().map(|found| &found.object.namespace).filter(|name| !name.is_empty());
    let first = namespaces.next();
    let is_mixed = namespaces.any(|other| Some(other) != first);
    for Finding { object, message, fix, pods, .. } in findings {
        let place = if is_mixed && !object.namespace.is_empty() {
            format!(" in {}", object.namespace)
        } else {
            String::new()
        };
        page.line(format!("  {object}{place}: {message}"));
        if pods.iter().any(|pod| *pod != object.name) {
            page.line(format!("    pods: {}", words::list(pods)));
        }
        if !fix.is_empty() {
            page.line(format!("    fix: {fix}"));
        }
    }
}
