//! Reads the history of usage from Prometheus.

use std::time::Duration;

use jiff::Timestamp;
use refit_model::snapshot::Snapshot;
use refit_model::usage::{Source, Usage, Window};

use crate::prometheus::Client;

pub async fn read(
    _client: &Client,
    _snapshot: &Snapshot,
    _namespace: Option<&str>,
    end: Timestamp,
    length: Duration,
) -> Usage {
    Usage::new(Source::Prometheus, Window::ending(end, length))
}
