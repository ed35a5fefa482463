//! Signs in to the managed Prometheus of Amazon, Azure or Google.
//!
//! A cloud's credentials go only to its own hosts, over HTTPS.

use aws_config::Region;
use refit_client::Api;
use refit_executor::ProviderError;
use reqwest::header::{AUTHORIZATION, HeaderMap, HeaderName, HeaderValue};
use reqwest::{Method, Url};

use crate::{Result, aks, eks, gke};

const AWS_DOMAINS: [&str; 4] =
    ["amazonaws.com", "vpce.amazonaws.com", "amazonaws.com.cn", "api.aws"];
const AZURE_DOMAINS: [&str; 3] =
    ["prometheus.monitor.azure.com", "prometheus.monitor.azure.us", "prometheus.monitor.azure.cn"];

pub struct ManagedPrometheus(Signer);

enum Signer {
    Amazon { region: String, credentials: eks::CachedCredentials },
    Azure(aks::Credential),
    Google(gke::Credential),
}

#[derive(Debug, PartialEq, Eq)]
enum Host<'a> {
    Amazon { region: &'a str },
    Azure { domain: &'static str },
    Google,
}

impl ManagedPrometheus {
    /// `None` for a URL that is no cloud's. The cluster's kubeconfig may name an AWS profile.
    pub fn at(url: &Url, cluster: Option<&Api>) -> Result<Option<Self>> {
        let Some(host) = Host::of(url) else { return Ok(None) };
        Ok(Some(Self(match host {
            Host::Amazon { region } => {
                let profile = cluster.and_then(eks::kubeconfig_profile).map(str::to_owned);
                let credentials =
                    eks::CachedCredentials::new(profile, Region::new(region.to_owned()));
                Signer::Amazon { region: region.to_owned(), credentials }
            }
            Host::Azure { domain } => {
                Signer::Azure(aks::Credential::for_resource(&format!("https://{domain}"))?)
            }
            Host::Google => Signer::Google(gke::Credential::from_environment()?),
        })))
    }

    /// The headers to add to a request. Those that are secret are marked as sensitive.
    pub async fn sign(&self, method: &Method, url: &Url, body: &str) -> Result<HeaderMap> {
        let headers = match &self.0 {
            Signer::Amazon { region, credentials } => {
                credentials.sign(("aps", region), method.as_str(), url, &[], body).await?
            }
            Signer::Azure(credential) => {
                vec![(AUTHORIZATION.to_string(), format!("Bearer {}", credential.token().await?))]
            }
            Signer::Google(credential) => return Box::pin(credential.headers()).await,
        };
        let header = |(name, value): (String, String)| {
            let mut value = HeaderValue::try_from(value).ok()?;
            value.set_sensitive(name != "x-amz-date");
            Some((HeaderName::try_from(name).ok()?, value))
        };
        let headers: Option<HeaderMap> = headers.into_iter().map(header).collect();
        headers
            .ok_or_else(|| ProviderError::NoCredentials("the credential is not plain text".into()))
    }

    /// Drops credentials that the cloud has refused.
    pub fn forget_credentials(&self) {
        match &self.0 {
            Signer::Amazon { credentials, .. } => credentials.forget(),
            Signer::Azure(credential) => credential.forget(),
            Signer::Google(credential) => credential.forget(),
        }
    }

    /// What allows queries. It completes "someone who has".
    pub fn needed_right(&self) -> &'static str {
        match self.0 {
            Signer::Amazon { .. } => "aps:QueryMetrics on the workspace",
            Signer::Azure(_) => "the role Monitoring Data Reader on the workspace",
            Signer::Google(_) => "roles/monitoring.viewer in the project",
        }
    }
}

impl<'a> Host<'a> {
    fn of(url: &'a Url) -> Option<Self> {
        let host = url.domain().filter(|_| url.scheme() == "https" && url.port().is_none())?;
        let is_under =
            |domain: &&str| host.strip_suffix(*domain).is_some_and(|it| it.ends_with('.'));
        if host == "monitoring.googleapis.com" {
            Some(Self::Google)
        } else if let Some(domain) = AZURE_DOMAINS.into_iter().find(is_under) {
            Some(Self::Azure { domain })
        } else {
            aws_region(host).map(|region| Self::Amazon { region })
        }
    }
}

fn aws_region(host: &str) -> Option<&str> {
    let host = match host.split_once('.')? {
        (endpoint, rest) if endpoint.starts_with("vpce-") => rest,
        _ => host,
    };
    let (service, rest) = host.split_once('.')?;
    let (region, domain) = rest.split_once('.')?;
    // Anyone can own a bucket such as `aps-workspaces.s3-us-west-2.amazonaws.com`.
    let (area, number) = region.rsplit_once('-')?;
    let is_region = area.contains('-')
        && area.chars().all(|c| c.is_ascii_lowercase() || c == '-')
        && number.parse::<u8>().is_ok();
    let is_service = matches!(service, "aps-workspaces" | "aps-workspaces-fips");
    (is_service && is_region && AWS_DOMAINS.contains(&domain)).then_some(region)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_cloud_s_own_hosts_get_its_credentials() {
        let check = |text: &str, expected: Option<Host>| {
            assert_eq!(Host::of(&Url::parse(text).unwrap()), expected, "{text}");
        };
        for (host, region) in [
            ("aps-workspaces.eu-west-1.amazonaws.com", "eu-west-1"),
            ("aps-workspaces-fips.us-gov-west-1.api.aws", "us-gov-west-1"),
            ("vpce-1-a.aps-workspaces.us-east-2.vpce.amazonaws.com", "us-east-2"),
        ] {
            check(&format!("https://{host}/workspaces/ws-1"), Some(Host::Amazon { region }));
        }
        let azure = Host::Azure { domain: "prometheus.monitor.azure.com" };
        check("https://a-1.westeurope.prometheus.monitor.azure.com", Some(azure));
        check("https://monitoring.googleapis.com:443/v1/projects/p", Some(Host::Google));
        for other in [
            "http://monitoring.googleapis.com",
            "https://monitoring.googleapis.com:8443",
            "https://monitoring.googleapis.com.example.com",
            "https://monitoring.googleapis.com@example.com",
            "https://example.com/monitoring.googleapis.com",
            "https://myprometheus.monitor.azure.com",
            "https://aps-workspaces.s3.amazonaws.com",
            "https://aps-workspaces.s3-us-west-2.amazonaws.com",
            "https://aps-workspaces.us-east-1.elb.amazonaws.com",
            "https://aps-workspaces.us-east-1.amazonaws.com.example.com",
        ] {
            check(other, None);
        }
    }
}
