//! Finds the cluster's Prometheus, by asking each Service that looks like one.

use std::cmp::Reverse;
use std::time::Duration;

use futures::future::join_all;
use refit_client::{Api, ResourcePath};
use refit_model::Kind;
use tokio::time::timeout;

use super::candidate::{Candidate, ServiceObject, USUAL_NAMESPACES};
use super::{Client, Endpoint, Error, Range, Service, Settings, SettingsError, quote};

const MAX_CANDIDATES: usize = 8;
/// A firewall between the API server and the pods drops packets in silence.
const PROBE_TIMEOUT: Duration = Duration::from_secs(20);
/// A week is history enough. Beyond it, a local Prometheus is preferred to a shared store.
const COMPARED_SECONDS: i64 = 7 * 86_400;
const COMPARED_STEP: i64 = 43_200;

pub(crate) enum Discovery {
    Found {
        client: Client,
        others: Vec<String>,
    },
    /// The likeliest of several that do not answer.
    Failed(Client, Error),
    /// `is_complete` is false if the Services of some namespaces could not be listed.
    NotFound {
        is_complete: bool,
    },
}

/// Prefers one that has cAdvisor's series for the namespace at the time `at`, and for longest.
pub(crate) async fn discover(
    api: &Api,
    settings: &Settings,
    namespace: Option<&str>,
    at: i64,
) -> Result<Discovery, SettingsError> {
    let (services, is_complete) = list_services(api, namespace).await;
    let tenant = settings.tenant.as_deref();
    let mut candidates: Vec<_> = services.iter().filter_map(|it| it.candidate(tenant)).collect();
    candidates.sort();
    let probes = candidates.iter().take(MAX_CANDIDATES).map(|it| probe(api, settings, it, at));
    let (mut answering, mut failed) = (Vec::new(), None);
    for probed in join_all(probes).await {
        match probed? {
            (client, Ok(())) => answering.push(client),
            (client, Err(error)) => failed = failed.or(Some(Discovery::Failed(client, error))),
        }
    }
    if answering.len() > 1 {
        let coverages = join_all(answering.iter().map(|it| coverage(it, namespace, at))).await;
        let mut ranked: Vec<_> = coverages.into_iter().zip(answering).collect();
        ranked.sort_by_key(|(coverage, _)| Reverse(*coverage));
        answering = ranked.into_iter().map(|(_, client)| client).collect();
    }
    let mut answering = answering.into_iter();
    Ok(match answering.next() {
        Some(client) => {
            Discovery::Found { client, others: answering.map(|it| it.name()).collect() }
        }
        None => failed.unwrap_or(Discovery::NotFound { is_complete }),
    })
}

/// Fills in the port of a Service that was named without one.
pub(crate) async fn with_port(api: &Api, service: &Service) -> Service {
    if !service.port.is_empty() {
        return service.clone();
    }
    let path = ResourcePath::one(Kind::Service, &service.namespace, &service.name);
    // If it cannot be read, the first query tells why.
    let object: ServiceObject = api.get(&path).await.unwrap_or_default();
    let (port, is_https) = object.query_port().unwrap_or((9090, false));
    Service { port: port.to_string(), is_https: service.is_https || is_https, ..service.clone() }
}

/// Also says whether those are all of the cluster's.
async fn list_services(api: &Api, own: Option<&str>) -> (Vec<ServiceObject>, bool) {
    let list = |namespace| api.list(Kind::Service, ResourcePath::all(Kind::Service, namespace));
    if let Ok(all) = list(None).await {
        return (all, true);
    }
    let own = own.filter(|own| !USUAL_NAMESPACES.contains(own));
    let lists = join_all(USUAL_NAMESPACES.into_iter().chain(own).map(|it| list(Some(it)))).await;
    (lists.into_iter().flatten().flatten().collect(), false)
}

async fn probe(
    api: &Api,
    settings: &Settings,
    candidate: &Candidate,
    at: i64,
) -> Result<(Client, Result<(), Error>), SettingsError> {
    let ask = async |service: Service| {
        let client = Client::new(Endpoint::Service(service), settings, Some(api))?;
        let silent = |_| Err(Error::Unreachable(format!("no reply within {PROBE_TIMEOUT:?}")));
        let answer = timeout(PROBE_TIMEOUT, client.probe(at)).await.unwrap_or_else(silent);
        Ok::<_, SettingsError>((client, answer))
    };
    let service = &candidate.service;
    let first = ask(service.clone()).await?;
    if service.prefix.is_empty() && matches!(first.1, Err(Error::NotPrometheus(_))) {
        // One that shares an Ingress is often given this route prefix.
        let second = ask(Service { prefix: "/prometheus".into(), ..service.clone() }).await?;
        if second.1.is_ok() {
            return Ok(second);
        }
    }
    Ok(first)
}

/// Whether it has series at that time, and in how many steps of the week before.
async fn coverage(client: &Client, namespace: Option<&str>, end: i64) -> (bool, usize) {
    let scope = namespace.map(|name| format!(",namespace={}", quote(name))).unwrap_or_default();
    let query = client.count_containers(&format!(r#"container!=""{scope}"#));
    let range = Range { start: end - COMPARED_SECONDS, end, step: COMPARED_STEP };
    let mut found = (false, 0);
    let asked = client.range(&query, range, |series| {
        let is_current = series.samples.last().is_some_and(|it| it.time > end - COMPARED_STEP);
        found = (is_current, series.samples.len());
    });
    match timeout(PROBE_TIMEOUT, asked).await {
        Ok(Ok(())) => found,
        // One that is slow or refuses has more to offer than one that is empty.
        _ => (false, 1),
    }
}
