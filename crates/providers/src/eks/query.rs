//! Signed calls to EC2 and IAM. Their SDKs are far too large for the few calls that refit makes.

use std::time::SystemTime;

use aws_config::SdkConfig;
use aws_credential_types::provider::ProvideCredentials;
use aws_sigv4::http_request::{SignableBody, SignableRequest, SigningSettings, sign};
use aws_sigv4::sign::v4::SigningParams;
use refit_executor::ProviderError;
use reqwest::Url;
use roxmltree::{Document, Node};

use crate::Result;
use crate::http::{self, root_cause, unreachable};

const FORM: &str = "application/x-www-form-urlencoded";

#[derive(Clone, Copy)]
pub(super) enum Service {
    Ec2,
    Iam,
}

impl Service {
    /// Its name, API version, signing region and usual endpoint.
    fn in_region(self, region: &str) -> (&'static str, &'static str, &str, String) {
        let domain = if region.starts_with("cn-") { "amazonaws.com.cn" } else { "amazonaws.com" };
        let (home, host) = match region {
            _ if matches!(self, Self::Ec2) => {
                return ("ec2", "2016-11-15", region, format!("https://ec2.{region}.{domain}"));
            }
            _ if region.starts_with("cn-") => ("cn-north-1", "iam.cn-north-1"),
            _ if region.starts_with("us-gov-") => ("us-gov-west-1", "iam.us-gov"),
            _ => ("us-east-1", "iam"),
        };
        ("iam", "2010-05-08", home, format!("https://{host}.{domain}"))
    }
}

/// Calls the Query API, and passes the root of the XML reply to `read`.
pub(super) async fn call<T>(
    config: &SdkConfig,
    service: Service,
    parameters: &[(&str, &str)],
    read: impl FnOnce(Node) -> T,
) -> Result<T> {
    let region = config.region().map(ToString::to_string).unwrap_or_default();
    let (name, version, region, default_url) = service.in_region(&region);
    let url = http::endpoint(
        &format!("AWS_ENDPOINT_URL_{}", name.to_uppercase()),
        config.endpoint_url().unwrap_or(&default_url),
    )?;
    let mut encoded = url.clone();
    encoded.query_pairs_mut().clear().append_pair("Version", version).extend_pairs(parameters);
    let body = encoded.query().unwrap_or_default().to_owned();

    let mut request = http::client(&url)?.post(url.clone()).header("Content-Type", FORM);
    for (header, value) in signature(config, name, region, &url, &body).await? {
        request = request.header(header, value);
    }
    http::log_request("POST", &url);
    let response = request.body(body).send().await.map_err(unreachable)?;
    let (status, text) = (response.status(), response.text().await.map_err(unreachable)?);
    let document = Document::parse(&text)
        .map_err(|_| ProviderError::Refused(format!("{name} answers {status}, with no XML")))?;
    if status.is_success() {
        return Ok(read(document.root()));
    }
    let (code, message) = (value(document.root(), "Code"), value(document.root(), "Message"));
    Err(super::error::classify(status.as_u16(), &code, &message))
}

async fn signature(
    config: &SdkConfig,
    name: &str,
    region: &str,
    url: &Url,
    body: &str,
) -> Result<Vec<(String, String)>> {
    let failed = |error: &dyn std::error::Error| ProviderError::NoCredentials(root_cause(error));
    let provider = config
        .credentials_provider()
        .ok_or(ProviderError::NoCredentials("there are no AWS credentials".to_owned()))?;
    let identity = provider.provide_credentials().await.map_err(|error| failed(&error))?.into();
    let parameters = SigningParams::builder()
        .identity(&identity)
        .region(region)
        .name(name)
        .time(SystemTime::now());
    let parameters =
        parameters.settings(SigningSettings::default()).build().map_err(|error| failed(&error))?;
    let request = SignableRequest::new(
        "POST",
        url.as_str(),
        [("content-type", FORM)].into_iter(),
        SignableBody::Bytes(body.as_bytes()),
    );
    let signed = request
        .and_then(|request| sign(request, &parameters.into()))
        .map_err(|error| failed(&error))?;
    Ok(signed.output().headers().map(|(name, value)| (name.to_owned(), value.to_owned())).collect())
}

/// Every element of that name, however deep.
pub(super) fn all<'a, 'b>(node: Node<'a, 'b>, name: &str) -> impl Iterator<Item = Node<'a, 'b>> {
    node.descendants().filter(move |found| found.tag_name().name() == name)
}

/// The text of the first of them.
pub(super) fn value(node: Node, name: &str) -> String {
    all(node, name).next().and_then(|found| found.text()).unwrap_or_default().trim().to_owned()
}
