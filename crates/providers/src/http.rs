//! The HTTP client for what no SDK covers.

use std::error::Error;
use std::time::Duration;

use refit_executor::ProviderError;
use reqwest::{Client, Url, redirect};

use crate::Result;

/// Ends a list whose pages form a loop.
pub(crate) const MAX_PAGES: usize = 10_000;

/// Follows no redirect and sends no plain HTTP through a proxy, so that a credential cannot stray.
pub(crate) fn client(destination: &Url) -> Result<Client> {
    let builder = if destination.scheme() == "https" {
        Client::builder()
    } else {
        Client::builder().no_proxy()
    };
    let builder = builder
        .redirect(redirect::Policy::none())
        .user_agent(concat!("refit/", env!("CARGO_PKG_VERSION")));
    builder
        .connect_timeout(Duration::from_secs(10))
        .timeout(Duration::from_mins(1))
        .build()
        .map_err(unreachable)
}

/// The URL in that environment variable, or else the default. Plain HTTP is allowed only on loopback.
pub(crate) fn endpoint(variable: &str, default: &str) -> Result<Url> {
    let text = setting(variable).unwrap_or(default.to_owned());
    let is_safe = |url: &Url| {
        url.scheme() == "https"
            || matches!(url.host_str(), Some("127.0.0.1" | "localhost" | "[::1]"))
    };
    let url = Url::parse(&text).ok().filter(|url| !url.cannot_be_a_base() && is_safe(url));
    url.ok_or_else(|| ProviderError::Refused(format!("{variable} must be an https URL")))
}

pub(crate) fn setting(variable: &str) -> Option<String> {
    std::env::var(variable).ok().filter(|value| !value.is_empty())
}

/// Appends path segments. They come from users and journals, so each is escaped.
pub(crate) fn under<'a>(base: &Url, segments: impl IntoIterator<Item = &'a str>) -> Url {
    let mut url = base.clone();
    if let Ok(mut path) = url.path_segments_mut() {
        // No resource has such a name, and each would address its parent.
        path.pop_if_empty().extend(
            segments
                .into_iter()
                .map(|name| if ["", ".", ".."].contains(&name) { "%" } else { name }),
        );
    }
    url
}

/// For `-v`. Leaves out the query and any user name, as those may hold secrets.
pub(crate) fn log_request(method: &str, url: &Url) {
    let (host, path) = (url.host_str().unwrap_or_default(), url.path());
    tracing::debug!(%method, %host, %path, "provider request");
}

pub(crate) fn unreachable(error: reqwest::Error) -> ProviderError {
    let host = error.url().and_then(Url::host_str).unwrap_or("the provider").to_owned();
    ProviderError::Busy(format!("cannot reach {host}: {}", root_cause(&error.without_url())))
}

/// For a success whose body is not what was asked for. It must never read as "there is none".
pub(crate) fn unreadable(cloud: &str) -> ProviderError {
    ProviderError::Busy(format!("a reply from {cloud} is empty or incomplete"))
}

pub(crate) fn endless(cloud: &str) -> ProviderError {
    ProviderError::Refused(format!("a list from {cloud} does not end"))
}

pub(crate) fn root_cause(error: &dyn Error) -> String {
    std::iter::successors(Some(error), |error| (*error).source())
        .last()
        .map(ToString::to_string)
        .unwrap_or_default()
}
