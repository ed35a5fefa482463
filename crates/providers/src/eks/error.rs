//! Sorts AWS's errors into those worth retrying and the rest.

use std::error::Error;

use aws_credential_types::provider::error::CredentialsError;
use aws_sdk_eks::error::{ProvideErrorMetadata, SdkError};
use refit_executor::ProviderError;

use crate::http::{self, root_cause};

pub(super) fn classify(status: u16, code: &str, message: &str) -> ProviderError {
    const TRANSIENT: [&str; 6] = [
        "ResourceInUse",
        "ScalingActivityInProgress",
        "ResourceContention",
        "Throttl",
        "TooManyRequests",
        "RequestLimitExceeded",
    ];
    let problem = format!("{code}: {message}");
    match status {
        200..300 => http::unreadable("AWS"),
        _ if is_unauthenticated(code) => ProviderError::NoCredentials(problem),
        408 | 409 | 429 | 500.. => ProviderError::Busy(problem),
        _ if TRANSIENT.iter().any(|start| code.starts_with(start)) => ProviderError::Busy(problem),
        _ => ProviderError::Refused(problem),
    }
}

/// Whether the code means that the credentials are unknown or have expired.
pub(super) fn is_unauthenticated(code: &str) -> bool {
    let starts = [
        "ExpiredToken",
        "RequestExpired",
        "InvalidClientTokenId",
        "UnrecognizedClient",
        "AuthFailure",
    ];
    starts.iter().any(|start| code.starts_with(start))
}

/// Avoids the SDK's own text for an error, which holds the whole exchange.
#[expect(clippy::needless_pass_by_value, reason = "it is given to `map_err`")]
pub(super) fn failure<E: ProvideErrorMetadata + Error + 'static>(
    error: SdkError<E>,
) -> ProviderError {
    let cause = root_cause(&error);
    let lacks_credentials = std::iter::successors(error.source(), |cause| (*cause).source())
        .any(<dyn Error>::is::<CredentialsError>);
    match (&error, error.raw_response()) {
        (SdkError::ServiceError(_), Some(response)) => classify(
            response.status().as_u16(),
            error.code().unwrap_or("AWS's reply cannot be read"),
            error.message().unwrap_or(&cause),
        ),
        _ if lacks_credentials => ProviderError::NoCredentials(cause),
        (SdkError::ConstructionFailure(_), _) => ProviderError::Refused(cause),
        _ => ProviderError::Busy(format!("cannot reach AWS: {cause}")),
    }
}

/// A missing cluster has the same code, and says nothing of its node groups.
pub(super) fn is_not_found<E: ProvideErrorMetadata>(error: &SdkError<E>) -> bool {
    error.code() == Some("ResourceNotFoundException")
        && !error.message().is_some_and(|message| message.starts_with("No cluster found"))
}
