//! A client for Google's REST APIs: tokens, throttling, pages and errors.

use std::time::Duration;

use refit_client::Backoff;
use refit_executor::ProviderError;
use reqwest::header::CONTENT_LENGTH;
use reqwest::{Client, Method, StatusCode, Url};
use serde_json::Value;

use super::credential::Credential;
use crate::Result;
use crate::http::{self, MAX_PAGES, unreachable};
use crate::json::{items, text};

const MAX_ATTEMPTS: u32 = 4;

/// The reasons for which Compute Engine answers 400 or 403 to a request that may succeed later.
const PASSING_REASONS: [&str; 3] =
    ["rateLimitExceeded", "userRateLimitExceeded", "resourceNotReady"];

pub(super) struct Api {
    pub project: String,
    container: Url,
    pub compute: Url,
    pub billing: Url,
    client: Client,
    credential: Credential,
}

impl Api {
    /// The variables are gcloud's own.
    pub(super) fn from_environment(project: &str) -> Result<Self> {
        let endpoint = |service: &str, default: &str| {
            http::endpoint(&format!("CLOUDSDK_API_ENDPOINT_OVERRIDES_{service}"), default)
        };
        let container = endpoint("CONTAINER", "https://container.googleapis.com/")?;
        let compute = endpoint("COMPUTE", "https://compute.googleapis.com/compute/v1/")?;
        let billing = endpoint("CLOUDBILLING", "https://cloudbilling.googleapis.com/")?;
        // One plain endpoint keeps all three away from any proxy.
        let plain = [&compute, &billing].into_iter().find(|url| url.scheme() != "https");
        Ok(Self {
            project: project.to_owned(),
            client: http::client(plain.unwrap_or(&container))?,
            credential: Credential::from_environment()?,
            container,
            compute,
            billing,
        })
    }

    pub(super) fn container(&self, location: &str, path: &[&str]) -> Url {
        let parent = ["v1", "projects", &self.project, "locations", location];
        http::under(&self.container, parent.into_iter().chain(path.iter().copied()))
    }

    pub(super) fn compute(&self, path: &[&str]) -> Url {
        http::under(
            &self.compute,
            ["projects", &self.project].into_iter().chain(path.iter().copied()),
        )
    }

    /// `None` if Google says that there is no such resource.
    pub(super) async fn get(&self, url: Url) -> Result<Option<Value>> {
        self.read(Method::GET, url).await
    }

    /// Collects what `keep` makes of each item under `field`, on every page. `None` if the parent
    /// resource is not found.
    pub(super) async fn list<T>(
        &self,
        method: Method,
        first: Url,
        field: &str,
        keep: impl Fn(&Value) -> Option<T>,
    ) -> Result<Option<Vec<T>>> {
        let (mut all, mut url) = (Vec::new(), first.clone());
        for _ in 0..MAX_PAGES {
            let Some(page) = self.read(method.clone(), url).await? else { return Ok(None) };
            all.extend(items(&page[field]).filter_map(&keep));
            let token = text(&page["nextPageToken"]);
            if token.is_empty() {
                return Ok(Some(all));
            }
            url = first.clone();
            url.query_pairs_mut().append_pair("pageToken", &token);
        }
        Err(http::endless("Google"))
    }

    /// Returns the operation that it has started. It is not repeated, as it may have had its effect.
    pub(super) async fn write(
        &self,
        method: Method,
        url: Url,
        body: Option<&Value>,
    ) -> Result<Option<Value>> {
        let (status, reply) = self.send(&method, &url, body).await?;
        interpret(status, reply)
    }

    async fn read(&self, method: Method, url: Url) -> Result<Option<Value>> {
        let (mut backoff, mut attempts) =
            (Backoff::new(Duration::from_millis(500), 2.0, Duration::from_secs(4)), 1);
        loop {
            let (status, reply) = self.send(&method, &url, None).await?;
            match interpret(status, reply) {
                Err(ProviderError::Busy(_)) if attempts < MAX_ATTEMPTS => attempts += 1,
                outcome => return outcome,
            }
            backoff.wait("a retry of the request to Google").await;
        }
    }

