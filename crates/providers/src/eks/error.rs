//! Sorts AWS's errors into those worth retrying and the rest.

use aws_sdk_eks::error::{ProvideErrorMetadata, SdkError};
use refit_executor::ProviderError;

use crate::http::root_cause;

pub(super) fn classify(status: u16, code: &str, message: &str) -> ProviderError {
    const TRANSIENT: [&str; 6] = [
        "ResourceInUse",
        "ScalingActivityInProgress",
        "ResourceContention",
        "Throttl",
        "TooManyRequests",
        "RequestLimitExceeded",
    ];
    const UNAUTHENTICATED: [&str; 4] =
        ["ExpiredToken", "InvalidClientTokenId", "UnrecognizedClient", "AuthFailure"];
    let (problem, is_one_of) = (format!("{code}: {message}"), |codes: &[&str]| {
        codes.iter().any(|start| code.starts_with(start))
    });
    match status {
        _ if is_one_of(&UNAUTHENTICATED) => ProviderError::NoCredentials(problem),
        409 | 429 | 500.. => ProviderError::Busy(problem),
        _ if is_one_of(&TRANSIENT) => ProviderError::Busy(problem),
        _ => ProviderError::Refused(problem),
    }
}

/// Avoids the SDK's own text for an error, which holds the whole exchange.
#[expect(clippy::needless_pass_by_value, reason = "it is given to `map_err`")]
pub(super) fn failure<E: ProvideErrorMetadata + std::error::Error + 'static>(
    error: SdkError<E>,
) -> ProviderError {
    let cause = root_cause(&error);
    match (&error, error.raw_response()) {
        (SdkError::ServiceError(_), Some(response)) => classify(
            response.status().as_u16(),
            error.code().unwrap_or("AWS's reply cannot be read"),
            error.message().unwrap_or(&cause),
        ),
        (SdkError::DispatchFailure(failure), _) if !failure.is_io() && !failure.is_timeout() => {
            ProviderError::NoCredentials(format!("there are no AWS credentials: {cause}"))
        }
        (SdkError::ConstructionFailure(_), _) => ProviderError::Refused(cause),
        _ => ProviderError::Busy(format!("cannot reach AWS: {cause}")),
    }
}

pub(super) fn is_not_found<E: ProvideErrorMetadata>(error: &SdkError<E>) -> bool {
    error.code() == Some("ResourceNotFoundException")
}
