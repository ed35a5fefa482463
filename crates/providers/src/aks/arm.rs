//! A client for Azure Resource Manager: tokens, throttling, pages and long-running operations.

use std::time::Duration;

use refit_client::wait;
use refit_executor::ProviderError;
use reqwest::header::{HeaderMap, RETRY_AFTER};
use reqwest::{Client, Method, StatusCode, Url};
use serde_json::Value;

use super::cloud::Cloud;
use super::credential::Credential;
use crate::Result;
use crate::http::{self, MAX_PAGES, unreachable};
use crate::json::text;

const MAX_ATTEMPTS: u32 = 4;

/// The longest `Retry-After` that ARM sends.
const MAX_RETRY_AFTER: Duration = Duration::from_mins(10);

pub(super) struct Arm {
    pub client: Client,
    pub base: Url,
    credential: Credential,
}

pub(super) struct Reply {
    pub status: StatusCode,
    pub body: Value,
    /// The URL of the long-running operation that the request has started.
    pub operation: Option<String>,
}

impl Arm {
    pub(super) fn from_environment(subscription: &str) -> Result<Self> {
        let cloud = Cloud::from_environment()?;
        let base = cloud.management()?;
        Ok(Self {
            client: http::client(&base)?,
            credential: Credential::from_environment(cloud, subscription)?,
            base,
        })
    }

    pub(super) fn url<'a>(
        &self,
        segments: impl IntoIterator<Item = &'a str>,
        api_version: &str,
    ) -> Url {
        let mut url = http::under(&self.base, segments);
        url.query_pairs_mut().append_pair("api-version", api_version);
        url
    }

    /// Parses a link from a reply. One to another origin is refused, as it would get the token.
    pub(super) fn link(&self, link: &str) -> Result<Url> {
        let url = Url::parse(link).ok().filter(|url| url.origin() == self.base.origin());
        url.ok_or_else(|| {
            ProviderError::Refused(
                "Azure's reply links to another origin, where no token is sent".to_owned(),
            )
        })
    }

    /// A 404 is returned as a reply, not as an error.
    pub(super) async fn send(
        &self,
        method: Method,
        url: Url,
        condition: Option<(&str, &str)>,
        body: Option<&Value>,
    ) -> Result<Reply> {
        let mut attempts = 0;
        loop {
            let mut request = self
                .client
                .request(method.clone(), url.clone())
                .bearer_auth(self.credential.token().await?);
            request = condition
                .into_iter()
                .fold(request, |request, (name, value)| request.header(name, value));
            request = match body {
                Some(body) => request.json(body),
                None if method == Method::POST => request.header("Content-Length", 0),
                None => request,
            };
            http::log_request(method.as_str(), &url);
            let response = request.send().await.map_err(unreachable)?;
            let (status, headers) = (response.status(), response.headers().clone());
            let body: Value = serde_json::from_slice(&response.bytes().await.map_err(unreachable)?)
                .unwrap_or_default();
            attempts += 1;
            match status.as_u16() {
                200..300 | 404 => {
                    let operation = ["azure-asyncoperation", "location"]
                        .iter()
                        .find_map(|name| headers.get(*name)?.to_str().ok());
                    return Ok(Reply { status, body, operation: operation.map(str::to_owned) });
                }
                401 if attempts == 1 => self.credential.forget(),
                429 | 500.. if method == Method::GET && attempts < MAX_ATTEMPTS => {
                    wait(retry_after(&headers), "a retry of the request to Azure").await
                }
                code => {
                    let problem = if body.is_object() {
                        format!("{} ({status})", describe(&body))
                    } else {
                        format!("Azure answers {status}")
                    };
                    if code == 429 {
                        wait(retry_after(&headers), "a retry of the request to Azure").await;
                    }
                    // These conflicts do not clear by waiting.
                    let is_final = ["quota", "ScopeLocked", "MissingSubscriptionRegistration"]
                        .iter()
                        .any(|sign| problem.to_lowercase().contains(&sign.to_lowercase()));
                    return Err(match code {
                        401 => ProviderError::NoCredentials(problem),
                        408 | 409 | 412 | 429 | 500.. if !is_final => ProviderError::Busy(problem),
                        _ => ProviderError::Refused(problem),
                    });
                }
            }
        }
    }

    /// A resource, or `None` if it is not found.
    pub(super) async fn get(&self, url: Url) -> Result<Option<Value>> {
        self.get_whole(url, |body| body["properties"].is_object()).await
    }

    /// `None` if the parent resource is not found.
    pub(super) async fn list(&self, mut url: Url) -> Result<Option<Vec<Value>>> {
        let mut all = Vec::new();
        for number in 0..MAX_PAGES {
            let Some(mut page) = self.get_whole(url, |page| page["value"].is_array()).await? else {
                return if number == 0 { Ok(None) } else { Err(http::unreadable("Azure")) };
            };
            all.extend(page["value"].as_array_mut().into_iter().flat_map(std::mem::take));
            match page["nextLink"].as_str().filter(|link| !link.is_empty()) {
                Some(link) => url = self.link(link)?,
                None => return Ok(Some(all)),
            }
        }
        Err(http::endless("Azure"))
    }

    async fn get_whole(&self, url: Url, is_whole: fn(&Value) -> bool) -> Result<Option<Value>> {
        for _ in 0..MAX_ATTEMPTS {
            match self.send(Method::GET, url.clone(), None, None).await? {
                Reply { status: StatusCode::NOT_FOUND, .. } => return Ok(None),
                Reply { body, .. } if is_whole(&body) => return Ok(Some(body)),
                _ => wait(Duration::from_millis(500), "a retry of the request to Azure").await,
            }
        }
        Err(http::unreadable("Azure"))
    }
}

/// Quotes a string for an OData filter.
pub(super) fn literal(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

fn retry_after(headers: &HeaderMap) -> Duration {
    let seconds = headers.get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
    Duration::from_secs(seconds.unwrap_or(2)).min(MAX_RETRY_AFTER)
}

/// ARM nests its errors under `error`, and AKS does not always.
pub(super) fn describe(body: &Value) -> String {
    let error = body.get("error").unwrap_or(body);
    format!("{}: {}", text(&error["code"]), text(&error["message"]))
}
