//! `/healthz`, `/readyz` and `/metrics`.

use http::StatusCode;
use refit_server::{accept, converse, reply};
use tokio::net::TcpListener;

use crate::metrics::Metrics;

/// Everything runs on one thread, so an answer shows that nothing has it stuck.
pub(crate) async fn serve(listener: &TcpListener, metrics: &Metrics, is_ready: &dyn Fn() -> bool) {
    let answer = |path: &str| match path {
        "/metrics" => refit_server::metrics(&metrics.registry),
        "/readyz" if !is_ready() => {
            reply(StatusCode::SERVICE_UNAVAILABLE, "text/plain", "not ready\n")
        }
        "/healthz" | "/readyz" => reply(StatusCode::OK, "text/plain", "ok\n"),
        _ => reply(StatusCode::NOT_FOUND, "text/plain", "try /healthz, /readyz or /metrics\n"),
    };
    accept(listener, async |stream| {
        converse(stream, async |request| answer(request.uri().path())).await
    })
    .await;
}
