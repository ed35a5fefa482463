//! Chooses one of `azure_identity`'s credentials by the environment, and caches its token.

use std::cell::RefCell;
use std::sync::Arc;

use async_trait::async_trait;
use azure_core::cloud::CloudConfiguration;
use azure_core::credentials::{AccessToken, Secret, TokenCredential};
use azure_core::error::ErrorKind;
use azure_core::http::{
    AsyncRawResponse, ClientMethodOptions, ClientOptions, HttpClient, Request, RetryOptions,
    Transport,
};
use azure_core::time::{Duration, OffsetDateTime};
use azure_identity::{
    AzureCliCredential, AzureCliCredentialOptions, ClientAssertion, ClientAssertionCredential,
    ClientAssertionCredentialOptions, ClientSecretCredential, ClientSecretCredentialOptions,
    ManagedIdentityCredential, ManagedIdentityCredentialOptions, UserAssignedId,
};
use refit_executor::ProviderError;
use reqwest::Url;
use serde_json::Value;

use super::cloud::{Cloud, PUBLIC_AUTHORITY};
use crate::Result;
use crate::http::{self, root_cause, setting};

const METADATA_HOST: &str = "169.254.169.254";

const RENEWAL_MARGIN: Duration = Duration::minutes(2);

/// Enough for an error of `az` and its advice, without a traceback.
const ERROR_LINES: usize = 4;

enum Source {
    Secret(String),
    /// The path of the federated token.
    WorkloadIdentity(String),
    /// Only on request, so that the instance metadata service is never probed.
    ManagedIdentity,
    Cli,
}

pub(crate) struct Credential {
    source: Source,
    cloud: &'static Cloud,
    scope: String,
    subscription: Option<String>,
    token: RefCell<Option<AccessToken>>,
}

impl Credential {
    pub(super) fn from_environment(cloud: &'static Cloud, subscription: &str) -> Result<Self> {
        let management = cloud.management()?.origin().ascii_serialization();
        Self::new(cloud, &management, Some(subscription))
    }

    /// For another API than Resource Manager, in the tenant of `az`'s current subscription.
    pub(crate) fn for_resource(resource: &str) -> Result<Self> {
        Self::new(Cloud::from_environment()?, resource, None)
    }

    fn new(cloud: &'static Cloud, resource: &str, subscription: Option<&str>) -> Result<Self> {
        let source = match setting("REFIT_AZURE_AUTH").as_deref() {
            None => (setting("AZURE_CLIENT_SECRET").map(Source::Secret))
                .or(setting("AZURE_FEDERATED_TOKEN_FILE").map(Source::WorkloadIdentity))
                .unwrap_or(Source::Cli),
            Some("cli") => Source::Cli,
            Some("managed-identity") => Source::ManagedIdentity,
            Some(_) => {
                let problem = "REFIT_AZURE_AUTH must be cli or managed-identity";
                return Err(ProviderError::Refused(problem.to_owned()));
            }
        };
        Ok(Self {
            source,
            cloud,
            scope: format!("{resource}/.default"),
            subscription: subscription.map(str::to_owned),
            token: RefCell::default(),
        })
    }

    /// Drops a token that Azure has refused.
    pub(crate) fn forget(&self) {
        self.token.take();
    }

    pub(crate) async fn token(&self) -> Result<String> {
        let is_fresh =
            |token: &AccessToken| token.expires_on > OffsetDateTime::now_utc() + RENEWAL_MARGIN;
        let cached = self.token.borrow().clone().filter(is_fresh);
        let token = match cached {
            Some(token) => token,
            // A new credential each time, as the library's own cache would return a refused token.
            None => (self.build()?.get_token(&[&self.scope], None).await)
                .map_err(|error| self.explain(&error))?,
        };
        Ok(self.token.borrow_mut().insert(token).token.secret().to_owned())
    }

    fn build(&self) -> Result<Arc<dyn TokenCredential>> {
        let required = |name| {
            setting(name).ok_or_else(|| ProviderError::NoCredentials(format!("{name} is not set")))
        };
        let authority = || client_options(self.cloud.authority()?);
        let invalid = |error: azure_core::Error| ProviderError::NoCredentials(error.to_string());
        Ok(match &self.source {
            Source::Secret(secret) => {
                let (tenant, client) = (required("AZURE_TENANT_ID")?, required("AZURE_CLIENT_ID")?);
                let options = ClientSecretCredentialOptions { client_options: authority()? };
                ClientSecretCredential::new(&tenant, client, secret.clone().into(), Some(options))
                    .map_err(invalid)?
            }
            Source::WorkloadIdentity(path) => {
                let (tenant, client) = (required("AZURE_TENANT_ID")?, required("AZURE_CLIENT_ID")?);
                let token = std::fs::read_to_string(path)
                    .map_err(|error| ProviderError::NoCredentials(format!("{path}: {error}")))?;
                let assertion = FederatedToken(token.trim().to_owned().into());
                let options = ClientAssertionCredentialOptions { client_options: authority()? };
                ClientAssertionCredential::new(tenant, client, assertion, Some(options))
                    .map_err(invalid)?
            }
            Source::ManagedIdentity => {
                let options = ManagedIdentityCredentialOptions {
                    user_assigned_id: setting("AZURE_CLIENT_ID").map(UserAssignedId::ClientId),
                    client_options: client_options(metadata_service()?)?,
                };
                ManagedIdentityCredential::new(Some(options)).map_err(invalid)?
            }
            // The subscription decides the tenant, and `az` refuses to be given both.
            Source::Cli => {
                let subscription = self.subscription.clone();
                AzureCliCredential::new(Some(AzureCliCredentialOptions {
                    subscription,
                    ..Default::default()
                }))
                .map_err(|error| ProviderError::Refused(error.to_string()))?
            }
        })
    }

