//! Rewords fixes for a command that lacks the flags which they name.

use refit_model::plan::{Finding, FindingList};

/// Replaces each fix for which `reworded` has another.
pub(crate) fn reword(findings: &mut FindingList, reworded: impl Fn(&Finding) -> Option<String>) {
    let before = std::mem::take(findings);
    findings.extend(before.into_iter().map(|found| match reworded(&found) {
        Some(fix) => found.fix(fix),
        None => found,
    }));
}
