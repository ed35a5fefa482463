//! The checks that `refit doctor` reports.

use serde::Serialize;

use crate::CheckCode;

#[derive(Debug, Clone, Serialize)]
pub struct Check {
    /// A stable name for scripts, such as `TagSession`.
    pub code: CheckCode,
    pub status: Status,
    pub message: String,
    pub fix: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Status {
    Ok,
    Hint,
    Unknown,
    Error,
}

impl Check {
    pub fn new(code: CheckCode, status: Status, message: impl Into<String>) -> Self {
        Self { code, status, message: message.into(), fix: String::new() }
    }

    pub fn fix(self, fix: impl Into<String>) -> Self {
        Self { fix: fix.into(), ..self }
    }
}