    fn explain(&self, error: &azure_core::Error) -> ProviderError {
        let inner = error.downcast_ref::<azure_core::Error>().unwrap_or(error);
        match inner.kind() {
            _ if matches!(self.source, Source::Cli) => {
                ProviderError::NoCredentials(cli_problem(&inner.to_string()))
            }
            ErrorKind::HttpResponse { status, raw_response, .. } => {
                let reply =
                    raw_response.as_ref().and_then(|reply| reply.body().json::<Value>().ok());
                let problem = format!(
                    "Azure gives no token: {status} {}",
                    denial(&reply.unwrap_or_default())
                );
                if matches!(u16::from(*status), 429 | 500..) {
                    ProviderError::Busy(problem)
                } else {
                    ProviderError::NoCredentials(problem)
                }
            }
            ErrorKind::Connection | ErrorKind::Io => ProviderError::Busy(format!(
                "cannot reach Azure for a token: {}",
                root_cause(inner)
            )),
            _ => ProviderError::NoCredentials(
                "Azure gives no token, and its reply cannot be read".to_owned(),
            ),
        }
    }
}

/// The library's own workload identity would send the file's final line break too.
#[derive(Debug)]
struct FederatedToken(Secret);

#[async_trait]
impl ClientAssertion for FederatedToken {
    async fn secret(&self, _: Option<ClientMethodOptions<'_>>) -> azure_core::Result<String> {
        Ok(self.0.secret().to_owned())
    }
}

/// The error's code, and Entra ID's explanation up to where it may start to quote what was sent.
fn denial(reply: &Value) -> String {
    let code = reply["error"].as_str().unwrap_or_default();
    let description = reply["error_description"].as_str().unwrap_or_default();
    let Some((number, sentence)) =
        description.split_once(": ").filter(|(it, _)| it.starts_with("AADSTS"))
    else {
        return code.to_owned();
    };
    let is_plain = |word: &&str| word.len() < 16 && word.chars().all(|c| c.is_ascii_alphabetic());
    let words =
        sentence.split(['.', '\r']).next().unwrap_or_default().split(' ').take_while(is_plain);
    format!("{code} ({number}: {})", words.collect::<Vec<_>>().join(" "))
}

fn cli_problem(output: &str) -> String {
    if output == "az not found on PATH" {
        return "there are no Azure credentials, and `az` is not on the PATH; install it and run `az login`, or set AZURE_TENANT_ID, AZURE_CLIENT_ID and AZURE_CLIENT_SECRET".to_owned();
    }
    let lines = output.lines().map(str::trim).filter(|line| !line.is_empty());
    let error: Vec<_> =
        lines.skip_while(|line| line.starts_with("WARNING")).take(ERROR_LINES).collect();
    format!("`az` gives no token: {}", error.join(" "))
}

fn metadata_service() -> Result<Url> {
    let variable = "AZURE_POD_IDENTITY_AUTHORITY_HOST";
    Url::parse(&setting(variable).unwrap_or(format!("http://{METADATA_HOST}")))
        .map_err(|_| ProviderError::Refused(format!("{variable} is no URL")))
}

fn client_options(base: Url) -> Result<ClientOptions> {
    let endpoint = Endpoint { client: http::client(&base)?, base };
    Ok(ClientOptions {
        transport: Some(Transport::new(Arc::new(endpoint))),
        // Keeps the library from reading `AZURE_AUTHORITY_HOST` itself.
        cloud: Some(Arc::new(CloudConfiguration::AzurePublic)),
        // The executor decides whether to wait.
        retry: RetryOptions::none(),
        ..ClientOptions::default()
    })
}

/// Sends to `base` the requests that the library addresses to its default hosts.
/// The library accepts no authority on loopback HTTP, and no other address for the metadata service.
#[derive(Debug)]
struct Endpoint {
    client: reqwest::Client,
    base: Url,
}

#[async_trait]
impl HttpClient for Endpoint {
    async fn execute_request(&self, request: &Request) -> azure_core::Result<AsyncRawResponse> {
        let (asked, mut request) = (request.url(), request.clone());
        if matches!(asked.host_str(), Some(PUBLIC_AUTHORITY | METADATA_HOST)) {
            let url = request.url_mut();
            *url = http::under(&self.base, asked.path_segments().into_iter().flatten());
            url.set_query(asked.query());
        }
        let response = self.client.execute_request(&request).await?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        // The library drops the status of a refusal whose body it cannot parse.
        let raw_response = Some(Box::new(response.try_into_raw_response().await?));
        Err(ErrorKind::HttpResponse { status, error_code: None, raw_response }.into())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_denial_is_explained_without_what_it_quotes() {
        let shown =
            |description| denial(&json!({"error": "denied", "error_description": description}));
        assert_eq!(
            shown("AADSTS7000215: Invalid client secret provided. Ensure the secret"),
            "denied (AADSTS7000215: Invalid client secret provided)"
        );
        assert_eq!(shown("AADSTS1: Bad secret 's3cret~' sent"), "denied (AADSTS1: Bad secret)");
        assert_eq!(shown("bad: s3cret"), "denied");
    }
}
