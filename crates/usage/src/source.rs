//! Chooses where usage comes from.

use std::time::Duration;

use jiff::Timestamp;
use refit_client::Api;
use refit_model::snapshot::Snapshot;
use refit_model::usage::{Source, Usage, Window};

use crate::prometheus::{Client, Endpoint, Settings, SettingsError};

pub enum Choice {
    Automatic,
    Named(Endpoint),
    NoPrometheus,
}

pub struct Request {
    pub prometheus: Choice,
    pub settings: Settings,
    pub end: Timestamp,
    pub length: Duration,
}

pub async fn read(
    request: &Request,
    api: Option<&Api>,
    snapshot: &Snapshot,
    namespace: Option<&str>,
    _tell: impl Fn(&str),
) -> Result<Usage, SettingsError> {
    let empty = || Usage::new(Source::Cluster, Window::ending(request.end, Duration::ZERO));
    let client = match (&request.prometheus, api) {
        (Choice::Named(endpoint), _) => {
            Some(Client::new(endpoint.clone(), &request.settings, api)?)
        }
        (Choice::Automatic, Some(api)) => {
            crate::prometheus::discover(api, &request.settings).await.chosen
        }
        _ => None,
    };
    let Some(client) = client else { return Ok(snapshot.usage().cloned().unwrap_or_else(empty)) };
    Ok(crate::history::read(&client, snapshot, namespace, request.end, request.length).await)
}
