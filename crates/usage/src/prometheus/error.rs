//! Why a query failed, and what mends it.

use std::time::Duration;

use http::StatusCode;
use refit_client::{ApiError, Transient};
use serde::Deserialize;

use super::Endpoint;

/// Parts of the messages with which Prometheus, Thanos, Mimir, Cortex, VictoriaMetrics and the
/// managed services refuse a query that a smaller one could replace.
const TOO_LARGE: [&str; 14] = [
    "too many samples",
    "too many points",
    "too many series",
    "too many time series",
    "maximum resolution",
    "exceeded the maximum number",
    "exceeded the aggregated chunks size",
    "exceeds the limit",
    "hit the max number",
    "exceeded series limit",
    "exceeded chunks limit",
    "-search.maxsamplesper",
    "-search.maxuniquetimeseries",
    "not enough memory",
];
const TIMED_OUT: [&str; 4] =
    ["timed out", "deadline exceeded", "timeout exceeded", "-search.maxqueryduration"];
const MISSING_TENANT: &str = "no org id";

/// Each reads as a clause after the server's name and a colon. None holds a credential.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// Smaller queries may succeed.
    #[error("a query is too large for it: {0}")]
    TooLarge(String),
    #[error("it does not answer in time")]
    Timeout,
    /// The series that it did send were handed over.
    #[error("its reply is partial: {0}")]
    Partial(String),
    #[error("its reply is cut off")]
    CutOff,
    #[error("it refuses a query: {0}")]
    BadQuery(String),
    #[error("it refuses the sign-in: {0}")]
    Refused(String),
    #[error("it asks for a tenant")]
    NoTenant,
    /// A cloud's own message, which says how to log in.
    #[error("{0}")]
    NoCredentials(String),
    #[error("you may not use the API server's proxy to it")]
    ProxyForbidden,
    #[error("it is unavailable: {message}")]
    Unavailable { message: String, retry_after: Option<Duration> },
    #[error("it cannot be reached: {0}")]
    Unreachable(String),
    #[error("its certificate is not trusted: {0}")]
    Untrusted(String),
    #[error("it redirects, and refit follows no redirect")]
    Redirected,
    #[error("no Prometheus API is there: {0}")]
    NotPrometheus(String),
}

/// The fields in which Prometheus, the API server and the clouds explain a failure.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Explanation {
    kind: String,
    error_type: String,
    error: serde_json::Value,
    #[serde(alias = "Message")]
    message: String,
}

impl Error {
    /// For a reply that is no success. `clean` makes the server's own words safe to show.
    pub(super) fn of_reply(
        status: StatusCode,
        retry_after: Option<Duration>,
        body: &[u8],
        clean: impl Fn(&str) -> String,
    ) -> Self {
        let explanation: Explanation = serde_json::from_slice(body).unwrap_or_default();
        let Explanation { kind, error_type, error, message } = &explanation;
        let text = String::from_utf8_lossy(body);
        // A page of HTML or unknown JSON explains nothing.
        let plain = Some(text.trim()).filter(|text| !text.starts_with(['<', '{']));
        let words = [error.as_str(), error["message"].as_str(), Some(message.as_str()), plain];
        let words = words.into_iter().flatten().find(|words| !words.is_empty());
        let lowercase = words.unwrap_or_default().to_lowercase();
        let says = |phrases: &[&str]| phrases.iter().any(|phrase| lowercase.contains(phrase));
        let message = words.map_or_else(|| format!("it answers {status}"), clean);
        let is_api_server = kind == "Status";
        match status.as_u16() {
            300..=399 => Self::Redirected,
            403 if is_api_server => Self::ProxyForbidden,
            401 | 404 if is_api_server => Self::Unreachable(message),
            _ if says(&[MISSING_TENANT]) => Self::NoTenant,
            401 | 403 | 407 => Self::Refused(message),
            404 | 405 | 501 => Self::NotPrometheus(format!("it answers {status}")),
            413 | 414 | 431 => Self::TooLarge(message),
            // More and smaller queries would only be throttled more.
            _ if says(&TOO_LARGE) && status != StatusCode::TOO_MANY_REQUESTS => {
                Self::TooLarge(message)
            }
            408 | 504 => Self::Timeout,
            _ if error_type == "timeout" || (says(&TIMED_OUT) && !is_api_server) => Self::Timeout,
            429 | 500.. => Self::Unavailable { message, retry_after },
            _ => Self::BadQuery(message),
        }
    }

    /// Whether the server is not serving at all, whatever the query.
    pub(super) fn is_outage(&self) -> bool {
        matches!(self, Self::Timeout | Self::Unavailable { .. } | Self::Unreachable(_))
    }

