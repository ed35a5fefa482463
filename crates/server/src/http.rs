//! Accepts connections and builds responses.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use http::{StatusCode, header};
use http_body_util::Full;
use hyper::body::{Bytes, Incoming};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use prometheus_client::encoding::text::encode;
use prometheus_client::registry::Registry;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::sleep;

const MAX_CONNECTIONS: usize = 512;

/// Longer than the API server's own idle timeout, so that it never calls the webhook on a connection
/// that is being closed.
const IDLE_TIMEOUT: Duration = Duration::from_mins(2);

pub type Request = http::Request<Incoming>;
pub type Response = http::Response<Full<Bytes>>;

pub fn reply(status: StatusCode, content_type: &'static str, body: impl Into<Bytes>) -> Response {
    let mut response = Response::new(Full::new(body.into()));
    *response.status_mut() = status;
    response
        .headers_mut()
        .insert(header::CONTENT_TYPE, header::HeaderValue::from_static(content_type));
    response
}

pub async fn listen(address: SocketAddr) -> Result<TcpListener, String> {
    let listener = TcpListener::bind(address)
        .await
        .map_err(|error| format!("cannot listen on {address}: {error}"))?;
    tracing::info!(address = %listener.local_addr().unwrap_or(address), "listening");
    Ok(listener)
}

/// Serves each connection concurrently, and never returns.
pub async fn accept(listener: &TcpListener, serve: impl AsyncFn(TcpStream)) {
    let mut connections = FuturesUnordered::new();
    loop {
        tokio::select! {
            accepted = listener.accept(), if connections.len() < MAX_CONNECTIONS => match accepted {
                Ok((stream, _)) => connections.push(serve(stream)),
                Err(_) => sleep(Duration::from_millis(100)).await,
            },
            Some(()) = connections.next() => {}
        }
    }
}

/// Answers the requests of one connection.
pub async fn serve_connection(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    answer: impl AsyncFn(Request) -> Response,
) {
    let answer = &answer;
    let service = service_fn(|request| async move { Ok::<_, Infallible>(answer(request).await) });
    let mut server = http1::Builder::new();
    server.timer(TokioTimer::new()).header_read_timeout(IDLE_TIMEOUT);
    // A client that disconnects is not worth logging.
    let _ = server.serve_connection(TokioIo::new(stream), service).await;
}

pub fn metrics(registry: &Registry) -> Response {
    let mut text = String::new();
    // Writing to a string cannot fail.
    let _ = encode(&mut text, registry);
    reply(StatusCode::OK, "application/openmetrics-text; version=1.0.0; charset=utf-8", text)
}
