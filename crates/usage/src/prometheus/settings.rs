//! How to ask a Prometheus, wherever it is.

use std::time::Duration;

use http::{HeaderMap, HeaderName, HeaderValue};
use secrecy::{ExposeSecret, SecretString};

use super::quote;

/// Mimir and Cortex read the first, and Thanos the second.
const TENANT_HEADERS: [&str; 2] = ["x-scope-orgid", "thanos-tenant"];

#[derive(Clone)]
pub struct Settings {
    /// Labels that select this cluster's series in a shared store.
    pub labels: Vec<(String, String)>,
    pub tenant: Option<String>,
    /// Their values are treated as secrets.
    pub headers: Vec<(String, SecretString)>,
    /// It takes the place of a cloud's own credentials.
    pub login: Option<Login>,
    /// PEM certificates that are trusted beside the system's.
    pub authority: Option<Vec<u8>>,
    /// For one query.
    pub timeout: Duration,
}

#[derive(Clone)]
pub enum Login {
    Bearer(SecretString),
    Basic { user: String, password: SecretString },
}

/// None of these quotes what was given, as that may be a secret.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum SettingsError {
    #[error(
        "--prometheus takes a URL like http://localhost:9090, a Service like monitoring/prometheus:9090, or none"
    )]
    Endpoint,
    #[error("--prometheus-label: a name has only letters, digits and _, and starts with no digit")]
    Label,
    #[error("--prometheus-tenant has a character that no header may hold")]
    Tenant,
    #[error("--prometheus-header has a character that no header may hold")]
    Header,
    #[error("the token for Prometheus must be one line of plain text")]
    Token,
    #[error("--prometheus-ca names a file that holds no PEM certificate")]
    Authority,
    #[error(
        "a token or password is not sent over plain HTTP; use https, or `kubectl port-forward` and http://localhost"
    )]
    PlainHttp,
    #[error(
        "the API server passes on no credentials to a Service, and checks no certificate; give --prometheus a URL, such as that of `kubectl port-forward`"
    )]
    LoginThroughProxy,
    #[error(
        "with --from there is no API server to reach a Service through; give --prometheus a URL"
    )]
    NoCluster,
    #[error("{0}")]
    Environment(String),
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            labels: Vec::new(),
            tenant: None,
            headers: Vec::new(),
            login: None,
            authority: None,
            timeout: Self::DEFAULT_TIMEOUT,
        }
    }
}

impl Settings {
    /// That of Prometheus itself.
    pub const DEFAULT_TIMEOUT: Duration = Duration::from_mins(2);

    /// Each label as a PromQL matcher.
    pub(super) fn matchers(&self) -> Result<Vec<String>, SettingsError> {
        let matcher = |(name, value): &(String, String)| {
            let is_valid = name.starts_with(|c: char| !c.is_ascii_digit())
                && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
            is_valid.then(|| format!("{name}={}", quote(value))).ok_or(SettingsError::Label)
        };
        self.labels.iter().map(matcher).collect()
    }

    pub(super) fn header_map(&self) -> Result<HeaderMap, SettingsError> {
        let mut headers = HeaderMap::new();
        if let Some(tenant) = &self.tenant {
            let tenant = HeaderValue::from_str(tenant).map_err(|_| SettingsError::Tenant)?;
            headers.extend(TENANT_HEADERS.map(|it| (HeaderName::from_static(it), tenant.clone())));
        }
        for (name, value) in &self.headers {
            let name = HeaderName::try_from(name).map_err(|_| SettingsError::Header)?;
            headers.insert(name, sensitive("", value).ok_or(SettingsError::Header)?);
        }
        Ok(headers)
    }
}

pub(super) fn sensitive(prefix: &str, secret: &SecretString) -> Option<HeaderValue> {
    let mut value = HeaderValue::try_from(format!("{prefix}{}", secret.expose_secret())).ok()?;
    value.set_sensitive(true);
    Some(value)
}
