//! What `doctor` found, as text.

use refit_model::doctor::{Check, Status};

use super::{BAD, CAUTION, GOOD, HEADING, Page};

pub(crate) fn text(checks: &[Check]) -> String {
    let mut page = Page::default();
    for (status, style, title) in [
        (Status::Ok, GOOD, "In order"),
        (Status::Hint, HEADING, "Hints"),
        (Status::Unknown, CAUTION, "Unknown"),
        (Status::Error, BAD, "Errors"),
    ] {
        for (index, check) in checks.iter().filter(|check| check.status == status).enumerate() {
            if index == 0 {
                page.heading(style, title, "");
            }
            page.line(format!("  {}: {}", check.code, check.message));
            if !check.fix.is_empty() {
                page.line(format!("    fix: {}", check.fix));
            }
        }
    }
    page.finish()
}
