//! Tokens for Azure Resource Manager.

use std::cell::RefCell;
use std::process::Stdio;
use std::time::{Duration, Instant};

use refit_executor::ProviderError;
use reqwest::{RequestBuilder, Url};
use serde_json::Value;

use crate::Result;
use crate::http::{client, endpoint, setting, under, unreachable};

/// Well within the life of any token. One that ends sooner is renewed when it is refused.
const KEPT_FOR: Duration = Duration::from_mins(5);

/// Enough for an error of `az` and its advice, without a traceback.
const ERROR_LINES: usize = 4;

/// Chosen from the environment. The instance metadata service is asked only when that is asked for.
enum Source {
    Secret(String),
    /// The path of the service account's token, which is rotated.
    WorkloadIdentity(String),
    ManagedIdentity,
    Cli,
}

pub(super) struct Credential {
    source: Source,
    resource: String,
    subscription: String,
    token: RefCell<Option<(String, Instant)>>,
}

impl Credential {
    pub(super) fn from_environment(management: &Url, subscription: &str) -> Result<Self> {
        let (secret, file) =
            (setting("AZURE_CLIENT_SECRET"), setting("AZURE_FEDERATED_TOKEN_FILE"));
        let source = match setting("REFIT_AZURE_AUTH").as_deref() {
            None => secret
                .map(Source::Secret)
                .or(file.map(Source::WorkloadIdentity))
                .unwrap_or(Source::Cli),
            Some("cli") => Source::Cli,
            Some("managed-identity") => Source::ManagedIdentity,
            Some(_) => {
                return Err(ProviderError::Refused(
                    "REFIT_AZURE_AUTH must be cli or managed-identity".to_owned(),
                ));
            }
        };
        Ok(Self {
            source,
            resource: format!("{}/", management.origin().ascii_serialization()),
            subscription: subscription.to_owned(),
            token: RefCell::default(),
        })
    }

    pub(super) fn forget(&self) {
        self.token.take();
    }

    pub(super) async fn token(&self) -> Result<String> {
        if let Some((token, _)) =
            self.token.borrow().clone().filter(|(_, fetched)| fetched.elapsed() < KEPT_FOR)
        {
            return Ok(token);
        }
        let token = match &self.source {
            Source::Secret(secret) => self.as_application(&[("client_secret", secret)]).await?,
            Source::WorkloadIdentity(path) => {
                let assertion = std::fs::read_to_string(path)
                    .map_err(|error| ProviderError::NoCredentials(format!("{path}: {error}")))?;
                let kind = "urn:ietf:params:oauth:client-assertion-type:jwt-bearer";
                self.as_application(&[
                    ("client_assertion_type", kind),
                    ("client_assertion", assertion.trim()),
                ])
                .await?
            }
            Source::ManagedIdentity => self.as_machine().await?,
            Source::Cli => self.as_user().await?,
        };
        self.token.replace(Some((token.clone(), Instant::now())));
        Ok(token)
    }

    async fn as_application(&self, proof: &[(&str, &str)]) -> Result<String> {
        let required = |name| {
            setting(name).ok_or_else(|| ProviderError::NoCredentials(format!("{name} is not set")))
        };
        let (tenant, id, scope) = (
            required("AZURE_TENANT_ID")?,
            required("AZURE_CLIENT_ID")?,
            format!("{}.default", self.resource),
        );
        let authority = endpoint("AZURE_AUTHORITY_HOST", "https://login.microsoftonline.com")?;
        let form =
            [&[("grant_type", "client_credentials"), ("client_id", &id), ("scope", &scope)], proof]
                .concat();
        fetch(
            client(&authority)?
                .post(under(&authority, [&*tenant, "oauth2", "v2.0", "token"]))
                .form(&form),
        )
        .await
    }

    async fn as_machine(&self) -> Result<String> {
        let base = setting("AZURE_POD_IDENTITY_AUTHORITY_HOST")
            .unwrap_or("http://169.254.169.254".to_owned());
        let base = Url::parse(&base).map_err(|_| {
            ProviderError::Refused("AZURE_POD_IDENTITY_AUTHORITY_HOST is no URL".to_owned())
        })?;
        let mut url = under(&base, ["metadata", "identity", "oauth2", "token"]);
        url.query_pairs_mut()
            .extend_pairs([("api-version", "2018-02-01"), ("resource", &self.resource)])
            .extend_pairs(setting("AZURE_CLIENT_ID").map(|id| ("client_id", id)));
        fetch(client(&base)?.get(url).header("Metadata", "true")).await
    }

    /// The subscription decides the tenant, and `az` refuses to be given both.
    async fn as_user(&self) -> Result<String> {
        // It may come from a journal, and `az` takes `@name` for a file to read.
        if !self.subscription.chars().all(|c| c.is_ascii_alphanumeric() || c == '-') {
            return Err(ProviderError::Refused(format!(
                "{:?} is no subscription ID",
                self.subscription
            )));
        }
        let mut command = tokio::process::Command::new(if cfg!(windows) { "az.cmd" } else { "az" });
        command.args(["account", "get-access-token", "--output", "json"]);
        command.args(["--resource", &self.resource, "--subscription", &self.subscription]);
        let output = command.stdin(Stdio::null()).kill_on_drop(true).output().await;
        let output = output.map_err(|error| {
            ProviderError::NoCredentials(format!(
                "there are no Azure credentials, and `az` cannot be run: {error}; install it and run `az login`, or set AZURE_TENANT_ID, AZURE_CLIENT_ID and AZURE_CLIENT_SECRET"
            ))
        })?;
        let reply: Value = serde_json::from_slice(&output.stdout).unwrap_or_default();
        let token = reply["accessToken"].as_str().map(str::to_owned);
        token.ok_or_else(|| {
            let said = String::from_utf8_lossy(&output.stderr);
            let lines = said.lines().map(str::trim).filter(|line| !line.is_empty());
            let error = lines.skip_while(|line| line.starts_with("WARNING")).take(ERROR_LINES);
            let error = error.collect::<Vec<_>>().join(" ");
            ProviderError::NoCredentials(format!(
                "`az` gives no token ({}): {error}",
                output.status
            ))
        })
    }
}

async fn fetch(request: RequestBuilder) -> Result<String> {
    let response = request.send().await.map_err(unreachable)?;
    let (status, reply) = (response.status(), response.json::<Value>().await.unwrap_or_default());
    if let Some(token) = reply["access_token"].as_str() {
        return Ok(token.to_owned());
    }
    // The description may quote what was sent, so only the code is shown.
    let problem =
        format!("Azure gives no token: {status} {}", reply["error"].as_str().unwrap_or_default());
    Err(if status.is_server_error() || status == 429 {
        ProviderError::Busy(problem)
    } else {
        ProviderError::NoCredentials(problem)
    })
}
