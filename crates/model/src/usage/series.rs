//! The time that a summary covers, and coarse series over it.

use std::fmt;
use std::str::FromStr;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

pub const DAY_SECONDS: u32 = 86_400;

/// The steps of a series, in minutes. Each divides a day.
const STEPS: [u32; 11] = [1, 5, 10, 15, 30, 60, 120, 240, 360, 720, 1440];
const MOST_POINTS: u64 = 100;

/// Days and steps are counted back from its end.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", try_from = "StoredWindow")]
pub struct Window {
    pub start: Timestamp,
    pub end: Timestamp,
    /// The time that each value of a [`Series`] covers.
    pub step_seconds: u32,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct StoredWindow {
    start: Timestamp,
    end: Timestamp,
    step_seconds: u32,
}

impl TryFrom<StoredWindow> for Window {
    type Error = &'static str;

    fn try_from(stored: StoredWindow) -> Result<Self, Self::Error> {
        let StoredWindow { start, end, step_seconds } = stored;
        if start > end {
            Err("the window of usage ends before it starts")
        } else if !(1..=DAY_SECONDS).contains(&step_seconds) {
            Err("stepSeconds must be between 1 and 86400")
        } else {
            Ok(Self { start, end, step_seconds })
        }
    }
}

impl Window {
    /// With a step that gives a series at most 100 values, or one for each day.
    pub fn ending(end: Timestamp, length: std::time::Duration) -> Self {
        let mut steps = STEPS.into_iter().map(|minutes| minutes * 60);
        let step = steps.find(|step| length.as_secs() <= u64::from(*step) * MOST_POINTS);
        let start = end.checked_sub(length).unwrap_or(Timestamp::MIN);
        Self { start, end, step_seconds: step.unwrap_or(DAY_SECONDS) }
    }

    pub fn of_days(end: Timestamp, days: u32) -> Self {
        Self::ending(end, std::time::Duration::from_hours(24 * u64::from(days)))
    }

    pub fn days(&self) -> f64 {
        self.end.duration_since(self.start).as_secs_f64() / f64::from(DAY_SECONDS)
    }

    /// `None` for a time outside the window.
    pub fn seconds_ago(&self, time: Timestamp) -> Option<u32> {
        let ago = u32::try_from(self.end.as_second() - time.as_second()).ok();
        ago.filter(|_| time >= self.start)
    }

    /// Each value of a series with the end of its step, oldest first. `None` is a gap.
    pub fn points<'a>(
        &self,
        series: &'a Series,
    ) -> impl Iterator<Item = (Timestamp, Option<u32>)> + use<'a> {
        let (end, step) = (self.end.as_second(), i64::from(self.step_seconds));
        series.0.iter().enumerate().rev().filter_map(move |(ago, value)| {
            let before = i64::try_from(ago).ok()?.checked_mul(step)?;
            Some((Timestamp::from_second(end.checked_sub(before)?).ok()?, *value))
        })
    }
}

/// The highest value in each step of a [`Window`]. It may start later than the window.
///
/// As text it is the values from the oldest, with `-` for a gap.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Series(
    /// The latest comes first.
    Vec<Option<u32>>,
);

impl Series {
    /// Raises the value of a step. The last step is 0 steps ago.
    pub fn raise(&mut self, steps_ago: usize, value: u32) {
        if self.0.len() <= steps_ago {
            self.0.resize(steps_ago + 1, None);
        }
        self.0[steps_ago] = self.0[steps_ago].max(Some(value));
    }

    pub fn merge(&mut self, other: &Self) {
        let known = other.0.iter().enumerate().filter_map(|(ago, value)| Some((ago, (*value)?)));
        known.for_each(|(ago, value)| self.raise(ago, value));
    }

    /// Oldest first. The last is that of the window's last step.
    pub fn values(&self) -> impl DoubleEndedIterator<Item = Option<u32>> + ExactSizeIterator {
        self.0.iter().rev().copied()
    }

    /// The latest value that is no gap.
    pub fn latest(&self) -> Option<u32> {
        self.0.iter().find_map(|value| *value)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

/// From the oldest value.
impl FromIterator<Option<u32>> for Series {
    fn from_iter<I: IntoIterator<Item = Option<u32>>>(values: I) -> Self {
        let mut values: Vec<_> = values.into_iter().collect();
        values.reverse();
        Self(values)
    }
}

impl fmt::Display for Series {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.values().enumerate().try_for_each(|(index, value)| {
            f.write_str(if index == 0 { "" } else { " " })?;
            match value {
                Some(value) => write!(f, "{value}"),
                None => f.write_str("-"),
            }
        })
    }
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("write a series as whole numbers with - for a gap, like \"12 14 - 15\"")]
pub struct InvalidSeries;

impl FromStr for Series {
    type Err = InvalidSeries;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let value = |word: &str| match word {
            "-" => Ok(None),
            _ => word.parse().map(Some).map_err(|_| InvalidSeries),
        };
        text.split_ascii_whitespace().map(value).collect()
    }
}

/// Rounds up.
#[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "it saturates")]
pub fn mebibytes(bytes: f64) -> u32 {
    (bytes / f64::from(1 << 20)).ceil() as u32
}
