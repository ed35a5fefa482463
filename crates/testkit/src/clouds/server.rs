//! Serves a cloud's API on loopback.

use std::net::{Ipv4Addr, TcpListener};

use anyhow::Result;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use serde_json::Value;
use tokio::task::{JoinHandle, JoinSet, spawn_blocking};

use super::http::{Request, Response};
use super::schema::{self, Schema};
use super::state::Shared;
use super::{Provider, aks, aws, gke};
use crate::runtime::RUNTIME;
use crate::{Exchange, Reply};

pub(super) struct Server {
    pub(super) origin: String,
    task: JoinHandle<Result<()>>,
}

impl Server {
    pub(super) fn start(shared: &Shared, is_foreign: bool) -> Result<Self> {
        // The first use may install the models, which must not hold up a reply.
        let provider = shared.lock().provider;
        schema::of(provider);
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        listener.set_nonblocking(true)?;
        let origin = format!("http://{}", listener.local_addr()?);
        Ok(Self { origin, task: RUNTIME.spawn(serve(listener, shared.clone(), is_foreign)) })
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.task.abort();
    }
}

async fn serve(listener: TcpListener, shared: Shared, is_foreign: bool) -> Result<()> {
    let listener = tokio::net::TcpListener::from_std(listener)?;
    let mut connections = JoinSet::new();
    loop {
        let (stream, _) = listener.accept().await?;
        stream.set_nodelay(true)?;
        let shared = shared.clone();
        let service = service_fn(move |request| receive(request, shared.clone(), is_foreign));
        connections.spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
    }
}

async fn receive(
    request: hyper::Request<Incoming>,
    shared: Shared,
    is_foreign: bool,
) -> Result<hyper::Response<String>> {
    let (head, body) = request.into_parts();
    let exchange = Exchange {
        method: head.method.to_string(),
        path: head.uri.path().to_owned(),
        query: head.uri.query().unwrap_or_default().to_owned(),
        body: body.collect().await?.to_bytes().to_vec(),
    };
    let request = Request { exchange, headers: head.headers };
    // A blocking task runs to its end, so a request reaches `after` even if its client dies.
    let response = spawn_blocking(move || answer(&shared, &request, is_foreign)).await?;
    let mut builder = hyper::Response::builder().status(response.status);
    for (name, value) in response.headers {
        builder = builder.header(name, value);
    }
    Ok(builder.body(response.body)?)
}

fn answer(shared: &Shared, request: &Request, is_foreign: bool) -> Response {
    let interceptor = {
        let mut state = shared.lock();
        state.foreign_requests +=
            usize::from(is_foreign && request.header("authorization").is_some());
        state.interceptor.clone()
    };
    match interceptor.as_ref().and_then(|hooks| hooks.before(&request.exchange)) {
        Some(Reply { status, body: Value::String(body) }) => return Response::xml(status, body),
        Some(Reply { status, body }) => return Response::json(status, &body),
        None => {}
    }
    let response = {
        let mut state = shared.lock();
        let route = match state.provider {
            Provider::Aks => aks::answer,
            Provider::Gke => gke::answer,
            _ => aws::answer,
        };
        route(&mut state, request).unwrap_or_else(|refusal| refusal)
    };
    let provider = shared.lock().provider;
    if let Some(schema) = schema_for(provider, request) {
        let departures = schema.check(request, &response);
        shared.lock().departures.extend(departures);
    }
    if let Some(hooks) = interceptor {
        hooks.after(&request.exchange, response.status);
    }
    response
}

/// `None` for other clients than refit, and for the endpoints that no model describes.
fn schema_for(provider: Provider, request: &Request) -> Option<&'static Schema> {
    let (agent, path) = (request.header("user-agent")?, &request.exchange.path);
    if !agent.starts_with("refit/") && !agent.starts_with("aws-sdk-rust/") {
        return None;
    }
    let is_described = match provider {
        Provider::Aks => path.starts_with("/subscriptions/") && !path.contains("/operation"),
        _ => path != "/v1/credentials",
    };
    schema::of(provider).filter(|_| is_described)
}
