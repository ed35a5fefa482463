//! A loopback proxy through which a test watches, stalls or answers a client's API requests.

use std::net::{Ipv4Addr, TcpListener};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, ensure};
use futures::{StreamExt, stream};
use http::header::{
    ACCEPT_ENCODING, AUTHORIZATION, CONTENT_TYPE, HOST, RETRY_AFTER, TRANSFER_ENCODING,
};
use http::{Request, Response};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, BodyStream, StreamBody};
use hyper::body::{Bytes, Incoming};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use kube::Client;
use kube::client::Body;
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::task::{JoinHandle, JoinSet, spawn_blocking};

use crate::cluster::Cluster;
use crate::kubeconfig;
use crate::runtime::RUNTIME;

const ANY_PORT: (Ipv4Addr, u16) = (Ipv4Addr::LOCALHOST, 0);

/// Hooks around each request. Both may block, and may run for several requests at once.
pub trait Interceptor: Send + Sync + 'static {
    /// A reply returned here is sent instead of forwarding the request, and `after` is not called.
    fn before(&self, _request: &Exchange) -> Option<Reply> {
        None
    }

    /// Runs once the API server has answered, and before the client sees the answer.
    fn after(&self, _request: &Exchange, _status: u16) {}

    /// Whether the connection is then closed, so that the client never sees the answer.
    fn loses_reply(&self, _request: &Exchange) -> bool {
        false
    }
}

/// A request as the client sent it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Exchange {
    pub method: String,
    pub path: String,
    /// Without the `?`, and still percent-encoded.
    pub query: String,
    pub body: Vec<u8>,
}

/// An answer given in place of the API server's.
#[derive(Clone, Debug)]
pub struct Reply {
    pub status: u16,
    pub body: Value,
}

pub fn refusal(status: u16, message: &str) -> Reply {
    Reply {
        status,
        body: json!({"apiVersion": "v1", "kind": "Status", "status": "Failure", "code": status, "message": message}),
    }
}

/// A 429 with a `Retry-After` header.
pub fn throttling(seconds: u32) -> Reply {
    let mut reply = refusal(429, "too many requests");
    reply.body[RETRY_AFTER.as_str()] = seconds.into();
    reply
}

impl Exchange {
    /// Whether the request can change the cluster, or the cloud.
    pub fn is_write(&self) -> bool {
        self.method != "GET"
            && !self.is_dry_run()
            && !self.is_self_review()
            && !self.is_cloud_read()
    }

    /// Azure's token requests, one list of Google's and all of AWS's query protocol are sent as `POST`.
    fn is_cloud_read(&self) -> bool {
        let reads = |field: &[u8]| {
            ["Action=Describe", "Action=Get", "Action=List"]
                .iter()
                .any(|it| field.starts_with(it.as_bytes()))
        };
        self.path.ends_with("/oauth2/v2.0/token")
            || self.path.ends_with("/listManagedInstances")
            || (self.path == "/" && self.body.split(|&byte| byte == b'&').any(reads))
            // Of AWS's JSON services, refit only reads prices and quotas.
            || (self.path == "/" && self.body.starts_with(b"{"))
    }

    fn is_dry_run(&self) -> bool {
        // Deletions and evictions may carry their options in the body.
        let body: Value = serde_json::from_slice(&self.body).unwrap_or_default();
        self.query.split('&').any(|pair| pair == "dryRun=All")
            || [&body, &body["deleteOptions"]].iter().any(|options| options["dryRun"][0] == "All")
    }

    fn is_self_review(&self) -> bool {
        matches!(
            self.path.split('/').collect::<Vec<_>>()[..],
            ["", "apis", "authorization.k8s.io" | "authentication.k8s.io", _, resource]
                if resource.starts_with("selfsubject")
        )
    }
}

/// Serves plain HTTP and forwards with the cluster's own credentials, until it is dropped.
/// Watches stream through; upgraded connections, such as `exec`, do not.
pub struct Proxy {
    kubeconfig: PathBuf,
    server: JoinHandle<Result<()>>,
    refused_watches: watch::Sender<Option<&'static str>>,
    stalls: watch::Sender<()>,
}

impl Proxy {
    pub fn start(cluster: &Cluster, interceptor: Arc<dyn Interceptor>) -> Result<Self> {
        Self::on(TcpListener::bind(ANY_PORT)?, cluster, interceptor)
    }

    /// For a program of [`Cluster::host`].
    pub fn start_inside(cluster: &Cluster, interceptor: Arc<dyn Interceptor>) -> Result<Self> {
        Self::on(cluster.in_its_network(|| TcpListener::bind(ANY_PORT))?, cluster, interceptor)
    }

    fn on(
        listener: TcpListener,
        cluster: &Cluster,
        interceptor: Arc<dyn Interceptor>,
    ) -> Result<Self> {
        listener.set_nonblocking(true)?;
        let kubeconfig = cluster.state().fresh_path("kubeconfig");
        let server = json!({"server": format!("http://{}", listener.local_addr()?)});
        kubeconfig::write(&kubeconfig, &server, &json!({}))?;
        let (refused_watches, refused) = watch::channel(None);
        let (upstream, (stalls, stalled)) = (cluster.api().client(), watch::channel(()));
        let relay = Relay { upstream, interceptor, refused_watches: refused, stalls: stalled };
        Ok(Self {
            kubeconfig,
            server: RUNTIME.spawn(relay.serve(listener)),
            refused_watches,
            stalls,
        })
    }

