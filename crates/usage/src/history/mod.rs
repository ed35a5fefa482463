//! From Prometheus' series to a summary of usage.
//!
//! Each query covers every pod in scope, so their number follows the days and not the workloads.
//! Whatever goes wrong becomes a doubt in the summary.

mod attribution;
mod cadvisor;
mod fetch;
mod identity;
mod pod_names;
mod queries;
mod state_metrics;
mod summary;
mod survey;
mod unseen;

use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use refit_model::objects::Pod;
use refit_model::snapshot::Snapshot;
use refit_model::usage::{Doubt, DoubtKind, Source, Usage, Window};

use self::attribution::Attribution;
use self::cadvisor::DayRows;
use self::fetch::Fetcher;
use self::summary::Summary;
use self::survey::Survey;
use self::unseen::UnseenPods;
use crate::prometheus::{Client, Error};

const HOUR: i64 = 3600;
const DAY: i64 = 24 * HOUR;

/// A day's series stay in memory until it is complete, so large clusters read one at a time.
const DAYS_AT_ONCE: usize = 4;
const LARGE_CLUSTER_PODS: usize = 5000;

/// The part of a cluster whose usage is read.
#[derive(Clone, Copy)]
struct Subject<'a> {
    snapshot: &'a Snapshot,
    namespace: Option<&'a str>,
}

impl<'a> Subject<'a> {
    fn covers(self, namespace: &str) -> bool {
        self.namespace.is_none_or(|own| own == namespace)
    }

    fn pods(self) -> impl Iterator<Item = &'a Pod> {
        self.snapshot.pods.iter().filter(move |pod| self.covers(&pod.metadata.namespace))
    }

    fn running_pods(self) -> impl Iterator<Item = &'a Pod> {
        self.pods().filter(|pod| pod.is_active() && pod.status.phase == "Running")
    }

    /// When the snapshot was taken. One that does not say is taken for the present.
    fn time(self) -> i64 {
        let taken_at = self.snapshot.info.as_ref().and_then(|info| info.taken_at);
        taken_at.unwrap_or_else(Timestamp::now).as_second()
    }
}

fn start_of(pod: &Pod) -> Option<i64> {
    let times = [Some(&pod.status.start_time), pod.metadata.creation_timestamp.as_ref()];
    let started = times.into_iter().flatten().find_map(|text| text.parse::<Timestamp>().ok());
    started.map(|started| started.as_second())
}

/// A pod that does not say when it started is taken for an old one.
fn started_before(pod: &Pod, time: i64) -> bool {
    start_of(pod).is_none_or(|start| start < time)
}

/// Summarises the `length` of history before `end`, for the snapshot's workloads in one namespace
/// or in all.
pub async fn read(
    client: &Client,
    snapshot: &Snapshot,
    namespace: Option<&str>,
    end: Timestamp,
    length: Duration,
) -> Usage {
    let end = Timestamp::from_second(end.as_second()).unwrap_or(end);
    let mut usage = Usage::new(Source::Prometheus, Window::ending(end, length));
    usage.origin = client.name();

    let subject = Subject { snapshot, namespace };
    let mut attribution = Attribution::new(subject);
    let fetcher = Fetcher::new(client, namespace, attribution.namespaces(), &usage.window);
    if let Err(error) = fill(&mut usage, &fetcher, subject, &mut attribution).await {
        usage.doubts.push(fetcher.doubt_after(&error));
    }
    usage.doubts.extend(fetcher.doubt_of_partial_replies());
    usage
}

async fn fill(
    usage: &mut Usage,
    fetcher: &Fetcher<'_>,
    subject: Subject<'_>,
    attribution: &mut Attribution,
) -> Result<(), Error> {
    let Some(survey) = Survey::take(fetcher, &usage.window).await? else {
        usage.doubts.push(survey::doubt_of_no_series(subject));
        return Ok(());
    };
    if let Some(doubt) = identity::check(fetcher, subject, &survey).await? {
        usage.doubts.push(doubt);
        return Ok(());
    }
    survey.describe(usage, subject);
    let window = usage.window;
    attribution.learn(&state_metrics::owners(fetcher, &window).await?);

    let mut summary = Summary::new(usage, attribution);
    let at_once = if subject.pods().count() > LARGE_CLUSTER_PODS { 1 } else { DAYS_AT_ONCE };
    let read_day = |ago| DayRows::read(fetcher, &survey, window, ago);
    let mut days = stream::iter(survey.days()).map(read_day).buffered(at_once);
    let mut unseen = UnseenPods::new(subject, survey.latest());
    while let Some(day) = days.try_next().await? {
        unseen.strike_off(&day);
        day.add_to(&mut summary, &survey);
    }
    summary.forget_memory_of_zero();
    if !summary.has_cpu() && summary.has_containers() {
        let message = format!("Prometheus has no {}", queries::CPU);
        let doubt = Doubt::new(DoubtKind::Empty, message).with_fix(survey::SCRAPE_CADVISOR);
        summary.usage.doubts.push(doubt);
    } else if summary.usage.doubts.is_empty() {
        unseen.add_doubts(&mut summary, &survey);
    }
    state_metrics::add(&mut summary, fetcher, subject).await?;
    // No container's size depends on these.
    if let Err(error) = summary.add_claims(fetcher, subject).await {
        summary.usage.notes.push(format!("the use of volumes could not be read: {error}"));
    }
    Ok(())
}