    /// Tries a new token once, if Google refuses the one in hand.
    async fn send(
        &self,
        method: &Method,
        url: &Url,
        body: Option<&Value>,
    ) -> Result<(StatusCode, Value)> {
        let mut may_renew = true;
        loop {
            let request = self.client.request(method.clone(), url.clone());
            let request = match body {
                Some(body) => request.json(body),
                None if method == Method::POST => request.header(CONTENT_LENGTH, 0),
                None => request,
            };
            let request = request.headers(self.credential.headers().await?);
            http::log_request(method.as_str(), url);
            let response = request.send().await.map_err(unreachable)?;
            let status = response.status();
            if status == StatusCode::UNAUTHORIZED {
                self.credential.forget();
                if std::mem::take(&mut may_renew) {
                    continue;
                }
            }
            let bytes = response.bytes().await.map_err(unreachable)?;
            return Ok((status, serde_json::from_slice(&bytes).unwrap_or_default()));
        }
    }
}

/// The error for a reply that lacks what every true one has.
pub(super) fn incomplete(what: &str) -> ProviderError {
    ProviderError::Busy(format!("Google's reply about {what} is empty or cut off"))
}

fn interpret(status: StatusCode, reply: Value) -> Result<Option<Value>> {
    if status.is_success() {
        return if reply.is_object() { Ok(Some(reply)) } else { Err(incomplete("a request")) };
    }
    let error = &reply["error"];
    let message = text(&error["message"]);
    let problem =
        format!("Google answers {status}: {message}").trim_end_matches([':', ' ']).to_owned();
    let reasons =
        || items(&error["errors"]).chain(items(&error["details"])).map(|it| text(&it["reason"]));
    // GKE runs one operation at a time, and gives the same status for conflicts that never clear.
    let is_occupied = error["status"] == "FAILED_PRECONDITION"
        && (message.to_lowercase().contains("operation")
            || reasons().any(|reason| reason == "CLUSTER_ALREADY_HAS_OPERATION"));
    let may_pass = is_occupied || reasons().any(|reason| PASSING_REASONS.contains(&&*reason));
    match status.as_u16() {
        // A 404 from a proxy on the way proves nothing about the resource.
        404 if error["code"] == 404 => Ok(None),
        401 => Err(ProviderError::NoCredentials(problem)),
        429 if message.starts_with("Insufficient") => Err(ProviderError::Refused(problem)),
        404 | 408 | 409 | 429 | 500.. => Err(ProviderError::Busy(problem)),
        _ if may_pass => Err(ProviderError::Busy(problem)),
        _ => Err(ProviderError::Refused(problem)),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_what_may_pass_is_waited_for() {
        let precondition = |message| json!({"status": "FAILED_PRECONDITION", "message": message});
        for (status, error, expected) in [
            (400, precondition("Cluster is running incompatible operation operation-1."), "busy"),
            (400, precondition("The subnetwork has no secondary range."), "refused"),
            (400, json!({"errors": [{"reason": "resourceNotReady"}]}), "busy"),
            (403, json!({"errors": [{"reason": "rateLimitExceeded"}]}), "busy"),
            (403, json!({"errors": [{"reason": "forbidden"}]}), "refused"),
            (429, json!({"message": "Too many operations."}), "busy"),
            (429, json!({"message": "Insufficient regional quota."}), "refused"),
            (401, Value::Null, "no credentials"),
            (404, json!({"code": 404}), "missing"),
            (404, Value::Null, "busy"),
            (502, Value::Null, "busy"),
        ] {
            let reply = json!({"error": error});
            let found = match interpret(StatusCode::from_u16(status).unwrap(), reply) {
                Ok(found) => found.map_or("missing", |_| "found"),
                Err(ProviderError::Busy(_)) => "busy",
                Err(ProviderError::Refused(_)) => "refused",
                Err(ProviderError::NoCredentials(_)) => "no credentials",
            };
            assert_eq!(found, expected, "{status} {error}");
        }
    }
}
