//! Queries, with deadlines, retries and bounded concurrency.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use futures::TryStreamExt;
use http::header::{CONTENT_ENCODING, RETRY_AFTER};
use refit_client::{Api, retry_for};
use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout};
use tracing::debug;

use super::reply::{Inflater, Reader};
use super::transport::{Parameters, Response, Transport};
use super::{Endpoint, Error, Range, Series, Settings, SettingsError};

/// Prometheus runs 20 at once, and its alerts need some of those.
const CONCURRENT_QUERIES: usize = 4;
/// Before its first answer, a failure more likely means a wrong address than a restart.
const RETRIES_AT_FIRST: Duration = Duration::from_secs(1);
const RETRIES: Duration = Duration::from_secs(10);
const MAX_RETRY_AFTER: Duration = Duration::from_secs(30);
/// Enough for every query in flight to fail, and then for smaller ones to fail too.
const MAX_FAILURES_IN_A_ROW: usize = 2 * CONCURRENT_QUERIES;
const MAX_ERROR_BYTES: usize = 64 << 10;

/// A store ignores those that it does not know.
const WHOLE_AND_RAW: [(&str, &str); 5] = [
    // Thanos
    ("partial_response", "false"),
    ("max_source_resolution", "0s"),
    ("dedup", "true"),
    // VictoriaMetrics, which would otherwise move a range to suit its cache
    ("deny_partial_response", "1"),
    ("nocache", "1"),
];

pub struct Client {
    endpoint: Endpoint,
    pub(super) transport: Transport,
    matchers: Vec<String>,
    timeout: Duration,
    slots: Semaphore,
    has_answered: Cell<bool>,
    /// Those since its last answer. A server that is down or overloaded is not asked on and on.
    failures: RefCell<Vec<Error>>,
}

impl Client {
    /// Sends nothing yet. Only a Service needs `api`.
    pub fn new(
        endpoint: Endpoint,
        settings: &Settings,
        api: Option<&Api>,
    ) -> Result<Self, SettingsError> {
        Ok(Self {
            transport: Transport::new(&endpoint, settings, api)?,
            endpoint,
            matchers: settings.matchers()?,
            timeout: settings.timeout,
            slots: Semaphore::new(CONCURRENT_QUERIES),
            has_answered: Cell::new(false),
            failures: RefCell::default(),
        })
    }

    /// Its address without any credential, as `--prometheus` takes it.
    pub fn name(&self) -> String {
        self.endpoint.to_string()
    }

    /// Whether the user has given labels that select this cluster.
    pub fn selects_cluster(&self) -> bool {
        !self.matchers.is_empty()
    }

    /// `metric{matchers}`, with the labels that select this cluster.
    pub fn selector(&self, metric: &str, matchers: &str) -> String {
        let all = std::iter::once(matchers).chain(self.matchers.iter().map(String::as_str));
        format!("{metric}{{{}}}", all.filter(|it| !it.is_empty()).collect::<Vec<_>>().join(","))
    }

    pub fn fix(&self, error: &Error) -> String {
        error.fix(&self.endpoint, self.transport.cloud().map(|cloud| cloud.needed_right()))
    }

    /// Visits each series as it arrives, and none twice. After an error, some may have been visited.
    pub async fn instant(
        &self,
        query: &str,
        at: i64,
        mut visit: impl FnMut(&Series),
    ) -> Result<(), Error> {
        self.query("query", query, &[("time", at)], &mut visit).await
    }

    /// Visits as [`Self::instant`] does.
    pub async fn range(
        &self,
        query: &str,
        Range { start, end, step }: Range,
        mut visit: impl FnMut(&Series),
    ) -> Result<(), Error> {
        let times = [("start", start), ("end", end), ("step", step)];
        self.query("query_range", query, &times, &mut visit).await
    }

