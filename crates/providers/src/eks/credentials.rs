//! Finds AWS credentials as the AWS CLI does, and keeps them until they expire or are refused.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use aws_config::credential_process::CredentialProcessProvider;
use aws_config::{ConfigLoader, Region};
use aws_credential_types::Credentials;
use aws_credential_types::provider::error::CredentialsError;
use aws_credential_types::provider::{ProvideCredentials, future};
use aws_sdk_eks::config::interceptors::BeforeDeserializationInterceptorContextRef;
use aws_sdk_eks::config::{ConfigBag, Intercept, RuntimeComponents};
use aws_sdk_eks::error::BoxError;
use aws_sigv4::http_request::{SignableBody, SignableRequest, SigningSettings, sign};
use aws_sigv4::sign::v4::SigningParams;
use refit_executor::ProviderError;
use refit_model::words;
use reqwest::Url;
use tokio::sync::Mutex;

use super::error::is_unauthenticated;
use crate::http::{root_cause, setting};

const RENEWAL_MARGIN: Duration = Duration::from_mins(2);

/// The SDK feature that `aws login` needs. Its name in an error is the only sign of such a profile.
const LOGIN_FEATURE: &str = "credentials-login";

const NONE_FOUND: &str =
    "there are no AWS credentials; run `aws login` or `aws configure sso`, or set AWS_PROFILE";

/// One cache for the SDK's clients and the plain requests, as a `credential_process` may prompt.
#[derive(Debug, Clone)]
pub(crate) struct CachedCredentials {
    /// `None` leaves the choice to the environment.
    profile: Option<String>,
    region: Region,
    cached: Arc<Mutex<Option<Credentials>>>,
}

impl CachedCredentials {
    pub(crate) fn new(profile: Option<String>, region: Region) -> Self {
        Self { profile, region, cached: Arc::default() }
    }

    /// The error is a whole message, with the SDK's or the tool's own reason.
    pub(super) async fn get(&self) -> Result<Credentials, String> {
        let is_fresh = |found: &Credentials| {
            found.expiry().is_none_or(|expiry| expiry > SystemTime::now() + RENEWAL_MARGIN)
        };
        let mut cached = self.cached.lock().await;
        let credentials = match cached.take().filter(is_fresh) {
            Some(credentials) => credentials,
            None => Box::pin(self.load()).await?,
        };
        Ok(cached.insert(credentials).clone())
    }

    /// The headers that sign a request with SigV4.
    pub(crate) async fn sign(
        &self,
        (service, region): (&str, &str),
        method: &str,
        url: &Url,
        headers: &[(&str, &str)],
        body: &str,
    ) -> crate::Result<Vec<(String, String)>> {
        let failed =
            |error: &dyn std::error::Error| ProviderError::NoCredentials(root_cause(error));
        let identity = self.get().await.map_err(ProviderError::NoCredentials)?.into();
        let parameters = SigningParams::builder()
            .identity(&identity)
            .region(region)
            .name(service)
            .time(SystemTime::now());
        let parameters = parameters
            .settings(SigningSettings::default())
            .build()
            .map_err(|error| failed(&error))?;
        let body = SignableBody::Bytes(body.as_bytes());
        let signed = SignableRequest::new(method, url.as_str(), headers.iter().copied(), body)
            .and_then(|request| sign(request, &parameters.into()))
            .map_err(|error| failed(&error))?;
        Ok(signed
            .output()
            .headers()
            .map(|(name, value)| (name.to_owned(), value.to_owned()))
            .collect())
    }

    /// Drops credentials that AWS has refused. If the lock is held, they are being replaced already.
    pub(crate) fn forget(&self) {
        if let Ok(mut cached) = self.cached.try_lock() {
            *cached = None;
        }
    }

    /// Builds a new chain each time, as a chain reads the files once and would miss a new login.
    async fn load(&self) -> Result<Credentials, String> {
        let loader = aws_config::from_env().region(self.region.clone());
        let loader = self.profile.iter().fold(loader, ConfigLoader::profile_name);
        let chain = loader.load().await.credentials_provider().ok_or(NONE_FOUND)?;
        match chain.provide_credentials().await {
            Ok(credentials) => Ok(credentials),
            Err(CredentialsError::CredentialsNotLoaded(_)) => {
                let profile = self.profile.clone().or_else(|| setting("AWS_PROFILE"));
                Err(profile.map_or(NONE_FOUND.to_owned(), |name| {
                    format!("the AWS profile {name:?} is missing, or has no credentials; `aws configure list-profiles` lists them")
                }))
            }
            Err(error) if root_cause(&error).contains(LOGIN_FEATURE) => self.export().await,
            Err(error) => Err(format!("there are no AWS credentials: {}", reason(&error))),
        }
    }

    async fn export(&self) -> Result<Credentials, String> {
        let profile = self.profile.as_deref().map(words::shell_word);
        let option = profile.map(|name| format!(" --profile {name}")).unwrap_or_default();
        let command = format!("aws configure export-credentials --format process{option}");
        let exported = CredentialProcessProvider::new(command).provide_credentials().await;
        exported.map_err(|error| format!("`aws` gives no credentials: {}", reason(&error)))
    }
}

/// On one line. For a program that has failed, it is what that program has printed.
fn reason(error: &CredentialsError) -> String {
    let cause = root_cause(error);
    let printed = cause.split_once("Stderr:").map(|(_, printed)| printed.trim());
    let reason = printed.filter(|printed| !printed.is_empty()).unwrap_or(&cause);
    reason.split_whitespace().collect::<Vec<_>>().join(" ")
}

impl ProvideCredentials for CachedCredentials {
    fn provide_credentials<'a>(&'a self) -> future::ProvideCredentials<'a>
    where
        Self: 'a,
    {
        future::ProvideCredentials::new(async {
            self.get().await.map_err(CredentialsError::provider_error)
        })
    }
}

/// Watches EKS's replies only, as all work on a node group starts by asking EKS.
impl Intercept for CachedCredentials {
    fn name(&self) -> &'static str {
        "ForgetRefusedCredentials"
    }

    fn read_after_transmit(
        &self,
        context: &BeforeDeserializationInterceptorContextRef<'_>,
        _: &RuntimeComponents,
        _: &mut ConfigBag,
    ) -> Result<(), BoxError> {
        if context.response().headers().get("x-amzn-errortype").is_some_and(is_unauthenticated) {
            self.forget();
        }
        Ok(())
    }
}