    /// Answers 403 to watches whose path has this suffix, and cuts every connection to end open ones.
    pub fn refuse_watches(&self, path_end: Option<&'static str>) {
        self.refused_watches.send_replace(path_end);
    }

    /// The watches that are open stay so, and deliver nothing more.
    pub fn stall_watches(&self) {
        self.stalls.send_replace(());
    }

    pub fn kubeconfig(&self) -> &Path {
        &self.kubeconfig
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.server.abort();
    }
}

#[derive(Clone)]
struct Relay {
    upstream: Client,
    refused_watches: watch::Receiver<Option<&'static str>>,
    stalls: watch::Receiver<()>,
    interceptor: Arc<dyn Interceptor>,
}

impl Relay {
    async fn serve(self, listener: TcpListener) -> Result<()> {
        let listener = tokio::net::TcpListener::from_std(listener)?;
        let (mut connections, mut refusals) = (JoinSet::new(), self.refused_watches.clone());
        loop {
            let (stream, _) = tokio::select! {
                accepted = listener.accept() => accepted?,
                Ok(()) = refusals.changed() => {
                    connections.abort_all();
                    continue;
                }
            };
            stream.set_nodelay(true)?;
            let relay = self.clone();
            let service = service_fn(move |request| {
                // As a task of its own, a request still reaches `after` if its client dies.
                let answer = tokio::spawn(relay.clone().answer(request));
                async { answer.await? }
            });
            connections
                .spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
        }
    }

    async fn answer(
        self,
        request: Request<Incoming>,
    ) -> Result<Response<UnsyncBoxBody<Bytes, kube::Error>>> {
        let (mut head, body) = request.into_parts();
        let exchange = Exchange {
            method: head.method.to_string(),
            path: head.uri.path().to_owned(),
            query: head.uri.query().unwrap_or_default().to_owned(),
            body: body.collect().await?.to_bytes().to_vec(),
        };

        let (interceptor, request) = (self.interceptor.clone(), exchange.clone());
        let is_refused = request.query.contains("watch=")
            && self.refused_watches.borrow().is_some_and(|end| request.path.ends_with(end));
        let forbidden = is_refused.then(|| refusal(403, "the watch is forbidden"));
        if let Some(Reply { status, mut body }) =
            spawn_blocking(move || forbidden.or_else(|| interceptor.before(&request))).await?
        {
            let mut response =
                Response::builder().status(status).header(CONTENT_TYPE, "application/json");
            // As the API server's own throttling does, it says so only in the header.
            if let Some(seconds) =
                body.as_object_mut().and_then(|body| body.remove(RETRY_AFTER.as_str()))
            {
                response = response.header(RETRY_AFTER, seconds.to_string());
            }
            return Ok(response.body(Body::from(body.to_string().into_bytes()).boxed_unsync())?);
        }

        // These describe the client's connection, not the one to the API server.
        for header in [HOST, AUTHORIZATION, ACCEPT_ENCODING, TRANSFER_ENCODING] {
            head.headers.remove(header);
        }
        let forwarded = Request::from_parts(head, exchange.body.clone().into());
        let response = self.upstream.send(forwarded).await?;
        let (is_watch, mut stalls) = (exchange.query.contains("watch="), self.stalls.clone());
        stalls.mark_unchanged();
        let status = response.status().as_u16();
        let is_lost = spawn_blocking(move || {
            self.interceptor.after(&exchange, status);
            self.interceptor.loses_reply(&exchange)
        });
        ensure!(!is_lost.await?, "the reply is lost on purpose");
        if !is_watch {
            return Ok(response.map(BodyExt::boxed_unsync));
        }
        let was_stalled = stalls.clone();
        let stalled = async move { stalls.changed().await };
        let silence = stream::pending().take_until(async move {
            if was_stalled.has_changed().unwrap_or(false) {
                std::future::pending::<()>().await;
            }
        });
        Ok(response.map(|body| {
            StreamBody::new(BodyStream::new(body).take_until(stalled).chain(silence)).boxed_unsync()
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_write(method: &str, target: &str, body: &Value) -> bool {
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        let body = body.to_string().into_bytes();
        Exchange { method: method.into(), path: path.into(), query: query.into(), body }.is_write()
    }

    #[test]
    fn only_requests_that_can_change_the_cluster_are_writes() {
        let pod = "/api/v1/namespaces/default/pods/selfsubject";
        let eviction = format!("{pod}/eviction");
        let review = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews";
        let empty = json!({});
        let dry_run = json!({"dryRun": ["All"]});

        assert!(is_write("PATCH", pod, &empty));
        assert!(is_write("POST", &eviction, &empty));
        assert!(!is_write("GET", pod, &empty));
        assert!(!is_write("PATCH", &format!("{pod}?fieldManager=refit&dryRun=All"), &empty));
        assert!(!is_write("DELETE", pod, &dry_run));
        assert!(!is_write("POST", &eviction, &json!({"deleteOptions": dry_run})));
        assert!(!is_write("POST", review, &empty));
    }
}
