//! `/healthz`, `/readyz` and `/metrics`.

use http::StatusCode;
use refit_client::Api;
use refit_server::{accept, reply, serve_connection};
use tokio::net::TcpListener;

use crate::metrics::Metrics;

/// The operator has one thread, so any answer shows that it is not blocked.
pub(crate) async fn serve(
    listener: &TcpListener,
    api: &Api,
    metrics: &Metrics,
    is_ready: &dyn Fn() -> bool,
) {
    let unavailable = |text: String| reply(StatusCode::SERVICE_UNAVAILABLE, "text/plain", text);
    let answer = |path: &str| match path {
        "/metrics" => refit_server::metrics(&metrics.registry),
        "/healthz" | "/readyz" if let Some(problem) = api.problem() => {
            unavailable(format!("failing: {problem}\n"))
        }
        "/readyz" if !is_ready() => unavailable("not ready\n".to_owned()),
        "/healthz" | "/readyz" => reply(StatusCode::OK, "text/plain", "ok\n"),
        _ => reply(StatusCode::NOT_FOUND, "text/plain", "try /healthz, /readyz or /metrics\n"),
    };
    accept(listener, async |stream| {
        serve_connection(stream, async |request| answer(request.uri().path())).await
    })
    .await;
}
