//! The region, credentials and endpoints that all calls to AWS share.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::time::Duration;

use aws_config::identity::IdentityCache;
use aws_config::retry::RetryConfig;
use aws_config::timeout::TimeoutConfig;
use aws_config::{Region, SdkConfig};
use aws_credential_types::provider::SharedCredentialsProvider;
use refit_client::Api;
use refit_executor::ProviderError;
use reqwest::Url;

use super::credentials::CachedCredentials;
use super::query::MAX_ATTEMPTS;
use crate::Result;
use crate::http::{self, setting};

/// Each of these says whose credentials to use.
const IDENTITY_VARIABLES: [&str; 2] = ["AWS_PROFILE", "AWS_ACCESS_KEY_ID"];

pub(super) struct Session {
    pub config: SdkConfig,
    pub credentials: CachedCredentials,
    pub region: String,
    /// By scheme. Building one reads all root certificates.
    clients: RefCell<BTreeMap<String, reqwest::Client>>,
}

impl Session {
    /// With no `region`, the one that the SDK finds.
    pub(super) async fn open(region: Option<&str>, workload: &Api) -> Result<Self> {
        // A region becomes part of a host's name.
        let is_allowed = |c: char| c.is_ascii_alphanumeric() || c == '-';
        if region.is_some_and(|region| !region.chars().all(is_allowed)) {
            return Err(ProviderError::Refused("that is no AWS region".to_owned()));
        }
        let profile = kubeconfig_profile(workload);
        let timeouts = TimeoutConfig::builder().operation_attempt_timeout(Duration::from_mins(1));
        let mut loader = aws_config::from_env()
            .no_credentials()
            .identity_cache(IdentityCache::no_cache())
            .timeout_config(timeouts.build())
            .retry_config(RetryConfig::standard().with_max_attempts(MAX_ATTEMPTS));
        if let Some(region) = region {
            loader = loader.region(Region::new(region.to_owned()));
        }
        if let Some(profile) = profile {
            loader = loader.profile_name(profile);
        }
        let config = loader.load().await;
        let region = config.region().cloned().ok_or_else(|| {
            ProviderError::NoCredentials("no AWS region is set; set AWS_REGION".to_owned())
        })?;
        let credentials = CachedCredentials::new(profile.map(str::to_owned), region.clone());
        let provider = SharedCredentialsProvider::new(credentials.clone());
        Ok(Self {
            config: config.into_builder().credentials_provider(provider).build(),
            credentials,
            region: region.to_string(),
            clients: RefCell::default(),
        })
    }

    pub(super) fn client(&self, url: &Url) -> Result<reqwest::Client> {
        let mut clients = self.clients.borrow_mut();
        if !clients.contains_key(url.scheme()) {
            clients.insert(url.scheme().to_owned(), http::client(url)?);
        }
        Ok(clients[url.scheme()].clone())
    }
}

/// The profile with which kubectl signs in to this cluster, unless the environment has chosen.
pub(crate) fn kubeconfig_profile(workload: &Api) -> Option<&str> {
    if IDENTITY_VARIABLES.into_iter().any(|name| setting(name).is_some()) {
        return None;
    }
    workload.plugin_option("--profile").or_else(|| workload.plugin_variable("AWS_PROFILE"))
}
