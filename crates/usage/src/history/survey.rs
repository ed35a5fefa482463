//! Which hours of the window have samples at all.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use refit_model::usage::{Doubt, DoubtKind, Usage, Window};
use refit_model::words;

use super::fetch::{Fetcher, Rows, steps_of};
use super::{DAY, HOUR, Subject, queries};
use crate::prometheus::Error;

/// After this long without samples, what runs now may be nothing like what was measured.
pub(super) const STALE_AFTER: i64 = 6 * HOUR;

pub(super) const SCRAPE_CADVISOR: &str = "have Prometheus scrape each kubelet's /metrics/cadvisor";

pub(super) struct Survey {
    end: i64,
    /// The most samples of one container, by how many hours ago. It is never empty.
    hours: BTreeMap<i64, f64>,
    /// The same for each set of cluster labels, by time.
    pub clusters: Rows<6>,
}

impl Survey {
    /// `None` if there is no sample.
    pub(super) async fn take(
        fetcher: &Fetcher<'_>,
        window: &Window,
    ) -> Result<Option<Self>, Error> {
        let rows = fetcher.over(&queries::samples_an_hour(), steps_of(window, HOUR)).await?;
        let (end, mut hours) = (window.end.as_second(), BTreeMap::<i64, f64>::new());
        for sample in rows.values().flatten() {
            let most = hours.entry((end - sample.time) / HOUR).or_default();
            *most = most.max(sample.value);
        }
        Ok((!hours.is_empty()).then_some(Self { end, hours, clusters: rows }))
    }

    /// The end of the last hour that has samples.
    pub(super) fn latest(&self) -> i64 {
        self.end - self.hours.keys().next().map_or(0, |ago| ago * HOUR)
    }

    /// How many days ago each day with samples is.
    pub(super) fn days(&self) -> BTreeSet<i64> {
        self.hours.keys().map(|ago| ago / 24).collect()
    }

    /// Every series is new when scraping begins, so only then does a new one mean a start.
    pub(super) fn was_scraping_before(&self, time: i64) -> bool {
        self.hours.contains_key(&((self.end - time) / HOUR + 1))
    }

    /// Counts the whole hours after `time` in which anything has a sample.
    pub(super) fn seconds_scraped_since(&self, time: i64) -> i64 {
        self.hours.range(..(self.end - time) / HOUR).map(|_| HOUR).sum()
    }

    /// In seconds. It is measured for each day, since it may have been changed.
    #[expect(clippy::cast_possible_truncation, reason = "it is at most an hour")]
    pub(super) async fn scrape_interval(
        &self,
        fetcher: &Fetcher<'_>,
        day: i64,
    ) -> Result<i64, Error> {
        let hours = self.hours.range(day * 24..(day + 1) * 24);
        let Some((ago, samples)) = hours.max_by(|a, b| a.1.total_cmp(b.1)) else { return Ok(60) };
        let measured = fetcher.at(&queries::scrape_interval(), self.end - ago * HOUR).await?;
        let measured = measured.values().flatten().map(|sample| sample.value).reduce(f64::max);
        // Counters that stand still tell nothing.
        Ok(measured.unwrap_or(3600.0 / samples).clamp(1.0, 3600.0).round() as i64)
    }

    /// Cuts the window down to the history that there is, and says what is missing.
    pub(super) fn describe(&self, usage: &mut Usage, subject: Subject<'_>) {
        let asked = self.end - usage.window.start.as_second();
        let kept = self.hours.keys().next_back().map_or(0, |ago| (ago + 1) * HOUR);
        if kept < asked {
            usage.window =
                Window::ending(usage.window.end, Duration::from_secs(kept.unsigned_abs()));
        }
        if kept + HOUR < asked {
            let (kept, asked) = (span(kept), span(asked));
            usage.notes.push(format!(
                "Prometheus' history covers at most {kept} of the {asked} asked for"
            ));
        }

        let silence = self.end - self.latest();
        let mut workloads = subject.snapshot.workloads.iter();
        let should_have_samples = subject.running_pods().next().is_some()
            || workloads
                .any(|it| subject.covers(&it.metadata.namespace) && it.spec.replicas != Some(0));
        if silence >= STALE_AFTER && should_have_samples {
            let message = format!("Prometheus has no samples from the last {}", span(silence));
            usage.doubts.push(Doubt::new(DoubtKind::Stale, message).with_fix(SCRAPE_CADVISOR));
        }
    }
}

pub(super) fn doubt_of_no_series(subject: Subject<'_>) -> Doubt {
    let place = subject.namespace.map(|name| format!(" in namespace {name}")).unwrap_or_default();
    let message = format!("Prometheus has no {} of any container{place}", queries::MEMORY);
    let fix = format!("{SCRAPE_CADVISOR}, or name one that does with --prometheus");
    Doubt::new(DoubtKind::Empty, message).with_fix(fix)
}

fn span(seconds: i64) -> String {
    let (unit, noun) = if seconds >= 2 * DAY { (DAY, "day") } else { (HOUR, "hour") };
    words::count(usize::try_from((seconds + unit / 2) / unit).unwrap_or_default(), noun)
}
