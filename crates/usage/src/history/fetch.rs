//! Runs a query in as many pieces as the store's limits require.

use std::cell::{Cell, OnceCell};
use std::collections::BTreeMap;

use refit_model::progress::{Progress, Unit};
use refit_model::usage::{Doubt, DoubtKind, Window};

use super::DAY;
use super::queries::{Query, Scope};
use crate::prometheus::{Client, Error, Range, Sample, Series};

/// With their ranges, queries stay well within Azure's 32 days and Prometheus' 11,000 points.
const LONGEST_QUERY: i64 = 7 * DAY;
/// Past these, asking on would only burden a store that is in trouble.
const MOST_SPLITS: usize = 256;
const MOST_TIMEOUTS: usize = 2;

/// For the progress line. Those that turn out to be needless are skipped.
const QUERIES_A_DAY: i64 = 7;
const OTHER_QUERIES: i64 = 18;

/// Samples by their series' labels, from the oldest. None is negative, infinite or NaN.
pub(super) type Rows<const N: usize> = BTreeMap<[String; N], Vec<Sample>>;

/// The steps that cover `length` seconds, each standing for the time before it.
pub(super) fn steps(end: i64, length: i64, step: i64) -> Range {
    Range { start: end - (length - 1).max(0) / step * step, end, step }
}

pub(super) fn steps_of(window: &Window, step: i64) -> Range {
    steps(window.end.as_second(), window.end.as_second() - window.start.as_second(), step)
}

pub(super) struct Fetcher<'a> {
    client: &'a Client,
    /// The one that is asked for, or all that have workloads.
    namespaces: Vec<String>,
    is_cluster_wide: bool,
    end: i64,
    progress: Progress,
    partial_reply: OnceCell<Doubt>,
    has_answered: Cell<bool>,
}

#[derive(Clone, Copy)]
struct Piece<'a> {
    range: Range,
    namespaces: &'a [String],
    /// How many splits, and how many timeouts, led to it.
    depth: usize,
    timeouts: usize,
}

impl<'a> Fetcher<'a> {
    pub(super) fn new(
        client: &'a Client,
        namespace: Option<&str>,
        all_namespaces: Vec<String>,
        window: &Window,
    ) -> Self {
        let Range { start, end, .. } = steps_of(window, DAY);
        let total = (((end - start) / DAY + 1) * QUERIES_A_DAY + OTHER_QUERIES).unsigned_abs();
        Self {
            client,
            namespaces: namespace.map_or(all_namespaces, |only| vec![only.to_owned()]),
            is_cluster_wide: namespace.is_none(),
            end,
            progress: Progress::new("usage".to_owned(), Unit::Queries { total }),
            partial_reply: OnceCell::new(),
            has_answered: Cell::new(false),
        }
    }

    pub(super) async fn at<const N: usize>(
        &self,
        query: &Query<N>,
        time: i64,
    ) -> Result<Rows<N>, Error> {
        self.over(query, Range { start: time, end: time, step: 1 }).await
    }

    pub(super) async fn over<const N: usize>(
        &self,
        query: &Query<N>,
        range: Range,
    ) -> Result<Rows<N>, Error> {
        let mut rows = Rows::new();
        self.collect(query, range, &mut rows).await?;
        // A caching front end moves the steps back to round times, which loses the latest minutes.
        let is_moved = |sample: &Sample| (range.end - sample.time) % range.step != 0;
        if range.end == self.end && rows.values().filter_map(|it| it.first()).any(is_moved) {
            self.collect(query, Range { start: range.end, ..range }, &mut rows).await?;
        }
        rows.values_mut().for_each(|samples| samples.sort_by_key(|sample| sample.time));
        self.progress.add(1);
        Ok(rows)
    }

    async fn collect<const N: usize>(
        &self,
        query: &Query<N>,
        range: Range,
        rows: &mut Rows<N>,
    ) -> Result<(), Error> {
        let piece = |range| Piece { range, namespaces: &self.namespaces, depth: 0, timeouts: 0 };
        let (mut pending, mut splits) = (weeks(range).map(piece).collect::<Vec<_>>(), 0);
        while let Some(piece) = pending.pop() {
            match self.ask(query, piece).await {
                Ok(found) => {
                    for (labels, mut samples) in found {
                        rows.entry(labels).or_default().append(&mut samples);
                    }
                }
                Err(error) => {
                    splits += 1;
                    let halves = piece.halves(&error).filter(|_| splits <= MOST_SPLITS);
                    pending.extend(halves.ok_or(error)?);
                }
            }
        }
        Ok(())
    }

