//! Reaches kubelets through the API server or, where `nodes/proxy` is denied, directly.
//!
//! `nodes/stats` and `nodes/configz` count only at the kubelet itself. A node could replay any token
//! that it is sent, so it never gets the caller's. It gets a short-lived one of a ServiceAccount that
//! may read those two and nothing else. Without that account no kubelet is contacted.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use refit_model::Kind;
use refit_model::plan::NODE_NAMESPACE;
use secrecy::SecretString;
use serde_json::{Value, json};
use tokio::sync::OnceCell;
use tracing::warn;

use crate::AT_ONCE;
use crate::api::{Api, ApiError, ResourcePath};

const READER_ACCOUNT: &str = "refit-kubelet-reader";
const TIMEOUT: Duration = Duration::from_secs(8);

/// The shortest life that the API server gives a token.
const TOKEN_SECONDS: u32 = 600;

/// For one round of questions, as its token is not renewed.
pub struct Kubelets<'a> {
    api: &'a Api,
    reader_token: OnceCell<Option<SecretString>>,
    /// Of direct requests.
    failures: AtomicUsize,
    has_answered: AtomicBool,
}

impl<'a> Kubelets<'a> {
    pub fn new(api: &'a Api) -> Self {
        Self {
            api,
            reader_token: OnceCell::new(),
            failures: AtomicUsize::new(0),
            has_answered: AtomicBool::new(false),
        }
    }

    /// `page` adds the kubelet's own path to the one that it is given.
    pub(crate) async fn get(
        &self,
        node: &str,
        page: fn(ResourcePath) -> ResourcePath,
    ) -> Option<Value> {
        let object = ResourcePath::one(Kind::Node, "", node);
        match self.api.get_once(&page(object.clone().join("proxy")), TIMEOUT).await {
            Err(error) if error.is_forbidden() => {}
            proxied => return proxied.ok(),
        }
        if self.are_out_of_reach() {
            return None;
        }
        let address = address_of(&self.api.get_once(&object, TIMEOUT).await.ok()?)?;
        let token = self.reader_token.get_or_init(|| self.request_token()).await.as_ref()?;
        let path = page(ResourcePath::of(""));
        let reply = self.api.get_from_kubelet(address, token, &path, TIMEOUT).await;
        if let Err(error) = &reply {
            // The others most likely fail for the same reason.
            if self.failures.fetch_add(1, Ordering::Relaxed) == 0 {
                report(node, address, error);
            }
        } else {
            self.has_answered.store(true, Ordering::Relaxed);
        }
        reply.ok()
    }

    /// A laptop seldom has a route to the nodes, and must not wait out the timeout for each.
    fn are_out_of_reach(&self) -> bool {
        !self.has_answered.load(Ordering::Relaxed)
            && self.failures.load(Ordering::Relaxed) >= AT_ONCE
    }

    async fn request_token(&self) -> Option<SecretString> {
        let accounts = ResourcePath::resource("v1", "serviceaccounts", Some(NODE_NAMESPACE));
        let request = json!({
            "apiVersion": "authentication.k8s.io/v1",
            "kind": "TokenRequest",
            "spec": {"expirationSeconds": TOKEN_SECONDS},
        });
        let path = accounts.join(READER_ACCOUNT).join("token");
        let reply = self.api.failing_fast().create(path, &request).await.ok()?;
        reply["status"]["token"].as_str().map(SecretString::from)
    }
}

fn address_of(node: &Value) -> Option<SocketAddr> {
    let status = &node["status"];
    let internal = status["addresses"].as_array()?.iter().find(|it| it["type"] == "InternalIP")?;
    let port = status["daemonEndpoints"]["kubeletEndpoint"]["Port"].as_u64()?;
    Some(SocketAddr::new(internal["address"].as_str()?.parse().ok()?, port.try_into().ok()?))
}

fn report(node: &str, address: SocketAddr, error: &ApiError) {
    let problem = match error {
        ApiError::Unreachable(cause) if cause.contains("certificate") => format!(
            "the cluster's authority does not vouch for it ({cause}); if kubelets sign their own \
             certificates, use --kubelet-insecure-tls"
        ),
        ApiError::Unreachable(cause) => cause.clone(),
        ApiError::Unauthenticated(_) => "it takes no ServiceAccount tokens".to_owned(),
        other => other.to_string(),
    };
    warn!(node, %address, "cannot read the kubelet: {problem}");
}
