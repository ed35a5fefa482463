//! Chooses where usage comes from: a Prometheus that is named, the snapshot's own summary, a
//! Prometheus that is found, and last the cluster itself.

use std::time::Duration;

use jiff::Timestamp;
use refit_client::Api;
use refit_model::snapshot::Snapshot;
use refit_model::usage::{Doubt, DoubtKind, Source, Usage, Window};
use refit_model::words;

use crate::prometheus::{
    Client, Discovery, Endpoint, Error, Settings, SettingsError, discover, with_port,
};
use crate::{cluster, history};

/// Which Prometheus to ask.
pub enum Choice {
    Automatic,
    Named(Endpoint),
    NoPrometheus,
}

pub struct Request {
    pub prometheus: Choice,
    pub settings: Settings,
    /// The end and the length of the history.
    pub end: Timestamp,
    pub length: Duration,
}

/// Reads the usage of a namespace, or of all. `tell` is given a sentence that names a Prometheus
/// that was found.
///
/// It fails only for bad settings. Whatever goes wrong with a source is a doubt in the result.
pub async fn read(
    request: &Request,
    api: Option<&Api>,
    snapshot: &Snapshot,
    namespace: Option<&str>,
    tell: impl Fn(&str),
) -> Result<Usage, SettingsError> {
    if let (Choice::Automatic | Choice::NoPrometheus, Some(stored)) =
        (&request.prometheus, snapshot.usage())
    {
        return Ok(stored.clone());
    }
    let mut usage = match connect(request, api, namespace, tell).await? {
        Ok(client) => {
            Box::pin(history::read(&client, snapshot, namespace, request.end, request.length)).await
        }
        Err(doubt) => {
            let taken_at = snapshot.info.as_ref().and_then(|info| info.taken_at);
            let window = Window::ending(taken_at.unwrap_or_else(Timestamp::now), Duration::ZERO);
            Usage { doubts: vec![doubt], ..Usage::new(Source::Cluster, window) }
        }
    };
    let containers = usage.workloads.values().flat_map(|workload| workload.containers.values());
    if containers.flat_map(|container| &container.days).next().is_none() {
        cluster::add_to(&mut usage, api, snapshot, namespace).await;
    }
    Ok(usage)
}

/// A Prometheus that answers, or why there is none.
async fn connect(
    Request { prometheus, settings, end, .. }: &Request,
    api: Option<&Api>,
    namespace: Option<&str>,
    tell: impl Fn(&str),
) -> Result<Result<Client, Doubt>, SettingsError> {
    let none = |message, fix| Err(Doubt::new(DoubtKind::Unavailable, message).with_fix(fix));
    Ok(match (prometheus, api) {
        (Choice::Named(endpoint), _) => {
            let endpoint = match (endpoint, api) {
                (Endpoint::Service(service), Some(api)) => {
                    Endpoint::Service(with_port(api, service).await)
                }
                _ => endpoint.clone(),
            };
            let client = Client::new(endpoint, settings, api)?;
            match client.probe(end.as_second()).await {
                Ok(()) => Ok(client),
                Err(error) => Err(unusable(&client, &error)),
            }
        }
        (Choice::NoPrometheus, _) => {
            none("no Prometheus was asked, so there is no history", "leave out `--prometheus none`")
        }
        (Choice::Automatic, None) => none(
            "the snapshot holds no history of usage",
            "take it with `refit snapshot --usage`, or add --prometheus URL",
        ),
        (Choice::Automatic, Some(api)) => {
            match discover(api, settings, namespace, end.as_second()).await? {
                Discovery::Found { client, others } => {
                    tell(&announcement(&client, &others));
                    Ok(client)
                }
                Discovery::Failed(client, error) => Err(unusable(&client, &error)),
                Discovery::NotFound { is_complete } => none(
                    if is_complete {
                        "no Prometheus was found in the cluster"
                    } else {
                        "no Prometheus was found among the Services that you may list"
                    },
                    "name one with --prometheus URL, or --prometheus NAMESPACE/SERVICE:PORT",
                ),
            }
        }
    })
}

fn unusable(client: &Client, error: &Error) -> Doubt {
    let message = format!("Prometheus at {} gives no history: {error}", client.name());
    Doubt::new(DoubtKind::Unavailable, message).with_fix(client.fix(error))
}

fn announcement(client: &Client, others: &[String]) -> String {
    let chosen = format!("Reading usage from the Service {}.", client.name());
    if others.is_empty() {
        return chosen;
    }
    format!("{chosen} Also found: {}; --prometheus chooses another.", words::list(others))
}
