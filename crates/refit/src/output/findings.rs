//! Warnings, unknowns and blockers as text. What is said of several objects is said once.

use std::collections::BTreeSet;

use refit_model::Code;
use refit_model::plan::{Finding, Findings};

use super::names::{Objects, group_by, replace_word};
use super::{BAD, CAUTION, Page};

/// Warnings of a loss. Like a blocker, each names all its objects, however many.
const LOSSES: [Code; 6] = [
    Code::BarePod,
    Code::Downtime,
    Code::Irreversible,
    Code::LocalData,
    Code::LosesWork,
    Code::Preempts,
];

/// The title of blockers that do not block the command that shows them.
pub(super) const DRAIN_BLOCKERS: &str = "In the way of a drain";

pub(super) fn all_findings(page: &mut Page, found: &Findings) {
    findings_under(page, found, "Blockers");
}

pub(super) fn findings_under(page: &mut Page, found: &Findings, blockers_title: &str) {
    for (style, title, list, are_blockers) in [
        (CAUTION, "Warnings", &found.warnings, false),
        (CAUTION, "Cannot tell", &found.unknowns, false),
        (BAD, blockers_title, &found.blockers, true),
    ] {
        if !list.is_empty() {
            page.heading(style, title, "");
            entries(page, list, are_blockers);
        }
    }
}

/// Lists them with no title, and with every object named.
pub(super) fn findings(page: &mut Page, findings: &[Finding]) {
    entries(page, findings, true);
}

fn entries(page: &mut Page, findings: &[Finding], are_blockers: bool) {
    let mut namespaces =
        findings.iter().map(|found| &found.object.namespace).filter(|name| !name.is_empty());
    let first = namespaces.next();
    let is_mixed = namespaces.any(|other| Some(other) != first);
    let groups = if page.is_wide || !page.has_wide_form {
        findings.iter().map(|found| vec![found]).collect()
    } else {
        group(findings)
    };
    for group in groups {
        let is_grave = are_blockers || LOSSES.contains(&group[0].code);
        match group[..] {
            [only] => single_entry(page, only, is_mixed),
            _ => shared_entry(page, &group, is_grave),
        }
    }
}

/// Findings are alike if they have the same words, or if only their own object's name differs.
fn group(findings: &[Finding]) -> Vec<Vec<&Finding>> {
    let same = group_by(findings, |found| (found.message.clone(), found.fix.clone()));
    let alike = group_by(same, |same| match same[..] {
        [only] => unnamed(only),
        _ => (same[0].message.clone(), same[0].fix.clone()),
    });
    let mut groups: Vec<Vec<&Finding>> = alike.iter().map(|groups| groups.concat()).collect();
    // A name such as `load` may also be a word of the message, which then fits a group only this way.
    let shared = (0..groups.len()).filter(|index| !are_same(&groups[*index]));
    let shared: Vec<_> = shared.map(|index| (index, unnamed(groups[index][0]))).collect();
    for index in 0..groups.len() {
        let [only @ Finding { object, message, fix, .. }] = groups[index][..] else { continue };
        let fits = |pattern: &str, text: &str| pattern.replace("NAME", &object.name) == text;
        let home = shared
            .iter()
            .find(|(_, (pattern, advice))| fits(pattern, message) && fits(advice, fix));
        if let Some((home, _)) = home {
            groups[index].clear();
            groups[*home].push(only);
        }
    }
    groups.retain(|group| !group.is_empty());
    groups
}

fn are_same(group: &[&Finding]) -> bool {
    group.iter().all(|other| other.message == group[0].message && other.fix == group[0].fix)
}

/// The message and the fix, with `NAME` for the object's name.
fn unnamed(Finding { object, message, fix, .. }: &Finding) -> (String, String) {
    (replace_word(message, &object.name, "NAME"), replace_word(fix, &object.name, "NAME"))
}

fn single_entry(page: &mut Page, found: &Finding, shows_namespace: bool) {
    let Finding { object, message, fix, pods, .. } = found;
    let place = if shows_namespace && !object.namespace.is_empty() {
        format!(" in {}", object.namespace)
    } else {
        String::new()
    };
    page.line(format!("  {object}{place}: {message}"));
    if pods.iter().any(|pod| *pod != object.name) {
        let pods = page.names(pods, false);
        page.line(format!("    pods: {pods}"));
    }
    fix_line(page, fix);
}

fn shared_entry(page: &mut Page, group: &[&Finding], is_grave: bool) {
    let Finding { message, fix, .. } = group[0];
    let are_same = are_same(group);
    let (message, fix) = if are_same { (message.clone(), fix.clone()) } else { unnamed(group[0]) };
    let objects = Objects::new(group.iter().map(|found| &found.object).collect::<BTreeSet<_>>());
    page.line(format!("  each of {}: {message}", objects.count()));
    let names = page.names(objects.names(), is_grave);
    page.line(format!("    names: {names}"));
    fix_line(page, &fix);
    page.is_abridged |= !are_same || group.iter().any(|found| !found.pods.is_empty());
}

fn fix_line(page: &mut Page, fix: &str) {
    if !fix.is_empty() {
        page.line(format!("    fix: {fix}"));
    }
}
