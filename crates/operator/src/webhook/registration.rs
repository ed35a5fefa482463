//! The `MutatingWebhookConfiguration`, which the chart creates, or with `--webhook-url` the operator.

use base64::prelude::{BASE64_STANDARD, Engine};
use http::Uri;
use jiff::Timestamp;
use refit_client::{Api, ApiError, Patch, ResourcePath, retry_on_conflict};
use refit_model::Kind;
use refit_model::resize::HoldRecord;
use serde_json::{Value, json};

use super::certificate::Certificate;

const API_VERSION: &str = "admissionregistration.k8s.io/v1";
const NAME: &str = "refit";
const WEBHOOK: &str = "in-place.refit.dev";

/// Where API servers find the webhook.
#[derive(Debug, Clone)]
pub enum Endpoint {
    Url(Uri),
    Service { namespace: String, name: String },
}

impl Endpoint {
    pub fn url(text: &str) -> Result<Self, &'static str> {
        let url = text
            .parse::<Uri>()
            .ok()
            .filter(|url| url.scheme_str() == Some("https") && url.query().is_none());
        url.map(Self::Url).ok_or("write it like https://10.0.0.5:9443")
    }

    pub fn service(text: &str) -> Result<Self, &'static str> {
        let (namespace, name) = text.split_once('/').ok_or("write it like NAMESPACE/NAME")?;
        Ok(Self::Service { namespace: namespace.to_owned(), name: name.to_owned() })
    }

    pub fn host(&self) -> String {
        match self {
            Self::Url(url) => url.host().unwrap_or_default().trim_matches(['[', ']']).to_owned(),
            Self::Service { namespace, name } => format!("{name}.{namespace}.svc"),
        }
    }

    /// The default port to listen on.
    pub fn port(&self) -> u16 {
        match self {
            Self::Url(url) => url.port_u16().unwrap_or(443),
            Self::Service { .. } => 9443,
        }
    }
}

fn all() -> ResourcePath {
    ResourcePath::resource(API_VERSION, "mutatingwebhookconfigurations", None)
}

/// Makes the API servers trust the certificate. If replicas have different URLs, the leader's wins.
pub(super) async fn publish(
    api: &Api,
    endpoint: &Endpoint,
    certificate: &Certificate,
    is_leading: bool,
) -> Result<(), ApiError> {
    let url = if let Endpoint::Url(url) = endpoint { Some(url.to_string()) } else { None };
    let bundle_with_ours = |config: &Value| {
        let bundle = BASE64_STANDARD
            .decode(config["caBundle"].as_str().unwrap_or_default())
            .unwrap_or_default();
        BASE64_STANDARD
            .encode(certificate.added_to(&String::from_utf8_lossy(&bundle), Timestamp::now()))
    };
    let write = || async {
        match api.get::<Value>(&all().join(NAME)).await {
            Err(error) if error.is_not_found() && url.is_some() => {
                api.create(
                    all(),
                    &registration(&json!({"url": url, "caBundle": bundle_with_ours(&Value::Null)})),
                )
                .await
            }
            stored => {
                let stored = stored?;
                let old = &stored["webhooks"][0]["clientConfig"];
                let mut new = old.clone();
                new["caBundle"] = bundle_with_ours(old).into();
                if is_leading && url.is_some() && old["url"] != json!(url) {
                    (new["url"], new["service"]) = (json!(url), Value::Null);
                }
                if new == *old {
                    return Ok(stored);
                }
                let metadata = json!({"resourceVersion": stored["metadata"]["resourceVersion"]});
                let patch = json!({"metadata": metadata, "webhooks": [{"name": WEBHOOK, "clientConfig": new}]});
                api.patch(all().join(NAME), Patch::Strategic, &patch).await
            }
        }
    };
    match retry_on_conflict(write).await {
        // Another replica has just created it.
        Err(error) if error.is_conflict() => write().await.map(drop),
        written => written.map(drop),
    }
}

pub(crate) async fn unregister(api: &Api) -> Result<(), ApiError> {
    api.delete_with(all().join(NAME), &json!({})).await
}

fn registration(client_config: &Value) -> Value {
    let rule = json!({
        "apiGroups": ["apps"],
        "apiVersions": ["v1"],
        "operations": ["CREATE", "UPDATE"],
        "resources": Kind::WORKLOADS.map(Kind::plural),
    });
    let webhook = json!({
        "name": WEBHOOK,
        "clientConfig": client_config,
        "rules": [rule],
        "objectSelector": {"matchLabels": {HoldRecord::LABEL: "true"}},
        "admissionReviewVersions": ["v1"],
        "failurePolicy": "Ignore",
        "sideEffects": "None",
        "reinvocationPolicy": "IfNeeded",
        "timeoutSeconds": 5,
    });
    json!({"apiVersion": API_VERSION, "kind": "MutatingWebhookConfiguration", "metadata": {"name": NAME}, "webhooks": [webhook]})
}