    /// Whether it answers at all. The query selects no series, so it costs next to nothing.
    pub(crate) async fn probe(&self, at: i64) -> Result<(), Error> {
        match self.instant(&self.count_containers(r#"container="-""#), at, |_| {}).await {
            // The queries that follow deal with these.
            Err(Error::Partial(_) | Error::TooLarge(_)) => Ok(()),
            result => result,
        }
    }

    /// Azure refuses a query that names no metric.
    pub(super) fn count_containers(&self, matchers: &str) -> String {
        format!("count({})", self.selector("container_memory_working_set_bytes", matchers))
    }

    async fn query(
        &self,
        operation: &str,
        query: &str,
        times: &[(&'static str, i64)],
        visit: &mut dyn FnMut(&Series),
    ) -> Result<(), Error> {
        let mut parameters = vec![("query", query.to_owned())];
        parameters.extend(times.iter().map(|(name, time)| (*name, time.to_string())));
        if self.transport.cloud().is_none() {
            parameters.extend(WHOLE_AND_RAW.map(|(name, value)| (name, value.to_owned())));
            parameters.push(("timeout", self.timeout.as_secs().max(1).to_string()));
        }

        let _slot = self.slots.acquire().await;
        let given_up = self.failures.borrow().get(MAX_FAILURES_IN_A_ROW - 1).cloned();
        given_up.map_or(Ok(()), Err)?;
        let (visit, visited) = (RefCell::new(visit), Cell::new(0_usize));
        let attempt = || async {
            let mut counted = |series: &Series| {
                visited.set(visited.get() + 1);
                visit.borrow_mut()(series);
            };
            let started = Instant::now();
            let result = timeout(self.timeout, self.exchange(operation, &parameters, &mut counted));
            let result = result.await.unwrap_or(Err(Error::Timeout));
            debug!(
                at = %self.endpoint,
                query,
                series = visited.get(),
                duration = %format_args!("{:.0?}", started.elapsed()),
                error = result.as_ref().err().map(tracing::field::display),
                "Prometheus query",
            );
            // Another attempt would visit the same series again.
            if visited.get() > 0 { Ok(result) } else { result.map(Ok) }
        };
        let retries = if self.has_answered.get() { RETRIES } else { RETRIES_AT_FIRST };
        let result = retry_for(retries, attempt).await.flatten();
        match &result {
            Err(error) if error.is_outage() => self.failures.borrow_mut().push(error.clone()),
            _ => {
                self.failures.borrow_mut().clear();
                self.has_answered.set(true);
            }
        }
        result
    }

    async fn exchange(
        &self,
        operation: &str,
        parameters: &Parameters,
        visit: &mut dyn FnMut(&Series),
    ) -> Result<(), Error> {
        let Response { status, headers, mut body } =
            self.transport.send(operation, parameters).await?;
        let clean = |text: &str| self.transport.clean(text);
        let mut inflater =
            Inflater::new(headers.get(CONTENT_ENCODING).is_some_and(|it| it == "gzip"));
        if status.is_success() {
            let mut reader = Reader::default();
            while let Some(chunk) = body.try_next().await? {
                inflater.feed(&chunk, |text| reader.feed(text, visit))?;
            }
            inflater.finish()?;
            return reader.finish(clean);
        }
        let mut text = Vec::new();
        let mut keep = |more: &[u8]| {
            text.extend_from_slice(more);
            if text.len() < MAX_ERROR_BYTES { Ok(()) } else { Err(Error::CutOff) }
        };
        // The status says enough about a reply that breaks off.
        while let Ok(Some(chunk)) = body.try_next().await
            && inflater.feed(&chunk, &mut keep).is_ok()
        {}
        let seconds = headers.get(RETRY_AFTER).and_then(|it| it.to_str().ok()?.parse().ok());
        let retry_after = seconds.map(|seconds| Duration::from_secs(seconds).min(MAX_RETRY_AFTER));
        Err(Error::of_reply(status, retry_after, &text, clean))
    }
}
