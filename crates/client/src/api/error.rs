//! Why a request failed.

use std::error::Error;
use std::time::Duration;

use kube::core::Status;

/// Caps an absurdly long `Retry-After`.
const MAX_RETRY_AFTER: Duration = Duration::from_mins(2);

#[derive(Debug, Clone, thiserror::Error)]
pub enum ApiError {
    #[error("{}", .0.message.lines().next().unwrap_or_default())]
    Refused(Box<Status>),
    #[error("cannot reach the API server: {0}")]
    Unreachable(String),
    /// The credential is refused, and renewing it did not help.
    #[error("not logged in to the cluster: {0}")]
    Unauthenticated(String),
    #[error("the API server's reply cannot be read: {0}")]
    Malformed(String),
    #[error("its lease was lost")]
    LeaseLost,
}

impl ApiError {
    fn code(&self) -> Option<u16> {
        match self {
            Self::Refused(status) => Some(status.code),
            _ => None,
        }
    }

    pub fn is_forbidden(&self) -> bool {
        self.code() == Some(403)
    }

    pub fn is_not_found(&self) -> bool {
        self.code() == Some(404)
    }

    pub fn is_conflict(&self) -> bool {
        self.code() == Some(409)
    }

    /// Of the conflicts that a create can meet, only this one says that the object is there.
    pub(crate) fn is_name_taken(&self) -> bool {
        matches!(self, Self::Refused(status) if status.reason == "AlreadyExists")
    }

    pub(super) fn is_expired(&self) -> bool {
        self.code() == Some(410)
    }

    /// For a watch: history was compacted, etcd was restored, or an upgrade took the API version away.
    pub fn needs_relist(&self) -> bool {
        self.is_expired() || self.has_cause("ResourceVersionTooLarge") || self.is_not_found()
    }

    /// The token with which the server offers the rest of a list that has expired.
    pub(super) fn continuation(&self) -> Option<&str> {
        let Self::Refused(status) = self else { return None };
        status.metadata.as_ref()?.continue_.as_deref().filter(|token| !token.is_empty())
    }

    pub fn is_invalid(&self) -> bool {
        self.code() == Some(422)
    }

    /// A 5xx, as when the aggregated API server behind a group is down.
    pub fn is_unavailable(&self) -> bool {
        matches!(self.code(), Some(500..))
    }

    pub fn retry_after(&self) -> Option<Duration> {
        let Self::Refused(status) = self else { return None };
        let seconds = status.details.as_ref()?.retry_after_seconds;
        (seconds > 0).then(|| Duration::from_secs(seconds.into()).min(MAX_RETRY_AFTER))
    }

    /// The same request may well succeed later.
    pub fn is_transient(&self) -> bool {
        let is_final = self.is_over_budget() || self.is_under_several_budgets();
        matches!(self, Self::Unreachable(_) | Self::Unauthenticated(_))
            || (matches!(self.code(), Some(429 | 500..)) && !is_final)
    }

    /// The request may succeed later, or after a fresh read.
    pub fn may_pass(&self) -> bool {
        self.is_transient() || self.is_conflict()
    }

    /// A PodDisruptionBudget refuses the eviction. Any other 429 is throttling.
    pub fn is_over_budget(&self) -> bool {
        self.has_cause("DisruptionBudget")
    }

    /// This refusal of an eviction is a 500 with no reason, only this text.
    fn is_under_several_budgets(&self) -> bool {
        self.to_string().contains("more than one PodDisruptionBudget")
    }

    pub fn has_cause(&self, reason: &str) -> bool {
        let Self::Refused(status) = self else { return false };
        status
            .details
            .iter()
            .flat_map(|details| &details.causes)
            .any(|cause| cause.reason == reason)
    }

    /// Quota refusals carry no cause, only this text.
    pub fn is_over_quota(&self) -> bool {
        self.is_forbidden() && self.to_string().contains("exceeded quota")
    }
}

impl From<kube::Error> for ApiError {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => Self::Refused(status),
            kube::Error::Auth(error) => Self::Unauthenticated(with_causes(&error)),
            kube::Error::SerdeError(error) => Self::Malformed(error.to_string()),
            other => Self::Unreachable(with_causes(&other)),
        }
    }
}

/// An error's message, followed by those of its causes that it does not already quote.
pub(super) fn with_causes(error: &dyn Error) -> String {
    let causes =
        std::iter::successors(error.source(), |cause| (*cause).source()).map(ToString::to_string);
    causes.fold(error.to_string(), |text, cause| {
        if text.contains(&cause) { text } else { format!("{text}: {cause}") }
    })
}

#[cfg(test)]
mod tests {
    use super::ApiError;

    #[test]
    fn the_500_for_several_budgets_is_not_retried() {
        let error = |message: &str| {
            let status = serde_json::json!({"status": "Failure", "code": 500, "message": message});
            ApiError::Refused(serde_json::from_value(status).unwrap())
        };
        assert!(error("etcdserver: leader changed").is_transient());
        assert!(!error("This pod has more than one PodDisruptionBudget").is_transient());
    }
}
