//! A small HTTP server, for probes, metrics and the webhook. It runs within its caller's task.

mod http;
mod tls;

pub use self::http::{Request, Response, accept, listen, metrics, reply, serve_connection};
pub use self::tls::Tls;