    /// Gives nothing of a reply that fails half way, so that its halves are not counted twice.
    async fn ask<const N: usize>(
        &self,
        query: &Query<N>,
        piece: Piece<'_>,
    ) -> Result<Vec<([String; N], Vec<Sample>)>, Error> {
        let is_all = self.is_cluster_wide && piece.namespaces.len() == self.namespaces.len();
        let namespaces = (!is_all).then_some(piece.namespaces);
        let text = query.text(Scope { client: self.client, namespaces });
        let (Range { start, end, step }, mut found) = (piece.range, Vec::new());
        let is_wanted = |sample: &Sample| {
            (start - step + 1..=end).contains(&sample.time)
                && (0.0..f64::INFINITY).contains(&sample.value)
        };
        let take = |series: &Series| {
            let samples: Vec<Sample> = series.samples.iter().copied().filter(is_wanted).collect();
            if !samples.is_empty() {
                found.push((query.labels.map(|label| series.label(label).to_owned()), samples));
            }
        };
        let outcome = if start == end {
            self.client.instant(&text, end, take).await
        } else {
            self.client.range(&text, piece.range, take).await
        };
        match outcome {
            Err(error @ Error::Partial(_)) => {
                self.partial_reply.get_or_init(|| self.doubt(DoubtKind::Partial, &error));
            }
            other => other?,
        }
        self.has_answered.set(true);
        Ok(found)
    }

    pub(super) fn doubt_after(&self, error: &Error) -> Doubt {
        let kind =
            if self.has_answered.get() { DoubtKind::Partial } else { DoubtKind::Unavailable };
        self.doubt(kind, error)
    }

    pub(super) fn doubt_of_partial_replies(&self) -> Option<Doubt> {
        self.partial_reply.get().cloned()
    }

    fn doubt(&self, kind: DoubtKind, error: &Error) -> Doubt {
        Doubt::new(kind, format!("{}: {error}", self.client.name()))
            .with_fix(self.client.fix(error))
    }
}

impl Piece<'_> {
    /// A limit on samples yields to either kind of split, but one on series or on time to only
    /// one, so they alternate.
    fn halves(self, error: &Error) -> Option<[Self; 2]> {
        let timeouts = match error {
            Error::TooLarge(_) => self.timeouts,
            Error::Timeout if self.timeouts < MOST_TIMEOUTS => self.timeouts + 1,
            _ => return None,
        };
        let next = Self { depth: self.depth + 1, timeouts, ..self };
        let Range { start, end, step } = self.range;
        let by_time = (start < end).then(|| {
            let middle = start + (end - start) / step / 2 * step;
            [(start, middle), (middle + step, end)]
                .map(|(start, end)| Self { range: Range { start, end, step }, ..next })
        });
        let by_namespace = (self.namespaces.len() > 1).then(|| {
            let (first, second) = self.namespaces.split_at(self.namespaces.len() / 2);
            [first, second].map(|namespaces| Self { namespaces, ..next })
        });
        if self.depth.is_multiple_of(2) {
            by_time.or(by_namespace)
        } else {
            by_namespace.or(by_time)
        }
    }
}

/// The same steps, in ranges of at most a week.
fn weeks(range: Range) -> impl Iterator<Item = Range> {
    let length = (LONGEST_QUERY / range.step).clamp(1, 10_000) * range.step;
    let ends = std::iter::successors(Some(range.end), move |end| Some(end - length));
    ends.take_while(move |end| *end >= range.start).map(move |end| Range {
        start: range.start.max(end - length + range.step),
        end,
        step: range.step,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_range_keeps_every_step_once_within_the_limits_of_stores() {
        for (length, step) in [(90 * DAY, 60), (14 * DAY, 300), (365 * DAY, DAY), (1, 300)] {
            let whole = steps(1_800_000_123, length, step);
            let mut count = 0;
            let mut next_end = whole.end;
            for Range { start, end, .. } in weeks(whole) {
                assert!(end == next_end && end - start < 7 * DAY && (end - start) / step < 11_000);
                count += (end - start) / step + 1;
                next_end = start - step;
            }
            assert_eq!(count, (length + step - 1) / step);
        }
    }
}
