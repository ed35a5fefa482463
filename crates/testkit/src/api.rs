//! A blocking JSON client for arranging and inspecting a cluster from tests.

use std::path::Path;
use std::pin::pin;
use std::time::Duration;

use anyhow::{Context, Result};
use futures::StreamExt;
use http::header::CONTENT_TYPE;
use kube::api::WatchEvent;
use kube::config::KubeConfigOptions;
use kube::{Client, Config};
use serde_json::Value;
use tokio::task::JoinHandle;

use crate::kubeconfig;
use crate::runtime::{RUNTIME, block_on};

const JSON: &str = "application/json";
const REQUEST_TIMEOUT: Duration = Duration::from_mins(1);

/// Paths start at the server's root and may carry a query. Every method but [`Api::send`] panics
/// unless the request succeeds.
#[derive(Clone)]
pub struct Api {
    client: Client,
}

/// It ends when it is dropped.
pub struct Watch(JoinHandle<Result<()>>);

impl Watch {
    /// Whether the server has ended it. It is never resumed.
    pub fn has_ended(&self) -> bool {
        self.0.is_finished()
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.0.abort();
    }
}

impl Api {
    pub(crate) fn connect(kubeconfig: &Path) -> Result<Self> {
        // This fails only if a provider is installed already.
        let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
        let kubeconfig = kubeconfig::read(kubeconfig)?;
        block_on(async {
            let options = KubeConfigOptions::default();
            let mut config = Config::from_custom_kubeconfig(kubeconfig, &options).await?;
            // Tests must see a 429 or a 503 rather than wait it out.
            config.default_retry = false;
            if config.cluster_url.host() == Some("127.0.0.1") {
                config.proxy_url = None;
            }
            Ok(Self { client: Client::try_from(config)? })
        })
    }

    pub(crate) fn client(&self) -> Client {
        self.client.clone()
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        self.require("GET", path, JSON, None)
    }

    /// `None` if the object does not exist.
    #[track_caller]
    pub fn try_get(&self, path: &str) -> Option<Value> {
        match self.send("GET", path, JSON, None) {
            Ok((404, _)) => None,
            reply => Some(successful("GET", path, reply)),
        }
    }

    #[track_caller]
    pub fn create(&self, path: &str, object: &Value) -> Value {
        self.require("POST", path, JSON, Some(object))
    }

    #[track_caller]
    pub fn merge_patch(&self, path: &str, changes: &Value) -> Value {
        self.require("PATCH", path, "application/merge-patch+json", Some(changes))
    }

    #[track_caller]
    pub fn strategic_patch(&self, path: &str, changes: &Value) -> Value {
        self.require("PATCH", path, "application/strategic-merge-patch+json", Some(changes))
    }

    /// Asks for the deletion and does not wait for it.
    #[track_caller]
    pub fn delete(&self, path: &str) {
        self.require("DELETE", path, JSON, None);
    }

    /// Returns the status and the body. A body that is not JSON, such as a log, is a string.
    pub fn send(
        &self,
        method: &str,
        path: &str,
        content_type: &str,
        body: Option<&Value>,
    ) -> Result<(u16, Value)> {
        let body = body.map(Value::to_string).unwrap_or_default().into_bytes();
        let request = http::Request::builder().method(method).uri(path);
        let request = request.header(CONTENT_TYPE, content_type).body(body.into())?;
        let client = self.client();
        let exchange = async move {
            let (head, body) = client.send(request).await?.into_parts();
            let bytes = body.collect_bytes().await?;
            let body = serde_json::from_slice(&bytes)
                .unwrap_or_else(|_| String::from_utf8_lossy(&bytes).into());
            Ok((head.status.as_u16(), body))
        };
        block_on(async { tokio::time::timeout(REQUEST_TIMEOUT, exchange).await })
            .context("the API server did not answer")?
    }

    /// Hands each version of the collection's objects to `take`, with whether it was deleted.
    /// `take` must not block.
    #[track_caller]
    pub fn watch(&self, path: &str, mut take: impl FnMut(Value, bool) + Send + 'static) -> Watch {
        let request = http::Request::get(format!("{path}?watch=true&resourceVersion=0"));
        let (request, client) = (request.body(Vec::new()).expect("a valid path"), self.client());
        let events = block_on(async move { client.request_events::<Value>(request).await });
        let events = events.unwrap_or_else(|error| panic!("cannot watch {path}: {error}"));
        Watch(RUNTIME.spawn(async move {
            let mut events = pin!(events);
            while let Some(event) = events.next().await {
                match event? {
                    WatchEvent::Added(object) | WatchEvent::Modified(object) => take(object, false),
                    WatchEvent::Deleted(object) => take(object, true),
                    WatchEvent::Bookmark(_) | WatchEvent::Error(_) => {}
                }
            }
            Ok(())
        }))
    }

    /// Like [`Api::try_get`], but for a server that may not be up yet.
    pub(crate) fn probe(&self, path: &str) -> Option<Value> {
        let (status, body) = self.send("GET", path, JSON, None).ok()?;
        (status == 200).then_some(body)
    }

    #[track_caller]
    fn require(&self, method: &str, path: &str, content_type: &str, body: Option<&Value>) -> Value {
        successful(method, path, self.send(method, path, content_type, body))
    }
}

#[track_caller]
fn successful(method: &str, path: &str, reply: Result<(u16, Value)>) -> Value {
    match reply {
        Ok((200..300, body)) => body,
        Ok((status, body)) => {
            panic!("{method} {path} returned {status}: {}", body.get("message").unwrap_or(&body))
        }
        Err(error) => panic!("{method} {path} failed: {error:#}"),
    }
}