    pub(super) fn fix(&self, endpoint: &Endpoint, cloud_right: Option<&str>) -> String {
        let service = match endpoint {
            Endpoint::Service(service) => Some(service),
            Endpoint::Url(_) => None,
        };
        match (self, service, cloud_right) {
            (Self::TooLarge(_), ..) => {
                "ask for less, with -n or a shorter --history, or raise its limit".into()
            }
            (Self::Timeout, ..) => {
                "allow more time with --prometheus-timeout, or ask for less with -n or a shorter --history".into()
            }
            (Self::Partial(_) | Self::CutOff, ..) => {
                "run this again once it and all of its stores are healthy".into()
            }
            (Self::NoTenant, ..) => "name yours with --prometheus-tenant".into(),
            (Self::NoCredentials(_), ..) => {
                "log in to the cloud, or give a token with --prometheus-token-file".into()
            }
            (Self::ProxyForbidden, Some(service), _) => format!(
                "ask for `get` on services/proxy in the namespace {}, or give its own address with --prometheus URL",
                service.namespace
            ),
            (Self::Refused(_), Some(_), _) => {
                "the API server passes on no credentials, so give its own address with --prometheus URL, and sign in with --prometheus-token-file or --prometheus-user".into()
            }
            (Self::Refused(_), _, Some(right)) => format!("sign in as someone who has {right}"),
            (Self::Refused(_), ..) => {
                "sign in with --prometheus-token-file, --prometheus-user or --prometheus-header".into()
            }
            (Self::Untrusted(_), ..) => {
                "give its authority's certificate with --prometheus-ca, and use a host name that it is issued for".into()
            }
            (Self::Redirected | Self::NotPrometheus(_), ..) => {
                "give --prometheus the whole address before /api/v1/query, which ends in /prometheus for Mimir, and in /select/0/prometheus for a VictoriaMetrics cluster".into()
            }
            (Self::BadQuery(_), ..) => "name another with --prometheus".into(),
            (_, Some(service), _) => format!(
                "check that it runs and that the API server can reach it, or run `kubectl port-forward -n {} service/{} 9090:{}` and add `--prometheus {}://localhost:9090{}`",
                service.namespace,
                service.name,
                service.port,
                if service.is_https { "https" } else { "http" },
                service.prefix,
            ),
            _ => "check that it runs at that address, and run this again".into(),
        }
    }
}

impl Transient for Error {
    fn is_transient(&self) -> bool {
        matches!(self, Self::Unavailable { .. } | Self::Unreachable(_) | Self::CutOff)
    }

    fn retry_after(&self) -> Option<Duration> {
        match self {
            Self::Unavailable { retry_after, .. } => *retry_after,
            _ => None,
        }
    }
}

impl From<ApiError> for Error {
    fn from(error: ApiError) -> Self {
        Self::Unreachable(error.to_string())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_failure_is_told_by_its_status_and_its_words() {
        let said = |words: &str| json!({"status": "error", "error": words}).to_string();
        let status = |words: &str| json!({"kind": "Status", "message": words}).to_string();
        for (code, body, expected) in [
            (422, said("the query exceeded the maximum number of series (limit: 5)"), "TooLarge"),
            (500, said("exceeded chunks limit: limit 10 violated"), "TooLarge"),
            (400, said("the query time range exceeds the limit"), "TooLarge"),
            (429, said("the request rate exceeds the limit"), "Unavailable"),
            (414, "<html>".into(), "TooLarge"),
            (503, said("query timed out in expression evaluation"), "Timeout"),
            (504, "<html>".into(), "Timeout"),
            (400, said("parse error"), "BadQuery"),
            (401, "no org id\n".into(), "NoTenant"),
            (403, json!({"error": {"message": "Permission denied"}}).to_string(), "Refused(\"Perm"),
            (403, json!({"Message": "not authorized"}).to_string(), "Refused(\"not auth"),
            (403, status("services \"p\" is forbidden"), "ProxyForbidden"),
            (404, status("services \"p\" not found"), "Unreachable"),
            (503, status("error trying to reach service: connection timed out"), "Unavailable"),
            (502, "<html>".into(), "Unavailable { message: \"it answers 502"),
            (404, "404 page not found".into(), "NotPrometheus"),
            (302, String::new(), "Redirected"),
        ] {
            let code = StatusCode::from_u16(code).unwrap();
            let error = Error::of_reply(code, None, body.as_bytes(), str::to_owned);
            assert!(format!("{error:?}").starts_with(expected), "{code} {body}: {error:?}");
        }
    }
}
