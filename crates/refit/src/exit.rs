//! Exit codes, and the one that each kind of error leads to.

use std::fmt::Display;

use refit_app::LoadError;
use refit_client::{ApiError, ConnectError};
use refit_executor::{JournalError, Outcome, ProviderError, Report};
use refit_model::journal::Phase;

/// Scripts depend on these numbers.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Exit {
    /// Done, or would work.
    Done = 0,
    Failed = 1,
    BadInput = 2,
    /// Nothing was written.
    Blocked = 3,
}

impl Exit {
    /// `goal` is the phase that counts as success: `RolledBack` for an abort, and otherwise `Done`.
    pub(crate) fn after(report: &Report, goal: Phase) -> Self {
        match report.outcome {
            Outcome::Blocked(_) => Self::Blocked,
            _ if report.ended_cleanly(goal) => Self::Done,
            Outcome::Finished | Outcome::Unfinished(_) => Self::Failed,
        }
    }
}

#[derive(Debug)]
pub(crate) struct Error {
    pub exit: Exit,
    pub message: String,
}

pub(crate) type Result<T = Exit> = std::result::Result<T, Error>;

impl Error {
    pub(crate) fn bad_input(message: impl Display) -> Self {
        Self { exit: Exit::BadInput, message: message.to_string() }
    }

    pub(crate) fn failed(message: impl Display) -> Self {
        Self { exit: Exit::Failed, message: message.to_string() }
    }
}

impl From<refit_files::Error> for Error {
    fn from(error: refit_files::Error) -> Self {
        Self::bad_input(error)
    }
}

impl From<LoadError> for Error {
    fn from(error: LoadError) -> Self {
        match error {
            LoadError::Api(error) => error.into(),
            LoadError::File(error) => error.into(),
        }
    }
}

impl From<ConnectError> for Error {
    fn from(error: ConnectError) -> Self {
        Self::bad_input(error)
    }
}

impl From<ApiError> for Error {
    fn from(error: ApiError) -> Self {
        let exit = if error.is_forbidden() { Exit::Blocked } else { Exit::Failed };
        Self { exit, message: error.to_string() }
    }
}

impl From<ProviderError> for Error {
    fn from(error: ProviderError) -> Self {
        let exit = if matches!(error, ProviderError::NoCredentials(_)) {
            Exit::Blocked
        } else {
            Exit::Failed
        };
        Self { exit, message: error.to_string() }
    }
}

impl From<JournalError> for Error {
    fn from(error: JournalError) -> Self {
        match error {
            JournalError::Api(error) => error.into(),
            JournalError::NotFound { .. }
            | JournalError::Unreadable { .. }
            | JournalError::OutOfBounds { .. } => Self::bad_input(error),
        }
    }
}
